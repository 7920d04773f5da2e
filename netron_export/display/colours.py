"""The colours of statuses, changes, partitions and QDQ clusters, the same in every viewer."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from netron_export.display.totals import Totals
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc, Path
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
    "W4": "#d58fb8",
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


class Share(NamedTuple):
    meaning: str
    colour: str
    fraction: float


def shares(totals: Totals, is_diff: bool) -> list[Share]:
    """Return what a group holds, by its number of layers. In a diff only the changes count."""
    counts = totals.changes if is_diff else totals.statuses or totals.activations
    whole = sum(counts.values())
    return [
        Share(meaning, CHANGES.get(meaning, MIXED) if is_diff else status_colour(meaning), counts[meaning] / whole)
        for meaning in sorted(counts)
    ]


def known_status_colour(text: str) -> str | None:
    """Return the colour of a text if that is a status."""
    return status_colour(text) if re.fullmatch(r"float|unknown|(?:W\d+|FP8|A\d+)(?:A\d+)?(?: g\d+)?", text) else None


def node_colour(node: NodeDesc, is_diff: bool) -> tuple[str, str] | None:
    """Return what the node's colour means, and the colour. In a diff only the changes have one."""
    meaning = node.notes.get(notes.CHANGE if is_diff else notes.STATUS)
    if meaning is None:
        return None
    return meaning, CHANGES.get(meaning, MIXED) if is_diff else status_colour(meaning)


def group_colours(nodes: Iterable[NodeDesc]) -> dict[Path, tuple[str, str]]:
    """Return the meaning and colour of each group that is a partition or a QDQ cluster."""
    found: dict[Path, tuple[str, str]] = {}
    for node in nodes:
        for depth, name in enumerate(node.group, 1):
            if kind_of(name) is Kind.PARTITION:
                backend, number = node.notes.get(notes.BACKEND), whole_number(name.rpartition(" ")[2])
                meaning = f"{name}: {backend}" if backend else name
                found[node.group[:depth]] = meaning, _PARTITIONS[number % len(_PARTITIONS)]
            elif kind_of(name) is Kind.CLUSTER:
                found[node.group[:depth]] = "QDQ cluster", CLUSTER
    return found
