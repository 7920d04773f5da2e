"""Notes the settings that operations are given as constant operands. No other constant is looked into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, GraphDesc, NodeDesc
from netron_export.graph.dtypes import INDEX_TYPES, elements, narrow_width
from netron_export.graph.settings import HALVES, setting_text
from netron_export.ops import inserted
from netron_export.ops.record import Role

NumbersOf = Callable[[NodeDesc], Sequence[float] | None]
"""Gives the numbers of a Const, if they are at hand."""
Operands = dict[str, dict[str, NodeDesc]]
"""The producers of operands, by the ids of their consumer and its port."""

# A narrow integer may be a zero point, as the value of a quantized Pad is.
_FLOATS = frozenset({"f32", "f64", *HALVES})
_READ_TYPES = _FLOATS | INDEX_TYPES | {"boolean"}
_PASS_ON = frozenset({"Convert", "ConvertLike", "CastLike", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
_LONGEST_WAY = 4
_ARITHMETIC = frozenset({"Add", "Subtract", "Multiply", "Divide"})
_ROUNDING = frozenset({"Round", "round"})
_FOLLOWED = _PASS_ON | {"Subtract"}

_text = lru_cache(maxsize=256)(setting_text)  # each block of a model repeats the same few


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

    def is_learned(self, node: NodeDesc, port_id: str) -> bool:
        """Whether an operand of arithmetic is a scale, a zero point or a bias. Those may look round by chance."""
        if inserted.rescales(node):
            return True
        other = self.operands[node.node_id].get("1" if port_id == "0" else "0")
        if other and node.node_type == "Add" and ops.op_of(other).weights and other.outputs:
            shape = other.outputs[0].shape
            return 1 in (shape[1:2] if "onvolution" in other.node_type else shape[-1:])
        is_shifted = False
        for _ in range(_LONGEST_WAY):
            if other is None or not other.outputs:
                break
            op, precision = ops.op_of(other), other.outputs[0].precision
            if other.node_type in _ROUNDING or (op.takes_integers and precision in INDEX_TYPES):
                return True
            if narrow_width(precision) and (op.is_quantizer or other.node_type in ("Convert", ops.CONST)):
                return True
            if other.node_type not in _FOLLOWED:
                return other.node_type == ops.CONST and not is_shifted  # the constant of `1 - mask` is no weight
            is_shifted |= other.node_type == "Subtract"
            other = self.operands.get(other.node_id, {}).get("0")
        return False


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
                if producer.node_type in _FOLLOWED:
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
        if op.role in (Role.SCALE, Role.SHIFT) and level.is_learned(node, port_id):
            continue
        if numbers := numbers_of(constant):
            node.notes[name] = _text(tuple(numbers), port.precision, count == 1, op.may_learn)


def _may_have_settings(node: NodeDesc) -> bool:
    """Most arithmetic of a large model is of whole tensors, which its ports show."""
    if node.node_type not in _ARITHMETIC:
        return True
    return any(port.shape.count(1) == len(port.shape) or port.shape == UNRANKED for port in node.inputs)


def _before_rounding(graph: GraphDesc) -> set[str]:
    """Return the ids of the two steps before each Round, in which a quantizer that is written out scales and shifts."""
    rounds = {node.node_id for node in graph.nodes if node.node_type in _ROUNDING}
    if not rounds:
        return set()
    last = {edge.from_node for edge in graph.edges if edge.to_node in rounds}
    shifts = last & {node.node_id for node in graph.nodes if node.node_type in ("Add", "Subtract")}
    return last | {edge.from_node for edge in graph.edges if edge.to_node in shifts}


def note_settings(graph: GraphDesc, numbers_of: NumbersOf, handed_in: dict[str, NodeDesc] | None = None) -> None:
    readers = [node for node in graph.nodes if node.bodies or node.node_type in ops.WITH_SETTINGS]
    readers = list(filter(_may_have_settings, readers))
    if not readers:
        return
    level = _Level(_operands(graph, readers), handed_in or {})
    quantizing = _before_rounding(graph)
    for node in readers:
        if node.node_type not in _ARITHMETIC or node.node_id not in quantizing:
            _note_operands(node, level, numbers_of)
        constants = {}
        for port in node.inputs if node.bodies else ():
            if constant := level.constant(node, port.port_id):
                constants[port.port_id] = constant
        for body in node.bodies.values():
            note_settings(body, numbers_of, constants)
