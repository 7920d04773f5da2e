"""Runs a recipe's code on the reference, and scores the model that it gives."""

from __future__ import annotations

import io
import logging
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any, NamedTuple

from netron_export import backends
from netron_export.accuracy.findings import Figures, Score, TrialResult
from netron_export.accuracy.measure.outputs import CachedSample, ordered_program
from netron_export.accuracy.metrics.evaluation import Evaluation
from netron_export.accuracy.metrics.metric import Metric
from netron_export.accuracy.metrics.outputs import Output
from netron_export.accuracy.repair.source import weight_bytes
from netron_export.backends.base import Alignable, Backend, Model, Optimization
from netron_export.backends.network import Network
from netron_export.errors import ExportError, first_line
from netron_export.graph.desc import GraphDesc
from netron_export.graph.dtypes import elements
from netron_export.samples import Data
from netron_export.support import output, progress
from netron_export.toolkits.base import Setting, Toolkit
from netron_export.toolkits.recipe import Recipe, merged

_JUDGED_EVERY = 3


@contextmanager
def _contained() -> Iterator[None]:
    """Keep a quantizer's logs and progress bars off the screen, and its files in a folder that is then removed."""
    with ExitStack() as stack:
        folder = stack.enter_context(output.scratch_folder())
        stack.callback(os.chdir, os.getcwd())
        stack.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
        stack.callback(logging.disable, logging.root.manager.disable)
        stack.callback(setattr, sys, "path", list(sys.path))
        sys.path = [os.path.abspath(place) for place in sys.path]
        os.chdir(folder)
        tempfile.tempdir = str(folder)
        logging.disable(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        yield


class Plan(NamedTuple):
    """A toolkit's recipe to start from, with changes."""

    toolkit: Toolkit
    start: Setting
    changes: tuple[Setting, ...] = ()

    @property
    def recipe(self) -> Recipe:
        recipe = self.start.arguments
        for change in self.changes:
            recipe = merged(recipe, change.arguments)
        return recipe

    def with_change(self, change: Setting) -> Plan:
        return self._replace(changes=(*self.changes, change))


class Extent(NamedTuple):
    """How much of a model is quantized."""

    bytes: int
    parameters: int
    """Of the layers whose weights are no longer in f32."""
    statuses: tuple[str, ...] = ()


def extent_of(network: Network) -> Extent:
    count = 0
    for node in network.shown:
        ports = [port for port in node.view.inputs if port.constant and port.port_id in node.op.weights]
        is_narrow = node.status and (node.status.weight_bits or node.status.is_unknown)
        count += sum(elements(port.shape) for port in ports if is_narrow or port.precision in ("f16", "bf16"))
    statuses = sorted(node.status.text for node in network.shown if node.status and node.has_weights)
    return Extent(weight_bytes(network), count, tuple(statuses))


class Measured(NamedTuple):
    """A model's figures in the worse of two ways of running it: as it is deployed, and as it is written."""

    figures: Figures
    score: Score
    written: Score


@dataclass(eq=False)
class Trial:
    plan: Plan
    code: str
    seconds: float = 0.0
    model: Model = None
    graph: GraphDesc | None = None
    measured: Measured | None = None
    extent: Extent = Extent(0, 0)  # noqa: RUF009 - it is immutable
    error: str = ""
    quantizes_less: bool = False

    @property
    def loss(self) -> float:
        return self.measured.score.loss if self.measured else float("inf")

    @property
    def db(self) -> float:
        return self.measured.score.db if self.measured else -float("inf")

    def result(self, start: str) -> TrialResult:
        """Return it as plain data. ``start`` are the words for its recipe without the changes."""
        changes = [change.text for change in self.plan.changes]
        setting = ", ".join([start, *changes] if self.plan.start.words or not changes else changes)
        figures, size = (self.measured.figures, self.extent.bytes) if self.measured else (None, None)
        remarks = [change.remark for change in self.plan.changes if change.remark]
        return TrialResult(setting, self.code, figures, size, self.error, self.quantizes_less, remarks)


class Runner:
    def __init__(self, reference: Backend, outputs: list[Output], metric: Metric, samples: list[CachedSample]) -> None:
        self.reference, self.outputs, self.metric, self.samples = reference, outputs, metric, samples
        self.unseen = samples[_JUDGED_EVERY - 1 :: _JUDGED_EVERY] or samples[-1:]
        """Those that a calibration does not get, unless there is only one."""
        self.calibration = [sample for sample in samples if sample not in self.unseen] or samples
        self.judged = self.unseen
        self.disabled: tuple[Optimization, ...] = ()
        """What the runtime is deployed without."""

    def measure(self, candidate: Backend, samples: Sequence[CachedSample]) -> Measured:
        ways: list[Evaluation] = []
        for disabled in dict.fromkeys([self.disabled, tuple(candidate.optimizations)]):
            evaluation = Evaluation(self.metric, self.outputs)
            try:
                program = ordered_program(self.reference, candidate, disabled)
                for sample in samples:
                    evaluation.add(sample.expected, program(sample.inputs))
            except ExportError:
                if not ways:
                    raise
                break
            if evaluation.comparison.reshaped:
                raise ExportError("an output has another shape")
            ways.append(evaluation)
        worse = max(ways, key=lambda way: way.scorer.score.loss)
        return Measured(worse.figures, worse.scorer.score, ways[-1].scorer.score)

    def run(self, plan: Plan) -> Trial:
        """Return a trial with its figures, or with the error that ended it. What is run is the code that is printed."""
        toolkit, start = plan.toolkit, time.monotonic()
        trial = Trial(plan, toolkit.code(plan.recipe))
        progress.report(f"trying {toolkit.name}" + "".join(f" with {one.text[:40]}" for one in plan.changes[-1:]))
        inputs = [{name: array.copy() for name, array in one.inputs.items()} for one in self.calibration]
        try:
            with _contained(), toolkit.without_telemetry():
                namespace: dict[str, Any] = {}
                exec(compile(trial.code, "<trial>", "exec"), namespace)
                trial.model = namespace["quantize"](*toolkit.arguments(self.reference, inputs))
                candidate = backends.load(trial.model, self.data)
                if isinstance(self.reference, Alignable):
                    self.reference.align_with(candidate)
                trial.extent, trial.graph = extent_of(Network(candidate)), candidate.graph
                trial.measured = self.measure(candidate, self.judged)
        except Exception as error:  # a quantizer may raise anything
            kind = "" if isinstance(error, ExportError) else f"{type(error).__name__}: "
            trial.model, trial.error = None, kind + first_line(error)
        trial.seconds = time.monotonic() - start
        return trial

    @property
    def data(self) -> Data:
        return Data([sample.inputs for sample in self.samples])
