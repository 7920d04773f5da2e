"""Whether a quantized model is good, doubtful or ruined, in one sentence, and by which rule."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from netron_export.accuracy.findings import RESHAPED, Figures, figures_part
from netron_export.accuracy.metrics.estimate import Estimate
from netron_export.reports.blame.figures import db_text, named_value
from netron_export.reports.blame.gate import Gate

if TYPE_CHECKING:
    from netron_export.accuracy.analysis import Analysis

GOOD, DOUBTFUL, RUINED = _GRADES = "Good", "Doubtful", "Ruined"


class _Rule(NamedTuple):
    good: float
    ruined: float
    words: str

    def grade(self, estimate: Estimate) -> str:
        """A figure is good only with its margin."""
        sign, value = math.copysign(1, self.good - self.ruined), estimate.value
        if not sign * value >= sign * self.ruined:
            return RUINED
        return GOOD if sign * value - (estimate.margin or 0) >= sign * self.good else DOUBTFUL


_RULES = {
    "db": _Rule(30, 10, "good from 30 dB, an error of 3%, and ruined below 10 dB, one of 32%"),
    "kl": _Rule(0.05, 0.5, "good up to a KL divergence of 0.05, and ruined above 0.5"),
    "top1": _Rule(0.95, 0.7, "good from 95% of equal top choices, and ruined below 70%"),
    "cosine": _Rule(0.99, 0.9, "good from a cosine of 0.99, and ruined below 0.9"),
}


class Judgement(NamedTuple):
    grade: str
    sentence: str
    rule: str


class _Worst(NamedTuple):
    grade: str
    output: str
    estimate: Estimate
    is_whole: bool
    """Every output was judged."""


def _worst_output(figures: Figures, rule: _Rule) -> _Worst | None:
    judged = [(one.name, one.estimate) for one in figures.outputs if one.estimate and not one.is_index]
    if not judged:
        return None
    sign = math.copysign(1, rule.good - rule.ruined)
    name, estimate = min(judged, key=lambda one: -math.inf if math.isnan(one[1].value) else sign * one[1].value)
    grade = max((rule.grade(one) for _, one in judged), key=_GRADES.index)
    return _Worst(grade, name, estimate, not any(one.doubt for one in figures.outputs if not one.is_index))


def _in_decibels(analysis: Analysis) -> _Worst | None:
    """For a user's own metric, of which only the user knows what is good."""
    if not analysis.outputs:
        return None
    name, estimate = min(analysis.outputs, key=lambda output: output[1].value)
    return _Worst(_RULES["db"].grade(estimate), name, estimate, True)


def _graded(analysis: Analysis) -> tuple[str, str, str]:
    """Return the grade, the words for the worst output, and the metric by which it is judged."""
    metric, deployed = analysis.metric.name, analysis.deployed
    if metric == "db" and "kl" in analysis.of_logits:  # decibels say little of logits
        metric, estimate = "kl", analysis.of_logits["kl"]
        name = analysis.output_names[analysis.measured.written.logits_at]
        worst: _Worst | None = _Worst(_RULES[metric].grade(estimate), name, estimate, True)
    elif metric in _RULES:
        worst = _worst_output(analysis.written, _RULES[metric])
    else:
        metric, worst = "db", _in_decibels(analysis)
    if worst is None or (analysis.non_finite and analysis.measured.non_finite):
        return RUINED, "the output has NaN or infinity", metric
    grades, words = [worst.grade], f"the output {worst.output} has {named_value(metric, worst.estimate.value)}"
    if analysis.metric.name not in _RULES:
        words += f" and {named_value(analysis.metric.name, analysis.metric.value)}"
    if deployed.figures is None:
        return RUINED, f"{words}, but {deployed.runtime} does not run it here", metric
    here = _worst_output(deployed.figures, _RULES[metric]) if metric == analysis.metric.name else None
    if figures_part(analysis.output_db, deployed.figures.db.value):
        words += f", and {db_text(deployed.db)} as {deployed.runtime} runs it here"
        is_worse = deployed.figures.db.value < analysis.output_db
        grades += [_RULES["db"].grade(deployed.figures.db)] if is_worse and here is None else []
    elif here and _GRADES.index(here.grade) > _GRADES.index(worst.grade):
        words += f", and {named_value(metric, here.estimate.value)} as {deployed.runtime} runs it here"
    grades += [here.grade] if here else []
    if not worst.is_whole or analysis.lone_outputs or any(reason == RESHAPED for _, reason in analysis.left_out):
        grades, words = [*grades, DOUBTFUL], f"{words}, and not every output could be judged"
    return max(grades, key=_GRADES.index), words, metric


def judgement_of(analysis: Analysis, gate: Gate | None) -> Judgement:
    grade, words, metric = _graded(analysis)
    rule = f"The rule: the worst output is {_RULES[metric].words}. A good figure must be so with its margin."
    if not analysis.measured.has_sound_reference:
        grade, rule = "Not judged", "The rule: the float model must give numbers, and the same ones each time."
    if gate:
        grade, rule = (
            gate.answer,
            f"The rule is yours: each output must hold {gate.threshold:g} in {analysis.metric.name}.",
        )
    causes = ", ".join(cause.name for cause in analysis.causes)
    return Judgement(grade, f"{grade}: {words}" + f" (cause: {causes})" * bool(causes), rule)
