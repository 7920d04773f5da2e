"""TFLite models in `blame` and `--profile`. The interpreter itself judges every figure."""

import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer.qtyping import QuantGranularity

import netron_export
from netron_export import backends
from netron_export.backends.base import read_constants
from netron_export.backends.network import Network
from netron_export.errors import ExportError
from tests import tflite_zoo as zoo
from tests.accuracy import litert_cases as cases
from tests.accuracy.litert_cases import SAMPLES, db, twin

pytestmark = pytest.mark.newest
BLOCKS = {"num_bits": 4, "granularity": QuantGranularity.BLOCKWISE_32}
TWINS = {
    "int8": {},
    "float ends": {"float_ends": True},
    "16x8": {"activation_num_bits": 16},
    "int4": {"weight_num_bits": 4},
    "one in float": {"in_float": ("block/pointwise",)},
    "dynamic": {"config": "dynamic"},
    "blocks": {"config": "dynamic", **BLOCKS},
    "weights only": {"config": "weight_only"},
}


def blamed(original, quantized, samples=SAMPLES, **options):
    report = netron_export.blame(original, quantized, samples, trials=False, **options)
    facts = report.to_dict()
    assert facts["not_measured"] == []
    return report, facts, {layer["name"]: layer for layer in facts["layers"]}


@pytest.mark.parametrize("name", TWINS)
def test_the_figures_and_the_repair_are_the_interpreters(name):
    quantized = twin(**TWINS[name])
    report, facts, layers = blamed(zoo.cnn(), quantized)
    assert facts["output_db"] == pytest.approx(db(zoo.cnn(), quantized), abs=0.06)
    assert all(layer["own_db"] > 10 for layer in layers.values())
    assert {"head/hidden", "logits"} <= layers.keys()

    repaired, worst = report.repaired(1), report.names(1)[0]
    expected = cases.kernels(quantized) | ({worst: zoo.TYPES.FLOAT32} if worst in zoo.LAYERS else {})
    assert cases.kernels(repaired) == expected
    everything = report.repaired(len(layers))
    assert set(cases.kernels(everything).values()) == {zoo.TYPES.FLOAT32}
    assert db(zoo.cnn(), everything) > facts["output_db"]
    for model in repaired, everything:
        before, after = (Interpreter(model_content=one) for one in (quantized, model))
        assert after.get_signature_list() == before.get_signature_list()
        for side in "get_input_details", "get_output_details":
            ends = [[(end["name"], end["quantization"]) for end in getattr(one, side)()] for one in (before, after)]
            assert ends[0] == ends[1]


def test_a_layers_own_error_is_that_of_the_model_in_which_it_alone_is_quantized():
    _, _, layers = blamed(zoo.cnn(), twin("dynamic"))
    alone = twin("dynamic", in_float=tuple(name for name in zoo.LAYERS if name != "head/hidden"))
    # The report weighs the channels, of which some are small.
    assert layers["head/hidden"]["own_db"] == pytest.approx(db(zoo.cnn(), alone, name="head/hidden"), abs=1.5)
    assert layers["logits"]["total_db"] == pytest.approx(db(zoo.cnn(), twin("dynamic"), name="logits"), abs=1)


def test_the_spelled_layers_round_to_what_the_integer_kernels_give():
    backend = backends.load(twin())
    nodes = {node.name: node for node in Network(backend).nodes}
    quantizer = nodes["stem/conv"].only_consumer
    [values] = backend.compile([quantizer.only_consumer.output])(SAMPLES[0])
    expected = cases.run(twin(), SAMPLES[0], "stem/conv")
    assert np.mean(np.isclose(values, expected, atol=1e-5)) > 0.99


@pytest.mark.parametrize("options", [{"weight_num_bits": 4}, {"config": "dynamic", **BLOCKS}], ids=["rows", "blocks"])
def test_packed_weights_are_read_within_a_step_of_the_float_ones(options):
    def weight(content):
        backend = backends.load(content)
        layer = next(node for node in Network(backend).nodes if node.name == "logits" and node.has_weights)
        return read_constants(backend, [layer.operands[1]])[0]

    plain = weight(zoo.cnn())
    assert 0 < np.abs(weight(twin(**options)) - plain).max() <= np.abs(plain).max() / 7


def test_a_range_that_is_too_wide_comes_first_and_the_repair_gives_what_it_promises():
    quantized = twin(widen="block/depthwise")
    report, facts, _ = blamed(zoo.cnn(), quantized)
    assert facts["layers"][0]["name"] == "block/pointwise"
    assert (facts["causes"][0]["cause"], facts["causes"][0]["layers"]) == ("calibration", ["block/pointwise"])
    assert set(report.names(2)) == {"block/depthwise", "block/pointwise"}
    assert db(zoo.cnn(), report.repaired(2)) > facts["output_db"] + 6
    assert db(zoo.cnn(), report.repaired(2)) == pytest.approx(facts["repair"][1]["output_db"], abs=1.5)


def test_a_twin_may_rename_its_ends_and_have_no_signature():
    original, quantized = cases.as_from_a_converter(zoo.cnn()), cases.as_from_a_converter(twin(), b":0_other")
    _, facts, layers = blamed(original, quantized)
    assert facts["output_db"] == pytest.approx(db(original, quantized), abs=0.06)
    assert set(zoo.LAYERS) <= layers.keys()


def test_an_open_batch_and_operators_that_only_move_integers():
    original = cases.branching()
    quantized = cases.quantized(original)
    samples = [{"image": np.concatenate([one["image"] for one in SAMPLES[: 1 + at % 3]])} for at in range(4)]
    report, _, layers = blamed(original, quantized, samples)
    assert {"left", "dense;bias", "scores"} <= layers.keys()
    assert all(layer["own_db"] > 15 for layer in layers.values())
    assert cases.run(report.repaired(2), samples[2]).shape == (3, 6)
    expected, [actual] = cases.run(quantized, samples[2]), backends.load(quantized).compile()(samples[2])
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_layers_are_taken_from_a_fallback_with_their_integer_kernels():
    report, facts, _ = blamed(zoo.cnn(), twin(weight_num_bits=4), fallback=twin())
    repaired = report.repaired(2)
    assert sorted(cases.kernels(repaired).values()) == sorted(
        [zoo.TYPES.INT8] * 2 + [zoo.TYPES.INT4] * 2 + [0]
    )  # depthwise
    assert db(zoo.cnn(), repaired) > facts["output_db"]


def test_the_repaired_model_keeps_the_packed_labels():
    stream = io.BytesIO(twin())
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    repaired = blamed(zoo.cnn(), stream.getvalue())[0].repaired(1)
    assert zipfile.ZipFile(io.BytesIO(repaired)).read("labels.txt") == b"cat\ndog"
    assert db(zoo.cnn(), repaired) > 20


def test_a_body_runs_in_the_edited_models():
    net = zoo.Net()
    x, body = net.input("x", (1, 32)), zoo.Net(net, "body")
    body.finish(body.add("TANH", [body.input("inner", (1, 32))], "bent", (1, 32)))
    weight = net.constant("weight", np.random.default_rng(0).normal(0, 0.2, (32, 32)).astype(np.float32))
    x = net.add("FULLY_CONNECTED", [x, weight, -1], "dense", (1, 32), zoo.filled("FullyConnectedOptions"))
    options = zoo.filled("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=1)
    x = net.add("IF", [net.constant("yes", np.array([True])), x], "chosen", (1, 32), options)
    original = net.finish(x, signature="serving_default").content()
    samples = [{"x": one["image"].reshape(1, -1)[:, :32]} for one in SAMPLES]
    report, _, layers = blamed(original, cases.quantized(original, "dynamic"), samples)
    assert list(layers) == ["dense"]
    np.testing.assert_allclose(cases.run(report.repaired(1), samples[0]), cases.run(original, samples[0]), atol=1e-6)


def test_what_cannot_run_gets_one_line():
    net = zoo.Net()
    output = net.add("CUSTOM", [net.input("image", (1, 8, 8, 3))], "out", (1, 10), custom="edgetpu-custom-op")
    with pytest.raises(ExportError, match=r"edgetpu-custom-op.*from before that operator"):
        netron_export.blame(zoo.cnn(), net.finish(output, signature="serving_default").content(), SAMPLES)
    other = zoo.Net(net, "other")
    other.finish(other.add("TANH", [other.input("x", (1,))], "y", (1,)), signature="other")
    with pytest.raises(ExportError, match="several signatures"):
        netron_export.blame(zoo.cnn(), net.content(), SAMPLES)
    with pytest.raises(ExportError, match="damaged"):
        netron_export.blame(zoo.cnn(), twin()[:2000], SAMPLES)
    with pytest.raises(ExportError, match="Pass the float model first"):
        netron_export.blame(twin(), zoo.cnn(), SAMPLES, trials=False).to_dict()


def test_the_commands_say_nothing_but_their_reports(tmp_path):
    (tmp_path / "float.tflite").write_bytes(zoo.cnn())
    (tmp_path / "int8.tflite").write_bytes(twin(widen="block/depthwise"))
    np.savez(tmp_path / "samples.npz", image=np.concatenate([one["image"] for one in SAMPLES]))

    def command(name, *options):
        files = [str(tmp_path / one) for one in ("float.tflite", "int8.tflite")]
        line = [sys.executable, "-m", "netron_export", name, *files, "--data", str(tmp_path / "samples.npz"), *options]
        done = subprocess.run(line, capture_output=True, text=True)
        assert done.returncode == (name == "diff"), done.stderr
        return done.stdout, [line for line in done.stderr.splitlines() if not line.startswith("wrote ")]

    text, noise = command("blame", "--repaired", str(tmp_path / "repaired.tflite"))
    assert "Quantize again" in text and noise == []
    assert db(zoo.cnn(), (tmp_path / "repaired.tflite").read_bytes()) > db(zoo.cnn(), twin(widen="block/depthwise"))
    text, noise = command("diff", "--profile", "-o", str(tmp_path / "diff.html"))
    assert "wall time" in text and "LiteRT" in text and noise == []


def test_a_profile_has_the_wall_time_and_claims_no_kernel_times():
    graph = netron_export.profile(twin())
    summary = netron_export.summarize(graph)
    assert summary.to_dict()["profile"]["wall_us"] > 0 and summary.to_dict()["slowest"] == []
    assert "wall time" in str(summary) and "us in kernels" not in str(summary)
    assert "no times of single kernels" in str(summary)


def test_the_picture_of_blame_has_the_files_own_operators():
    graph = netron_export.blame(zoo.cnn(), twin(), SAMPLES, trials=False).to_graph()
    [stored] = zoo.unpacked(twin()).subgraphs
    inner = [node for node in graph.nodes if node.node_type not in ("Parameter", "Result", "Const")]
    assert len(inner) == len(stored.operators) and all("own_db" in node.notes for node in inner)
