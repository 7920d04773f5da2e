"""Adds to a graph from a file of format version 1 what that version did not record."""

from __future__ import annotations

import re

from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, Path, walk
from netron_export.graph.groups import Group, Kind

_MADE_NAMES = {
    Kind.PARTITION: re.compile(r"partition [0-9]+"),
    Kind.RANGE: re.compile(r"(?s).*\[[0-9]+-[0-9]+\]"),
    Kind.BLOCK: re.compile(r"(?:block|branch|part|region)\[[0-9]+\]"),
    Kind.PLUMBING: re.compile(r"shapes and masks"),
}


def restore_group_kinds(graph: GraphDesc, mode: str) -> None:
    """The file has only the mode and the names, which format 1 made in these ways."""
    if mode == "function":
        return
    nodes = list(walk(graph))
    has_clusters = mode in ("qdq", "partitions") or any(
        notes.BACKEND in n.notes or notes.PARTITION in n.notes for n in nodes
    )
    # A cluster is named after its operation.
    clusters = {n.group for n in nodes if has_clusters and n.group[-1:] in ((n.name,), (n.notes.get(notes.CLUSTER),))}

    def known(path: Path) -> Group:
        made = next((kind for kind, pattern in _MADE_NAMES.items() if pattern.fullmatch(path[-1])), Kind.MODULE)
        return Group(path[-1], Kind.CLUSTER if path in clusters else made)

    paths = {path: tuple(known(path[: at + 1]) for at in range(len(path))) for path in {node.group for node in nodes}}
    for node in nodes:
        node.group = paths[node.group]
