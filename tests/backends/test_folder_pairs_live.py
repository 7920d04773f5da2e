import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

from netron_export import ExportError
from tests.untried import blame

ROWS = np.random.default_rng(0).normal(size=(4, 16)).astype(np.float32)


def save_pair(name, plain, rounded):
    """The model's one layer is called as the model is."""
    plain.mkdir(exist_ok=True)
    rounded.mkdir(exist_ok=True)
    weight = np.random.default_rng(len(name)).normal(size=(16, 16)).astype(np.float32)
    x, y = (helper.make_tensor_value_info(end, TensorProto.FLOAT, [1, 16]) for end in "xy")
    node = helper.make_node("MatMul", ["x", "w"], ["y"], name)
    graph = helper.make_graph([node], name, [x], [y], [numpy_helper.from_array(weight, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, plain / f"{name}.onnx")
    quantize_dynamic(plain / f"{name}.onnx", rounded / f"{name}_quantized.onnx")


def test_one_pair_in_one_folder_takes_plain_samples(tmp_path):
    save_pair("model", tmp_path, tmp_path)
    of_files = blame(tmp_path / "model.onnx", tmp_path / "model_quantized.onnx", ROWS)
    assert blame(tmp_path, tmp_path, ROWS).to_dict() == of_files.to_dict()


@pytest.mark.parametrize("quantized_folder", ["float", "int8"])
def test_each_name_is_paired_with_name_quantized(quantized_folder, tmp_path):
    plain, rounded = tmp_path / "float", tmp_path / quantized_folder
    for name in "encoder_model", "decoder_model", "head":
        save_pair(name, plain, rounded)
    np.savez(tmp_path / "encoder_model.npz", x=ROWS)
    np.save(tmp_path / "head.npy", ROWS)
    report = blame(plain, rounded, tmp_path)
    assert {layer["model"]: layer["name"] for layer in report.layers} == {
        "encoder_model": "encoder_model",
        "head": "head",
    }
    assert "== decoder_model ==\nNot measured: it has no samples" in str(report)
    assert "no twin" not in str(report)


def test_model_is_not_its_own_twin(tmp_path):
    for name in "encoder", "decoder":
        save_pair(name, tmp_path / "float", tmp_path / "int8")
    with pytest.raises(ExportError, match="NAME and NAME_quantized"):
        blame(tmp_path / "float", tmp_path / "float", ROWS)
