"""The colours of statuses, changes, partitions and QDQ clusters, the same in every viewer."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from netron_export.display.metrics import Metric, Scale, metric_of, scale_of
from netron_export.display.totals import Totals, group_totals
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, walk
from netron_export.graph.groups import Kind, kind_of
from netron_export.graph.numbers import whole_number

CLUSTER = "#f3ecc8"
MIXED = "#d9d9d9"
# After Okabe and Ito's palette, which the colour-blind can tell apart; light enough for black text.
CHANGES = {"added": "#6cc0ef", "removed": "#ec8450", "changed": "#f0e442"}
_STATUSES = {
    "float": "#f0ad2e",
    "unknown": "#e8703a",
    "W8A8": "#3dbf9b",
    "W8": "#7cc7f2",
    "W6": "#b3d9a1",
    "W5": "#c9b8ea",
    "W4": "#d58fb8",
    "W3": "#c9a27a",
    "W2": "#e58a8a",
    "FP8": "#6b9be0",
}
_WITHOUT_WEIGHTS = "#f3eb7a"
_OTHER_STATUS = "#b8b8b8"
_PARTITIONS = ("#dcebfa", "#fae3dc", "#e1f5df", "#efe1f7", "#dff3f3", "#f7e1ec")


def status_colour(status: str) -> str:
    """A width that is not listed has the colour of its weights' width: ``W4A8`` that of ``W4``."""
    if status.startswith("A"):
        return _WITHOUT_WEIGHTS
    widths = status.partition(" ")[0]
    return _STATUSES.get(widths) or _STATUSES.get(widths.partition("A")[0], _OTHER_STATUS)


def known_status_colour(text: str) -> str | None:
    """Return the colour of a text if that is a status."""
    return status_colour(text) if re.fullmatch(r"float|unknown|(?:W\d+|FP8|A\d+)(?:A\d+)?(?: g\d+)?", text) else None


class Share(NamedTuple):
    """A colour with its meaning, and how much of a box has it."""

    meaning: str
    colour: str
    fraction: float = 1.0


def _colours_of_kinds(nodes: Iterable[NodeDesc]) -> dict[Path, Share]:
    shares: dict[Path, Share] = {}
    for path, backend in {(node.group, node.notes.get(notes.BACKEND)): None for node in nodes}:
        for depth, name in enumerate(path, 1):
            if kind_of(name) is Kind.PARTITION:
                colour = _PARTITIONS[whole_number(name.rpartition(" ")[2]) % len(_PARTITIONS)]
                shares[path[:depth]] = Share(f"{name}: {backend}" if backend else name, colour)
            elif kind_of(name) is Kind.CLUSTER:
                shares[path[:depth]] = Share("QDQ cluster", CLUSTER)
    return shares


def _sums(metric: Metric, level: list[NodeDesc]) -> list[float]:
    """Return what each group shows, and each layer that has bodies."""
    shown = [totals for path, totals in group_totals(level).items() if path]
    sums = []
    for node in level:
        if node.bodies:
            shown.append(Totals(inner for body in node.bodies.values() for inner in body.nodes))
        for body in node.bodies.values():
            sums += _sums(metric, body.nodes)
    return sums + [sum(totals.numbers[metric]) for totals in shown if metric in totals.numbers]


def _scale_for(metric: Metric | None, top: list[NodeDesc], nodes: list[NodeDesc]) -> Scale | None:
    if metric is None:
        return None
    numbers = [number for number in map(metric.of, nodes) if number is not None]
    if metric.adds_up:
        numbers += _sums(metric, top)
    return scale_of(metric, numbers) if numbers else None


class Palette:
    """The colours of one picture. In a diff only the changes have one, and where there are numbers only those.

    It remembers what it gave, for the legend."""

    def __init__(self, graph: GraphDesc, nodes: Iterable[NodeDesc] | None = None) -> None:
        """``nodes`` replace the graph's own, where bodies were made into groups."""
        everything = list(walk(graph) if nodes is None else nodes)
        self.is_diff = notes.OF_A_DIFF in graph.view or any(notes.CHANGE in node.notes for node in everything)
        self.metric = None if self.is_diff else metric_of(everything)
        self._scale = _scale_for(self.metric, graph.nodes if nodes is None else everything, everything)
        self._kinds = _colours_of_kinds(everything)
        self._used: dict[str, str] = {}

    def _share(self, meaning: str, fraction: float = 1.0) -> Share:
        colour = self._used[meaning] = CHANGES.get(meaning, MIXED) if self.is_diff else status_colour(meaning)
        return Share(meaning, colour, fraction)

    def layer(self, node: NodeDesc) -> Share | None:
        if scale := self._scale:
            number = scale.metric.of(node)
            return None if number is None else Share(scale.metric.text(number, " "), scale.colour(number))
        meaning = node.notes.get(notes.CHANGE if self.is_diff else notes.STATUS)
        return None if meaning is None else self._share(meaning)

    def group(self, totals: Totals) -> list[Share]:
        """Return what a group holds, by its number of layers. With numbers, the one that it shows colours it."""
        if scale := self._scale:
            numbers = totals.numbers.get(scale.metric)
            if not numbers:
                return []
            return [Share(totals.number_text(scale.metric, " "), scale.colour(scale.metric.of_group(numbers)))]
        counts = totals.changes if self.is_diff else totals.statuses or totals.activations
        return [self._share(meaning, counts[meaning] / sum(counts.values())) for meaning in sorted(counts)]

    def kind(self, path: Path) -> Share | None:
        """Return the colour of a partition or a QDQ cluster."""
        if self._scale:
            return None
        if share := self._kinds.get(path):
            self._used[share.meaning] = share.colour
        return share

    def legend(self) -> list[tuple[str, str]]:
        return self._scale.legend() if self._scale else sorted(self._used.items())
