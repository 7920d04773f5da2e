"""Compares the statuses of a model and its lowered form.

Lowering rewrites operators, moves them into delegates and puts transposes between them. The layers with weights stay,
so only they are paired: by module, or in a file that has none by their size and their depth in the model.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Hashable, Mapping
from dataclasses import dataclass

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import EdgeDesc, GraphDesc, clone, output_index, source_type, walk
from netron_export.graph.file_format import format_version
from netron_export.graph.topology import Topology
from netron_export.matching.skeleton import skeleton_of
from netron_export.reports.diff.changes import Comparison
from netron_export.reports.diff.pair import Change, Pair
from netron_export.selection.delegation import has_closed_delegate, is_lowered
from netron_export.selection.layers import Layer, distinct_weights, parameters_of, with_status

# A back end stores scales in its own type and layout, so the other parts of a scheme change as a matter of course.
_KEPT_BY_LOWERING = frozenset(
    {notes.STATUS, notes.ACTIVATION_BITS, notes.INPUT_RANGE, notes.NUMBER_FORMAT, notes.SYMMETRIC, notes.PER_TENSOR}
)
_HIDDEN = "unknown (no readable delegate has it)"


@dataclass(eq=False)
class _Placed:
    layer: Layer
    position: int
    before: _Placed | None
    """The deepest of the layers that feed it."""
    depth: int

    @property
    def module(self) -> str:
        return self.layer.node.notes.get(notes.MODULE, "")

    @property
    def size(self) -> int:
        return parameters_of(self.layer.weights)

    @property
    def status(self) -> str:
        return self.layer.status.text


_Behind = Mapping[str, _Placed | None]
"""The deepest layer behind each of a node's inputs by its id, or behind each of its outputs by its position."""


def _depth(placed: _Placed | None) -> int:
    return placed.depth if placed else 0


def _place(graph: GraphDesc, handed: _Behind, layers: Mapping[int, Layer], placed: list[_Placed]) -> _Behind:
    """Append the layers of a graph and its bodies to ``placed``. ``layers`` has them by the id of their node."""
    topology = Topology(graph)
    deepest: dict[int, _Placed | None] = {}
    from_bodies: dict[int, dict[str, _Placed | None]] = {}
    returned: dict[str, _Placed | None] = {}
    for at in topology.order:
        node, arriving = graph.nodes[at], {}
        for edge, producer in zip(topology.incoming[at], topology.producers[at], strict=True):
            output = str(output_index(graph.nodes[producer], edge.from_port))
            arriving[edge.to_port] = from_bodies.get(producer, {}).get(output, deepest.get(producer))
        deepest[at] = max(arriving.values(), key=_depth, default=handed.get(node.notes.get(notes.OUTER_INPUT, "")))
        if id(node) in layers:
            placed.append(_Placed(layers[id(node)], len(placed), deepest[at], _depth(deepest[at]) + 1))
            deepest[at] = placed[-1]
        for body in node.bodies.values():
            from_bodies.setdefault(at, {}).update(_place(body, arriving, layers, placed))
        if notes.OUTER_OUTPUT in node.notes:
            returned.update(dict.fromkeys(node.notes[notes.OUTER_OUTPUT].split(","), deepest[at]))
    return returned


def _layers_of(graph: GraphDesc) -> list[_Placed]:
    layers = {}
    for layer in with_status(graph):
        if layer.status.weights and layer.node.node_type != ops.DELEGATE:
            layers[id(layer.node)] = layer
    placed: list[_Placed] = []
    _place(graph, {}, layers, placed)
    return placed


# From the strictest to the loosest. A layer whose key is `None` waits for the next.
_KEYS: tuple[Callable[[_Placed], Hashable], ...] = (
    lambda one: (one.module, one.size) if one.module else None,
    lambda one: one.module or None,
    lambda one: (one.depth, one.size, one.status),
    lambda one: (one.depth, one.size),
    lambda one: (one.size, one.status),
    lambda one: one.size,
)


def _paired(old: list[_Placed], new: list[_Placed]) -> dict[int, int]:
    forth: dict[int, int] = {}
    for key in _KEYS:
        taken = set(forth.values())
        waiting: dict[Hashable, deque[_Placed]] = {}
        for one in sorted(new, key=_depth):
            if one.position not in taken and key(one) is not None:
                waiting.setdefault(key(one), deque()).append(one)
        for one in sorted(old, key=_depth):
            if one.position not in forth and waiting.get(key(one)):
                forth[one.position] = waiting[key(one)].popleft().position
    return forth


def _contents(placed: list[_Placed]) -> set[tuple[str, str, int]]:
    """Return the name, the status and the size of each module whose layers have one status."""
    by_module: dict[str, list[Layer]] = {}
    for one in placed:
        by_module.setdefault(one.module, []).append(one.layer)
    contents = set()
    for module, layers in by_module.items():
        if module and len({layer.status.text for layer in layers}) == 1:
            contents.add((module, layers[0].status.text, parameters_of(distinct_weights(layers))))
    return contents


def _flat_graph(whole: GraphDesc, placed: list[_Placed], twins: Mapping[int, _Placed]) -> GraphDesc:
    """Return the layers alone. One that has no module takes its twin's."""
    graph = GraphDesc([], [], name=whole.name)
    for one in placed:
        node = clone(one.layer.node)
        node.node_id, node.group, node.bodies = str(one.position), (), {}
        if not one.module and one.position in twins and twins[one.position].module:
            node.notes = {**node.notes, notes.MODULE: twins[one.position].module}
        graph.nodes.append(node)
        data = [port for port in node.inputs if not port.constant]
        if one.before and data and (producer := graph.nodes[one.before.position]).outputs:
            graph.edges.append(EdgeDesc(producer.node_id, producer.outputs[0].port_id, node.node_id, data[0].port_id))
    return graph


def _settle_unpaired(comparison: Comparison, old: list[_Placed], new: list[_Placed]) -> None:
    """Lowering may take one layer apart into many, as it does an LSTM. Its module then still holds the same."""
    intact = {module for module, _, _ in _contents(old) & _contents(new)}
    paired = set(comparison.forth.values())
    comparison.removed = [at for at, one in enumerate(old) if at not in comparison.forth and one.module not in intact]
    comparison.added = [at for at, one in enumerate(new) if at not in paired and one.module not in intact]


def _mark_hidden(comparison: Comparison, before: GraphDesc, after: GraphDesc) -> None:
    """A layer that may be inside a delegate which does not unfold was neither added nor removed."""
    if has_closed_delegate(before):
        for at in comparison.added:
            comparison.changed[at] = [Change(notes.STATUS, _HIDDEN, comparison.new.nodes[at].notes[notes.STATUS])]
        comparison.added = []
    if has_closed_delegate(after):
        nodes = comparison.new.nodes.copy()
        for at in comparison.removed:
            node = clone(comparison.old.nodes[at])
            node.node_id = str(len(nodes))
            comparison.changed[len(nodes)] = [Change(notes.STATUS, node.notes[notes.STATUS], _HIDDEN)]
            nodes.append(node)
        comparison.new = skeleton_of(GraphDesc(nodes, comparison.new.graph.edges, name=after.name))
        comparison.removed = []


def operators(graph: GraphDesc) -> list[str]:
    return sorted(source_type(node) for node in walk(graph))


def is_across_lowering(before: GraphDesc, after: GraphDesc) -> bool:
    """Two programs that were lowered alike can be compared operation by operation, which tells more."""
    return (is_lowered(before) or is_lowered(after)) and operators(before) != operators(after)


def compare_statuses(before: GraphDesc, after: GraphDesc, compared: Container[str] = _KEPT_BY_LOWERING) -> Comparison:
    """Pair the layers with weights, and list the changes whose names are in ``compared``."""
    old, new = _layers_of(before), _layers_of(after)
    forth = _paired(old, new)
    old_graph = _flat_graph(before, old, {at: new[twin] for at, twin in forth.items()})
    new_graph = _flat_graph(after, new, {twin: old[at] for at, twin in forth.items()})
    version = min(format_version(before), format_version(after))
    comparison = Comparison(skeleton_of(old_graph), skeleton_of(new_graph), version)
    comparison.forth, comparison.is_of_layers_alone = forth, True
    for at, twin in sorted(forth.items()):
        pair = Pair(old_graph.nodes[at], new_graph.nodes[twin], version)
        if changes := [change for change in pair.own_changes({}, {}) if change.what in compared]:
            comparison.changed[twin] = changes
    _settle_unpaired(comparison, old, new)
    _mark_hidden(comparison, before, after)
    return comparison
