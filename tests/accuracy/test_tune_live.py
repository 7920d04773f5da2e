"""The loop of the trials, in `blame` and in `tune`. Each toolkit's settings have a file of their own."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from netron_export import ExportError, blame, summarize, tune
from netron_export.accuracy.trials import advice
from netron_export.cli import main
from netron_export.errors import require
from tests.accuracy import faults, judging, trying
from tests.conftest import ROOT

KINDS = "gemm_qdq", "outlier_channel_openvino"


def saved(case, folder):
    np.savez(folder / "x.npz", x=np.array([sample["x"] for sample in case.samples]))
    models = judging.save(case.original, folder / "float"), judging.save(case.quantized, folder / "int8")
    return *map(str, models), "--data", str(folder / "x.npz")


def size_of(model):
    return summarize(model).to_dict()["total_bytes"]


@cache
def tried(name):
    return judging.blame(faults.case(name), trials=True)


@pytest.mark.parametrize("name", KINDS)
def test_advice_is_the_best_of_at_most_eight_trials_and_is_shown_with_its_code(name):
    report = tried(name)
    facts, text = report.to_dict(), str(report)
    assert 1 < len(report.trials) <= 8
    assert facts["reproduced"]
    assert facts["advice"]["code"] == report.trials[0]["code"]
    assert report.trials[0]["output_db"] > facts["output_db"] + 6
    assert "Quantize again with" in text and "def quantize(model, samples):" in text


def test_blame_leaves_no_file_and_prints_none_of_the_toolkits_noise(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (home := tmp_path / "home").mkdir()
    words = saved(faults.case("outlier_channel_openvino"), tmp_path)
    before = set(tmp_path.rglob("*"))
    environment = os.environ | {"TMPDIR": str(scratch), "HOME": str(home), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "netron_export", "blame", *words, "--format", "json"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["advice"]["code"]
    assert set(tmp_path.rglob("*")) == before


def test_a_framework_is_imported_with_its_telemetry_off(tmp_path, monkeypatch):
    (tmp_path / "watchful.py").write_text("import os\nSEEN = os.environ['OPENVINO_TELEMETRY_OPTOUT']")
    monkeypatch.syspath_prepend(tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("OPENVINO_TELEMETRY_OPTOUT", "the user's")
        assert require("watchful", "a test").SEEN == "1"
        assert os.environ["OPENVINO_TELEMETRY_OPTOUT"] == "the user's"


@pytest.mark.parametrize(
    ("words", "code", "are_run"),
    [([], 0, True), (["--no-trials"], 0, False), (["--threshold", "-100"], 0, False), (["--threshold", "90"], 1, True)],
)
def test_trials_run_unless_they_are_turned_off_or_the_gate_passes(words, code, are_run, tmp_path, capsys):
    assert main(["blame", *saved(faults.case("gemm_dynamic"), tmp_path), "--format", "json", *words]) == code
    facts = json.loads(capsys.readouterr().out)
    assert bool(facts["trials"]) == bool(facts["advice"]["code"]) == are_run


def test_slow_first_trial_is_the_only_one(monkeypatch):
    monkeypatch.setattr(advice, "LONGEST_FIRST_SECONDS", 0)
    report = judging.blame(faults.case("gemm_dynamic"), trials=True)
    assert len(report.trials) == 1
    assert "not tried" in str(report).lower() and "the first trial took" in str(report)


def test_model_that_no_trial_betters_gets_no_advice_to_quantize_again():
    case = replace(faults.sound(), toolkit=faults.DYNAMIC, options={"per_channel": True})
    report = blame(case.original, case.quantized, case.samples)
    if code := report.to_dict()["advice"]["code"]:  # a processor's kernels may leave something to gain
        assert trying.worse_db(case, trying.pasted(code)(case.original, case.samples)) > trying.worse_db(
            case, case.quantized
        )
    else:
        assert "Quantize again with" not in str(report)


@pytest.mark.parametrize("name", KINDS)
def test_threshold_gives_a_small_model_that_holds_it_and_its_code(name):
    case = faults.case(name)
    tuning = tune(case.original, case.samples, threshold=22)
    assert tuning.met, str(tuning)
    assert trying.worse_db(case, tuning.model) > 21
    assert size_of(tuning.model) == tuning.to_dict()["bytes"] < size_of(case.original) * 0.6
    again = trying.pasted(tuning.code)(case.original, case.samples)
    assert judging.agree(tuning.trials[0]["output_db"], trying.worse_db(case, again))


def test_more_bytes_buy_more_accuracy():
    case = faults.case("outlier_channel")
    limits = [int(size_of(case.original) * share) for share in (0.33, 0.6)]
    small, large = (tune(case.original, case.samples, size=limit) for limit in limits)
    assert size_of(small.model) <= limits[0] and size_of(large.model) <= limits[1]
    assert trying.worse_db(case, large.model) >= trying.worse_db(case, small.model)
    assert trying.worse_db(case, small.model) > trying.worse_db(case, case.quantized)


@pytest.mark.parametrize(("goal", "code"), [(["--threshold", "20"], 0), (["--size", "100B"], 1)])
def test_command_saves_the_model_prints_its_code_and_fails_if_the_goal_is_missed(goal, code, tmp_path, capsys):
    case = faults.case("gemm_dynamic")
    plain, _, *data = saved(case, tmp_path)
    assert main(["tune", plain, *data, *goal, "--save", str(tmp_path / "best.onnx")]) == code
    text = capsys.readouterr().out
    assert ("is not met" in text) == bool(code) and "def quantize(model, samples):" in text
    assert size_of(tmp_path / "best.onnx") < size_of(plain) / 2


def test_interruption_keeps_the_best_so_far():
    case, calls = faults.case("gemm_qdq"), []

    def impatient(expected, actual):
        calls.append(np.array_equal(expected[0], actual[0]))
        if calls.count(False) == 12:
            raise KeyboardInterrupt
        return float(np.abs(expected[0] - actual[0]).mean())

    tuning = tune(case.original, case.samples, metric=impatient, threshold=1e-9)
    assert tuning.to_dict()["interrupted"] and not tuning.met
    assert size_of(tuning.model) < size_of(case.original)


@pytest.mark.parametrize("goal", [{}, {"threshold": 20, "size": "1MB"}])
def test_tune_needs_one_goal(goal):
    with pytest.raises(ExportError, match="one goal"):
        tune("model.onnx", "x.npz", **goal)
