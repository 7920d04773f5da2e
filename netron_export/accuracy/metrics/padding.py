"""Finds the positions that an attention mask hides. What a model computes there is no signal."""

from __future__ import annotations

import re
from typing import NamedTuple

from netron_export.samples.inputs import Array, Sample, np

_MASK = re.compile("mask|valid|keep", re.IGNORECASE)
_CHANGED = 1e-4  # of a tensor's largest value


class Tokens(NamedTuple):
    """The real tokens of a tensor: along which axis they lie, and which they are in each row of the batch."""

    axis: int
    is_real: Array

    def fit(self, array: Array) -> bool:
        return bool(array.ndim > self.axis and (len(array), array.shape[self.axis]) == self.is_real.shape)

    def of(self, array: Array) -> Array:
        """Return only the real tokens, as one batch."""
        return np.moveaxis(np.moveaxis(array, self.axis, 1)[self.is_real][None], 1, self.axis)

    def with_padding_of(self, expected: Array, actual: Array) -> Array:
        """Return a copy of ``actual`` in which the padding is without error, for those who need the shape."""
        copy = actual.copy()
        np.moveaxis(copy, self.axis, 1)[~self.is_real] = np.moveaxis(expected, self.axis, 1)[~self.is_real]
        return copy


def real_tokens(sample: Sample) -> Array | None:
    """Return where a sample's mask lets tokens through, if it hides some. A padding mask marks the others."""
    for name, array in sample.items():
        if _MASK.search(name) and array.ndim >= 2 and array.size == len(array) * array.shape[-1]:
            flags = array.reshape(len(array), -1)
            if np.array_equal(np.unique(flags), [0, 1]):
                return flags == (0 if "pad" in name.lower() else 1)
    return None


def with_other_padding(sample: Sample, is_real: Array) -> Sample:
    """Return a sample that differs only at the hidden positions. An integer there becomes another that it holds."""
    altered = dict(sample)
    for name, array in sample.items():
        if array.shape[:2] == is_real.shape and not _MASK.search(name):
            other = 1 - array if array.dtype.kind == "f" else np.where(array == array.max(), array.min(), array.max())
            altered[name] = array.copy()
            altered[name][~is_real] = other[~is_real]
    return altered


def token_axis(first: Array, second: Array, is_real: Array) -> int | None:
    """Return the axis of a tensor's tokens, given its values for two samples that differ only in their padding.

    Sizes alone do not tell it. But only the padded positions may change, and along that axis they change most.
    """
    if first.shape != second.shape or first.ndim < 2 or len(first) != len(is_real):
        return None
    with np.errstate(all="ignore"):
        values = first.astype(np.float32)
        changed = np.abs(values - second) > _CHANGED * np.abs(values).max(initial=0, where=np.abs(values) < 1e4)
    shares, elsewhere = {}, changed.copy()
    for axis in range(1, first.ndim):
        if first.shape[axis] == is_real.shape[1]:
            shares[axis] = np.moveaxis(changed, axis, 1)[~is_real].mean()
            np.moveaxis(elsewhere, axis, 1)[~is_real] = False
    return max(shares, key=shares.__getitem__) if changed.any() and not elsewhere.any() else None
