"""Fake quantization of arrays: what a sound quantizer would make of them."""

from __future__ import annotations

from netron_export.samples.inputs import Array, np


def fake_quantize(values: Array, low: Array, high: Array, steps: int) -> Array:
    """Return the values rounded to the steps of a range that also holds zero. Its bounds may be arrays."""
    step = (np.maximum(high, 0, dtype=np.float64) - np.minimum(low, 0)) / steps
    step = np.where(step > 0, step, 1).astype(np.float32)
    return np.round(values / step) * step


def fake_quantize_min_max(values: Array, axes: tuple[int, ...] | None, steps: int, is_symmetric: bool) -> Array:
    """Return the values rounded within their own range, of which one is taken over these axes, or over all."""
    low, high = values.min(axes, keepdims=True, initial=0), values.max(axes, keepdims=True, initial=0)
    if is_symmetric:
        high = np.maximum(high, -low)
        low = -high
    return fake_quantize(values, low, high, steps)
