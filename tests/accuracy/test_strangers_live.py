"""Models in forms that our edits could break, and faults beyond a quantizer's range. Each runs, so each gets an answer."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import openvino as ov
import openvino.opset13 as op
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType

from netron_export.backends.onnx import editor
from netron_export.cli import main
from tests import onnx_zoo, zoo
from tests.accuracy import apart, faults, judging
from tests.untried import blame


def _case(net, output, toolkit=faults.STATIC, opset=17, **options):
    model = faults.finished(net, [output], opset)
    return faults.Case(model, faults.normal_samples(model), toolkit, options)


def _stem(shape=(8, 32)):
    net = onnx_zoo.Net(list(shape))
    return net, net("Relu", net("MatMul", "x", faults.weight(net, 32, 32), name="stem"))


def _body(name, nodes, inputs, outputs):
    values = {"i": (TensorProto.INT64, []), "going": (TensorProto.BOOL, []), "on": (TensorProto.BOOL, [])}

    def typed(names):
        return [helper.make_tensor_value_info(one, *values.get(one, (TensorProto.FLOAT, [8, 32]))) for one in names]

    return helper.make_graph(nodes, name, typed(inputs), typed(outputs))


def branches():
    """Both read a tensor and a weight from outside."""
    net, hidden = _stem()
    bodies = {}
    for name in "then", "else":
        net.stored.append(numpy_helper.from_array(faults.weight(net, 32, 32), f"{name}.weight"))
        node = helper.make_node("MatMul", [hidden, f"{name}.weight"], [f"{name}_out"], name)
        bodies[f"{name}_branch"] = _body(name, [node], [], [f"{name}_out"])
    is_large = net("Greater", net("ReduceMean", "x", keepdims=0), np.float32(0))
    chosen = net("If", is_large, name="choice", **bodies)
    output = net("MatMul", chosen, faults.weight(net, 32, 8), name="head")
    return _case(net, output, faults.DYNAMIC, extra_options={"EnableSubgraph": True})


def loop():
    net, hidden = _stem()
    matrix = faults.weight(net, 32, 32)
    matrix[:, 0] = -60 * np.abs(matrix[:, 0])
    net.stored.append(numpy_helper.from_array(matrix, "cell.weight"))
    nodes = [
        helper.make_node("MatMul", ["state", "cell.weight"], ["product"], "cell"),
        helper.make_node("Relu", ["product"], ["next"]),
        helper.make_node("Identity", ["going"], ["on"]),
    ]
    body = _body("step", nodes, ["i", "going", "state"], ["on", "next"])
    last = net("Reshape", net("Loop", np.int64(2), np.True_, hidden, name="loop", body=body), np.int64([8, 32]))
    output = net("MatMul", last, faults.weight(net, 32, 8), name="head")
    return _case(net, output, faults.DYNAMIC, extra_options={"EnableSubgraph": True})


def compared():
    net, hidden = _stem()
    gate = net("Cast", net("Greater", net("MatMul", hidden, faults.weight(net, 32, 32)), np.float32(-9)), to=1)
    return _case(net, net("MatMul", net("Mul", gate, hidden), faults.weight(net, 32, 8), name="head"))


def _convolutions(net, kernels, between="Relu", biases=None):
    x = "x"
    for number, kernel in enumerate(kernels):
        if number:
            operands = ("", np.float32([1, 1, 2, 2])) if between == "Resize" else ()
            x = net(between, x, *operands, name=f"between{number}")
        x = net("Conv", x, kernel, biases[number] if biases else net.floats(8), name=f"conv{number}", pads=[1] * 4)
    return x


def resized():
    net = onnx_zoo.Net([1, 8, 4, 4])
    return _case(net, _convolutions(net, [faults.filters(net, 8, 8) for _ in range(2)], "Resize"), form="QOperator")


def old_softmax():
    """Below opset 13 a Softmax takes all axes from the second on, but ONNX Runtime's integer one only the last."""
    net, hidden = _stem((2, 4, 32))
    return _case(net, net("Softmax", hidden, name="softmax"), opset=12, form="QOperator")


def without_zero_points():
    case = faults.uneven(faults.DYNAMIC, layer="MatMul")

    def run(*arguments):
        model = faults.DYNAMIC.run(*arguments, reduce_range=True)
        for node in model.graph.node:
            if node.op_type == "MatMulInteger":
                del node.input[3]
        return model

    return replace(case, toolkit=replace(faults.DYNAMIC, run=run))


def _in_openvino(between):
    x, random = zoo.parameter("x", (1, 8, 16)), np.random.default_rng(0)
    model = ov.Model([op.relu(between(x, lambda *shape: random.normal(0, 0.3, shape).astype(np.float32)))], [x])
    return faults.Case(model, [{"x": x} for x in random.normal(size=(12, 1, 8, 16)).astype(np.float32)], faults.NNCF)


def reshaped_by_own_shape():
    def layers(x, floats):
        weight = op.constant(floats(8, 1, 3))
        sizes = op.gather(op.shape_of(weight), np.int64([1, 2]), 0)
        grouped = op.reshape(weight, op.concat([op.constant(np.int64([8, 1])), sizes], 0), False)
        return op.group_convolution(x, grouped, [1], [1], [1], [1], name="depthwise")

    return _in_openvino(layers)


def pointwise_after_unsqueeze():
    def layers(x, floats):
        pooled = op.reduce_mean(op.convolution(x, floats(8, 8, 3), [1], [1], [1], [1], name="stem"), 2)
        picture = op.unsqueeze(pooled, np.int64([2, 3]))
        return op.convolution(picture, floats(16, 8, 1, 1), [1, 1], [0, 0], [0, 0], [1, 1], name="head")

    return _in_openvino(layers)


@pytest.mark.parametrize(
    ("build", "worst"),
    [
        (branches, None),
        (loop, "loop"),
        (compared, None),
        (resized, None),
        (old_softmax, "softmax"),
        (without_zero_points, "fc3"),
        (reshaped_by_own_shape, "depthwise"),
        (pointwise_after_unsqueeze, None),
    ],
)
def test_all_is_measured_and_the_repair_keeps_its_figure(build, worst):
    case = build()
    report = judging.blame(case)
    facts = report.to_dict()
    assert facts["not_measured"] == []
    assert judging.agree(facts["deployed_db"], case.deployed_db(case.quantized))
    assert worst in (None, report.layers[0]["name"])
    repaired, places = report.repaired(len(report.repair)), judging.held_out(case)
    run = apart.run_with_defaults if build is pointwise_after_unsqueeze else apart.run_exactly
    measured = apart.decibels([case.expected[at] for at in places], run(repaired, [case.samples[at] for at in places]))
    assert judging.agree(min(report.repair[-1]["output_db"], 40), min(measured, 40))


def tiny_filter_with_a_bias():
    net = onnx_zoo.Net([1, 8, 6, 6])
    kernels, biases = [faults.filters(net, 8, 8) for _ in range(3)], [net.floats(8) for _ in range(3)]
    kernels[1][0], biases[1][0] = kernels[1][0] * 1e-9, 5
    return _case(net, _convolutions(net, kernels, biases=biases), per_channel=True, weight_type=QuantType.QUInt8)


def symmetric_relu():
    net = onnx_zoo.Net([1, 8, 6, 6])
    output = _convolutions(net, [faults.filters(net, 8, 8) for _ in range(2)])
    return _case(net, output, activation_type=QuantType.QInt8, extra_options={"CalibTensorRangeSymmetric": True})


def large_divisors():
    net, hidden = _stem()
    scaled = net("Div", net("Mul", hidden, np.float32(3000)), np.linspace(5e3, 6e4, 32, dtype=np.float32), name="norm")
    return _case(net, net("MatMul", scaled, faults.weight(net, 32, 8)), faults.FLOAT16, max_finite_val=1e4)


def narrowed_inputs():
    net, hidden = _stem()
    widening, matrix = faults.weight(net, 32, 32), faults.weight(net, 32, 32)
    widening[:, 0], matrix[0] = widening[:, 0] * 500, 0
    output = net("MatMul", net("MatMul", hidden, widening, name="fc1"), matrix, name="fc2")
    return _case(net, output, faults.NBITS, accuracy_level=4)


@pytest.mark.newest
@pytest.mark.parametrize(
    ("build", "cause", "layer"),
    [
        (tiny_filter_with_a_bias, "bias", "conv1"),
        (symmetric_relu, "lost_activation", "between1"),
        (large_divisors, "clamped", "norm"),
        (narrowed_inputs, "outliers", "fc2"),
    ],
)
def test_planted_cause_comes_first(build, cause, layer):
    first = judging.blame(build()).causes[0]
    assert (first["cause"], first["layers"][0]) == (cause, layer)


@pytest.mark.parametrize("metric", ["db", "cosine"])
def test_padding_is_no_signal(metric):
    """The tokens are as many as the channels, and the padding's huge values are clipped."""
    net = onnx_zoo.Net([1, 32, 32])
    output = net("MatMul", net("MatMul", "x", faults.weight(net, 32, 32)), faults.weight(net, 32, 32))
    mask = helper.make_tensor_value_info("attention_mask", TensorProto.INT64, [1, 32])
    model = faults.finished(net, [output], more_inputs=[mask])
    real = [sample | {"attention_mask": np.ones((1, 32), np.int64)} for sample in faults.normal_samples(model)]
    quantized = faults.Case(model, real, faults.STATIC).quantized
    is_real = np.arange(32)[None] < 20
    padded = [{"x": np.where(is_real[..., None], one["x"], 50), "attention_mask": is_real * 1} for one in real]

    report = blame(model, quantized, padded, metric=metric)

    expected, actual = (apart.run_exactly(one, padded) for one in (model, quantized))
    measured = apart.decibels(expected, actual, lambda outputs: [outputs[0][:, :20]])
    assert apart.decibels(expected, actual) < 5 < 25 < measured
    assert report.to_dict()["output_db"] == pytest.approx(measured, abs=0.1)
    assert report.to_dict()["metric"]["value"] > 0.99
    assert min(layer["own_db"] for layer in report.layers) > 25


@pytest.mark.parametrize(("toolkit", "depends"), [(faults.DYNAMIC, True), (faults.STATIC, False)])
def test_result_that_depends_on_its_batch_is_told(toolkit, depends):
    net, hidden = _stem(("batch", 32))
    model = faults.finished(net, [net("MatMul", hidden, faults.weight(net, 32, 8))])
    samples = [{"x": x} for x in np.random.default_rng(0).normal(size=(6, 1, 32)).astype(np.float32)]
    samples[1]["x"] *= 3
    report = judging.blame(faults.Case(model, samples, toolkit))
    assert (report.to_dict()["batch_db"] is not None, "others in its batch" in str(report)) == (depends, depends)


def test_edit_that_fails_costs_only_its_layer(monkeypatch):
    feed = editor.OnnxEditor.feed

    def breaks_fc1(self, edge, value):
        feed(self, edge, self.cast(value, "i64") if edge.tensor.name == "act0_out" else value)

    monkeypatch.setattr(editor.OnnxEditor, "feed", breaks_fc1)
    case = faults.case("gemm_dynamic")
    facts = judging.blame(case).to_dict()
    assert facts["not_measured"][0]["name"] == "fc1"
    assert "Check that" not in facts["not_measured"][0]["reason"]
    assert judging.agree(facts["output_db"], case.output_db(case.quantized))
    assert (facts["layers"][0]["name"], facts["layers"][-1]["own_db"]) == ("fc3", None)
    assert facts["layers"][-1]["total_db"] > 10
    assert facts["repair"][0]["name"] == "fc3"


def test_edit_that_computes_something_else_gives_no_figure(monkeypatch):
    monkeypatch.setattr(editor.OnnxEditor, "switch", lambda self, name, on, off: self.sum(on, off))
    facts = judging.blame(faults.case("gemm_dynamic")).to_dict()
    assert (facts["repair"], [one["name"] for one in facts["not_measured"]]) == ([], ["the repair"])
    assert facts["causes"][0]["cause"] == "per_tensor"


@pytest.fixture
def files(tmp_path):
    case = faults.case("gemm_dynamic")
    onnx.save(case.original, tmp_path / "float.onnx")
    onnx.save(case.quantized, tmp_path / "int8.onnx")
    np.savez(tmp_path / "x.npz", x=np.stack([sample["x"] for sample in case.samples]))
    return ["blame", *[str(tmp_path / name) for name in ("float.onnx", "int8.onnx")], "--data", str(tmp_path / "x.npz")]


def test_gate_that_passes_edits_no_model(files, monkeypatch, capsys):
    monkeypatch.delattr(editor.OnnxEditor, "__init__")
    assert main([*files, "--threshold", "3", "--format", "json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["layers"] == []
    assert [one["reason"] for one in facts["not_measured"]] == [
        "no output fails the threshold, so they were not asked for"
    ]


def test_outputs_are_printed_before_the_repair_is_searched(files):
    """The search ends the process, so only what was flushed before it arrives."""
    code = "import os, sys; from netron_export.accuracy.repair import repairs; from netron_export.cli import main\n"
    code += "repairs.curve_by_gain = lambda *_: os._exit(9); main(sys.argv[1:])"
    done = subprocess.run([sys.executable, "-E", "-c", code, *files], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[0], "per_tensor" in done.stdout) == (9, "Output", True)


def test_vector_beside_batches_holds_a_number_for_each_sample():
    net, hidden = _stem((1, 8, 32))
    rate = helper.make_tensor_value_info("rate", TensorProto.FLOAT, [1])
    model = faults.finished(net, [net("Mul", hidden, "rate")], more_inputs=[rate])
    data = {"x": np.random.default_rng(0).normal(size=(8, 8, 32)), "rate": np.arange(1.0, 9)}
    assert blame(model, faults.Case(model, [], faults.DYNAMIC).quantized, data).to_dict()["samples"] == 8
