"""Finds the layers that help the output most when they are left in float, by running."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from netron_export import ops
from netron_export.accuracy.findings import Score
from netron_export.accuracy.measure import Kept, Measurement
from netron_export.accuracy.programs import Pair
from netron_export.accuracy.splice import Owners, only_follows, owners_before, switched_model
from netron_export.accuracy.trials import Trials, searched_and_judged
from netron_export.accuracy.twins import Layers, Twins
from netron_export.running.base import Side
from netron_export.support import progress

SUSPECTS = 16
_FRESH_STARTS, _LITTLE_GAIN = 2, 0.2
HOPELESS = 1e12  # the loss of an output that is no number


class Curve(NamedTuple):
    order: list[int]
    scores: list[Score]
    """On the judged samples, with none of the layers taken, with the first, and so on."""
    judged_samples: int
    measured: frozenset[int]
    """The places in ``scores`` that were run."""


def groups_to_try(twins: Twins, owners: Owners, own_ratios: Sequence[float]) -> list[Layers]:
    """Return the layers with the worst errors of their own, alone and with those without which that is no use."""
    suspects = sorted(range(len(own_ratios)), key=lambda number: -own_ratios[number])
    overflowing = [number for number in suspects if math.isinf(own_ratios[number])]
    suspects = suspects[len(overflowing) :][:SUSPECTS]
    ends = {twins.layers[number].ends[Side.QUANTIZED]: number for number in suspects}
    groups = [frozenset(overflowing)]
    for number in suspects:
        entries = twins.entries_of(Side.QUANTIZED, twins.layers[number])
        groups += [frozenset({number}), owners_before(owners, entries) | {number}]
        # An outlier that two layers in a row both cut off is saved only when both are in float.
        groups += [frozenset({number, ends[edge.tensor.node]}) for edge in entries if edge.tensor.node in ends]
    followers = {number for number in suspects if only_follows(twins, owners, number)}
    groups = [group - followers for group in groups]
    return [group for group in dict.fromkeys(groups) if group]


class _Guess(NamedTuple):
    change: float
    """Of the noise, for each layer that a group costs, when it was last measured."""
    group: int
    measured_after: int = -1


def _fresh_guesses(groups: Sequence[Layers]) -> list[_Guess]:
    return [_Guess(-math.inf, group) for group in range(len(groups))]


def greedy_order(
    groups: Sequence[Layers], noise_with: Callable[[Layers], float], own: Sequence[float], first: Sequence[int] = ()
) -> list[int]:
    """Take the group that helps most for each layer that it costs, again and again.

    Noises roughly add up, so what a group gained earlier is a fair guess of its gain now, and only the best guess is
    measured anew. But a large error may hide another, so where the best gains little, all are measured again.
    """
    order = list(first)
    guesses, fresh_starts, count = _fresh_guesses(groups), _FRESH_STARTS, len(frozenset(first).union(*groups))
    while guesses:
        progress.report("searching for a repair", len(order) / count)
        best = heapq.heappop(guesses)
        layers, now = groups[best.group].difference(order), noise_with(frozenset(order))
        if not layers:
            continue
        is_stale = any(guess.measured_after < len(order) for guess in guesses)
        if best.measured_after < len(order):
            change = (noise_with(layers.union(order)) - now) / len(layers)
            heapq.heappush(guesses, _Guess(change, best.group, len(order)))
        elif is_stale and fresh_starts and -best.change < _LITTLE_GAIN * now:
            fresh_starts -= 1
            guesses = _fresh_guesses(groups)
        else:
            order += sorted(layers, key=lambda number: (-own[number], number))
    return order


def may_batch(twins: Twins, measured: Measurement) -> bool:
    """A dynamic quantizer takes one range for the whole batch, and a threshold mixes its rows."""
    for node in twins.quantized.nodes:
        if node.node_type in ("DynamicQuantizeLinear", "choose_qparams") or ops.op_of(node).quantizes_input:
            return False
    return not any(output.choice for output in measured.outputs)


def judged_scores(trials: Trials, choices: Sequence[Layers], judged: list[Kept]) -> list[Score]:
    return trials.scores(choices, trials.batched(judged), "judging the repair")


def curve_by_gain(pair: Pair, owners: Owners, measured: Measurement, first: Sequence[int]) -> Curve:
    progress.report("compiling the repairs")
    own = [error.ratio for error in measured.own]
    groups = groups_to_try(pair.twins, owners, own)
    model = switched_model(pair, owners, frozenset(first).union(*groups))
    trials = Trials(model, measured.outputs, measured.metric, may_batch(pair.twins, measured))
    searched, judged = searched_and_judged(measured.kept)
    batches, known = trials.batched(searched), dict[Layers, float]()

    def noise_with(in_float: Layers) -> float:
        if in_float not in known:
            known[in_float] = min(trials.scores([in_float], batches)[0].loss, HOPELESS)
        return known[in_float]

    order = greedy_order(groups, noise_with, own, first)
    choices = [frozenset(order[:count]) for count in range(len(order) + 1)]
    return Curve(order, judged_scores(trials, choices, judged), len(judged), frozenset(range(len(choices))))
