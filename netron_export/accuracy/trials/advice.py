"""The trials of ``blame``: the recipe that made the user's model, and changes to it."""

from __future__ import annotations

from collections.abc import Callable

from netron_export import backends
from netron_export.accuracy.findings import Trials, figures_part
from netron_export.accuracy.measure.outputs import OutputMeasurement
from netron_export.accuracy.trials.runner import Plan, Runner, Trial, extent_of
from netron_export.accuracy.trials.search import Diagnosed, Search, settings_against
from netron_export.backends.base import Model
from netron_export.backends.network import Network
from netron_export.errors import ExportError
from netron_export.toolkits.base import LIKE_THESE, Fault, Setting, Toolkit

MOST_TRIALS = 8
LONGEST_FIRST_SECONDS = 60
_WORTH_IT = 0.89  # of the user's loss, which is 0.5 dB


def _loses_in_the_runtime(trial: Trial | None) -> bool:
    return bool(trial and trial.measured and figures_part(trial.measured.written.db, trial.measured.score.db))


def _needed_runtime_settings(search: Search, first: Trial, known: Diagnosed, measured: OutputMeasurement) -> str:
    """Judge all trials without the runtime's harmful shortcuts, if no recipe avoids them. Return how that is done.

    What a shortcut ruins would hide all that a recipe gains.
    """
    if not _loses_in_the_runtime(first):
        return ""
    saturation = Fault("saturation", [], known.quantization.layers)
    remedy = next(settings_against(saturation, first.plan, known.quantization), None)
    tried = search.run(first.plan.with_change(remedy)) if remedy else None
    if tried and tried.measured and not _loses_in_the_runtime(tried):
        return ""
    harmful = measured.harmful_optimizations()
    if not all(one.setting for one in harmful):
        return ""
    search.runner.disabled = tuple(harmful)
    for trial in search.trials:
        if harmful and trial.model is not None:
            trial.measured = search.runner.measure(backends.load(trial.model, search.runner.data), search.runner.judged)
    return " and ".join(one.setting for one in harmful)


def try_recipes(
    toolkit: Toolkit,
    known: Diagnosed,
    measured: OutputMeasurement,
    own: Network,
    diagnose: Callable[[Model], Diagnosed],
) -> Trials:
    runner = Runner(measured.reference, measured.outputs, measured.metric, measured.cached)
    plan = Plan(toolkit, Setting(toolkit.recipe(known.quantization)))
    if not toolkit.may_calibrate:
        runner.judged = runner.samples
    search = Search(runner, diagnose, MOST_TRIALS)
    search.extent = extent_of(own)
    best = again = search.run(plan)
    assert best is not None and again is not None
    is_slow = again.seconds > LONGEST_FIRST_SECONDS
    deployed_with = "" if is_slow else _needed_runtime_settings(search, again, known, measured)
    try:
        users = runner.measure(measured.candidate, runner.judged)
    except ExportError:  # it does not run as it is deployed
        users = None
    is_reproduced = bool(users and again.measured and not figures_part(users.score.db, again.measured.score.db))
    is_reproduced = is_reproduced and again.extent.statuses == search.extent.statuses
    stopped = ""
    if is_slow:
        stopped = f"the first trial took {again.seconds:.0f} s, so no other was run. tune runs them all"
    else:
        # A recipe that gives a much better model than the user's has other faults than theirs.
        has_other_faults = users and again.model is not None and again.loss < users.score.loss / 2
        best = search.improve(again, None if has_other_faults else known, with_layers=True)

    ranked = sorted(search.trials, key=lambda one: (one is not best or not one.measured, one.quantizes_less, one.loss))
    helps = best.measured and not best.quantizes_less and (users is None or best.loss < _WORTH_IT * users.score.loss)
    start = "the same recipe" + ", calibrated on these samples" * toolkit.calibrates(plan.recipe)
    by_cause = {change.cause: "" for trial in search.trials for change in trial.plan.changes}
    if toolkit.calibrates(plan.recipe):
        by_cause["calibration"] = LIKE_THESE if helps else ""
    for change in reversed(best.plan.changes) if helps else ():
        by_cause[change.cause] = toolkit.setting_source(change.arguments)
    return Trials(
        results=[trial.result(start) for trial in ranked],
        toolkit=toolkit.name,
        reproduced=is_reproduced,
        own=users.figures if users else None,
        helps=bool(helps),
        samples=len(runner.judged),
        stopped=stopped,
        by_cause=by_cause,
        deployed_with=deployed_with,
    )
