"""Times an ONNX model with ONNX Runtime on the CPU."""

from __future__ import annotations

import json
import time
from collections import Counter
from pathlib import Path
from typing import Any

from netron_export import readers
from netron_export.backends.base import Kernels, Model
from netron_export.backends.onnx.files import saved_in
from netron_export.backends.onnx.session import onnx, runtime
from netron_export.errors import ExportError, first_line
from netron_export.graph import notes
from netron_export.graph.desc import walk
from netron_export.graph.dtypes import is_float
from netron_export.readers.onnx.kernels import nodes_of, read_kernels
from netron_export.samples.inputs import Sample
from netron_export.support.text import unique

_WARM_UPS = 2
_MOST_COUNTED_RUNS = 2  # in a turn. Each writes about a kilobyte for each kernel
_LARGEST_INLINE_BYTES = 65536  # zero points stay where the reader looks


def _name_nodes(model: Model) -> None:
    """The profile knows a kernel by its name alone."""
    taken: dict[str, int] = {}
    for node in nodes_of(model.graph):
        node.name = unique(node.name or next(iter(node.output), "") or node.op_type, taken, "{}_{}")


def _options() -> Any:
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    # Threads that spin after their own run would slow the session whose turn it is.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


class OnnxTimer:
    def __init__(self, model: Model, folder: Path) -> None:
        _name_nodes(model)
        self.model, self.folder, self.source = model, folder, readers.read(model)
        self.sample: Sample = {}

    def _counting_options(self) -> Any:
        options = _options()
        options.enable_profiling, options.profile_file_prefix = True, str(self.folder / "profile")
        options.optimized_model_filepath = str(self.folder / "kernels.onnx")
        prefix = "session.optimized_model_external_initializers"
        options.add_session_config_entry(f"{prefix}_file_name", "kernels.data")
        options.add_session_config_entry(f"{prefix}_min_size_in_bytes", str(_LARGEST_INLINE_BYTES))
        return options

    def warm_up(self, sample: Sample) -> None:
        self.sample, path = sample, str(saved_in(self.folder, self.model))
        try:
            self.plain = runtime.InferenceSession(path, _options(), ["CPUExecutionProvider"])
            for _ in range(_WARM_UPS):
                self.run()
            self.counted = runtime.InferenceSession(path, self._counting_options(), ["CPUExecutionProvider"])
            self.count(_WARM_UPS)
        except Exception as error:  # its errors have no common base
            raise ExportError(
                f"ONNX Runtime cannot run the model ({first_line(error)}). "
                "Check that it runs on the CPU, and give a sample that it takes with --data or data=."
            ) from error

    def run(self) -> float:
        start = time.perf_counter()
        self.plain.run(None, self.sample)
        return time.perf_counter() - start

    def count(self, runs: int) -> None:
        for _ in range(min(runs, _MOST_COUNTED_RUNS)):
            self.counted.run(None, self.sample)

    def kernels(self) -> Kernels:
        events = json.loads(Path(self.counted.end_profiling()).read_text("utf-8", "replace"), strict=False)
        optimized = onnx.load(self.folder / "kernels.onnx", load_external_data=False)
        graph = read_kernels(optimized, self.model, events, _WARM_UPS)
        floats: Counter[str] = Counter()
        for node in walk(graph):
            if is_float(precision := node.notes.get(notes.PRECISION, "")):
                floats[precision] += int(node.notes[notes.TIME])
        precision = max(floats, key=floats.__getitem__, default="f32")
        return Kernels(graph, f"ONNX Runtime {runtime.__version__}", "CPU", precision)
