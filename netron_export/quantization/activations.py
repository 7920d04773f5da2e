"""Finds the operations whose input is quantized: it makes ``W8A8`` of ``W8``, and gives an Add its ``A8``."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import replace
from enum import Enum

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, clone, has_weights, rebuilt
from netron_export.graph.dtypes import INDEX_TYPES, narrow_width
from netron_export.graph.numbers import whole_number
from netron_export.graph.scheme import Status
from netron_export.graph.status_notes import set_status
from netron_export.graph.topology import Topology
from netron_export.ops import inserted
from netron_export.ops.record import Op, Role
from netron_export.quantization.quantizers import (
    measures_input,
    measures_range,
    quantizer_bits,
    rounds_by_measured_range,
)

_UNRECORDED = -1  # quantized, to a width that the source does not say
_READS_NO_NUMBERS = ops.NOT_OPERATIONS | {"ShapeOf", "Assign", "ReadValue", ops.DELEGATE}

Widths = Mapping[str, int]
"""For each input that has an edge and takes data, the width that its tensor was quantized to, or 0."""


class _Form(Enum):
    """What the numbers of a tensor are, where its width does not say enough."""

    UNSCALED = "quantized, and not yet scaled back"
    WEIGHTS = "rows of a quantized table, which are weights and no activations"


def computes(node: NodeDesc, op: Op) -> bool:
    """Whether quantizing an operation's input is a fact about this operation, and not about one after it."""
    return not (op.only_moves or op.is_quantizer or node.node_type in _READS_NO_NUMBERS or node.bodies)


def _fed_width(node: NodeDesc, arriving: Widths) -> int:
    """Integer operators and compiled kernels take the integers themselves."""
    for port in node.inputs:
        if port.port_id in arriving and (arriving[port.port_id] or port.precision not in INDEX_TYPES):
            return arriving[port.port_id] or narrow_width(port.precision)
    return 0


def _input_bits(node: NodeDesc, op: Op, arriving: Widths) -> int:
    if op.quantizes_input:
        return 8
    if op.takes_integers:
        return _fed_width(node, arriving) or 8
    if has_weights(node):
        return _fed_width(node, arriving)
    if notes.KERNEL in node.notes:  # it holds masks as u8 too, so only a quantizer's or a layer's integers count
        return narrow_width(node.notes.get(notes.PRECISION, "")) and max(arriving.values(), default=0)
    return max(arriving.values(), key=abs, default=0)


def _integer_result(node: NodeDesc, op: Op) -> int:
    """Return the width of an integer operator's output. A kernel has the quantizer after it fused in."""
    is_quantizing_kernel = notes.KERNEL in node.notes and has_weights(node) and not op.looks_up
    if not node.outputs or not (op.gives_integers or op.takes_integers or is_quantizing_kernel):
        return 0
    return narrow_width(node.outputs[0].precision) or (8 if op.gives_integers else 0)


def _with_input_status(node: NodeDesc, op: Op, arriving: Widths, is_fed_dynamically: bool) -> NodeDesc:
    status = node.status or Status(None)
    if status.activation_bits or op.looks_up or (status.weights is not None and not status.weight_bits):
        return node
    if not (bits := _input_bits(node, op, arriving)):
        return node
    if status.weights is None and (not computes(node, op) or inserted.rescales(node)):
        return node
    if bits == _UNRECORDED:
        bits, status = 8, replace(status, assumed=True)
    new = clone(node)
    is_dynamic = measures_input(op) if op.quantizes_input else is_fed_dynamically
    set_status(new, replace(status, activation_bits=bits, is_dynamic=is_dynamic))
    return new


class _Flow:
    """The widths of one graph's tensors, from its inputs onwards."""

    def __init__(self, graph: GraphDesc, outer: Widths, outer_dynamic: Container[str] = ()) -> None:
        self.graph, self.outer, self.topology = graph, outer, Topology(graph)
        self.leaving = [0] * len(graph.nodes)
        self.forms: dict[int, _Form] = {}
        self.outer_dynamic = outer_dynamic
        self.dynamic: set[int] = set()  # the nodes whose output was quantized by a measured range

    def _arriving(self, at: int, op: Op) -> Widths:
        widths = {}
        for edge, producer in zip(self.topology.incoming[at], self.topology.producers[at], strict=True):
            if edge.to_port not in op.ranges and not self._is_range(producer, edge.from_port):
                widths[edge.to_port] = self.leaving[producer]
        return widths

    def _is_range(self, producer: int, port_id: str) -> bool:
        """A dynamic quantizer gives its scale and zero point after its data."""
        if not self.leaving[producer]:
            return False
        node = self.graph.nodes[producer]
        return ops.op_of(node).is_quantizer and port_id != node.outputs[0].port_id

    def _form_of_input(self, at: int) -> _Form | None:
        if not self.forms:
            return None
        producer = self.topology.operand(at)
        return None if producer is None else self.forms.get(producer)

    def _converted(self, at: int, node: NodeDesc, arriving: int) -> int:
        """A cast to a narrow type ends a quantizer that is spelled out, and one from it begins a dequantizer."""
        before, after = node.inputs[0].precision, node.outputs[0].precision
        is_rounding = narrow_width(after) and before.startswith(("f", "bf")) and not narrow_width(before)
        is_rounding = is_rounding and notes.KERNEL not in node.notes
        is_widening = arriving and (narrow_width(before) or self._form_of_input(at) is _Form.UNSCALED)
        if is_rounding or is_widening:
            self.forms[at] = _Form.UNSCALED
        return arriving or (narrow_width(after) if is_rounding else 0)

    def _continues_dequantizer(self, at: int, node: NodeDesc, op: Op) -> bool:
        """OpenVINO spells an ONNX dequantizer as Convert, Subtract and Multiply."""
        if op.role not in (Role.SHIFT, Role.SCALE) or self._form_of_input(at) is not _Form.UNSCALED:
            return False
        if op.role is Role.SHIFT:
            self.forms[at] = _Form.UNSCALED
        return True

    def _output_bits(self, at: int, node: NodeDesc, op: Op, arriving: Widths) -> int:
        first, form = arriving.get("0", 0), self._form_of_input(at)
        if op.is_quantizer:
            if op.role is Role.DEQUANTIZE and form is _Form.WEIGHTS:
                return 0
            own = quantizer_bits(node)
            if op.role is Role.DEQUANTIZE and own and first > 0:
                return min(own, first)
            return own or first or _UNRECORDED
        if bits := _integer_result(node, op):
            return bits
        if op.role is Role.CLIP and first and (notes.BITS in node.notes or narrow_width(node.inputs[0].precision)):
            return whole_number(node.notes.get(notes.BITS)) or first
        if node.node_type == "Convert" and "0" in arriving and node.outputs:
            return self._converted(at, node, first)
        return self._passed_on(at, node, op, arriving, form)

    def _passed_on(self, at: int, node: NodeDesc, op: Op, arriving: Widths, form: _Form | None) -> int:
        if op.joins:
            return max(arriving.values()) if arriving and all(arriving.values()) else 0
        if op.looks_up and node.status and node.status.weight_bits:
            self.forms[at] = _Form.WEIGHTS
        elif op.keeps_quantization:
            if form is not None:
                self.forms[at] = form
            return arriving.get("0", 0)
        elif node.node_type == ops.INPUT and notes.BACK_EDGE_FROM not in node.notes:
            return self.outer.get(node.notes.get(notes.OUTER_INPUT, ""), 0)
        return 0

    def _dynamic_inputs(self, at: int, arriving: Widths) -> set[str]:
        ports = set()
        if self.dynamic:
            for edge, producer in zip(self.topology.incoming[at], self.topology.producers[at], strict=True):
                if producer in self.dynamic and arriving.get(edge.to_port):
                    ports.add(edge.to_port)
        return ports

    def _gives_dynamic(self, at: int, node: NodeDesc, op: Op, is_fed_dynamically: bool) -> bool:
        """Of a node whose output is quantized."""
        if op.role in (Role.QUANTIZE, Role.FAKE_QUANTIZE):
            return measures_range(self.topology, at)
        if node.node_type == ops.INPUT:
            return node.notes.get(notes.OUTER_INPUT, "") in self.outer_dynamic
        if node.node_type == "Convert" and narrow_width(node.outputs[0].precision):
            return is_fed_dynamically or rounds_by_measured_range(self.topology, at)
        return is_fed_dynamically and not op.gives_integers

    def _step(self, at: int, node: NodeDesc) -> NodeDesc:
        op = ops.op_of(node)
        arriving = self._arriving(at, op)
        dynamic = self._dynamic_inputs(at, arriving)
        is_dequantizing = self._continues_dequantizer(at, node, op)
        self.leaving[at] = arriving.get("0", 0) if is_dequantizing else self._output_bits(at, node, op, arriving)
        if self.leaving[at] and self._gives_dynamic(at, node, op, bool(dynamic)):
            self.dynamic.add(at)
        if is_dequantizing:
            return node
        if node.bodies:
            node = clone(node)
            node.bodies = {label: _Flow(body, arriving, dynamic).marked() for label, body in node.bodies.items()}
        is_part_of_quantizer = op.role is Role.CLIP and self.leaving[at]
        return node if is_part_of_quantizer else _with_input_status(node, op, arriving, bool(dynamic))

    def marked(self) -> GraphDesc:
        nodes = self.graph.nodes.copy()
        for at in self.topology.order:
            nodes[at] = self._step(at, nodes[at])
        return rebuilt(self.graph, nodes)


def _may_quantize(graph: GraphDesc) -> bool:
    for node in graph.nodes:
        op = ops.op_of(node)
        if op.is_quantizer or op.takes_integers or op.quantizes_input or node.bodies:
            return True
        if node.outputs and narrow_width(node.outputs[0].precision):
            return True
    return False


def mark_quantized_inputs(graph: GraphDesc) -> GraphDesc:
    """Takes a folded graph."""
    return _Flow(graph, {}).marked() if _may_quantize(graph) else graph


def without_input_statuses(graph: GraphDesc) -> GraphDesc:
    nodes = [clone(node) for node in graph.nodes]
    for node in nodes:
        if node.status and node.status.activation_bits:
            set_status(node, replace(node.status, activation_bits=0, is_dynamic=False) if has_weights(node) else None)
        node.bodies = {label: without_input_statuses(body) for label, body in node.bodies.items()}
    return rebuilt(graph, nodes)
