"""What a quantizer's attributes and types say about it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import Dim, NodeDesc
from netron_export.graph.dtypes import elements, narrow_width
from netron_export.graph.numbers import whole_number
from netron_export.ops.record import Role

_FIXED_WIDTHS = {"FakeConvert": 8, "DynamicQuantizeLinear": 8, "BipolarQuant": 1}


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
