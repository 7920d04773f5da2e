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
        if self.unit == "%":
            return f"{number:.0f}%" if number >= 10 else f"{number:.1f}%"
        if self.unit and space:
            return f"{number:,.0f} us"
        if self.unit:  # in a box's header, where room is short
            return f"{number:.0f}us" if number < 10_000 else f"{number / 1000:.0f}ms"
        return f"{number:.0f}" if 1000 <= abs(number) < 1e6 else f"{number:.3g}"


USERS = Metric(notes.METRIC, "metric")
OWN_ERROR = Metric(notes.OWN_DB, "own signal to noise", "dB", lower_is_worse=True)
TIME = Metric(notes.TIME, "time", "us", adds_up=True)
SHARE = Metric(notes.SHARE, "share of the KL divergence", "%", adds_up=True)
METRICS = USERS, OWN_ERROR, SHARE, TIME
"""A picture shows the first of these that it has."""


def metric_of(nodes: Iterable[NodeDesc]) -> Metric | None:
    keys = {key for node in nodes for key in node.notes}
    if notes.CHANGE in keys:
        return None
    for metric in METRICS:
        if metric.key in keys:
            return metric
    return None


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


def _spanned(metric: Metric, numbers: list[float]) -> list[float]:
    """A layer without any error would make all the others look alike."""
    if metric.unit == "dB":
        return [number for number in numbers if abs(number) < 150]
    if metric.unit:
        return [number for number in numbers if number]
    return numbers


def scale_of(metric: Metric, numbers: list[float]) -> Scale:
    spanned = _spanned(metric, numbers) or numbers
    low, high, steps = min(spanned), max(spanned), len(_COLOURS)
    if metric.unit not in ("dB", "%") and low > 0 and high / low > _WIDE_RANGE:
        bounds = [low * math.pow(high / low, step / steps) for step in range(steps)]
    else:
        bounds = [low + (high - low) * step / steps for step in range(steps)]
    if metric is TIME:  # whole microseconds, as the legend gives them
        bounds = [math.floor(bound) for bound in bounds]
    return Scale(metric, [*bounds, high])


class Scale(NamedTuple):
    """Five steps from the best number of a picture to its worst."""

    metric: Metric
    bounds: list[float]

    def _colour(self, step: int) -> str:
        return _COLOURS[-1 - step] if self.metric.lower_is_worse else _COLOURS[step]

    def colour(self, number: float) -> str:
        return self._colour(sum(1 for bound in self.bounds[1:-1] if number > bound))

    def legend(self) -> list[tuple[str, str]]:
        """The worst comes first."""
        texts = [self.metric.text(bound, " ") for bound in self.bounds]
        steps = []
        for step in range(len(_COLOURS)):
            if self.bounds[step] < self.bounds[step + 1]:
                steps.append((f"{texts[step]} to {texts[step + 1]}", self._colour(step)))
            elif step == 0:  # only the first step holds its lower bound
                steps.append((texts[0], self._colour(0)))
        return steps if self.metric.lower_is_worse else steps[::-1]
