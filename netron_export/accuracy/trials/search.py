"""Improves a recipe: tries what the causes propose, keeps what helps, looks again, and drops what is not needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from netron_export.accuracy.findings import FINE_DB, figures_part
from netron_export.accuracy.trials.runner import Extent, Plan, Runner, Trial
from netron_export.backends.base import Model
from netron_export.errors import ExportError
from netron_export.toolkits.base import ANY_CAUSE, NARROWED, Fault, Quantization, Setting

_HELPS, _AS_GOOD, _LARGE_GAIN = 0.89, 1.02, 0.5  # of the loss: 0.5 dB, 0.1 dB and 3 dB
_COSTLY_BELOW_DB = 30  # above it, float layers or more bits would only buy accuracy with bytes or time
_MUCH_LESS = 0.5
_MOST_LOOKS = 2


class Diagnosed(Protocol):
    """What is known of one quantized model."""

    @property
    def quantization(self) -> Quantization: ...

    @property
    def faults(self) -> list[Fault]: ...

    def layers_to_leave_out(self) -> list[str]: ...


def settings_against(fault: Fault, plan: Plan, models: Quantization) -> Iterator[Setting]:
    for setting in plan.toolkit.settings(fault, plan.recipe, models):
        if plan.with_change(setting).recipe != plan.recipe:
            yield setting._replace(cause=fault.cause)


def _loses_in_the_runtime(trial: Trial) -> bool:
    return bool(trial.measured and figures_part(trial.measured.written.db, trial.measured.score.db))


class Search:
    def __init__(self, runner: Runner, diagnose: Callable[[Model], Diagnosed], most_trials: int) -> None:
        self.runner, self.diagnose, self.most_trials = runner, diagnose, most_trials
        self.trials: list[Trial] = []
        self.extent: Extent | None = None
        """Of the model that a trial may not quantize much less than."""
        self.is_allowed: Callable[[Trial], bool] = lambda trial: not trial.quantizes_less
        self.is_done: Callable[[Trial], bool] = lambda trial: trial.db >= FINE_DB

    @property
    def trials_left(self) -> int:
        return self.most_trials - len(self.trials)

    def run(self, plan: Plan) -> Trial | None:
        """Return a recipe's trial, which may be an earlier one, or None if no trial is left."""
        code = plan.toolkit.code(plan.recipe)
        if earlier := next((trial for trial in self.trials if trial.code == code), None):
            return earlier if earlier.model is not None else None
        if not self.trials_left:
            return None
        trial = self.runner.run(plan)
        if self.extent and trial.measured:
            trial.quantizes_less = trial.extent.parameters < _MUCH_LESS * self.extent.parameters
            trial.costs_more = trial.extent.costs_more_than(self.extent)
        self.trials.append(trial)
        return trial

    def _helps(self, trial: Trial | None, best: Trial, factor: float = _HELPS) -> bool:
        if trial and self.extent and trial.extent.costs_more_than(best.extent):
            return best.db < _COSTLY_BELOW_DB and trial.loss < _LARGE_GAIN * best.loss and self.is_allowed(trial)
        is_better = (
            trial and trial.measured and (trial.loss < factor * best.loss or self.is_done(trial) > self.is_done(best))
        )
        return bool(trial and is_better and self.is_allowed(trial))

    def _proposals(self, known: Diagnosed, plan: Plan, with_layers: bool) -> Iterator[Setting]:
        """Yield each cause's likeliest setting, then the repair's layers, and then the others."""
        models = known.quantization
        by_cause = [list(settings_against(fault, plan, models)) for fault in known.faults]
        yield from (settings[0] for settings in by_cause if settings)
        general = list(settings_against(Fault(ANY_CAUSE, [], models.layers), plan, models))
        others = [*[setting for settings in by_cause for setting in settings[1:]], *general]
        yield from others[: max(self.trials_left - 2, 0)]
        if with_layers and (names := known.layers_to_leave_out()):
            yield from plan.toolkit.leaving_out(names, plan.recipe, models)
        yield from others

    def against_kernels(self, trial: Trial, best: Trial, known: Diagnosed) -> Trial:
        """Return a trial that is better as written, so mended that it is as good when it is deployed.

        The quantizer's settings come first. Where they fail, what the runtime ruins would hide all that a recipe gains,
        so its shortcut is turned off for the advice to a user's model.
        """
        is_better = trial.measured and trial.measured.written.loss < _HELPS * best.loss
        if not is_better or not _loses_in_the_runtime(trial) or not self.is_allowed(trial):
            return trial
        models, tried = known.quantization, [trial]
        narrowed = [fault for fault in known.faults if fault.mostly == NARROWED]
        for fault in *narrowed, Fault("saturation", [], models.layers):
            remedy = next(settings_against(fault, trial.plan, models), None)
            if remedy and (mended := self.run(trial.plan.with_change(remedy))) and mended.measured:
                if not _loses_in_the_runtime(mended):
                    return min(trial, mended, key=lambda one: one.loss)
                tried.append(mended)
        if self.extent and all(one.model is not None for one in tried):
            self.runner.disable_what_harms(*tried)
        return min(tried, key=lambda one: one.loss)

    def _without_needless_changes(self, best: Trial) -> Trial:
        for change in best.plan.changes[:-1]:
            fewer = tuple(other for other in best.plan.changes if other is not change)
            trial = self.run(best.plan._replace(changes=fewer))
            if trial and self._helps(trial, best, _AS_GOOD) and self.is_done(trial) >= self.is_done(best):
                best = trial
        return best

    def improve(self, best: Trial, known: Diagnosed | None, with_layers: bool) -> Trial:
        """Return the best trial that changes to this one give. ``known`` is of its model, or of one like it."""
        for looks_left in reversed(range(_MOST_LOOKS + 1)):
            if self.is_done(best) or not self.trials_left or (known is None and best.model is None):
                break
            try:
                known, before = known or self.diagnose(best.model), best
                proposals: Iterable[Setting] = self._proposals(
                    known, best.plan, with_layers and best.db < _COSTLY_BELOW_DB
                )
                for setting in proposals:
                    if self.is_done(best) or self.trials_left <= (len(best.plan.changes) > 1):
                        break
                    if trial := self.run(best.plan.with_change(setting)):
                        trial = self.against_kernels(trial, best, known)
                        best = trial if self._helps(trial, best) else best
                    self.keep_only(best)
                    if looks_left and best.loss < _LARGE_GAIN * before.loss:
                        break  # a large fault hides a small one
            except ExportError:  # a trial's model that cannot be looked into proposes nothing
                break
            if not best.loss < _LARGE_GAIN * before.loss:
                break
            known = None
        best = self._without_needless_changes(best)
        # A gain that was too small to build on is still a gain.
        others = [one for one in self.trials if one.plan.start is best.plan.start and one.model is not None]
        return min(
            [one for one in others if self._helps(one, best, 1 / _AS_GOOD)], key=lambda one: one.loss, default=best
        )

    def keep_only(self, best: Trial) -> None:
        """Free the models of the trials from the same start."""
        for trial in self.trials:
            if (
                trial is not best
                and trial.plan.start is best.plan.start
                and not self.is_done(trial)
                and (trial.loss > best.loss or not self.is_allowed(trial))
            ):
                trial.model = trial.graph = None
