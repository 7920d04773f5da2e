"""The model from which a repair takes its layers: the float one, or a third twin between the two."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from netron_export.accuracy.findings import FALLBACK, FLOAT
from netron_export.accuracy.programs import Pair
from netron_export.accuracy.sizes import Sizes, sizes_of
from netron_export.accuracy.splice import Owners, SwitchedModel, repaired_model, switched_model
from netron_export.accuracy.twins import Layer, Layers, Twins
from netron_export.errors import ExportError
from netron_export.graph.scheme import Status
from netron_export.running.base import Model, Side

_WIDE_BITS = 32


class Donor(NamedTuple):
    """Its methods take layers as the float and the quantized model number them."""

    source: str
    pair: Pair
    """With this model in the float one's place."""
    owners: Owners
    sizes: Sizes
    numbers: Mapping[int, int]
    """The layers that it can give, with their numbers in its own pair."""

    def own(self, layers: Iterable[int]) -> Layers:
        return frozenset(self.numbers[number] for number in layers)

    def bytes_with(self, layers: Iterable[int]) -> int:
        return self.sizes.bytes_with(self.own(layers))

    def repaired(self, layers: Iterable[int]) -> Model:
        return repaired_model(self.pair, self.owners, self.own(layers))

    def switched(self, layers: Iterable[int]) -> SwitchedModel:
        return switched_model(self.pair, self.owners, self.own(layers))


def float_donor(pair: Pair) -> Donor:
    return Donor(FLOAT, pair, {}, sizes_of(pair), {number: number for number in range(len(pair.twins.layers))})


def _widths(status: Status | None) -> tuple[int, int]:
    if status is None:
        return _WIDE_BITS, _WIDE_BITS
    return status.weight_bits or _WIDE_BITS, status.activation_bits or _WIDE_BITS


def _may_be_better(twins: Twins, layer: Layer) -> bool:
    """A mixed model may have fewer bits in some layers than the one that it is to repair."""
    given, own = (_widths(twins.networks[side].analysed[layer.nodes[side]].status) for side in Side)
    return given == own or given[0] > own[0] or (given[0] == own[0] and given[1] > own[1])


def fallback_donor(twins: Twins, with_fallback: Pair) -> Donor:
    """The quantized model is the same in both pairs, so its nodes tell which layer is which."""
    offered = {}
    for number, layer in enumerate(with_fallback.twins.layers):
        if _may_be_better(with_fallback.twins, layer):
            offered[layer.nodes[Side.QUANTIZED]] = number
    numbers = {}
    for number, layer in enumerate(twins.layers):
        if layer.nodes[Side.QUANTIZED] in offered:
            numbers[number] = offered[layer.nodes[Side.QUANTIZED]]
    if not numbers:
        raise ExportError(
            "the fallback has no layer that is more precise than the quantized model's. "
            "Pass a twin with more bits, such as the INT8 model for an INT4 one."
        )
    return Donor(FALLBACK, with_fallback, {}, sizes_of(with_fallback), numbers)
