"""Finds for each operation of a quantized model the one of the float model that it was made from."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from netron_export import ops
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc, NodeDesc, has_weights, output_index
from netron_export.graph.dtypes import elements
from netron_export.graph.topology import Topology
from netron_export.matching.interface import names_of_ends
from netron_export.matching.match import match
from netron_export.matching.skeleton import family, skeleton_of
from netron_export.ops import inserted
from netron_export.quantization.activations import mark_quantized_inputs
from netron_export.quantization.fold import fold_weights
from netron_export.quantization.ranges import constant_nodes, drop_ranges
from netron_export.running.base import Tensor

PASS_TWINS = "Pass the float model that the second one was quantized from."
_SPELLS_QUANTIZERS = "Convert", "Subtract", "Multiply", "Add", ops.OUTPUT
_STORED_AS = re.compile(r"(?:_Transposed)?_quantized$|_Q[248]$")  # what ONNX Runtime appends to a weight's name


class Edge(NamedTuple):
    """The way of a tensor into a node."""

    tensor: Tensor
    target: int
    port_id: str


@dataclass(frozen=True)
class Network:
    """One of the models. A node is a position in ``nodes``."""

    nodes: list[NodeDesc]
    topology: Topology
    is_constant: list[bool]
    folded: GraphDesc
    """With the statuses, and without the nodes that only hold weights."""
    analysed: dict[int, NodeDesc]
    """The nodes of ``folded``."""
    results: list[int]

    def edges_into(self, at: int) -> Iterator[Edge]:
        for edge, source in zip(self.topology.incoming[at], self.topology.producers[at], strict=True):
            yield Edge(Tensor(source, output_index(self.nodes[source], edge.from_port)), at, edge.to_port)

    def data_into(self, at: int) -> list[Edge]:
        """Return the edges whose tensors depend on the model's inputs."""
        return [edge for edge in self.edges_into(at) if not self.is_constant[edge.tensor.node]]

    def edges_from(self, at: int) -> Iterator[Edge]:
        for consumer in dict.fromkeys(self.topology.consumers[at]):
            for edge in self.edges_into(consumer):
                if edge.tensor.node == at:
                    yield edge

    def operands(self, at: int) -> list[Tensor]:
        edges = sorted(self.edges_into(at), key=lambda edge: int(edge.port_id))
        return [edge.tensor for edge in edges]

    def only_consumer(self, at: int) -> int | None:
        consumers = set(self.topology.consumers[at])
        return consumers.pop() if len(consumers) == 1 else None

    def precision(self, tensor: Tensor) -> str:
        return self.nodes[tensor.node].outputs[tensor.output].precision

    @property
    def is_quantized(self) -> bool:
        return any(node.status and node.status.is_quantized for node in self.folded.nodes)


def network_of(graph: GraphDesc, results: list[int]) -> Network:
    topology = Topology(graph)
    folded = drop_ranges(mark_quantized_inputs(fold_weights(graph)))
    analysed = {topology.position[node.node_id]: node for node in folded.nodes}
    return Network(graph.nodes, topology, constant_nodes(topology), folded, analysed, results)


def _node_name(node: NodeDesc) -> str:
    is_added = ops.op_of(node).is_quantizer or inserted.rescales(node)
    return "" if is_added else inserted.float_name(node.name)


def _weight_name(node: NodeDesc) -> str:
    """A node may have no name of its own, but its weight has."""
    ports = ops.op_of(node).weights
    names = [port.constant.name for port in node.inputs if port.constant and port.port_id in ports]
    return _STORED_AS.sub("", names[0]) if names and has_weights(node) else ""


def _by_unique(network: Network, name_of: Callable[[NodeDesc], str]) -> dict[str, int]:
    names = {at: name_of(node) for at, node in network.analysed.items()}
    uses = Counter(names.values())
    return {name: at for at, name in names.items() if name and uses[name] == 1}


def _weight_count(node: NodeDesc) -> int:
    ports = ops.op_of(node).weights
    return max([elements(port.shape) for port in node.inputs if port.constant and port.port_id in ports], default=0)


def _are_alike(first: NodeDesc, second: NodeDesc) -> bool:
    if has_weights(first) and has_weights(second):
        return _weight_count(first) == _weight_count(second)
    return family(first) == family(second)


def _lone_layers(network: Network, paired: Container[int]) -> list[int]:
    nodes = [at for at in network.topology.order if at in network.analysed and at not in paired]
    return [at for at in nodes if has_weights(network.analysed[at]) and not inserted.is_inserted(network.analysed[at])]


def _refuse_lone_layers(network: Network, paired: Container[int], which: str) -> None:
    for at in _lone_layers(network, paired):
        name = network.nodes[at].name
        raise ExportError(f"the models are not twins: only the {which} has a layer {name} of this size. {PASS_TWINS}")


def _candidates(original: Network, quantized: Network) -> Iterator[tuple[int, int]]:
    """Yield nodes of the quantized model with possible twins, the surest first."""
    for name_of in _node_name, _weight_name:
        float_names = _by_unique(original, name_of)
        for name, at in _by_unique(quantized, name_of).items():
            if name in float_names:
                yield at, float_names[name]
    old, new = list(original.analysed), list(quantized.analysed)
    for before, after in match(skeleton_of(original.folded), skeleton_of(quantized.folded)).items():
        yield new[after], old[before]


def _by_neighbours(original: Network, quantized: Network, pairs: Mapping[int, int]) -> Iterator[tuple[int, int]]:
    """An output's name may stand on another node in each model. Yield those that read the same tensor."""
    for at in quantized.topology.order:
        if at in pairs or at not in quantized.analysed or quantized.nodes[at].node_type in _SPELLS_QUANTIZERS:
            continue
        source = at
        while source not in pairs and (edges := quantized.data_into(source)):
            source = edges[0].tensor.node
        for twin in original.topology.consumers[pairs[source]] if source in pairs else ():
            if twin in original.analysed:
                yield at, twin


def in_order_of(original: Network, quantized: Network) -> Network:
    """Return the quantized model with its outputs in the float model's order. Programs ask by name, so names count."""
    if len(original.results) != len(quantized.results):
        counts = f"{len(original.results)} and {len(quantized.results)}"
        raise ExportError(f"the models are not twins: they have {counts} outputs. {PASS_TWINS}")
    float_names, names = names_of_ends(original.topology), names_of_ends(quantized.topology)
    left, by_name = list(quantized.results), {}
    for twin in original.results:
        if (same := next((at for at in left if set(names[at]) & set(float_names[twin])), None)) is not None:
            by_name[twin] = same
            left.remove(same)
    return replace(quantized, results=[by_name[twin] if twin in by_name else left.pop(0) for twin in original.results])


def pairs_of(original: Network, quantized: Network) -> dict[int, int]:
    """Return the float twin of each node of the quantized model. Equal names count first, and then the structure."""
    pairs: dict[int, int] = {}
    taken: set[int] = set()
    for at, twin in chain(_candidates(original, quantized), _by_neighbours(original, quantized, pairs)):
        if at not in pairs and twin not in taken and _are_alike(original.analysed[twin], quantized.analysed[at]):
            pairs[at] = twin
            taken.add(twin)
    _refuse_lone_layers(original, taken, "first")
    _refuse_lone_layers(quantized, pairs, "second")
    if original.is_quantized and not quantized.is_quantized:
        raise ExportError("the first model is the quantized one. Pass the float model first.")
    return pairs
