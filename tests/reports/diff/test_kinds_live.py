"""Models of two frameworks are compared by their statuses and their interface."""

import base64
import gzip
import io
import re

import numpy as np
import onnx
import openvino as ov
import pytest
import torch
from torch import nn

from netron_export import check, diff, save, summarize
from netron_export.cli import main
from tests import onnx_zoo, torch_zoo

EXAMPLE = torch.ones(1, 3, 16, 16)


def panel_of(page):
    return gzip.decompress(base64.b64decode(re.search(r'id="facts-0">([^<]*)', page.read_text())[1])).decode()


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1, groups=8))
        self.head = nn.Linear(8, 10)

    def forward(self, x):
        x = self.stem(x)
        return self.head((x + self.block(x)).relu().mean((2, 3)))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("kinds"), ResNet().eval()
    onnx.save(torch_zoo.to_onnx(module, EXAMPLE), folder / "model.onnx")
    ov.save_model(ov.Core().read_model(folder / "model.onnx"), folder / "model.xml")
    return {
        "onnx": folder / "model.onnx",
        "ir": folder / "model.xml",
        "ov": ov.Core().read_model(folder / "model.xml"),
        "program": torch.export.export(module, (EXAMPLE,)),
        "module": module,
    }


@pytest.mark.parametrize(
    ("first", "second", "kinds"),
    [
        ("onnx", "ir", ["ONNX", "OpenVINO"]),
        ("ov", "onnx", ["OpenVINO", "ONNX"]),
        ("program", "onnx", ["PyTorch", "ONNX"]),
        ("module", "ir", ["PyTorch", "OpenVINO"]),
    ],
)
def test_a_faithful_conversion_is_equal_as_far_as_it_was_compared(models, tmp_path, first, second, kinds):
    example = {"example_input": EXAMPLE} if first == "module" else {}
    save(models[first], tmp_path / "export.xml", **example)
    for before in models[first], tmp_path / "export.xml":
        report = diff(before, models[second], **example)
        assert not report
        assert report.to_dict()["kinds"] == kinds
        assert str(report).startswith(
            f"No difference in the status of 4 layers with weights ({' against '.join(kinds)}: statuses and interface alone)"
        )
        assert "operations, their attributes and their wiring" in report.to_dict()["not_compared"][0]
    assert str(diff(tmp_path / "export.xml", models[first], **example)) == "No difference in the graph"


def test_the_command_passes_and_its_page_says_what_was_compared(models, tmp_path):
    assert main(["diff", str(models["onnx"]), str(models["ir"]), "-o", str(tmp_path / "diff.html")]) == 0
    page = panel_of(tmp_path / "diff.html")
    assert "statuses and interface alone" in page
    assert "No difference in the graph" not in page


def test_folders_of_two_kinds_do_not_claim_equal_graphs(models, tmp_path):
    for folder in "onnx", "ir":
        (tmp_path / folder).mkdir()
        for name in "ab":
            (tmp_path / folder / f"{name}{models[folder].suffix}").write_bytes(models[folder].read_bytes())
    report = diff(tmp_path / "onnx", tmp_path / "ir")
    assert not report
    assert "No difference in the graph" not in str(report) + repr(report) + report.to_markdown()


def test_another_interface_is_a_difference(models, tmp_path):
    model = ov.Core().read_model(models["ir"])
    model.reshape([-1, 3, 16, 16])
    model.output().get_tensor().set_names({"scores"})
    model.add_outputs(next(op for op in model.get_ordered_ops() if op.get_type_name() == "MaxPool").output(0))
    report = diff(models["onnx"], model)
    assert [change["what"] for layer in report.changed for change in layer["changes"]] == ["shape", "tensor name"]
    assert [layer["type"] for layer in report.added] == ["Result"]
    assert not diff(models["onnx"], model, only_quantization=True)
    save(diff(model, models["onnx"]), tmp_path / "diff.html")
    assert "removed Result" in panel_of(tmp_path / "diff.html")


def test_another_status_is_a_difference(models, tmp_path):
    quantized = onnx_zoo.static(onnx.load(models["onnx"]), tmp_path)
    report = diff(models["ir"], quantized)
    assert [layer["changes"] for layer in report.changed] == [
        [{"what": "quantization", "before": "float", "after": "W8A8"}]
    ] * 4
    assert not diff(quantized, ov.Core().read_model(quantized.SerializeToString(), b""))


def test_a_dynamically_quantized_model_equals_its_conversion(tmp_path):
    quantized = onnx_zoo.dynamic(onnx_zoo.mlp(), tmp_path)
    assert not diff(quantized, ov.Core().read_model(quantized.SerializeToString(), b""))


def test_integer_products_that_openvino_widened_are_unknown_and_not_removed():
    weight = onnx.numpy_helper.from_array(np.arange(-32, 32, dtype=np.int8).reshape(8, 8), "w")
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        model (float[2, 8] x) => (float[2, 8] y) {
            rounded, scale, zero = DynamicQuantizeLinear(x)
            [product] sums = MatMulInteger(rounded, w, zero)
            floats = Cast<to = 1>(sums)
            y = Mul(floats, scale)
        }""")
    model.graph.initializer.append(weight)
    converted = ov.convert_model(io.BytesIO(model.SerializeToString()))
    assert summarize(converted).to_dict()["statuses"] == {"unknown": 1}
    assert "W8A8 → unknown" in str(diff(model, converted))
    assert not check(converted, no_float=True)
