"""Follows a stored tensor through the operations that decompress or fake-quantize it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from netron_export.graph import notes, ops
from netron_export.graph.desc import Constant, Dim, NodeDesc, PortDesc
from netron_export.graph.dtypes import INDEX_TYPES, elements, narrow_width, stored_bytes, width
from netron_export.graph.status import quantizer_bits, weight_status, whole_number

_SCALING = frozenset({"Multiply", "Divide"})
_SHIFTING = frozenset({"Subtract", "Add"})
# How PyTorch unpacks two 4-bit numbers from a byte.
_UNPACKING = frozenset({"bitwise_and", "bitwise_right_shift", "__and__", "__rshift__", "stack"})
CHAIN_TYPES = ops.REARRANGING | ops.QUANTIZERS | _SCALING | _SHIFTING | _UNPACKING | {"Gather"}

ASSUMED_WIDTHS = "bit widths, which an NNCF graph does not record"


class Stored:
    """A stored tensor, and what the chain so far has shown of its quantization scheme."""

    __slots__ = (
        "assumed", "bits", "constant", "count", "fp8", "group_size", "grouped_along", "overhead", "precision",
        "symmetric", "value",
    )  # fmt: skip

    def __init__(self, constant: Constant, precision: str, count: int) -> None:
        self.constant, self.precision, self.count = constant, precision, count
        self.value = constant.value
        self.overhead = constant.overhead
        self.bits = narrow_width(precision)
        self.fp8 = self.assumed = False
        self.group_size = self.grouped_along = 0
        self.symmetric: bool | None = None

    def copy(self) -> Stored:
        new = Stored(self.constant, self.precision, self.count)
        new.value, new.overhead, new.bits, new.fp8 = self.value, self.overhead, self.bits, self.fp8
        new.assumed, new.symmetric = self.assumed, self.symmetric
        new.group_size, new.grouped_along = self.group_size, self.grouped_along
        return new

    def port(self, port: PortDesc, show_value: bool) -> PortDesc:
        """Return a consumer's port holding this tensor, with the stored type and the shape that it sees."""
        key, value = self.constant.key, self.value
        if show_value and value is not None and len(port.shape) < 2 and elements(port.shape) == len(value):
            return PortDesc(port.port_id, self.precision, port.shape, constant=Constant("", key, value))
        constant = Constant(self.constant.name, key, None, self.bits, self.overhead)
        return PortDesc(port.port_id, self.precision, port.shape, constant=constant)

    def scheme(self) -> dict[str, str]:
        """Return the notes of a layer that has this as its weight."""
        is_fp8 = self.fp8 or self.precision.startswith("f8")
        found = {notes.STATUS: weight_status(self.bits, is_fp8, self.group_size)}
        if self.bits:
            found[notes.WEIGHT_TYPE] = self.precision
            if self.group_size:
                found[notes.GROUP_SIZE] = str(self.group_size)
            if self.symmetric is not None:
                found[notes.SYMMETRIC] = "true" if self.symmetric else "false"
            if self.assumed:
                found[notes.ASSUMED] = ASSUMED_WIDTHS
        return found


def _broadcast_size(shape: Sequence[Dim], scale: Sequence[Dim]) -> int:
    """Return the size of the one axis along which a scale is shared, if there is just one."""
    if len(shape) != len(scale) or len(shape) < 3:
        return 0
    shared = [size for size, own in zip(shape, scale, strict=True) if own == 1 and size != 1]
    return elements(shared) if len(shared) == 1 else 0


def _port_shape(node: NodeDesc, port_id: str) -> Sequence[Dim]:
    return next(port.shape for port in node.inputs if port.port_id == port_id)


def declared_group_size(node: NodeDesc, shape: Sequence[Dim]) -> int:
    """ONNX gives a number. torchao gives the block's shape, which for one scale per row is the whole row."""
    text = node.attrs.get("group_size") or node.attrs.get("block_size") or ""
    size = math.prod(whole_number(part) for part in text.split(",")[:8])
    return 0 if size < 2 or ("," in text and size >= elements(shape[1:])) else size


def _quantize(new: Stored, node: NodeDesc, operands: dict[str, Stored]) -> None:
    bits = quantizer_bits(node)
    if node.node_type == ops.DEQUANTIZE and new.bits:
        bits = min(bits or new.bits, new.bits)
    elif node.node_type == ops.DEQUANTIZE and new.precision in INDEX_TYPES and not new.constant.bits:
        bits = width(new.precision)  # a bias
    new.bits, new.assumed = bits or 8, not bits or (new.assumed and node.node_type == ops.DEQUANTIZE)
    new.fp8 = new.fp8 or node.node_type == "FakeConvert" or node.outputs[0].precision.startswith("f8")
    new.group_size = declared_group_size(node, node.outputs[0].shape) or new.group_size
    spelled = node.notes.get(notes.SOURCE_TYPE, "").lower()
    if "symmetric" in spelled:
        new.symmetric = "asymmetric" not in spelled
    elif node.node_type in ops.FAKE_QUANTIZERS:
        # An odd number of levels has zero in the middle.
        new.symmetric = True if whole_number(node.attrs.get("levels")) % 2 else None
    elif "2" in operands:
        new.symmetric = operands["2"].constant.zero
    elif "1" in operands:
        new.symmetric = True


def _rescale(new: Stored, node: NodeDesc, main: str, operands: dict[str, Stored]) -> None:
    other = next((port_id for port_id in operands if port_id != main), None)
    if other is None:
        return
    if node.node_type in _SCALING:
        new.grouped_along = _broadcast_size(_port_shape(node, main), _port_shape(node, other))
        new.symmetric = new.symmetric is not False
    else:
        # Symmetric INT4 may be stored as u4, around the one zero point 8.
        new.symmetric = bool(operands[other].constant.zero) or (new.precision == "u4" and operands[other].count == 1)


def advance(node: NodeDesc, operands: dict[str, Stored]) -> Stored | None:
    """Return what a node makes of its constant operands, or ``None`` if it is no link of a chain."""
    kind, shape = node.node_type, node.outputs[0].shape
    if kind in ops.REARRANGING or kind in ops.QUANTIZERS:
        main = "0"
    else:
        main = max(operands, key=lambda port_id: (operands[port_id].count, operands[port_id].bits))
    stored = operands.get(main)
    if stored is None:
        return None
    if kind == "Convert" and stored.value is None:
        return stored
    new = stored.copy()
    if kind in ops.REARRANGING:
        before = node.inputs[0].shape
        if kind == "Broadcast" and elements(shape) != elements(before):
            return None
        if kind == "Convert" and node.outputs[0].precision not in INDEX_TYPES:
            new.value = None
        # Groups have an axis of their own, which a Reshape removes. Per-channel scales need none.
        if kind == "Reshape" and new.grouped_along and len(shape) < len(before):
            new.group_size = new.grouped_along
            new.bits = 4 if new.assumed else new.bits
        return new
    new.value = None
    if kind in ops.QUANTIZERS:
        _quantize(new, node, operands)
    elif kind == "Gather":
        if main != "1" or not new.bits:  # only a codebook
            return None
    else:
        if not new.bits and new.constant.bits:
            new.bits, new.assumed = new.constant.bits, True
        if not new.bits:
            return None
        if kind not in _UNPACKING:
            _rescale(new, node, main, operands)
    for other in operands.values():
        if other.constant.key != new.constant.key and kind != ops.QUANTIZE:
            new.overhead += stored_bytes(other.precision, (other.count,))
    if (
        new.bits == 8
        and new.count
        and kind in ("stack", ops.DEQUANTIZE)
        and elements(shape) in (2 * new.count, 4 * new.count)
    ):
        new.bits = 8 * new.count // elements(shape)
        new.precision, new.count, new.assumed = f"u{new.bits}", elements(shape), False
    return new
