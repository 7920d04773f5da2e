"""The PyTorch models and samples that ``blame`` takes, those that it refuses, and the settings that it advises."""

import copy

import numpy as np
import onnx
import pytest
import torch
import torchao.quantization as ao
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from executorch.exir import to_edge
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e
from transformers import LlamaConfig, LlamaForCausalLM

from netron_export import ExportError
from tests.accuracy.pytorch import Cnn, Mlp, db, pt2e, randoms, torchao, untried, xnnpack

ROWS = randoms(4, 64, count=4)
W8 = ao.Int8WeightOnlyConfig()


class Writes(nn.Module):
    """It writes into its input, through a view, and into a buffer."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(64, 64), nn.Linear(64, 8)
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls += 1
        y = self.first(x.mul_(2))
        half = y[:, :32]
        y[:, 16:48] *= 3
        return self.second(y * self.calls) + half.sum()


def fresh(module):
    return lambda x: copy.deepcopy(module)(x.clone())


@pytest.mark.parametrize("exported", [False, True])
def test_writes_in_place_change_neither_the_figures_nor_the_models(exported):
    model, samples = Writes(), [row.clone() for row in ROWS]
    twin = torchao(model, W8)
    expected = db(fresh(model), fresh(twin), ROWS)
    given = torch.export.export(twin, (ROWS[0].clone(),)).module() if exported else twin
    report = untried(model, given, samples)

    assert report.to_dict()["output_db"] == pytest.approx(expected, abs=0.05)
    assert report.to_dict()["deployed_db"] == pytest.approx(expected, abs=0.05)
    assert model.calls == given.calls == 0
    assert model.training
    assert all(map(torch.equal, samples, ROWS))
    repaired = report.repaired(2)
    for sample in ROWS:
        assert torch.allclose(repaired(sample.clone()), model(sample.clone()), atol=1e-4)


def test_a_language_model_takes_keywords_of_any_length_and_keeps_its_class():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=100, tie_word_embeddings=True, **sizes))
    texts = [torch.randint(100, (1, length)) for length in (1, 9, 4)]
    samples = [{"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids} for ids in texts]
    twin = torchao(model, W8)
    report = untried(model, twin, samples)

    def logits(module):
        return lambda ids: module(input_ids=ids).logits

    assert report.to_dict()["outputs"][0]["name"] == "logits"
    assert report.to_dict()["output_db"] == pytest.approx(db(logits(model), logits(twin), texts), abs=0.05)
    repaired = report.repaired(2)
    assert db(logits(model), logits(repaired), texts) == pytest.approx(report.repair[1]["output_db"], abs=0.1)


def test_every_kind_of_data_gives_its_figure_in_training_mode(tmp_path):
    model = Mlp()
    twin = torchao(model, W8)
    rows = torch.cat(ROWS)
    np.savez(tmp_path / "rows.npz", x=rows.numpy())
    loader = torch.utils.data.DataLoader([(row, 0) for row in rows], batch_size=5)
    for data, batch in (loader, 5), (tmp_path / "rows.npz", 1), (((row,) for row in ROWS), 4):
        expected = db(model.eval(), twin.eval(), rows.split(batch))
        assert untried(model.train(), twin.train(), data).to_dict()["output_db"] == pytest.approx(expected, abs=0.05)


def test_a_pt2e_fallback_gives_its_layers():
    model = Mlp()
    twin = pt2e(model, ROWS, xnnpack(is_per_channel=True, weight_qmin=-7, weight_qmax=7))
    report = untried(model, twin, ROWS, fallback=pt2e(model, ROWS))
    assert db(model, report.repaired(5), ROWS) > db(model, twin, ROWS) + 10
    assert db(model, report.repaired(2), ROWS) == pytest.approx(report.repair[1]["output_db"], abs=0.1)


def uneven():
    model = Mlp()
    with torch.no_grad():
        model.layers[8].weight[0] *= 300
        model.layers[8].bias[0] *= 300
        model.layers[9].weight[:, 0] /= 300
    return model


def uneven_without_outliers():
    model = Mlp()
    model.layers[6].weight.data[0] *= 300
    model.layers[6].bias.data[0] = -1e4
    return model


class Joins(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.boxes, self.scores = nn.Linear(64, 4), nn.Linear(64, 4)
        self.boxes.weight.data *= 500

    def forward(self, x):
        return torch.cat([self.boxes(x), self.scores(x)], 1)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.scores = nn.Linear(64, 16)
        self.register_buffer("mask", torch.full((4, 16), -9000.0).triu(8))

    def forward(self, x):
        return (self.scores(x) + self.mask).softmax(-1)


def setting_for(cause, report):
    [setting] = [one["setting"] for one in report.causes if one["cause"] == cause]
    return setting


@pytest.mark.parametrize(
    ("cause", "build", "settings", "calibration"),
    [
        ("per_tensor", uneven_without_outliers, {"is_dynamic": True}, 1),
        ("mixed_ranges", Joins, {"is_per_channel": True}, 1),
        ("mask", Masked, {"is_per_channel": True}, 1),
        ("rounding", Mlp, {"is_per_channel": True}, 0.7),
        ("calibration", Mlp, {"is_per_channel": True}, 0.1),
    ],
)
def test_pt2e_setting_mends_its_cause(cause, build, settings, calibration):
    model = build()
    report = untried(model, pt2e(model, [row * calibration for row in ROWS], xnnpack(**settings)), ROWS)
    setting = setting_for(cause, report)
    if cause == "calibration":
        assert setting.startswith("Calibrate on samples like these")
        again = pt2e(model, ROWS, xnnpack(**settings))
    else:
        again = pt2e(model, [row * calibration for row in ROWS], eval(setting, dict(vars(xnnpack_quantizer))))
    assert untried(model, again, ROWS).to_dict()["output_db"] > report.to_dict()["output_db"] + 6


def with_a_large_column():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.Linear(256, 16))
    model[1].weight.data[:, 0] *= 8
    return model


def int4(granularity):
    return ao.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=granularity)


@pytest.mark.parametrize(
    ("cause", "build", "config", "gain"),
    [
        ("per_tensor", uneven, ao.Int8WeightOnlyConfig(granularity=ao.PerTensor()), 6),
        ("outliers", lambda: Mlp(outlier=100), ao.Int8DynamicActivationInt8WeightConfig(), 2),
        ("rounding", with_a_large_column, int4(ao.PerAxis(0)), 1.5),
        ("rounding", Mlp, ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)), 6),
    ],
)
def test_torchao_setting_mends_its_cause(cause, build, config, gain):
    model = build()
    twin, again = torchao(model, config), copy.deepcopy(model)
    setting = setting_for(cause, untried(model, twin, ROWS))
    exec(setting.replace("...", "again"), vars(ao) | {"torch": torch, "again": again})
    assert db(model, again, ROWS) > db(model, twin, ROWS) + gain


class Branches(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (1 if len(x) > 3 else -1)


def test_a_sample_that_takes_another_branch_gets_the_output_figure_and_no_layers():
    model = Branches(64, 4)
    report = untried(model, torchao(model, W8), [ROWS[0], ROWS[1][:2]])
    found = report.to_dict()
    assert found["output_db"] > 30 and not found["layers"]
    assert "Give samples of one shape" in str(report)


def test_bad_input_gets_one_line(tmp_path):
    model = Mlp()
    twin, program = torchao(model, W8), torch.export.export(model, (ROWS[0],))
    (tmp_path / "model.pte").write_bytes(to_edge(program).to_executorch().buffer)
    identity = "model (float[4, 64] x) => (float[4, 64] y) { y = Identity(x) }"
    onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + identity), tmp_path / "model.onnx")
    training = torch.export.export(Cnn().train(), (torch.ones(2, 3, 12, 12),))
    cases = {
        "the same object": (twin, twin, ROWS),
        "prepared, but not converted": (model, prepare_pt2e(program.module(), xnnpack()), ROWS),
        "the second model is lowered": (model, to_edge(program), ROWS),
        "is lowered, and": (model, to_edge(program).exported_program(), ROWS),
        "a lowered model": (model, tmp_path / "model.pte", ROWS),
        "no output can be compared": (model, tmp_path / "model.onnx", ROWS),
        "the first is the quantized one": (twin, model, ROWS),
        "training mode": (training, training.module(), randoms(2, 3, 12, 12)),
        "does not run on a sample": (model, twin, randoms(4, 63)),
        "no samples": (model, twin, []),
    }
    for words, arguments in cases.items():
        with pytest.raises(ExportError, match=words) as refusal:
            untried(*arguments).to_dict()
        assert "\n" not in str(refusal.value)
