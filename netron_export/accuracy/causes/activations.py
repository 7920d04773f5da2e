"""The faults of an activation's quantizer."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from netron_export.accuracy.causes.evidence import (
    MOST_TRIED,
    CauseTest,
    Context,
    Evidence,
    Hypothesis,
    number_text,
    span_text,
)
from netron_export.accuracy.causes.observers import Observer, Span
from netron_export.accuracy.measure.layers import channel_axis
from netron_export.accuracy.metrics.masks import MASKED_BELOW, unmasked
from netron_export.accuracy.metrics.noise import median_channel
from netron_export.backends.rounding import fake_quantize
from netron_export.samples.inputs import Array, np

_TOO_WIDE, _TOO_NARROW, _MANY_CLIPPED = 4, 2, 0.02
_UNLIKE_PARTS, _OUTLYING = 8, 6
_SURELY_A_MASK = -5_000
_FIXED_RANGES = "SoftMax", "Sigmoid", "Tanh"  # quantizers give these their range without calibrating

Mend = Callable[[int], Array]
"""Returns the values of a tried sample as a sound quantizer would give them."""


def _errors(observer: Observer, values_of: Mend) -> list[Array]:
    errors = []
    for at, plain in enumerate(observer.plain):
        errors.append(np.where(np.isfinite(plain), (values_of(at) - plain) / observer.factors, 0).astype(np.float32))
    return errors


def hypothesis_of(observer: Observer, text: str, mend: Mend) -> Hypothesis:
    now, mended = partial(_errors, observer, observer.rounded.__getitem__), partial(_errors, observer, mend)
    shapes = [plain.shape for plain in observer.plain]
    return Hypothesis(observer.readers, shapes, now, mended, observer.layers, text, observer)


def _place(observer: Observer) -> str:
    return "the output" if observer.is_output else "the input"


def _with_fitting_range(observer: Observer) -> Mend:
    return lambda at: fake_quantize(observer.plain[at], observer.span.low, observer.span.high, observer.steps)


def _holds_mask(scores: Array) -> bool:
    """Return whether some scores stand apart, far below the others. Low scores alone would trail off."""
    counted = unmasked(scores)
    if counted.all() or not counted.any():
        return False
    return bool(scores[~counted].max() - scores[counted].min() < MASKED_BELOW / 2)


def _mask(context: Context, observer: Observer) -> Hypothesis | None:
    was_calibrated_on_one = observer.limits.low <= min(_SURELY_A_MASK, -_TOO_WIDE * observer.limits.high)
    if not (was_calibrated_on_one or any(map(_holds_mask, observer.plain))):
        return None
    if observer.tensor.producer not in context.masks:
        return None
    lowest, scores = min(float(plain.min()) for plain in observer.plain), Span()
    for plain in observer.plain:
        scores.add(plain[unmasked(plain)])
    if not observer.is_static or not observer.limits.width:
        text = f"A quantizer covers an attention mask of {number_text(lowest)}."
    elif observer.limits.low > MASKED_BELOW:
        text = f"A quantizer cuts an attention mask of {number_text(lowest)} off at {number_text(observer.limits.low)}."
    else:
        text = (
            f"A quantizer covers an attention mask, so its scale is {number_text(observer.step)}, "
            f"for scores of {span_text(scores.low, scores.high)}."
        )
    return hypothesis_of(observer, text, observer.plain.__getitem__)


def _unlike_parts(observer: Observer) -> Hypothesis | None:
    numbers, spans = observer.part_numbers, [Span() for _ in observer.parts.names]
    if any(of_sample is None for of_sample in numbers):
        return None
    for plain, of_sample in zip(observer.plain, numbers, strict=True):
        for part, span in enumerate(spans):
            span.add(plain[of_sample == part])
    by_width = sorted((span for span in spans if span.width), key=lambda span: span.width)
    if not by_width or by_width[-1].width < _UNLIKE_PARTS * by_width[0].width:
        return None
    lows, highs = np.array([span.low for span in spans]), np.array([span.high for span in spans])

    def each_by_itself(at: int) -> Array:
        return fake_quantize(observer.plain[at], lows[numbers[at]], highs[numbers[at]], observer.steps)

    hypothesis = hypothesis_of(observer, _sharing_words(by_width[0], by_width[-1]), each_by_itself)
    return hypothesis._replace(nodes=observer.parts.joins)


def _sharing_words(small: Span, large: Span) -> str:
    first, second = span_text(small.low, small.high), span_text(large.low, large.high)
    return f"Values of {first} share a quantizer with values of {second}."


def _is_loose(observer: Observer, span: Span) -> bool:
    used = Span(max(span.low, observer.limits.low), min(span.high, observer.limits.high))
    return observer.limits.width >= _TOO_WIDE * used.width


def _fills_the_range(context: Context, observer: Observer) -> Span | None:
    """Return other values for whose sake a range is as wide as it is."""
    for other in context.observers:
        if other.limits == observer.limits and not _is_loose(observer, other.span):
            return other.span
    return None if _is_loose(observer, observer.entering) else observer.entering


def _has_fixed_range(observer: Observer) -> bool:
    return observer.tensor.producer.type in _FIXED_RANGES and math.isclose(observer.limits.high, 1, rel_tol=0.02)


def _mixed_ranges(context: Context, observer: Observer) -> Hypothesis | None:
    if hypothesis := _unlike_parts(observer):
        return hypothesis
    if not math.isfinite(observer.limits.low) or _has_fixed_range(observer) or not _is_loose(observer, observer.span):
        return None
    if (large := _fills_the_range(context, observer)) is None:
        return None
    return hypothesis_of(observer, _sharing_words(observer.span, large), _with_fitting_range(observer))


def _calibration(context: Context, observer: Observer) -> Hypothesis | None:
    if not math.isfinite(observer.limits.low) or not observer.span.width or _has_fixed_range(observer):
        return None
    clipped = observer.clipped / sum(plain.size for plain in observer.plain)
    is_narrow = clipped >= _MANY_CLIPPED or (clipped > 0 and observer.span.width >= _TOO_NARROW * observer.limits.width)
    is_wide = _is_loose(observer, observer.span) and _fills_the_range(context, observer) is None
    if not is_narrow and not is_wide:
        return None
    text = (
        f"The range of {_place(observer)} is {span_text(observer.limits.low, observer.limits.high)}, "
        f"and the samples span {span_text(observer.span.low, observer.span.high)}"
    )
    ending = f": {100 * clipped:.3g}% of the values are clipped." if is_narrow else "."
    return hypothesis_of(observer, text + ending, _with_fitting_range(observer))


def _never_calibrated(context: Context) -> Evidence | None:
    """An observer that saw no sample gives the scale 1. So do those of the weights, which no input's range shows."""
    static = [one for one in context.observers if math.isfinite(one.limits.low) and not _has_fixed_range(one)]
    if len(static) < 2 or not all(math.isclose(one.step, 1, rel_tol=0.005) for one in static):
        return None
    if all((one.plain[0] == np.round(one.plain[0])).all() for one in static):  # it fits whole numbers, such as pixels
        return None
    layers = list(dict.fromkeys(layer for one in static for layer in one.layers))
    text = "The ranges have the scale 1, which a quantizer gives when it has seen no sample."
    return Evidence(layers, text, 1.0, explained=static)


def _outliers(context: Context, observer: Observer) -> Hypothesis | None:
    rank = observer.plain[0].ndim
    axis = channel_axis(observer.readers[0].reader, rank)
    if not rank or len({(plain.ndim, plain.shape[axis : axis + 1]) for plain in observer.plain}) > 1:
        return None
    others = tuple(other for other in range(rank) if other != axis)
    lows = np.min([plain.min(others, keepdims=True) for plain in observer.plain], axis=0)
    highs = np.max([plain.max(others, keepdims=True) for plain in observer.plain], axis=0)
    sizes = np.maximum(highs, -lows).ravel()
    if not np.isfinite(sizes).all() or not sizes.any():
        return None
    usual = median_channel(sizes)
    if sizes.max() < _OUTLYING * usual:
        return None
    text = (
        f"Channel {sizes.argmax()} of {_place(observer)} reaches {number_text(sizes.max())}, "
        f"{number_text(sizes.max() / usual)} times the median channel."
    )
    # No channel gets a finer step than the median one, so that only the outliers' harm is taken away.
    bounds = np.minimum(lows, -usual * (lows.min() < 0)), np.maximum(highs, usual)
    return hypothesis_of(observer, text, lambda at: fake_quantize(observer.plain[at], *bounds, observer.steps))


def _lost_activation(context: Context, observer: Observer) -> Hypothesis | None:
    activation, span, margin = observer.activation, observer.span, 2 * observer.step
    if activation is None or not observer.is_static:
        return None
    if not any(one.min() < min(span.low, 0) - margin or one.max() > span.high + margin for one in observer.rounded):
        return None
    text = (
        f"The quantizer dropped this activation, whose values span {span_text(span.low, span.high)}. The range that "
        f"was to take its place is {span_text(observer.limits.low, observer.limits.high)}, and lets the others through."
    )
    hypothesis = hypothesis_of(observer, text, lambda at: np.clip(observer.rounded[at], span.low, span.high))
    return hypothesis._replace(layers=[], nodes=[activation.name])


def _test(propose: Callable[[Context, Observer], Hypothesis | None], context: Context) -> Evidence | None:
    hypotheses = [hypothesis for observer in context.observers if (hypothesis := propose(context, observer))]

    def worst_db(place: int) -> float:
        is_at_an_end = place in (0, len(hypotheses) - 1)
        return -math.inf if is_at_an_end else min(map(context.own_db, hypotheses[place].layers), default=0)

    tried = sorted(range(len(hypotheses)), key=worst_db)[:MOST_TRIED]
    return context.test([hypotheses[place] for place in sorted(tried)])


LOST_ACTIVATION = CauseTest("lost_activation", partial(_test, _lost_activation), "the activation back")
MASK = CauseTest("mask", partial(_test, _mask))
MIXED_RANGES = CauseTest("mixed_ranges", partial(_test, _mixed_ranges), "a range for each")
CALIBRATION = CauseTest(
    "calibration", lambda context: _never_calibrated(context) or _test(_calibration, context), "a range that fits"
)
OUTLIERS = CauseTest("outliers", partial(_test, _outliers), "the large channels apart")
