"""Gives a layer the status of its weight."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from netron_export import ops
from netron_export.graph.desc import Dim, NodeDesc, PortDesc
from netron_export.graph.dtypes import INDEX_TYPES, elements, is_float, narrow_width, width
from netron_export.ops.record import Op
from netron_export.quantization.scheme import CODEBOOK, INT, UNKNOWN_STATUS, Scheme, Status, format_of
from netron_export.quantization.stored import Operands, Stored, is_matrix

_FLOAT_TYPE = re.compile(r"b?f(?:16|32|64)|complex")
_FIXED_TABLE = re.compile(r"(?:cos|sin)_cache|inv_freq|freqs_c|causal_mask")


def _unpack(stored: Stored, node: NodeDesc, op: Op, port: PortDesc) -> None:
    if op.packing is None:
        return
    packing = op.packing(node, port)
    if packing is None or not narrow_width(packing.stored_as):
        stored.opaque = True
        return
    stored.precision, stored.shape, stored.count = packing.stored_as, packing.shape, elements(packing.shape)
    stored.learn(
        bits=narrow_width(packing.stored_as),
        stored_as=packing.stored_as,
        number_format=format_of(packing.stored_as),
        group_size=packing.group_size,
        origin=node.node_type if packing.stored_as != port.precision else stored.scheme.origin,
    )


def _group_size(shape: Sequence[Dim], scale_shape: Sequence[Dim]) -> int:
    """A scale with one row for each of the weight's, and several columns, has one for each group."""
    if len(shape) == 2 <= len(scale_shape) and shape[0] == scale_shape[0] and elements(scale_shape[1:]) > 1:
        return elements(shape[1:]) // elements(scale_shape[1:])
    return 0


def _apply_own_scales(weights: list[tuple[PortDesc, Stored]], node: NodeDesc, op: Op, operands: Operands) -> None:
    """Describe the weights of a layer that decompresses them itself."""
    present = [port for port in node.inputs if port.port_id in operands and port.shape != (0,)]
    scales = [port for port in present if port.port_id in op.scales]
    zero_points = [operands[port.port_id] for port in present if port.port_id in op.zero_points]
    if not scales and not zero_points:
        return
    for port, stored in weights:
        stored.is_scaled = True
        stored.learn(symmetric=zero_points[0].constant.zero if zero_points else True)
        if scales:
            group_size = stored.scheme.group_size or _group_size(stored.shape or port.shape, scales[0].shape)
            scale = operands[scales[0].port_id]
            stored.learn(scale_type=scale.precision, per_tensor=scale.count == 1, group_size=group_size)
    _, first = weights[0]
    first.overhead = first.overhead or sum(
        other.size for other in (*[operands[p.port_id] for p in scales], *zero_points)
    )


def as_used(node: NodeDesc, op: Op, operands: Operands) -> Operands:
    """Return a layer's constant operands as it understands them: unpacked, with their scales, and the bias."""
    used = dict(operands)
    ports = [port for port in node.inputs if port.port_id in operands]
    weights = [
        (p, operands[p.port_id].copy())
        for p in ports
        if p.port_id in op.weights and (operands[p.port_id].bits or op.packing)
    ]
    for port, stored in weights:
        _unpack(stored, node, op, port)
        used[port.port_id] = stored
    if weights:
        _apply_own_scales(weights, node, op, operands)
    for port in ports:
        if port.port_id in op.bias and op.takes_integers and port.precision in INDEX_TYPES:
            bias = used[port.port_id] = operands[port.port_id].copy()
            bias.learn(bits=width(port.precision))
    return used


def _status_of(weight: Stored, op: Op) -> Status:
    scheme = weight.scheme
    if weight.opaque or not (scheme.bits or _FLOAT_TYPE.match(weight.precision)):
        return UNKNOWN_STATUS
    if not scheme.bits:
        return Status(Scheme(origin=scheme.origin))
    lacks_scale = not (weight.is_scaled or weight.constant.scheme or op.takes_integers or op.scales or weight.overhead)
    if lacks_scale and scheme.number_format in (INT, CODEBOOK):
        scheme = replace(scheme, formula=scheme.formula or "no scale")
    return Status(scheme, weight.constant.input_bits, weight.assumed)


def _gives_floats(node: NodeDesc) -> bool:
    return any(is_float(port.precision) for port in node.outputs[:1])


def _is_weight(port: PortDesc, stored: Stored, node: NodeDesc, op: Op) -> bool:
    if op.looks_up and (len(stored.shape or port.shape) < 2 or _FIXED_TABLE.search(stored.constant.name)):
        return False
    if stored.holds_indices and not stored.opaque:
        # Integers that a layer turns into floats are packed weights, not a table of indices.
        return _gives_floats(node) and stored.precision == "i32" and is_matrix(port.shape)
    return True


def weight_of(node: NodeDesc, op: Op, operands: Operands) -> tuple[Stored, Status] | None:
    """Return a layer's weight and the status that it gives, or ``None`` if it has none."""
    ports = [port for port in node.inputs if port.port_id in operands and port.port_id in op.weights]
    weights = [operands[p.port_id] for p in ports if _is_weight(p, operands[p.port_id], node, op)]
    if not weights:
        return None
    weight = max(weights, key=lambda stored: stored.count)
    # One status cannot tell of several weights in different widths.
    is_mixed = isinstance(op.weights, frozenset) and len({stored.bits for stored in weights}) > 1
    return weight, UNKNOWN_STATUS if is_mixed else _status_of(weight, op)


def holds_unread_weight(node: NodeDesc, op: Op, operands: Operands) -> bool:
    """Whether an operator that we do not know holds a matrix, or a row of bytes with scales beside it."""
    if op is not ops.UNKNOWN or node.bodies:
        return False
    held = [(port, operands[port.port_id]) for port in node.inputs if port.port_id in operands]
    if any(stored.opaque and stored.count != 1 for _, stored in held):
        return True
    if any(is_matrix(port.shape) and stored.precision not in ("i64", "boolean", "string") for port, stored in held):
        return True
    has_scales = any(_FLOAT_TYPE.match(stored.precision) for _, stored in held)
    return has_scales and _gives_floats(node) and any(stored.bits and stored.count > 1 for _, stored in held)
