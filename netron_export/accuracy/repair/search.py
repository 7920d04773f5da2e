"""Orders the layers by what taking them gains, alone or for each byte, and measures the curve of that order."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise, product
from typing import NamedTuple

from netron_export.accuracy.findings import Score
from netron_export.accuracy.measure.layers import LayerMeasurement, affordable
from netron_export.accuracy.measure.outputs import CachedSample, OutputMeasurement
from netron_export.accuracy.measure.perturbation import estimated_losses
from netron_export.accuracy.metrics.estimate import EXACT_DB
from netron_export.accuracy.pairing.layers import Layer, Layers
from netron_export.accuracy.repair.source import LayerSource
from netron_export.accuracy.repair.splice import Owners, only_follows, owners_before
from netron_export.accuracy.repair.upgrades import Option, upgrades
from netron_export.errors import ExportError
from netron_export.samples.inputs import Sample, np
from netron_export.support import progress

SEARCH_WORK = 40_000_000
_ESTIMATED_WORK, _JUDGED_WORK, _CURVE_WORK = 60_000_000, 60_000_000, 500_000_000
_SEARCHED_WORK, _GREEDY_WORK, _STEPS_WORK = 8_000_000, 500_000_000, 300_000_000
_FEWEST_TO_SPLIT, _SEARCHED_EVERY, _MOST_SEARCHED = 12, 3, 8
_SAME_DB = 0.1
_WORST_LAYERS, _FRESH_STARTS, _LITTLE_GAIN = 16, 2, 0.2
_FEWEST_POINTS, _MOST_POINTS = 12, 64
_NEGLIGIBLE = 1e-3  # of the whole loss. A layer in float is slower, also where it takes no more bytes.
_HOPELESS = 1e12  # the loss of an output that is no number


class Curve(NamedTuple):
    order: list[Layer]
    scores: list[Score]
    """On the judged samples, with none of the layers taken, with the first, and so on."""
    judged_samples: int
    measured: frozenset[int]
    """The places in ``scores`` that were run."""


def _by_shape(samples: Iterable[CachedSample]) -> list[list[CachedSample]]:
    """Return the samples in groups of one shape, the largest first."""
    groups = defaultdict(list)
    for sample in samples:
        groups[tuple(array.shape for array in sample.inputs.values())].append(sample)
    return sorted(groups.values(), key=len, reverse=True)


def _searched_and_judged(samples: list[CachedSample], work: int) -> tuple[list[CachedSample], list[CachedSample]]:
    """Split the samples, since an order that is judged on those that found it looks better than it is."""
    searched, judged = samples, samples
    if len(samples) >= _FEWEST_TO_SPLIT:
        searched = samples[::_SEARCHED_EVERY]
        judged = [sample for sample in samples if sample not in searched]
    alike_first = [sample for group in _by_shape(searched) for sample in group]
    return affordable(alike_first, _MOST_SEARCHED, work), judged


class _Batch(NamedTuple):
    inputs: Sample
    members: list[CachedSample]


def _batch(members: list[CachedSample]) -> _Batch:
    if len(members) == 1:
        return _Batch(members[0].inputs, members)
    return _Batch({name: np.concatenate([one.inputs[name] for one in members]) for name in members[0].inputs}, members)


class _Runner:
    """Scores choices of layers on the switched model."""

    def __init__(self, source: LayerSource, layers: Iterable[Layer], outputs: OutputMeasurement) -> None:
        progress.report("compiling the repairs")
        self.source, self.model, self.outputs = source, source.switched(layers), outputs
        outputs.check_candidate(lambda sample: self.model(dict(sample), frozenset()))

    def scores(self, choices: Sequence[Iterable[Layer]], batches: Sequence[_Batch], stage: str = "") -> list[Score]:
        """Return each choice's score. A batch goes through all at once, since a change of shape costs time."""
        scorers, taken = [self.outputs.scorer() for _ in choices], list(map(self.source.own, choices))
        for done, (batch, place) in enumerate(product(batches, range(len(choices)))):
            if stage:
                progress.report(stage, done / (len(batches) * len(choices)))
            if scorers[place].comparison.is_finite:
                results, count = self.model(batch.inputs, taken[place]), len(batch.members)
                shares = [np.split(array, count) if count > 1 else [array] for array in results]
                for at, sample in enumerate(batch.members):
                    scorers[place].add(sample.expected, [arrays[at] for arrays in shares])
        return [scorer.score for scorer in scorers]

    def _runs_in_batches(self, two: list[CachedSample]) -> bool:
        """Return whether samples give the same together. A dynamic quantizer takes one range for the whole batch."""
        for node in self.source.candidate.nodes:
            if node.type in ("DynamicQuantizeLinear", "choose_qparams") or node.op.quantizes_input:
                return False
        if len(two) < 2 or any(output.choice for output in self.outputs.outputs):
            return False
        try:
            [together] = self.scores([()], [_batch(two)])
        except (ExportError, ValueError, IndexError):  # the first axis is no batch, or has a fixed size
            return False
        [apart] = self.scores([()], [_batch([sample]) for sample in two])
        return abs(together.db) < EXACT_DB and abs(apart.db - together.db) < _SAME_DB

    def batched(self, samples: list[CachedSample]) -> list[_Batch]:
        """Return the samples in batches if that gives the same result, since small ones then run much faster."""
        groups = _by_shape(samples)
        if not self._runs_in_batches(groups[0][:2]):
            return [_batch([sample]) for sample in samples]
        batches = []
        for group in groups:
            while group:
                batches.append(_batch(affordable(group, len(group), SEARCH_WORK)))
                group = group[len(batches[-1].members) :]
        return batches

    def judged(self, order: Sequence[Layer], counts: Iterable[int], samples: list[CachedSample]) -> list[Score]:
        return self.scores([order[:count] for count in counts], self.batched(samples), "judging the repair")


def _groups_to_try(errors: LayerMeasurement, owners: Owners) -> list[Layers]:
    """Return the layers with the worst errors of their own, alone and with those without which that is no use."""
    overflowing = [layer for layer in errors.own if math.isinf(errors.own[layer].ratio)]
    worst = errors.worst_first()[len(overflowing) :][:_WORST_LAYERS]
    by_end = {layer.candidate.end: layer for layer in worst}
    groups = [frozenset(overflowing)]
    for layer in worst:
        entries = layer.candidate.entries
        groups += [frozenset({layer}), owners_before(owners, entries) | {layer}]
        # An outlier that two layers in a row both cut off is saved only when both are in float.
        groups += [frozenset({layer, by_end[edge.producer]}) for edge in entries if edge.producer in by_end]
    followers = {layer for layer in worst if only_follows(owners, layer)}
    followers |= set(errors.pairing.layers) - set(errors.own)  # our edits of those failed
    return [group for group in dict.fromkeys(group - followers for group in groups) if group]


class _Guess(NamedTuple):
    change: float
    """Of the loss, for each layer that a group costs, when it was last measured."""
    group: int
    measured_after: int = -1


def _greedy_order(
    groups: Sequence[Layers],
    loss_with: Callable[[Layers], float],
    rank: Mapping[Layer, int],
    first: Sequence[Layer],
    runs: int,
) -> list[Layer]:
    """Return the order from taking the group that helps most for each layer that it costs, again and again.

    Losses roughly add up, so what a group gained earlier is a fair guess of its gain now, and only the best guess is
    measured anew. But a large error may hide another, so where the best gains little, all are measured again. After
    so many ``runs``, the guesses stand.
    """
    order, fresh = list(first), [_Guess(-math.inf, group) for group in range(len(groups))]
    guesses, fresh_starts, count = list(fresh), _FRESH_STARTS, len(frozenset(first).union(*groups))
    while guesses:
        progress.report("searching for a repair", len(order) / count)
        best = heapq.heappop(guesses)
        if not (layers := groups[best.group].difference(order)):
            continue
        may_run = runs > 0 or best.measured_after < 0
        now = loss_with(frozenset(order)) if may_run else 0.0
        is_stale = any(guess.measured_after < len(order) for guess in guesses)
        if may_run and best.measured_after < len(order):
            runs -= 1
            change = (loss_with(layers.union(order)) - now) / len(layers)
            heapq.heappush(guesses, _Guess(change, best.group, len(order)))
        elif is_stale and fresh_starts and runs > len(groups) and -best.change < _LITTLE_GAIN * now:
            guesses, fresh_starts = list(fresh), fresh_starts - 1
        else:
            order += sorted(layers, key=lambda layer: (rank.get(layer, len(rank)), layer.number))
    return order


def curve_by_gain(
    source: LayerSource, outputs: OutputMeasurement, errors: LayerMeasurement, first: Sequence[Layer]
) -> Curve:
    groups = _groups_to_try(errors, source.owners)
    runner = _Runner(source, frozenset(first).union(*groups), outputs)
    searched, judged = _searched_and_judged(errors.samples, _SEARCHED_WORK)
    batches, known = runner.batched(searched), dict[Layers, float]()

    def loss_with(taken: Layers) -> float:
        if taken not in known:
            known[taken] = min(runner.scores([taken], batches)[0].loss, _HOPELESS)
        return known[taken]

    rank = {layer: at for at, layer in enumerate(errors.worst_first())}
    runs = _GREEDY_WORK // max(sum(sample.work for sample in searched), 1)
    order = _greedy_order(groups, loss_with, rank, first, max(runs, len(groups) + _WORST_LAYERS))
    judged = affordable(judged, len(judged), 4 * _SEARCHED_WORK)
    # The first steps gain most, and are those that are advised. The others are only run if that is cheap.
    points = max(_STEPS_WORK // max(sum(sample.work for sample in judged), 1), _FEWEST_POINTS)
    counts = sorted({0, *range(len(first), min(len(first) + points, len(order))), len(order)})
    scores = dict(zip(counts, runner.judged(order, counts, judged), strict=True))
    return Curve(order, _filled_in(scores, [1.0] * len(order)), len(judged), frozenset(counts))


def _counts_to_measure(sizes: Sequence[int], points: int) -> list[int]:
    """Return counts that lie closer where the curve bends most, at its start. ``sizes`` begins with no layer taken."""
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


def _filled_in(known: Mapping[int, Score], losses: Sequence[float]) -> list[Score]:
    """Return a score for each count. Single effects roughly add up, so they share out the way between known ones."""
    scores = [known[0]]
    for start, end in pairwise(sorted(known)):
        first, last, gains = known[start], known[end], list(accumulate(losses[start:end]))
        for gain in gains[:-1]:
            share = gain / gains[-1] if gains[-1] else 0.0
            between = Score(*(low + share * (high - low) for low, high in zip(first, last, strict=True)))
            scores.append(between if math.isfinite(first.loss + last.loss) else first)
        scores.append(last)
    return scores


def _order_by_size(source: LayerSource, losses: Mapping[Layer, float]) -> dict[Layer, float]:
    """Return the layers to take, each with its gain. Those come first that gain the most for each byte."""
    smallest, least = source.bytes_with(()), _NEGLIGIBLE * sum(loss for loss in losses.values() if loss < _HOPELESS)
    starts: dict[Layer, Option[Layer]] = {}
    options = defaultdict(list)
    for layer, replaced in source.offered.items():
        loss, cost = min(losses.get(replaced, 0.0), _HOPELESS), source.bytes_with([layer]) - smallest
        loss = 0.0 if cost <= 0 and loss <= least else loss
        starts[replaced] = Option(replaced, 0, loss)
        options[replaced].append(Option(layer, 0 if loss == _HOPELESS else cost, loss * source.remaining.get(layer, 0)))
    return {after.form: max(before.loss - after.loss, 0) for _, before, after in upgrades(starts, options)}


def curve_by_size(source: LayerSource, outputs: OutputMeasurement, errors: LayerMeasurement) -> Curve:
    searched, _ = _searched_and_judged(errors.samples, _ESTIMATED_WORK)
    replaced = set(source.offered.values())
    layers = [layer for layer in errors.pairing.layers if layer in replaced and layer in errors.own]
    gains = _order_by_size(source, estimated_losses(errors.pairing, outputs, searched, layers))
    order = list(gains)
    sizes = [source.bytes_with(order[:count]) for count in range(len(order) + 1)]
    others = [sample for sample in errors.samples if sample not in searched]
    judged = affordable(others if len(others) >= len(searched) else errors.samples, len(errors.samples), _JUDGED_WORK)
    points = _CURVE_WORK // max(sum(sample.work for sample in judged), 1)
    counts = _counts_to_measure(sizes, min(max(points, _FEWEST_POINTS), _MOST_POINTS))
    known = dict(zip(counts, _Runner(source, order, outputs).judged(order, counts, judged), strict=True))
    return Curve(order, _filled_in(known, list(gains.values())), len(judged), frozenset(counts))


def best_within(size: int, source: LayerSource, curve: Curve) -> tuple[list[Layer], float]:
    """Return the layers to take for the lowest loss within a size, and a loss that they reach."""
    fitting = [count for count in range(len(curve.order) + 1) if source.bytes_with(curve.order[:count]) <= size]
    count = min(fitting, key=lambda count: (curve.scores[count].loss, count))
    layers, room_is_left = curve.order[:count], count == fitting[-1]
    # The next layer is too large, but smaller ones after it may still fit.
    for place in range(count + 1, len(curve.order)) if room_is_left else ():
        helps = curve.scores[place + 1].loss < curve.scores[place].loss
        if helps and source.bytes_with([*layers, curve.order[place]]) <= size:
            layers = [*layers, curve.order[place]]
    return layers, curve.scores[count].loss
