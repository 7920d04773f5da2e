"""What a model takes: refuses a sample that would give a false figure, and makes one up for timing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from netron_export.errors import ExportError, require
from netron_export.graph.desc import Dim
from netron_export.graph.dtypes import shape_text

np = require("numpy", "running a model")

Array = Any
Sample = dict[str, Array]
_NEEDS_ONES = re.compile(r"mask|len(gth)?s?(\b|_)|size|shape", re.IGNORECASE)
_NO_BATCH = re.compile(r"seq|len|time|token|frame|step|height|width|node|edge|point|^[TL]$", re.IGNORECASE)
_CACHE_AXES = 3  # at least a batch, the tokens and their features


class Input(NamedTuple):
    names: Sequence[str]
    """The first is the one to call it by."""
    dtype: Any
    shape: Sequence[Dim] | None


def wanted(inputs: Sequence[Input]) -> str:
    """Describe inputs as ``x (float32 [4,32])``."""
    texts = []
    for one in inputs:
        shape = "of any shape" if one.shape is None else shape_text(one.shape)
        texts.append(f"{one.names[0]} ({np.dtype(one.dtype).name} {shape})")
    return ", ".join(texts)


def fits(shape: Sequence[int], one: Input) -> bool:
    if one.shape is None:
        return True
    if len(shape) != len(one.shape):
        return False
    for size, dim in zip(shape, one.shape, strict=True):
        is_fixed = isinstance(dim, int) and dim >= 0
        if is_fixed and size != dim:
            return False
    return True


def refusal(place: str, one: Input, cause: str, fix: str | None = None) -> ExportError:
    """``place`` is a file, or a sample's number. Without a fix, the line says what the input takes."""
    return ExportError(f"{place}: the input {one.names[0]} {cause}. {fix or f'Give {wanted([one])}'}.")


def _may_be_empty(array: Array, one: Input, is_first: bool) -> bool:
    """A decoder's cache is empty before the first token."""
    is_declared_empty = one.shape is not None and 0 in one.shape
    return is_declared_empty or (not is_first and array.ndim >= _CACHE_AXES)


def _check_numbers(array: Array, one: Input, place: str) -> None:
    """Minus infinity passes: an attention mask holds it."""
    if np.isnan(array).any():
        raise refusal(place, one, "holds a NaN", "Mend that sample, or leave it out")
    if np.isposinf(array).any():
        raise refusal(place, one, "holds an infinity", "Mend that sample, or leave it out")


def _lost_value(array: Array, converted: Array) -> float | None:
    """Return a value that wrapped or overflowed on its way into the input's type."""
    if converted.dtype.kind == "f":
        overflowed = array[np.isinf(converted) & np.isfinite(array)]
        return overflowed[0].item() if overflowed.size else None
    if converted.dtype.kind == "b":
        lowest, highest = 0, 1
    elif converted.dtype.kind in "iu":
        lowest, highest = np.iinfo(converted.dtype).min, np.iinfo(converted.dtype).max
    else:
        return None
    for extreme in int(array.max()), int(array.min()):
        if not lowest <= extreme <= highest:
            return extreme
    return None


def checked(array: Array, one: Input, place: str, is_first: bool) -> Array:
    """Return one sample's array in the input's type. ``is_first`` says that this is the model's first input."""
    dtype = np.dtype(one.dtype)
    if array.dtype.kind not in "biuf" or (array.dtype.kind == "f" and dtype.kind != "f"):
        raise refusal(place, one, f"holds {array.dtype.name}")
    if array.size == 0 and not _may_be_empty(array, one, is_first):
        raise refusal(place, one, f"is empty, with the shape {shape_text(array.shape)}")
    if not fits(array.shape, one):
        raise refusal(place, one, f"has the shape {shape_text(array.shape)}")
    if array.dtype.kind == "f":
        _check_numbers(array, one, place)
    if array.dtype == dtype:
        return array

    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    if array.size and (lost := _lost_value(array, converted)) is not None:
        raise refusal(place, one, f"holds {lost}, which does not fit {dtype.name}", "Prepare it as the model expects")
    return converted


def _is_open(dim: Dim) -> bool:
    return not isinstance(dim, int) or dim < 0


def _is_batch(dim: Dim, axis: int, inputs: Sequence[Input]) -> bool:
    """Whether an open size is a batch that may be 1: by its name, or else as the first of several axes."""
    name = str(dim)
    if "batch" in name.lower():
        return name.isidentifier()
    least, is_range, _ = name.partition("..")
    if axis or _NO_BATCH.search(name) or (is_range and least not in ("", "0", "1")):
        return False
    return any(one.shape and len(one.shape) > 1 and _is_open(one.shape[0]) for one in inputs)


def _can_be_made(one: Input, inputs: Sequence[Input]) -> bool:
    if one.shape is None or np.dtype(one.dtype).kind not in "biuf":
        return False
    return all(not _is_open(dim) or _is_batch(dim, axis, inputs) for axis, dim in enumerate(one.shape))


def _made(one: Input) -> Array:
    """A mask hides nothing. Any other integer may be an index, and 0 is the one that every table has."""
    dtype, names = np.dtype(one.dtype), " ".join(one.names)
    shape = tuple(1 if _is_open(dim) else dim for dim in one.shape or ())
    if dtype.kind == "b" or _NEEDS_ONES.search(names):
        return np.ones(shape, dtype)
    if dtype.kind == "f":
        return np.asarray(np.random.default_rng(0).uniform(0.1, 1, shape), dtype)
    return np.zeros(shape, dtype)


def made_sample(inputs: Sequence[Input]) -> tuple[Sample, str]:
    """Return a sample, and the words that say how it came about. Of the open sizes only the batch is chosen."""
    for one in inputs:
        if not _can_be_made(one, inputs):
            raise ExportError(
                f"the time depends on the input {wanted([one])}, which the model leaves open. "
                "Give a sample with --data SAMPLES.npz, or data=."
            )
    has_open_batch = any(_is_open(dim) for one in inputs for dim in one.shape or ())
    return {one.names[0]: _made(one) for one in inputs}, "made up, at a batch of 1" if has_open_batch else "made up"
