"""Signal-to-noise ratios, added up sample by sample."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from netron_export.errors import require
from netron_export.running.base import Array

np = require("numpy", "comparing tensors")

EXACT_DB = 200.0
"""Stands for no noise at all, and its negative for a result that is no number. JSON has no infinity."""
# Masks hold the lowest float, or in older models -10,000, which would swamp a sum of squares.
_MASKED_BELOW = -9_000


def decibels(noise_ratio: float) -> float:
    if not math.isfinite(noise_ratio):
        return -EXACT_DB
    return min(EXACT_DB, -10 * math.log10(noise_ratio)) if noise_ratio > 0 else EXACT_DB


def _energy(values: Array) -> float:
    energy = float(np.einsum("i,i->", values, values))
    return energy if math.isfinite(energy) else float(np.square(values, dtype=np.float64).sum())


@dataclass(slots=True)
class Noise:
    signal: float = 0.0
    noise: float = 0.0

    def add(self, expected: Array, found: Array) -> None:
        if expected.shape != found.shape:  # as after a threshold; nothing can be compared
            found = np.zeros_like(expected)
        expected, found = (np.asarray(array, np.float32).reshape(-1) for array in (expected, found))
        if expected.size and not (expected.min() > _MASKED_BELOW and expected.max() < np.inf):
            counted = (expected > _MASKED_BELOW) & (expected < np.inf)
            expected, found = expected[counted], found[counted]
        with np.errstate(all="ignore"):
            self.signal += _energy(expected)
            self.noise += _energy(found - expected)

    @property
    def ratio(self) -> float:
        if not math.isfinite(self.noise):
            return math.inf
        return self.noise / self.signal if self.signal else float(self.noise > 0)

    @property
    def db(self) -> float:
        return decibels(self.ratio)


def mean_ratio(outputs: Iterable[Noise]) -> float:
    """Each output counts alike, however large its numbers are."""
    ratios = [output.ratio for output in outputs]
    return sum(ratios) / len(ratios)
