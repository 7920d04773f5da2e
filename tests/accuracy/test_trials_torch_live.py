"""The trials of ``blame`` and ``tune`` with PT2E and torchao. Their code is pasted, run, and measured here."""

import copy
from dataclasses import replace

import pytest
import torch
import torchao.quantization as ao
from torch import nn
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from netron_export import backends, blame, tune
from netron_export.reports.blame.report import repair_code
from tests.accuracy.pytorch import db, pt2e, randoms, torchao, xnnpack
from tests.accuracy.trying import pasted

ROWS, PICTURES = randoms(16, 80, count=3), randoms(1, 3, 8, 8, count=3)


def dense(outlier=1):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(80, 80), nn.Linear(80, 80), nn.Linear(80, 16), nn.Linear(16, 8)).eval()
    model[2].weight.data[0] *= outlier
    model[2].bias.data[0] *= outlier
    model[3].weight.data[:, 0] /= outlier
    return model


def followed(trial, model, samples):
    """Return the model of a trial's code, which must have its figure on the one sample that it did not see."""
    before, misses = copy.deepcopy(model.state_dict()), []
    for judge in reversed(samples):
        made = pasted(trial["code"])(model, [(sample,) for sample in samples if sample is not judge])
        misses.append(abs(db(model, made, [judge]) - trial["output_db"]))
        if misses[-1] <= 1.5:
            break
    assert min(misses) <= 1.5
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    return made


def tried(model, twin, samples, gain):
    report = blame(model, twin, samples).to_dict()
    assert [trial["error"] for trial in report["trials"] if trial.get("error")] == []
    made = followed(report["trials"][0], model, samples)
    assert db(model, made, samples[2:]) > db(model, twin, samples[2:]) + gain
    return report


def test_xnnpack_has_its_arguments_recovered_and_its_filter_extended():
    model = dense(outlier=300)
    quantizer = xnnpack(is_dynamic=True, weight_qmin=-63, weight_qmax=63)
    report = tried(
        model, pt2e(model, ROWS, quantizer.set_filter_function(lambda node: node.name != "linear")), ROWS, 15
    )
    assert (report["advice"]["toolkit"], report["reproduced"]) == ("XNNPACKQuantizer", True)
    assert all("'linear'," in trial["code"] for trial in report["trials"])


class Joins(nn.Module):
    """Its ``cat`` has one range for small and large values, and the small ones matter."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.large, self.small = nn.Conv2d(3, 4, 1), nn.Conv2d(3, 4, 1)
        self.large.weight.data *= 300

    def forward(self, x):
        return torch.cat([self.large(x), self.small(x)], 1)[:, 4:].sin()


def test_a_cat_is_left_out_and_a_cnn_is_not_made_dynamic():
    model = Joins().eval()
    twin = pt2e(model, PICTURES[:2])
    report = tried(model, twin, PICTURES, 10)
    assert not any("is_dynamic" in trial["code"] for trial in report["trials"])

    names, module = {}, torch.export.export(copy.deepcopy(model), (PICTURES[0],)).module()
    exec(repair_code(blame(model, twin, PICTURES, trials=False), 3), names)
    names["mark_float"](module)
    assert "quantization_annotation" in next(node for node in module.graph.nodes if node.name == "cat").meta


def test_x86_inductor_quantizer_is_not_claimed_but_stands_in():
    model = dense(outlier=300)
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    report = tried(model, pt2e(model, ROWS[:2], quantizer), ROWS, 15)
    assert (report["advice"]["toolkit"], report["reproduced"]) == (None, True)
    assert all("X86InductorQuantizer()" in trial["code"] for trial in report["trials"])


def test_torchao_stands_in_where_only_weights_are_quantized():
    model, config = dense(), x86.get_default_x86_inductor_quantization_config()
    weight = replace(config.weight, quant_min=-8, quant_max=7)
    config = replace(config, input_activation=None, output_activation=None, weight=weight)
    report = tried(model, pt2e(model, ROWS, x86.X86InductorQuantizer().set_global(config)), ROWS, 6)
    assert report["advice"]["toolkit"] is None
    assert "quantize_(" in report["trials"][0]["code"]


@pytest.mark.parametrize("is_decomposed", [False, True])
def test_torchao_gets_groups_that_divide_the_columns_and_keeps_its_filter(is_decomposed):
    model = dense()
    twin = torchao(model, ao.IntxWeightOnlyConfig(torch.int4), filter_fn=lambda _, name: name in ("0", "1", "2"))
    if is_decomposed:
        twin = torch.export.export(twin, (ROWS[0],)).run_decompositions().module()
    report = tried(model, twin, ROWS, 10)
    assert (report["advice"]["toolkit"], report["reproduced"]) == ("quantize_", True)
    assert any("PerGroup(16)" in trial["code"] for trial in report["trials"])
    assert all("'3'," in trial["code"] for trial in report["trials"])


def test_torchao_keeps_the_config_of_an_embedding():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(20, 32), nn.Linear(32, 32), nn.Linear(32, 8)).eval()
    twin = torchao(model, ao.Int8DynamicActivationInt8WeightConfig(granularity=ao.PerTensor()))
    twin = torchao(twin, ao.IntxWeightOnlyConfig(), filter_fn=lambda _, name: name == "0")
    assert tried(model, twin, list(torch.randint(20, (3, 2, 9))), 0)["reproduced"]


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Conv1d(3, 8, 1)

    def forward(self, unused=None, *, x):
        return self.layer(x)


def test_tune_takes_keywords_and_samples_of_several_sizes():
    model, samples = Named().eval(), [randoms(2, 3, length)[0] for length in (40, 50, 30)]
    tuning = tune(model, [{"x": sample} for sample in samples], size="1MB")
    made = pasted(tuning.code)(model, [(sample,) for sample in samples[:2]])
    assert tuning.met
    actual = db(lambda x: model(x=x), lambda x: made(x=x), samples[2:])
    assert actual == pytest.approx(tuning.trials[0]["output_db"], abs=1.5)


@pytest.mark.parametrize(
    ("build", "samples", "toolkit"),
    [(dense, ROWS, "quantize_("), (lambda: nn.Conv2d(3, 8, 3), randoms(2, 3, 8, 8, count=3), "XNNPACKQuantizer(")],
)
def test_tune_of_a_pt2_is_saved_with_its_open_sizes(build, samples, toolkit, tmp_path):
    model, shapes = build(), ({0: torch.export.Dim("rows", max=32)},)
    torch.export.save(torch.export.export(model, (samples[0],), dynamic_shapes=shapes), tmp_path / "float.pt2")
    tuning = tune(tmp_path / "float.pt2", samples, size="1MB")
    assert tuning.met
    assert toolkit in tuning.code
    followed(tuning.trials[0], torch.export.load(tmp_path / "float.pt2").module(), samples)
    backends.load(tuning.model).save(tmp_path / "tuned.pt2")
    assert 20 < db(model, torch.export.load(tmp_path / "tuned.pt2").module(), [torch.cat(samples[:2])]) < 70


def test_tune_of_a_sequential_whose_argument_an_export_renames():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval()
    followed(tune(model, PICTURES, size="1MB").trials[0], model, PICTURES)
