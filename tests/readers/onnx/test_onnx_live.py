import numpy as np
import onnx
import onnx.parser
import openvino as ov
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime import quantization as ort

from netron_export import ExportError, diff, load, summarize
from tests import torch_zoo
from tests.graphs import named, rows

HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'


def statuses(source):
    return summarize(source).to_dict()["statuses"]


def test_shapes_are_inferred_and_the_model_is_unchanged(draw):
    model = torch_zoo.to_onnx(torch_zoo.module(), (torch_zoo.EXAMPLE,), dynamic_axes={"x": {0: "batch"}})
    before = model.SerializeToString()
    convolution = draw(model)["/stem/Conv"]
    assert not model.graph.value_info
    assert model.SerializeToString() == before
    assert (convolution["outputs"][0]["type"], convolution["attrs"]["output_0_type"]) == (
        "float32[-1,32,3,3]",
        "f32[batch,32,3,3]",
    )
    assert rows(convolution) == ["float32[32,3,3,3]", "float32[32]"]


def test_external_data_may_be_absent(tmp_path):
    onnx.save(
        torch_zoo.float_model("onnx"),
        tmp_path / "m.onnx",
        save_as_external_data=True,
        location="data",
        size_threshold=0,
    )
    (tmp_path / "data").unlink()
    assert (
        summarize(tmp_path / "m.onnx").to_dict()["parameters"]
        == sum(p.numel() for p in torch_zoo.module().parameters()) - shared()
    )


def shared():
    """The exporter stores the two blocks' equal LayerNorm weights once."""
    return 2 * 32


class Reader(ort.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": torch_zoo.EXAMPLE.numpy()}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_onnx_runtime_quantizer_gives_w8a8(form, tmp_path, draw):
    onnx.save(torch_zoo.float_model("onnx"), tmp_path / "float.onnx")
    if form == "dynamic":
        ort.quantize_dynamic(tmp_path / "float.onnx", tmp_path / "q.onnx")
    else:
        ort.quantize_static(tmp_path / "float.onnx", tmp_path / "q.onnx", Reader(), quant_format=ort.QuantFormat[form])
    assert statuses(tmp_path / "q.onnx") == {"W8A8": torch_zoo.LAYERS}
    if form != "QOperator":  # OpenVINO cannot read its QGemm
        assert statuses(ov.Core().read_model(tmp_path / "q.onnx")) == {"W8A8": torch_zoo.LAYERS}
    found = diff(tmp_path / "float.onnx", tmp_path / "q.onnx")
    assert not [entry for entry in found.added + found.removed if "blocks" in entry["name"]]
    assert "layers: float → W8A8" in str(found)
    layers = [node for node in draw(tmp_path / "q.onnx").nodes if "weight_type" in node["attrs"]]
    assert all(any(row.startswith(("int8", "uint8")) for row in rows(layer)) for layer in layers)
    assert not any("unspecified" in layer["outputs"][0]["type"] for layer in layers)


def test_bodies_take_tensors_from_outside_and_name_their_back_edges(draw):
    model = onnx.parser.parse_model(
        HEADER
        + """g (int64 n, bool flag, float[2] x, float[5,2] xs) => (float[2] y, float[2] total, float[5,2] sums) {
        [repeat] y = Loop (n, flag, x) <body = b (int64 i, bool c, float[2] h) => (bool c2, float[2] h2) {
            c2 = Identity (c)
            [choose] h2 = If (c) <then_branch = t () => (float[2] a) { [plus] a = Add (h, x) },
                                  else_branch = e () => (float[2] b) { [minus] b = Neg (h) }>
        }>
        [scan] total, sums = Scan (y, xs) <num_scan_inputs = 1, body = s (float[2] acc, float[2] item) => (float[2] acc2, float[2] out) {
            [accumulate] acc2 = Add (acc, item)
            out = Identity (acc2)
        }>
    }"""
    )
    picture = draw(model)
    assert picture.connections()["x", "repeat"] == 2  # as the first state, and for the Add inside
    assert picture["then"]["body"].connections()["x", "plus"] == 1
    assert picture["else"]["body"]["minus"]["outputs"][0]["type"] == "float32[2]"
    assert picture["scan"]["body"]["item"]["attrs"]["slicing"] == "sliced along axis 0"
    assert picture["scan"]["body"]["acc"]["attrs"]["back_edge_from"] == "acc2"
    assert picture.connections()["repeat", "scan"] == 1


def test_local_function_unfolds_with_types_attributes_and_status(draw):
    model = onnx.parser.parse_model(
        HEADER
        + """g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 2, 3, 4}> { [call] y = local.Dense <slope = 0.25> (x, w) }
        <domain: "local", opset_import: ["" : 21]>
        Dense <slope> (a, b) => (c) {
            [product] p = MatMul (a, b)
            [act] c = LeakyRelu <alpha: float = @slope> (p)
        }"""
    )
    body = draw(model)["call"]["body"]
    assert (body["act"]["attrs"]["alpha"], body["act"]["outputs"][0]["type"]) == ("0.25", "float32[1,2]")
    assert body["product"]["attrs"]["_quantization"] == "float"


def test_slice_operands_are_named_in_onnx_order(draw):
    model = onnx.parser.parse_model(
        HEADER
        + "g (float[4,6] x) => (float[4,2] y) <int64[1] a = {0}, int64[1] b = {4}, int64[1] c = {1}, int64[1] d = {2}>"
        "{ [cut] y = Slice (x, a, b, c, d) }"
    )
    attrs = draw(model)["cut"]["attrs"]
    assert [attrs[key] for key in ("start", "stop", "axes", "step")] == ["[0]", "[4]", "[1]", "[2]"]


def test_learned_numbers_in_attributes_stay_out():
    node = onnx.helper.make_node(
        "LinearRegressor", ["x"], ["y"], "fit", domain="ai.onnx.ml", coefficients=[0.125, 0.375]
    )
    ends = [[onnx.helper.make_tensor_value_info(name, 1, [2])] for name in "xy"]
    model = onnx.helper.make_model(onnx.helper.make_graph([node], "g", *ends))
    assert named(load(model), "fit").attrs == {"coefficients": "2 values"}


def test_damaged_file_is_refused(tmp_path):
    (tmp_path / "m.onnx").write_bytes(np.random.default_rng(0).bytes(500))
    with pytest.raises(ExportError, match=r"m\.onnx: not an ONNX model"):
        load(tmp_path / "m.onnx")


@pytest.mark.parametrize(("file", "expected"), [("model", {"float": 39}), ("model_quantized", {"W8A8": 36, "W8": 3})])
def test_minilm_opens_by_layer_with_the_right_statuses(file, expected, draw):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")
    assert statuses(path) == expected  # six products in each of six layers, and three embeddings
    picture = draw(path)
    for number in range(6):
        assert picture[f"layer[{number}]"]["attrs"]["_quantization"] == f"6 {next(iter(expected))}"
        assert {"attention", "intermediate", "output"} <= set(picture.groups[f"layer[{number}]"].groups)
