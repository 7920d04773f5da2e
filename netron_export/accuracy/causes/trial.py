"""Tries suspicions in the float model: one tensor is rounded as it is now, and then as without the fault."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from netron_export import ops
from netron_export.accuracy.causes.record import Proof, Scene
from netron_export.accuracy.causes.sites import Seen
from netron_export.accuracy.findings import Score
from netron_export.accuracy.noise import np
from netron_export.accuracy.pairing import Edge
from netron_export.accuracy.tally import new_tally
from netron_export.running.base import Array, Program, Side
from netron_export.support import progress

MOST_TRIED = 16
_MOST_LEFT = 0.6  # of a place's harm, once it is mended
_LEAST_SHARE = 0.002  # of the model's loss, for one place

Errors = Callable[[], list[Array]]
"""Returns what to add to a tensor, for each tried sample. Weights are large, so that is computed when needed."""


class Suspicion(NamedTuple):
    readers: Sequence[Edge]
    """The ways of one tensor into its layers, in the float model."""
    shapes: list[tuple[int, ...]]
    now: Errors
    mended: Errors
    layers: Sequence[int]
    evidence: str
    seen: Seen | None = None
    joins: Sequence[str] = ()


class Disturbed(NamedTuple):
    """The float model, with an input for each suspicion that is added to its tensor."""

    scene: Scene
    program: Program[int]
    shapes: list[list[tuple[int, ...]]]

    def score(self, errors: Mapping[int, list[Array]]) -> Score:
        tally = new_tally(self.scene.measured.metric, self.scene.measured.outputs)
        for at, kept in enumerate(self.scene.samples):
            inputs = dict(kept.sample)
            for place, shapes in enumerate(self.shapes):
                inputs[f"error/{place}"] = errors[place][at] if place in errors else np.zeros(shapes[at], np.float32)
            tally.add(kept.expected, self.program(inputs))
        return tally.score


def disturbed(scene: Scene, suspicions: Sequence[Suspicion]) -> Disturbed:
    bench, side = scene.pair.runtime.workbench(), Side.ORIGINAL
    for place, suspicion in enumerate(suspicions):
        tensor = suspicion.readers[0].tensor
        value = bench.sum(bench.output(side, tensor), bench.new_input(f"error/{place}", side, tensor))
        for edge in suspicion.readers:
            bench.feed(side, edge.target, edge.port_id, value)
    results = {number: bench.source(side, at, "0") for number, at in enumerate(scene.pair.twins.original.results)}
    return Disturbed(scene, bench.compile(side, results), [suspicion.shapes for suspicion in suspicions])


def share_of(loss: float, whole: float) -> float:
    """A part explains no more than the whole, and only a NaN explains a NaN."""
    return 1.0 if loss >= whole else loss / whole


class _Harm(NamedTuple):
    suspicion: Suspicion
    now: Score
    mended: Score
    share: float


def _harms(scene: Scene, suspicions: Sequence[Suspicion]) -> list[_Harm]:
    model, harms = disturbed(scene, suspicions), []
    for place, suspicion in enumerate(suspicions):
        progress.report("looking for causes", place / len(suspicions))
        now = model.score({place: suspicion.now()})
        if share_of(now.loss, scene.loss) < _LEAST_SHARE:
            continue
        mended = model.score({place: suspicion.mended()})
        if math.isfinite(mended.loss) and mended.loss < _MOST_LEFT * now.loss:
            harms.append(_Harm(suspicion, now, mended, share_of(now.loss - mended.loss, scene.loss)))
    return harms


def _most_telling(scene: Scene, harms: list[_Harm]) -> _Harm:
    """Users know their model's input. Otherwise, the first among places of like harm shows where a fault begins."""
    largest = max(harm.share for harm in harms)
    for harm in harms:
        source = scene.pair.twins.original.nodes[harm.suspicion.readers[0].tensor.node]
        if source.node_type == ops.INPUT or harm.share >= largest / 2:
            return harm
    return harms[0]


def proof_of(scene: Scene, suspicions: Sequence[Suspicion]) -> Proof | None:
    """Keep the places where mending removes much of a harm that shows at the output."""
    if not suspicions or not (harms := _harms(scene, suspicions)):
        return None
    shown = _most_telling(scene, harms)
    harms.sort(key=lambda harm: (harm is not shown, -harm.share))
    guilty = [harm.suspicion for harm in harms]
    return Proof(
        layers=list(dict.fromkeys(number for suspicion in guilty for number in suspicion.layers)),
        evidence=shown.suspicion.evidence,
        share=sum(harm.share for harm in harms),
        alone=shown.now,
        mended=shown.mended,
        joins=[name for suspicion in guilty for name in suspicion.joins],
        explained=[suspicion.seen for suspicion in guilty if suspicion.seen],
    )
