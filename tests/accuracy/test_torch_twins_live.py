"""PyTorch's twins whose graphs differ much from the float model's, each against runs made on the spot."""

import copy

import nncf
import pytest
import torch
import torchao.quantization as ao
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from tests.accuracy.pytorch import Cnn, db, pt2e, randoms, torchao, untried, xnnpack

TOKENS, PICTURES = randoms(2, 3, 64, count=3), randoms(1, 3, 8, 8, count=3)


def dense():
    torch.manual_seed(0)
    layers = nn.Linear(64, 64), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 8, bias=False)
    return nn.Sequential(*layers).eval()


def own_dbs(report):
    return {layer["module"]: layer["own_db"] for layer in report.layers}


@pytest.mark.parametrize(
    ("config", "is_float_decomposed"),
    [
        (ao.Int8WeightOnlyConfig(), False),
        (ao.Int8DynamicActivationInt8WeightConfig(), True),
        (ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)), False),
    ],
)
def test_torchao_after_run_decompositions_has_the_errors_of_its_layers(config, is_float_decomposed):
    model = dense()
    twin = torchao(model, config, filter_fn=lambda _, name: name in ("1", "3"))

    def decomposed(module):
        return torch.export.export(module, (TOKENS[0],)).run_decompositions()

    report = untried(decomposed(model) if is_float_decomposed else model, decomposed(twin), TOKENS)
    expected = {str(at): db(model[at], twin[at], [model[:at](one) for one in TOKENS]) for at in (1, 3)}
    assert own_dbs(report) == pytest.approx(expected, abs=0.5)
    assert db(model, report.repaired(1), TOKENS) == pytest.approx(report.repair[0]["output_db"], abs=0.1)


@pytest.mark.parametrize("options", [{}, {"mode": nncf.CompressWeightsMode.INT4_SYM, "group_size": 32}])
def test_nncf_compresses_an_exported_module(options):
    model = dense()
    twin = nncf.compress_weights(torch.export.export(copy.deepcopy(model), (TOKENS[0],)).module(), **options)
    report = untried(model, twin, TOKENS)
    assert set(own_dbs(report)) == {"0", "1", "3"}
    assert report.to_dict()["output_db"] == pytest.approx(db(model, twin, TOKENS), abs=0.05)
    assert db(model, report.repaired(1), TOKENS) == pytest.approx(report.repair[0]["output_db"], abs=0.1)


@pytest.mark.filterwarnings("ignore:must run observer")
@pytest.mark.parametrize("size", [1, 50])
def test_pt2e_that_saw_no_sample_lacks_its_calibration(size):
    model, samples = dense(), [one * size for one in TOKENS]
    twin = convert_pt2e(prepare_pt2e(torch.export.export(copy.deepcopy(model), (samples[0],)).module(), xnnpack()))
    assert untried(model, twin, samples).causes[0]["cause"] == "calibration"
    assert db(model, pt2e(model, samples, xnnpack()), samples) > db(model, twin, samples) + 20


@pytest.mark.parametrize("axis", [0, 1])
def test_a_transposed_convolution_has_its_output_channels_second(axis):
    torch.manual_seed(0)
    model = nn.Sequential(nn.ConvTranspose2d(8, 8, 2), nn.ReLU()).eval()
    samples = randoms(1, 8, 6, 6, count=3)
    # The large channel gives nothing: its input is zero, or its result is cut off.
    model[0].weight.data.select(axis, 0).abs_().mul_(-100)
    for sample in samples:
        sample.abs_()[:, 0] *= axis
    twin, finer = (pt2e(model, samples, xnnpack(is_per_channel=one)) for one in (False, True))
    helps = db(model, finer, samples) > db(model, twin, samples) + 6
    causes = [cause["cause"] for cause in untried(model, twin, samples).causes]
    assert ("per_tensor" in causes) == helps == (axis == 1)


class Shares(nn.Module):
    """It calls one layer twice, gives another the same weight, works in place, and returns a dict."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.twice, self.tied, self.head = nn.Linear(64, 64), nn.Linear(64, 64), nn.Linear(64, 8)
        self.tied.weight = self.twice.weight

    def forward(self, x):
        y = self.twice(self.twice(x).relu_())
        y += x
        return {"scores": self.head(y), "features": self.tied(y).mul_(2)}


def for_x86():
    return x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())


def decomposed_int8(model):
    return torch.export.export(torchao(model, ao.Int8WeightOnlyConfig()), (TOKENS[0],)).run_decompositions().module()


@pytest.mark.parametrize(
    "quantize",
    [
        lambda model: pt2e(model, TOKENS),
        lambda model: pt2e(model, TOKENS, for_x86()),
        lambda model: torchao(model, ao.Int8DynamicActivationInt8WeightConfig()),
        decomposed_int8,
    ],
    ids=["xnnpack", "x86", "torchao", "decomposed"],
)
def test_shared_weights_and_outputs_in_a_dict(quantize):
    model = Shares().eval()
    twin = quantize(model)
    report = untried(model, twin, TOKENS)

    def dbs(other):
        keys = "scores", "features"
        return {key: db(lambda x, key=key: model(x)[key], lambda x, key=key: other(x)[key], TOKENS) for key in keys}

    assert {one["name"]: one["output_db"] for one in report.to_dict()["outputs"]} == pytest.approx(dbs(twin), abs=0.05)
    assert {"twice", "tied", "head"} <= set(own_dbs(report))
    assert all(25 < layer["own_db"] < 70 for layer in report.layers)
    for count, step in enumerate(report.repair[:2], 1):
        ratios = [10 ** (-one / 10) for one in dbs(report.repaired(count)).values()]
        assert -10 * torch.tensor(ratios).mean().log10().item() == pytest.approx(step["output_db"], abs=0.1)


def test_x86_inductor_quantizer_has_its_outlier_found_and_repaired():
    model = Cnn(outlier=300)
    report = untried(model, pt2e(model, PICTURES, for_x86()), PICTURES)
    assert (report.layers[0]["module"], report.causes[0]["cause"]) == ("victim", "outliers")
    assert db(model, report.repaired(2), PICTURES) == pytest.approx(report.repair[1]["output_db"], abs=0.1)
