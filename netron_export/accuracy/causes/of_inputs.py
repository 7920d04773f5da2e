"""The faults of an activation's quantizer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

from netron_export import ops
from netron_export.accuracy.causes.record import Kind, Proof, Scene, number_text, span_text
from netron_export.accuracy.causes.sites import Seen, Span, rounded_within
from netron_export.accuracy.causes.trial import MOST_TRIED, Suspicion, proof_of
from netron_export.accuracy.layer_errors import Probe
from netron_export.accuracy.masks import MASKED_BELOW, before_softmax, unmasked
from netron_export.accuracy.noise import median_channel, np
from netron_export.accuracy.parts import Piece
from netron_export.running.base import Array

_TOO_WIDE, _TOO_NARROW, _MANY_CLIPPED = 4, 2, 0.02
_UNLIKE_PARTS, _OUTLYING = 8, 6
_SURELY_A_MASK = -5_000
_FIXED_RANGES = "SoftMax", "Sigmoid", "Tanh"  # quantizers give these their range without calibrating

Mend = Callable[[int], Array]
"""Returns the values of a tried sample as a sound quantizer would give them."""


def _errors(seen: Seen, values_of: Mend) -> list[Array]:
    errors = []
    for at, plain in enumerate(seen.plain):
        errors.append(np.where(np.isfinite(plain), (values_of(at) - plain) / seen.factors, 0).astype(np.float32))
    return errors


def suspicion_of(seen: Seen, evidence: str, mend: Mend) -> Suspicion:
    now, mended = partial(_errors, seen, seen.rounded.__getitem__), partial(_errors, seen, mend)
    shapes = [plain.shape for plain in seen.plain]
    return Suspicion(seen.site.readers, shapes, now, mended, seen.site.layers, evidence, seen)


def _place(seen: Seen) -> str:
    return "the output" if seen.site.is_output else "the input"


def _with_fitting_range(seen: Seen) -> Mend:
    return lambda at: rounded_within(seen.plain[at], seen.span.low, seen.span.high, seen.site.steps)


def _holds_mask(scores: Array) -> bool:
    """Low scores trail off, and a mask stands apart."""
    counted = unmasked(scores)
    if counted.all() or not counted.any():
        return False
    return bool(scores[~counted].max() - scores[counted].min() < MASKED_BELOW / 2)


def _mask(scene: Scene, seen: Seen) -> Suspicion | None:
    was_calibrated_on_one = seen.limits.low <= min(_SURELY_A_MASK, -_TOO_WIDE * seen.limits.high)
    if not (was_calibrated_on_one or any(map(_holds_mask, seen.plain))):
        return None
    if seen.site.tensor.node not in before_softmax(scene.pair.twins.original):
        return None
    lowest, scores = min(float(plain.min()) for plain in seen.plain), Span()
    for plain in seen.plain:
        scores.add(plain[unmasked(plain)])
    if not seen.is_static or not seen.limits.width:
        evidence = f"A quantizer covers an attention mask of {number_text(lowest)}."
    elif seen.limits.low > MASKED_BELOW:
        evidence = f"A quantizer cuts an attention mask of {number_text(lowest)} off at {number_text(seen.limits.low)}."
    else:
        evidence = (
            f"A quantizer covers an attention mask, so its scale is {number_text(seen.step)}, "
            f"for scores of {span_text(scores.low, scores.high)}."
        )
    return suspicion_of(seen, evidence, seen.plain.__getitem__)


def _joins(scene: Scene, piece: Piece | None) -> Iterator[str]:
    if piece and piece.sources:
        node = scene.pair.twins.original.nodes[piece.tensor.node]
        if ops.op_of(node).joins:
            yield node.name
        for source in piece.sources:
            yield from _joins(scene, source)


def _unlike_parts(scene: Scene, seen: Seen) -> Suspicion | None:
    numbers, spans = seen.part_numbers, [Span() for _ in seen.site.parts.names]
    if any(of_sample is None for of_sample in numbers):
        return None
    for plain, of_sample in zip(seen.plain, numbers, strict=True):
        for part, span in enumerate(spans):
            span.add(plain[of_sample == part])
    by_width = sorted((span for span in spans if span.width), key=lambda span: span.width)
    if not by_width or by_width[-1].width < _UNLIKE_PARTS * by_width[0].width:
        return None
    lows, highs = np.array([span.low for span in spans]), np.array([span.high for span in spans])

    def each_by_itself(at: int) -> Array:
        return rounded_within(seen.plain[at], lows[numbers[at]], highs[numbers[at]], seen.site.steps)

    suspicion = suspicion_of(seen, _sharing_words(by_width[0], by_width[-1]), each_by_itself)
    return suspicion._replace(joins=list(_joins(scene, seen.site.parts.whole)))


def _sharing_words(small: Span, large: Span) -> str:
    first, second = span_text(small.low, small.high), span_text(large.low, large.high)
    return f"Values of {first} share a quantizer with values of {second}."


def _is_loose(seen: Seen, span: Span) -> bool:
    used = Span(max(span.low, seen.limits.low), min(span.high, seen.limits.high))
    return seen.limits.width >= _TOO_WIDE * used.width


def _fills_the_range(scene: Scene, seen: Seen) -> Span | None:
    """Return other values for whose sake a range is as wide as it is."""
    for other in scene.seen:
        if other.limits == seen.limits and not _is_loose(seen, other.span):
            return other.span
    return None if _is_loose(seen, seen.entering) else seen.entering


def _has_fixed_range(scene: Scene, seen: Seen) -> bool:
    return scene.pair.twins.original.nodes[seen.site.tensor.node].node_type in _FIXED_RANGES and math.isclose(
        seen.limits.high, 1, rel_tol=0.02
    )


def _mixed_ranges(scene: Scene, seen: Seen) -> Suspicion | None:
    if suspicion := _unlike_parts(scene, seen):
        return suspicion
    if not math.isfinite(seen.limits.low) or _has_fixed_range(scene, seen) or not _is_loose(seen, seen.span):
        return None
    if (large := _fills_the_range(scene, seen)) is None:
        return None
    return suspicion_of(seen, _sharing_words(seen.span, large), _with_fitting_range(seen))


def _calibration(scene: Scene, seen: Seen) -> Suspicion | None:
    if not math.isfinite(seen.limits.low) or not seen.span.width or _has_fixed_range(scene, seen):
        return None
    clipped = seen.clipped / sum(plain.size for plain in seen.plain)
    is_narrow = clipped >= _MANY_CLIPPED or (clipped > 0 and seen.span.width >= _TOO_NARROW * seen.limits.width)
    is_wide = _is_loose(seen, seen.span) and _fills_the_range(scene, seen) is None
    if not is_narrow and not is_wide:
        return None
    evidence = (
        f"The range of {_place(seen)} is {span_text(seen.limits.low, seen.limits.high)}, "
        f"and the samples span {span_text(seen.span.low, seen.span.high)}"
    )
    ending = f": {100 * clipped:.3g}% of the values are clipped." if is_narrow else "."
    return suspicion_of(seen, evidence + ending, _with_fitting_range(seen))


def _outliers(scene: Scene, seen: Seen) -> Suspicion | None:
    reader, rank = seen.site.readers[0], seen.plain[0].ndim
    node_type = scene.pair.twins.original.nodes[reader.target].node_type
    axis = Probe(reader.tensor, node_type, False, None).channel_axis(rank)
    if not rank or len({(plain.ndim, plain.shape[axis : axis + 1]) for plain in seen.plain}) > 1:
        return None
    others = tuple(other for other in range(rank) if other != axis)
    lows = np.min([plain.min(others, keepdims=True) for plain in seen.plain], axis=0)
    highs = np.max([plain.max(others, keepdims=True) for plain in seen.plain], axis=0)
    sizes = np.maximum(highs, -lows).ravel()
    if not np.isfinite(sizes).all() or not sizes.any():
        return None
    usual = median_channel(sizes)
    if sizes.max() < _OUTLYING * usual:
        return None
    evidence = (
        f"Channel {sizes.argmax()} of {_place(seen)} reaches {number_text(sizes.max())}, "
        f"{number_text(sizes.max() / usual)} times the median channel."
    )
    # No channel gets a finer step than the median one, so that only the outliers' harm is taken away.
    bounds = np.minimum(lows, -usual * (lows.min() < 0)), np.maximum(highs, usual)
    return suspicion_of(seen, evidence, lambda at: rounded_within(seen.plain[at], *bounds, seen.site.steps))


def _test(suspect: Callable[[Scene, Seen], Suspicion | None], scene: Scene) -> Proof | None:
    suspicions = [suspicion for seen in scene.seen if (suspicion := suspect(scene, seen))]

    def worst_db(place: int) -> float:
        is_at_an_end = place in (0, len(suspicions) - 1)
        return -math.inf if is_at_an_end else min((scene.blamed[n].own_db for n in suspicions[place].layers), default=0)

    tried = sorted(range(len(suspicions)), key=worst_db)[:MOST_TRIED]
    return proof_of(scene, [suspicions[place] for place in sorted(tried)])


MASK = Kind("mask", partial(_test, _mask))
MIXED_RANGES = Kind("mixed_ranges", partial(_test, _mixed_ranges), "a range for each")
CALIBRATION = Kind("calibration", partial(_test, _calibration), "a range that fits")
OUTLIERS = Kind("outliers", partial(_test, _outliers), "the large channels apart")
