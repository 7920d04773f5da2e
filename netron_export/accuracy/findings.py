"""What ``blame`` found, as plain data for a report to print. Decibels are those of the SQNR."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from netron_export.accuracy.metrics.estimate import Estimate
from netron_export.graph.desc import NodeDesc

FINE_DB = 40
"""An error of one per cent."""
_TWICE_THE_NOISE_DB = 3
FLOAT, FALLBACK = "float", "fallback"
"""The models from which a repair can take layers."""
RESHAPED = "another shape in the quantized model, for some samples"
"""Why an output is left out of the figures."""


def figures_part(first_db: float, second_db: float) -> bool:
    return abs(min(first_db, FINE_DB) - min(second_db, FINE_DB)) > _TWICE_THE_NOISE_DB


class Score(NamedTuple):
    """How close a model's outputs are to the reference's."""

    value: float
    """In the user's metric. It is NaN where the outputs are."""
    loss: float
    """What a search lowers: 0 for the float model, and roughly the sum of what each layer adds."""
    db: float


class Figure(NamedTuple):
    """A metric, and the quantized model's value in it."""

    name: str
    value: float
    perfect: float
    """The reference's own value."""
    is_fine: bool


class OutputFigure(NamedTuple):
    """What a gate knows of one output, or of one part of it."""

    name: str
    output: int | None
    estimate: Estimate | None
    doubt: str = ""
    """Why the estimate cannot clear it."""
    is_index: bool = False
    """Then an estimate that holds clears it, and one that does not leaves the doubt."""

    def holds(self, threshold: float) -> bool:
        """Return whether it is judged, and the samples show that it holds a threshold."""
        estimate = self.estimate
        if self.is_index:
            return not self.doubt or bool(estimate and not estimate.is_worse_than(threshold))
        return bool(
            estimate and not self.doubt and (estimate.samples_needed(threshold) or math.inf) <= estimate.samples
        )


class Figures(NamedTuple):
    """How the quantized model does in one way of running it."""

    db: Estimate
    value: Estimate
    outputs: list[OutputFigure]


class NonFinite(NamedTuple):
    model: str
    name: str


class NotMeasured(NamedTuple):
    """A layer or a step that was lost, or not asked for."""

    name: str
    reason: str


class Range(NamedTuple):
    """A static quantizer against the reference's values. They are calibrated values, and enter no export."""

    low: float
    high: float
    samples_low: float
    samples_high: float
    histogram: list[int]
    """Of a few samples, in equal bins from ``samples_low`` to ``samples_high``."""
    place: str = "input"
    is_guilty: bool = False
    """A cause was found in this quantizer."""


class Cause(NamedTuple):
    name: str
    layers: list[str]
    """The evidence is of the first."""
    evidence: str
    code: str
    """The toolkit's setting against it, or nothing if it has none."""
    remark: str
    alone: float | None
    """The metric's value for the reference with this fault, at the place of the evidence alone."""
    mended: float | None
    mended_by: str
    """What was done at that place to get ``mended``."""


class LayerResult(NamedTuple):
    name: str
    """In the reference."""
    toolkit_name: str
    """What the quantizer must be told."""
    node: NodeDesc
    """In ``Analysis.graph``."""
    module: str
    status: str
    own_db: float | None
    total_db: float | None
    label: str = ""
    """What reports call it, where its name does not show its module."""
    effect: float | None = None
    """For a checkpoint: the KL divergence that it is estimated to add."""


class Conversion(NamedTuple):
    """What pairing two models by their values shows."""

    cause: Cause | None
    layers: list[LayerResult]
    paired: int
    weighted: int
    """The reference's layers with weights, of which so many are ``paired``."""


class Step(NamedTuple):
    """The model with this layer taken from the other model, and all before it."""

    layer: LayerResult
    score: Score
    bytes: int
    is_measured: bool = True
    """On a long curve, the others are read off between their measured neighbours."""
    status: str = ""
    """That of the layer as it is taken. With several fallbacks, a later step may take it again from another."""


class Deployed(NamedTuple):
    runtime: str
    figures: Figures | None
    """None if the model does not run with the runtime's defaults."""
    reason: str | None
    settings: list[str]
    input_group: int = 0
    """The runtime's rounding of inputs, in groups of so many, is among the reasons."""
    in_kernels: bool = False
    """The processor's integer kernels are among the reasons."""

    @property
    def db(self) -> float | None:
        return self.figures and self.figures.db.value


class Repair(NamedTuple):
    """An order in which to take layers from a more precise model, and what each step gives."""

    source: str
    is_by_size: bool
    """The order is by the gain for each byte, with every layer a candidate. Otherwise it is by the gain alone."""
    unrepaired: Score
    """On the samples that judged the steps."""
    steps: list[Step]
    useful_steps: int
    """The count of the steps that do not yet undo the quantization."""
    samples: int
    advised: int
    ranked: list[LayerResult]
    """The layers of the steps, and then the worst others."""


class CurvePoint(NamedTuple):
    names: list[str]
    """The layers in float, as the toolkit calls them."""
    bytes: int
    score: Score


class TrialResult(NamedTuple):
    """One run of the real quantizer. Without figures it failed."""

    setting: str
    code: str
    figures: Figures | None
    bytes: int | None
    error: str
    quantizes_less: bool
    remarks: list[str]
    needs_runtime_settings: bool
    costs_more: bool
    """It is clearly larger than the user's model, or slower."""


class Trials(NamedTuple):
    results: list[TrialResult]
    """The best comes first."""
    toolkit: str | None = None
    reproduced: bool | None = None
    own: Figures | None = None
    """The user's model on the same samples."""
    helps: bool = False
    """The first is better than that."""
    samples: int = 0
    stopped: str = ""
    """Why no more were run, or none."""
    by_cause: Mapping[str, str] = {}
    """For each cause whose settings were tried: the one that the best trial has, or nothing."""
    deployed_with: str = ""
    """The runtime's settings that some need, since no recipe does without them."""


class SizedModel(NamedTuple):
    """The best model within a size."""

    model: Any
    layers: int
    bytes: int
