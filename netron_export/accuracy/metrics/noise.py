"""Signal-to-quantization-noise ratios (SQNR), added up sample by sample."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from netron_export.samples.inputs import Array, np

_LARGEST_CHANNEL = 16  # times the energy of the median channel


def median_channel(sizes: Array) -> float:
    """Return the size of an ordinary channel. Those that are all zeros do not count."""
    return float(np.quantile(sizes[sizes > 0], 0.5, method="lower"))


def _energies(table: Array) -> Array:
    """Return the sum of squares for each place on the middle one of three axes."""
    energies = np.einsum("acb,acb->c", table, table)
    if np.isfinite(energies).all():
        return energies.astype(np.float64)
    return np.square(table, dtype=np.float64).sum((0, 2))


def _signal_and_noise(expected: Array, actual: Array, shape: tuple[int, int, int]) -> tuple[Array, Array]:
    """Return the energy of each channel's signal and noise. What is no number in the reference is left out."""
    expected, actual = (np.asarray(array, np.float32).reshape(shape) for array in (expected, actual))
    with np.errstate(all="ignore"):
        signal = _energies(expected)
        if not np.isfinite(signal).all():
            counted = np.isfinite(expected)
            expected, actual = np.where(counted, expected, 0), np.where(counted, actual, 0)
            signal = _energies(expected)
        return signal, _energies(actual - expected)


@dataclass(slots=True)
class Noise:
    signal: float = 0.0
    noise: float = 0.0
    count: int = 0

    def add(self, expected: Array, actual: Array) -> None:
        self.count += expected.size
        signal, noise = _signal_and_noise(expected, actual, (1, 1, expected.size))
        self.signal += float(signal[0])
        self.noise += float(noise[0])

    def add_mismatches(self, expected: Array, actual: Array) -> None:
        """Indices and flags are right or wrong, so their ratio is the share of wrong ones."""
        self.signal += max(expected.size, actual.size)
        self.count += max(expected.size, actual.size)
        if expected.shape == actual.shape:
            self.noise += int((expected != actual).sum())
        else:
            self.noise += abs(expected.size - actual.size)

    @property
    def ratio(self) -> float:
        if not math.isfinite(self.noise):
            return math.inf
        return self.noise / self.signal if self.signal else float(self.noise > 0)


@dataclass(slots=True)
class ChannelNoise:
    """Keeps the channels apart, so that a huge one cannot hide the error in the others."""

    whole: Noise = field(default_factory=Noise)
    signals: Array | None = None
    noises: Array | None = None
    is_regular: bool = True
    """The axis has had one size in all samples, so it counts channels and no tokens."""

    def add(self, expected: Array, actual: Array, axis: int) -> None:
        shape = math.prod(expected.shape[:axis]), expected.shape[axis], math.prod(expected.shape[axis + 1 :])
        signals, noises = _signal_and_noise(expected, actual, shape)
        self.whole.signal += float(signals.sum())
        self.whole.noise += float(noises.sum())
        if self.signals is None:
            self.signals, self.noises = signals, noises
        elif len(signals) == len(self.signals):
            self.signals, self.noises = self.signals + signals, self.noises + noises
        else:
            self.is_regular = False

    @property
    def ratio(self) -> float:
        """The worse of the plain ratio, and of that with each huge channel scaled down to an ordinary size."""
        plain = self.whole.ratio
        if self.signals is None or not self.is_regular or not (self.signals > 0).any() or math.isinf(plain):
            return plain
        largest = _LARGEST_CHANNEL * median_channel(self.signals)
        shares = largest / np.maximum(self.signals, largest)
        return max(plain, float((self.noises * shares).sum() / (self.signals * shares).sum()))
