"""Whether the range that quantizes a layer's output cuts off negative numbers, as the zero points tell.

ONNX Runtime's quantizer removes a Relu, and leaves its work to the range. A symmetric range does not do that work.
"""

from __future__ import annotations

import re

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, OutputRange, source_type
from netron_export.graph.dtypes import elements, width
from netron_export.graph.topology import Topology
from netron_export.readers.settings import NumbersOf

_ZERO_POINT_OF_OUTPUT = {
    "QuantizeLinear": "2",
    "QGemm": "8",
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), "7"),
}
_INTEGERS = "i4", "u4", "i8", "u8", "i16", "u16"
# The layer before a Relu that was removed gives the tensor that the Relu gave, under the same name.
_TENSOR_OF_A_RELU = re.compile(r"(^|[/_.;])(?<!leaky_)relu([_:.]?([0-9]|out(put)?|quantized))*$", re.IGNORECASE)


def _range_of(topology: Topology, at: int, numbers_of: NumbersOf) -> OutputRange | None:
    """Return that of the integers which a node gives, if its zero point is at hand."""
    port_id = _ZERO_POINT_OF_OUTPUT.get(source_type(topology.nodes[at]))
    producer = topology.operand(at, port_id) if port_id else None
    if producer is None or topology.nodes[producer].node_type != ops.CONST:
        return None
    port = topology.nodes[producer].outputs[0]
    if port.precision not in _INTEGERS or elements(port.shape) != 1:
        return None
    if not (numbers := numbers_of(topology.nodes[producer])):
        return None
    half = 1 << (width(port.precision) - 1)
    steps_below_zero = numbers[0] + (half if port.precision.startswith("i") else 0)
    if steps_below_zero == 0:
        return OutputRange.FROM_ZERO
    return OutputRange.SYMMETRIC if steps_below_zero in (half - 1, half) else OutputRange.AROUND_ZERO


def _stands_for_relu(node: NodeDesc) -> bool:
    is_activation = "relu" in node.node_type.lower() or node.node_type in ("Clamp", "Max")
    is_layer = not (is_activation or node.node_type in ops.NOT_OPERATIONS or ops.op_of(node).is_quantizer)
    return is_layer and bool(_TENSOR_OF_A_RELU.search(node.outputs[0].name))


def note_output_ranges(graph: GraphDesc, numbers_of: NumbersOf) -> None:
    """Only a Relu's fate becomes a note, and so enters an export. Any other range follows from the calibration."""
    for node in graph.nodes:
        for body in node.bodies.values():
            note_output_ranges(body, numbers_of)
    if not any(source_type(node) in _ZERO_POINT_OF_OUTPUT for node in graph.nodes):
        return
    topology = Topology(graph)
    ranges = [_range_of(topology, at, numbers_of) for at in range(len(graph.nodes))]
    # One zero point may lie in the middle by chance.
    known = list(filter(None, ranges))
    is_symmetric = len(known) > 1 and set(known) == {OutputRange.SYMMETRIC}
    for at, node in enumerate(graph.nodes):
        found = {ranges[at]}
        if not ranges[at]:
            readers = topology.consumers[at]
            found = {ranges[reader] if ops.op_of(graph.nodes[reader]).is_quantizer else None for reader in readers}
        if len(node.outputs) != 1 or len(found) != 1 or (own := found.pop()) is None:
            continue
        node.output_range = OutputRange.AROUND_ZERO if own is OutputRange.SYMMETRIC and not is_symmetric else own
        if _stands_for_relu(node):
            node.notes[notes.RELU] = own.fate_of_relu
