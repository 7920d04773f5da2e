"""Orders all layers by what they gain for each byte, and measures the curve of the metric against the size."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

from netron_export.accuracy.donor import Donor
from netron_export.accuracy.effects import effects_of
from netron_export.accuracy.findings import Score
from netron_export.accuracy.measure import Kept, Measurement
from netron_export.accuracy.programs import Pair
from netron_export.accuracy.search import HOPELESS, Curve, judged_scores, may_batch
from netron_export.accuracy.trials import SEARCH_WORK, Trials, affordable, searched_and_judged
from netron_export.support import progress

_JUDGED_WORK, _CURVE_WORK = 2 * SEARCH_WORK, 25 * SEARCH_WORK
_FEWEST_POINTS, _MOST_POINTS = 12, 64
_NEGLIGIBLE = 1e-3  # of the whole loss. A layer in float is slower, also where it takes no more bytes.


def by_gain_for_each_byte(losses: Mapping[int, float], costs: Mapping[int, int]) -> list[int]:
    least = _NEGLIGIBLE * sum(loss for loss in losses.values() if loss < HOPELESS)

    def worth(number: int) -> tuple[float, float]:
        loss, cost = losses[number], costs[number]
        if loss >= HOPELESS or (cost <= 0 and loss > least):
            return math.inf, loss
        return (loss / cost if cost > 0 else 0.0), loss

    return sorted(losses, key=worth, reverse=True)


def counts_to_measure(sizes: Sequence[int], points: int) -> list[int]:
    """``sizes`` begins with no layer taken. The points lie closer where the curve bends most, at its start."""
    if len(sizes) <= points:
        return list(range(len(sizes)))
    rising = list(accumulate(sizes, max))
    counts = {0, 1, len(sizes) - 1}
    for point in range(1, points - 1):
        share = (point / (points - 1)) ** 2
        counts.add(bisect_left(rising, rising[0] + share * (rising[-1] - rising[0])))
        if rising[-1] == rising[0] or point % 3 == 0:  # layers without weights take no bytes
            counts.add(round(share * (len(sizes) - 1)))
    return sorted(counts)


def _between(first: Score, last: Score, share: float) -> Score:
    if not math.isfinite(first.loss + last.loss):
        return first
    return Score(*(start + share * (end - start) for start, end in zip(first, last, strict=True)))


def filled_in(known: Mapping[int, Score], losses: Sequence[float]) -> list[Score]:
    """Single effects roughly add up, so they tell how the way between two measured points is shared out."""
    scores = [known[0]]
    for start, end in pairwise(sorted(known)):
        gains = list(accumulate(losses[start:end]))
        for gain in gains[:-1]:
            scores.append(_between(known[start], known[end], gain / gains[-1] if gains[-1] else 0.0))
        scores.append(known[end])
    return scores


def _judges(kept: list[Kept], searched: list[Kept]) -> list[Kept]:
    """Prefer samples that did not find the order."""
    others = [one for one in kept if not any(one is other for other in searched)]
    return affordable(others if len(others) >= len(searched) else kept, len(kept), _JUDGED_WORK)


def curve_by_size(pair: Pair, donor: Donor, measured: Measurement) -> Curve:
    searched, _ = searched_and_judged(measured.kept)
    effects = effects_of(pair, measured, searched, list(donor.numbers))
    losses = {number: min(effects[number].loss, HOPELESS) if number in effects else 0.0 for number in donor.numbers}
    smallest = donor.bytes_with(())
    order = by_gain_for_each_byte(losses, {number: donor.bytes_with([number]) - smallest for number in losses})
    sizes = [donor.bytes_with(order[:count]) for count in range(len(order) + 1)]

    progress.report("compiling the repairs")
    judged = _judges(measured.kept, searched)
    points = _CURVE_WORK // max(sum(kept.work for kept in judged), 1)
    counts = counts_to_measure(sizes, min(max(points, _FEWEST_POINTS), _MOST_POINTS))
    trials = Trials(donor.switched(order), measured.outputs, measured.metric, may_batch(donor.pair.twins, measured))
    scores = judged_scores(trials, [donor.own(order[:count]) for count in counts], judged)
    known = dict(zip(counts, scores, strict=True))
    return Curve(order, filled_in(known, [losses[number] for number in order]), len(judged), frozenset(counts))


def best_within(size: int, donor: Donor, curve: Curve) -> tuple[list[int], float]:
    """Return the layers to take for the lowest loss within a size, and a loss that they reach."""
    fitting = [count for count in range(len(curve.order) + 1) if donor.bytes_with(curve.order[:count]) <= size]
    count = min(fitting, key=lambda count: (curve.scores[count].loss, count))
    layers, room_is_left = curve.order[:count], count == fitting[-1]
    # The next layer is too large, but smaller ones after it may still fit.
    for place in range(count + 1, len(curve.order)) if room_is_left else ():
        helps = curve.scores[place + 1].loss < curve.scores[place].loss
        if helps and donor.bytes_with([*layers, curve.order[place]]) <= size:
            layers = [*layers, curve.order[place]]
    return layers, curve.scores[count].loss
