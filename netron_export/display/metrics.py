"""A number for each layer, apart from its status: an error, a time, or the user's own."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, clone, rebuilt
from netron_export.graph.numbers import real_number


class Metric(NamedTuple):
    key: str
    """Of the note that holds it."""
    title: str
    unit: str = ""
    lower_is_worse: bool = False
    adds_up: bool = False
    """A group shows its sum, and not its worst."""

    def of(self, node: NodeDesc) -> float | None:
        return real_number(node.notes.get(self.key))

    def worst(self, numbers: Iterable[float]) -> float:
        return min(numbers) if self.lower_is_worse else max(numbers)

    def of_group(self, numbers: Iterable[float]) -> float:
        return sum(numbers) if self.adds_up else self.worst(numbers)

    def text(self, number: float, space: str = "") -> str:
        if self.unit == "dB":
            return f"{number:.1f}{space}dB"
        if self.unit:
            return f"{number:.0f}{space}us" if number < 10_000 else f"{number / 1000:.0f}{space}ms"
        return f"{number:.0f}" if 1000 <= abs(number) < 1e6 else f"{number:.3g}"


USERS = Metric(notes.METRIC, "metric")
OWN_ERROR = Metric(notes.OWN_DB, "own signal to noise", "dB", lower_is_worse=True)
TIME = Metric(notes.TIME, "time", "us", adds_up=True)
METRICS = USERS, OWN_ERROR, TIME
"""A picture shows the first of these that it has."""


def metric_of(nodes: Iterable[NodeDesc]) -> Metric | None:
    keys = {key for node in nodes for key in node.notes}
    return None if notes.CHANGE in keys else next((metric for metric in METRICS if metric.key in keys), None)


def with_numbers(graph: GraphDesc, metric: Metric, numbers: Mapping[int, float]) -> GraphDesc:
    """``numbers`` are by the ``id`` of each node."""
    nodes = graph.nodes.copy()
    for at, node in enumerate(graph.nodes):
        if id(node) in numbers or node.bodies:
            nodes[at] = clone(node)
            nodes[at].bodies = {label: with_numbers(body, metric, numbers) for label, body in node.bodies.items()}
        if id(node) in numbers:
            nodes[at].notes = {**node.notes, metric.key: f"{numbers[id(node)]:.6g}"}
    return rebuilt(graph, nodes)


# From harmless to worst, ever darker, so that the order shows without hues too.
_COLOURS = "#fff7dc", "#fee391", "#fdbb4f", "#f98d3c", "#ec6242"
_WIDE_RANGE = 50  # the ratio of the largest number to the smallest above which the steps are factors


class Scale:
    """Five steps from the best number of a picture to its worst."""

    def __init__(self, metric: Metric, numbers: list[float]) -> None:
        self.metric, steps = metric, len(_COLOURS)
        # A layer without any error would make all the others look alike.
        spanned = (
            [number for number in numbers if abs(number) < 150]
            if metric.unit == "dB"
            else [n for n in numbers if n or not metric.unit]
        )
        low, high = min(spanned or numbers), max(spanned or numbers)
        if metric.unit != "dB" and low > 0 and high / low > _WIDE_RANGE:
            self.bounds = [low * math.pow(high / low, step / steps) for step in range(steps + 1)]
        else:
            self.bounds = [low + (high - low) * step / steps for step in range(steps + 1)]

    def _colour(self, step: int) -> str:
        return _COLOURS[-1 - step] if self.metric.lower_is_worse else _COLOURS[step]

    def colour(self, number: float) -> str:
        return self._colour(sum(1 for bound in self.bounds[1:-1] if number > bound))

    def legend(self) -> list[tuple[str, str]]:
        """The worst comes first."""
        texts = [self.metric.text(bound, " ") for bound in self.bounds]
        steps = [(f"{texts[step]} to {texts[step + 1]}", self._colour(step)) for step in range(len(_COLOURS))]
        if self.bounds[0] == self.bounds[-1]:
            return [(texts[0], self._colour(0))]
        return steps if self.metric.lower_is_worse else steps[::-1]
