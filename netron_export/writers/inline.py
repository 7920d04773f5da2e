"""One flat list of nodes, for viewers that have groups but no bodies."""

from __future__ import annotations

from netron_export import ops
from netron_export.display import labels
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, clone
from netron_export.graph.topology import Link, Topology
from netron_export.support.text import unique


def _add_bodies(node: NodeDesc, at: int, feeds: list[Link], nodes: list[NodeDesc], links: list[Link]) -> None:
    """``at`` is the node's position in ``nodes``, and ``feeds`` are the links into it."""
    by_operand = {str(link.operand): link for link in feeds}
    operand = int(node.inputs[-1].port_id) if node.inputs else -1
    for label, body in node.bodies.items():
        path = (*nodes[at].group, label) if len(node.bodies) > 1 else nodes[at].group
        for position, inner in enumerate(body.nodes, _add(body, path, nodes, links)):
            if inner.node_type == ops.INPUT and (feed := by_operand.get(inner.notes.get(notes.OUTER_INPUT, ""))):
                links.append(Link(feed.source, feed.output, position, 0))
            elif inner.node_type == ops.OUTPUT:
                operand += 1
                links.append(Link(position, 0, at, operand))


def _add(graph: GraphDesc, prefix: Path, nodes: list[NodeDesc], links: list[Link]) -> int:
    """Add a graph inside the group ``prefix``, and return the position of its first node."""
    first, topology = len(nodes), Topology(graph)
    for node in graph.nodes:
        nodes.append(clone(node) if prefix or node.bodies else node)
        if prefix:
            nodes[-1].group = prefix + node.group
    taken = {name: 1 for path in {node.group for node in graph.nodes} for name in path}
    for at, node in enumerate(graph.nodes):
        feeds = topology.links_into(at, first)
        links += feeds
        if node.bodies:
            owner = nodes[first + at]
            owner.group, owner.bodies = (*owner.group, unique(labels.short_name(node), taken)), {}
            _add_bodies(node, first + at, feeds, nodes, links)
    return first


def inline_bodies(graph: GraphDesc) -> tuple[list[NodeDesc], list[Link]]:
    """Make a group of each node with its bodies. They are fed by its inputs, and their results lead to it."""
    nodes: list[NodeDesc] = []
    links: list[Link] = []
    _add(graph, (), nodes, links)
    return nodes, links
