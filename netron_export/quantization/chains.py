"""Follows a stored tensor through the operations that decompress or fake-quantize it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import Constant, Dim, NodeDesc, PortDesc
from netron_export.graph.dtypes import INDEX_TYPES, elements, narrow_width, stored_bytes, width
from netron_export.graph.numbers import whole_number
from netron_export.ops.record import Role
from netron_export.quantization.quantizers import declared_group_size, quantizer_bits
from netron_export.quantization.scheme import Scheme, Status


@dataclass(slots=True)
class Stored:
    """A stored tensor, and what the chain so far has shown of its scheme. Each step changes a copy."""

    constant: Constant
    precision: str
    count: int
    value: tuple[int, ...] | None
    overhead: int
    bits: int
    is_fp8: bool = False
    assumed: bool = False
    group_size: int = 0
    shared_along: int = 0
    """The size of the one axis along which a scale is shared. It is a group once a Reshape removes that axis."""
    symmetric: bool | None = None

    @classmethod
    def of(cls, constant: Constant, port: PortDesc) -> Stored:
        precision = port.precision
        return cls(
            constant, precision, elements(port.shape), constant.value, constant.overhead, narrow_width(precision)
        )

    def copy(self) -> Stored:
        # `dataclasses.replace` takes five times as long, and a large model has tens of thousands of steps.
        return Stored(
            self.constant, self.precision, self.count, self.value, self.overhead, self.bits,
            self.is_fp8, self.assumed, self.group_size, self.shared_along, self.symmetric,
        )  # fmt: skip

    def row(self, port: PortDesc, show_value: bool) -> PortDesc:
        """Return a consumer's port holding this tensor, with the stored type and the shape that it sees."""
        key, value = self.constant.key, self.value
        if show_value and value is not None and len(port.shape) < 2 and elements(port.shape) == len(value):
            return PortDesc(port.port_id, self.precision, port.shape, constant=Constant("", key, value))
        constant = Constant(self.constant.name, key, None, self.bits, self.overhead)
        return PortDesc(port.port_id, self.precision, port.shape, constant=constant)

    def status(self) -> Status:
        """Return the status of a layer that has this as its weight."""
        if not self.bits:
            return Status(Scheme())
        is_fp8 = self.is_fp8 or self.precision.startswith("f8")
        return Status(Scheme(self.bits, self.precision, is_fp8, self.group_size, self.symmetric), 0, self.assumed)


Operands = dict[str, Stored]
"""The constant operands of a node, by port id."""


def _largest(operands: Operands) -> str:
    return max(operands, key=lambda port_id: (operands[port_id].count, operands[port_id].bits))


def _computed_from(stored: Stored) -> Stored:
    new = stored.copy()
    new.value = None
    return new


def _count_overhead(new: Stored, operands: Operands) -> None:
    for other in operands.values():
        if other.constant.key != new.constant.key:
            new.overhead += stored_bytes(other.precision, (other.count,))


def _notice_unpacking(new: Stored, node: NodeDesc) -> None:
    """Bytes that give two or four numbers each held 4-bit or 2-bit numbers."""
    count = elements(node.outputs[0].shape)
    if new.bits == 8 and new.count and count in (2 * new.count, 4 * new.count):
        new.bits = 8 * new.count // count
        new.precision, new.count, new.assumed = f"u{new.bits}", count, False


def _rearranged(node: NodeDesc, operands: Operands) -> Stored | None:
    stored, kind, output = operands.get("0"), node.node_type, node.outputs[0]
    if stored is None or (kind == "Convert" and stored.value is None):
        return stored
    before = node.inputs[0].shape
    if kind == "Broadcast" and elements(output.shape) != elements(before):
        return None
    new = stored.copy()
    if kind == "Convert" and output.precision not in INDEX_TYPES:
        new.value = None
    # Groups have an axis of their own, which a Reshape removes. Per-channel scales need none.
    if kind == "Reshape" and new.shared_along and len(output.shape) < len(before):
        new.group_size = new.shared_along
        if new.assumed:
            new.bits = 4
    return new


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
    return True if "1" in operands else stored.symmetric


def _quantized(node: NodeDesc, operands: Operands) -> Stored | None:
    if "0" not in operands:
        return None
    new, role, output = _computed_from(operands["0"]), ops.op_of(node).role, node.outputs[0]
    bits = _width_after(new, node, role)
    if not bits:
        bits, new.assumed = 8, True
    elif role is not Role.DEQUANTIZE:
        new.assumed = False
    new.bits = bits
    new.is_fp8 = new.is_fp8 or node.node_type == "FakeConvert" or output.precision.startswith("f8")
    new.group_size = declared_group_size(node, output.shape) or new.group_size
    new.symmetric = _is_symmetric(new, node, role, operands)
    if role is not Role.QUANTIZE:  # its dequantizer has the same scales
        _count_overhead(new, operands)
    if role is Role.DEQUANTIZE:
        _notice_unpacking(new, node)
    return new


def _decompressing(operands: Operands, main: str) -> Stored | None:
    """Start a step of plain arithmetic. It is a part of a chain only if it works on narrow numbers."""
    new = _computed_from(operands[main])
    if not new.bits and new.constant.bits:
        new.bits, new.assumed = new.constant.bits, True
    if not new.bits:
        return None
    _count_overhead(new, operands)
    return new


def _shared_axis(shape: Sequence[Dim], scale: Sequence[Dim]) -> int:
    """Return the size of the one axis along which a scale is shared, if there is just one."""
    if len(shape) != len(scale) or len(shape) < 3:
        return 0
    shared = [size for size, own in zip(shape, scale, strict=True) if own == 1 and size != 1]
    return elements(shared) if len(shared) == 1 else 0


def _other_port(operands: Operands, main: str) -> str | None:
    return next((port_id for port_id in operands if port_id != main), None)


def _scaled(node: NodeDesc, operands: Operands) -> Stored | None:
    main = _largest(operands)
    new, scale = _decompressing(operands, main), _other_port(operands, main)
    if new is not None and scale is not None:
        shapes = {port.port_id: port.shape for port in node.inputs}
        new.shared_along = _shared_axis(shapes[main], shapes[scale])
        new.symmetric = new.symmetric is not False
    return new


def _shifted(node: NodeDesc, operands: Operands) -> Stored | None:
    main = _largest(operands)
    new, shift = _decompressing(operands, main), _other_port(operands, main)
    if new is not None and shift is not None:
        zero_point = operands[shift]
        # Symmetric INT4 may be stored as u4, around the one zero point 8.
        new.symmetric = bool(zero_point.constant.zero) or (new.precision == "u4" and zero_point.count == 1)
    return new


def _unpacked(node: NodeDesc, operands: Operands) -> Stored | None:
    new = _decompressing(operands, _largest(operands))
    if new is not None and ops.op_of(node).joins:
        _notice_unpacking(new, node)
    return new


def _looked_up(node: NodeDesc, operands: Operands) -> Stored | None:
    """The weight is the indices into a codebook."""
    if _largest(operands) != "1" or not operands["1"].bits:
        return None
    return _decompressing(operands, "1")


_STEPS: dict[Role, Callable[[NodeDesc, Operands], Stored | None]] = {
    Role.REARRANGE: _rearranged,
    Role.QUANTIZE: _quantized,
    Role.DEQUANTIZE: _quantized,
    Role.FAKE_QUANTIZE: _quantized,
    Role.SCALE: _scaled,
    Role.SHIFT: _shifted,
    Role.UNPACK: _unpacked,
    Role.PICK: _looked_up,
}


def advance(node: NodeDesc, role: Role, operands: Operands) -> Stored | None:
    """Return what a node makes of its constant operands, or ``None`` if it is no link of a chain."""
    step = _STEPS.get(role)
    return step(node, operands) if step else None
