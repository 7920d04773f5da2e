"""Follows a stored tensor through the operations that decompress or fake-quantize it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import Dim, NodeDesc
from netron_export.graph.dtypes import INDEX_TYPES, elements, narrow_width, width
from netron_export.graph.numbers import whole_number
from netron_export.graph.scheme import CODEBOOK, INT, LOWERED, format_of
from netron_export.ops.record import Op, Role
from netron_export.quantization.axes import Spread, broadcast_spread, quantizer_spread, reshaped_spread
from netron_export.quantization.order import TRANSPOSES, permutation, transposed
from netron_export.quantization.quantizers import declared_group_size, quantizer_bits
from netron_export.quantization.stored import Operands, Stored, is_matrix

_TWO_SCALES = "two scales"


def _largest(operands: Operands) -> str:
    return max(operands, key=lambda port_id: (operands[port_id].count, operands[port_id].bits))


def _computed_from(stored: Stored) -> Stored:
    new = stored.copy()
    new.value = None
    return new


def _take_in(new: Stored, operands: Operands) -> None:
    """The other operands are its scales and zero points."""
    for other in operands.values():
        if other.constant.key != new.constant.key:
            new.overhead += other.size
            new.lookups += other.lookups


def _notice_unpacking(new: Stored, node: NodeDesc) -> None:
    """Bytes that give two or four numbers each held 4-bit or 2-bit numbers."""
    count = elements(node.outputs[0].shape)
    if new.bits == 8 and new.count and count in (2 * new.count, 4 * new.count):
        bits = 8 * new.count // count
        new.precision, new.count, new.assumed = f"u{bits}", count, False
        new.learn(bits=bits, stored_as=new.precision)


def _group_size(before: Sequence[Dim], axis: int, after: Sequence[Dim]) -> int:
    """Groups have an axis of their own, which a Reshape joins with the one that counts them."""
    if len(after) >= len(before) or axis >= len(before):
        return 0
    size, inner = elements(before[axis : axis + 1]), elements(before[axis + 1 :])
    sizes_from_the_end = {elements(after[start:]) for start in range(len(after) + 1)}
    stays_apart = {inner, inner * size} <= sizes_from_the_end and before[axis - 1] != 1
    return 0 if stays_apart else size


def _transposed(stored: Stored, node: NodeDesc, operands: Operands) -> Stored:
    axes = permutation(node, operands["1"].value if "1" in operands else None)
    new = stored.copy()
    new.order = transposed(stored.order, node.inputs[0].shape, axes)
    new.scales, new.zero_points = _permuted(stored.scales, axes), _permuted(stored.zero_points, axes)
    return new


def _permuted(spread: Spread, axes: list[int] | None) -> Spread:
    if axes is None or len(axes) != len(spread):
        return ()
    return tuple(spread[axis] for axis in axes)


def _rearranged(node: NodeDesc, operands: Operands) -> Stored | None:
    stored, kind, output = operands.get("0"), node.node_type, node.outputs[0]
    if stored is None:
        return None
    if kind == "Convert":
        return _converted(stored, output.precision)
    before = node.inputs[0].shape
    if kind == "Broadcast" and elements(output.shape) != elements(before):
        return None
    if kind in TRANSPOSES:
        return _transposed(stored, node, operands)
    if not (stored.shared_axis or stored.scales or stored.zero_points):
        return stored
    new, shapes = stored.copy(), (tuple(before), tuple(output.shape))
    new.scales, new.zero_points = reshaped_spread(stored.scales, *shapes), reshaped_spread(stored.zero_points, *shapes)
    if (
        kind == "Reshape"
        and stored.shared_axis
        and (group_size := _group_size(before, stored.shared_axis, output.shape))
    ):
        new.learn(group_size=group_size, bits=4 if new.assumed else new.bits)
        new.shared_axis = 0
    return new


def _converted(stored: Stored, precision: str) -> Stored:
    if stored.value is not None and precision not in INDEX_TYPES:
        return _computed_from(stored)
    if not stored.bits and not stored.holds_indices and (bits := narrow_width(precision)):
        stored = stored.copy()
        stored.opaque = False
        stored.learn(bits=bits, stored_as=stored.precision, number_format=format_of(precision), origin="Convert")
    return stored


def _width_after(stored: Stored, node: NodeDesc, role: Role) -> int:
    bits = quantizer_bits(node)
    if role is not Role.DEQUANTIZE:
        return bits
    if stored.bits:
        return min(bits or stored.bits, stored.bits)
    is_bias = stored.precision in INDEX_TYPES and not stored.constant.bits
    return width(stored.precision) if is_bias else bits


def _is_symmetric(stored: Stored, node: NodeDesc, role: Role, operands: Operands) -> bool | None:
    spelled = node.notes.get(notes.SOURCE_TYPE, "").lower()
    if "symmetric" in spelled:
        return "asymmetric" not in spelled
    if role is Role.FAKE_QUANTIZE:
        # An odd number of levels has zero in the middle.
        return True if whole_number(node.attrs.get("levels")) % 2 else None
    if "2" in operands:
        return operands["2"].constant.zero
    return True if "1" in operands else stored.scheme.symmetric


def _number_format(stored: Stored, node: NodeDesc) -> str:
    rounded_to = node.outputs[0].precision
    if node.node_type == "FakeConvert":
        rounded_to = node.attrs.get("destination_type", "f8")
    if format_of(rounded_to) == INT and rounded_to != "f8":
        return stored.scheme.number_format
    return rounded_to


def _quantized(node: NodeDesc, operands: Operands) -> Stored | None:
    if "0" not in operands:
        return None
    new, op = _computed_from(operands["0"]), ops.op_of(node)
    bits = _width_after(new, node, op.role)
    if not bits:
        bits, new.assumed = 8, True
        new.opaque = new.opaque or notes.DOMAIN in node.notes
    elif op.role is not Role.DEQUANTIZE:
        new.assumed = False
    scale_type, per_tensor, origin = new.scheme.scale_type, new.scheme.per_tensor, new.scheme.origin
    if "1" in operands:
        per_tensor = operands["1"].count == 1
        if node.node_type != "FakeQuantize":  # which has a range there, and no scale
            scale_type = operands["1"].precision
    if notes.BITS in node.notes or node.node_type.endswith("_lora"):
        origin = node.node_type
    new.learn(
        bits=bits,
        stored_as=new.precision,
        number_format=_number_format(new, node),
        group_size=declared_group_size(node, node.outputs[0].shape) or new.scheme.group_size,
        symmetric=_is_symmetric(new, node, op.role, operands),
        scale_type=scale_type,
        per_tensor=per_tensor,
        levels=whole_number(node.attrs.get("levels")),
        origin=origin,
    )
    new.scales = quantizer_spread(node) or new.scales
    if op.role is not Role.QUANTIZE:  # its dequantizer has the same scales
        _take_in(new, operands)
        new.is_scaled = True
    if op.role is Role.DEQUANTIZE:
        _notice_unpacking(new, node)
    elif op.role is Role.FAKE_QUANTIZE and "1" in operands and len(node.inputs) > 1:
        new.shared_axis = _shared_axis(node.inputs[0].shape, node.inputs[1].shape)
    return new


def _clipped(node: NodeDesc, operands: Operands) -> Stored | None:
    """A Clip between a quantizer and its dequantizer narrows the width."""
    stored = operands.get("0")
    if stored is None or not stored.bits or stored.is_scaled:
        return None
    new = _computed_from(stored)
    new.learn(bits=min(whole_number(node.notes.get(notes.BITS)) or new.bits, new.bits), origin="Clip")
    return new


def _decompressing(operands: Operands, main: str) -> Stored | None:
    """Start a step of plain arithmetic. It is a part of a chain only if it works on narrow numbers."""
    new = _computed_from(operands[main])
    if not new.bits and new.constant.bits:
        new.learn(bits=new.constant.bits, stored_as=new.precision)
        new.assumed = True
    if not new.bits:
        return None
    _take_in(new, operands)
    return new


def _shared_axis(shape: Sequence[Dim], scale: Sequence[Dim]) -> int:
    if len(shape) != len(scale) or len(shape) < 3:
        return 0
    shared = []
    for axis, size in enumerate(shape):
        if scale[axis] == 1 and size != 1:
            shared.append(axis)
    return shared[0] if len(shared) == 1 else 0


def _other_port(operands: Operands, main: str) -> str | None:
    for port_id in operands:
        if port_id != main:
            return port_id
    return None


def _with_step(formula: str, step: str) -> str:
    return ", ".join(filter(None, (formula, step)))


def _learn_scale(new: Stored, scale: Stored) -> None:
    scheme, formula = new.scheme, new.scheme.formula
    if scheme.symmetric is None and scheme.number_format == INT and new.precision[0] == "u" and not new.assumed:
        formula = _with_step(formula, "no zero point")
    if scale.is_scaled:  # as in NVFP4
        formula = _with_step(formula, _TWO_SCALES)
    symmetric = scheme.symmetric if scheme.origin == LOWERED else scheme.symmetric is not False
    new.learn(symmetric=symmetric, scale_type=scale.precision, per_tensor=scale.count == 1, formula=formula)


def _scaled(node: NodeDesc, operands: Operands) -> Stored | None:
    main = _largest(operands)
    new, scale = _decompressing(operands, main), _other_port(operands, main)
    if new is None:
        return None
    if scale is not None and not new.is_scaled:
        shapes = {port.port_id: port.shape for port in node.inputs}
        new.shared_axis = _shared_axis(shapes[main], shapes[scale])
        new.scales = broadcast_spread(tuple(shapes[main]), tuple(shapes[scale]))
        _learn_scale(new, operands[scale])
    elif scale is not None:
        new.learn(formula=_with_step(new.scheme.formula, _TWO_SCALES))
    if node.node_type == "Divide":
        new.learn(formula=_with_step(new.scheme.formula, "q / s" if main == "0" else "s / q"))
    new.is_scaled = True
    return new


def _unusual_shift(new: Stored, node: NodeDesc, main: str) -> str:
    step = "q + z"
    if node.node_type == "Subtract":
        step = "q - z" if main == "0" else "z - q"
    if new.is_scaled:
        return step.replace("q", "q * s")
    return "" if step == "q - z" else step


def _shifted(node: NodeDesc, operands: Operands) -> Stored | None:
    main = _largest(operands)
    new, shift = _decompressing(operands, main), _other_port(operands, main)
    if new is None or shift is None:
        return new
    zero_point = operands[shift]
    # A whole float matrix that is added to a decompressed one, such as an adapter, leaves no scheme.
    new.opaque = new.opaque or (new.is_scaled and zero_point.count == new.count > 1)
    # Below 8 bits, symmetric weights may be stored without a sign, around one zero point.
    is_centred = new.bits < 8 and new.precision.startswith("u") and zero_point.count == 1
    formula = _with_step(new.scheme.formula, _unusual_shift(new, node, main))
    new.learn(symmetric=bool(zero_point.constant.zero) or is_centred, formula=formula)
    if not new.scheme.symmetric:
        shapes = {port.port_id: tuple(port.shape) for port in node.inputs}
        new.zero_points = broadcast_spread(shapes[main], shapes[shift])
    if new.precision == "i8" and node.node_type == "Subtract" and node.notes.get(notes.SOURCE_TYPE, "")[:5] == "aten.":
        # PyTorch subtracts a zero point even where it is all zeros, so only its values tell.
        new.learn(symmetric=zero_point.constant.zero, origin=LOWERED)
    return new


def _unpacked(node: NodeDesc, operands: Operands) -> Stored | None:
    new = _decompressing(operands, _largest(operands))
    if new is not None and ops.op_of(node).joins:
        _notice_unpacking(new, node)
    return new


def _looked_up(node: NodeDesc, operands: Operands) -> Stored | None:
    """The weight is the indices into a codebook."""
    if node.node_type != "Gather" or _largest(operands) != "1":
        return None
    if not operands["1"].bits and not operands["1"].constant.bits:
        return None
    if new := _decompressing(operands, "1"):
        new.learn(number_format=CODEBOOK)
    return new


_STEPS: dict[Role, Callable[[NodeDesc, Operands], Stored | None]] = {
    Role.REARRANGE: _rearranged,
    Role.QUANTIZE: _quantized,
    Role.DEQUANTIZE: _quantized,
    Role.FAKE_QUANTIZE: _quantized,
    Role.CLIP: _clipped,
    Role.SCALE: _scaled,
    Role.SHIFT: _shifted,
    Role.UNPACK: _unpacked,
    Role.PICK: _looked_up,
}


def advance(node: NodeDesc, op: Op, operands: Operands) -> Stored | None:
    """Return what a node makes of its constant operands, or ``None`` if it is no link of a chain."""
    step = _STEPS.get(op.role)
    return step(node, operands) if step else None


def computed(node: NodeDesc, op: Op, operands: Operands) -> Stored:
    """Return what is known of the result of any other operation on constants."""
    passes_first_on = op.only_moves and not op.joins and "0" in operands
    main = "0" if passes_first_on else _largest(operands)
    new = _computed_from(operands[main])
    new.order, new.scales, new.zero_points = (), (), ()
    matrices = []
    for port in node.inputs:
        if port.port_id in operands and is_matrix(port.shape):
            matrices.append(operands[port.port_id])
    if op.only_moves:
        is_readable = len({stored.scheme for stored in matrices if not stored.holds_indices}) < 2
    else:
        # Float weights stay float through known arithmetic. Narrow or packed ones become something else.
        is_readable = op is not ops.UNKNOWN and not any(stored.bits or stored.precision == "i32" for stored in matrices)
    new.opaque = not is_readable or any(stored.opaque for stored in matrices)
    return new
