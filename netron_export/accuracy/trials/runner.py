"""Runs a recipe's code on the reference, and scores the model that it gives."""

from __future__ import annotations

import io
import logging
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from netron_export import backends
from netron_export.accuracy.findings import FINE_DB, Figures, Score, TrialResult
from netron_export.accuracy.measure.outputs import CachedSample, fewest_harmful, ordered_program
from netron_export.accuracy.metrics.evaluation import Evaluation
from netron_export.accuracy.metrics.metric import Metric
from netron_export.accuracy.metrics.outputs import Output
from netron_export.accuracy.repair.source import weight_bytes
from netron_export.backends.base import Alignable, Backend, Model, Optimization, tensor_reader
from netron_export.backends.network import Network
from netron_export.errors import ExportError, first_line, require
from netron_export.graph.desc import GraphDesc
from netron_export.graph.dtypes import elements
from netron_export.samples import Data
from netron_export.samples.inputs import np
from netron_export.support import output, progress
from netron_export.toolkits.base import Setting, Toolkit
from netron_export.toolkits.recipe import Recipe, merged

_JUDGED_EVERY, _MOST_WATCHED = 3, 200
_CLEARLY_LARGER = 1.15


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
        if "IPython" in sys.modules:  # in a notebook, progress bars are widgets
            stack.enter_context(require("IPython.utils.capture", "a notebook").capture_output(False, False))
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
        """Return it with one more change, and without those that this one undoes."""
        plan = self._replace(changes=(*self.changes, change))
        for earlier in self.changes:
            shorter = plan._replace(changes=tuple(other for other in plan.changes if other is not earlier))
            plan = shorter if shorter.recipe == plan.recipe else plan
        return plan


class Extent(NamedTuple):
    """How much of a model is quantized."""

    bytes: int
    parameters: int
    """Of the layers whose weights are no longer in f32."""
    statuses: tuple[str, ...] = ()
    input_bits: int = 0
    """Of the widest quantized input of a layer."""

    def costs_more_than(self, other: Extent) -> bool:
        """Return whether it is clearly larger, or has inputs that are too wide for the integer kernels."""
        return self.bytes > _CLEARLY_LARGER * other.bytes or self.input_bits > max(other.input_bits, 8)


def extent_of(network: Network) -> Extent:
    count = 0
    for node in network.shown:
        is_narrow = node.status and (node.status.weight_bits or node.status.is_unknown)
        count += sum(
            elements(port.shape) for port in node.weight_ports if is_narrow or port.precision in ("f16", "bf16")
        )
    statuses = sorted(node.status.text for node in network.shown if node.status and node.has_weights)
    bits = max((node.status.activation_bits for node in network.shown if node.status), default=0)
    return Extent(weight_bytes(network), count, tuple(statuses), bits)


class Measured(NamedTuple):
    """A model's figures in the worse of two ways of running it: as it is deployed, and as it is written."""

    figures: Figures
    score: Score
    written: Score
    needs_runtime_settings: bool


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
    costs_more: bool = False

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
        return TrialResult(
            setting,
            self.code,
            figures,
            size,
            self.error,
            self.quantizes_less,
            remarks,
            bool(self.measured and self.measured.needs_runtime_settings),
            self.costs_more,
        )


class Runner:
    def __init__(self, reference: Backend, outputs: list[Output], metric: Metric, samples: list[CachedSample]) -> None:
        self.reference, self.outputs, self.metric, self.samples = reference, outputs, metric, samples
        self.hold_out(samples[_JUDGED_EVERY - 1 :: _JUDGED_EVERY] or samples[-1:])
        self.disabled: tuple[Optimization, ...] = ()
        """What the runtime is deployed without."""

    def hold_out(self, unseen: list[CachedSample]) -> None:
        """Let these samples judge, and keep them from the calibration, unless there are no others."""
        self.judged = unseen
        self.calibration = [sample for sample in self.samples if sample not in unseen] or self.samples

    def hold_out_the_mildest(self, network: Network) -> None:
        """Let those samples judge whose absence narrows the tensors' ranges least.

        A trial's model is then near the one that its code makes from all samples, and is not clipped where the user's
        model is not.
        """
        nodes = [node for node in network.shown if node.readers and not node.is_constant]
        tensors = [node.output for node in nodes if node.output.precision in ("f32", "f16")]
        read = tensor_reader(self.reference, tensors[:: len(tensors) // _MOST_WATCHED + 1])
        reaches = []
        for sample in self.samples:
            arrays = [*read(sample.inputs).values(), *sample.inputs.values()]
            reaches.append([[-float(array.min(initial=0)), float(array.max(initial=0))] for array in arrays])
        table = np.nan_to_num(reaches, posinf=0)
        whole, kept = table.max(0), list(range(len(table)))
        widths = np.maximum(whole.sum(1, keepdims=True), 1e-30)
        for _ in self.judged[: len(table) - 1]:
            lost = [np.square((whole - np.delete(table[kept], at, 0).max(0)) / widths).sum() for at in range(len(kept))]
            del kept[int(np.argmin(lost))]
        self.hold_out([sample for at, sample in enumerate(self.samples) if at not in kept] or self.samples)

    def hold_out_by_error(self, errors: Sequence[float]) -> None:
        """Let every third sample judge, from the second worst on. The worst is then still seen by the calibration."""
        worst_first = sorted(range(len(self.samples)), key=lambda at: -errors[at])
        self.hold_out([self.samples[at] for at in sorted(worst_first[1::_JUDGED_EVERY])] or self.samples)

    def _evaluate(self, candidate: Backend, disabled: Collection[Optimization]) -> Evaluation:
        evaluation = Evaluation(self.metric, self.outputs)
        program = ordered_program(self.reference, candidate, disabled)
        for sample in self.judged:
            evaluation.add(sample.expected, program(sample.inputs))
        if evaluation.comparison.reshaped:
            raise ExportError("an output has another shape")
        return evaluation

    def measure(self, candidate: Backend) -> Measured:
        ways = [self._evaluate(candidate, self.disabled)]
        if len(self.disabled) < len(candidate.optimizations):
            with suppress(ExportError):  # it runs only as it is deployed
                ways.append(self._evaluate(candidate, candidate.optimizations))
        worse = max(ways, key=lambda way: way.scorer.score.loss)
        return Measured(worse.figures, worse.scorer.score, ways[-1].scorer.score, bool(self.disabled))

    def obstacles_for(self, candidate: Backend) -> tuple[Optimization, ...]:
        """Return the one shortcut without which a model runs, or else all."""
        for optimization in candidate.optimizations:
            with suppress(ExportError):
                self._evaluate(candidate, [optimization])
                return (optimization,)
        return tuple(candidate.optimizations)

    def disable_what_harms(self, *trials: Trial) -> None:
        """Run these trials and all later ones without the shortcuts that ruin the last, if users can turn them off."""
        candidate = backends.load(trials[-1].model, self.data)

        def db_without(disabled: Collection[Optimization]) -> float | None:
            with suppress(ExportError):
                return min(self._evaluate(candidate, {*self.disabled, *disabled}).scorer.score.db, FINE_DB)
            return None

        harmful = fewest_harmful(candidate.optimizations, db_without)
        if harmful and all(one.setting for one in harmful):
            self.disabled = (*self.disabled, *harmful)
            for trial in trials:
                trial.measured = self.measure(backends.load(trial.model, self.data))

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
                trial.measured = self.measure(candidate)
        except Exception as error:  # a quantizer may raise anything
            kind = "" if isinstance(error, ExportError) else f"{type(error).__name__}: "
            trial.model, trial.error = None, kind + first_line(error)
        trial.seconds = time.monotonic() - start
        return trial

    @property
    def data(self) -> Data:
        return Data([sample.inputs for sample in self.samples])
