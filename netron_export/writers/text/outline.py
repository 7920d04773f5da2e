"""The module outline, in which layers that repeat are said once."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby

from netron_export import ops
from netron_export.display import labels
from netron_export.display.metrics import METRICS, OWN_ERROR, USERS
from netron_export.display.repeats import collapse
from netron_export.display.totals import Totals
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, PortDesc
from netron_export.graph.dtypes import elements, type_text
from netron_export.graph.groups import Kind, kind_of
from netron_export.graph.numbers import whole_number
from netron_export.graph.topology import Topology
from netron_export.support.text import counted, visible
from netron_export.writers.text.terminal import BOLD, CYAN, DIM, Style

_JUST_AFTER = 2.0**-24
# Layers share a line only if all on it is equal.
_SHOWN_NOTES = notes.STATUS, notes.CHANGE, notes.CHANGE_DETAIL, notes.BACKEND, *[metric.key for metric in METRICS]
_DIGITS = re.compile(r"\d+")


class _Entry:
    """A line of the outline: a node, a group or a body."""

    def __init__(self, name: str, node: NodeDesc | None = None) -> None:
        self.name, self.node = name, node
        self.children: list[_Entry] = []
        self.totals = Totals()
        self.result: PortDesc | None = None
        self.place = 0.0
        self.is_main = False  # whether it leads to the model's main output
        self.likeness = 0

    def finish(self) -> None:
        """Sort a group's content in the order of the data, and add it up. Its result is the last on the main way."""
        for child in self.children:
            if child.node is None:
                child.finish()
                self.totals.merge(child.totals)
            else:
                self.totals.add(child.node)
        self.children.sort(key=lambda child: child.place)
        main = [child for child in self.children if child.is_main]
        results = [child.result for child in main or self.children if child.result]
        self.is_main, self.place = bool(main), max((child.place for child in main or self.children), default=0)
        self.result = max(reversed(results), key=lambda port: bool(port.shape), default=None)
        self.likeness = hash((_DIGITS.sub("", self.name), *[child.likeness for child in self.children]))


def _places(topology: Topology) -> tuple[list[float], set[int]]:
    """Return each node's place in the flow to the deepest output, and the nodes of that flow.

    What leads elsewhere, as to a cache, comes right after what it reads.
    """
    nodes, producers = topology.nodes, topology.producers
    depths = [0] * len(nodes)
    for at in topology.order:
        depths[at] = 1 + max([depths[producer] for producer in producers[at]], default=0)
    results = ops.output_positions(nodes)
    main = set(sorted(results, key=depths.__getitem__)[-1:])
    for at in reversed(topology.order):
        if at in main:
            main.update(producers[at])
    places = [0.0] * len(nodes)
    for place, at in enumerate(topology.order):
        is_aside = at not in main and any(producer in main or places[producer] % 1 for producer in producers[at])
        latest = max([places[producer] for producer in producers[at]], default=0)
        places[at] = latest + _JUST_AFTER if is_aside else place
    return places, main


def _node_entry(node: NodeDesc) -> _Entry:
    entry = _Entry(labels.shown_name(node), node)
    entry.result = node.outputs[0] if node.outputs else None
    entry.children = [_tree(label, body) for label, body in node.bodies.items()]
    entry.likeness = hash((
        node.node_type, _DIGITS.sub("", node.name), *map(node.notes.get, _SHOWN_NOTES),
        *[(port.precision, tuple(port.shape)) for port in (*node.inputs, *node.outputs)],
        *[body.likeness for body in entry.children],
    ))  # fmt: skip
    return entry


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

    places, main = _places(Topology(graph))
    for at, node in enumerate(graph.nodes):
        entry = _node_entry(node)
        entry.place, entry.is_main = -1 if node.node_type == ops.INPUT else places[at], at in main
        group(node.group).children.append(entry)
    groups[()].finish()
    return groups[()]


def _node_parts(node: NodeDesc, name: str, style: Style) -> list[str]:
    rows = [port for port in node.inputs if port.constant and port.constant.value is None]
    weights = ", ".join(type_text(port) for port in rows if elements(port.shape) > 1)
    extras = [f"with {weights}" if weights else "", node.notes.get(notes.BACKEND, "")]
    if notes.TIME in node.notes:
        extras.append(f"{whole_number(node.notes[notes.TIME]):,} us")
    extras += [metric.text(number, " ") for metric in (USERS, OWN_ERROR) if (number := metric.of(node)) is not None]
    return [*style.node(node), *map(visible, extras), style.coloured(name, DIM)]


def _group_parts(totals: Totals, result: PortDesc | None, name: str, style: Style) -> list[str]:
    sizes = [counted(totals.operations, "operation")]
    if totals.weights:
        sizes.append(counted(totals.parameters, "parameter"))
    if totals.changes:
        sizes.append(totals.attributes()[notes.CHANGE])
    sizes += [f"worst {totals.number_text(metric, ' ')}" for metric in (USERS, OWN_ERROR) if metric in totals.numbers]
    if totals.time:
        sizes.append(f"{totals.time:,} us")
    return [
        style.coloured(name, BOLD),
        style.status(totals.attributes().get(notes.STATUS, "")),
        style.coloured(type_text(result), CYAN) if result else "",
        style.coloured(", ".join([*sizes, *sorted(totals.backends)]), DIM),
    ]


def _line(entry: _Entry, name: str, style: Style) -> str:
    if entry.node is not None:
        parts = _node_parts(entry.node, name, style)
    else:
        parts = _group_parts(entry.totals, entry.result, name, style)
    return "  ".join(filter(None, parts))


def _lines(parent: _Entry, indent: str, depth: int | None, style: Style) -> Iterator[str]:
    runs = [list(run) for _, run in groupby(parent.children, lambda child: child.likeness)]
    for at, run in enumerate(runs, 1):
        name = run[0].name
        if len(run) > 1:
            name = (
                re.sub(r"\[\{([\d,-]+)\}\]", r"[\1]", collapse((entry.name for entry in run), exact=False)[0][0])
                + f" (x{len(run)})"
            )
        yield indent + (style.last if at == len(runs) else style.branch) + _line(run[0], name, style)
        if depth is None or depth > 1:
            yield from _lines(run[0], indent + ("   " if at == len(runs) else style.stem), depth and depth - 1, style)


def outline(graph: GraphDesc, depth: int | None, style: Style) -> Iterator[str]:
    root = _tree(graph.name, graph)
    root.result = None
    yield _line(root, graph.name, style)
    yield from _lines(root, "", depth, style)
