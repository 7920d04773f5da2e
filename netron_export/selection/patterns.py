"""Finds the layers that a user means by a name, a module, a status or a pattern."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property

from netron_export import ops
from netron_export.display import labels
from netron_export.errors import ExportError, NoMatchError
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, walk
from netron_export.graph.groups import Kind, kind_of
from netron_export.graph.scopes import PLUMBING, module_path
from netron_export.graph.topology import Topology
from netron_export.grouping.modes import group_nodes, module_paths
from netron_export.grouping.modules import Placement
from netron_export.selection import float_model, syntax
from netron_export.support.text import clipped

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
    given = list(patterns) if isinstance(patterns, list | tuple) and patterns else [patterns]
    for pattern in given:
        if not isinstance(pattern, str) or not pattern:
            raise ExportError(f"{pattern!r} is not a pattern. Give a layer's name or a module, such as 'layers.3'.")
    return [str(pattern) for pattern in given]


def _noted_module(node: NodeDesc) -> Path:
    """A quantizer belongs to the layers that it serves, whichever module it was made in."""
    return () if ops.op_of(node).is_quantizer else module_path(node.notes.get(notes.MODULE, ""))


class Finder:
    """The nodes of a graph and of its bodies, in the order of ``walk``."""

    def __init__(self, graph: GraphDesc) -> None:
        self.graph = graph

    @cached_property
    def nodes(self) -> list[NodeDesc]:
        return list(walk(self.graph))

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
            # Among many delegate calls, too few nodes may have a module for a placement.
            return [path or _noted_module(node) for node, path in zip(graph.nodes, placement.paths, strict=True)]

        return list(self._paths(self.graph, placed))

    @cached_property
    def _module_names(self) -> dict[int, str]:
        """By the id of each node. What the source notes comes before what the neighbours suggest."""
        texts = {}
        for path in set(self.modules):
            texts[path] = path_text(tuple(group for group in path if group != PLUMBING))
        names = {}
        for node, path in zip(self.nodes, self.modules, strict=True):
            names[id(node)] = node.notes.get(notes.MODULE, texts[path])
        return names

    @cached_property
    def _labels(self) -> dict[int, str]:
        listed = labels.by_module(self.nodes, [self.module_of(node) for node in self.nodes])
        return dict(zip(map(id, self.nodes), listed, strict=True))

    def module_of(self, node: NodeDesc) -> str:
        return self._module_names[id(node)]

    def label_of(self, node: NodeDesc) -> str:
        """Return what a report calls one of the ``nodes``."""
        return self._labels[id(node)]

    def short_label_of(self, node: NodeDesc) -> str:
        """Where room is short, a name also loses what its converter put around the module."""
        label = self.label_of(node)
        return labels.module_name(node) if label == node.name and notes.MODULE not in node.notes else label

    def _labelled(self, pattern: str, matches: syntax.Test) -> set[int]:
        """Return what a report's ``layers.{0-3}/add`` means, with or without the counters."""
        if "/" not in pattern and "{" not in pattern:
            return set()

        def is_meant(node: NodeDesc) -> bool:
            whole = f"{self.module_of(node)}/{node.name}"
            label = self.label_of(node)
            return label != node.name and any(map(matches, (whole, labels.without_counter(whole), label)))

        return self._where(is_meant)

    def _drawn_groups(self) -> Iterator[list[Path]]:
        """Yield the ways to group the graph, the cheapest and most literal first."""
        yield [node.group for node in self.nodes]
        yield list(self._paths(self.graph, lambda graph: module_paths(Topology(graph))))
        yield [node.group for node in walk(group_nodes(self.graph, "partitions"))]

    def _where(self, test: Callable[[NodeDesc], object]) -> set[int]:
        return {at for at, node in enumerate(self.nodes) if test(node)}

    def _named(self, test: syntax.Test) -> set[int]:
        return self._where(lambda node: any(map(test, float_model.names(node))))

    def _in_groups(self, paths: list[Path], matches: syntax.Test, has_clusters: bool = False) -> set[int]:
        hits = set()
        for path in set(paths):
            kept = tuple(group for group in path if has_clusters or kind_of(group) is not Kind.CLUSTER)
            if kept and matches(path_text(kept)):
                hits.add(path)
        return {at for at, path in enumerate(paths) if path in hits}

    def _candidates(self, pattern: str) -> Iterator[set[int]]:
        """Yield what each kind of pattern but a type would mean. ``docs/viewing.md`` gives the order.

        What the model itself says comes before the groups that we draw, since those change with its quantizers.
        """
        exact = self._named(lambda name: name == pattern)
        if not syntax.dotted(pattern).strip("."):
            yield exact
            return
        matches = syntax.parts_test(pattern)
        if "/" not in pattern:
            exact |= self._where(lambda node: self.module_of(node) == pattern == self.label_of(node))
        elif not exact:
            yield self._where(lambda node: self.label_of(node) == pattern)
        # A layer may have the name of its module, and then both are meant.
        yield exact | self._in_groups(self.modules, matches)
        if syntax.is_status(pattern):
            yield self._where(lambda node: syntax.has_status(node, pattern))
            return
        own_groups = [tuple(group for group in node.group if kind_of(group) is Kind.OWN) for node in self.nodes]
        yield self._in_groups(own_groups, matches)
        yield self._named(matches) | self._labelled(pattern, matches)
        yield self._where(lambda node: any(map(matches, float_model.weight_names(node))))
        if "/" in pattern:
            yield self._where(lambda node: self.short_label_of(node) == pattern)
        if self._of_type(pattern):
            return
        trees = []
        for paths in self._drawn_groups():
            trees.append(paths)
            yield self._in_groups(paths, matches)
        if expression := syntax.expression_test(pattern):
            yield self._named(expression)
        for paths in trees:
            yield self._in_groups(paths, matches, has_clusters=True)

    def _of_type(self, word: str) -> set[int]:
        return self._where(lambda node: float_model.has_type(node, word))

    def _first_kind(self, pattern: str) -> set[int]:
        """A kind that matches only what a quantizer inserted must not hide one that matches the model's layers."""
        inserted: set[int] = set()
        for positions in self._candidates(pattern):
            if any(float_model.is_original(self.nodes[at]) for at in positions):
                return positions
            inserted = inserted or positions
            if any(pattern in (self.nodes[at].name, self.label_of(self.nodes[at])) for at in positions):
                break
        return inserted

    def _no_match(self, pattern: str) -> NoMatchError:
        from difflib import get_close_matches

        if syntax.is_status(pattern):
            statuses = ", ".join(sorted({node.status.text for node in self.nodes if node.status})) or "none"
            return NoMatchError(f"nothing matches {pattern!r}. The statuses in this model are: {statuses}")
        names = {node.name for node in self.nodes}
        for path in set(self.modules):
            for depth in range(1, len(path) + 1):
                names.add(path_text(path[:depth]))
        # People type the end of a long name, so compare ends of as many parts as the pattern has.
        parts = syntax.dotted(pattern).count(".") - 1
        ends: dict[str, str] = {}
        for name in sorted(names, key=lambda name: (len(name), name)):
            ends.setdefault(".".join(syntax.dotted(name).strip(".").split(".")[-parts:])[-200:], name)
        nearest = get_close_matches(syntax.dotted(pattern).strip(".")[-200:], list(ends)[:_COMPARED_NAMES], 3, 0)
        if offer := ", ".join(clipped(ends[end], 150) for end in nearest):
            return NoMatchError(f"nothing matches {pattern!r}. The nearest names are: {offer}")
        return NoMatchError(f"nothing matches {pattern!r}. The graph is empty.")

    def _find_one(self, pattern: str, names_first: bool) -> set[int]:
        positions = self._first_kind(pattern)
        if not (positions and names_first and pattern.islower()):
            positions |= self._of_type(pattern)
        if positions:
            return positions
        if len(parts := syntax.listed(pattern)) > 1:
            return self.find(parts, names_first)
        raise self._no_match(pattern)

    def find(self, patterns: Patterns, names_first: bool = False) -> set[int]:
        """Return the positions in ``nodes`` that any of the patterns means. Each must mean something.

        PyTorch has ``linear`` as a type, a module and a layer's name. With ``names_first`` it is the type only if it
        is no name: an exception to a rule must not reach further than its author thought.
        """
        positions: set[int] = set()
        for pattern in each_of(patterns):
            positions |= self._find_one(pattern, names_first)
        return positions

    def find_on_top(self, patterns: Patterns, names_first: bool = False) -> set[int]:
        """Return positions in the graph itself. A match inside a body means the node that runs it."""
        owners = []
        for at, node in enumerate(self.graph.nodes):
            for _ in walk(GraphDesc([node], [])):
                owners.append(at)
        return {owners[at] for at in self.find(patterns, names_first)}
