"""Gives a layer the status of its weight."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from netron_export import ops
from netron_export.graph.desc import Dim, NodeDesc, PortDesc
from netron_export.graph.dtypes import INDEX_TYPES, elements, is_float, narrow_width, width
from netron_export.graph.scheme import CODEBOOK, INT, NO_AXES, UNKNOWN_STATUS, Scheme, Status, format_of
from netron_export.ops.record import Op
from netron_export.quantization.axes import axes_text, broadcast_spread, spread_along
from netron_export.quantization.quantizers import measures_input
from netron_export.quantization.stored import Operands, Stored, is_matrix

_FLOAT_TYPE = re.compile(r"b?f(?:16|32|64)|complex")
_CHANNEL_AXES = {"MatMul": -1, "Convolution": 0}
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


def _spread_own_scales(stored: Stored, port: PortDesc, op: Op, scale: PortDesc) -> None:
    """A flat list has a scale for each output channel."""
    if op.packing or port.port_id == "0":
        return
    if len(scale.shape) == len(port.shape):
        stored.scales = broadcast_spread(tuple(port.shape), tuple(scale.shape))
    elif len(scale.shape) == 1 and op.float_form in _CHANNEL_AXES and elements(scale.shape):
        stored.scales = spread_along(_CHANNEL_AXES[op.float_form], len(port.shape), elements(scale.shape))


def _apply_own_scales(weights: list[tuple[PortDesc, Stored]], node: NodeDesc, op: Op, operands: Operands) -> None:
    """Describe the weights of a layer that decompresses them itself."""
    scales: list[PortDesc] = []
    zero_points: list[Stored] = []
    shifts: list[PortDesc] = []
    for port in node.inputs:
        if port.port_id not in operands or port.shape == (0,):
            continue
        if port.port_id in op.scales:
            scales.append(port)
        if port.port_id in op.zero_points:
            zero_points.append(operands[port.port_id])
            shifts.append(port)
    if not scales and not zero_points:
        return
    for port, stored in weights:
        stored.is_scaled = True
        stored.learn(symmetric=zero_points[0].constant.zero if zero_points else True)
        if scales:
            group_size = stored.scheme.group_size or _group_size(stored.shape or port.shape, scales[0].shape)
            scale = operands[scales[0].port_id]
            stored.learn(scale_type=scale.precision, per_tensor=scale.count == 1, group_size=group_size)
        elif not op.scales:  # they are applied to its output, and there are as many as zero points
            stored.learn(per_tensor=zero_points[0].count == 1)
        _spread_own_scales(stored, port, op, (scales or shifts)[0])
    _, first = weights[0]
    if not first.overhead:
        first.overhead = sum(operands[port.port_id].size for port in scales)
        first.overhead += sum(zero_point.size for zero_point in zero_points)


def as_used(node: NodeDesc, op: Op, operands: Operands) -> Operands:
    """Return a layer's constant operands as it understands them: unpacked, with their scales, and the bias."""
    used = dict(operands)
    ports = [port for port in node.inputs if port.port_id in operands]
    weights = []
    for port in ports:
        if port.port_id in op.weights and (operands[port.port_id].bits or op.packing):
            weights.append((port, operands[port.port_id].copy()))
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


def _with_axes(weight: Stored, shape: Sequence[Dim]) -> Scheme:
    scales, zero_points = axes_text(weight.scales, shape), axes_text(weight.zero_points, shape)
    if not scales:
        return weight.scheme
    placed = weight.copy()
    placed.learn(
        scale_axes="" if scales == NO_AXES else scales, zero_point_axes="" if zero_points == scales else zero_points
    )
    return placed.scheme


def _status_of(weight: Stored, shape: Sequence[Dim], op: Op) -> Status:
    scheme = _with_axes(weight, shape)
    if weight.opaque or not (scheme.bits or _FLOAT_TYPE.match(weight.precision)):
        return UNKNOWN_STATUS
    if not scheme.bits:
        return Status(Scheme(origin=scheme.origin))
    lacks_scale = not (weight.is_scaled or weight.constant.scheme or op.takes_integers or op.scales or weight.overhead)
    if lacks_scale and scheme.number_format in (INT, CODEBOOK):
        scheme = replace(scheme, formula=scheme.formula or "no scale")
    input_bits = weight.constant.input_bits
    is_dynamic = bool(input_bits) and measures_input(op) and not weight.constant.has_input_scale
    return Status(scheme, input_bits, weight.assumed, is_dynamic=is_dynamic)


def _gives_floats(node: NodeDesc) -> bool:
    return bool(node.outputs) and is_float(node.outputs[0].precision)


def multiplies_integers(node: NodeDesc) -> bool:
    is_product = node.node_type in ("MatMul", "Convolution", "GroupConvolution")
    return is_product and all(port.precision == "i32" for port in (*node.inputs, *node.outputs))


def _is_weight(port: PortDesc, stored: Stored, node: NodeDesc, op: Op) -> bool:
    if op.looks_up and (len(stored.shape or port.shape) < 2 or _FIXED_TABLE.search(stored.constant.name)):
        return False
    if stored.holds_indices and not stored.opaque:
        # Integers that a layer turns into floats are packed weights, not a table of indices. So are those that
        # it multiplies with: OpenVINO widens the weights of ONNX's integer operators.
        return (
            (_gives_floats(node) or multiplies_integers(node)) and stored.precision == "i32" and is_matrix(port.shape)
        )
    return True


def weight_of(node: NodeDesc, op: Op, operands: Operands) -> tuple[Stored, Status] | None:
    """Return a layer's weight and the status that it gives, or ``None`` if it has none."""
    weights = []
    for port in node.inputs:
        stored = operands.get(port.port_id)
        if stored is not None and port.port_id in op.weights and _is_weight(port, stored, node, op):
            weights.append((stored, port.shape))
    if not weights:
        return None
    weight, shape = max(weights, key=lambda held: held[0].count)
    # One status cannot tell of several weights in different widths.
    is_mixed = isinstance(op.weights, frozenset) and len({stored.bits for stored, _ in weights}) > 1
    return weight, UNKNOWN_STATUS if is_mixed else _status_of(weight, shape, op)


def holds_unread_weight(node: NodeDesc, op: Op, operands: Operands) -> bool:
    """Whether an operator that we do not know holds a matrix, or a row of bytes with scales beside it."""
    if op is not ops.UNKNOWN or node.bodies:
        return False
    held = [(port, operands[port.port_id]) for port in node.inputs if port.port_id in operands]
    for port, stored in held:
        if stored.opaque and stored.count != 1:
            return True
        if is_matrix(port.shape) and stored.precision not in ("i64", "boolean", "string"):
            return True
    has_scales = any(_FLOAT_TYPE.match(stored.precision) for _, stored in held)
    return has_scales and _gives_floats(node) and any(stored.bits and stored.count > 1 for _, stored in held)
