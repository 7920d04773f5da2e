"""The trials of ``blame``: the recipe that made the user's model, and changes to it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from netron_export.accuracy.findings import Trials, figures_part
from netron_export.accuracy.measure.outputs import OutputMeasurement
from netron_export.accuracy.trials.runner import Plan, Runner, extent_of
from netron_export.accuracy.trials.search import Diagnosed, Search
from netron_export.backends.base import Model
from netron_export.backends.network import Network
from netron_export.errors import ExportError
from netron_export.toolkits.base import LIKE_THESE, Setting, Toolkit
from netron_export.toolkits.recipe import touched

MOST_TRIALS = 8
LONGEST_FIRST_SECONDS = 60
_HIDDEN = 4  # of the noise, which is 6 dB
_WORTH_IT = 0.89  # of the user's loss, which is 0.5 dB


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
    elif toolkit.calibrates(plan.recipe):
        with suppress(ExportError):  # its tensors cannot be read
            runner.hold_out_the_mildest(Network(measured.reference))
        errors = [sample.error for sample in runner.samples]
        if sum(errors) / len(errors) > _HIDDEN * sum(one.error for one in runner.judged) / len(runner.judged):
            runner.hold_out_by_error(errors)  # the fault is in the loud samples, and the mild ones would hide it
    if measured.deployed is None:  # the user's model runs only without some of the runtime's shortcuts
        runner.disabled = runner.obstacles_for(measured.candidate)
    search = Search(runner, diagnose, MOST_TRIALS)
    search.extent = extent_of(own)
    users, disabled = runner.measure(measured.candidate), runner.disabled
    best = again = search.run(plan)
    assert best is not None and again is not None
    is_reproduced = bool(again.measured and not figures_part(users.written.db, again.measured.written.db))
    is_reproduced = is_reproduced and again.extent.statuses == search.extent.statuses
    stopped = ""
    if again.seconds > LONGEST_FIRST_SECONDS:
        stopped = f"the first trial took {again.seconds:.0f} s, so no other was run. tune runs them all"
    else:
        # A recipe that gives a much better model than the user's has other faults than theirs.
        has_other_faults = again.measured and again.measured.written.loss < users.written.loss / 2
        best = search.against_kernels(again, again, known)
        best = search.improve(best, None if has_other_faults else known, with_layers=True)
    if runner.disabled != disabled:
        users = runner.measure(measured.candidate)

    ranked = sorted(search.trials, key=lambda one: (one is not best or not one.measured, one.quantizes_less, one.loss))
    helps = best.measured and not best.quantizes_less and best.loss < _WORTH_IT * users.score.loss
    start = "the same recipe" + ", calibrated on these samples" * toolkit.calibrates(plan.recipe)
    by_cause = {change.cause: "" for trial in search.trials for change in trial.plan.changes}
    if toolkit.calibrates(plan.recipe):
        by_cause["calibration"] = LIKE_THESE if helps else ""
    for change in reversed(best.plan.changes) if helps else ():
        by_cause[change.cause] = toolkit.setting_source(touched(best.plan.recipe, change.arguments))
    return Trials(
        results=[trial.result(start) for trial in ranked],
        toolkit=toolkit.name,
        reproduced=is_reproduced,
        own=users.figures,
        helps=bool(helps),
        samples=len(runner.judged),
        stopped=stopped,
        by_cause=by_cause,
        deployed_with=" and ".join(one.setting or f"a runtime that no longer {one.words}" for one in runner.disabled),
    )
