"""``blame`` on PT2E's and torchao's models: the repair, and the filter through to ExecuTorch's runtime."""

import numpy as np
import pytest
import torch
from torchao.quantization import (
    Int8DynamicActivationInt8WeightConfig,
    Int8DynamicActivationIntxWeightConfig,
    Int8WeightOnlyConfig,
    PerGroup,
)

from netron_export.cli import main
from netron_export.reports.blame.report import repair_code
from tests.accuracy.pytorch import Cnn, Mlp, db, on_executorch, pt2e, randoms, torchao, untried, xnnpack

PICTURES, ROWS = randoms(1, 3, 12, 12), randoms(4, 64)
A8W4 = Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=PerGroup(32))


def pasted(code):
    names = {}
    exec(code, names)
    return names["filter_fn"]


def advised(report):
    count = report.to_dict()["advice"]["count"]
    assert count
    return count, report.repair[count - 1]["output_db"]


@pytest.mark.parametrize(
    ("kind", "samples", "settings", "victim"),
    [
        (Cnn, PICTURES, {}, "victim"),
        (Mlp, ROWS, {}, "layers.3"),
        (Mlp, ROWS, {"is_dynamic": True}, "layers.3"),
    ],
)
def test_pt2e_outlier_comes_first_and_the_filter_keeps_the_forecast_in_executorch(kind, samples, settings, victim):
    model = kind(outlier=300)
    twin = pt2e(model, samples, xnnpack(is_per_channel=True, **settings))
    report = untried(model, twin, samples)
    count, forecast = advised(report)

    assert report.layers[0]["module"].replace("/", ".") == victim
    assert report.causes[0]["cause"] == "outliers"
    assert report.to_dict()["deployed_db"] == pytest.approx(db(model, twin, samples), abs=0.05)
    assert forecast > report.to_dict()["output_db"] + 10
    repaired = report.repaired()
    assert db(model, repaired, samples) == pytest.approx(forecast, abs=0.1)
    assert db(model, on_executorch(repaired, samples[0]), samples) == pytest.approx(forecast, abs=1.5)
    quantizer = xnnpack(is_per_channel=True, **settings).set_filter_function(pasted(repair_code(report, count)))
    again = on_executorch(pt2e(model, samples, quantizer), samples[0])
    assert db(model, again, samples) == pytest.approx(forecast, abs=1.5)


def test_every_step_of_the_repair_is_what_the_filter_gives():
    model = Mlp(outlier=30)
    report = untried(model, pt2e(model, ROWS), ROWS)
    assert len(report.repair) > 1
    for count, step in enumerate(report.repair[:-1], 1):
        quantizer = xnnpack(is_per_channel=True).set_filter_function(pasted(repair_code(report, count)))
        assert db(model, pt2e(model, ROWS, quantizer), ROWS) == pytest.approx(step["output_db"], abs=0.5)


@pytest.mark.parametrize("config", [Int8DynamicActivationInt8WeightConfig(), A8W4])
def test_torchao_outlier_comes_first_and_the_filter_keeps_the_forecast(config):
    model = Mlp(outlier=300)
    twin = torchao(model, config)
    report = untried(model, twin, ROWS)
    count, forecast = advised(report)

    assert report.layers[0]["module"].replace("/", ".") == report.names(1)[0] == "layers.3"
    assert report.causes[0]["cause"] == "outliers"
    assert type(report.repaired()) is Mlp
    assert db(model, report.repaired(), ROWS) == pytest.approx(forecast, abs=0.1)
    again = torchao(model, config, filter_fn=pasted(repair_code(report, count)))
    assert db(model, on_executorch(again, ROWS[0]) if config is A8W4 else again, ROWS) == pytest.approx(
        forecast, abs=1.5
    )


def test_a_fallback_and_a_size_work_with_torchao():
    model = Mlp()
    twin, finer = torchao(model, A8W4), torchao(model, Int8WeightOnlyConfig())
    report = untried(model, twin, iter(ROWS), metric="cosine", fallback=finer)
    assert db(model, report.repaired(size="1MB"), ROWS) > db(model, twin, ROWS) + 10
    assert db(model, report.repaired(2), ROWS) == pytest.approx(report.repair[1]["output_db"], abs=0.1)


def test_a_model_within_a_size_runs_in_executorch():
    model = Cnn(outlier=300)
    twin = pt2e(model, PICTURES)
    report = untried(torch.export.export(model, (PICTURES[0],)), twin, PICTURES, metric="kl")
    repaired = report.repaired(size=report.to_dict()["bytes"] + 4000)
    assert db(model, on_executorch(repaired, PICTURES[0]), PICTURES) > db(model, twin, PICTURES) + 10


@pytest.mark.parametrize("quantize", [pt2e, lambda model, _, **__: torchao(model, A8W4)])
def test_the_command_repairs_pt2_files_and_keeps_their_open_sizes(quantize, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, shapes = Mlp(outlier=300), ({0: torch.export.Dim("rows", max=32)},)
    twin = quantize(model, ROWS, dynamic_shapes=shapes)
    for name, module in ("float.pt2", model), ("int.pt2", twin):
        torch.export.save(torch.export.export(module, (ROWS[0],), dynamic_shapes=shapes), name)
    np.savez("samples.npz", x=torch.stack(ROWS).numpy())
    command = ["blame", "float.pt2", "int.pt2", "--data", "samples.npz", "--no-trials"]

    assert main([*command, "--repaired", "repaired.pt2", "--ignored-scope", "1"]) == 0
    assert callable(pasted(capsys.readouterr().out))
    repaired, longer = torch.export.load("repaired.pt2"), randoms(9, 64)
    assert db(model, repaired.module(), longer) > db(model, twin, longer) + 5
    assert [int(bounds.upper) for bounds in repaired.range_constraints.values()] == [32]
