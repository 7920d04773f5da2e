"""Inputs for a model that is only to be timed."""

from __future__ import annotations

import re
from collections.abc import Sequence

from netron_export.errors import ExportError, require
from netron_export.running.base import Array, Input
from netron_export.running.sample_checks import wanted
from netron_export.running.samples import Sample

np = require("numpy", "running a model")

_NEEDS_ONES = re.compile(r"mask|len(gth)?s?(\b|_)|size|shape", re.IGNORECASE)


def _can_be_made(one: Input) -> bool:
    if one.shape is None or np.dtype(one.dtype).kind not in "biuf":
        return False
    return all(isinstance(dim, int) and dim >= 0 for dim in one.shape)


def _made(one: Input) -> Array:
    """A mask hides nothing. Any other integer may be an index, and 0 is the one that every table has."""
    dtype, shape, names = np.dtype(one.dtype), tuple(one.shape or ()), " ".join(one.names)
    if dtype.kind == "b" or _NEEDS_ONES.search(names):
        return np.ones(shape, dtype)
    if dtype.kind == "f":
        return np.asarray(np.random.default_rng(0).uniform(0.1, 1, shape), dtype)
    return np.zeros(shape, dtype)


def made_sample(inputs: Sequence[Input]) -> Sample:
    for one in inputs:
        if not _can_be_made(one):
            raise ExportError(
                f"the time depends on the input {wanted([one])}, which the model leaves open. "
                "Give a sample with --data SAMPLES.npz, or data=."
            )
    return {one.names[0]: _made(one) for one in inputs}
