"""Finds the layers that were quantized, and where each begins and ends in both models."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from netron_export import ops
from netron_export.accuracy.pairing.nodes import lone_layers, paired_nodes
from netron_export.backends.network import Edge, Network, Node, Tensor
from netron_export.graph.desc import walk
from netron_export.graph.dtypes import is_float, narrow_width
from netron_export.graph.settings import HALVES
from netron_export.ops import inserted
from netron_export.ops.record import Role
from netron_export.samples.inputs import Array

Pairs = Mapping[Node, Node]
"""The reference's node for each of the candidate's."""


@dataclass(eq=False)
class Subgraph:
    """A layer as one model has it."""

    node: Node
    end: Node
    """The node that gives its result: itself, or the rescaling, bias or folded norm after it."""
    result: Tensor
    """Where it is judged. For a last layer that is the model's output, so that the output's quantizer is someone's."""
    entries: list[Edge] = field(default_factory=list)
    """Its inputs, from before their quantizers. Both models have these tensors."""
    nodes: list[Node] = field(default_factory=list)
    """All between the entries and the end."""


@dataclass(eq=False)
class Layer:
    number: int
    """Its place in the order in which the layers run."""
    reference: Subgraph
    candidate: Subgraph
    status: str
    input_factors: Array = None
    output_factors: Array = None
    """For each channel, by which the candidate's tensors differ because AWQ moved a scale. They do no harm."""

    @property
    def name(self) -> str:
        return inserted.unfused_name(self.reference.node.name)

    @property
    def has_weights(self) -> bool:
        return self.candidate.node.has_weights

    def unscaled(self, result: Array) -> Array:
        """Return the candidate's result in the scale of the reference's."""
        return result if self.output_factors is None else result / self.output_factors


Layers = frozenset[Layer]


def _serves_input(node: Node) -> bool:
    return node.op.is_quantizer or inserted.scales_input(node.desc)


def _only_moves(node: Node) -> bool:
    return node.op.only_moves and not node.has_weights


def _rounded_nodes(network: Network, pairs: Pairs) -> set[Node]:
    """Return the quantizers, and the nodes that hand their numbers on."""
    rounded: set[Node] = set()
    for node in network.nodes:
        if node.is_constant or node.folded is None:
            continue
        sources = [edge.producer for edge in node.data_inputs if node.op.joins or edge.port_id == "0"]
        hands_on = node not in pairs or _only_moves(node)
        if _serves_input(node) or (hands_on and not rounded.isdisjoint(sources)):
            rounded.add(node)
    return rounded


def _leads_to_output(node: Node, pairs: Pairs) -> bool:
    """Return whether nothing is computed between a node and an output."""
    while (follower := node.only_consumer) is not None:
        if follower.type == ops.OUTPUT:
            return True
        if follower in pairs and not _only_moves(follower):
            return False
        node = follower
    return False


def _joins_quantized(node: Node, pairs: Pairs, rounded: set[Node]) -> bool:
    """Return whether a Concat is a layer: its parts get a common scale after it, or no later layer answers for them."""
    if not node.op.joins:
        return False
    return (node in rounded) + any(map(_serves_input, node.consumers)) + _leads_to_output(node, pairs) >= 2


def _half_type(twin: Node, node: Node) -> str:
    """Return the 16-bit type in which a node computes, if its twin does not. A model's own cast to f32 is one too."""
    if node.is_constant or not node.desc.outputs or node.type in (ops.INPUT, "ReadValue", "Assign"):
        return ""
    precision = node.output.precision
    return precision if precision in HALVES and twin.output.precision in ("f32", "f64") else ""


def _has_quantized_body(node: Node) -> bool:
    inner = [one for body in node.view.bodies.values() for one in walk(body)]
    return any((one.status and one.status.is_quantized) or ops.op_of(one).is_quantizer for one in inner)


def _statuses(reference: Network, candidate: Network, pairs: Pairs, rounded: set[Node]) -> dict[Node, str]:
    """Return what became of each node that is now less precise than its twin."""
    statuses, was_float = {}, not reference.is_quantized
    for node in candidate.nodes:
        if node not in pairs:
            continue
        status = node.status
        if status and (status.is_quantized or status.is_unknown) and status != pairs[node].status:
            statuses[node] = status.text
        elif half := _half_type(pairs[node], node):
            statuses[node] = half
        elif (_has_quantized_body(node) and not _has_quantized_body(pairs[node])) or (
            was_float and _joins_quantized(node, pairs, rounded)
        ):
            statuses[node] = "quantized"
    return statuses


def _is_bias(node: Node) -> bool:
    return node.type == "Add" and len(node.data_inputs) == 1 and not node.status


def _own_end(end: Node, paired: Container[Node]) -> Node:
    """Return the node after an integer layer that scales it back, or the bias that ONNX Runtime takes out of a Gemm."""
    gives_sums = end.op.takes_integers and end.output.precision == "i32"
    while (follower := end.only_consumer) is not None:
        if follower.op.role is Role.DEQUANTIZE:
            finishes = bool(narrow_width(end.output.precision)) or gives_sums
            gives_sums = False
        elif gives_sums and follower.type in ("Convert", "Multiply", "Add"):
            finishes, gives_sums = True, follower.type != "Multiply"
        else:
            is_split_off = follower not in paired and _is_bias(follower)
            finishes = is_split_off or (inserted.rescales(follower.desc) and not inserted.scales_input(follower.desc))
        if not finishes:
            break
        end = follower
    return end


def _ends(node: Node, pairs: Pairs, paired: Container[Node]) -> tuple[Node, Node]:
    """Return the last node of a layer in the reference and in the candidate."""
    twin, end = pairs[node], _own_end(node, pairs)
    if twin.status and twin.status.is_quantized:  # as a fallback's layers are
        twin = _own_end(twin, paired)
    if not node.has_weights:
        return twin, end
    # Bias correction changes the Add after a layer, which only makes sense together with it.
    follower, bias = end.only_consumer, twin.only_consumer
    is_corrected = follower and _is_bias(follower) and follower.output.precision not in HALVES
    if follower and is_corrected and bias and bias is pairs.get(follower):
        return bias, follower
    # A bias or a batch norm that the candidate lacks was folded into the layer.
    while (
        (after := twin.only_consumer)
        and after not in paired
        and (_is_bias(after) or after.type == "BatchNormalization")
    ):
        twin = after
    return twin, end


class Pairing:
    """Two models' layers, side by side. ``order`` has the candidate's output for each of the reference's."""

    def __init__(self, reference: Network, candidate: Network, order: Sequence[int]) -> None:
        self.reference, self.candidate = reference, candidate
        self.results = [(result, candidate.results[at]) for result, at in zip(reference.results, order, strict=True)]
        pairs = paired_nodes(reference, candidate)
        paired, rounded = set(pairs.values()), _rounded_nodes(candidate, pairs)
        self.lone = lone_layers(reference, paired) + lone_layers(candidate, pairs)
        self.twins = dict(pairs) | {twin: node for node, twin in pairs.items()}
        """For a node of either model, the node of the other that gives the same tensors."""
        self.layers: list[Layer] = []

        statuses = _statuses(reference, candidate, pairs, rounded)
        for node, twin in pairs.items():
            if node not in statuses and twin.status and twin.status.is_quantized:
                # A fallback may have quantized more than the candidate. Such a layer gives floats only at its end.
                self._pair(_own_end(twin, paired), _own_end(node, pairs))
        self._movers = {node for node in rounded if _only_moves(node) and node not in statuses}
        for node, status in statuses.items():
            float_end, end = _ends(node, pairs, paired)
            output = min((edge.tensor.output for edge in end.readers), default=0)
            result, float_result = Tensor(end, output), Tensor(float_end, min(output, len(float_end.desc.outputs) - 1))
            if is_float(float_result.precision) and not is_float(result.precision):
                continue  # such as a Resize on integers, which belongs to the layers after it
            subgraphs = Subgraph(pairs[node], float_end, float_result), Subgraph(node, end, result)
            self.layers.append(Layer(len(self.layers), *subgraphs, status))
            self._pair(float_end, end)
        for node, twin in pairs.items():
            has_outputs = twin.desc.outputs and node.desc.outputs
            if has_outputs and is_float(twin.output.precision) and narrow_width(node.output.precision):
                self._movers.add(node)
        for layer in self.layers:
            for subgraph in layer.reference, layer.candidate:
                subgraph.nodes, subgraph.entries = self._walk_up(subgraph.end, subgraph.node)
        self._judge_last_layers_at_outputs()

    def _pair(self, first: Node, second: Node) -> None:
        self.twins[first], self.twins[second] = second, first

    def counterpart(self, tensor: Tensor) -> Tensor:
        return Tensor(self.twins[tensor.producer], tensor.output)

    def _walk_up(self, start: Node, inner: Node | None) -> tuple[list[Node], list[Edge]]:
        """Return the nodes from one up to the tensors that both models have, and those tensors' edges.

        That passes quantizers, all that only one model has, and what only moves a quantized tensor.
        """
        entries, seen, queue = [], {start}, [start]
        for node in queue:
            for edge in node.data_inputs:
                source, twin = edge.producer, self.twins.get(edge.producer)
                if twin and source is not inner and self._movers.isdisjoint((source, twin)):
                    entries.append(edge)
                elif source not in seen:
                    seen.add(source)
                    queue.append(source)
        return queue, entries

    def nodes_before(self, node: Node) -> list[Node]:
        """Return a node, and those between it and the tensors that both models have."""
        return self._walk_up(node, None)[0]

    def entries(self, node: Node) -> list[Edge]:
        """Return the edges at which the tensors that both models have enter what leads to a node."""
        return self._walk_up(node, None)[1]

    def _judge_last_layers_at_outputs(self) -> None:
        read = {edge.producer for layer in self.layers for edge in layer.candidate.entries}
        by_end = {layer.candidate.result: layer for layer in self.layers if layer.candidate.end not in read}
        for float_result, result in self.results:
            sources = [edge.tensor for edge in self.entries(result)]
            float_sources = [self.counterpart(edge.tensor) for edge in self.entries(float_result)]
            if len(sources) == 1 and sources == float_sources and (layer := by_end.get(sources[0])):
                layer.reference.result, layer.candidate.result = float_result.operands[0], result.operands[0]
