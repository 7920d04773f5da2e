"""Pairs each quantized layer with its float twin, and finds where it begins and ends in both models."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from netron_export import ops
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc, NodeDesc, output_index
from netron_export.graph.dtypes import elements, narrow_width
from netron_export.graph.topology import Topology
from netron_export.ops import inserted
from netron_export.ops.record import Role
from netron_export.quantization.activations import mark_quantized_inputs
from netron_export.quantization.fold import fold_weights
from netron_export.quantization.ranges import constant_nodes, drop_ranges
from netron_export.quantization.scheme import has_weights
from netron_export.reports.diff.match import match
from netron_export.reports.diff.skeleton import Skeleton, family
from netron_export.running.base import Side

_PASS_TWINS = "Pass the float model that the second one was quantized from."


class Inlet(NamedTuple):
    """An edge by which a tensor enters a layer's region. Its ends are positions in one model."""

    target: int
    port_id: str
    source: int
    output: int


class Layer(NamedTuple):
    """Each pair is indexed by ``Side``."""

    nodes: tuple[int, int]
    ends: tuple[int, int]
    """The node that gives its result: itself, or the rescaling or bias after it."""


class Model:
    """One side: the graph with every node, and folded with the statuses."""

    def __init__(self, graph: GraphDesc) -> None:
        self.nodes, self.topology = graph.nodes, Topology(graph)
        self.is_constant = constant_nodes(self.topology)
        self.folded = drop_ranges(mark_quantized_inputs(fold_weights(graph)))
        self.analysed = {self.topology.position[node.node_id]: node for node in self.folded.nodes}

    def inlets(self, at: int) -> Iterator[Inlet]:
        for edge, source in zip(self.topology.incoming[at], self.topology.producers[at], strict=True):
            if not self.is_constant[source]:
                yield Inlet(at, edge.to_port, source, output_index(self.nodes[source], edge.from_port))

    def only_consumer(self, at: int) -> int | None:
        consumers = set(self.topology.consumers[at])
        return consumers.pop() if len(consumers) == 1 else None

    def is_bias(self, at: int) -> bool:
        return self.nodes[at].node_type == "Add" and len(list(self.inlets(at))) == 1 and not self.analysed[at].status

    def status_text(self, at: int) -> str:
        return status.text if (status := self.analysed[at].status) else ""


def _is_quantizing(node: NodeDesc) -> bool:
    return ops.op_of(node).is_quantizer or inserted.rescales(node)


def _by_unique_name(model: Model) -> dict[str, int]:
    operations = {at: node for at, node in model.analysed.items() if not _is_quantizing(node)}
    names = {at: inserted.float_name(node.name) for at, node in operations.items()}
    uses = Counter(names.values())
    return {name: at for at, name in names.items() if uses[name] == 1}


def _weight_count(node: NodeDesc) -> int:
    ports = ops.op_of(node).weights
    return max([elements(port.shape) for port in node.inputs if port.constant and port.port_id in ports], default=0)


def _are_alike(first: NodeDesc, second: NodeDesc) -> bool:
    if has_weights(first) and has_weights(second):
        return _weight_count(first) == _weight_count(second)
    return family(first) == family(second)


def _pairs(original: Model, quantized: Model) -> dict[int, int]:
    """Return the twin of each node of the quantized model. Equal names count first, and then the structure."""
    names = _by_unique_name(original)
    pairs = {at: names[name] for name, at in _by_unique_name(quantized).items() if name in names}
    taken = set(pairs.values())
    old, new = list(original.analysed), list(quantized.analysed)
    for before, after in match(Skeleton(original.folded), Skeleton(quantized.folded)).items():
        if old[before] not in taken:
            pairs.setdefault(new[after], old[before])
    return {at: twin for at, twin in pairs.items() if _are_alike(original.analysed[twin], quantized.analysed[at])}


class Twins:
    def __init__(self, graphs: tuple[GraphDesc, GraphDesc]) -> None:
        self.original, self.quantized = self.models = Model(graphs[0]), Model(graphs[1])
        self.to_original = _pairs(*self.models)
        self.to_quantized = {twin: at for at, twin in self.to_original.items()}
        self.results = [[node for node in graph.nodes if node.node_type == ops.OUTPUT] for graph in graphs]
        self._check()
        self.layers = [self._layer(at) for at in self.quantized.topology.order if self._was_quantized(at)]
        self._same_tensor = (
            self.to_quantized | {layer.ends[0]: layer.ends[1] for layer in self.layers},
            self.to_original | {layer.ends[1]: layer.ends[0] for layer in self.layers},
        )
        self._carriers = self._find_carriers()

    def _check(self) -> None:
        counts = [len(results) for results in self.results]
        if counts[0] != counts[1]:
            raise ExportError(f"the models are not twins: they have {counts[0]} and {counts[1]} outputs. {_PASS_TWINS}")
        for model, paired, which in (
            (self.original, self.to_quantized, "first"),
            (self.quantized, self.to_original, "second"),
        ):
            for at, node in model.analysed.items():
                if has_weights(node) and at not in paired and not inserted.is_inserted(node):
                    raise ExportError(
                        f"the models are not twins: only the {which} has a layer {node.name} of this size. "
                        + _PASS_TWINS
                    )
        is_quantized = [
            any(node.status and node.status.is_quantized for node in model.folded.nodes) for model in self.models
        ]
        if is_quantized == [True, False]:
            raise ExportError("the first model is the quantized one. Pass the float model first.")

    def _was_quantized(self, at: int) -> bool:
        if at not in self.to_original or not (status := self.quantized.analysed[at].status):
            return False
        is_changed = status.text != self.original.status_text(self.to_original[at])
        return is_changed and (status.is_quantized or status.is_unknown)

    def _finishes_layer(self, end: int, follower: int) -> bool:
        """An integer layer is scaled back after it, and ONNX Runtime takes a Gemm's bias out of it."""
        node = self.quantized.nodes[follower]
        if ops.op_of(node).role is Role.DEQUANTIZE:
            return bool(narrow_width(self.quantized.nodes[end].outputs[0].precision))
        is_split_off = follower not in self.to_original and self.quantized.is_bias(follower)
        return is_split_off or (inserted.rescales(node) and not inserted.scales_input(node))

    def _layer(self, at: int) -> Layer:
        twin, end = self.to_original[at], at
        while (follower := self.quantized.only_consumer(end)) is not None and self._finishes_layer(end, follower):
            end = follower
        # Bias correction changes the Add after a layer, which only makes sense together with it.
        if follower is not None and has_weights(self.quantized.analysed[at]) and self.quantized.is_bias(follower):
            bias = self.original.only_consumer(twin)
            if bias is not None and bias == self.to_original.get(follower):
                return Layer((twin, at), (bias, follower))
        return Layer((twin, at), (twin, end))

    def _find_carriers(self) -> set[int]:
        """Return the nodes that only move a quantized tensor. They belong to the layers after them."""
        model, carriers = self.quantized, set()
        for at in model.topology.order:
            op = ops.op_of(model.nodes[at])
            if op.only_moves and not model.is_constant[at] and not has_weights(model.analysed[at]):
                sources = [inlet.source for inlet in model.inlets(at) if op.joins or inlet.port_id == "0"]
                if any(source in carriers or self._serves_input(source) for source in sources):
                    carriers.add(at)
        return carriers

    def _serves_input(self, at: int) -> bool:
        node = self.quantized.nodes[at]
        return ops.op_of(node).is_quantizer or inserted.scales_input(node)

    def twin_of(self, side: Side, at: int) -> int | None:
        """Return the node of the other model that gives the same tensor."""
        return self._same_tensor[side].get(at)

    def inlets(self, side: Side, start: int, inner: int | None = None) -> list[Inlet]:
        """Walk up from a node over its quantizers, and all that only one model has, to tensors that both have.

        ``inner`` is the layer's own node, where ``start`` is its end.
        """
        found, seen, queue = [], {start}, [start]
        for at in queue:
            for inlet in self.models[side].inlets(at):
                twin = self.twin_of(side, inlet.source)
                is_carrier = (inlet.source if side else twin) in self._carriers
                if twin is not None and not is_carrier and inlet.source != inner:
                    found.append(inlet)
                elif inlet.source not in seen:
                    seen.add(inlet.source)
                    queue.append(inlet.source)
        return found

    def inlets_of(self, side: Side, layer: Layer) -> list[Inlet]:
        return self.inlets(side, layer.ends[side], layer.nodes[side])

    def counterpart(self, side: Side, inlet: Inlet) -> NodeDesc:
        """Return the node of the other model that gives an inlet's tensor."""
        twin = self.twin_of(side, inlet.source)
        assert twin is not None
        return self.models[1 - side].nodes[twin]
