"""The module outline, in which layers that repeat are said once."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby

from netron_export.display.repeats import collapse
from netron_export.display.text import counted, visible
from netron_export.display.totals import Totals
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, PortDesc
from netron_export.graph.dtypes import elements, type_text
from netron_export.graph.groups import Kind, kind_of
from netron_export.graph.topology import Topology
from netron_export.writers.text.terminal import BOLD, CYAN, DIM, Style

_DIGITS = re.compile(r"\d+")


class _Entry:
    """A line of the outline: a node, a group or a body."""

    def __init__(self, name: str, node: NodeDesc | None = None) -> None:
        self.name, self.node = name, node
        self.children: list[_Entry] = []
        self.totals = Totals() if node is None else None
        self.result: PortDesc | None = None
        self.place = 0
        self.likeness = 0

    def finish(self) -> None:
        """Sort a group's content by when it is done, and add it up."""
        for child in self.children:
            if child.node is None:
                child.finish()
        self.children.sort(key=lambda child: child.place)
        for child in self.children:
            self.place = child.place
            self.result = child.result if child.result and (child.result.shape or not self.result) else self.result
            if self.totals and child.node:
                self.totals.add(child.node)
            elif self.totals and child.totals:
                self.totals.merge(child.totals)
        self.likeness = hash((self.likeness, _DIGITS.sub("", self.name), *[child.likeness for child in self.children]))


def _tree(name: str, graph: GraphDesc) -> _Entry:
    groups: dict[Path, _Entry] = {(): _Entry(name)}

    def group(path: Path) -> _Entry:
        if path not in groups:
            groups[path] = group(path[:-1])
            # Ranges keep a picture small. Here they would only keep equal layers apart.
            if kind_of(path[-1]) is not Kind.RANGE:
                groups[path].children.append(_Entry(path[-1]))
                groups[path] = groups[path].children[-1]
        return groups[path]

    for place, at in enumerate(Topology(graph).order):
        node = graph.nodes[at]
        entry = _Entry(node.name, node)
        entry.likeness = hash((
            node.node_type, node.notes.get(notes.STATUS), node.notes.get(notes.CHANGE),
            *[(port.precision, tuple(port.shape)) for port in (*node.inputs, *node.outputs)],
        ))  # fmt: skip
        entry.children = [_tree(label, body) for label, body in node.bodies.items()]
        entry.likeness = hash((entry.likeness, _DIGITS.sub("", node.name), *[body.likeness for body in entry.children]))
        entry.place, entry.result = place, node.outputs[0] if node.outputs else None
        group(node.group).children.append(entry)
    groups[()].finish()
    return groups[()]


def _node_parts(node: NodeDesc, name: str, style: Style) -> list[str]:
    rows = [port for port in node.inputs if port.constant and port.constant.value is None]
    weights = ", ".join(type_text(port) for port in rows if elements(port.shape) > 1)
    extras = [f"with {weights}" if weights else "", node.notes.get(notes.BACKEND, "")]
    return [*style.node(node), *map(visible, extras), style.paint(name, DIM)]


def _group_parts(totals: Totals, result: PortDesc | None, name: str, style: Style) -> list[str]:
    sizes = [counted(totals.operations, "operation")]
    if totals.weights:
        sizes.append(counted(totals.parameters, "parameter"))
    if totals.time:
        sizes.append(f"{totals.time:,} us")
    return [
        style.paint(name, BOLD),
        style.status(totals.attributes().get(notes.STATUS, "")),
        style.paint(type_text(result), CYAN) if result else "",
        style.paint(", ".join([*sizes, *sorted(totals.backends)]), DIM),
    ]


def _line(entry: _Entry, name: str, style: Style) -> str:
    if entry.node is not None:
        parts = _node_parts(entry.node, name, style)
    else:
        parts = _group_parts(entry.totals or Totals(), entry.result, name, style)
    return "  ".join(filter(None, parts))


def _lines(parent: _Entry, indent: str, depth: int | None, style: Style) -> Iterator[str]:
    runs = [list(run) for _, run in groupby(parent.children, lambda child: child.likeness)]
    for at, run in enumerate(runs, 1):
        name = run[0].name
        if len(run) > 1:
            name = (
                re.sub(r"\[\{([\d,*-]+)\}\]", r"[\1]", collapse(entry.name for entry in run)[0][0]) + f" (x{len(run)})"
            )
        yield indent + (style.last if at == len(runs) else style.branch) + _line(run[0], name, style)
        if depth is None or depth > 1:
            yield from _lines(run[0], indent + ("   " if at == len(runs) else style.stem), depth and depth - 1, style)


def outline(graph: GraphDesc, depth: int | None, style: Style) -> Iterator[str]:
    root = _tree(graph.name, graph)
    root.result = None
    yield _line(root, graph.name, style)
    yield from _lines(root, "", depth, style)
