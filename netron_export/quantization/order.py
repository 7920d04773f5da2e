"""In which order a layer gets the numbers of a stored tensor, however the Transposes and Reshapes spell it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from netron_export.graph.desc import Dim, NodeDesc
from netron_export.graph.dtypes import elements
from netron_export.graph.scheme import UNKNOWN

TRANSPOSES = "Transpose", "Permute"


class Run(NamedTuple):
    size: int
    stride: int  # in the stored tensor


Order = tuple[Run, ...]
"""The nested loops that read the stored numbers, the outermost first. It is empty while nothing was moved."""

UNTOLD: Order = (Run(0, 0),)


def _stated_axes(node: NodeDesc, operand: Sequence[int] | None, rank: int) -> Sequence[int]:
    if operand:
        return operand
    for key in "perm", "order", "dims", "axes":
        if key in node.attrs:
            return [int(number) for number in re.findall(r"-?[0-9]{1,4}", node.attrs[key])]
    axes = list(range(rank))
    swapped = re.findall(r"-?[0-9]{1,4}", f"{node.attrs.get('dim0', '')} {node.attrs.get('dim1', '')}")
    if len(swapped) == 2:
        first, second = (int(number) % rank for number in swapped)
        axes[first], axes[second] = second, first
        return axes
    return axes[::-1] if len(node.inputs) == 1 or rank == 2 else []


def permutation(node: NodeDesc, operand: Sequence[int] | None) -> list[int] | None:
    """Return the old axis for each new one, or ``None`` if neither the node nor its shapes tell."""
    before, after = list(node.inputs[0].shape), list(node.outputs[0].shape)
    if not before or not elements(before):
        return None
    axes = [axis % len(before) for axis in _stated_axes(node, operand, len(before))]
    if sorted(axes) == list(range(len(before))) and [before[axis] for axis in axes] == after:
        return axes
    if len(set(before)) == len(before) == len(after) and set(before) == set(after):
        return [before.index(size) for size in after]
    return None


def _runs_by_axis(order: Order, shape: Sequence[Dim]) -> list[list[Run]] | None:
    pending, by_axis = list(reversed(order)), []
    for dim in shape:
        runs, missing = [], int(dim)
        while missing > 1:
            if not pending:
                return None
            size, stride = pending.pop()
            taken = min(size, missing)
            if max(size, missing) % taken:
                return None
            runs.append(Run(taken, stride * size // taken))
            if size > taken:
                pending.append(Run(size // taken, stride))
            missing //= taken
        by_axis.append(runs)
    return by_axis


def transposed(order: Order, shape: Sequence[Dim], axes: list[int] | None) -> Order:
    if axes is None or order == UNTOLD:
        return UNTOLD
    by_axis = _runs_by_axis(order or (Run(elements(shape), 1),), shape)
    if by_axis is None:
        return UNTOLD
    joined: list[Run] = []
    for axis in axes:
        for run in by_axis[axis]:
            if joined and joined[-1].stride == run.size * run.stride:
                joined[-1] = Run(joined[-1].size * run.size, run.stride)
            else:
                joined.append(run)
    return tuple(joined) if len(joined) > 1 else ()


def order_text(order: Order, keeps_shape: bool) -> str:
    """Return words such as ``8x8 as 1,0``.

    There are none where the shapes dictate the order: a 4x8 matrix that is transposed is just an 8x4 one.
    """
    if order == UNTOLD:
        return UNKNOWN
    swaps_equals = any(one.size == other.size and one.stride < other.stride for one, other in combinations(order, 2))
    if not order or not (keeps_shape or swaps_equals):
        return ""
    stored = sorted(order, key=lambda run: -run.stride)
    return "x".join(str(run.size) for run in stored) + " as " + ",".join(str(stored.index(run)) for run in order)
