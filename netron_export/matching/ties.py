"""What ties layers together without an edge: a state, a loop's back edge, and a weight that they share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import Constant, NodeDesc, has_weights

STATE_ID = "variable_id"


def next_readers(nodes: Sequence[NodeDesc]) -> dict[int, list[int]]:
    """For each node that keeps a tensor for the next run or round, return the nodes that then give it."""
    states: dict[str, list[int]] = {}
    back_edges: dict[str, list[int]] = {}
    for at, node in enumerate(nodes):
        if node.node_type == "ReadValue" and STATE_ID in node.attrs:
            states.setdefault(node.attrs[STATE_ID], []).append(at)
        elif notes.BACK_EDGE_FROM in node.notes:
            back_edges.setdefault(node.name, []).append(at)
    readers = {}
    for at, node in enumerate(nodes):
        if node.node_type == "Assign":
            readers[at] = states.get(node.attrs.get(STATE_ID, ""), [])
        elif notes.BACK_EDGE_TO in node.notes:
            targets = node.notes[notes.BACK_EDGE_TO]
            names = [targets] if targets in back_edges else targets.split(", ")
            readers[at] = [reader for name in names for reader in back_edges.get(name, ())]
    return readers


def weights_of(node: NodeDesc) -> Iterator[Constant]:
    if has_weights(node):
        ports = ops.op_of(node).weights
        for port in node.inputs:
            if port.constant and port.port_id in ports and len(port.shape) > 1:
                yield port.constant


def shared_weights(nodes: Sequence[NodeDesc]) -> dict[int, int]:
    """For each layer whose weight is also another's, return how often that weight is used."""
    keys = [(at, weight.key) for at, node in enumerate(nodes) for weight in weights_of(node)]
    uses = Counter(key for _, key in keys)
    return {at: uses[key] for at, key in keys if uses[key] > 1}
