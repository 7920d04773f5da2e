"""Drops the constant ranges, scales and zero points of quantizers."""

from __future__ import annotations

from netron_export.graph import ops
from netron_export.graph.desc import GraphDesc, clone, rebuilt
from netron_export.graph.topology import Topology


def constant_nodes(topology: Topology) -> list[bool]:
    """Tell for each node whether its outputs follow from constants alone."""
    static = [False] * len(topology.nodes)
    for at in topology.order:
        node, producers = topology.nodes[at], topology.producers[at]
        if producers:
            fixed = static[producers[0]] and all(static[producer] for producer in producers)
        else:
            fixed = node.node_type == ops.CONST or (bool(node.inputs) and all(port.constant for port in node.inputs))
        static[at] = fixed and node.node_type not in ops.CHANGING and node.node_type != ops.OUTPUT
    return static


def drop_ranges(graph: GraphDesc) -> GraphDesc:
    """Remove those inputs, and the nodes that served only them. A range that is computed at run time stays."""
    if not any(node.bodies or node.node_type in ops.RANGE_PORTS for node in graph.nodes):
        return graph
    topology = Topology(graph)
    static = constant_nodes(topology)
    nodes = graph.nodes.copy()
    readers = [len(consumers) for consumers in topology.consumers]
    dropped: set[tuple[str, str]] = set()
    released: list[int] = []
    for at, node in enumerate(nodes):
        if ranges := ops.RANGE_PORTS.get(node.node_type):
            gone = {port.port_id for port in node.inputs if port.constant and port.port_id in ranges}
            for edge, producer in zip(topology.incoming[at], topology.producers[at], strict=True):
                if edge.to_port in ranges and static[producer]:
                    gone.add(edge.to_port)
                    dropped.add((node.node_id, edge.to_port))
                    released.append(producer)
            nodes[at] = clone(node)
            nodes[at].inputs = [port for port in node.inputs if port.port_id not in gone]
        elif node.bodies:
            nodes[at] = clone(node)
            nodes[at].bodies = {label: drop_ranges(body) for label, body in node.bodies.items()}
    unused: set[str] = set()
    while released:
        at = released.pop()
        readers[at] -= 1
        if not readers[at]:
            unused.add(nodes[at].node_id)
            links = zip(topology.incoming[at], topology.producers[at], strict=True)
            released += [producer for edge, producer in links if (edge.to_node, edge.to_port) not in dropped]
    edges = [edge for edge in graph.edges if edge.to_node not in unused and (edge.to_node, edge.to_port) not in dropped]
    return rebuilt(graph, [node for node in nodes if node.node_id not in unused], edges)
