"""Finds the quantizers of the tensors that layers read, and observes what they do to the reference's values.

A quantizer is a black box here: its range is what it makes of the largest numbers, however a runtime spells it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from netron_export.accuracy.findings import Range
from netron_export.accuracy.measure.layers import Isolated
from netron_export.accuracy.measure.outputs import CachedSample
from netron_export.accuracy.metrics.outputs import Parts, parts_of
from netron_export.accuracy.pairing.layers import Layer, Pairing
from netron_export.backends.base import Editable, Editor, Value, read_constants, tensor_reader
from netron_export.backends.network import Edge, Node, Tensor
from netron_export.backends.rounding import fake_quantize_min_max
from netron_export.graph.scheme import Status
from netron_export.ops import inserted
from netron_export.samples.inputs import Array, np

_BINS = 32
_USUAL_BITS = 8
_MOST_STEPS_OFF = 2  # beyond it, the two models do not hold the same tensor here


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
        """That of a quantizer's range for it, which always holds zero."""
        return max(self.high, 0) - min(self.low, 0)


def _outwards(bound: float, rounding: Callable[[float], int]) -> float:
    """Return a bound with two significant digits, so that it gives away no sample's value."""
    unit = 10.0 ** (math.floor(math.log10(abs(bound))) - 1) if bound else 1.0
    return float(f"{rounding(bound / unit) * unit:.2g}")


@dataclass(eq=False)
class Observer:
    """A tensor of the reference that the candidate quantizes.

    All values are as the quantizer gets them, so after SmoothQuant's factors. The lists go by the tried samples.
    """

    readers: list[Edge]
    """In the reference."""
    layers: list[Layer]
    """Those that read it; for a model's output, those that give it."""
    quantized: Edge
    entries: list[Edge]
    """These two are in the candidate: the way out of the quantizers, and the ways into them."""
    status: Status
    parts: Parts
    smoothing: Tensor | None = None
    inner: Callable[[Array], Array] | None = None
    """The quantizer, if the layer holds it."""
    activation: Node | None = None
    """A Relu or a clip before it in the reference, which the candidate leaves to the quantizer's range."""
    factors: Array = 1.0
    plain: list[Array] = field(default_factory=list)
    rounded: list[Array] = field(default_factory=list)
    part_numbers: list[Array | None] = field(default_factory=list)
    limits: Span = field(default_factory=Span)
    clipped: int = 0
    span: Span = field(default_factory=Span)
    entering: Span = field(default_factory=Span)
    """These two are of all samples. A slice or a pooling may stand between what enters and what is read."""
    is_understood: bool = True

    @property
    def tensor(self) -> Tensor:
        return self.readers[0].tensor

    @property
    def is_output(self) -> bool:
        return not self.readers[0].reader.desc.outputs

    @property
    def is_static(self) -> bool:
        return not self.status.is_dynamic and not self.inner

    @property
    def steps(self) -> int:
        return int(2 ** (self.status.activation_bits or _USUAL_BITS)) - 1

    @property
    def step(self) -> float:
        return self.limits.width / self.steps

    def add_spans(self, pairing: Pairing, tensors: Mapping[Tensor, Array]) -> None:
        values = tensors[self.tensor]
        sizes = zip(reversed(values.shape), reversed(np.shape(self.factors)), strict=False)
        if values.dtype.kind != "f" or any(factors not in (1, size) for size, factors in sizes):
            self.is_understood = False
            return
        self.span.add(values * self.factors)
        for edge in self.entries if self.smoothing is None else ():
            if (entering := tensors[pairing.counterpart(edge.tensor)]).dtype.kind == "f":
                self.entering.add(entering)

    def add_values(self, tensors: Mapping[Tensor, Array], rounded: Array, lows: Array, highs: Array) -> None:
        plain = np.asarray(tensors[self.tensor] * self.factors, np.float32)
        if plain.shape != rounded.shape or not plain.size or (self.is_static and rounded.dtype.kind != "f"):
            self.is_understood = False
            return
        if self.inner:
            rounded = self.inner(rounded)
        elif rounded.dtype.kind != "f":  # an integer layer gets the scale apart, and that is one for the whole tensor
            rounded = fake_quantize_min_max(plain, None, self.steps, is_symmetric=False)
        elif self.is_static:
            self.limits.add(lows)
            self.limits.add(highs)
            within = np.clip(plain, lows, highs)
            self.clipped += int((np.abs(plain - within) > self.step).sum())
            activated = np.clip(rounded, plain.min(), plain.max()) if self.activation else rounded
            self.is_understood = not np.mean(np.abs(activated - within) > _MOST_STEPS_OFF * self.step) > 0.25
        self.plain.append(plain)
        self.rounded.append(rounded.astype(np.float32))
        self.part_numbers.append(self.parts.numbers(tensors) if len(self.parts.names) > 1 else None)

    def to_range(self) -> Range | None:
        if not self.is_static or not math.isfinite(self.limits.low + self.span.low):
            return None
        low, high = _outwards(self.span.low, math.floor), _outwards(self.span.high, math.ceil)
        counts = np.zeros(_BINS, np.int64)
        for values in self.plain:
            places = (values[np.isfinite(values)].astype(np.float64) - low) * _BINS / ((high - low) or 1)
            counts += np.bincount(places.astype(np.int64).clip(0, _BINS - 1), minlength=_BINS)
        return Range(float(f"{self.limits.low:.2g}"), float(f"{self.limits.high:.2g}"), low, high, counts.tolist())


def _observers_of_node(pairing: Pairing, twin: Node, node: Node) -> Iterator[Observer]:
    """Yield an observer for each input of a node that passes a quantizer on its way there, or inside it."""
    status = node.status or Status(None)
    for edge in node.data_inputs:
        reader = twin.input_at(edge.port_id)
        if reader is None or reader.producer.is_constant or edge.port_id in node.op.ranges:
            continue
        entries, chain = pairing.entries(edge.producer), [] if edge in pairing.entries(node) else [edge.producer]
        for link in chain:
            chain += [one.producer for one in link.data_inputs if one not in entries and one.producer not in chain]
        if any(link.op.is_quantizer for link in chain):
            scaled = [one for link in chain if inserted.scales_input(link.desc) for one in link.operands]
            smoothing = next((tensor for tensor in scaled if tensor.producer.is_constant), None)
            dropped = [] if reader in pairing.entries(twin) else pairing.nodes_before(reader.producer)
            activation = next(
                (one for one in dropped if one.type in ("ReLU", "Clamp") and one not in pairing.twins), None
            )
            yield Observer([reader], [], edge, entries, status, parts_of(reader.tensor), smoothing, None, activation)
        elif isinstance(node.backend, Editable) and node.desc.outputs and (inner := node.backend.input_quantizer(node)):
            yield Observer([reader], [], edge, [edge], status, parts_of(reader.tensor), inner=inner)


def observers_of(pairing: Pairing) -> list[Observer]:
    """Return them in the order in which they run."""
    by_tensor: dict[Tensor, Observer] = {}
    for layer in pairing.layers:
        for new in _observers_of_node(pairing, layer.reference.node, layer.candidate.node):
            observer = by_tensor.setdefault(new.tensor, new)
            observer.readers += new.readers if observer is not new else []
            observer.layers.append(layer)
    observers, by_end = list(by_tensor.values()), {layer.candidate.end: layer for layer in pairing.layers}
    for twin, result in pairing.results:
        for observer in _observers_of_node(pairing, twin, result):
            observer.layers = [by_end[edge.producer] for edge in observer.entries if edge.producer in by_end]
            observers.append(observer)
    return observers


def observe(
    pairing: Pairing, observers: Sequence[Observer], samples: Sequence[CachedSample], tried: Sequence[CachedSample]
) -> list[Observer]:
    """Fill the observers in, and return those whose quantizer is understood."""
    if not observers:
        return []

    def results(editor: Editor) -> list[Value]:
        return [editor.source(one.quantized) if one.inner else editor.value(one.quantized.tensor) for one in observers]

    smoothed = {observer: observer.smoothing for observer in observers if observer.smoothing}
    for observer, factors in zip(
        smoothed, read_constants(pairing.candidate.backend, [*smoothed.values()]), strict=True
    ):
        observer.factors = factors.astype(np.float32)
    quantizers = Isolated(pairing, {edge: None for observer in observers for edge in observer.entries}, results)
    wanted = [tensor for observer in observers for tensor in (observer.tensor, *observer.parts.wanted)]
    read = tensor_reader(pairing.reference.backend, [*quantizers.inputs.values(), *wanted])

    def for_extremes(tensors: Mapping[Tensor, Array], sign: int) -> list[Array]:
        extremes = dict(tensors)
        for tensor in quantizers.inputs.values():
            if (array := tensors[tensor]).dtype.kind == "f":
                extremes[tensor] = np.full_like(array, sign * np.finfo(array.dtype).max)
        return [array.copy() for array in quantizers(extremes)]

    for sample in samples:
        tensors = read(sample.inputs)
        for observer in observers:
            observer.add_spans(pairing, tensors)
        if sample in tried:
            lows, highs = for_extremes(tensors, -1), for_extremes(tensors, 1)
            for observer, *arrays in zip(observers, quantizers(tensors), lows, highs, strict=True):
                if observer.is_understood:
                    observer.add_values(tensors, *arrays)
    return [observer for observer in observers if observer.is_understood]
