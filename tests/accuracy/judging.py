"""Asks `blame` about a case, and holds its answers against the runtimes' own."""

import tempfile
from functools import cache
from pathlib import Path

import onnx
import openvino as ov
import pytest

import netron_export
from tests.accuracy import apart, faults

TOLERANCE_DB = 1.5
EXACT_DB = 60


def each_case(names):
    marked = [pytest.param(name, marks=[pytest.mark.newest] * (name in faults.NEWEST)) for name in names]
    return pytest.mark.parametrize("name", marked)


def on_both_runtimes(*names):
    return [f"{name}{ending}" for name in names for ending in ("", "_openvino")]


def blame(case, trials=False):
    return netron_export.blame(case.original, case.quantized, case.samples, trials=trials)


@cache
def blamed(name):
    return blame(faults.case(name))


def agree(claimed, measured):
    if claimed is None or measured is None:
        return claimed is measured
    if measured <= 0:  # no number, or nothing but noise, whose size means nothing
        return claimed <= TOLERANCE_DB
    return abs(claimed - measured) <= TOLERANCE_DB or min(claimed, measured) > EXACT_DB


def held_out(case):
    """Return the places of the samples that judge a repair: its order is searched on every third one."""
    return [at for at in range(len(case.samples)) if at % 3]


def save(model, stem):
    """Write the model as its kind is written, and return the path."""
    if isinstance(model, ov.Model):
        ov.save_model(model, path := stem.with_suffix(".xml"), compress_to_fp16=False)
    else:
        onnx.save(model, path := stem.with_suffix(".onnx"))
    return path


def read(path):
    if path.suffix == ".onnx":
        return onnx.load(path)
    core = ov.Core()
    core.set_property({"ENABLE_MMAP": False})  # the file may go before the model does
    return core.read_model(path)


def read_again(model):
    with tempfile.TemporaryDirectory() as folder:
        return read(save(model, Path(folder) / "model"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def telling_counts(found):
    """Return the counts of the first step of the repair, of the advised one and of the last."""
    steps = len(found.repair)
    return sorted({min(1, steps), found.to_dict()["advice"]["count"], steps} - {0})


def assert_figures_are_true(case, found):
    facts = found.to_dict()
    assert facts["not_measured"] == []
    measured = case.output_db(case.quantized)
    assert agree(facts["output_db"], measured), f"output_db is {facts['output_db']}, not {measured}"
    measured = case.deployed_db(case.quantized)
    assert agree(facts["deployed_db"], measured), f"deployed_db is {facts['deployed_db']}, not {measured}"


def assert_forecasts_are_kept(case, found, counts):
    for count in counts:
        repaired = found.repaired(count)
        assert isinstance(repaired, type(case.quantized))
        measured = case.output_db(read_again(repaired), held_out(case))
        assert agree(found.repair[count - 1]["output_db"], measured), f"{found.repair[:count]} gives {measured}"


def assert_onnx_runtime_takes_it_as_it_is(repaired):
    onnx.checker.check_model(repaired)
    assert apart.weights_quantized_on_loading(repaired) == 0
