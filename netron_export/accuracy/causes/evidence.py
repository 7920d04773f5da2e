"""Tests hypotheses in the reference: one tensor is rounded as it is now, and then as it would be without the fault."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from netron_export import ops
from netron_export.accuracy.causes.observers import Observer
from netron_export.accuracy.findings import Deployed, Score
from netron_export.accuracy.measure.layers import LayerMeasurement
from netron_export.accuracy.measure.outputs import CachedSample, OutputMeasurement
from netron_export.accuracy.measure.perturbation import PerturbedReference
from netron_export.accuracy.metrics.estimate import decibels
from netron_export.accuracy.metrics.masks import before_softmax
from netron_export.accuracy.pairing.layers import Layer, Pairing
from netron_export.backends.network import Edge, Node
from netron_export.samples.inputs import Array
from netron_export.support import progress

MOST_TRIED = 16
_MOST_LEFT = 0.6  # of a place's harm, once it is mended
_LEAST_SHARE = 0.002  # of the model's loss, for one place


class Hypothesis(NamedTuple):
    """That one tensor is rounded badly, and how it could be rounded well."""

    readers: Sequence[Edge]
    """The ways of the tensor into its layers, in the reference."""
    shapes: list[tuple[int, ...]]
    now: Callable[[], list[Array]]
    mended: Callable[[], list[Array]]
    """These two return the error for each tried sample. Weights are large, so that is computed when it is needed."""
    layers: Sequence[Layer]
    text: str
    observer: Observer | None = None
    nodes: Sequence[str] = ()


class Evidence(NamedTuple):
    """That a cause does harm."""

    layers: Sequence[Layer]
    text: str
    share: float
    """Of the candidate's loss. Single effects need not add up to the whole, so it may pass 1."""
    alone: Score | None = None
    mended: Score | None = None
    """The reference with the fault at the place of the text, and with that place quantized soundly."""
    nodes: Sequence[str] = ()
    """The names of operations that share the guilt, and may be no layers."""
    explained: Sequence[Observer] = ()
    mostly: str = ""
    """See ``Fault.mostly``."""
    setting: str = ""
    """One that was measured to help, in the place of the toolkit's."""


@dataclass
class Context:
    """What the test of a cause may look at."""

    pairing: Pairing
    outputs: OutputMeasurement
    errors: LayerMeasurement
    deployed: Deployed
    worst: list[Layer]
    """The layers with the worst errors of their own, the worst first."""
    samples: list[CachedSample]
    """The few on which a hypothesis is tried."""
    observers: list[Observer]
    """Of the worst layers' inputs that no cause has explained yet."""

    @cached_property
    def loss(self) -> float:
        """The candidate's, up to that of losing the whole signal: no single error is to be held against more."""
        score = self.outputs.score
        return score.loss * 10 ** (min(score.db, 0) / 10)

    @cached_property
    def masks(self) -> set[Node]:
        return before_softmax(self.pairing.reference)

    def own_db(self, layer: Layer) -> float:
        return decibels(self.errors.own[layer].ratio) if layer in self.errors.own else math.inf

    def share_of(self, loss: float) -> float:
        """Return a loss as a share of the candidate's. A part explains no more than the whole, and only a NaN a NaN."""
        return 1.0 if loss >= self.loss else loss / self.loss

    def perturbed(self, hypotheses: Sequence[Hypothesis]) -> PerturbedReference:
        places = [(hypothesis.readers, hypothesis.shapes) for hypothesis in hypotheses]
        return PerturbedReference(self.pairing, self.outputs, self.samples, places)

    def test(self, hypotheses: Sequence[Hypothesis]) -> Evidence | None:
        """Return the evidence of those for which mending removes much of a harm that shows at the output."""
        if not hypotheses:
            return None
        model, confirmed = self.perturbed(hypotheses), []
        for place, one in enumerate(hypotheses):
            progress.report("looking for causes", place / len(hypotheses))
            now = model.score({place: one.now()})
            if self.share_of(now.loss) < _LEAST_SHARE:
                continue
            mended = model.score({place: one.mended()})
            if math.isfinite(mended.loss) and mended.loss < _MOST_LEFT * now.loss:
                share, explained = self.share_of(now.loss - mended.loss), [one.observer] if one.observer else []
                is_input = one.readers[0].producer.type == ops.INPUT
                confirmed.append((Evidence(one.layers, one.text, share, now, mended, one.nodes, explained), is_input))
        if not confirmed:
            return None
        # Users know their model's input. Otherwise, the first among places of like harm shows where a fault begins.
        largest = max(evidence.share for evidence, _ in confirmed)
        shown = next(evidence for evidence, is_input in confirmed if is_input or evidence.share >= largest / 2)
        places = sorted([evidence for evidence, _ in confirmed], key=lambda one: (one is not shown, -one.share))
        return shown._replace(
            layers=list(dict.fromkeys(layer for one in places for layer in one.layers)),
            share=sum(one.share for one in places),
            nodes=[name for one in places for name in one.nodes],
            explained=[observer for one in places for observer in one.explained],
        )


class CauseTest(NamedTuple):
    name: str
    find: Callable[[Context], Evidence | None]
    mended_by: str = ""
    """It completes "With ...", before the figure of ``Evidence.mended``."""


def number_text(number: float) -> str:
    """Return two digits, which give away no sample's value, with no exponent where people write none."""
    rounded = float(f"{number:.2g}") + 0.0
    return f"{rounded:,.0f}" if 1_000 <= abs(rounded) < 1e7 else f"{rounded:.3g}"


def span_text(low: float, high: float) -> str:
    return f"{number_text(low)} to {number_text(high)}"
