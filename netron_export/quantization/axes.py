"""Along which axes of a tensor its scales differ, and how that changes when the tensor is rearranged."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from netron_export import ops
from netron_export.graph.desc import UNRANKED, Dim, NodeDesc, source_type
from netron_export.graph.dtypes import elements
from netron_export.graph.numbers import whole_number
from netron_export.graph.scheme import NO_AXES

Shape = tuple[Dim, ...]
Spread = tuple[int, ...]
"""For each axis of a tensor, how many scales lie along it. It is empty where the source does not tell."""

_ONNX_AXIS = "1"


@lru_cache(maxsize=1024)
def broadcast_spread(shape: Shape, scale: Shape) -> Spread:
    if UNRANKED in (shape, scale) or len(scale) > len(shape) or not elements(scale):
        return ()
    return (1,) * (len(shape) - len(scale)) + tuple(map(int, scale))


def spread_along(axis: int, rank: int, count: int) -> Spread:
    if not -rank <= axis < rank:
        return ()
    counts = [1] * rank
    counts[axis] = count
    return tuple(counts)


def _declared_spread(node: NodeDesc, shape: Shape, count: int) -> Spread:
    """A quantizer with a flat list of scales names their axis, or the shape of the block that shares one."""
    block = node.attrs.get("block_size", "").split(",")
    if len(block) == len(shape) > 1:
        return tuple(elements([dim]) // (whole_number(size) or 1) or 1 for dim, size in zip(shape, block, strict=True))
    is_onnx = source_type(node).endswith("Linear")
    axis = node.attrs.get("axis", _ONNX_AXIS if is_onnx else "")
    if not axis:
        return spread_along(shape.index(count), len(shape), count) if shape.count(count) == 1 else ()
    return spread_along(whole_number(axis), len(shape), count)


def _range_spread(node: NodeDesc, shape: Shape, scale: Shape) -> Spread:
    count = elements(scale)
    if shape == UNRANKED or not count:
        return ()
    if count == 1:
        return (1,) * len(shape)
    if len(scale) == 1 and ("axis" in node.attrs or node.node_type in (ops.QUANTIZE, ops.DEQUANTIZE)):
        return _declared_spread(node, shape, count)
    return broadcast_spread(shape, scale)


def quantizer_spread(node: NodeDesc) -> Spread:
    """A FakeQuantize has four ranges, and differs along each axis that one of them does."""
    if len(node.inputs) < 2:
        return ()
    shape = tuple(node.inputs[0].shape)
    ranges = node.inputs[1:5] if "levels" in node.attrs else node.inputs[1:2]
    spreads = [_range_spread(node, shape, tuple(port.shape)) for port in ranges]
    return tuple(map(max, zip(*spreads, strict=False)))


@lru_cache(maxsize=1024)
def reshaped_spread(spread: Spread, before: Shape, after: Shape) -> Spread:
    """Each axis covers a span of strides in the flat tensor. A new axis gets the scales of the spans it overlaps."""
    if len(spread) != len(before) or not elements(before) or elements(before) != elements(after):
        return ()
    counts = [1] * len(after)
    for axis, count in enumerate(spread):
        top = elements(before[axis:])
        for new_axis in range(len(after)):
            high = min(top, elements(after[new_axis:]))
            low = max(top // count, elements(after[new_axis + 1 :]), 1)
            counts[new_axis] *= max(high // low, 1)
    return tuple(counts)


def axes_text(spread: Spread, shape: Sequence[Dim]) -> str:
    """Return words such as ``0``, or ``0, 1 in groups``."""
    if not spread or len(spread) != len(shape):
        return ""
    axes = []
    for axis, (count, size) in enumerate(zip(spread, shape, strict=True)):
        if count > 1:
            axes.append(f"{axis} in groups" if isinstance(size, int) and count < size else str(axis))
    return ", ".join(axes) or NO_AXES
