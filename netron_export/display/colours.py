"""The colours of statuses, changes, partitions and QDQ clusters, the same in every viewer."""

from __future__ import annotations

import re
from collections.abc import Iterable

from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc, Path
from netron_export.graph.groups import Kind, kind_of
from netron_export.graph.numbers import whole_number

CLUSTER = "#f3ecc8"
MIXED = "#d9d9d9"
CHANGES = {"added": "#9fe0a8", "removed": "#f7a8a8", "changed": "#ffe27a"}

_STATUSES = {"float": "#ffcc8a", "W8A8": "#a8ddb5", "W8": "#a9cdf2", "W4": "#d0b8f0", "FP8": "#9fdfdb"}
_OTHER_STATUS = "#f2b8d5"
_PARTITIONS = ("#dcebfa", "#fae3dc", "#e1f5df", "#efe1f7", "#dff3f3", "#f7e1ec")


def status_colour(status: str) -> str:
    return _STATUSES.get(status.partition(" ")[0], _OTHER_STATUS)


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
