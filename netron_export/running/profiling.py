"""Times models. Several take turns, so that whatever else the machine does falls on all alike."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, Protocol

from netron_export import readers
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.graph.dtypes import shape_text
from netron_export.graph.run import Run, record_run
from netron_export.readers.folders import model_file
from netron_export.running.base import Input
from netron_export.running.made_inputs import made_sample
from netron_export.running.samples import NO_SAMPLES, Data, Sample
from netron_export.support import output, progress

_BY_SUFFIX = {".xml": "openvino_timer", ".onnx": "onnx_timer"}
_BY_READER = {"openvino.model": "openvino_timer", "onnx.model": "onnx_timer"}
_ONLY = "only OpenVINO and ONNX models can be profiled"
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 16
_TURN_SECONDS, _ENOUGH_SECONDS = 0.03, 8.0
_MOST_RUNS_IN_A_TURN = 40
_LISTED_INPUTS = 4


class Kernels(NamedTuple):
    graph: GraphDesc
    runtime: str
    device: str
    precision: str
    remark: str = ""


class Timer(Protocol):
    """One model in one runtime, loaded twice: as it is deployed, and with the kernels' counters."""

    source: GraphDesc
    inputs: list[Input]

    def warm_up(self, sample: Sample) -> None: ...

    def run(self) -> float:
        """Run without counters, and return the seconds that it took."""

    def count(self, runs: int) -> None:
        """Run with counters, at most so often."""

    def kernels(self) -> Kernels: ...


class Profile(NamedTuple):
    source: GraphDesc
    kernels: GraphDesc


@dataclass
class _Entrant:
    name: str
    timer: Timer
    inputs: str
    runs_in_a_turn: int
    turns: list[float] = field(default_factory=list)
    """The median seconds of a run in each."""


def _timer_for(model: Any) -> tuple[str, Any]:
    """Return the timer's module, and the model or the path of its file."""
    if isinstance(model, str | os.PathLike):
        path = model_file(Path(model))
        if not os.path.isfile(path):
            raise ExportError(f"{path}: no such file. Check the path.")
        if path.suffix.lower() not in _BY_SUFFIX:
            raise ExportError(f"{path}: {_ONLY}. Pass an .xml with its .bin, or an .onnx.")
        return _BY_SUFFIX[path.suffix.lower()], path
    if hasattr(model, "get_runtime_model"):
        raise ExportError(
            "a compiled model keeps the counters of all its runs. Pass the ov.Model; or, for settings of your own, "
            "compile with PERF_COUNT, run, and pass the compiled model to summarize or diff."
        )
    if (name := _BY_READER.get(readers.framework_reader(model) or "")) is None:
        raise ExportError(f"{_ONLY}, and this is a {type(model).__name__}. Pass an ov.Model or a ModelProto.")
    return name, model


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except ExportError as error:
        if not name:
            raise
        raise ExportError(f"{name}: {error}") from error


def _sample_for(inputs: Sequence[Input], data: Data | None) -> Sample:
    if data is None:
        return made_sample(inputs)
    try:
        return data.example_for(inputs)
    except StopIteration:
        raise ExportError(NO_SAMPLES) from None


def _inputs_text(sample: Sample, is_made: bool) -> str:
    texts = [f"{name} {shape_text(array.shape)}" for name, array in sample.items()]
    if len(texts) > _LISTED_INPUTS:
        texts[_LISTED_INPUTS:] = ["..."]
    return ", ".join(texts) + (" (made up)" if is_made else "")


def _entrant(module: str, model: Any, data: Data | None, folder: Path) -> _Entrant:
    progress.report("compiling")
    name = model.name if isinstance(model, Path) else ""
    timer: Timer = import_module(f"{__package__}.{module}").load(model, folder)
    with _about(name):
        sample = _sample_for(timer.inputs, data)
        timer.warm_up(sample)
        runs = int(_TURN_SECONDS / max(timer.run(), 1e-6))
    return _Entrant(name, timer, _inputs_text(sample, data is None), max(1, min(runs, _MOST_RUNS_IN_A_TURN)))


def _take_turns(entrants: list[_Entrant]) -> None:
    start = time.monotonic()
    for done in range(_MOST_ROUNDS):
        if done >= _FEWEST_ROUNDS and time.monotonic() - start > _ENOUGH_SECONDS:
            break
        progress.report("timing", done / _MOST_ROUNDS)
        for entrant in entrants:
            entrant.turns.append(median([entrant.timer.run() for _ in range(entrant.runs_in_a_turn)]))
            entrant.timer.count(entrant.runs_in_a_turn)


def _profile_of(entrant: _Entrant) -> Profile:
    kernels = entrant.timer.kernels()
    micros = sorted(max(1, round(seconds * 1e6)) for seconds in entrant.turns)
    strays = len(micros) // 4
    run = Run(
        entrant.name, kernels.runtime, kernels.device, kernels.precision, entrant.inputs, kernels.remark,
        len(micros) * entrant.runs_in_a_turn, round(median(micros)), micros[strays], micros[-1 - strays],
    )  # fmt: skip
    kernels.graph.name, kernels.graph.recipe = entrant.timer.source.name, entrant.timer.source.recipe
    record_run(kernels.graph, run)
    return Profile(entrant.timer.source, kernels.graph)


def time_in_turns(models: Sequence[Any], data: Any) -> list[Profile]:
    """Each model runs on one sample of the data, since another shape would be another measurement."""
    timers = [_timer_for(model) for model in models]
    shared = None if data is None else Data(data)
    with ExitStack() as stack:
        entrants = []
        for module, model in timers:
            folder = stack.enter_context(output.scratch_folder())
            entrants.append(_entrant(module, model, shared, folder))
        _take_turns(entrants)
        return [_profile_of(entrant) for entrant in entrants]
