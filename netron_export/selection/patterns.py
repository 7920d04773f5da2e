"""Finds the layers that a user means by a name, a module, a status or a pattern."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property

from netron_export.display.text import clipped
from netron_export.errors import ExportError, NoMatchError
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, walk
from netron_export.graph.topology import Topology
from netron_export.grouping.modes import group_nodes, module_paths
from netron_export.grouping.modules import Placement
from netron_export.selection import syntax

Patterns = str | Sequence[str]

_COMPARED_NAMES = 5000


@cache
def _index_of(segment: str, parent: str) -> str:
    return segment.removeprefix(parent) if segment.startswith(f"{parent}[") else segment


def path_text(path: Path) -> str:
    """Return a group's path as a module's name: ``("layers", "layers[3]", "mlp")`` is ``layers.3.mlp``."""
    parts = [_index_of(segment, parent) for parent, segment in zip(("\0", *path), path, strict=False)]
    return syntax.dotted(".".join(parts)).strip(".")


def each_of(patterns: Patterns) -> list[str]:
    found = list(patterns) if isinstance(patterns, list | tuple) and patterns else [patterns]
    for pattern in found:
        if not isinstance(pattern, str) or not pattern:
            raise ExportError(f"{pattern!r} is not a pattern. Give a layer's name or a module, such as 'layers.3'.")
    return [str(pattern) for pattern in found]


class Finder:
    """The nodes of a graph and of its bodies, in the order of ``walk``."""

    def __init__(self, graph: GraphDesc) -> None:
        self.graph, self.nodes = graph, list(walk(graph))

    def _paths(self, graph: GraphDesc, paths_of: Callable[[GraphDesc], list[Path]], outer: Path = ()) -> Iterator[Path]:
        """A node in a body that has no module of its own is in that of the body's owner."""
        for node, path in zip(graph.nodes, paths_of(graph), strict=True):
            yield path or outer
            for body in node.bodies.values():
                yield from self._paths(body, paths_of, path or outer)

    @cached_property
    def modules(self) -> list[Path]:
        def placed(graph: GraphDesc) -> list[Path]:
            placement = Placement(Topology(graph))
            placement.place_the_rest()
            return placement.paths

        return list(self._paths(self.graph, placed))

    def _trees(self) -> Iterator[list[Path]]:
        """Yield the ways to group the graph, the cheapest and most literal first."""
        yield self.modules
        yield list(self._paths(self.graph, lambda graph: [node.group for node in graph.nodes]))
        yield list(self._paths(self.graph, lambda graph: module_paths(Topology(graph))))
        yield [node.group for node in walk(group_nodes(self.graph, "partitions"))]

    def _where(self, test: Callable[[NodeDesc], object]) -> set[int]:
        return {at for at, node in enumerate(self.nodes) if test(node)}

    def _candidates(self, pattern: str) -> Iterator[set[int]]:
        """Yield what each kind of pattern would mean. ``docs/viewing.md`` gives the order."""
        exact = self._where(lambda node: node.name == pattern)
        if not syntax.dotted(pattern).strip("."):
            yield exact
            return
        matches = syntax.parts_test(pattern)
        for paths in self._trees():
            hits = {path for path in set(paths) if path and matches(path_text(path))}
            # A layer may have the name of its module, and then both are meant.
            yield exact | {at for at, path in enumerate(paths) if path in hits}
            if syntax.is_status(pattern):
                yield self._where(lambda node: syntax.has_status(node, pattern))
                return
        yield self._where(lambda node: matches(node.name))
        yield self._where(
            lambda n: n.node_type == pattern or any(p.constant and matches(p.constant.name) for p in n.inputs)
        )
        if expression := syntax.expression_test(pattern):
            yield self._where(lambda node: expression(node.name))

    def _no_match(self, pattern: str) -> NoMatchError:
        from difflib import get_close_matches

        if syntax.is_status(pattern):
            statuses = ", ".join(sorted({node.status.text for node in self.nodes if node.status})) or "none"
            return NoMatchError(f"nothing matches {pattern!r}. The statuses in this model are: {statuses}")
        names = {node.name for node in self.nodes}
        names.update(path_text(path[:depth]) for path in set(self.modules) for depth in range(1, len(path) + 1))
        # People type the end of a long name, so compare ends of as many parts as the pattern has.
        parts = syntax.dotted(pattern).count(".") - 1
        ends: dict[str, str] = {}
        for name in sorted(names, key=lambda name: (len(name), name)):
            ends.setdefault(".".join(syntax.dotted(name).strip(".").split(".")[-parts:])[-200:], name)
        nearest = get_close_matches(syntax.dotted(pattern).strip(".")[-200:], list(ends)[:_COMPARED_NAMES], 3, 0)
        offer = ", ".join(clipped(ends[end], 150) for end in nearest)
        return NoMatchError(
            f"nothing matches {pattern!r}. " + (f"The nearest names are: {offer}" if offer else "The graph is empty.")
        )

    def _find_one(self, pattern: str) -> set[int]:
        if found := next(filter(None, self._candidates(pattern)), None):
            return found
        if len(parts := syntax.listed(pattern)) > 1:
            return self.find(parts)
        raise self._no_match(pattern)

    def find(self, patterns: Patterns) -> set[int]:
        """Return the positions in ``nodes`` that any of the patterns means. Each must mean something."""
        return set().union(*map(self._find_one, each_of(patterns)))

    def find_on_top(self, patterns: Patterns) -> set[int]:
        """Return positions in the graph itself. A match inside a body means the node that runs it."""
        owners = [at for at, node in enumerate(self.graph.nodes) for _ in walk(GraphDesc([node], []))]
        return {owners[at] for at in self.find(patterns)}
