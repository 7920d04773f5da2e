"""The quantization status of a layer with weights: ``W8A8``, ``W4 g64``, ``W8``, ``FP8`` or ``float``."""

from __future__ import annotations

import re

from netron_export.graph import notes, ops
from netron_export.graph.desc import NodeDesc
from netron_export.graph.dtypes import narrow_width

FLOAT, FP8 = "float", "FP8"

_STATUS = re.compile(r"W([0-9]{1,3})(?:A([0-9]{1,3}))?")
_INTEGER = re.compile(r"-?[0-9]{1,20}")


def weight_status(bits: int, is_fp8: bool, group_size: int) -> str:
    if not bits:
        return FLOAT
    return (FP8 if is_fp8 else f"W{bits}") + (f" g{group_size}" if group_size else "")


def activation_notes(status: str, bits: int) -> dict[str, str]:
    """Return the notes of a layer of this weight status whose input is quantized too."""
    if status.startswith(FP8):
        return {notes.ACTIVATION_BITS: str(bits)}
    weights, space, group = status.partition(" ")
    return {notes.STATUS: f"{weights}A{bits}{space}{group}"}


def status_bits(node: NodeDesc) -> tuple[int | None, int | None]:
    """Return the widths of a layer's weights and activations, with ``None`` for what is not quantized."""
    status = node.notes.get(notes.STATUS, FLOAT)
    if status.startswith(FP8):
        return 8, whole_number(node.notes.get(notes.ACTIVATION_BITS)) or None
    match = _STATUS.match(status)
    return (int(match[1]), whole_number(match[2]) or None) if match else (None, None)


def whole_number(text: str | None) -> int:
    return int(text) if text and _INTEGER.fullmatch(text) else 0


def quantizer_bits(node: NodeDesc) -> int:
    """Return the width that a quantizer rounds to, or 0 if the source does not record it."""
    attrs = node.attrs
    if node.node_type == "FakeConvert":
        return 8
    steps = whole_number(attrs.get("levels")) - 1
    if steps < 1:
        steps = whole_number(attrs.get("quant_max")) - whole_number(attrs.get("quant_min"))
    if steps > 0:
        return steps.bit_length()
    ports = node.inputs if node.node_type == ops.DEQUANTIZE else node.outputs
    return narrow_width(ports[0].precision) if ports else 0
