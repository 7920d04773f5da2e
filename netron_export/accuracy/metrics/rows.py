"""Pairs the rows that a TopK or a threshold chose. Two close scores that change places are no error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from netron_export.backends.network import Network, Node, Tensor
from netron_export.graph.desc import Dim
from netron_export.samples.inputs import Array, np

# The axis of the first output along which each has what it chose.
_ROW_AXES = {
    "TopK": -1, "topk": -1, "NonZero": 1, "NonMaxSuppression": 0, "MatrixNms": 0, "MulticlassNms": 0,
    "DetectionOutput": 2, "Compress": 0,
}  # fmt: skip
_UNDO_THE_CHOICE = "Scatter", "OneHot", "ReduceSum", "ShapeOf"
_FARTHEST = 25  # times the median squared distance: beyond it, two rows are neighbours by chance
_NEAR = 0.1  # a squared distance, where each column has the size 1
_TAIL = 0.25
_MOST_DISTANCES = 25_000_000


class Choice(NamedTuple):
    """An operation that chooses rows."""

    tensor: Tensor
    axis: int
    is_sorted: bool


def last_choices(network: Network) -> dict[Node, Choice]:
    """Return for each node whose rows were chosen the last operation that chose."""
    choices: dict[Node, Choice] = {}
    rank = {node: place for place, node in enumerate(network.nodes)}
    for node in network.nodes:
        earlier = [choices[edge.producer] for edge in node.inputs if edge.producer in choices]
        if node.type in _ROW_AXES and not node.is_constant:
            axis = int(node.desc.attrs.get("axis", _ROW_AXES[node.type]))
            choices[node] = Choice(node.output, axis, is_sorted=node.type.lower() == "topk")
        elif earlier and not node.type.startswith(_UNDO_THE_CHOICE):
            choices[node] = max(earlier, key=lambda choice: rank[choice.tensor.producer])
    return choices


def row_axis(shape: Sequence[int], declared: Sequence[Dim], count: int) -> int | None:
    """Return the axis that has ``count`` rows. Of several, one whose size the model leaves open wins."""
    axes = [axis for axis, size in enumerate(shape) if size == count]
    if len(declared) == len(shape):
        axes.sort(key=lambda axis: declared[axis] == count)
    return axes[0] if axes else None


def as_tables(array: Array, axis: int) -> Array:
    """Return ``[batch, rows, columns]``."""
    batched = np.moveaxis(array, axis, 1) if axis else array[None]
    return batched.reshape(*batched.shape[:2], int(np.prod(batched.shape[2:])))


def _by_rank(expected: Array, actual: Array) -> tuple[Array, Array]:
    count = min(len(expected), len(actual))
    return np.argsort(-expected[:, 0])[:count], np.argsort(-actual[:, 0])[:count]


def _mutual_neighbours(expected: Array, actual: Array, is_sorted: bool) -> tuple[Array, Array]:
    sizes = np.sqrt(np.mean(np.square(expected), axis=0))
    sizes[sizes == 0] = 1
    mine, theirs = expected / sizes, actual / sizes
    distances = np.square(mine).sum(1)[:, None] + np.square(theirs).sum(1) - 2 * mine @ theirs.T
    # Among equal rows, such as those that pad a list, each takes the one in its own place.
    distances += 1e-12 * np.abs(np.arange(len(mine))[:, None] - np.arange(len(theirs)))
    nearest = distances.argmin(1)
    rows = np.flatnonzero(distances.argmin(0)[nearest] == np.arange(len(mine)))
    gaps = np.square(mine[rows] - theirs[nearest[rows]]).sum(1)
    if gaps.any():
        may_be_traded = is_sorted & (np.minimum(rows, nearest[rows]) >= int((1 - _TAIL) * len(mine)))
        rows = rows[gaps <= np.maximum(_FARTHEST * np.median(gaps[gaps > 0]), np.where(may_be_traded, 0, _NEAR))]
    return rows, nearest[rows]


def paired_rows(expected: Array, actual: Array, is_sorted: bool) -> tuple[Array, Array]:
    """Take two tables, and return the numbers of the rows in each that stand for the same things."""
    expected, actual = np.nan_to_num(expected.astype(np.float64), posinf=0, neginf=0), actual.astype(np.float64)
    in_place = np.arange(min(len(expected), len(actual)))
    is_too_large = len(expected) * len(actual) > _MOST_DISTANCES
    if not len(in_place) or not expected.shape[1] or is_too_large or not np.isfinite(actual).all():
        return in_place, in_place
    if expected.shape[1] > 1:
        return _mutual_neighbours(expected, actual, is_sorted)
    return (in_place, in_place) if is_sorted else _by_rank(expected, actual)


def lone_share(expected: int, actual: int, mine: Array, theirs: Array, is_sorted: bool) -> float:
    """Return the share of the rows that only one model has, given both counts and the rows that were paired.

    At the end of a TopK's list, a row may trade places with the first that was not taken. Neither is lost.
    """
    lost, new = np.setdiff1d(np.arange(expected), mine), np.setdiff1d(np.arange(actual), theirs)
    traded = 0
    if is_sorted:
        traded = min((lost >= int((1 - _TAIL) * expected)).sum(), (new >= int((1 - _TAIL) * actual)).sum())
    return min(float(len(lost) + len(new) - 2 * traded) / max(expected, actual), 1.0)
