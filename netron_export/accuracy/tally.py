"""Adds up a model's score in one metric, sample by sample."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import add

from netron_export import ops
from netron_export.accuracy.comparison import Comparison
from netron_export.accuracy.findings import Score
from netron_export.accuracy.metrics import Metric, Outputs, Sums
from netron_export.accuracy.noise import EXACT_DB, decibels, np
from netron_export.accuracy.outputs import Expected, Output
from netron_export.accuracy.pairing import Network
from netron_export.errors import ExportError
from netron_export.running.base import Array

_NOT_FOR_THIS = "Use the metric db, or a function of your own."


def _numbers_for(metric: Metric, outputs: list[Output]) -> list[int]:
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
    scores = [number for number, output in enumerate(outputs) if not output.is_index and not output.choice]
    if not tables or not scores:
        return False
    words, width = max(tables)
    shape = expected[next((number for number in scores if outputs[number].name == "logits"), scores[0])].values.shape
    return len(shape) in (2, 3) and shape[-1] == words != width


@dataclass
class Tally:
    metric: Metric
    comparison: Comparison
    sums: Sums = field(default_factory=Sums)

    def add(self, expected: list[Expected], actual: Mapping[int, Array]) -> None:
        self.comparison.add(expected, actual)
        self.add_to_metric(expected, actual)

    def add_to_metric(self, expected: list[Expected], actual: Mapping[int, Array]) -> None:
        """Leave the decibels as they are."""
        if self.metric.sums_of is None:
            return
        outputs = self.comparison.outputs
        numbers = _numbers_for(self.metric, outputs)
        names = [outputs[number].name for number in numbers]
        wanted = Outputs([expected[number].values for number in numbers], names)
        given = Outputs([actual[number] for number in numbers], names)
        if self.metric.takes != "all" and any(a.shape != b.shape for a, b in zip(wanted, given, strict=True)):
            raise ExportError(f"{self.metric.name} cannot compare outputs whose shapes differ. {_NOT_FOR_THIS}")
        with np.errstate(all="ignore"):
            self.sums = Sums(*map(add, self.sums, self.metric.sums_of(wanted, given)))

    @property
    def perfect(self) -> float:
        return EXACT_DB if self.metric.sums_of is None else self.sums.perfect / max(self.sums.rows, 1)

    @property
    def score(self) -> Score:
        ratio = self.comparison.ratio
        if self.metric.sums_of is None:
            return Score(decibels(ratio), ratio, decibels(ratio))
        rows = max(self.sums.rows, 1)
        if math.isinf(ratio) or not math.isfinite(self.sums.loss):
            return Score(math.nan, math.inf, decibels(ratio))
        return Score(self.sums.value / rows, self.sums.loss / rows, decibels(ratio))


def new_tally(metric: Metric, outputs: list[Output]) -> Tally:
    return Tally(metric, Comparison(outputs))
