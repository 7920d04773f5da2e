"""`blame --threshold` passes only what it judged. Each damaged model stands beside the sound one that passes."""

import copy
import json
import re
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from netron_export import ExportError, save
from netron_export.cli import main
from tests import onnx_zoo
from tests.accuracy import apart, faults
from tests.untried import blame

THRESHOLDS = {"db": 15, "top1": 0.8, "kl": 0.02, "cosine": 0.98}


def inputs(count=24, rows=8):
    return np.random.default_rng(1).normal(size=(count, rows, 32)).astype(np.float32)


def twins(ending, rows=8, samples=None, seed=0):
    """Return a float model whose outputs `ending` makes of a hidden layer, and its quantized twin."""
    net = onnx_zoo.Net([rows, 32], seed)
    hidden = net("Tanh", net("MatMul", "x", faults.weight(net, 32, 32), name="trunk"))
    model = faults.finished(net, ending(net, hidden))
    samples = [{"x": x} for x in (inputs(rows=rows) if samples is None else samples)]
    options = {"op_types_to_quantize": ["MatMul"], "reduce_range": True}
    return model, faults.Case(model, samples, faults.STATIC, options).quantized


def head(net, hidden, name, width=16):
    return net("MatMul", hidden, faults.weight(net, 32, width), name=name)


def one_head(net, hidden):
    return [head(net, hidden, "first")]


def two_heads(net, hidden):
    return [head(net, hidden, "first"), head(net, hidden, "second")]


def with_choice(net, hidden):
    scores = head(net, hidden, "first", 2)
    return [scores, net("ArgMax", net("Add", scores, np.float32([9, 0])), name="second", axis=1)]


def with_caches(net, hidden):
    head(net, hidden, "first")
    net.nodes[-1].output[0] = "logits"
    return ["logits", *[net("Reshape", hidden, np.int64([1, 2, 8, 16]), name=f"cache{n}") for n in range(60)]]


def detector(net, hidden):
    scores = net("Reshape", head(net, hidden, "score", 1), np.int64([-1]), name="scores")
    kept = net("Greater", scores, np.float32(-50), name="above")
    return [net("Compress", head(net, hidden, "box", 4), kept, name="boxes", axis=0)]


cached = cache(twins)


def followed_by(model, output, op_type, *operands, **attrs):
    """Return a copy in which an operation changes an output."""
    model = copy.deepcopy(model)
    for node in model.graph.node:
        node.output[:] = ["sound" if name == output else name for name in node.output]
        node.input[:] = ["sound" if name == output else name for name in node.input]
    names = [f"damage{at}" for at in range(len(operands))]
    model.graph.initializer.extend(map(numpy_helper.from_array, map(np.asarray, operands), names))
    model.graph.node.append(helper.make_node(op_type, ["sound", *names], [output], "damage", **attrs))
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    return model


def with_stored(model, name, change):
    model = copy.deepcopy(model)
    [tensor] = [tensor for tensor in model.graph.initializer if tensor.name == name]
    values = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(values), values.dtype), name))
    return model


@pytest.fixture
def gate(tmp_path, capsys):
    def run(model, quantized, *words, metric="db", threshold=None, samples=None):
        onnx.save(model, tmp_path / "float.onnx")
        onnx.save(quantized, tmp_path / "int8.onnx")
        rows = model.graph.input[0].type.tensor_type.shape.dim[0].dim_value
        np.savez(tmp_path / "x.npz", x=inputs(rows=rows) if samples is None else samples)
        files = [tmp_path / "float.onnx", tmp_path / "int8.onnx", "--data", tmp_path / "x.npz"]
        limit = THRESHOLDS[metric] if threshold is None else threshold
        code = main(list(map(str, ["blame", *files, "--no-trials", "--metric", metric, "--threshold", limit, *words])))
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("metric", THRESHOLDS)
def test_every_output_must_hold(gate, metric):
    model, quantized = cached(two_heads)
    code, printed, _ = gate(model, quantized, "--format", "json", metric=metric)
    assert (code, json.loads(printed)["judged"]) == (0, ["first_out", "second_out"])
    ruined = followed_by(quantized, "second_out", "Neg")
    code, _, complaint = gate(model, ruined, metric=metric)
    assert (code, "second_out" in complaint) == (1, True)
    assert gate(model, ruined, "--judge", "first_out", metric=metric)[0] == 0


@pytest.mark.parametrize("metric", ["top1", "cosine"])
def test_ruin_that_the_metric_cannot_see_is_not_judged(gate, metric):
    model, quantized = cached(two_heads)
    code, printed, complaint = gate(model, followed_by(quantized, "second_out", "Mul", np.float32(3)), metric=metric)
    assert (code, complaint.count("\n")) == (2, 1)
    assert "second_out" in complaint
    assert "Not judged" in printed


@pytest.mark.parametrize("metric", THRESHOLDS)
def test_wrong_indices_do_not_pass(gate, metric):
    model, quantized = cached(with_choice)
    assert gate(model, quantized, metric=metric)[0] == 0
    code, _, complaint = gate(model, followed_by(quantized, "second_out", "Add", np.int64(1)), metric=metric)
    assert (code, "second_out" in complaint) == (1 if metric == "top1" else 2, True)


def test_sound_caches_do_not_hide_ruined_logits(gate):
    model, quantized = cached(with_caches)
    assert gate(model, quantized)[0] == 0
    assert gate(model, followed_by(quantized, "logits", "Mul", np.float32(0)))[0] == 1
    code, _, complaint = gate(model, quantized, metric="kl")
    assert (code, "--judge" in complaint) == (2, True)
    assert gate(model, quantized, "--judge", "logits", metric="kl")[0] == 0
    assert "no output 'logit'" in gate(model, quantized, "--judge", "logit")[2]


def test_output_of_another_shape_is_not_judged(gate):
    model, quantized = cached(two_heads)
    code, _, complaint = gate(model, followed_by(quantized, "second_out", "Transpose"))
    assert (code, "another shape" in complaint) == (2, True)


def test_outputs_pair_by_name(gate):
    model, quantized = cached(two_heads)
    reordered, traded = copy.deepcopy(quantized), copy.deepcopy(quantized)
    reordered.graph.output.reverse()
    assert gate(model, reordered)[0] == 0
    other = {"first_out": "second_out", "second_out": "first_out"}
    for node in traded.graph.node:
        node.output[:] = [other.get(name, name) for name in node.output]
    traded.graph.output.reverse()
    assert gate(model, traded)[0] == 1


def test_lost_rows_are_errors(gate):
    model, quantized = cached(detector, 100)
    assert gate(model, quantized)[0] == 0
    stricter = with_stored(quantized, "above.in1", lambda _: -1)
    samples = [{"x": x} for x in inputs(rows=100)]
    kept = np.mean([len(boxes) for [boxes] in apart.run_exactly(stricter, samples)]) / 100
    code, printed, _ = gate(model, stricter, "--format", "json")
    assert 0.7 < kept < 0.95
    assert (code, json.loads(printed)["output_db"]) == (1, pytest.approx(-10 * np.log10(1 - kept), abs=0.5))


def test_quiet_samples_count_like_the_others(gate):
    samples = inputs(40)
    samples[30:] /= 1000
    code, printed, _ = gate(*cached(one_head), "--format", "json", samples=samples)
    facts = json.loads(printed)
    assert (code, facts["output_db"]) == (1, pytest.approx(6, abs=0.1))
    assert re.search(r"sample (3[1-9]|40)$", facts["worst_sample"]["name"])


def test_too_few_samples_is_an_error_that_says_how_many_it_takes(gate):
    def sure(net, hidden):
        return [net("Add", head(net, hidden, "first", 2), np.float32([9, 0]))]

    model, quantized = twins(sure, rows=1)
    code, _, complaint = gate(model, quantized, metric="top1", threshold=0.99, samples=inputs(8, 1))
    needed = int(re.search(r"that takes (\d+)", complaint)[1])
    # If one in a hundred is wrong, so many in a row are right by luck in about one case of twenty.
    assert (code, 0.99**needed) == (2, pytest.approx(0.05, abs=0.02))
    assert gate(model, quantized, metric="top1", threshold=0.99, samples=inputs(needed, 1))[0] == 0
    assert gate(model, quantized, samples=inputs(1, 1))[0] == 2


def test_margin_covers_the_figure_of_many_samples():
    model, quantized = cached(one_head)
    many = [{"x": x} for x in inputs(400)]
    true = apart.decibels(apart.run_exactly(model, many), apart.run_exactly(quantized, many))
    reports = [blame(model, quantized, many[start : start + 8]).to_dict() for start in range(0, 160, 8)]
    assert sum(facts["output_db"] - facts["margin"] > true for facts in reports) <= 3
    assert max(facts["margin"] for facts in reports) < 6


@pytest.mark.newest
def test_model_that_its_runtime_ruins_fails_in_the_users_metric(gate):
    net = onnx_zoo.Net([8, 32])
    matrix = faults.weight(net, 32, 32)
    matrix[0] = 0
    model, samples = faults.finished(net, [net("MatMul", "x", matrix, name="fc")]), inputs()
    samples[..., 0] = 500
    wide, narrow = (faults.Case(model, [], faults.NBITS, {"accuracy_level": level}).quantized for level in (1, 4))
    assert gate(model, wide, metric="cosine", samples=samples)[0] == 0
    code, printed, complaint = gate(model, narrow, "--format", "json", metric="cosine", samples=samples)
    facts = json.loads(printed)
    assert (code, "as ONNX Runtime runs it here" in complaint) == (1, True)
    assert facts["deployed_value"] < 0.9 < 0.98 < facts["metric"]["value"]


def test_nan_in_both_and_one_model_twice_cannot_be_judged(gate):
    model, quantized = cached(one_head)
    code, _, complaint = gate(*(followed_by(one, "first_out", "Sqrt") for one in (model, quantized)))
    assert (code, "NaN" in complaint) == (2, True)
    for one in model, quantized:
        code, _, complaint = gate(one, one)
        assert (code, "compute the same" in complaint) == (2, True)


def test_random_operator_is_no_fault_of_rounding(gate):
    def noisy(net, hidden):
        return [head(net, net("Add", hidden, net("RandomNormalLike", hidden)), "first")]

    code, printed, complaint = gate(*twins(noisy), "--format", "json")
    facts = json.loads(printed)
    assert (code, facts["causes"], facts["repair"]) == (2, [], [])
    assert facts["own_noise_db"] < 10
    assert "differs from itself" in complaint


@pytest.mark.parametrize("build", [faults.sound, faults.CASES["sound_openvino"], faults.CASES["gemm_dynamic"]])
def test_float_model_of_another_checkpoint_is_refused(build):
    case, plain = build(), (faults.uneven if build is faults.CASES["gemm_dynamic"] else faults.sound)().original
    noise = np.random.default_rng(0).normal(0, 0.05, (32, 32))
    tuned = with_stored(plain, "fc1.in1", lambda values: values + noise)
    with pytest.raises(ExportError, match=r"in fc1, the float model's weights are not those that were rounded"):
        blame(faults.in_openvino(tuned) if case.is_openvino else tuned, case.quantized, case.samples)


def test_page_has_no_exact_value_of_a_sample(tmp_path):
    samples = inputs() * 100
    report = blame(*cached(one_head), [{"x": x} for x in samples])
    save(report, tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text() + str(report)
    spans = re.findall(r"spans? (\S+) to ([-\d.]*\d)", text)
    assert spans
    assert all(float(f"{float(bound):.2g}") == float(bound) for span in spans for bound in span)
    for extreme in samples.min(), samples.max():
        assert f"{abs(extreme):.8f}"[:6] not in text
        assert f"{extreme:.3g} to" not in text


@pytest.mark.parametrize("lacking", ["data/b.npz", "int8/b.onnx", "float/b.onnx", "hidden", None])
def test_folder_passes_only_if_each_model_was_judged(tmp_path, monkeypatch, lacking):
    monkeypatch.chdir(tmp_path)
    for name in "a", "deeper/b" if lacking == "hidden" else "b":
        for folder, model in zip(("float", "int8"), cached(one_head), strict=True):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            onnx.save(model, f"{folder}/{name}.onnx")
        (tmp_path / "data").mkdir(exist_ok=True)
        np.savez(f"data/{name[-1]}.npz", x=inputs())
    if lacking not in (None, "hidden"):
        (tmp_path / lacking).unlink()
    assert main(["blame", "float", "int8", "--data", "data", "--threshold", "15"]) == (2 if lacking else 0)


def _damaged(random, quantized):
    output, weight = random.choice(["first_out", "second_out"]), random.choice(["trunk", "first", "second"])
    stored = [tensor.name for tensor in quantized.graph.initializer if tensor.name.startswith(f"{weight}.in1_")]
    integers, scale = (next(name for name in stored if name.endswith(end)) for end in ("quantized", "scale"))
    factor = np.float32(random.choice([0, -1, 0.3, 4, np.nan, np.inf]))
    kind = random.integers(5)
    if kind == 0:
        return followed_by(quantized, output, "Mul", factor)
    if kind == 1:
        return followed_by(quantized, output, "Gather", random.permutation(16)[: random.choice([8, 16])], axis=1)
    if kind == 2:
        return with_stored(quantized, scale, lambda values: values * factor)
    if kind == 3:
        return with_stored(quantized, integers, lambda values: random.permutation(values))
    return followed_by(quantized, output, "Cast", to=TensorProto.INT32)


@pytest.mark.parametrize("seed", range(40))
def test_no_damage_passes(gate, tmp_path, seed):
    random, (model, quantized) = np.random.default_rng(seed), cached(two_heads)
    if seed % 8 == 0:
        samples = inputs()
        samples[random.integers(len(samples))] *= random.choice([np.nan, 1e-4, np.inf])
        assert gate(model, quantized, samples=samples)[0] in (1, 2)
    elif seed % 8 == 1:
        whole = quantized.SerializeToString()
        (tmp_path / "cut.onnx").write_bytes(whole[: random.integers(len(whole))])
        assert main(["check", str(tmp_path / "cut.onnx"), "--no-float"]) in (1, 2)
    else:
        assert gate(model, _damaged(random, quantized))[0] in (1, 2)
