"""Notes the settings that operations are given as constant operands. No other constant is looked into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.dtypes import INDEX_TYPES, elements
from netron_export.graph.settings import HALVES, setting_text

NumbersOf = Callable[[NodeDesc], Sequence[float] | None]
"""Gives the numbers of a Const, if they are at hand."""
Operands = dict[str, dict[str, NodeDesc]]
"""The producers of operands, by the ids of their consumer and its port."""

# A narrow integer may be a zero point, as the value of a quantized Pad is.
_FLOATS = frozenset({"f32", "f64", *HALVES})
_READ_TYPES = _FLOATS | INDEX_TYPES | {"boolean"}
_PASS_ON = frozenset({"Convert", "ConvertLike", "CastLike", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
_LONGEST_WAY = 4


class _Level(NamedTuple):
    """One graph. ``handed_in`` has the constants among the operands of the node that runs it."""

    operands: Operands
    handed_in: dict[str, NodeDesc]

    def constant(self, node: NodeDesc, port_id: str) -> NodeDesc | None:
        """Return the Const whose numbers arrive at a port."""
        for _ in range(_LONGEST_WAY):
            producer = self.operands.get(node.node_id, {}).get(port_id)
            if producer is None or producer.node_type == ops.CONST:
                return producer
            if producer.node_type == ops.INPUT:
                changes = notes.BACK_EDGE_FROM in producer.notes or notes.SLICING in producer.notes
                return None if changes else self.handed_in.get(producer.notes.get(notes.OUTER_INPUT, ""))
            if producer.node_type not in _PASS_ON or _drops_fractions(producer):
                return None
            node, port_id = producer, "0"
        return None


def _drops_fractions(node: NodeDesc) -> bool:
    takes_floats = any(port.precision in _FLOATS for port in node.inputs[:1])
    return takes_floats and any(port.precision not in _FLOATS for port in node.outputs)


def _operands(graph: GraphDesc, readers: list[NodeDesc]) -> Operands:
    nodes = {node.node_id: node for node in graph.nodes}
    operands: Operands = {}
    wanted = {node.node_id for node in readers}
    # Backwards, since edges are nearly always in the order of their consumers. Then one round finds all.
    for _ in range(_LONGEST_WAY):
        for edge in reversed(graph.edges):
            if edge.to_node in wanted:
                producer = nodes[edge.from_node]
                operands.setdefault(edge.to_node, {})[edge.to_port] = producer
                if producer.node_type in _PASS_ON:
                    wanted.add(producer.node_id)
        if len(operands) == len(wanted):
            break
    return operands


def _note_operands(node: NodeDesc, level: _Level, numbers_of: NumbersOf) -> None:
    op = ops.op_of(node)
    for port_id, name in op.settings.items():
        constant = level.constant(node, port_id)
        if constant is None or len(constant.outputs) != 1:
            continue
        port = constant.outputs[0]
        count = elements(port.shape)
        if port.precision not in _READ_TYPES or not 0 < count <= (1 if op.may_learn else ops.MAX_SHOWN_VALUES):
            continue
        if port.precision in INDEX_TYPES and port_id in op.steering:
            continue
        if numbers := numbers_of(constant):
            node.notes[name] = setting_text(numbers, port.precision, count == 1, op.may_learn)


def note_settings(graph: GraphDesc, numbers_of: NumbersOf, handed_in: dict[str, NodeDesc] | None = None) -> None:
    readers = [node for node in graph.nodes if node.bodies or node.node_type in ops.WITH_SETTINGS]
    if not readers:
        return
    level = _Level(_operands(graph, readers), handed_in or {})
    for node in readers:
        _note_operands(node, level, numbers_of)
        constants = {}
        for port in node.inputs if node.bodies else ():
            if constant := level.constant(node, port.port_id):
                constants[port.port_id] = constant
        for body in node.bodies.values():
            note_settings(body, numbers_of, constants)
