"""What a quantizer's attributes, types and operands say about it, such as whether it is dynamic."""

from __future__ import annotations

import math
from collections.abc import Sequence

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import Dim, NodeDesc
from netron_export.graph.dtypes import elements, narrow_width
from netron_export.graph.numbers import whole_number
from netron_export.graph.topology import Topology
from netron_export.ops.record import Op, Role

_FIXED_WIDTHS = {"FakeConvert": 8, "DynamicQuantizeLinear": 8, "BipolarQuant": 1}
_MEASURING = "DynamicQuantizeLinear", "DynamicQuantize", "quantize_per_tensor_dynamic"
_LONGEST_DETOUR = 8
_LARGEST_MEASUREMENT = 64  # operations between a tensor and its scale


def quantizer_bits(node: NodeDesc) -> int:
    """Return the width that a quantizer rounds to, or 0 if the source does not record it."""
    attrs = node.attrs
    if notes.BITS in node.notes:
        return whole_number(node.notes[notes.BITS])
    if node.node_type in _FIXED_WIDTHS:
        return _FIXED_WIDTHS[node.node_type]
    steps = whole_number(attrs.get("levels")) - 1
    if steps < 1:
        steps = whole_number(attrs.get("quant_max")) - whole_number(attrs.get("quant_min"))
    if steps > 0:
        return steps.bit_length()
    ports = node.inputs if ops.op_of(node).role is Role.DEQUANTIZE else node.outputs
    return narrow_width(ports[0].precision) if ports else 0


def declared_group_size(node: NodeDesc, shape: Sequence[Dim]) -> int:
    """ONNX gives a number. torchao gives the block's shape, which for one scale per row is the whole row."""
    text = node.attrs.get("group_size") or node.attrs.get("block_size") or ""
    size = math.prod(whole_number(part) for part in text.split(",")[:8])
    is_whole_row = "," in text and size >= elements(shape[1:])
    return 0 if size < 2 or is_whole_row else size


def _forms_of_data(topology: Topology, at: int) -> set[int]:
    """Return the producer of a node's data, and those whose output was only moved on the way there."""
    forms = set()
    for _ in range(_LONGEST_DETOUR):
        producer = topology.operand(at)
        if producer is None:
            break
        forms.add(producer)
        if not ops.op_of(topology.nodes[producer]).only_moves:
            break
        at = producer
    return forms


def _scale_stems_from_data(topology: Topology, at: int) -> bool:
    scale = topology.operand(at, "1")
    if scale is None:
        return False
    data, ancestors = _forms_of_data(topology, at), [scale]
    for ancestor in ancestors:
        if ancestor in data:
            return True
        if len(ancestors) < _LARGEST_MEASUREMENT and topology.nodes[ancestor].node_type != "ShapeOf":
            ancestors += set(topology.producers[ancestor][:_LARGEST_MEASUREMENT]).difference(ancestors)
    return False


def measures_input(op: Op) -> bool:
    """Of a layer that computes on integers: whether it gets neither those nor its input's scale."""
    return not op.takes_integers and "1" not in op.ranges


def measures_range(topology: Topology, at: int) -> bool:
    """Return whether a quantizer measures its range in each run, as against one whose range was calibrated."""
    return topology.nodes[at].node_type in _MEASURING or _scale_stems_from_data(topology, at)


def rounds_by_measured_range(topology: Topology, cast: int) -> bool:
    """The same for a quantizer that is spelled out as arithmetic, and ends in this cast."""
    at = topology.operand(cast)
    for _ in range(_LONGEST_DETOUR):
        if at is None:
            break
        node = topology.nodes[at]
        if ops.op_of(node).role is Role.SCALE and len(node.inputs) == 2:
            data, scale = node.inputs
            is_gate = data.shape == scale.shape and elements(scale.shape) != 1
            return not is_gate and _scale_stems_from_data(topology, at)
        at = topology.operand(at)
    return False
