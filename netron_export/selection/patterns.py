"""Finds the layers that a user means by a name, a module or a pattern."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache

from netron_export.display.text import clipped
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, walk
from netron_export.graph.topology import Topology
from netron_export.grouping.modes import group_nodes, module_paths
from netron_export.grouping.modules import Placement

_SEPARATORS = re.compile(r"[./\[\]]+")
_COMPARED_NAMES = 5000


def _dotted(text: str) -> str:
    """``layers[3]/mlp`` and ``layers.3.mlp`` are the same. The outer dots let a pattern match whole parts only."""
    return "." + _SEPARATORS.sub(".", text).strip(".") + "."


@cache
def _index_of(segment: str, parent: str) -> str:
    return segment.removeprefix(parent) if segment.startswith(f"{parent}[") else segment


def path_text(path: Path) -> str:
    """Return a group's path as a module's name: ``("layers", "layers[3]", "mlp")`` is ``layers.3.mlp``."""
    parts = [_index_of(segment, parent) for parent, segment in zip(("\0", *path), path, strict=False)]
    return _dotted(".".join(parts)).strip(".")


def _matcher(pattern: str) -> Callable[[str], bool]:
    pieces = [re.compile(re.escape(piece).replace(r"\?", ".")) for piece in _dotted(pattern).split("*")]

    def matches(text: str) -> bool:
        # Piece by piece, since one regular expression with many stars may backtrack without end.
        dotted, start = _dotted(text), 0
        for piece in pieces:
            if not (match := piece.search(dotted, start)):
                return False
            start = match.end()
        return True

    return matches


def _own_names(node: NodeDesc) -> Iterator[str]:
    yield node.name
    for body in node.bodies.values():
        yield from (inner.name for inner in walk(body))


def _trees(graph: GraphDesc, topology: Topology) -> Iterator[list[Path]]:
    """Yield the ways to group the graph, the cheapest and most literal first."""
    placement = Placement(topology)
    placement.place_the_rest()
    yield placement.paths
    yield [node.group for node in graph.nodes]
    yield module_paths(topology)
    yield [node.group for node in group_nodes(graph, "partitions").nodes]


def _no_match(pattern: str, names: set[str]) -> ExportError:
    from difflib import get_close_matches

    # People type the end of a long name, so compare ends of as many parts as the pattern has.
    parts = _dotted(pattern).count(".") - 1
    ends: dict[str, str] = {}
    for name in sorted(names, key=lambda name: (len(name), name)):
        ends.setdefault(".".join(_dotted(name).strip(".").split(".")[-parts:])[-200:], name)
    nearest = get_close_matches(_dotted(pattern).strip(".")[-200:], list(ends)[:_COMPARED_NAMES], 3, 0)
    offer = ", ".join(clipped(ends[end], 150) for end in nearest)
    return ExportError(
        f"nothing matches {pattern!r}. " + (f"The nearest names are: {offer}" if offer else "The graph is empty.")
    )


def matching(graph: GraphDesc, topology: Topology, pattern: str) -> list[int]:
    """Return the positions of the nodes that a pattern means.

    The first of these that matches anything counts: a whole name; a module or group; parts of names; the name
    of a folded weight or a type; a regular expression for the whole name, as in ``nncf.IgnoredScope``.
    """
    if not isinstance(pattern, str) or not pattern:
        raise ExportError(f"{pattern!r} is not a pattern. Give a layer's name or a module, such as 'layers.3'.")
    nodes, matches = graph.nodes, _matcher(pattern)
    exact = [at for at, node in enumerate(nodes) if node.name == pattern]
    known = {node.name for node in nodes}
    for paths in _trees(graph, topology):
        texts = {path: path_text(path) for path in set(paths) if path}
        hits = {path for path, text in texts.items() if matches(text)}
        # A layer may have the name of its module, and then both are meant.
        if found := exact + [at for at, path in enumerate(paths) if path in hits and nodes[at].name != pattern]:
            return found
        known.update(path_text(path[:depth]) for path in texts for depth in range(1, len(path) + 1))
    tests: list[Callable[[NodeDesc], object]] = [
        lambda node: any(map(matches, _own_names(node))),
        lambda node: node.node_type == pattern or any(p.constant and matches(p.constant.name) for p in node.inputs),
    ]
    try:
        expression = re.compile(pattern)
        tests.append(lambda node: expression.fullmatch(node.name))
    except re.error:
        pass  # it need not be one
    for test in tests:
        if found := [at for at, node in enumerate(nodes) if test(node)]:
            return found
    raise _no_match(pattern, known)
