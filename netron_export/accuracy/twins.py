"""Finds the layers that were quantized, and where each begins and ends in both models."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from netron_export import ops
from netron_export.accuracy.pairing import Edge, Network, in_order_of, network_of, pairs_of
from netron_export.graph.desc import has_weights
from netron_export.graph.dtypes import narrow_width
from netron_export.ops import inserted
from netron_export.ops.record import Role
from netron_export.running.base import Runtime, Side, Tensor

HALVES = "f16", "bf16"
Layers = frozenset[int]
"""Positions in ``Twins.layers``."""


class Layer(NamedTuple):
    """Each pair is indexed by ``Side``."""

    nodes: tuple[int, int]
    ends: tuple[int, int]
    """The node that gives its result: itself, or the rescaling, bias or folded norm after it."""
    judged_at: tuple[Tensor, Tensor]
    """Its result; for a last layer the model's output, so that the output's quantizer is someone's."""
    status: str


@dataclass(frozen=True)
class Twins:
    networks: tuple[Network, Network]
    layers: list[Layer]
    """In the order in which they run."""
    same_node: tuple[dict[int, int], dict[int, int]]
    """For a node of each model, the node of the other one that gives the same tensors."""
    movers: frozenset[int]
    """The nodes of the quantized model that only move a quantized tensor. They belong to the layers after them."""

    @property
    def original(self) -> Network:
        return self.networks[Side.ORIGINAL]

    @property
    def quantized(self) -> Network:
        return self.networks[Side.QUANTIZED]

    def counterpart(self, side: Side, tensor: Tensor) -> Tensor:
        return Tensor(self.same_node[side][tensor.node], tensor.output)

    def _is_shared(self, side: Side, at: int) -> bool:
        twin = self.same_node[side].get(at)
        return twin is not None and (twin if side is Side.ORIGINAL else at) not in self.movers

    def _walk(self, side: Side, start: int, inner: int | None) -> tuple[list[int], list[Edge]]:
        """Walk up from a node over its quantizers, and all that only one model has, to tensors that both have.

        Return the nodes passed, and those tensors' edges. ``inner`` is the layer's node, where ``start`` is its end.
        """
        entries, seen, queue = [], {start}, [start]
        for at in queue:
            for edge in self.networks[side].data_into(at):
                source = edge.tensor.node
                if self._is_shared(side, source) and source != inner:
                    entries.append(edge)
                elif source not in seen:
                    seen.add(source)
                    queue.append(source)
        return queue, entries

    def entries(self, side: Side, start: int, inner: int | None = None) -> list[Edge]:
        return self._walk(side, start, inner)[1]

    def nodes_of(self, side: Side, layer: Layer) -> list[int]:
        """Return the nodes between a layer's entries and its end."""
        return self._walk(side, layer.ends[side], layer.nodes[side])[0]

    def entries_of(self, side: Side, layer: Layer) -> list[Edge]:
        return self.entries(side, layer.ends[side], layer.nodes[side])

    def has_weights(self, layer: Layer) -> bool:
        return has_weights(self.quantized.analysed[layer.nodes[Side.QUANTIZED]])


def _serves_input(network: Network, at: int) -> bool:
    node = network.nodes[at]
    return ops.op_of(node).is_quantizer or inserted.scales_input(node)


def _only_moves(network: Network, at: int) -> bool:
    return ops.op_of(network.nodes[at]).only_moves and not has_weights(network.analysed[at])


def _rounded_nodes(network: Network, pairs: Mapping[int, int]) -> set[int]:
    """Return the quantizers, and the nodes that hand their numbers on."""
    rounded: set[int] = set()
    for at in network.topology.order:
        if network.is_constant[at] or at not in network.analysed:
            continue
        joins = ops.op_of(network.nodes[at]).joins
        sources = [edge.tensor.node for edge in network.data_into(at) if joins or edge.port_id == "0"]
        hands_on = at not in pairs or _only_moves(network, at)
        if _serves_input(network, at) or (hands_on and not rounded.isdisjoint(sources)):
            rounded.add(at)
    return rounded


def _leads_to_output(network: Network, pairs: Mapping[int, int], at: int) -> bool:
    """Whether nothing is computed between a node and an output."""
    while (follower := network.only_consumer(at)) is not None:
        if network.nodes[follower].node_type == ops.OUTPUT:
            return True
        if follower in pairs and not _only_moves(network, follower):
            return False
        at = follower
    return False


def _joins_quantized(network: Network, pairs: Mapping[int, int], rounded: set[int], at: int) -> bool:
    """A Concat is a layer where its parts get a common scale after it, or where no later layer answers for them."""
    if not ops.op_of(network.nodes[at]).joins:
        return False
    is_requantized = any(_serves_input(network, follower) for follower in network.topology.consumers[at])
    is_last = _leads_to_output(network, pairs, at)
    return (at in rounded) + is_requantized + is_last >= 2


def _half_type(original: Network, quantized: Network, twin: int, at: int) -> str:
    """Return the 16-bit type in which a node computes, if its twin does not. A model's own cast to f32 is one too."""
    node = quantized.nodes[at]
    if quantized.is_constant[at] or not node.outputs or node.node_type in (ops.INPUT, "ReadValue", "Assign"):
        return ""
    before, after = original.precision(Tensor(twin)), quantized.precision(Tensor(at))
    return after if after in HALVES and before in ("f32", "f64") else ""


def _statuses(original: Network, quantized: Network, pairs: Mapping[int, int], rounded: set[int]) -> dict[int, str]:
    """Return what became of each node that is now less precise than its twin."""
    statuses = {}
    for at in quantized.topology.order:
        if at not in pairs:
            continue
        status = quantized.analysed[at].status
        if status and (status.is_quantized or status.is_unknown) and status != original.analysed[pairs[at]].status:
            statuses[at] = status.text
        elif half := _half_type(original, quantized, pairs[at], at):
            statuses[at] = half
        elif _joins_quantized(quantized, pairs, rounded, at) and not original.is_quantized:
            statuses[at] = "quantized"
    return statuses


def _is_bias(network: Network, at: int) -> bool:
    is_offset = network.nodes[at].node_type == "Add" and len(network.data_into(at)) == 1
    return is_offset and not network.analysed[at].status


def _finishes_layer(network: Network, paired: Container[int], end: int, follower: int) -> bool:
    """An integer layer is scaled back after it, and ONNX Runtime takes a Gemm's bias out of it."""
    node = network.nodes[follower]
    if ops.op_of(node).role is Role.DEQUANTIZE:
        return bool(narrow_width(network.precision(Tensor(end))))
    is_split_off = follower not in paired and _is_bias(network, follower)
    return is_split_off or (inserted.rescales(node) and not inserted.scales_input(node))


def _own_end(network: Network, paired: Container[int], end: int) -> int:
    while (follower := network.only_consumer(end)) is not None and _finishes_layer(network, paired, end, follower):
        end = follower
    return end


def _float_end(original: Network, paired: set[int], end: int) -> int:
    """A bias or a batch norm that the quantized model lacks was folded into the layer."""
    while (follower := original.only_consumer(end)) is not None and follower not in paired:
        if not (_is_bias(original, follower) or original.nodes[follower].node_type == "BatchNormalization"):
            break
        end = follower
    return end


def _ends(networks: tuple[Network, Network], pairs: Mapping[int, int], paired: set[int], at: int) -> tuple[int, int]:
    (original, quantized), twin = networks, pairs[at]
    end, status = _own_end(quantized, pairs, at), original.analysed[twin].status
    if status and status.is_quantized:  # as a fallback's layers are
        twin = _own_end(original, paired, twin)
    if not has_weights(quantized.analysed[at]):
        return twin, end
    # Bias correction changes the Add after a layer, which only makes sense together with it.
    follower = quantized.only_consumer(end)
    if follower is not None and _is_bias(quantized, follower) and quantized.precision(Tensor(follower)) not in HALVES:
        bias = original.only_consumer(twin)
        if bias is not None and bias == pairs.get(follower):
            return bias, follower
    return _float_end(original, paired, twin), end


def _judged_at_outputs(twins: Twins) -> list[Layer]:
    original, quantized = twins.networks
    takers = defaultdict(set)
    for layer in twins.layers:
        for edge in twins.entries_of(Side.QUANTIZED, layer):
            takers[edge.tensor.node].add(layer)
    outputs = {}
    for plain, result in zip(original.results, quantized.results, strict=True):
        sources = [edge.tensor for edge in twins.entries(Side.QUANTIZED, result)]
        float_sources = [twins.counterpart(Side.ORIGINAL, edge.tensor) for edge in twins.entries(Side.ORIGINAL, plain)]
        if len(sources) == 1 and sources == float_sources and sources[0].output == 0 and not takers[sources[0].node]:
            outputs[sources[0].node] = original.operands(plain)[0], quantized.operands(result)[0]
    return [layer._replace(judged_at=outputs.get(layer.ends[1], layer.judged_at)) for layer in twins.layers]


def twins_of(runtime: Runtime) -> Twins:
    original, quantized = map(network_of, runtime.graphs, runtime.results)
    quantized = in_order_of(original, quantized)
    pairs = pairs_of(original, quantized)
    paired, rounded = set(pairs.values()), _rounded_nodes(quantized, pairs)
    statuses = _statuses(original, quantized, pairs, rounded)
    layers, to_original, to_quantized = [], dict(pairs), {twin: at for at, twin in pairs.items()}
    for at, twin in pairs.items():
        if at not in statuses and (own := original.analysed[twin].status) and own.is_quantized:
            # A fallback may have quantized more than the other model. Such a layer gives floats only at its end.
            plain_end, end = _own_end(original, paired, twin), _own_end(quantized, pairs, at)
            to_quantized[plain_end], to_original[end] = end, plain_end
    for at, status in statuses.items():
        plain_end, end = _ends((original, quantized), pairs, paired, at)
        layers.append(Layer((pairs[at], at), (plain_end, end), (Tensor(plain_end), Tensor(end)), status))
        to_quantized[plain_end], to_original[end] = end, plain_end
    movers = frozenset(at for at in rounded if _only_moves(quantized, at) and at not in statuses)
    twins = Twins((original, quantized), layers, (to_quantized, to_original), movers)
    return replace(twins, layers=_judged_at_outputs(twins))
