"""Finds the quantized tensors that layers read, and watches what their quantizers do to the float model's values.

A quantizer is a black box here: its range is what it makes of the largest numbers, however a runtime spells it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from netron_export import ops
from netron_export.accuracy.findings import Range
from netron_export.accuracy.measure import Kept
from netron_export.accuracy.noise import np
from netron_export.accuracy.pairing import Edge
from netron_export.accuracy.parts import Parts, part_numbers, parts_of
from netron_export.accuracy.programs import LayersAlone, Pair, feed_from_float, whole_model
from netron_export.accuracy.twins import Twins
from netron_export.graph.scheme import Status
from netron_export.ops import inserted
from netron_export.running.base import Array, Side, Tensor

_BINS = 32
_USUAL_BITS = 8
_MOST_STEPS_OFF = 2  # beyond it, the two models do not hold the same tensor here


class Site(NamedTuple):
    """A tensor of the float model that the other model quantizes."""

    readers: list[Edge]
    """In the float model."""
    layers: list[int]
    """Those that read it; for a model's output, those that give it."""
    rounded: Edge
    entries: list[Edge]
    """These two are in the quantized model: the way out of the quantizers, and the ways into them."""
    smoothing: int | None
    """The node that multiplies it by SmoothQuant's scales."""
    status: Status
    is_output: bool
    parts: Parts
    inner: Callable[[Array], Array] | None = None
    """The quantizer, if the layer holds it."""

    @property
    def tensor(self) -> Tensor:
        return self.readers[0].tensor

    @property
    def steps(self) -> int:
        return int(2 ** (self.status.activation_bits or _USUAL_BITS)) - 1


def _site(twins: Twins, reader: Edge, rounded: Edge, status: Status, is_output: bool) -> Site | None:
    network = twins.quantized
    if rounded in twins.entries(Side.QUANTIZED, rounded.target):
        return None
    entries, chain = twins.entries(Side.QUANTIZED, rounded.tensor.node), [rounded.tensor.node]
    for at in chain:
        sources = {edge.tensor.node for edge in network.data_into(at) if edge not in entries}
        chain += sources.difference(chain)
    if not any(ops.op_of(network.nodes[at]).is_quantizer for at in chain):
        return None
    smoothing = next((at for at in chain if inserted.scales_input(network.nodes[at])), None)
    return Site([], [], rounded, entries, smoothing, status, is_output, parts_of(twins.original, reader.tensor))


def _operands(twins: Twins, twin: int, at: int) -> Iterator[tuple[Edge, Edge]]:
    readers = {edge.port_id: edge for edge in twins.original.data_into(twin)}
    for edge in twins.quantized.data_into(at):
        if edge.port_id in readers and edge.port_id not in ops.op_of(twins.quantized.nodes[at]).ranges:
            yield readers[edge.port_id], edge


def sites_of(pair: Pair) -> list[Site]:
    """Return them in the order in which they run."""
    twins, inner = pair.twins, pair.runtime.inner_quantizers
    sites: dict[Tensor, Site] = {}
    for number, layer in enumerate(twins.layers):
        status = twins.quantized.analysed[layer.nodes[Side.QUANTIZED]].status or Status(None)
        for reader, rounded in _operands(twins, *layer.nodes):
            site = _site(twins, reader, rounded, status, is_output=False)
            if site is None and rounded.target in inner:
                parts = parts_of(twins.original, reader.tensor)
                site = Site([], [], rounded, [rounded], None, status, False, parts, inner[rounded.target])
            if site:
                site = sites.setdefault(reader.tensor, site)
                site.readers.append(reader)
                site.layers.append(number)
    givers = {layer.ends[Side.QUANTIZED]: number for number, layer in enumerate(twins.layers)}
    outputs = []
    for twin, result in zip(twins.original.results, twins.quantized.results, strict=True):
        for reader, rounded in _operands(twins, twin, result):
            if site := _site(twins, reader, rounded, Status(None), is_output=True):
                layers = [givers[edge.tensor.node] for edge in site.entries if edge.tensor.node in givers]
                outputs.append(site._replace(readers=[reader], layers=layers))
    return [*sites.values(), *outputs]


@dataclass
class Span:
    low: float = math.inf
    high: float = -math.inf

    def add(self, values: Array) -> None:
        finite = np.isfinite(values)
        self.low = min(self.low, float(values.min(initial=np.inf, where=finite)))
        self.high = max(self.high, float(values.max(initial=-np.inf, where=finite)))

    @property
    def width(self) -> float:
        """A quantizer's range always holds zero."""
        return max(self.high, 0) - min(self.low, 0)


def _outwards(bound: float, rounding: Callable[[float], int]) -> float:
    """Return a bound with two significant digits, so that it gives away no sample's value."""
    unit = 10.0 ** (math.floor(math.log10(abs(bound))) - 1) if bound else 1.0
    return float(f"{rounding(bound / unit) * unit:.2g}")


def rounded_within(values: Array, low: Array, high: Array, steps: int) -> Array:
    """Quantize as well as one can for these bounds, which may be arrays."""
    step = (np.maximum(high, 0, dtype=np.float64) - np.minimum(low, 0)) / steps
    step = np.where(step > 0, step, 1).astype(np.float32)
    return np.round(values / step) * step


@dataclass(eq=False)
class Seen:
    """All values are as the quantizer gets them, so after SmoothQuant's factors. The lists go by the tried samples."""

    site: Site
    factors: Array = 1.0
    plain: list[Array] = field(default_factory=list)
    rounded: list[Array] = field(default_factory=list)
    part_numbers: list[Array | None] = field(default_factory=list)
    limits: Span = field(default_factory=Span)
    clipped: int = 0
    span: Span = field(default_factory=Span)
    entering: Span = field(default_factory=Span)
    """These two are of all kept samples. A slice or a pooling may stand between what enters and what is read."""
    is_understood: bool = True

    @property
    def is_static(self) -> bool:
        return not self.site.status.is_dynamic

    @property
    def step(self) -> float:
        return self.limits.width / self.site.steps

    def to_range(self) -> Range | None:
        if not self.is_static or not math.isfinite(self.limits.low + self.span.low):
            return None
        low, high = _outwards(self.span.low, math.floor), _outwards(self.span.high, math.ceil)
        counts = np.zeros(_BINS, np.int64)
        for values in self.plain:
            places = (values[np.isfinite(values)].astype(np.float64) - low) * _BINS
            places /= (high - low) or 1
            counts += np.bincount(places.astype(np.int64).clip(0, _BINS - 1), minlength=_BINS)
        return Range(float(f"{self.limits.low:.2g}"), float(f"{self.limits.high:.2g}"), low, high, counts.tolist())


def _quantizers_alone(pair: Pair, sites: Sequence[Site]) -> LayersAlone:
    """The program gives each site's rounded values under the site's place in the list."""
    bench, side = pair.runtime.workbench(), Side.QUANTIZED
    entries = [edge for site in sites for edge in site.entries]
    inputs = feed_from_float(bench, pair.twins, entries, scales={})
    results = {}
    for place, site in enumerate(sites):
        edge = site.rounded
        results[Tensor(place)] = (
            bench.source(side, edge.target, edge.port_id) if site.inner else bench.output(side, edge.tensor)
        )
    return LayersAlone(bench.compile(None, results), inputs)


def _unseen(pair: Pair, sites: Sequence[Site]) -> list[Seen]:
    network, bench, scales = pair.twins.quantized, pair.runtime.workbench(), {}
    for place, site in enumerate(sites):
        for edge in network.edges_into(site.smoothing) if site.smoothing is not None else ():
            if network.is_constant[edge.tensor.node]:
                scales[place] = bench.output(Side.QUANTIZED, edge.tensor)
    factors = bench.compile(None, scales)({}) if scales else {}
    return [Seen(site, np.array(factors.get(place, 1), np.float32)) for place, site in enumerate(sites)]


def _for_extremes(alone: LayersAlone, tensors: Mapping[Tensor, Array], sign: int) -> dict[Tensor, Array]:
    extremes = {}
    for tensor in alone.inputs.values():
        array = tensors[tensor]
        extremes[tensor] = np.full_like(array, sign * np.finfo(array.dtype).max) if array.dtype.kind == "f" else array
    return {key: array.copy() for key, array in alone(extremes).items()}


def _add_spans(twins: Twins, seen: Seen, tensors: Mapping[Tensor, Array]) -> None:
    values = tensors[seen.site.tensor]
    sizes = zip(reversed(values.shape), reversed(seen.factors.shape), strict=False)
    if values.dtype.kind != "f" or any(factors not in (1, size) for size, factors in sizes):
        seen.is_understood = False
        return
    seen.span.add(values * seen.factors)
    for edge in seen.site.entries if seen.site.smoothing is None else ():
        if (entering := tensors[twins.counterpart(Side.QUANTIZED, edge.tensor)]).dtype.kind == "f":
            seen.entering.add(entering)


def _add_values(seen: Seen, tensors: Mapping[Tensor, Array], rounded: Array, lows: Array, highs: Array) -> None:
    plain = np.asarray(tensors[seen.site.tensor] * seen.factors, np.float32)
    if plain.shape != rounded.shape or not plain.size or (seen.is_static and rounded.dtype.kind != "f"):
        seen.is_understood = False
        return
    if seen.site.inner:
        rounded = seen.site.inner(rounded)
    elif rounded.dtype.kind != "f":  # an integer layer gets the scale apart, and that is one for the whole tensor
        rounded = rounded_within(plain, plain.min(), plain.max(), seen.site.steps)
    elif seen.is_static:
        seen.limits.add(lows)
        seen.limits.add(highs)
        within = np.clip(plain, lows, highs)
        seen.clipped += int((np.abs(plain - within) > seen.step).sum())
        seen.is_understood = not np.mean(np.abs(rounded - within) > _MOST_STEPS_OFF * seen.step) > 0.25
    seen.plain.append(plain)
    seen.rounded.append(rounded.astype(np.float32))
    seen.part_numbers.append(part_numbers(seen.site.parts, tensors) if len(seen.site.parts.names) > 1 else None)


def watch(pair: Pair, sites: Sequence[Site], kept: Sequence[Kept], tried: Sequence[Kept]) -> list[Seen]:
    if not sites:
        return []
    alone, all_seen = _quantizers_alone(pair, sites), _unseen(pair, sites)
    wanted = [*alone.inputs.values(), *[tensor for site in sites for tensor in site.parts.wanted]]
    float_model = whole_model(pair.runtime, Side.ORIGINAL, wanted)
    for one in kept:
        tensors = float_model(one.sample)
        for seen in all_seen:
            _add_spans(pair.twins, seen, tensors)
        if any(one is other for other in tried):
            results = _for_extremes(alone, tensors, -1), _for_extremes(alone, tensors, 1)
            rounded = alone(tensors)
            for place, seen in enumerate(all_seen):
                if seen.is_understood:
                    _add_values(seen, tensors, *(arrays[Tensor(place)] for arrays in (rounded, *results)))
    return [seen for seen in all_seen if seen.is_understood]
