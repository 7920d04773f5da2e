"""Holds the numbers that running a model rests on: those of f16 against numpy's, and the others from both sides."""

import numpy as np
import onnx
import onnxruntime
import openvino as ov
import pytest
from onnx import TensorProto, helper

from netron_export.errors import ExportError
from netron_export.running import onnx_half, openvino_exact, qoperator, sample_checks
from netron_export.running.base import Input
from netron_export.running.samples import samples
from tests import onnx_zoo


def around_every_half():
    """Return each finite f16, and the values a quarter, a half and three quarters of the way to the next."""
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    steps = np.diff(halves, append=np.float32(65_536))
    values = np.concatenate([halves + steps * share for share in (0, 0.25, 0.5, 0.75)] + [[65_519.99, 1e5, 1e9]])
    return np.concatenate([values, -values]).astype(np.float32)


def rounded_by_onnx_runtime(values):
    """The casts are made f32 ones, so that only the arithmetic can round."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [len(values)]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "net", [x], [y])
    onnx_half.round_halves(graph, {"y"})
    for node in graph.node:
        if node.op_type == "Cast":
            node.attribute[0].i = TensorProto.FLOAT
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": values})[0]


def rounded_by_openvino(values):
    """The Converts are bypassed, so that only the arithmetic can round."""
    x = ov.opset13.parameter([len(values)], np.float32)
    model = ov.Model([ov.opset13.convert(ov.opset13.convert(x, "f16"), "f32")], [x])
    openvino_exact.round_halves(model)
    for node in model.get_ordered_ops():
        if node.get_type_name() == "Convert":
            node.output(0).replace(node.input_value(0))
    model.validate_nodes_and_infer_types()
    config = {"INFERENCE_PRECISION_HINT": "f32", "SNIPPETS_MODE": "DISABLE"}
    return ov.Core().compile_model(model, "CPU", config)(values)[0]


@pytest.mark.parametrize("rounded", [rounded_by_onnx_runtime, rounded_by_openvino])
def test_halves_round_and_overflow_as_in_numpy(rounded):
    values = around_every_half()
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16).astype(np.float32)
    np.testing.assert_array_equal(rounded(values), expected)


def test_a_later_input_may_be_empty_from_three_axes_on():
    cache = Input(["cache"], np.float32, None)
    assert sample_checks.checked(np.zeros((1, 0, 4)), cache, "sample 1", is_first=False).shape == (1, 0, 4)
    with pytest.raises(ExportError, match="is empty"):
        sample_checks.checked(np.zeros((1, 0)), cache, "sample 1", is_first=False)


def test_a_sample_that_lacks_an_input_has_12_of_its_names_listed():
    sample = {f"key{number}": np.zeros(1) for number in range(30)}
    with pytest.raises(ExportError) as refusal:
        list(samples([sample], [Input(["x"], np.float32, [1]), Input(["y"], np.float32, [1])]))
    assert str(refusal.value).count("key") == 12


@pytest.mark.parametrize(("opset", "domain"), [(12, "com.microsoft"), (13, "")])
def test_the_standard_dequantizer_is_used_from_the_opset_that_gives_it_an_axis(opset, domain):
    assert ("axis" in onnx.defs.get_schema("DequantizeLinear", opset).attributes) == (not domain)
    net, ranges = onnx_zoo.Net([2, 2], input_type=TensorProto.UINT8), (np.float32(1), np.uint8(0))
    net("QLinearMatMul", "x", *ranges, net.bytes(2, 2), *ranges, *ranges)
    model = net.model()
    qoperator.spell_as_qdq(model, opset)
    assert {node.domain for node in model.graph.node if node.op_type == "DequantizeLinear"} == {domain}
