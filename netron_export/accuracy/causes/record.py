"""What a cause is, and what its test may look at."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from netron_export.accuracy.causes.sites import Seen
from netron_export.accuracy.findings import Blamed, Deployed, Score
from netron_export.accuracy.measure import Kept, Measurement
from netron_export.accuracy.programs import Pair


class Scene(NamedTuple):
    pair: Pair
    measured: Measurement
    blamed: list[Blamed]
    """In step with ``Twins.layers``."""
    deployed: Deployed
    suspects: list[int]
    """The layers with the worst errors of their own, the worst first."""
    samples: list[Kept]
    """The few on which a suspicion is tried."""
    seen: list[Seen]
    """The quantized inputs of the suspects that no cause has explained yet."""

    @property
    def loss(self) -> float:
        """Errors that compound may pass the signal itself, and no single one is to be held against that."""
        score = self.measured.tally.score
        return score.loss * 10 ** (min(score.db, 0) / 10)

    def names(self, layers: Sequence[int]) -> list[str]:
        return [self.blamed[number].name for number in layers]


class Proof(NamedTuple):
    """That a cause does harm."""

    layers: list[int]
    evidence: str
    share: float
    """Of the quantized model's loss. Single effects need not add up to the whole, so it may pass 1."""
    alone: Score | None = None
    mended: Score | None = None
    """The float model with the fault at the place of the evidence, and with that place quantized soundly."""
    joins: Sequence[str] = ()
    """The names of operations that share the guilt, and may be no layers."""
    explained: Sequence[Seen] = ()
    mostly: str = ""
    """See ``Fault.mostly``."""
    setting: str = ""
    """One that was measured to help, in the place of the toolkit's."""


class Kind(NamedTuple):
    name: str
    test: Callable[[Scene], Proof | None]
    mended_by: str = ""
    """It completes "With ...", before the figure of ``Proof.mended``."""


def number_text(number: float) -> str:
    """Two digits, which give away no sample's value, and no exponent for what people write without one."""
    rounded = float(f"{number:.2g}") + 0.0
    return f"{rounded:,.0f}" if 1_000 <= abs(rounded) < 1e7 else f"{rounded:.3g}"


def span_text(low: float, high: float) -> str:
    return f"{number_text(low)} to {number_text(high)}"
