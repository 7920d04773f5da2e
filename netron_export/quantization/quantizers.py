"""What a quantizer's attributes and types say about it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from netron_export import ops
from netron_export.graph.desc import Dim, NodeDesc
from netron_export.graph.dtypes import elements, narrow_width
from netron_export.graph.numbers import whole_number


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


def declared_group_size(node: NodeDesc, shape: Sequence[Dim]) -> int:
    """ONNX gives a number. torchao gives the block's shape, which for one scale per row is the whole row."""
    text = node.attrs.get("group_size") or node.attrs.get("block_size") or ""
    size = math.prod(whole_number(part) for part in text.split(",")[:8])
    is_whole_row = "," in text and size >= elements(shape[1:])
    return 0 if size < 2 or is_whole_row else size
