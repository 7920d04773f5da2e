"""The models to choose from, for the page's plot: the user's own, each trial, and the points of the repair."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from netron_export.accuracy.findings import FALLBACK, Repair, Trials
from netron_export.display.document import OWN, REPAIR, TRIAL, Block, Choice, Choices, Code, Text
from netron_export.reports.blame.advice import Spelling, layers_among, leads_with_trial, printed_sizes
from netron_export.reports.blame.figures import NO_NUMBER_DB, estimate_text, layer_label, named_value, value_text
from netron_export.reports.blame.trials import setting_text
from netron_export.support.text import counted, size_text

if TYPE_CHECKING:
    from netron_export.accuracy.analysis import Analysis

_AXES = {"db": "output, more is better", "kl": "KL divergence, 0 is best", "top1": "same top choice"}


def _plotted(metric: str, value: float) -> float | None:
    return value if math.isfinite(value) and not (metric == "db" and value <= NO_NUMBER_DB) else None


def _own(metric: str, value: float, size: int) -> Choice:
    return Choice(
        OWN, "your model", size, size_text(size), _plotted(metric, value), value_text(metric, value), Code([])
    )


def _tried(trials: Trials, metric: str, is_advised: bool) -> Iterator[Choice]:
    for at, trial in enumerate(trials.results):
        label, lines = setting_text(trial), trial.code.splitlines()
        code = Code(lines, f"The code of the trial with {label}:" if trial.figures else "The code that failed:")
        if trial.figures is None or trial.bytes is None:
            yield Choice(TRIAL, label, 0, "", None, "failed", code)
        else:
            value, text = _plotted(metric, trial.figures.value.value), estimate_text(metric, trial.figures.value)
            yield Choice(TRIAL, label, trial.bytes, size_text(trial.bytes), value, text, code, is_advised and not at)


def _repaired(analysis: Analysis, repair: Repair, spelling: Spelling) -> Iterator[Choice]:
    metric, sizes = analysis.metric.name, printed_sizes(repair, analysis.bytes)
    last = len(repair.steps) if repair.is_by_size else max(repair.useful_steps, repair.advised)
    for count, step in enumerate(repair.steps[:last], 1):
        if step.is_measured:
            layers = counted(layers_among(repair, count), "layer")
            label = f"{layers} {'from the fallback' if repair.source == FALLBACK else 'in float'}"
            code = spelling.code(label, count, sizes[count] if repair.is_by_size else None)
            label += "" if repair.is_by_size else f", up to {layer_label(step.layer)}"
            value, text = _plotted(metric, step.score.value), value_text(metric, step.score.value)
            is_advised = count == repair.advised and not leads_with_trial(analysis)
            yield Choice(REPAIR, label, step.bytes, sizes[count], value, text, code, is_advised)


def _remarks(trials: Trials) -> list[Block]:
    return [Text(f"* Run with {trials.deployed_with}.", True)] if trials.deployed_with else []


def choices_of_tuning(trials: Trials, metric: str, own_bytes: int) -> list[Block]:
    own = [_own(metric, trials.own.value.value, own_bytes)] if trials.own else []
    remark = Text(f"Each is judged on {counted(trials.samples, 'sample')}.", True)
    return [Choices(_AXES.get(metric, metric), [*_tried(trials, metric, True), *own]), remark, *_remarks(trials)]


def choices_of_blame(analysis: Analysis, spelling: Spelling) -> list[Block]:
    """Trials and repairs are judged on samples that did not find them, so the user's model has a figure on each."""
    trials, repair, metric = analysis.trials, analysis.repair, analysis.metric.name
    tried, repaired = (
        list(_tried(trials, metric, leads_with_trial(analysis))),
        list(_repaired(analysis, repair, spelling)),
    )
    bases = [("Trials", trials.samples, trials.own.value.value)] if tried and trials.own else []
    bases += [("Repairs", repair.samples, repair.unrepaired.value)] if repaired else []
    if not bases:
        return []
    remarks = [
        f"{kind} are judged on {count:,} of the samples, on which your model has {named_value(metric, value)}."
        for kind, count, value in bases
        if count != analysis.samples
    ]
    if repaired:
        giver = (
            "the fallback, the model with more bits that you gave" if repair.source == FALLBACK else "the float model"
        )
        remarks.insert(0, f"A repair is your model with some layers from {giver}.")
    choices = Choices(_AXES.get(metric, metric), [*tried, _own(metric, bases[0][2], analysis.bytes), *repaired])
    return [choices, *[Text(" ".join(remarks), True)] * bool(remarks), *_remarks(trials)]
