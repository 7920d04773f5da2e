"""What folding hides from the picture, and a diff must see all the same."""

import numpy as np
import onnx
import openvino as ov
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from openvino import opset13 as opset

from netron_export import check, diff, save, summarize
from tests import onnx_zoo

node = helper.make_node
SQUARE = np.arange(64, dtype=np.float32).reshape(8, 8)
BYTES = SQUARE.astype(np.int8)
SCALES = np.linspace(1, 2, 8, dtype=np.float32)
PRODUCT = node("MatMul", ["x", "w"], ["y"], name="fc")


def model(nodes, inputs=None, element=TensorProto.FLOAT, **constants):
    ends = [helper.make_tensor_value_info(name, element, shape) for name, shape in (inputs or {"x": [8, 8]}).items()]
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "g", ends, [helper.make_tensor_value_info("y", element, None)], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def ir(weight, data=lambda x: x):
    x = opset.parameter([8, 8], np.float32, name="x")
    return ov.Model([opset.matmul(data(x), weight, False, False, name="fc")], [x])


@pytest.fixture
def told(tmp_path):
    """Return the words of a diff, once it is sure that exports give the same verdict as their models."""

    def run(old, new, **options):
        report = diff(old, new, **options)
        for fold in True, False:
            save(old, tmp_path / "old.xml", fold=fold)
            assert not diff(tmp_path / "old.xml", old)
            assert bool(diff(tmp_path / "old.xml", new, **options)) == bool(report)
        return str(report) if report else ""

    return run


def dequantized(**attributes):
    return model([node("DequantizeLinear", ["q", "s"], ["w"], **attributes), PRODUCT], q=BYTES, s=SCALES)


def test_the_axis_of_a_weights_scales_counts_and_its_spelling_does_not(told):
    assert "scale_axes" in told(dequantized(axis=0), dequantized(axis=1), only_quantization=True)
    assert not told(dequantized(axis=-1), dequantized())


def test_scaling_before_or_after_a_transpose_is_one_chain(told):
    before = [node("DequantizeLinear", ["q", "s"], ["t"], axis=0), node("Transpose", ["t"], ["w"]), PRODUCT]
    after = [node("Transpose", ["q"], ["t"]), node("DequantizeLinear", ["t", "s"], ["w"], axis=1), PRODUCT]
    assert not told(model(before, q=BYTES, s=SCALES), model(after, q=BYTES, s=SCALES))


def test_the_axis_of_groups_counts(told):
    def grouped(axis, shape):
        nodes = [node("DequantizeLinear", ["q", "s"], ["w"], axis=axis, block_size=4), PRODUCT]
        return model(nodes, q=BYTES, s=np.ones(shape, np.float32))

    assert "0 in groups" in told(grouped(0, (2, 8)), grouped(1, (8, 2)))


def decompressed(scale, zero_point):
    numbers = opset.convert(opset.constant(BYTES.astype(np.uint8)), np.float32)
    shifted = opset.subtract(numbers, np.full(zero_point, 3, np.float32))
    return ir(opset.multiply(shifted, np.full(scale, 2, np.float32)))


@pytest.mark.parametrize(
    ("scale", "zero_point", "word"),
    [((1, 1), (8, 1), "per_tensor"), ((1, 8), (8, 1), "scale_axes"), ((8, 1), (1, 8), "zero_point_axes")],
)
def test_an_irs_scales_and_zero_points(scale, zero_point, word, told):
    assert word in told(decompressed((8, 1), (8, 1)), decompressed(scale, zero_point), only_quantization=True)


def rounded(tensor, shape):
    low, high = np.zeros(shape, np.float32), np.ones(shape, np.float32)
    return opset.fake_quantize(tensor, low, high, low, high, 256)


@pytest.mark.parametrize("other", [(), (1, 8)])
def test_the_ranges_of_a_fake_quantizer(other, told):
    assert told(ir(rounded(SQUARE, (8, 1))), ir(rounded(SQUARE, other)), only_quantization=True)
    by_row, by_other = ir(SQUARE, lambda x: rounded(x, (8, 1))), ir(SQUARE, lambda x: rounded(x, other))
    assert "scales along axis 0" in told(by_row, by_other, only_quantization=True)


def test_one_scale_against_many_after_quantize_dynamic(told, tmp_path):
    onnx.save(model([PRODUCT], w=SQUARE), tmp_path / "float.onnx")
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "one.onnx")
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "many.onnx", per_channel=True)
    assert "per_tensor" in told(tmp_path / "one.onnx", tmp_path / "many.onnx", only_quantization=True)


def test_one_scale_against_many_in_an_integer_operator(told):
    def integer(scale):
        nodes = [
            node("QuantizeLinear", ["x", "a", "b"], ["xq"]),
            node("QLinearMatMul", ["xq", "a", "b", "q", "s", "z", "a", "b"], ["yq"]),
            node("DequantizeLinear", ["yq", "a", "b"], ["y"]),
        ]
        return model(nodes, a=np.float32(1), b=np.uint8(0), q=BYTES, s=scale, z=np.zeros_like(scale, np.int8))

    assert "per_tensor" in told(integer(SCALES[0]), integer(SCALES), only_quantization=True)


def test_a_transpose_counts_where_no_shape_shows_it(told):
    plain, turn = model([PRODUCT], w=SQUARE), node("Transpose", ["v"], ["w"])
    assert "8x8 as 1,0" in told(plain, model([turn, PRODUCT], v=SQUARE))
    assert "reordered" in told(ir(opset.transpose(SQUARE, [1, 0])), ir(SQUARE))
    assert not told(plain, model([node("Transpose", ["u"], ["v"]), turn, PRODUCT], u=SQUARE))
    assert not told(model([PRODUCT], w=SQUARE[:, :4]), model([turn, PRODUCT], v=SQUARE[:4]))


def test_a_shuffle_of_rows_counts(told):
    nodes = [
        node("Reshape", ["v", "split"], ["a"]),
        node("Transpose", ["a"], ["b"], perm=[1, 0, 2]),
        node("Reshape", ["b", "whole"], ["w"]),
        PRODUCT,
    ]
    assert "2x4x8 as 1,0,2" in told(model([PRODUCT], w=SQUARE), model(nodes, v=SQUARE, split=[2, 4, 8], whole=[8, 8]))


def test_f16_is_another_scheme_than_f32(told):
    half = model([PRODUCT], element=TensorProto.FLOAT16, w=SQUARE.astype(np.float16))
    assert "f16" in told(model([PRODUCT], w=SQUARE), half, only_quantization=True)
    assert summarize(half).layers[0]["status"] == "float"


def test_static_and_dynamic_are_told_apart(told, tmp_path):
    static = onnx_zoo.static(onnx_zoo.mlp(), tmp_path, "QDQ")
    dynamic = onnx_zoo.dynamic(onnx_zoo.mlp(), tmp_path)
    assert "input_range" in told(static, dynamic, only_quantization=True)
    for source, word in (static, "static"), (dynamic, "dynamic"):
        save(source, tmp_path / "export.xml")
        for summary in summarize(source), summarize(tmp_path / "export.xml"):
            assert {(layer["status"], layer["input_range"]) for layer in summary.layers} == {("W8A8", word)}
            assert f"{word} input range" in str(summary)


def test_an_unfolded_export_keeps_the_bytes_of_its_scales(tmp_path):
    for source, scale_bytes in (dequantized(), 32), (decompressed((8, 1), (8, 1)), 64):
        save(source, tmp_path / "unfolded.xml", fold=False)
        assert summarize(tmp_path / "unfolded.xml").to_dict()["scale_bytes"] == scale_bytes


@pytest.mark.parametrize("operation", ["Mul", "Add"])
@pytest.mark.parametrize("shape", [[], [8], [8, 8], [2, 1, 8]])
def test_a_weight_that_is_combined_with_an_input_makes_a_layer(operation, shape):
    source = model([node(operation, ["v", "s"], ["w"]), PRODUCT], {"x": [8, 8], "s": shape}, v=SQUARE)
    assert summarize(source).to_dict()["float_layers"] == ["fc"]
    assert not check(source, no_float=True).passed


@pytest.mark.parametrize("operation", ["Mul", "Add"])
@pytest.mark.parametrize("factors", [["x", "a"], ["a", "x"]])
@pytest.mark.parametrize("constant", [SQUARE, SCALES])
def test_a_mask_a_bias_or_a_norms_scale_makes_none(operation, factors, constant):
    nodes = [node(operation, ["s", "v"], ["a"]), node("MatMul", factors, ["y"])]
    assert summarize(model(nodes, {"x": [2, 8, 8], "s": [2, 8, 8]}, v=constant)).layers == []
