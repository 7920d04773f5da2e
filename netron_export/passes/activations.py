"""Finds the layers whose input is quantized too, and completes their status."""

from __future__ import annotations

from collections.abc import Mapping

from netron_export.graph import notes, ops
from netron_export.graph.desc import GraphDesc, NodeDesc, clone, rebuilt, walk
from netron_export.graph.dtypes import narrow_width
from netron_export.graph.status import FLOAT, activation_notes, quantizer_bits, status_bits
from netron_export.graph.topology import Topology
from netron_export.passes.chains import ASSUMED_WIDTHS

_UNRECORDED = -1  # quantized, to a width that the source does not say
_JOINING = frozenset({"Concat", "stack"})


def _output_bits(node: NodeDesc, arriving: Mapping[str, int], outer: Mapping[str, int]) -> int:
    kind = node.node_type
    if kind in ops.QUANTIZERS:
        return quantizer_bits(node) or arriving.get("0") or _UNRECORDED
    if kind in _JOINING:
        return max(arriving.values()) if arriving and all(arriving.values()) else 0
    if kind in ops.TRANSPARENT:
        return arriving.get("0", 0)
    if kind == ops.INPUT and notes.BACK_EDGE_FROM not in node.notes:
        return outer.get(node.notes.get(notes.OUTER_INPUT, ""), 0)
    return 0


def _input_bits(node: NodeDesc, arriving: Mapping[str, int]) -> int:
    if node.node_type in ops.SELF_QUANTIZING:
        return 8
    for port in node.inputs:
        if port.port_id in arriving:
            # QOperator models and compiled kernels take the integers themselves.
            return arriving[port.port_id] or narrow_width(port.precision)
    return 0


def _mark(graph: GraphDesc, outer: Mapping[str, int]) -> GraphDesc:
    topology = Topology(graph)
    nodes = graph.nodes.copy()
    leaving = [0] * len(nodes)
    integers: set[int] = set()  # nodes whose output is quantized and not yet scaled back
    for at in topology.order:
        node = nodes[at]
        arriving = {e.to_port: leaving[p] for e, p in zip(topology.incoming[at], topology.producers[at], strict=True)}
        leaving[at] = _output_bits(node, arriving, outer)
        # OpenVINO spells an ONNX dequantizer as Convert, Subtract and Multiply.
        first = topology.producers[at][0] if arriving else at
        if (
            node.node_type == "Convert"
            and arriving
            and nodes[first].node_type != ops.INPUT
            and narrow_width(node.inputs[0].precision)
        ):
            leaving[at] = narrow_width(node.inputs[0].precision)
            integers.add(at)
        elif first in integers and node.node_type in ("Convert", "Subtract", "Multiply"):
            leaving[at] = leaving[first]
            integers.update([at] * (node.node_type != "Multiply"))
        status = node.notes.get(notes.STATUS, FLOAT)
        bits = _input_bits(node, arriving) if status != FLOAT and node.node_type not in ops.LOOKUPS else 0
        if bits and status_bits(node)[1] is None:
            node = nodes[at] = clone(node)
            node.notes = {**node.notes, **activation_notes(status, 8 if bits == _UNRECORDED else bits)}
            if bits == _UNRECORDED:
                node.notes[notes.ASSUMED] = ASSUMED_WIDTHS
        if node.bodies:
            node = nodes[at] = clone(node)
            node.bodies = {label: _mark(body, arriving) for label, body in node.bodies.items()}
    return rebuilt(graph, nodes)


def mark_quantized_inputs(graph: GraphDesc) -> GraphDesc:
    """Turn ``W8`` into ``W8A8`` where a quantizer serves the layer. Takes a folded graph."""
    for node in walk(graph):
        kind = node.node_type
        if (
            kind in ops.RANGE_PORTS
            or kind in ops.SELF_QUANTIZING
            or (node.outputs and narrow_width(node.outputs[0].precision))
        ):
            return _mark(graph, {})
    return graph
