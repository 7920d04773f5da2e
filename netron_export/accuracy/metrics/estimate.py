"""A figure that was measured on samples, and how far it may be from that of all inputs like them."""

from __future__ import annotations

import math
import statistics
from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

_Z = 1.645  # one-sided, 95%
_MOST_SAMPLES = 10**7
EXACT_DB = 200.0
"""Stands for no noise at all, and its negative for a result that is no number. JSON has no infinity."""


def decibels(noise_ratio: float) -> float:
    if not math.isfinite(noise_ratio):
        return -EXACT_DB
    if noise_ratio <= 0:
        return EXACT_DB
    return max(-EXACT_DB, min(EXACT_DB, -10 * math.log10(noise_ratio)))


def _students_t(freedom: int) -> float:
    """Return the quantile by Fisher's series, which is within 2% from two degrees of freedom on."""
    return _Z + 1.524 / freedom + 1.420 / freedom**2 + 0.983 / freedom**3 + 0.433 / freedom**4


def _wilson_bound(share: float, count: float, sign: int) -> float:
    spread = _Z * math.sqrt(max(share * (1 - share), 0) / count + (_Z / count) ** 2 / 4)
    return (share + _Z**2 / (2 * count) + sign * spread) / (1 + _Z**2 / count)


class Estimate(NamedTuple):
    """A mean over samples. For decibels it is that of the noise ratios."""

    mean: float
    perfect: float
    """The mean that the float model itself gets."""
    deviation: float
    samples: int
    worst_sample: int
    worst_mean: float
    worse: int
    """1 if a larger mean is worse, and -1 if a smaller one is."""
    trials: float = 0
    """For a share of hits: how many trials a sample has. A few samples may all hit by luck, and show no deviation."""
    in_db: bool = False

    def _shown(self, mean: float) -> float:
        return decibels(mean) if self.in_db else mean

    def _bound(self, samples: int) -> float:
        """Return the worst that the true mean may be, with 95% confidence. One sample does not tell."""
        bounds = [_wilson_bound(self.mean, samples * self.trials, self.worse)] if self.trials else []
        if samples > 1:
            bounds.append(self.mean + self.worse * _students_t(samples - 1) * self.deviation / math.sqrt(samples))
        return max(bounds, key=lambda bound: self.worse * bound, default=math.nan)

    @property
    def value(self) -> float:
        return self._shown(self.mean)

    @property
    def worst_value(self) -> float:
        return self._shown(self.worst_mean)

    @property
    def margin(self) -> float | None:
        """How much worse the true value may be."""
        bound = self._bound(self.samples)
        return abs(self._shown(bound) - self.value) if math.isfinite(bound) else None

    def _breaks(self, mean: float, threshold: float) -> bool:
        if not math.isfinite(mean):
            return True
        return self._shown(mean) < threshold if self.in_db else self.worse * (mean - threshold) > 0

    def is_worse_than(self, threshold: float) -> bool:
        return self._breaks(self.mean, threshold)

    def samples_needed(self, threshold: float) -> int | None:
        """Return how many samples like these show that the true value holds a threshold; None if no number does."""
        counts = range(1, _MOST_SAMPLES)
        place = bisect_left(counts, True, key=lambda count: not self._breaks(self._bound(count), threshold))
        return counts[place] if place < len(counts) else None


def estimate_of(values: Mapping[int, float], mean: float, perfect: float, worse: int, trials: float = 0) -> Estimate:
    """``values`` are by sample."""
    worst = max(values, key=lambda sample: math.inf if math.isnan(values[sample]) else worse * values[sample])
    is_number = all(map(math.isfinite, values.values()))
    deviation = statistics.stdev(values.values()) if is_number and len(values) > 1 else 0.0
    return Estimate(mean, perfect, deviation, len(values), worst, values[worst], worse, trials)


def estimate_in_db(ratios: Mapping[int, float], mean: float, trials: float = 0) -> Estimate:
    return estimate_of(ratios, mean, 0.0, 1, trials)._replace(in_db=True)
