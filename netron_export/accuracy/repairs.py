"""Turns the searches' curves into repairs: their steps, the advice, and the models."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from netron_export.accuracy.advice import advised_count, caveat_of, fine_loss, knee, nearness_db, useful_steps
from netron_export.accuracy.budget import best_within, curve_by_size
from netron_export.accuracy.donor import Donor
from netron_export.accuracy.findings import FALLBACK, Advice, Blamed, Bought, Repair, Step
from netron_export.accuracy.headroom import layers_to_keep_wide
from netron_export.accuracy.measure import Measurement
from netron_export.accuracy.programs import Pair
from netron_export.accuracy.search import Curve, curve_by_gain
from netron_export.accuracy.toolkits import Toolkit
from netron_export.errors import ExportError
from netron_export.running.base import Model
from netron_export.support import progress
from netron_export.support.text import size_text

_NO_SUCH_ARGUMENT = "no argument of a quantizer takes a layer from another model"
_SHARED_QUANTIZERS = "the quantizer keeps a tensor quantized while any layer beside it is"


@dataclass
class Repairs:
    """Each curve is measured when it is first asked for, and then serves every count and size."""

    pair: Pair
    donor: Donor
    toolkit: Toolkit
    measured: Measurement
    blamed: list[Blamed]
    """In step with ``Twins.layers``."""

    @cached_property
    def _as_the_toolkit_would(self) -> Donor:
        return self.donor._replace(owners=self.toolkit.owners(self.pair.twins))

    @cached_property
    def _for_sizes(self) -> Donor:
        is_bound = self.toolkit.needs_owners and self.donor.source != FALLBACK
        return self._as_the_toolkit_would if is_bound else self.donor

    def _no_curve(self) -> Curve | None:
        non_finite = self.measured.non_finite
        if self.donor.numbers and not self.measured.is_random and not (non_finite and non_finite.model == "original"):
            return None
        return Curve([], [self.measured.tally.score], len(self.measured.kept), frozenset({0}))

    @cached_property
    def _kept_wide(self) -> list[int]:
        return layers_to_keep_wide(self.pair, self.measured)

    @cached_property
    def _by_gain(self) -> Curve:
        owners = self._as_the_toolkit_would.owners
        return self._no_curve() or curve_by_gain(self.pair, owners, self.measured, first=self._kept_wide)

    @cached_property
    def _by_size(self) -> Curve:
        return self._no_curve() or curve_by_size(self.pair, self._for_sizes, self.measured)

    def _repair(self, donor: Donor, curve: Curve, useful: int, advice: Advice, is_by_size: bool) -> Repair:
        worst_first = sorted(donor.numbers, key=lambda number: self.blamed[number].own_db)
        ranked = list(dict.fromkeys([*curve.order, *worst_first]))
        steps = []
        for count, number in enumerate(curve.order, 1):
            size = donor.bytes_with(ranked[:count])
            steps.append(Step(self.blamed[number], curve.scores[count], size, count in curve.measured))

        def with_first(count: int) -> Model:
            return donor.repaired(ranked[:count])

        layers = [self.blamed[number] for number in ranked]
        return Repair(
            donor.source, is_by_size, curve.scores[0], steps, useful, curve.judged_samples, advice, layers, with_first
        )

    def _caveat(self, donor: Donor, layers: Sequence[int]) -> str | None:
        if donor.source == FALLBACK:
            return _NO_SUCH_ARGUMENT
        if layers and self._as_the_toolkit_would.owners and not donor.owners:
            return _SHARED_QUANTIZERS
        return caveat_of(self.pair, self.toolkit, donor.sizes, donor.owners, frozenset(layers))

    def _advice(self, donor: Donor, curve: Curve, count: int, least: int = 0) -> Advice:
        """A share of equal winners may stand still while the divergence falls, and then fewer layers do."""
        perfect = self.measured.tally.perfect
        misses = [abs(score.value - perfect) for score in curve.scores]
        as_good = [fewer for fewer in curve.measured if least <= fewer < count and misses[fewer] <= misses[count]]
        count = min(as_good, default=count)
        toolkit, caveat = self.toolkit, self._caveat(donor, curve.order[:count])
        return Advice(count, toolkit.name, toolkit.keyword, caveat, toolkit.left_out_of(self.pair.twins))

    def _steps_to_end_overflow(self, curve: Curve) -> int:
        """They are advised whatever they cost, and also where the samples that judge them do not overflow."""
        count = len(self._kept_wide)
        return count if math.isfinite(curve.scores[count].loss) else 0

    def by_gain(self) -> Repair:
        donor, curve = self._as_the_toolkit_would, self._by_gain
        least = self._steps_to_end_overflow(curve)
        useful = max(least, useful_steps(donor.sizes, curve.order, ends_nan=math.isinf(curve.scores[0].loss)))
        fine = fine_loss(self.measured.metric, curve.scores[0])
        count = least + advised_count([nearness_db(score.loss, fine) for score in curve.scores[least : useful + 1]])
        return self._repair(donor, curve, useful, self._advice(donor, curve, count, least), is_by_size=False)

    def by_size(self) -> Repair:
        with progress.shown():
            donor, curve = self._for_sizes, self._by_size
        points = {count: (donor.bytes_with(curve.order[:count]), curve.scores[count].loss) for count in curve.measured}
        count = knee(points, fine_loss(self.measured.metric, curve.scores[0]))
        return self._repair(donor, curve, len(curve.order), self._advice(donor, curve, count), is_by_size=True)

    def first(self) -> Repair:
        """Return the repair that the report shows."""
        return self.by_size() if self.donor.source == FALLBACK else self.by_gain()

    def within(self, size: int) -> Bought:
        smallest = self.donor.bytes_with(())
        if size < smallest:
            raise ExportError(
                f"the size is {size:,} bytes, and the quantized model's weights take {smallest:,} already. "
                f"Give more than {size_text(smallest)}."
            )
        with progress.shown():
            donor, (layers, loss) = self._for_sizes, best_within(size, self._for_sizes, self._by_size)
        if donor.source != FALLBACK:  # where two layers only help together, the other search knows better
            others, other_loss = best_within(size, self._as_the_toolkit_would, self._by_gain)
            if other_loss < loss / 2:
                donor, layers = self._as_the_toolkit_would, others
        return Bought(donor.repaired(layers), len(layers), donor.bytes_with(layers))
