"""A long run tells the time left, and its memory does not grow with the samples."""

import tracemalloc

import nncf
import numpy as np
import pytest

from netron_export.support import progress
from tests import onnx_zoo
from tests.accuracy import faults
from tests.untried import blame


def test_time_left_follows_the_pace_of_the_stage(monkeypatch):
    monkeypatch.setattr(progress.time, "monotonic", lambda: 100.0)
    progress.report("reading")
    assert progress.line(now=110) == "reading [00:10]"
    progress.report("measuring", 0.0)
    assert progress.line(now=110) == "measuring 0% |            | [00:10<?]"
    monkeypatch.setattr(progress.time, "monotonic", lambda: 101.0)
    progress.report("measuring", 0.25)
    assert progress.line(now=120) == "measuring 25% |###         | [00:20<01:00]"


@pytest.mark.parametrize("given", [list, nncf.Dataset, lambda samples: np.stack([one["x"] for one in samples])])
def test_samples_that_can_be_counted_give_the_share_that_is_done(given):
    case, lines = faults.case("sound"), []

    def watching(expected, actual):
        lines.append(progress.line(0).partition(" |")[0])
        return np.abs(expected[0] - actual[0]).mean()

    blame(case.original, case.quantized, given(case.samples[:4]), metric=watching)
    assert {f"measuring the outputs {share}%" for share in (0, 25, 50, 75)} <= set(lines)


@pytest.mark.parametrize("runtime", [lambda case: case, faults.read_into_openvino], ids=["onnx", "openvino"])
def test_memory_does_not_grow_with_the_samples(runtime):
    net, shape = onnx_zoo.Net([128, 32]), (128, 32)
    model = faults.finished(net, [net("MatMul", "x", net.floats(32, 32))])
    case = runtime(faults.Case(model, [], faults.DYNAMIC))

    def peak_bytes(count):
        samples = ({"x": net.floats(*shape)} for _ in range(count))
        tracemalloc.start()
        try:
            assert blame(case.original, case.quantized, samples, metric="kl").to_dict()["samples"] == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_bytes(1)  # what is imported and cached on the first call
    added_bytes = 300 * net.floats(*shape).nbytes
    assert peak_bytes(400) < peak_bytes(100) + added_bytes / 10
