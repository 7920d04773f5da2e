"""One flat list of nodes, for viewers that have groups but no bodies."""

from __future__ import annotations

from typing import NamedTuple

from netron_export.graph import labels, notes, ops
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, clone, output_index
from netron_export.graph.text import unique
from netron_export.graph.topology import Topology


class Link(NamedTuple):
    source: int
    output: int
    target: int
    operand: int


def _add(graph: GraphDesc, prefix: Path, nodes: list[NodeDesc], links: list[Link]) -> int:
    first, topology = len(nodes), Topology(graph)
    for node in graph.nodes:
        nodes.append(clone(node) if prefix or node.bodies else node)
        if prefix:
            nodes[-1].group = prefix + node.group
    taken = {name: 1 for path in {node.group for node in graph.nodes} for name in path}
    for at, node in enumerate(graph.nodes):
        own = [
            Link(first + producer, output_index(graph.nodes[producer], edge.from_port), first + at, int(edge.to_port))
            for edge, producer in zip(topology.incoming[at], topology.producers[at], strict=True)
        ]
        links += own
        if node.bodies:
            owner = nodes[first + at]
            owner.group, owner.bodies = (*owner.group, unique(labels.short_name(node), taken)), {}
            feeds, operand = (
                {str(link.operand): link for link in own},
                int(node.inputs[-1].port_id) if node.inputs else -1,
            )
            for label, body in node.bodies.items():
                start = _add(body, owner.group + (label,) * (len(node.bodies) > 1), nodes, links)
                for position, inner in enumerate(body.nodes, start):
                    if inner.node_type == ops.INPUT and (feed := feeds.get(inner.notes.get(notes.OUTER_INPUT, ""))):
                        links.append(Link(feed.source, feed.output, position, 0))
                    elif inner.node_type == ops.OUTPUT:
                        operand += 1
                        links.append(Link(position, 0, first + at, operand))
    return first


def inline_bodies(graph: GraphDesc) -> tuple[list[NodeDesc], list[Link]]:
    """Make a group of each node with its bodies. They are fed by its inputs, and their results lead to it."""
    nodes: list[NodeDesc] = []
    links: list[Link] = []
    _add(graph, (), nodes, links)
    return nodes, links
