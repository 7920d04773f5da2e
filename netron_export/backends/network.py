"""A running model's graph, as objects that know their neighbours."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from netron_export import ops
from netron_export.graph.desc import GraphDesc, NodeDesc, PortDesc, has_weights, output_index
from netron_export.graph.scheme import Status
from netron_export.graph.topology import Topology
from netron_export.ops.record import Op
from netron_export.quantization.activations import mark_quantized_inputs
from netron_export.quantization.fold import fold_weights
from netron_export.quantization.ranges import constant_nodes, drop_ranges

Backend = Any
"""The protocol of ``base``, which is written in terms of these classes."""


class Tensor(NamedTuple):
    producer: Node
    output: int = 0

    @property
    def port(self) -> PortDesc:
        return self.producer.desc.outputs[self.output]

    @property
    def name(self) -> str:
        return self.port.name or self.producer.name

    @property
    def precision(self) -> str:
        return self.port.precision


class Edge(NamedTuple):
    """The way of a tensor into a node."""

    tensor: Tensor
    reader: Node
    port_id: str

    @property
    def producer(self) -> Node:
        return self.tensor.producer


@dataclass(eq=False, repr=False)
class Node:
    backend: Backend
    position: int
    """In the backend's graph."""
    desc: NodeDesc
    is_constant: bool
    """Its result does not depend on the model's inputs."""
    folded: NodeDesc | None = None
    """With its status, and its weights as rows. None for a node that only holds or decompresses weights."""
    inputs: list[Edge] = field(default_factory=list)
    readers: list[Edge] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.desc.name

    @property
    def type(self) -> str:
        return self.desc.node_type

    @property
    def op(self) -> Op:
        return ops.op_of(self.desc)

    @property
    def view(self) -> NodeDesc:
        """The node as reports show it."""
        return self.folded or self.desc

    @property
    def status(self) -> Status | None:
        return self.view.status

    @property
    def has_weights(self) -> bool:
        return has_weights(self.view)

    @property
    def weight_ports(self) -> list[PortDesc]:
        return [port for port in self.view.inputs if port.constant and port.port_id in self.op.weights]

    @property
    def output(self) -> Tensor:
        return Tensor(self)

    @property
    def data_inputs(self) -> list[Edge]:
        return [edge for edge in self.inputs if not edge.producer.is_constant]

    @property
    def operands(self) -> list[Tensor]:
        return [edge.tensor for edge in sorted(self.inputs, key=lambda edge: int(edge.port_id))]

    @property
    def consumers(self) -> list[Node]:
        return list(dict.fromkeys(edge.reader for edge in self.readers))

    @property
    def only_consumer(self) -> Node | None:
        consumers = self.consumers
        return consumers[0] if len(consumers) == 1 else None

    def input_at(self, port_id: str) -> Edge | None:
        return next((edge for edge in self.inputs if edge.port_id == port_id), None)


def folded(graph: GraphDesc) -> GraphDesc:
    return drop_ranges(mark_quantized_inputs(fold_weights(graph)))


class Network:
    def __init__(self, backend: Backend) -> None:
        graph = backend.graph
        topology = Topology(graph)
        self.backend = backend
        self.folded = folded(graph)
        is_constant = constant_nodes(topology)
        nodes = [Node(backend, at, desc, is_constant[at]) for at, desc in enumerate(graph.nodes)]
        for node in nodes:
            for edge, at in zip(topology.incoming[node.position], topology.producers[node.position], strict=True):
                node.inputs.append(
                    Edge(Tensor(nodes[at], output_index(nodes[at].desc, edge.from_port)), node, edge.to_port)
                )
                nodes[at].readers.append(node.inputs[-1])
        self.nodes = [nodes[at] for at in topology.order]
        """Each after those that feed it."""
        self.shown = [nodes[topology.position[desc.node_id]] for desc in self.folded.nodes]
        """In step with the nodes of ``folded``."""
        for node, desc in zip(self.shown, self.folded.nodes, strict=True):
            node.folded = desc
        self.results = [node for node in nodes if node.type == ops.OUTPUT]

    @property
    def is_quantized(self) -> bool:
        return any(node.status and node.status.is_quantized for node in self.shown)
