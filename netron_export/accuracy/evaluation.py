"""Scores a model's outputs for the report and its gate: as a whole, and each output by itself."""

from __future__ import annotations

from collections.abc import Mapping

from netron_export.accuracy.comparison import RESHAPED, Comparison, PartNoise
from netron_export.accuracy.estimate import Estimate, decibels, estimate_in_db, estimate_of
from netron_export.accuracy.findings import OutputFigure
from netron_export.accuracy.metrics import DB, TOP1, Metric
from netron_export.accuracy.outputs import Expected, Output
from netron_export.accuracy.tally import Tally, new_tally
from netron_export.running.base import Array

_RUINED_DB = 10


def _misfit(metric: Metric, outputs: list[Output], number: int, expected: Array) -> str:
    """Return why a metric cannot judge an output of numbers, or nothing if it can."""
    if outputs[number].choice:
        return f"{metric.name} cannot compare rows that were chosen"
    if metric.takes != "scores":
        return ""
    is_cache = expected.ndim >= 4 and outputs[number].name != "logits" and any(o.name == "logits" for o in outputs)
    has_classes = expected.ndim and expected.shape[1 if expected.ndim >= 4 else -1] > 1
    return "" if has_classes and not is_cache else f"{metric.name} takes scores of classes, and these are none"


class Evaluation:
    def __init__(self, metric: Metric, outputs: list[Output]) -> None:
        self.metric, self.outputs, self.tally = metric, outputs, new_tally(metric, outputs)
        self._by_output: dict[int, Tally] = {}
        self._misfits: dict[int, str] = {}

    @property
    def comparison(self) -> Comparison:
        return self.tally.comparison

    def add(self, expected: list[Expected], actual: Mapping[int, Array]) -> None:
        self.tally.add(expected, actual)
        for number, output in enumerate(self.outputs):
            values = expected[number].values
            if self.metric.takes == "all" or output.is_index or number in self._misfits:
                continue
            if self.tally.numbers == [number]:
                self._by_output[number] = self.tally
            elif reason := _misfit(self.metric, self.outputs, number, values):
                self._misfits[number] = reason
            elif values.size and values.shape == actual[number].shape:
                tally = self._by_output.setdefault(number, Tally(self.metric, self.comparison, [number]))
                tally.add_to_metric(expected, actual, self.comparison.samples - 1)

    @property
    def db(self) -> Estimate:
        return estimate_in_db(self.comparison.sample_ratios() or {0: 0.0}, self.comparison.ratio)

    @property
    def value(self) -> Estimate:
        return self.db if self.metric is DB else self.tally.estimate

    def _of_indices(self, part: PartNoise, is_alone: bool) -> OutputFigure:
        """Beside numbers, indices that differ prove no harm, since two close scores may have changed places."""
        trials = part.values / len(part.ratios)
        if self.metric is TOP1:
            hits = {sample: 1 - ratio for sample, ratio in part.ratios.items()}
            return OutputFigure(part.name, part.output, estimate_of(hits, 1 - part.ratio, 1.0, -1, trials))
        if is_alone:
            return OutputFigure(part.name, part.output, estimate_in_db(part.ratios, part.ratio, trials))
        doubt = f"{part.ratio:.1%} of these indices differ, and {self.metric.name} does not tell if that is too many"
        estimate = estimate_in_db(part.ratios, part.ratio) if self.metric is DB else None
        return OutputFigure(part.name, part.output, estimate, doubt if part.ratio else "", is_index=True)

    def _in_the_metric(self, number: int, parts: list[PartNoise], is_alone: bool) -> OutputFigure:
        """The metric may be blind to what ruins an output that it was not chosen for: a cosine to a scale."""
        name = self.outputs[number].name
        if number in self._misfits:
            return OutputFigure(name, number, None, self._misfits[number])
        worst, doubt = max(parts, key=lambda part: part.ratio), ""
        is_chosen = len(parts) == 1 and (is_alone or (self.tally.numbers == [number] and self.metric.takes == "scores"))
        if not is_chosen and decibels(worst.ratio) < _RUINED_DB:
            doubt = f"{worst.name} has only {decibels(worst.ratio):.1f} dB, which {self.metric.name} does not see"
        return OutputFigure(name, number, self._by_output[number].estimate, doubt)

    def by_output(self) -> list[OutputFigure]:
        """Return a figure for each output, or why it has none. A user's own function answers for all at once."""
        if self.metric.takes == "all" and self.metric is not DB:
            return [OutputFigure("all outputs", None, self.value)]
        parts, figures = self.comparison.all_parts(), []
        has_only_indices = all(output.is_index for output in self.outputs)
        for number, output in enumerate(self.outputs):
            numbers = [part for part in parts if part.output == number and not part.is_index]
            indices = [part for part in parts if part.output == number and part.is_index]
            if number in self.comparison.reshaped:
                figures.append(OutputFigure(output.name, number, None, f"it has {RESHAPED}"))
                continue
            if self.metric is DB:
                figures += [OutputFigure(one.name, number, estimate_in_db(one.ratios, one.ratio)) for one in numbers]
            elif numbers:
                figures.append(self._in_the_metric(number, numbers, is_alone=len(self.outputs) == 1))
            figures += [self._of_indices(part, has_only_indices) for part in indices]
            if not numbers and not indices and (output.parts.names or output.parts.indices):
                figures.append(OutputFigure(output.name, number, None, "it is empty or zero for all samples"))
        return figures
