"""Wires the float twins of some layers into the quantized model.

With a switch before each, one program serves the whole search. With the switches fixed, it is the repaired model.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from netron_export import ops
from netron_export.accuracy.noise import np
from netron_export.accuracy.pairing import Edge
from netron_export.accuracy.programs import Pair, converted
from netron_export.accuracy.twins import Layer, Layers, Twins
from netron_export.running.base import Array, Model, Program, Side, Tensor, Value, Workbench
from netron_export.running.samples import Sample

Choose = Callable[[Layers, Value, Value], Value]
"""Returns the first tensor when all these layers are in float, and otherwise the second."""
Owners = Mapping[int, Layers]
"""By node of the quantized model: the layers for whose sake its output is quantized."""
_ACTIVATIONS = "ReLU", "Clamp"
_CHOSEN = "Add", "Multiply", "Concat", "AvgPool"  # what XNNPACK's quantizer takes, besides the layers with weights
_KEEP_THE_SCALE = *_ACTIVATIONS, "AvgPool", "ReduceMean"


def owners_of(twins: Twins) -> Owners:
    """Where a quantizer stays until the layer before it, and all after it, are left out."""
    owners: dict[int, Layers] = defaultdict(frozenset)
    for number, layer in enumerate(twins.layers):
        owners[layer.ends[Side.QUANTIZED]] |= {number}
        for edge in twins.entries_of(Side.QUANTIZED, layer):
            owners[edge.tensor.node] |= {number}
    return dict(owners)


def _quantized_result(twins: Twins, layer: Layer) -> int | None:
    """Return the node whose output only quantizers read: the layer's end, or the activation that is fused with it."""
    network, end = twins.quantized, layer.ends[Side.QUANTIZED]
    follower = network.only_consumer(end)
    if follower is not None and network.nodes[follower].node_type in _ACTIVATIONS:
        end = follower
    is_quantized = all(ops.op_of(network.nodes[at]).is_quantizer for at in network.topology.consumers[end])
    return end if is_quantized else None


def producers_of(twins: Twins) -> Owners:
    """Where a layer quantizes its result for all that read it, and its inputs only for itself."""
    owners: dict[int, Layers] = {}
    for number, layer in enumerate(twins.layers):
        node, result = twins.quantized.analysed[layer.nodes[Side.QUANTIZED]], _quantized_result(twins, layer)
        if node.status and node.status.is_dynamic:
            continue
        before = owners_before(owners, twins.entries_of(Side.QUANTIZED, layer))
        has_own = bool(node.status and node.status.weight_bits) or (result is not None and node.node_type in _CHOSEN)
        own = frozenset({number} if has_own or not before else ())
        shared = before if result is not None and node.node_type in _KEEP_THE_SCALE else frozenset()
        for at in layer.ends[Side.QUANTIZED], result:
            if at is not None:
                owners[at] = own | shared
    return owners


def only_follows(twins: Twins, owners: Owners, number: int) -> bool:
    """Whether a layer has no quantizer of its own, and just reads what those before it have rounded."""
    return number not in owners.get(twins.layers[number].ends[Side.QUANTIZED], {number})


def owners_before(owners: Owners, edges: Iterable[Edge]) -> Layers:
    return frozenset().union(*[owners.get(edge.tensor.node, ()) for edge in edges])


@dataclass
class _Splice:
    pair: Pair
    owners: Owners
    bench: Workbench
    choose: Choose
    wide: dict[Tensor, Value] = field(default_factory=dict)
    """The results of the spliced layers in the float model's type, so that no cast stands between two of them."""

    def _feed_from_quantized(self, edges: list[Edge], factors: Array | None = None) -> None:
        """Let a part of the float model work on the quantized model's tensors, from before their quantizers."""
        twins = self.pair.twins
        for edge in edges:
            tensor, precision = twins.counterpart(Side.ORIGINAL, edge.tensor), twins.original.precision(edge.tensor)
            value = self.wide.get(tensor)
            if value is None:
                value = self.bench.output(Side.QUANTIZED, tensor)
                value = converted(self.bench, value, twins.quantized.precision(tensor), precision)
            if factors is not None:
                value = self.bench.scaled(value, 1 / factors, precision)
            self.bench.feed(Side.ORIGINAL, edge.target, edge.port_id, value)

    def _keep_shared_quantizers(self, twin: int, at: int) -> None:
        """A float layer still gets a quantized input while another layer has a use for that quantizer."""
        twins, bench = self.pair.twins, self.bench
        for edge in twins.quantized.data_into(at):
            if edge.tensor.node in self.owners:
                continue
            if owners := owners_before(self.owners, twins.entries(Side.QUANTIZED, edge.tensor.node)):
                plain = bench.source(Side.ORIGINAL, twin, edge.port_id)
                rounded = bench.source(Side.QUANTIZED, at, edge.port_id)
                bench.feed(Side.ORIGINAL, twin, edge.port_id, self.choose(owners, plain, rounded))

    def _replace_result(self, number: int, tensor: Tensor, readers: list[Edge]) -> None:
        twins, bench = self.pair.twins, self.bench
        alone = frozenset(() if only_follows(twins, self.owners, number) else {number})
        twin = twins.counterpart(Side.QUANTIZED, tensor)
        wide_type, own_type = twins.original.precision(twin), twins.quantized.precision(tensor)
        plain, rounded = bench.output(Side.ORIGINAL, twin), bench.output(Side.QUANTIZED, tensor)
        if (factors := self.pair.rescaling.of_output.get(twins.layers[number].nodes[Side.QUANTIZED])) is not None:
            plain = bench.scaled(plain, factors, wide_type)
        narrow = self.wide[tensor] = self.choose(alone, plain, converted(bench, rounded, own_type, wide_type))
        if wide_type != own_type:
            narrow = self.choose(alone, converted(bench, plain, wide_type, own_type), rounded)
        for edge in readers:
            is_cast = twins.quantized.nodes[edge.target].node_type == "Convert"
            bench.feed(Side.QUANTIZED, edge.target, edge.port_id, self.wide[tensor] if is_cast else narrow)

    def add_layer(self, number: int) -> None:
        twins = self.pair.twins
        layer = twins.layers[number]
        factors = self.pair.rescaling.of_input.get(layer.nodes[Side.QUANTIZED])
        self._feed_from_quantized(twins.entries_of(Side.ORIGINAL, layer), factors)
        if self.owners:
            self._keep_shared_quantizers(*layer.nodes)
        readers = defaultdict(list)
        for edge in twins.quantized.edges_from(layer.ends[Side.QUANTIZED]):
            readers[edge.tensor].append(edge)
        for tensor, edges in readers.items():
            self._replace_result(number, tensor, edges)

    def bypass_output_quantizers(self, spliced: Layers) -> None:
        """An output is no longer quantized once the layers that give it are in float."""
        twins, bench = self.pair.twins, self.bench
        givers = {layer.ends[Side.QUANTIZED]: frozenset({number}) for number, layer in enumerate(twins.layers)}
        for twin, result in zip(twins.original.results, twins.quantized.results, strict=True):
            entries = twins.entries(Side.QUANTIZED, result)
            owners = owners_before(self.owners or givers, entries)
            if not owners or not owners <= spliced or entries[0].target == result:
                continue
            self._feed_from_quantized(twins.entries(Side.ORIGINAL, twin))
            given, wanted = twins.original.nodes[twin].inputs[0], twins.quantized.nodes[result].inputs[0]
            plain = converted(bench, bench.source(Side.ORIGINAL, twin, "0"), given.precision, wanted.precision)
            rounded = bench.source(Side.QUANTIZED, result, "0")
            bench.feed(Side.QUANTIZED, result, "0", self.choose(owners, plain, rounded))


def _splice(pair: Pair, owners: Owners, bench: Workbench, layers: Layers, choose: Choose) -> None:
    splice, twins = _Splice(pair, owners, bench, choose), pair.twins
    for number, layer in enumerate(twins.layers):
        if not only_follows(twins, owners, number):
            is_spliced = number in layers
        else:
            is_spliced = not layers.isdisjoint(owners_before(owners, twins.entries_of(Side.QUANTIZED, layer)))
        if is_spliced:
            splice.add_layer(number)
    splice.bypass_output_quantizers(layers)


def repaired_model(pair: Pair, owners: Owners, in_float: Layers) -> Model:
    def choose(layers: Layers, plain: Value, rounded: Value) -> Value:
        return plain if layers <= in_float else rounded

    bench = pair.runtime.workbench()
    _splice(pair, owners, bench, in_float, choose)
    return bench.finished()


class SwitchedModel(NamedTuple):
    program: Program[int]
    switches: dict[Layers, str]

    def __call__(self, sample: Sample, in_float: Layers) -> dict[int, Array]:
        settings = {name: np.array(layers <= in_float) for layers, name in self.switches.items()}
        return self.program(sample | settings)


def switched_model(pair: Pair, owners: Owners, candidates: Layers) -> SwitchedModel:
    bench, switches = pair.runtime.workbench(), dict[Layers, str]()

    def choose(layers: Layers, plain: Value, rounded: Value) -> Value:
        if not layers <= candidates:
            return rounded
        return bench.switch(switches.setdefault(layers, f"switch/{len(switches)}"), plain, rounded)

    _splice(pair, owners, bench, candidates, choose)
    results = pair.twins.quantized.results
    outputs = {number: bench.source(Side.QUANTIZED, result, "0") for number, result in enumerate(results)}
    return SwitchedModel(bench.compile(Side.QUANTIZED, outputs), switches)
