"""What ``blame`` found, as plain data for a report to print. Ratios are of signal to noise, in decibels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from netron_export.accuracy.estimate import Estimate
from netron_export.graph.desc import GraphDesc, NodeDesc

FINE_DB = 40
"""An error of one per cent."""
_TWICE_THE_NOISE_DB = 3
FLOAT, FALLBACK = "float", "fallback"
"""The models from which a repair can take layers."""
NODE_FILTER, MODULE_FILTER = "set_filter_function", "filter_fn"
"""The keywords of the toolkits that take a function."""


def figures_part(first_db: float, second_db: float) -> bool:
    return abs(min(first_db, FINE_DB) - min(second_db, FINE_DB)) > _TWICE_THE_NOISE_DB


class Score(NamedTuple):
    """How close a model's outputs are to the float model's."""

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
    """The float model's own value."""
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


class Figures(NamedTuple):
    """How the quantized model does in one way of running it."""

    db: Estimate
    value: Estimate
    outputs: list[OutputFigure]


class NonFinite(NamedTuple):
    model: str
    name: str


class Range(NamedTuple):
    """A static quantizer against the float model's values. They are calibrated values, and enter no export."""

    low: float
    high: float
    samples_low: float
    samples_high: float
    histogram: list[int]
    """Of a few samples, in equal bins from ``samples_low`` to ``samples_high``."""


class Setting(NamedTuple):
    code: str
    """Empty where the toolkit has none."""
    remark: str = ""


class Cause(NamedTuple):
    name: str
    layers: list[str]
    """The evidence is of the first."""
    evidence: str
    setting: Setting
    alone: float | None
    """The metric's value for the float model with this fault, at the place of the evidence alone."""
    mended: float | None
    mended_by: str
    """What was done at that place to get ``mended``."""


class Blamed(NamedTuple):
    name: str
    """In the float model."""
    toolkit_name: str
    """What the quantizer must be told."""
    node: NodeDesc
    """In ``Findings.graph``."""
    module: str
    status: str
    own_db: float
    total_db: float | None
    range: Range | None = None
    """Of its input, for the worst layers."""
    label: str = ""
    """What reports call it, where its name does not show its module."""


class Step(NamedTuple):
    """The model with this layer taken from the other model, and all before it."""

    layer: Blamed
    score: Score
    bytes: int
    is_measured: bool = True
    """On a long curve, the others are read off between their measured neighbours."""


class Deployed(NamedTuple):
    runtime: str
    figures: Figures | None
    """None if the model does not run with the runtime's defaults."""
    reason: str | None
    settings: list[str]
    in_kernels: bool = False
    """The processor's integer kernels are among the reasons."""

    @property
    def db(self) -> float | None:
        return self.figures and self.figures.db.value


class Advice(NamedTuple):
    count: int  # type: ignore[assignment]
    toolkit: str | None
    keyword: str
    """The toolkit's argument for leaving layers out."""
    caveat: str | None
    """Why quantizing again will not give the forecast."""
    left_out: Sequence[str] = ()
    """The layers that are in float already, and that a new filter must name too."""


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
    advice: Advice
    ranked: list[Blamed]
    """The layers of the steps, and then the worst others."""
    with_first: Callable[[int], Any]
    """Returns the model with so many of the ranked layers taken."""


class Bought(NamedTuple):
    """The best model within a size."""

    model: Any
    count: int  # type: ignore[assignment]
    bytes: int


class Findings(NamedTuple):
    graph: GraphDesc
    causes: list[Cause]
    """The most harmful comes first."""
    layers: list[Blamed]
    """The worst comes first."""
    output_db: float
    metric: Figure
    written: Figures
    output_names: list[str]
    sample_names: list[str]
    own_noise_db: float | None
    """How near two runs of the float model are, if they differ enough to matter."""
    is_same_model: bool
    """No layer was quantized anew, and the outputs are equal."""
    is_reference_quantized: bool
    of_logits: Mapping[str, Estimate]
    """``kl`` and ``top1``, where the output is a language model's."""
    outputs: list[tuple[str, Estimate]]
    left_out: list[tuple[str, str]]
    deployed: Deployed
    non_finite: NonFinite | None
    samples: int
    bytes: int
    repair: Repair
    repair_by_size: Callable[[], Repair]
    """It is measured on the first call."""
    within: Callable[[int], Bought]
