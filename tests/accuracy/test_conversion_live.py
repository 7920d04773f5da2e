"""`blame` between a PyTorch module, its ONNX export and its IR, with a fault planted in the export."""

import io
from functools import cache

import nncf
import numpy as np
import onnx
import openvino as ov
import pytest
import torch
import transformers
from onnx import numpy_helper
from torch import nn
from torch.nn import functional

from netron_export import ExportError, blame, save
from netron_export.cli import main
from tests.accuracy import apart, faults
from tests.conftest import ROOT

SAMPLES = [{"x": x} for x in np.random.default_rng(0).normal(size=(4, 1, 3, 12, 12)).astype(np.float32)]
PLANTED = {
    "epsilon": ({"eps": 0.1}, "norm", "epsilon"),
    "resize": ({"mode": "bilinear"}, "up", "mode is nearest"),
    "gelu": ({"approximate": "tanh"}, "act", "GELU"),
    "padding": ({"padding": (0, 0), "padded": (0, 2, 0, 2)}, "middle", ""),
}


class Net(nn.Module):
    def __init__(self, eps=1e-5, mode="nearest", approximate="none", padding=(1, 1), padded=None):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.stem_norm = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.stem_norm.running_var.uniform_(0.2, 2)
        self.middle, self.padded = nn.Conv2d(8, 8, 3, padding=padding), padded
        self.up = nn.Upsample(scale_factor=2, mode=mode)
        self.norm, self.fc, self.act, self.head = (
            nn.LayerNorm(8, eps),
            nn.Linear(8, 16),
            nn.GELU(approximate),
            nn.Linear(16, 6),
        )

    def forward(self, x):
        x = self.stem_norm(self.stem(x)).relu()
        x = x + self.middle(functional.pad(x, self.padded) if self.padded else x)
        return self.head(self.act(3 * self.fc(self.norm(self.up(x).permute(0, 2, 3, 1)))))


@cache
def built(kind, fault=None):
    module, example = Net(**PLANTED[fault][0] if fault else {}).eval(), torch.from_numpy(SAMPLES[0]["x"])
    if kind == "torch":
        return module
    if kind == "ir":
        return ov.convert_model(module, example_input=example, input=list(example.shape))
    file = io.BytesIO()
    torch.onnx.export(module, (example,), file, input_names=["pictures"], opset_version=17, dynamo=False)
    return onnx.load_from_string(file.getvalue())


def samples_for(kind):
    return [{"pictures": sample["x"]} for sample in SAMPLES] if kind == "onnx" else SAMPLES


PAIRS = [("torch", "onnx"), ("torch", "ir"), ("onnx", "ir"), ("ir", "onnx"), ("onnx", "onnx")]


@pytest.mark.parametrize("fault", PLANTED)
@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_planted_fault_is_found_at_its_layer(first, second, fault):
    report = blame(built(first), built(second, fault), samples_for(first))
    _, layer, words = PLANTED[fault]
    [cause] = report.causes
    assert cause["cause"] == "conversion"
    assert layer in cause["evidence"].partition(": its inputs")[0], str(report)
    assert words in cause["evidence"], str(report)
    assert report.to_dict()["not_measured"] == []


@pytest.mark.parametrize(("first", "second"), PAIRS[:4])
def test_faithful_export_gets_no_cause_and_all_its_layers_pair(first, second):
    report = blame(built(first), built(second), samples_for(first))
    facts = report.to_dict()
    assert facts["output_db"] > 100 and facts["causes"] == []
    assert facts["paired"]["layers"] == facts["paired"]["of"] >= 4
    assert "layers with weights are paired" in str(report)
    with pytest.raises(ExportError, match="one kind"):
        report.repaired()


def test_weights_that_were_saved_in_f16_are_no_fault(tmp_path):
    ov.save_model(built("ir"), tmp_path / "half.xml")
    assert blame(built("torch"), tmp_path / "half.xml", SAMPLES).causes == []
    ov.save_model(built("ir", "resize"), tmp_path / "half.xml")
    assert "mode is nearest" in blame(built("torch"), tmp_path / "half.xml", SAMPLES).causes[0]["evidence"]


@pytest.mark.parametrize("fault", [None, "resize"])
@pytest.mark.parametrize("kind", ["onnx", "ir"])
def test_quantized_export_is_measured_and_its_rounding_is_no_fault_of_the_conversion(kind, fault):
    samples = samples_for(kind)
    if kind == "ir":
        quantized = nncf.quantize(built(kind, fault), nncf.Dataset(samples))
    else:
        quantized = faults.Case(built(kind, fault), samples, faults.STATIC).quantized
    report = blame(built("torch"), quantized, SAMPLES)
    measured = apart.decibels(apart.run_exactly(built(kind), samples), apart.run_exactly(quantized, samples))
    assert report.to_dict()["output_db"] == pytest.approx(measured, abs=1)
    assert ["mode is nearest" in cause["evidence"] for cause in report.causes] == [True] * bool(fault), str(report)
    assert any(layer["status"] == "W8A8" and layer["total_db"] > 10 for layer in report.layers)
    assert "pass the float export" in str(report)


def test_transposed_kernel_is_found_between_two_float_models_of_one_kind(tmp_path):
    other = onnx.ModelProto()
    other.CopyFrom(built("onnx"))
    kernel = next(tensor for tensor in other.graph.initializer if tensor.name == "middle.weight")
    kernel.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(kernel).swapaxes(2, 3).copy(), kernel.name))
    report = blame(built("onnx"), other, samples_for("onnx"))
    assert report.causes[0]["layers"][0] == "/middle/Conv"
    assert "weights" in report.causes[0]["setting"]
    save(report, tmp_path / "blame.html")


def test_channels_last_inputs_and_outputs_are_laid_out():
    steps = ov.preprocess.PrePostProcessor(built("ir").clone())
    steps.input().tensor().set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    steps.output().postprocess().convert_layout([0, 3, 1, 2])
    assert blame(built("onnx"), steps.build(), samples_for("onnx")).to_dict()["output_db"] > 100


def test_one_file_is_compared_on_two_runtimes(tmp_path, capsys):
    onnx.save(built("onnx"), path := str(tmp_path / "model.onnx"))
    np.save(tmp_path / "x.npy", [sample["x"] for sample in SAMPLES])
    words = ["blame", path, path, "--data", str(tmp_path / "x.npy"), "--runtime"]
    assert main([*words, "openvino"]) == 0
    assert "as OpenVINO runs it here" in capsys.readouterr().out
    assert main([*words, "tensorrt"]) == 2


def test_gate_does_not_pass_an_output_that_only_one_model_has(tmp_path, capsys):
    model = built("ir").clone()
    model.add_outputs([next(op for op in model.get_ordered_ops() if op.get_type_name() == "Gelu").output(0)])
    ov.save_model(model, tmp_path / "more.xml", compress_to_fp16=False)
    onnx.save(built("onnx"), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", [sample["x"] for sample in SAMPLES])
    words = ["blame", *(str(tmp_path / name) for name in ("model.onnx", "more.xml")), "--data", str(tmp_path / "x.npy")]
    assert main([*words, "--threshold", "20"]) == 2
    assert "only one model has it" in capsys.readouterr().err
    assert main([*words, "--threshold", "20", "--judge", built("onnx").graph.output[0].name]) == 0


def test_text_is_padded_for_an_export_of_a_fixed_length():
    config = transformers.BertConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    module, ones = transformers.BertModel(config).eval(), torch.ones(1, 20, dtype=torch.int64)
    example = {"input_ids": ones, "attention_mask": ones.clone(), "token_type_ids": ones * 0}
    fixed = ov.convert_model(module, example_input=example)
    opened = fixed.clone()
    fixed.reshape({name: [1, 20] for name in example})
    for first, second in (module, opened), (module, fixed):
        report = blame(first, second, ROOT / "samples" / "sentences.txt", preprocess="Xenova/all-MiniLM-L6-v2")
        assert report.to_dict()["output_db"] > 90 and report.causes == []
