"""Finds the layers that help the output most when they are left in float, by running.

One program holds the quantized model with the float twin of each suspect beside it, and a switch between the two.
It is compiled once, and the search only sets switches.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from netron_export import progress
from netron_export.errors import ExportError
from netron_export.graph.desc import NodeDesc
from netron_export.reports.blame.errors import (
    MOST_OUTPUT_VALUES,
    Errors,
    Kept,
    compared_outputs,
    model_outputs,
    thinned,
)
from netron_export.reports.blame.noise import Noise, decibels, mean_ratio, np
from netron_export.reports.blame.twins import Inlet, Twins
from netron_export.running.base import Program, Side, Value

SUSPECTS = 16
_SEARCH_SAMPLES, _SEARCH_WORK = 8, 40_000_000
_FRESH_STARTS, _LITTLE_GAIN = 2, 0.2
_SAME_DB = 0.1
_HOPELESS = 1e12  # the noise ratio of an output that is no number

Layers = frozenset[int]
"""Positions in ``Twins.layers``."""


class Step(NamedTuple):
    layer: int
    output_db: float


def _owners(twins: Twins) -> dict[int, Layers]:
    """For each node of the quantized model, return the layers that give or take its output."""
    owners: dict[int, set[int]] = {}
    for number, layer in enumerate(twins.layers):
        for at in layer.ends[Side.QUANTIZED], *[inlet.source for inlet in twins.inlets_of(Side.QUANTIZED, layer)]:
            owners.setdefault(at, set()).add(number)
    return {at: frozenset(layers) for at, layers in owners.items()}


class _Switchboard:
    def __init__(self, errors: Errors, suspects: Sequence[int]) -> None:
        self.twins, self.rescaling, self.bench = errors.twins, errors.rescaling, errors.runtime.workbench()
        self.owners = _owners(self.twins) if errors.runtime.shares_quantizers else {}
        self.switches: dict[str, Layers] = {}  # each is on when all these layers are in float
        self.moves = list(dict.fromkeys(move for number in suspects for move in self._moves(number)))
        self.moves += self._neighbours(suspects)
        numbers = sorted(frozenset().union(*self.moves))
        self.selected: dict[int, Value] = {}  # by a layer's end in the quantized model
        for number in numbers:
            self._add_twin(number)
        for results in zip(*self.twins.results, strict=True) if self.owners else ():
            self._bypass_output_quantizer(*results)
        self.program: Program = self.bench.compile(
            Side.QUANTIZED, model_outputs(self.bench, Side.QUANTIZED, self.twins)
        )

    def _moves(self, number: int) -> list[Layers]:
        """A layer may be left in float alone, or with those that keep its input quantized."""
        inlets = self.twins.inlets_of(Side.QUANTIZED, self.twins.layers[number])
        return [frozenset({number}), self._owners_of(inlets) | {number}]

    def _neighbours(self, suspects: Sequence[int]) -> list[Layers]:
        """An outlier that two layers in a row both cut off is saved only when both are in float."""
        layers, side = self.twins.layers, Side.QUANTIZED
        ends = {layers[number].ends[side]: number for number in suspects}
        sources = {
            number: [inlet.source for inlet in self.twins.inlets_of(side, layers[number])] for number in suspects
        }
        pairs = [frozenset({number, ends[at]}) for number in suspects for at in sources[number] if at in ends]
        return [pair for pair in dict.fromkeys(pairs) if pair not in self.moves]

    def _owners_of(self, inlets: Iterable[Inlet]) -> Layers:
        return frozenset().union(*[self.owners.get(inlet.source, ()) for inlet in inlets])

    def _switch(self, layers: Layers, on: Value, off: Value) -> Value:
        name = f"switch/{len(self.switches)}"
        self.switches[name] = layers
        return self.bench.switch(name, on, off)

    def _feed_from_quantized(self, inlets: list[Inlet]) -> None:
        """Let a part of the float model work on the quantized model's tensors, from before their quantizers."""
        twins = self.twins
        for inlet in inlets:
            giver = twins.counterpart(Side.ORIGINAL, inlet)
            value = self.selected.get(twins.quantized.topology.position[giver.node_id])
            value = self.bench.output(Side.QUANTIZED, giver, inlet.output) if value is None else value
            if (factors := self.rescaling.of_input.get(twins.to_quantized.get(inlet.target, -1))) is not None:
                value = self.bench.scaled(value, 1 / factors)
            self.bench.feed(Side.ORIGINAL, twins.original.nodes[inlet.target], inlet.port_id, value)

    def _keep_shared_quantizers(self, plain: NodeDesc, at: int) -> None:
        """A float layer still gets a quantized input while another layer has a use for that quantizer."""
        model = self.twins.quantized
        for inlet in model.inlets(at):
            upstream = self.twins.inlets(Side.QUANTIZED, inlet.source) if inlet.source not in self.owners else []
            on, off = (
                self.bench.source(Side.ORIGINAL, plain, inlet.port_id),
                self.bench.source(Side.QUANTIZED, model.nodes[at], inlet.port_id),
            )
            if owners := self._owners_of(upstream):
                self.bench.feed(Side.ORIGINAL, plain, inlet.port_id, self._switch(owners, on, off))

    def _add_twin(self, number: int) -> None:
        twins, bench, layer = self.twins, self.bench, self.twins.layers[number]
        model, (plain_end, end) = twins.quantized, layer.ends
        self._feed_from_quantized(twins.inlets_of(Side.ORIGINAL, layer))
        if self.owners:
            self._keep_shared_quantizers(twins.original.nodes[layer.nodes[Side.ORIGINAL]], layer.nodes[Side.QUANTIZED])
        plain = bench.output(Side.ORIGINAL, twins.original.nodes[plain_end])
        if (factors := self.rescaling.of_output.get(layer.nodes[Side.QUANTIZED])) is not None:
            plain = bench.scaled(plain, factors)
        self.selected[end] = self._switch(frozenset({number}), plain, bench.output(Side.QUANTIZED, model.nodes[end]))
        for consumer in set(model.topology.consumers[end]):
            for inlet in model.inlets(consumer):
                if (inlet.source, inlet.output) == (end, 0):
                    bench.feed(Side.QUANTIZED, model.nodes[consumer], inlet.port_id, self.selected[end])

    def _bypass_output_quantizer(self, plain: NodeDesc, result: NodeDesc) -> None:
        original, quantized = (model.topology.position for model in self.twins.models)
        owners = self._owners_of(self.twins.inlets(Side.QUANTIZED, quantized[result.node_id]))
        if owners and owners <= frozenset().union(*self.moves):
            self._feed_from_quantized(self.twins.inlets(Side.ORIGINAL, original[plain.node_id]))
            on, off = self.bench.source(Side.ORIGINAL, plain, "0"), self.bench.source(Side.QUANTIZED, result, "0")
            self.bench.feed(Side.QUANTIZED, result, "0", self._switch(owners, on, off))

    def noises(self, choices: Sequence[Layers], samples: Iterable[Kept]) -> list[float]:
        """Each sample goes through all the choices at once, since a change of shape costs the runtime time."""
        settings = [
            {name: np.array([layers <= choice]) for name, layers in self.switches.items()} for choice in choices
        ]
        sums = [[Noise() for _ in compared_outputs(self.twins)] for _ in choices]
        for kept in samples:
            for setting, outputs in zip(settings, sums, strict=True):
                for noise, expected, found in zip(
                    outputs, kept.expected, self.program(kept.sample | setting), strict=True
                ):
                    noise.add(expected, thinned(found))
        return list(map(mean_ratio, sums))

    def noise(self, in_float: Layers, samples: Sequence[Kept]) -> float:
        return self.noises([in_float], samples)[0]


class _Guess(NamedTuple):
    loss: float
    """The change of the noise for each layer that a move costs, when it was last measured."""
    move: int
    measured_after: int
    noise: float


class _Search:
    """Takes the move that helps most for each layer that it costs, again and again.

    Noises roughly add up, so what a move gained earlier is a fair guess of its gain now, and only the best guess is
    measured anew. But a large error may hide another, so where the best gains little, all are measured again.
    """

    def __init__(self, board: _Switchboard, samples: Sequence[Kept]) -> None:
        self.board, self.samples = board, samples
        self.order: list[int] = []
        self.measured: dict[Layers, float] = {}
        self.now = self._noise(frozenset())
        self.fresh_starts = _FRESH_STARTS
        self.guesses = self._no_guesses()

    def _no_guesses(self) -> list[_Guess]:
        return [_Guess(-math.inf, move, -1, 0.0) for move in range(len(self.board.moves))]

    def _noise(self, more: Layers) -> float:
        if (in_float := more.union(self.order)) not in self.measured:
            ratio = self.board.noise(in_float, self.samples)
            self.measured[in_float] = ratio if math.isfinite(ratio) else _HOPELESS
        return self.measured[in_float]

    def _step(self) -> None:
        best = heapq.heappop(self.guesses)
        layers = self.board.moves[best.move].difference(self.order)
        if not layers:
            return
        is_stale = any(guess.measured_after < len(self.order) for guess in self.guesses)
        if best.measured_after < len(self.order):
            noise = self._noise(layers)
            heapq.heappush(self.guesses, _Guess((noise - self.now) / len(layers), best.move, len(self.order), noise))
        elif is_stale and self.fresh_starts and -best.loss < _LITTLE_GAIN * self.now:
            self.fresh_starts -= 1
            self.guesses = self._no_guesses()
        else:
            self.order += sorted(layers, key=lambda layer: self._noise(frozenset({layer})) if len(layers) > 1 else 0)
            self.now = best.noise

    def run(self) -> list[int]:
        count = len(frozenset().union(*self.board.moves))
        while self.guesses:
            progress.report("searching for a repair", len(self.order) / count)
            self._step()
        return self.order


def _by_shape(samples: list[Kept]) -> list[list[Kept]]:
    groups: dict[object, list[Kept]] = {}
    for kept in samples:
        groups.setdefault(tuple(array.shape for array in kept.sample.values()), []).append(kept)
    return list(groups.values())


def _joined(samples: list[Kept]) -> Kept:
    arrays = {name: np.concatenate([kept.sample[name] for kept in samples]) for name in samples[0].sample}
    expected = [np.concatenate(outputs) for outputs in zip(*[kept.expected for kept in samples], strict=True)]
    return Kept(arrays, expected, sum(kept.work for kept in samples))


def _batched(board: _Switchboard, samples: list[Kept]) -> list[Kept]:
    """Small samples run several times faster together. That is done only if it gives the same result."""
    groups = _by_shape(samples)
    largest = max(groups, key=len)
    if len(largest) == 1 or sum(kept.work for kept in largest) > _SEARCH_WORK:
        return samples
    try:
        apart, together = (decibels(board.noise(frozenset(), trial)) for trial in (largest[:2], [_joined(largest[:2])]))
    except (ExportError, ValueError):  # the first axis is no batch, or has a fixed size
        return samples
    fits = all(
        sum(kept.expected[at].size for kept in largest) < MOST_OUTPUT_VALUES for at in range(len(largest[0].expected))
    )
    return list(map(_joined, groups)) if fits and abs(apart - together) < _SAME_DB else samples


def _with_progress(samples: list[Kept]) -> Iterator[Kept]:
    for done, kept in enumerate(samples):
        progress.report("judging the repair", done / len(samples))
        yield kept


def repair(errors: Errors) -> list[Step]:
    """Try the layers with the worst errors of their own. The order is found on a few samples, and judged on all."""
    suspects = sorted(range(len(errors.own)), key=lambda number: errors.own[number].db)[:SUSPECTS]
    if not suspects:
        return []
    progress.report("compiling the repairs")
    board, kept = _Switchboard(errors, suspects), errors.kept
    if errors.is_spoiled(board.noise(frozenset(), kept[:1])):
        errors.runtime.emulate()
        board = _Switchboard(errors, suspects)
    affordable = sum(1 for work in accumulate(one.work for one in kept) if work <= _SEARCH_WORK)
    alike_first = [one for group in sorted(_by_shape(kept), key=len, reverse=True) for one in group]
    few = alike_first[: max(min(affordable, _SEARCH_SAMPLES), 1)]
    order = _Search(board, _batched(board, few)).run()
    choices = [frozenset(order[:count]) for count in range(1, len(order) + 1)]
    ratios = board.noises(choices, _with_progress(_batched(board, kept)))
    return [Step(number, decibels(ratio)) for number, ratio in zip(order, ratios, strict=True)]
