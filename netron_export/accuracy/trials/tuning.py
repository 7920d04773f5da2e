"""``tune``: the trials of ``blame`` with a goal. It uses settings first, and then leaves layers in float."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from netron_export import backends, ops
from netron_export.accuracy.analysis import Analysis
from netron_export.accuracy.findings import Score, Trials
from netron_export.accuracy.measure.outputs import CachedSample, ReferenceRunner
from netron_export.accuracy.metrics.metric import metric_of
from netron_export.accuracy.metrics.outputs import readable_outputs
from netron_export.accuracy.trials.runner import Plan, Runner, Trial
from netron_export.accuracy.trials.search import Search
from netron_export.backends.base import Backend, Model
from netron_export.backends.network import Network
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.samples import NO_SAMPLES, Data, samples
from netron_export.support import output, progress
from netron_export.toolkits import all_toolkits
from netron_export.toolkits.base import Setting
from netron_export.toolkits.llama_cpp import Command

_MOST_SAMPLES, _MOST_BYTES, _DIAGNOSED_SAMPLES = 1024, 1_000_000_000, 24
_TRIALS_FOR_SETTINGS, _TRIALS_FOR_LAYERS, _IMPROVED_STARTS = 7, 4, 2
_SAME_SIZE = 1.03  # scales take a few per cent, which is no reason to prefer a model


class Goal(NamedTuple):
    """One of the two is given."""

    threshold: float | None
    size: int | None

    def is_met_by(self, trial: Trial) -> bool:
        if trial.measured is None or not trial.extent.parameters:
            return False
        if self.threshold is None:
            return trial.extent.bytes <= (self.size or 0) and trial.measured.score.loss < float("inf")
        return all(figure.holds(self.threshold) for figure in trial.measured.figures.outputs)


class Tuned(NamedTuple):
    model: Model
    graph: GraphDesc | None
    met: bool
    trials: Trials
    """The first is that of the model."""
    metric: str
    was_interrupted: bool
    prepared_by: str | None
    command: Command | None = None
    """For a GGUF file, what makes it."""
    scratch: object = None
    """The folder of a model that is a file, which lasts as long as this does."""
    own_bytes: int = 0


def runner_for(reference: Backend, data: Data, metric: object, most_samples: int = _MOST_SAMPLES) -> Runner:
    expected_for, cached, size = None, [], 0
    for sample in samples(data.source, reference.inputs):
        progress.report("running the float model")
        if expected_for is None:
            outputs = None
            with suppress(ExportError):
                outputs = None if ops.is_checkpoint(reference.graph) else readable_outputs(Network(reference), sample)
            expected_for = ReferenceRunner(reference, outputs, sample)
        cached.append(CachedSample({name: array.copy() for name, array in sample.items()}, expected_for(sample)))
        size += cached[-1].size
        if not all((one.values < float("inf")).all() for one in cached[-1].expected):
            raise ExportError(f"the float model gives NaN or infinity for sample {len(cached)}. Mend either first.")
        if len(cached) == most_samples or size > _MOST_BYTES:
            break
    if expected_for is None:
        raise ExportError(NO_SAMPLES)
    return Runner(reference, expected_for.outputs, metric_of(metric), cached)


class _Tuner:
    def __init__(self, runner: Runner, goal: Goal, metric: object) -> None:
        self.runner, self.goal, self.metric = runner, goal, metric
        self.search = Search(runner, self.diagnose, 0)
        self.search.is_allowed = lambda trial: goal.size is None or goal.is_met_by(trial)
        self.search.is_done = lambda trial: goal.size is None and goal.is_met_by(trial)

    def diagnose(self, model: Model) -> Analysis:
        """Return the analysis of a trial's model, on samples that do not judge it."""
        inputs = [sample.inputs for sample in self.runner.calibration[:_DIAGNOSED_SAMPLES]]
        return Analysis(self.runner.reference.model, model, inputs, self.metric)

    def allow(self, trials: int) -> None:
        self.search.most_trials = len(self.search.trials) + trials

    def ranked(self) -> list[Trial]:
        """Return the trials, the best first. Of two that are as small, the earlier one is of the user's toolkit."""
        met = [trial for trial in self.search.trials if self.goal.is_met_by(trial) and trial.model is not None]
        if self.goal.size is None:
            smallest = min((trial.extent.bytes for trial in met), default=0)
            met.sort(key=lambda trial: max(trial.extent.bytes, _SAME_SIZE * smallest))
        else:
            met.sort(key=lambda trial: trial.loss)
        others = [trial for trial in self.search.trials if trial not in met]
        is_too_large = not met and self.goal.size is not None

        def distance(trial: Trial) -> tuple[bool, float]:
            is_usable = trial.model is not None and trial.extent.parameters
            return not (met or is_usable), trial.extent.bytes if is_too_large else trial.loss

        return met + sorted(others, key=distance)

    def _room(self) -> float:
        """Return how large a model may be to win."""
        met = [trial.extent.bytes for trial in self.search.trials if self.goal.is_met_by(trial)]
        return self.goal.size or min(met, default=float("inf")) / _SAME_SIZE

    def _would_hold(self, score: Score, best: Trial) -> bool:
        assert best.measured is not None and self.goal.threshold is not None
        estimate = best.measured.figures.value
        return not estimate._replace(mean=score.loss if estimate.in_db else score.value).is_worse_than(
            self.goal.threshold
        )

    def _leave_layers_out(self, best: Trial) -> None:
        """Run the points of the repair's curves that promise most for the goal."""
        analysis = self.diagnose(best.model)
        points = [point for point in analysis.repairs.points() if point.bytes <= self._room()]
        if self.goal.size is None:
            enough = [point for point in points if self._would_hold(point.score, best)]
            points = sorted(enough, key=lambda point: point.bytes) or sorted(points, key=lambda one: one.score.loss)[:1]
        else:
            points.sort(key=lambda point: point.score.loss)
        self.allow(_TRIALS_FOR_LAYERS)
        while points:
            point = points.pop(0)
            for setting in best.plan.toolkit.leaving_out(point.names, best.plan.recipe, analysis.quantization):
                trial = self.search.run(best.plan.with_change(setting))
                if trial and self.goal.is_met_by(trial):
                    return
            if self.goal.size is None:  # the next must promise clearly more
                points = [other for other in points if other.score.loss < point.score.loss * 0.7]

    def tune(self, plans: list[Plan]) -> None:
        starts: list[Trial] = []
        for plan in plans:
            met = [trial.plan.start.bits for trial in starts if self.goal.is_met_by(trial)]
            if self.goal.size is None and any(0 < bits <= plan.start.bits for bits in met):
                continue
            self.allow(1)
            if trial := self.search.run(plan):
                starts.append(trial)
        usable = [trial for trial in starts if trial.model is not None and trial.extent.parameters]
        for start in sorted([one for one in usable if one.extent.bytes <= self._room()], key=lambda one: one.loss)[
            :_IMPROVED_STARTS
        ]:
            if start.extent.bytes > self._room() or self.search.is_done(start):
                continue
            self.allow(_TRIALS_FOR_SETTINGS)
            best = self.search.improve(start, None, with_layers=False)
            if not self.search.is_done(best) and best.extent.bytes * _SAME_SIZE < self._room():
                with suppress(ExportError):  # its layers cannot be taken apart
                    self._leave_layers_out(best)
            if self.goal.size is not None:
                break


def tuned(original: object, quantized: object, data: object, metric: object, goal: Goal) -> Tuned:
    metric_of(metric)
    given = Data(data)
    tuner = _Tuner(runner_for(backends.load(original, given), given, metric), goal, metric)
    reference, plans = tuner.runner.reference, []
    if quantized is not None:
        analysis = tuner.diagnose(quantized)
        if analysis.layers and (toolkit := analysis.trial_toolkit) and toolkit.is_installed():
            plans.append(Plan(toolkit, Setting(toolkit.recipe(analysis.quantization), words="as for your model")))
    offered = [Plan(toolkit, start) for toolkit in all_toolkits() for start in toolkit.starts(reference)]
    installed = [plan for plan in offered if plan.toolkit.is_installed()]
    plans += sorted(installed, key=lambda plan: plan.start.bits)
    if not plans:
        fix = f"pip install {offered[0].toolkit.package}" if offered else "Pass a model of another kind."
        raise ExportError(f"no quantizer for a model in {reference.runtime} is installed. {fix}")

    was_interrupted = False
    try:
        with output.unwinding_on_sigterm():
            tuner.tune(plans)
    except (KeyboardInterrupt, SystemExit):
        if not any(trial.model is not None for trial in tuner.search.trials):
            raise
        was_interrupted = True
    ranked = tuner.ranked()
    best = ranked[0]
    if best.model is None or not best.extent.parameters:
        cause = best.error or "it left all weights in float"
        raise ExportError(f"no quantizer takes this model. {best.plan.toolkit.name}: {cause}. Check its operators.")
    results = [trial.result(f"{trial.plan.toolkit.name} {trial.plan.start.text}".strip()) for trial in ranked]
    trials = Trials(results, best.plan.toolkit.name, None, None, True, len(tuner.runner.judged))
    return Tuned(
        best.model,
        best.graph,
        goal.is_met_by(best),
        trials,
        tuner.runner.metric.name,
        was_interrupted,
        given.prepared_by,
    )
