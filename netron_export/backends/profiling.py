"""Times models. Several take turns, so that whatever else the machine does falls on all alike."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from netron_export import backends
from netron_export.backends.base import Timed, Timer
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.graph.dtypes import shape_text
from netron_export.graph.run import Run, record_run
from netron_export.readers.folders import model_file
from netron_export.samples import NO_SAMPLES, Data
from netron_export.samples.inputs import Input, Sample, made_sample
from netron_export.support import output, progress

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 16
_TURN_SECONDS, _ENOUGH_SECONDS = 0.03, 8.0
_MOST_RUNS_IN_A_TURN = 40
_LISTED_INPUTS = 4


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


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except ExportError as error:
        if not name:
            raise
        raise ExportError(f"{name}: {error}") from error


def _sample_for(inputs: Sequence[Input], data: Data | None) -> tuple[Sample, str]:
    if data is None:
        return made_sample(inputs)
    try:
        sample = data.example_for(inputs)
    except StopIteration:
        raise ExportError(NO_SAMPLES) from None
    return sample, f"prepared by {data.prepared_by}" if data.prepared_by else ""


def _inputs_text(sample: Sample, origin: str) -> str:
    texts = [f"{name} {shape_text(array.shape)}" for name, array in sample.items()]
    if len(texts) > _LISTED_INPUTS:
        texts[_LISTED_INPUTS:] = ["..."]
    return ", ".join(texts) + (f" ({origin})" if origin else "")


def _entrant(model: Any, data: Data | None, folder: Path) -> _Entrant:
    progress.report("compiling")
    name = model_file(Path(model)).name if isinstance(model, str | os.PathLike) else ""
    if name.lower().endswith((".pte", ".pt2", ".gguf", ".safetensors")):  # loading it would advise on how to compare it
        raise ExportError(f"{name}: only OpenVINO, ONNX and TFLite models can be profiled. Convert it to one of those.")
    backend = backends.load(model)
    with _about(name):
        if not isinstance(backend, Timed):
            raise ExportError(
                f"a model in {backend.runtime} cannot be profiled. Pass an OpenVINO, ONNX or TFLite model."
            )
        timer = backend.timer(folder)
        sample, origin = _sample_for(backend.inputs, data)
        timer.warm_up(sample)
        runs = int(_TURN_SECONDS / max(timer.run(), 1e-6))
    return _Entrant(name, timer, _inputs_text(sample, origin), max(1, min(runs, _MOST_RUNS_IN_A_TURN)))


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
    shared = None if data is None else Data(data)
    with ExitStack() as stack:
        entrants = []
        for model in models:
            folder = stack.enter_context(output.scratch_folder())
            entrants.append(_entrant(model, shared, folder))
        _take_turns(entrants)
        return [_profile_of(entrant) for entrant in entrants]
