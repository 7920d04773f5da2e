"""Holds each output against a threshold, as the model is written and as its runtime deploys it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any

from netron_export.accuracy.findings import OutputFigure
from netron_export.display.document import (
    Part,
    Table,
)
from netron_export.errors import ExportError
from netron_export.reports.blame.figures import db_text, value_text
from netron_export.reports.gate import Coverage, Gap
from netron_export.support.text import counted

if TYPE_CHECKING:
    from netron_export.accuracy.analysis import Analysis

_LISTED = 20
_CHOOSE = "Use the metric db or a function of your own, or name the outputs that matter with --judge"


@dataclass
class Gate:
    threshold: float
    failures: list[str] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)

    @property
    def passed(self) -> bool:
        return not self.failures and not any(gap.is_asked for gap in self.coverage.not_judged)

    def to_dict(self) -> dict[str, Any]:
        return {
            "threshold": self.threshold,
            "passed": self.passed,
            "failures": self.failures,
            "judged": self.coverage.judged,
            "not_judged": [gap.text for gap in self.coverage.not_judged],
        }

    @property
    def answer(self) -> str:
        return "Passed" if self.passed else "Failed" if self.failures else "Not judged"

    def part(self) -> Part:
        gaps = [gap.text for gap in self.coverage.not_judged]
        kinds = ("failed", self.failures), ("not judged", gaps), ("holds", self.coverage.judged)
        rows = [[word, line] for word, lines in kinds for line in lines]
        return Part(f"Threshold {self.threshold:g}: {self.answer}", [Table(rows, most=_LISTED)], is_answer=True)


def checked_threshold(threshold: object, metric: object, name: str) -> float:
    if not isinstance(threshold, Real) or not math.isfinite(threshold):
        raise ExportError(f"{name} is {threshold}. Give a value in the metric, such as 30 for db or 0.05 for kl.")
    if metric in ("top1", "cosine") and float(threshold) > 1:
        raise ExportError(f"{name} is {threshold}, but {metric} is 1 at best. Give a value such as 0.95.")
    return float(threshold)


def _too_few(figure: OutputFigure, metric: str, threshold: float) -> Gap | None:
    estimate = figure.estimate
    if estimate is None or figure.is_index:
        return None
    needed = estimate.samples_needed(threshold)
    if needed is not None and needed <= estimate.samples:
        return None
    reason = f"{counted(estimate.samples, 'sample')} cannot show that {metric} holds {threshold:g}"
    if needed is None:
        return Gap(figure.name, reason, "No number of samples can: give a threshold that leaves some room")
    return Gap(figure.name, reason, f"With results like these, that takes {needed:,}")


def _failure(analysis: Analysis, figure: OutputFigure, way: str, threshold: float) -> str:
    estimate, metric = figure.estimate, analysis.metric.name
    if estimate is None or figure.is_index or not estimate.is_worse_than(threshold):
        return ""
    worst = f"{analysis.sample_names[estimate.worst_sample]} has {value_text(metric, estimate.worst_value)}"
    return f"{metric} is {estimate.value:.6g} for {figure.name} {way}, and the limit {threshold:g}; {worst}"


def _doubt(figure: OutputFigure, threshold: float) -> Gap | None:
    is_cleared = figure.is_index and figure.estimate and not figure.estimate.is_worse_than(threshold)
    if not figure.doubt or is_cleared:
        return None
    return Gap(figure.name, figure.doubt, "Use top1, or leave it out with --judge" if figure.is_index else _CHOOSE)


def _no_reference(analysis: Analysis, may_be_same: bool) -> Gap | None:
    if analysis.non_finite and analysis.non_finite.model == "original":
        reason = f"the float model itself gives NaN or infinity, first in {analysis.non_finite.name}"
        return Gap("", reason, "Mend the float model or the samples")
    if analysis.is_same_model and (analysis.is_reference_quantized or not may_be_same):
        return Gap("", "both models compute the same, and no layer was quantized", "Pass the float model and its twin")
    return None


def judged(analysis: Analysis, threshold: float, outputs: Sequence[str], may_be_same: bool) -> Gate:
    """``outputs`` are those that the user asks about, or none for all. A folder may leave some models in float."""
    gate, metric, deployed = Gate(threshold), analysis.metric.name, analysis.deployed
    gaps = gate.coverage.not_judged
    if gap := _no_reference(analysis, may_be_same):
        gaps.append(gap)
        return gate
    ways = {"as written": analysis.written}
    if deployed.figures is None:
        gate.failures.append(f"with its defaults, {deployed.runtime} cannot run the model on this processor")
    else:
        ways[f"as {deployed.runtime} runs it here"] = deployed.figures

    for name in analysis.lone_outputs:
        gaps.append(Gap(name, "only one model has it", "Name the others with --judge", is_asked=not outputs))
    by_name: dict[str, list[tuple[str, OutputFigure]]] = {}
    for way, figures in ways.items():
        for figure in figures.outputs:
            by_name.setdefault(figure.name, []).append((way, figure))
    for name, of_ways in by_name.items():
        number = of_ways[0][1].output
        if outputs and number is not None and analysis.output_names[number] not in outputs:
            gaps.append(Gap(name, "--judge does not name it", is_asked=False))
            continue
        failures = [text for way, figure in of_ways if (text := _failure(analysis, figure, way, threshold))]
        doubts = [gap for _, one in of_ways if (gap := _doubt(one, threshold) or _too_few(one, metric, threshold))]
        if failures and analysis.own_noise_db is not None:
            reason = f"the float model differs from itself, with {db_text(analysis.own_noise_db)} between two runs"
            gaps.append(Gap(name, reason, "Make its random numbers an input, or turn them off"))
        elif failures:
            gate.failures.append(failures[0])
        elif doubts:
            gaps.append(doubts[0])
        else:
            gate.coverage.judged.append(name)
    return gate
