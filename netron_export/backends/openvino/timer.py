"""Times an OpenVINO model on the CPU."""

from __future__ import annotations

import os
import re
import time
from statistics import median
from typing import Any

from netron_export import readers
from netron_export.backends.base import Kernels, Model
from netron_export.backends.openvino.exact import ov, reason_of
from netron_export.errors import ExportError
from netron_export.graph import notes
from netron_export.graph.dtypes import element_type
from netron_export.samples.inputs import Sample

_PRECISION = "INFERENCE_PRECISION_HINT"
_WARM_UPS = 2
_CAP, _WITHOUT_BF16 = "ONEDNN_MAX_CPU_ISA", re.compile(r"SSE41|AVX|AVX2(_VNNI)?|AVX512_CORE(_VNNI)?", re.IGNORECASE)

_Kernel = tuple[str, str]
"""Its name, which others may share, and its place in the order of execution."""


def _timed_run(request: Any) -> float:
    request.reset_state()
    start = time.perf_counter()
    request.infer(share_outputs=True)
    return time.perf_counter() - start


def _kernel(op: Any) -> _Kernel:
    return op.get_friendly_name(), op.get_rt_info()["execOrder"].astype(str)


class OpenVinoTimer:
    def __init__(self, core: Any, model: Model, input_names: list[str]) -> None:
        self.core, self.model, self.input_names, self.source = core, model, input_names, readers.read(model)
        self.remark = ""
        self.runs = 0
        self.sums: dict[_Kernel, int] = {}
        self.turns: dict[_Kernel, list[float]] = {}

    def _warm_request(self, sample: Sample, config: dict[str, object]) -> Any:
        request = self.core.compile_model(self.model, "CPU", config).create_infer_request()
        request.infer([sample[name].copy() for name in self.input_names])
        for _ in range(_WARM_UPS - 1):
            _timed_run(request)
        return request

    def _start(self, sample: Sample, config: dict[str, object]) -> None:
        self.plain = self._warm_request(sample, config)
        self.counted = self._warm_request(sample, {**config, "PERF_COUNT": True})

    def warm_up(self, sample: Sample) -> None:
        config: dict[str, object] = {}
        # OpenVINO chooses bf16 by the processor alone, and under such a cap its compiler may crash.
        if _WITHOUT_BF16.fullmatch(os.environ.get(_CAP, "")):
            config, self.remark = {_PRECISION: "f32"}, f"{_CAP} rules out bf16, so {_PRECISION} is f32"
        try:
            self._start(sample, config)
        except RuntimeError as first:
            try:
                self._start(sample, {_PRECISION: "f32"})
            except RuntimeError as error:
                raise ExportError(
                    f"OpenVINO cannot run the model ({reason_of(error)}). "
                    "Check that it runs on the CPU, and give a sample that it takes with --data or data=."
                ) from error
            self.remark = f"the default precision failed ({reason_of(first)}), so {_PRECISION} is f32"
        self._read_counters(_WARM_UPS)
        self.turns.clear()

    def run(self) -> float:
        return _timed_run(self.plain)

    def count(self, runs: int) -> None:
        for _ in range(runs):
            _timed_run(self.counted)
        self._read_counters(runs)

    def _read_counters(self, new_runs: int) -> None:
        """A counter is the mean of all runs so far, the cold ones too. What its sum grew by is this turn's."""
        self.runs += new_runs
        for op in self.counted.get_compiled_model().get_runtime_model().get_ops():
            mean = op.get_rt_info()["execTimeMcs"].astype(str)
            if mean.isdecimal():
                kernel, total = _kernel(op), int(mean) * self.runs
                self.turns.setdefault(kernel, []).append((total - self.sums.get(kernel, 0)) / new_runs)
                self.sums[kernel] = total

    def kernels(self) -> Kernels:
        compiled = self.counted.get_compiled_model()
        graph = readers.read(compiled)
        for node in graph.nodes:
            if notes.TIME in node.notes:
                turns = self.turns.get((node.name, node.notes.get(notes.EXEC_ORDER, "")), [0])
                node.notes[notes.TIME] = str(max(0, round(median(turns))))
        runtime = f"OpenVINO {ov.get_version().partition('-')[0]}"
        device = f"CPU ({self.core.get_property('CPU', 'FULL_DEVICE_NAME').strip()})"
        precision = element_type(compiled.get_property(_PRECISION).get_type_name())
        return Kernels(graph, runtime, device, precision, self.remark)
