"""Runs the switched model on kept samples, and says how far each choice of float layers is from the float model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from netron_export.accuracy.estimate import EXACT_DB
from netron_export.accuracy.findings import Score
from netron_export.accuracy.measure import Kept
from netron_export.accuracy.metrics import Metric
from netron_export.accuracy.noise import np
from netron_export.accuracy.outputs import Output
from netron_export.accuracy.splice import SwitchedModel
from netron_export.accuracy.tally import Tally, new_tally
from netron_export.accuracy.twins import Layers
from netron_export.errors import ExportError
from netron_export.running.samples import Sample
from netron_export.support import progress

SEARCH_WORK = 40_000_000
_FEWEST_TO_SPLIT, _SEARCHED_EVERY, _MOST_SEARCHED = 12, 3, 8
_SAME_DB = 0.1


class Batch(NamedTuple):
    inputs: Sample
    members: list[Kept]


def _by_shape(samples: Iterable[Kept]) -> list[list[Kept]]:
    """Return the largest group first."""
    groups = defaultdict(list)
    for kept in samples:
        groups[tuple(array.shape for array in kept.sample.values())].append(kept)
    return sorted(groups.values(), key=len, reverse=True)


def affordable(samples: Iterable[Kept], most: int, work: int = SEARCH_WORK) -> list[Kept]:
    taken: list[Kept] = []
    for kept in samples:
        if taken and (len(taken) == most or sum(one.work for one in taken) + kept.work > work):
            break
        taken.append(kept)
    return taken


def searched_and_judged(samples: list[Kept]) -> tuple[list[Kept], list[Kept]]:
    """An order that is judged on the samples that found it looks better than it is."""
    candidates, judged = samples, samples
    if len(samples) >= _FEWEST_TO_SPLIT:
        candidates = samples[::_SEARCHED_EVERY]
        judged = [kept for place, kept in enumerate(samples) if place % _SEARCHED_EVERY]
    alike_first = [kept for group in _by_shape(candidates) for kept in group]
    return affordable(alike_first, _MOST_SEARCHED), judged


def _batch(members: list[Kept]) -> Batch:
    if len(members) == 1:
        return Batch(members[0].sample, members)
    return Batch({name: np.concatenate([kept.sample[name] for kept in members]) for name in members[0].sample}, members)


class Trials(NamedTuple):
    model: SwitchedModel
    outputs: list[Output]
    metric: Metric
    may_batch: bool
    """False where a sample's result can depend on the others in its batch."""

    def _add(self, tally: Tally, batch: Batch, in_float: Layers) -> None:
        results, count = self.model(batch.inputs, in_float), len(batch.members)
        shares = {number: np.split(array, count) if count > 1 else [array] for number, array in results.items()}
        for place, kept in enumerate(batch.members):
            tally.add(kept.expected, {number: arrays[place] for number, arrays in shares.items()})

    def scores(self, choices: Sequence[Layers], batches: Sequence[Batch], stage: str = "") -> list[Score]:
        """Each batch goes through all the choices at once, since a change of shape costs the runtime time."""
        tallies = [new_tally(self.metric, self.outputs) for _ in choices]
        for done, (batch, place) in enumerate(product(batches, range(len(choices)))):
            if stage:
                progress.report(stage, done / (len(batches) * len(choices)))
            if tallies[place].comparison.is_finite:
                self._add(tallies[place], batch, choices[place])
        return [tally.score for tally in tallies]

    def _runs_in_batches(self, two: list[Kept]) -> bool:
        try:
            [together] = self.scores([frozenset()], [_batch(two)])
        except (ExportError, ValueError, IndexError):  # the first axis is no batch, or has a fixed size
            return False
        [apart] = self.scores([frozenset()], [_batch([kept]) for kept in two])
        return abs(together.db) < EXACT_DB and abs(apart.db - together.db) < _SAME_DB

    def batched(self, samples: list[Kept]) -> list[Batch]:
        """Small samples run several times faster together. That is done only if it gives the same result."""
        groups = _by_shape(samples)
        if not (self.may_batch and len(groups[0]) > 1 and self._runs_in_batches(groups[0][:2])):
            return [_batch([kept]) for kept in samples]
        batches = []
        for group in groups:
            while group:
                batches.append(_batch(affordable(group, len(group))))
                group = group[len(batches[-1].members) :]
        return batches
