"""What a program sees of a model: its inputs, outputs and states, under the names that it must use."""

from __future__ import annotations

from typing import NamedTuple

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, PortDesc
from netron_export.graph.topology import Topology

_STATES = "ReadValue", "MemoryInput"


class Tensor(NamedTuple):
    name: str
    port: PortDesc


def tensor_names(topology: Topology, at: int) -> list[str]:
    """Return the names of the tensor of a Parameter or a Result. The layer's own name may be another, or a counter."""
    node = topology.nodes[at]
    if notes.NAMES in node.notes:
        return node.notes[notes.NAMES].split(",")
    ports = node.outputs if node.node_type == ops.INPUT else [topology.tensor(edge) for edge in topology.incoming[at]]
    return [port.name for port in ports[:1] if port.name]


def public_name(node: NodeDesc, names: list[str]) -> str:
    """Of several, prefer the layer's own. Converters add names such as ``hidden_states.3``."""
    return min(names, key=lambda name: (name != node.name, "." in name, len(name), name), default=node.name)


def _ends_of_functions(graph: GraphDesc, node_type: str) -> list[Tensor]:
    tensors = []
    for node in graph.nodes:
        for body in node.bodies.values():
            for name, port in _ends(body, node_type):
                tensors.append(Tensor(f"{node.name}: {name}", port))
    return tensors


def _ends(graph: GraphDesc, node_type: str) -> list[Tensor]:
    if graph.nodes and all(node.node_type == ops.FUNCTION for node in graph.nodes):
        return _ends_of_functions(graph, node_type)
    # Only the edges into outputs matter here, and a large model has tens of thousands of others.
    ends = {node.node_id for node in graph.nodes if node.node_type == node_type}
    edges = [edge for edge in graph.edges if edge.to_node in ends]
    wanted = ends.union(edge.from_node for edge in edges)
    topology = Topology(GraphDesc([node for node in graph.nodes if node.node_id in wanted], edges))
    tensors = []
    for at, node in enumerate(topology.nodes):
        ports = node.outputs if node_type == ops.INPUT else node.inputs
        if node.node_type == node_type and ports:
            tensors.append(Tensor(public_name(node, tensor_names(topology, at)), ports[0]))
    return tensors


def inputs(graph: GraphDesc) -> list[Tensor]:
    return _ends(graph, ops.INPUT)


def outputs(graph: GraphDesc) -> list[Tensor]:
    """A compiled model ends each tensor that nothing reads in a stub, which no program can ask for."""
    stubs = {node.name for node in graph.nodes if notes.KERNEL in node.notes and node.name.startswith("stub_")}
    return [tensor for tensor in _ends(graph, ops.OUTPUT) if tensor.name not in stubs]


def states(graph: GraphDesc) -> list[Tensor]:
    readers = [node for node in graph.nodes if node.node_type in _STATES and node.outputs]
    return [Tensor(node.attrs.get("variable_id", node.name), node.outputs[0]) for node in readers]
