"""ONNX Runtime's quantizer removes a Relu. Its zero point tells whether a range does the Relu's work."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

from netron_export import diff, save

SHAPE = [1, 4, 8, 8]
IMAGE = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)
NAMED = "/act/Relu_output_0"


class Reader(CalibrationDataReader):
    def __init__(self, image):
        self.items = iter([{"x": image}])

    def get_next(self):
        return next(self.items, None)


def float_model(folder, tensor=NAMED):
    """Its weights are positive, so only the Relu keeps its output from being negative."""
    nodes = [
        helper.make_node("Conv", ["x", "w0"], ["c0"], "first"),
        helper.make_node("Conv", ["c0", "w1"], ["c1"], "second"),
        helper.make_node("Relu", ["c1"], [tensor], "act"),
        helper.make_node("Conv", [tensor, "w2"], ["y"], "third"),
    ]
    arrays = np.random.default_rng(1).uniform(0.1, 1, (3, 4, 4, 1, 1)).astype(np.float32)
    weights = [numpy_helper.from_array(array, f"w{at}") for at, array in enumerate(arrays)]
    ends = [[helper.make_tensor_value_info(name, 1, SHAPE)] for name in "xy"]
    graph = helper.make_graph(nodes, "net", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "f.onnx")
    return folder / "f.onnx"


def quantized(source, name, symmetric=False, image=IMAGE, **options):
    path = source.with_name(f"{name}.onnx")
    quantize_static(source, path, Reader(image), extra_options={"CalibTensorRangeSymmetric": symmetric}, **options)
    return path


def passes_negatives(path):
    return onnxruntime.InferenceSession(path).run(None, {"x": IMAGE})[0].min() < -1


def fates(layers):
    return [layer.get("fate") for layer in layers]


@pytest.mark.parametrize("tensor", [NAMED, "17"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation_type": QuantType.QUInt8},
        {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
    ],
)
def test_diff_says_what_became_of_a_relu(tensor, options, tmp_path):
    source = float_model(tmp_path, tensor)
    sound, symmetric = quantized(source, "sound", **options), quantized(source, "symmetric", True, **options)
    assert not passes_negatives(sound)
    assert fates(diff(source, sound).removed) == fates(diff(sound, source).added) == ["replaced by a range"]
    assert not diff(source, sound, only_quantization=True).removed
    assert passes_negatives(symmetric)
    for only in False, True:
        assert fates(diff(source, symmetric, only_quantization=only).removed) == ["lost"]
    assert "ReLU, which is lost" in str(diff(source, symmetric))
    assert diff(sound, symmetric)


def test_export_keeps_the_fate_and_equals_its_model(tmp_path):
    source = float_model(tmp_path)
    sound, lost = quantized(source, "sound"), quantized(source, "lost", True)
    save(sound, tmp_path / "sound.xml")
    assert not diff(tmp_path / "sound.xml", sound)
    assert fates(diff(source, tmp_path / "sound.xml").removed) == ["replaced by a range"]
    [layer] = diff(tmp_path / "sound.xml", lost).changed
    assert layer["changes"] == [{"what": "relu", "before": "replaced by a range", "after": "lost"}]


@pytest.mark.parametrize("symmetric", [False, True])
def test_new_calibration_is_no_difference_though_its_ranges_start_at_0(symmetric, tmp_path):
    source, exports = float_model(tmp_path), []
    models = []
    for image in IMAGE, np.abs(IMAGE):
        path = quantized(source, "model", symmetric, image)
        save(path, tmp_path / "export.xml")
        exports.append((tmp_path / "export.xml").read_text("utf-8"))
        models.append(onnx.load(path))
    assert not diff(*models)
    assert exports[0] == exports[1]
