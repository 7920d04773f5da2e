"""Tells a quantizer that measures its range in each run from one whose range was calibrated."""

from __future__ import annotations

from netron_export import ops
from netron_export.graph.dtypes import elements
from netron_export.graph.topology import Topology
from netron_export.ops.record import Op, Role

_MEASURING = "DynamicQuantizeLinear", "DynamicQuantize", "quantize_per_tensor_dynamic"
_LONGEST_DETOUR = 8
_LARGEST_MEASUREMENT = 64  # operations between a tensor and its scale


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
