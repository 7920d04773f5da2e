"""Picks the weight among a layer's constant operands."""

from __future__ import annotations

from netron_export.graph.desc import NodeDesc
from netron_export.graph.dtypes import INDEX_TYPES
from netron_export.ops.record import Op
from netron_export.quantization.chains import Operands
from netron_export.quantization.quantizers import declared_group_size
from netron_export.quantization.scheme import Status


def weight_status(node: NodeDesc, op: Op, operands: Operands) -> Status | None:
    """Return the status that its weight gives a layer, or ``None`` if it has none."""
    ports = [port for port in node.inputs if port.port_id in operands and port.port_id in op.weights]
    candidates = [operands[port.port_id] for port in ports if len(port.shape) > 1 or not op.looks_up]
    weight = max(candidates, key=lambda stored: stored.count, default=None)
    if weight is None or (not weight.bits and (weight.precision in INDEX_TYPES or weight.precision == "boolean")):
        return None
    if weight.bits and "block_size" in node.attrs:  # a layer that decompresses its weight itself
        weight = weight.copy()
        weight.group_size, weight.symmetric = declared_group_size(node, ()), "3" not in operands
    return weight.status()
