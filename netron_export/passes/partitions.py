"""QDQ clusters, and the partitions that a back end takes over."""

from __future__ import annotations

from netron_export.graph import notes, ops
from netron_export.graph.desc import NodeDesc, Path
from netron_export.graph.text import unique
from netron_export.graph.topology import Topology
from netron_export.passes.acyclic import untangle

_NO_OPERATIONS = ops.QUANTIZERS | ops.NOT_OPERATIONS
_BEFORE = ops.FAKE_QUANTIZERS | {ops.DEQUANTIZE}
_FUSED_AFTER = ops.ACTIVATIONS | {"Add", "getitem"}


def partition_of(node: NodeDesc) -> str | None:
    """A delegate call is a partition already, and names its back end itself."""
    if node.node_type in (ops.INPUT, ops.OUTPUT, ops.DELEGATE):
        return None
    return node.notes.get(notes.PARTITION) or node.notes.get(notes.BACKEND)


def partition_paths(topology: Topology) -> list[Path]:
    """Number the partitions in the order in which they run. A device that is left and entered again has two."""
    paths: list[Path] = [(tag,) if (tag := partition_of(node)) else () for node in topology.nodes]
    untangle(topology, paths, [False] * len(paths))
    numbers: dict[Path, int] = {}
    # By the last node of each: a weight's dequantizer may stand far ahead of its partition.
    for at in reversed(topology.order):
        if paths[at]:
            numbers.setdefault(paths[at], len(numbers))
    return [path and (f"partition {len(numbers) - 1 - numbers[path]}",) for path in paths]


def _cluster(topology: Topology, at: int, free: list[bool], outer: list[Path]) -> list[int]:
    """Return an operation with the quantizers that serve it alone, or nothing if it is not quantized."""
    nodes, consumers = topology.nodes, topology.consumers

    def fits(other: int) -> bool:
        return free[other] and outer[other] == outer[at]

    def serves_only(other: int, user: int) -> bool:
        return fits(other) and all(consumer == user for consumer in consumers[other])

    before = [p for p in dict.fromkeys(topology.producers[at]) if nodes[p].node_type in _BEFORE]
    if not before and nodes[at].notes.get(notes.STATUS, "float") == "float":
        return []
    members = [at, *[p for p in before if serves_only(p, at)]]
    # Back ends fuse a bias and an activation into the layer, so its quantizer comes after those.
    tail = [at]
    while len(tail) < 4 and len(consumers[tail[-1]]) == 1:
        follower = consumers[tail[-1]][0]
        if not (
            fits(follower) and nodes[follower].node_type in _FUSED_AFTER and len(topology.producers[follower]) == 1
        ):
            break
        tail.append(follower)
    after = [
        c for c in consumers[tail[-1]] if nodes[c].node_type in ops.QUANTIZERS and topology.producers[c][0] == tail[-1]
    ]
    if after:
        members += tail[1:] + [c for c in after if nodes[c].node_type == ops.QUANTIZE and fits(c)]
    return members


def add_clusters(topology: Topology, paths: list[Path]) -> None:
    """Add to ``paths`` the cluster of each quantized operation, named after that operation."""
    nodes, outer = topology.nodes, paths.copy()
    taken = {path[0]: 1 for path in paths if path}
    stated = {node.notes[notes.CLUSTER]: 1 for node in nodes if notes.CLUSTER in node.notes}
    taken.update(stated)
    free = [notes.CLUSTER not in node.notes for node in nodes]
    for at in topology.order:
        node = nodes[at]
        if notes.CLUSTER in node.notes:
            paths[at] += (node.notes[notes.CLUSTER],)
        elif (
            free[at]
            and node.node_type not in _NO_OPERATIONS
            and len(members := _cluster(topology, at, free, outer)) > 1
        ):
            name = unique(node.name or node.node_type, taken)
            for member in members:
                paths[member] += (name,)
                free[member] = False
    # Unfolded constants follow the one cluster that uses them.
    for at in reversed(topology.order):
        users = {paths[consumer] for consumer in topology.consumers[at]}
        if nodes[at].node_type == ops.CONST and free[at] and len(users) == 1:
            paths[at] = users.pop()
