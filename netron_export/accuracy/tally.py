"""Adds up a model's score in one metric, sample by sample."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from netron_export import ops
from netron_export.accuracy.comparison import Comparison
from netron_export.accuracy.estimate import EXACT_DB, Estimate, decibels, estimate_of
from netron_export.accuracy.findings import Score
from netron_export.accuracy.metrics import TOP1, Metric, Outputs, Sums
from netron_export.accuracy.noise import np
from netron_export.accuracy.outputs import Expected, Output
from netron_export.accuracy.pairing import Network
from netron_export.errors import ExportError
from netron_export.running.base import Array

_NOT_FOR_THIS = "Use the metric db, or a function of your own."


def numbers_for(metric: Metric, outputs: list[Output]) -> list[int]:
    """Return the outputs that a metric looks at. Beside its logits, a language model may give its whole cache."""
    if metric.takes == "all":
        return list(range(len(outputs)))
    numbers = [number for number, output in enumerate(outputs) if not output.is_index and not output.choice]
    if not numbers:
        raise ExportError(f"{metric.name} cannot compare indices, or rows that were chosen. {_NOT_FOR_THIS}")
    logits = [number for number in numbers if outputs[number].name == "logits"]
    return logits or (numbers[:1] if metric.takes == "scores" else numbers)


def gives_logits(network: Network, outputs: list[Output], expected: list[Expected]) -> bool:
    """A language model gives a score for each row of its largest lookup table."""
    tables = []
    for node in network.analysed.values():
        op = ops.op_of(node)
        for port in node.inputs:
            if op.looks_up and port.port_id in op.weights and port.constant and len(port.shape) == 2:
                tables.append(tuple(map(int, port.shape)))
    if not tables or all(output.is_index or output.choice for output in outputs):
        return False
    words, width = max(tables)
    shape = expected[numbers_for(TOP1, outputs)[0]].values.shape
    return len(shape) in (2, 3) and shape[-1] == words != width


@dataclass
class Tally:
    metric: Metric
    comparison: Comparison
    numbers: list[int]
    """The outputs that the metric looks at."""
    by_sample: dict[int, Sums] = field(default_factory=dict)

    def add(self, expected: list[Expected], actual: Mapping[int, Array]) -> None:
        self.comparison.add(expected, actual)
        self.add_to_metric(expected, actual, self.comparison.samples - 1)

    def add_to_metric(self, expected: list[Expected], actual: Mapping[int, Array], sample: int) -> None:
        """Leave the decibels as they are."""
        if self.metric.sums_of is None:
            return
        names = [self.comparison.outputs[number].name for number in self.numbers]
        wanted = Outputs([expected[number].values for number in self.numbers], names)
        given = Outputs([actual[number] for number in self.numbers], names)
        if self.metric.takes != "all" and any(a.shape != b.shape for a, b in zip(wanted, given, strict=True)):
            raise ExportError(f"{self.metric.name} cannot compare outputs whose shapes differ. {_NOT_FOR_THIS}")
        with np.errstate(all="ignore"):
            if (sums := self.metric.sums_of(wanted, given)).rows:
                self.by_sample[sample] = sums

    def _mean(self, key: str) -> float:
        """Each sample counts alike, however many rows it has."""
        means = [getattr(sums, key) / sums.rows for sums in self.by_sample.values()]
        return float(sum(means) / max(len(means), 1))

    @property
    def perfect(self) -> float:
        return EXACT_DB if self.metric.sums_of is None else self._mean("perfect")

    @property
    def score(self) -> Score:
        ratio = self.comparison.ratio
        if self.metric.sums_of is None:
            return Score(decibels(ratio), ratio, decibels(ratio))
        if math.isinf(ratio) or not math.isfinite(self._mean("loss")):
            return Score(math.nan, math.inf, decibels(ratio))
        return Score(self._mean("value"), self._mean("loss"), decibels(ratio))

    @property
    def estimate(self) -> Estimate:
        """Which way a user's function gets worse shows once it leaves the perfect value by more than f32's rounding."""
        values = {sample: sums.value / sums.rows for sample, sums in self.by_sample.items()} or {0: math.nan}
        mean, perfect, worse = self.score.value, self.perfect, self.metric.worse
        if not worse and not math.isclose(mean, perfect, rel_tol=1e-6):
            worse = 1 if mean > perfect else -1
        is_own_share = self.metric.takes == "all" and perfect == 1 and set(values.values()) <= {0, 1}
        if self.metric is TOP1 or is_own_share:
            rows = sum(sums.rows for sums in self.by_sample.values())
            return estimate_of(values, mean, perfect, -1, trials=rows / len(values))
        return estimate_of(values, mean, perfect, worse)


def new_tally(metric: Metric, outputs: list[Output]) -> Tally:
    return Tally(metric, Comparison(outputs), numbers_for(metric, outputs))
