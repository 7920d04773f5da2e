"""Each metric against NumPy on plain runs, what follows it, and the threshold of the command."""

import json
from functools import cache

import numpy as np
import onnx
import pytest

from netron_export import ExportError
from netron_export.cli import main
from tests import onnx_zoo
from tests.accuracy import apart, faults, judging, language
from tests.accuracy.language import SAMPLES
from tests.untried import blame

both_runtimes = pytest.mark.parametrize("kind", ["openvino", pytest.param("nbits", marks=pytest.mark.newest)])


def mean_distance(expected, actual):
    return np.abs(expected[0] - actual[0]).mean()


JUDGES = {
    "db": language.db,
    "kl": language.kl,
    "top1": language.top1,
    "cosine": language.cosine,
    mean_distance: lambda expected, actual: np.abs(expected - actual).mean(),
}


@cache
def blamed(kind, metric):
    return blame(*language.twins(kind)[:2], SAMPLES, metric=metric)


def judged(kind, metric, model, samples):
    return JUDGES[metric](language.logits(language.twins(kind).original, samples), language.logits(model, samples))


@both_runtimes
@pytest.mark.parametrize("metric", JUDGES)
def test_value_and_forecast_are_those_of_a_plain_run(kind, metric):
    report = blamed(kind, metric)
    facts = report.to_dict()
    value = judged(kind, metric, language.twins(kind).quantized, SAMPLES)
    assert facts["metric"] == {"name": getattr(metric, "__name__", metric), "value": pytest.approx(value, rel=1e-3)}
    held_out = [sample for at, sample in enumerate(SAMPLES) if at % 3]
    for count in judging.telling_counts(report):
        value = judged(kind, metric, report.repaired(count), held_out)
        assert report.repair[count - 1]["value"] == pytest.approx(value, rel=1e-3)


@both_runtimes
def test_language_model_gets_kl_and_top1_unasked(kind):
    report, quantized = blamed(kind, "db"), language.twins(kind).quantized
    for metric in "kl", "top1":
        assert report.to_dict()[metric] == pytest.approx(judged(kind, metric, quantized, SAMPLES), rel=1e-3)
    assert "KL divergence" in str(report)
    assert "same top choice" in str(report)


def text_classifier():
    net = onnx_zoo.Net([1, language.TOKENS], input_type=onnx.TensorProto.INT64)
    pooled = net("ReduceMean", net("Gather", net.floats(language.WORDS, 32), "x"), axes=[1], keepdims=0)
    return faults.Case(faults.finished(net, [net("MatMul", pooled, net.floats(32, 5))]), SAMPLES, faults.DYNAMIC)


@pytest.mark.parametrize("build", [text_classifier, faults.sound])
def test_classifier_gets_neither(build):
    assert not {"kl", "top1"} & judging.blame(build()).to_dict().keys()


def test_probabilities_give_the_divergence_of_their_logits():
    def divergence(ending):
        net = onnx_zoo.Net([faults.ROWS, 32])
        model = faults.finished(net, [net(ending, net("MatMul", "x", net.floats(32, 10)))])
        case = faults.Case(model, faults.normal_samples(model), faults.DYNAMIC)
        return blame(case.original, case.quantized, case.samples, metric="kl").to_dict()["metric"]["value"]

    assert divergence("Softmax") == pytest.approx(divergence("Identity"), rel=0.01)


def two_heads():
    """Each head has a layer that is badly rounded, and nothing to do with the other."""
    net, ends = onnx_zoo.Net([faults.ROWS, 32]), []
    for name in "left", "right":
        matrix = faults.weight(net, 32, 32)
        matrix[:, 0] *= 80
        hidden = net("Mul", net("MatMul", "x", matrix, name=name), np.float32(np.arange(32) > 0))
        for number in range(3):
            hidden = net("MatMul", net("Relu", hidden), faults.weight(net, 32, 32), name=f"{name}{number}")
        ends.append(hidden)
    model = faults.finished(net, ends)
    return faults.Case(model, faults.normal_samples(model), faults.DYNAMIC)


def distance_of(output):
    return lambda expected, actual: np.square(expected[output] - actual[output]).mean()


def nearness_of(output):
    return lambda expected, actual: 1 / (1 + distance_of(output)(expected, actual))


def decibels_of(output):
    return lambda expected, actual: -10 * np.log10(distance_of(output)(expected, actual))


@pytest.mark.parametrize("runtime", [lambda case: case, faults.read_into_openvino], ids=["onnx", "openvino"])
@pytest.mark.parametrize(
    ("metric", "guilty"),
    [("kl", "left"), (distance_of(0), "left"), (nearness_of(1), "right"), (decibels_of("right2_out"), "right")],
)
def test_search_and_advice_follow_the_metric_whichever_way_is_better(runtime, metric, guilty):
    case = runtime(two_heads())
    report = blame(case.original, case.quantized, case.samples, metric=metric)
    assert report.names(report.to_dict()["advice"]["count"])[0] == guilty
    left, right = np.subtract(case.part_dbs(report.repaired()), case.part_dbs(case.quantized))
    helped, other = (left, right) if guilty == "left" else (right, left)
    assert helped > 10
    assert abs(other) < 0.1


def test_metric_may_change_its_arrays():
    def in_place(expected, actual):
        expected[0] -= actual[0]
        return np.abs(expected[0]).mean()

    assert blamed("openvino", in_place).repair == blamed("openvino", mean_distance).repair


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        ("psnr", "no metric 'psnr'"),
        (None, "no metric None"),
        (lambda one: 0, "TypeError"),
        (lambda expected, actual: expected[0] - actual[0], "one number"),
        (lambda expected, actual: expected["absent"], "absent"),
        (lambda expected, actual: np.nan, "NaN"),
    ],
)
def test_bad_metric_is_refused(metric, cause):
    case = faults.case("sound")
    with pytest.raises(ExportError, match=cause):
        blame(case.original, case.quantized, case.samples, metric=metric)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command on the cases of these names: on files for one, and on folders for several."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "nothing")  # so that the path is put back

    def run_on(names, *words):
        for folder in "float", "int8", "data":
            (tmp_path / folder).mkdir(exist_ok=True)
        for name in names:
            case = faults.case(name)
            models = [
                judging.save(case.original, tmp_path / "float" / name),
                judging.save(case.quantized, tmp_path / "int8" / name),
            ]
            np.savez(data := tmp_path / "data" / f"{name}.npz", x=np.stack([sample["x"] for sample in case.samples]))
        if len(names) > 1:
            models, data = ["float", "int8"], "data"
        return main(list(map(str, ["blame", *models, "--no-trials", "--data", data, *words]))), *capsys.readouterr()

    return run_on


@pytest.mark.parametrize(("metric", "worse"), [("db", -1), ("kl", 1), ("top1", -1), ("cosine", -1)])
def test_threshold_fails_only_a_worse_model(run, metric, worse):
    case = faults.case("gemm_dynamic")
    value = JUDGES[metric](*(language.logits(model, case.samples) for model in (case.original, case.quantized)))
    value = case.output_db(case.quantized) if metric == "db" else value  # in which each sample counts alike
    margin = blame(case.original, case.quantized, case.samples, metric=metric, trials=False).to_dict()["margin"]
    code, _, complaint = run(["gemm_dynamic"], "--metric", metric, "--threshold", value + worse * margin * 1.1)
    assert (code, complaint) == (0, "")
    assert run(["gemm_dynamic"], "--metric", metric, "--threshold", value + worse * margin * 0.5)[0] == 2
    words = "--metric", metric, "--threshold", value * (1 - worse * 0.005), "--format", "json"
    code, printed, complaint = run(["gemm_dynamic"], *words)
    assert (code, json.loads(printed)["metric"]["name"]) == (1, metric)
    assert f"worse than the threshold: {metric} is" in complaint


@pytest.mark.parametrize(("metric", "threshold"), [("db", 0), ("kl", 1e9), ("top1", 0), ("cosine", -1)])
def test_no_number_fails_any_threshold(run, metric, threshold):
    assert run(["overflow"], "--metric", metric, f"--threshold={threshold}")[0] == 1


def test_threshold_holds_for_each_model_of_a_folder(run):
    dbs = [faults.case(name).output_db(faults.case(name).quantized) for name in ("gemm_dynamic", "sound")]
    assert run(["gemm_dynamic", "sound"], "--threshold", dbs[0] - 3)[0] == 0
    code, _, complaint = run(["gemm_dynamic", "sound"], "--threshold", np.mean(dbs))
    assert (code, [line.split()[0] for line in complaint.splitlines()]) == (1, ["gemm_dynamic"])


@pytest.mark.parametrize("file", ["mine.py", "my folder/my-metric.py", "checks/json.py"])
def test_command_takes_a_function_from_a_file(run, tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("def largest(expected, actual):\n    return abs(expected[0] - actual[0]).max()\n")
    case = faults.case("sound")
    runs = zip(case.expected, apart.run_exactly(case.quantized, case.samples), strict=True)
    value = np.mean([abs(expected[0] - actual[0]).max() for expected, actual in runs])
    assert run(["sound"], "--metric", f"{file}:largest", "--threshold", value * 2)[0] == 0
    assert run(["sound"], "--metric", f"{file}:largest", "--threshold", value * 0.95)[0] == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--metric psnr", "no metric"),
        ("--metric absent.py:f", "does not load"),
        ("--metric absent:f", "does not load"),
        ("--metric script.py:f", "does not load"),
        ("--metric mine.py:absent", "has no function"),
        ("--metric mine.py:number", "has no function"),
        ("--threshold nan", "--threshold"),
        ("--threshold high", "--threshold"),
        ("--metric top1 --threshold 95", "1 at best"),
        ("--size 1MB", "--repaired"),
        ("--size big --repaired out.onnx", "not a size"),
        ("--size 1 --repaired out.onnx", "already"),
        ("--size 1MB --count 1 --repaired out.onnx", "both"),
        ("--fallback absent.onnx", "absent.onnx"),
        ("--fallback out.onnx --repaired out.onnx", "out.onnx"),
    ],
)
def test_bad_flag_is_one_line_and_leaves_the_old_file(run, tmp_path, words, cause):
    (tmp_path / "mine.py").write_text("number = 3")
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    (tmp_path / "out.onnx").write_text("old")
    code, printed, complaint = run(["sound"], *words.split())
    assert (code, printed, complaint.count("\n")) == (2, "", 1)
    assert cause in complaint
    assert (tmp_path / "out.onnx").read_text() == "old"
