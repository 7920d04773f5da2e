"""What every reader guarantees and every pass keeps.

One more rule cannot be checked on a single graph: no description is changed once a reader or a pass has returned it,
so graphs may share parts.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc


def _node_faults(node: NodeDesc) -> Iterator[str]:
    if not all(port.port_id.isdecimal() for port in (*node.inputs, *node.outputs)):
        yield "a port id is not a number"
        return
    outputs = [int(port.port_id) for port in node.outputs]
    numbers = [int(port.port_id) for port in node.inputs] + outputs
    if any(first >= second for first, second in pairwise(numbers)):
        yield "port numbers do not rise, from the inputs through the outputs"
    if any(second != first + 1 for first, second in pairwise(outputs)):
        yield "output numbers have a gap"
    if node.notes.get(notes.STATUS) != (node.status and node.status.text):
        yield "the status and its note differ"


def _edge_faults(graph: GraphDesc) -> Iterator[str]:
    outputs = {(node.node_id, port.port_id) for node in graph.nodes for port in node.outputs}
    free = {(node.node_id, port.port_id) for node in graph.nodes for port in node.inputs if port.constant is None}
    for edge in graph.edges:
        if (edge.from_node, edge.from_port) not in outputs:
            yield f"{edge} starts at no output"
        if (edge.to_node, edge.to_port) not in free:
            yield f"{edge} ends at no input, or at one that has a constant or another edge"
        free.discard((edge.to_node, edge.to_port))


def broken_invariants(graph: GraphDesc) -> list[str]:
    """Return a line for each fault of a graph and its bodies."""
    ids = Counter(node.node_id for node in graph.nodes)
    faults = [f"{count} nodes have the id {node_id!r}" for node_id, count in ids.items() if count > 1]
    faults += _edge_faults(graph)
    for node in graph.nodes:
        inner = [fault for body in node.bodies.values() for fault in broken_invariants(body)]
        faults += [f"{node.name}: {fault}" for fault in (*_node_faults(node), *inner)]
    return faults
