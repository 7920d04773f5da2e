"""Finds the layers whose input is quantized too, and completes their status."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, clone, rebuilt, walk
from netron_export.graph.dtypes import narrow_width
from netron_export.graph.topology import Topology
from netron_export.ops.record import Op
from netron_export.quantization.quantizers import quantizer_bits
from netron_export.quantization.scheme import set_status

_UNRECORDED = -1  # quantized, to a width that the source does not say

Widths = Mapping[str, int]
"""For each input that has an edge, the width that its tensor was quantized to, or 0."""


def _output_bits(node: NodeDesc, op: Op, arriving: Widths, outer: Widths) -> int:
    if op.is_quantizer:
        return quantizer_bits(node) or arriving.get("0") or _UNRECORDED
    if op.joins:
        return max(arriving.values()) if arriving and all(arriving.values()) else 0
    if op.keeps_quantization:
        return arriving.get("0", 0)
    if node.node_type == ops.INPUT and notes.BACK_EDGE_FROM not in node.notes:
        return outer.get(node.notes.get(notes.OUTER_INPUT, ""), 0)
    return 0


def _input_bits(node: NodeDesc, op: Op, arriving: Widths) -> int:
    if op.quantizes_input:
        return 8
    for port in node.inputs:
        if port.port_id in arriving:
            # QOperator models and compiled kernels take the integers themselves.
            return arriving[port.port_id] or narrow_width(port.precision)
    return 0


def _with_input_status(node: NodeDesc, op: Op, arriving: Widths) -> NodeDesc:
    status = node.status
    if status is None or status.is_float or status.activation_bits or op.looks_up:
        return node
    if not (bits := _input_bits(node, op, arriving)):
        return node
    if bits == _UNRECORDED:
        bits, status = 8, replace(status, assumed=True)
    new = clone(node)
    set_status(new, replace(status, activation_bits=bits))
    return new


class _Flow:
    """The widths of one graph's tensors, from its inputs onwards."""

    def __init__(self, graph: GraphDesc, outer: Widths) -> None:
        self.graph, self.outer, self.topology = graph, outer, Topology(graph)
        self.leaving = [0] * len(graph.nodes)
        self.unscaled: set[int] = set()  # nodes whose output is quantized and not yet scaled back

    def _follow_spelled_dequantizer(self, at: int, node: NodeDesc) -> None:
        """OpenVINO spells an ONNX dequantizer as Convert, Subtract and Multiply."""
        first, kind = self.topology.producers[at][0], node.node_type
        narrow = narrow_width(node.inputs[0].precision)
        if kind == "Convert" and narrow and self.graph.nodes[first].node_type != ops.INPUT:
            self.leaving[at] = narrow
            self.unscaled.add(at)
        elif first in self.unscaled and kind in ("Convert", "Subtract", "Multiply"):
            self.leaving[at] = self.leaving[first]
            if kind != "Multiply":
                self.unscaled.add(at)

    def marked(self) -> GraphDesc:
        topology, nodes = self.topology, self.graph.nodes.copy()
        for at in topology.order:
            node, op = nodes[at], ops.op_of(nodes[at])
            links = zip(topology.incoming[at], topology.producers[at], strict=True)
            arriving = {edge.to_port: self.leaving[producer] for edge, producer in links}
            self.leaving[at] = _output_bits(node, op, arriving, self.outer)
            if arriving:
                self._follow_spelled_dequantizer(at, node)
            nodes[at] = _with_input_status(node, op, arriving)
            if node.bodies:
                nodes[at] = clone(nodes[at])
                nodes[at].bodies = {label: _Flow(body, arriving).marked() for label, body in node.bodies.items()}
        return rebuilt(self.graph, nodes)


def _may_quantize(node: NodeDesc) -> bool:
    op = ops.op_of(node)
    return bool(op.ranges or op.quantizes_input or (node.outputs and narrow_width(node.outputs[0].precision)))


def mark_quantized_inputs(graph: GraphDesc) -> GraphDesc:
    """Turn ``W8`` into ``W8A8`` where a quantizer serves the layer. Takes a folded graph."""
    return _Flow(graph, {}).marked() if any(map(_may_quantize, walk(graph))) else graph
