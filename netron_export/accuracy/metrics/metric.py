"""The measures of how close a model's outputs are to the float model's. Each is one record."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from netron_export.accuracy.findings import FINE_DB, Score
from netron_export.accuracy.metrics.estimate import EXACT_DB
from netron_export.errors import ExportError, first_line
from netron_export.samples.inputs import Array, np

_SUMS_TO_ONE = 0.05  # a quantized Softmax misses by some hundredths
_LEAST_PROBABILITY = 1e-8
_ROWS_AT_ONCE = 16  # so that the arrays of a large vocabulary stay in the processor's cache


class Outputs(list[Array]):
    """One sample's outputs in the model's order, as a user's metric gets them. A name works as an index too."""

    def __init__(self, arrays: Sequence[Array], names: Sequence[str]) -> None:
        super().__init__(arrays)
        self.names = list(names)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)


class Sums(NamedTuple):
    """Over the rows of some samples."""

    rows: int = 0
    value: float = 0.0
    perfect: float = 0.0
    loss: float = 0.0


class Metric(NamedTuple):
    name: str
    sums_of: Callable[[Outputs, Outputs], Sums] | None
    """None for decibels, which ``Comparison`` adds up part by part."""
    fine_loss: float | None
    """Below this loss, nothing is worth repairing. None where only the user knows."""
    takes: str = "all"
    """The outputs that it gets: ``all``, those that are ``numbers``, or the ``scores`` of classes."""
    worse: int = 0
    """1 if a larger value is worse, -1 if a smaller one is, and 0 where only the values tell."""

    def fine_loss_for(self, score: Score) -> float:
        """Return the loss that is fine. In a user's metric: a hundredth of today's, or all if the outputs are fine."""
        if self.fine_loss is not None:
            return self.fine_loss
        if score.db >= FINE_DB or not score.loss:
            return score.loss or 1.0
        return (1.0 if math.isinf(score.loss) else score.loss) / 100


def _class_rows(scores: Array) -> Array:
    """Return rows of scores. The classes lie along the last axis, or for a picture's pixels along the second."""
    if scores.ndim >= 4:
        scores = np.moveaxis(scores, 1, -1)
    if not scores.ndim or scores.shape[-1] < 2:
        raise ExportError(
            f"an output of shape {list(scores.shape)} has no classes to compare. Use the metric db or cosine."
        )
    return scores.reshape(-1, scores.shape[-1])


def _are_probabilities(rows: Array) -> bool:
    return bool(rows.min() >= 0 and np.abs(rows.sum(-1) - 1).max() < _SUMS_TO_ONE)


def _softmax(rows: Array, are_probabilities: bool) -> tuple[Array, Array]:
    """Return the probabilities and their logarithms."""
    rows = rows.astype(np.float32, copy=False)
    if are_probabilities:
        rows = np.log(np.maximum(rows, _LEAST_PROBABILITY))
    shifted = rows - rows.max(-1, keepdims=True)
    weights = np.exp(shifted)
    totals = weights.sum(-1, keepdims=True)
    return weights / totals, shifted - np.log(totals)


def class_shares(output: Array) -> tuple[Array, bool]:
    """Return the probabilities for each row of an output, and whether it holds scores and not those themselves."""
    rows = _class_rows(output)
    are_probabilities = _are_probabilities(rows[:_ROWS_AT_ONCE])
    return _softmax(rows, are_probabilities)[0], not are_probabilities


def _divergence(expected: Array, actual: Array) -> float:
    are_probabilities, total = _are_probabilities(expected[:_ROWS_AT_ONCE]), 0.0
    for start in range(0, len(expected), _ROWS_AT_ONCE):
        block = slice(start, start + _ROWS_AT_ONCE)
        wanted, wanted_logs = _softmax(expected[block], are_probabilities)
        _, given_logs = _softmax(actual[block], are_probabilities)
        # A class that both models rule out is minus infinity in both.
        total += float(np.sum(wanted * (wanted_logs - given_logs), where=wanted > 0))
    return total if math.isnan(total) else max(total, 0.0)


def _kl(expected: Outputs, actual: Outputs) -> Sums:
    wanted, given = _class_rows(expected[0]), _class_rows(actual[0])
    divergence = _divergence(wanted, given)
    return Sums(len(wanted), divergence, 0.0, divergence)


def _top1(expected: Outputs, actual: Outputs) -> Sums:
    """Count the equal winners. One layer seldom changes any, so the loss is the divergence, which leads to that."""
    wanted, given = _class_rows(expected[0]), _class_rows(actual[0])
    divergence = _divergence(wanted, given)
    same = math.nan if math.isnan(divergence) else float((wanted.argmax(-1) == given.argmax(-1)).sum())
    return Sums(len(wanted), same, len(wanted), divergence)


def _vectors(output: Array) -> Array:
    """Return the vectors of the tokens, or of whole pictures."""
    output = np.atleast_1d(output).astype(np.float64)
    if output.ndim >= 4:
        return output.reshape(len(output), -1)
    return output.reshape(1, -1) if output.shape[-1] == 1 else output.reshape(-1, output.shape[-1])


def _mean_cosine(expected: Array, actual: Array) -> float:
    wanted, given = _vectors(expected), _vectors(actual)
    wanted_lengths, given_lengths = np.linalg.norm(wanted, axis=-1), np.linalg.norm(given, axis=-1)
    lengths = wanted_lengths * given_lengths
    cosines = np.where(lengths == 0, wanted_lengths == given_lengths, (wanted * given).sum(-1) / lengths)
    return float(np.minimum(cosines, 1).mean())


def _cosine(expected: Outputs, actual: Outputs) -> Sums:
    cosines = [_mean_cosine(wanted, given) for wanted, given in zip(expected, actual, strict=True) if wanted.size]
    return Sums(len(cosines), sum(cosines), len(cosines), len(cosines) - sum(cosines))


def _called(function: Callable[..., Any], expected: Outputs, actual: Outputs) -> float:
    """Return what a user's function gives for copies of the outputs, which the search still needs."""
    copies = [Outputs([array.copy() for array in outputs], outputs.names) for outputs in (expected, actual)]
    try:
        return float(function(*copies))
    except Exception as error:
        raise ExportError(
            f"the metric failed ({type(error).__name__}: {first_line(error)}). It gets two lists, the float and the "
            "quantized model's outputs for one sample, and must return one number."
        ) from error


def _users_own(function: Callable[..., Any], expected: Outputs, actual: Outputs) -> Sums:
    """Return a user's metric. What it gives for the reference against itself tells which way is better."""
    perfect, value = _called(function, expected, expected), _called(function, expected, actual)
    if math.isnan(perfect):
        raise ExportError("the metric gives NaN for the float model against itself. Make it return a number there.")
    if math.isfinite(perfect):
        return Sums(1, value, perfect, abs(value - perfect))
    # Such as a peak signal to noise, which is in decibels.
    value = max(min(value, EXACT_DB), -EXACT_DB)
    return Sums(1, value, math.copysign(EXACT_DB, perfect), 10 ** (-math.copysign(1, perfect) * value / 10))


DB = Metric("db", None, fine_loss=1e-4)
KL = Metric("kl", _kl, fine_loss=1e-3, takes="scores", worse=1)
TOP1 = Metric("top1", _top1, fine_loss=1e-3, takes="scores", worse=-1)
COSINE = Metric("cosine", _cosine, fine_loss=5e-5, takes="numbers", worse=-1)
_BY_NAME = {metric.name: metric for metric in (DB, KL, TOP1, COSINE)}


def metric_of(given: object) -> Metric:
    if callable(given):
        name = getattr(given, "__name__", "").strip("<>") or "metric"
        # Reports know the four by their names.
        return Metric(f"own {name}" if name in _BY_NAME else name, partial(_users_own, given), fine_loss=None)
    if not isinstance(given, str) or given not in _BY_NAME:
        raise ExportError(f"there is no metric {given!r}. Give {', '.join(_BY_NAME)}, or a function of both outputs.")
    return _BY_NAME[given]
