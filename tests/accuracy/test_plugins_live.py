"""`blame` with the backend and the toolkit of `samples/plugin`, which the package does not know."""

import importlib
import json

import numpy as np
import pytest

from netron_export import blame
from tests.accuracy import apart, trying
from tests.conftest import ROOT


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    """Register both as an installed package does."""
    record = tmp_path / "mlp-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: mlp\nVersion: 1\n")
    groups = (
        "[netron_export.backends]\nmlp = mlp_backend:load\n[netron_export.toolkits]\nmlp = mlp_toolkit:RoundWeights"
    )
    (record / "entry_points.txt").write_text(groups)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "samples" / "plugin")
    return importlib.import_module("mlp_toolkit")


def run(model, samples):
    product = np.linalg.multi_dot([np.multiply(layer["weight"], layer.get("scale", 1)) for layer in model])
    return [[x @ product] for x in samples]


def test_blame_finds_the_uneven_layer_and_names_it_as_the_toolkit_wants(toolkit, tmp_path):
    random = np.random.default_rng(0)
    weights, samples = random.normal(size=(4, 16, 16)), list(random.normal(size=(12, 4, 16)).astype(np.float32))
    weights[1, :, 0] *= 60
    weights[2, 0] = 0
    model = [{"weight": weight.tolist()} for weight in weights]
    (tmp_path / "float.mlp").write_text(json.dumps(model))
    (tmp_path / "int8.mlp").write_text(json.dumps(toolkit.round_weights(model)))

    report = blame(tmp_path / "float.mlp", tmp_path / "int8.mlp", samples)

    facts, expected = report.to_dict(), run(model, samples)
    measured = apart.decibels(expected, run(toolkit.round_weights(model), samples))
    assert facts["output_db"] == pytest.approx(measured, abs=0.1)
    assert (facts["advice"]["toolkit"], report.names(1)) == ("round_weights", ["fc1"])
    assert apart.decibels(expected, run(toolkit.round_weights(model, report.names(1)), samples)) > measured + 15
    assert "cannot be edited" in str(report)
    assert facts["reproduced"]
    assert trying.pasted(report.trials[0]["code"])(model, samples) == toolkit.round_weights(model)
