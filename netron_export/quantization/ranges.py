"""Drops the constant ranges, scales and zero points of quantizers."""

from __future__ import annotations

from netron_export import ops
from netron_export.graph.desc import GraphDesc, NodeDesc, clone, rebuilt
from netron_export.graph.topology import Topology

Input = tuple[str, str]
"""A node's id, and that of its port."""


def constant_nodes(topology: Topology) -> list[bool]:
    """Tell for each node whether its outputs follow from constants alone."""
    static = [False] * len(topology.nodes)
    for at in topology.order:
        node, producers = topology.nodes[at], topology.producers[at]
        if producers:
            fixed = static[producers[0]] and all(static[producer] for producer in producers)
        else:
            fixed = node.node_type == ops.CONST or (bool(node.inputs) and all(port.constant for port in node.inputs))
        static[at] = fixed and node.node_type != ops.OUTPUT and not ops.op_of(node).changing
    return static


def _constant_range_edges(topology: Topology) -> dict[Input, int]:
    """Return each range input that a constant feeds over an edge, with that constant's position."""
    static = constant_nodes(topology)
    constant_of = {}
    for at, node in enumerate(topology.nodes):
        if ranges := ops.op_of(node).ranges:
            for edge, producer in zip(topology.incoming[at], topology.producers[at], strict=True):
                if edge.to_port in ranges and static[producer]:
                    constant_of[node.node_id, edge.to_port] = producer
    return constant_of


def _left_unread(topology: Topology, dropped: dict[Input, int]) -> set[str]:
    """Return the ids of the nodes that served only the dropped inputs."""
    readers = [len(consumers) for consumers in topology.consumers]
    released = list(dropped.values())
    unread = set()
    while released:
        at = released.pop()
        readers[at] -= 1
        if not readers[at]:
            unread.add(topology.nodes[at].node_id)
            for edge, producer in zip(topology.incoming[at], topology.producers[at], strict=True):
                if (edge.to_node, edge.to_port) not in dropped:
                    released.append(producer)
    return unread


def _without_ranges(node: NodeDesc, dropped: dict[Input, int]) -> NodeDesc:
    ranges = ops.op_of(node).ranges
    if not ranges and not node.bodies:
        return node
    new = clone(node)
    gone = {port.port_id for port in node.inputs if port.constant or (node.node_id, port.port_id) in dropped}
    new.inputs = [port for port in node.inputs if port.port_id not in gone or port.port_id not in ranges]
    new.bodies = {label: drop_ranges(body) for label, body in node.bodies.items()}
    return new


def _has_ranges(node: NodeDesc) -> bool:
    ranges = ops.op_of(node).ranges
    return bool(ranges) and any(port.port_id in ranges for port in node.inputs)


def drop_ranges(graph: GraphDesc) -> GraphDesc:
    """Remove those inputs, and the nodes that served only them. A range that is computed at run time stays."""
    if not any(node.bodies or _has_ranges(node) for node in graph.nodes):
        return graph
    topology = Topology(graph)
    dropped = _constant_range_edges(topology)
    unread = _left_unread(topology, dropped)
    nodes = [_without_ranges(node, dropped) for node in graph.nodes if node.node_id not in unread]
    edges = []
    for edge in graph.edges:
        if edge.to_node not in unread and (edge.to_node, edge.to_port) not in dropped:
            edges.append(edge)
    return rebuilt(graph, nodes, edges)
