"""QDQ clusters, and the partitions that a back end takes over."""

from __future__ import annotations

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc, Path
from netron_export.graph.groups import Group, Kind
from netron_export.graph.topology import Topology
from netron_export.grouping.cycles import untangle
from netron_export.ops.record import Role
from netron_export.support.text import unique

_LONGEST_FUSION = 4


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
    return [path and (Group(f"partition {len(numbers) - 1 - numbers[path]}", Kind.PARTITION),) for path in paths]


class _Clusters:
    def __init__(self, topology: Topology, paths: list[Path]) -> None:
        self.topology, self.nodes, self.outer = topology, topology.nodes, paths.copy()
        self.free = [notes.CLUSTER not in node.notes for node in self.nodes]

    def _fits(self, other: int, at: int) -> bool:
        return self.free[other] and self.outer[other] == self.outer[at]

    def _quantizers_before(self, at: int) -> list[int]:
        roles = Role.FAKE_QUANTIZE, Role.DEQUANTIZE
        return [p for p in dict.fromkeys(self.topology.producers[at]) if ops.op_of(self.nodes[p]).role in roles]

    def _fused_tail(self, at: int) -> list[int]:
        """Back ends fuse a bias and an activation into the layer, so its quantizer comes after those."""
        tail, consumers = [at], self.topology.consumers
        while len(tail) < _LONGEST_FUSION and len(consumers[tail[-1]]) == 1:
            [follower] = consumers[tail[-1]]
            fuses = ops.op_of(self.nodes[follower]).fuses and len(self.topology.producers[follower]) == 1
            if not (fuses and self._fits(follower, at)):
                break
            tail.append(follower)
        return tail

    def _members_after(self, at: int) -> list[int]:
        *_, last = tail = self._fused_tail(at)
        readers = [c for c in self.topology.consumers[last] if self.topology.producers[c][0] == last]
        quantizers = [c for c in readers if ops.op_of(self.nodes[c]).is_quantizer]
        if not quantizers:
            return []
        return tail[1:] + [c for c in quantizers if self.nodes[c].node_type == ops.QUANTIZE and self._fits(c, at)]

    def members(self, at: int) -> list[int]:
        """Return an operation with the quantizers that serve it alone, or nothing if it is not quantized."""
        node, before = self.nodes[at], self._quantizers_before(at)
        if not self.free[at] or node.node_type in ops.NOT_OPERATIONS or ops.op_of(node).is_quantizer:
            return []
        if not before and not (node.status and node.status.weight_bits):
            return []
        own = [p for p in before if self._fits(p, at) and all(c == at for c in self.topology.consumers[p])]
        return [at, *own, *self._members_after(at)]


def _follow_readers(topology: Topology, paths: list[Path], free: list[bool]) -> None:
    """Unfolded constants follow the one cluster that uses them."""
    for at in reversed(topology.order):
        users = {paths[consumer] for consumer in topology.consumers[at]}
        if topology.nodes[at].node_type == ops.CONST and free[at] and len(users) == 1:
            paths[at] = users.pop()


def add_clusters(topology: Topology, paths: list[Path]) -> None:
    """Add to ``paths`` the cluster of each quantized operation, named after that operation."""
    nodes, clusters = topology.nodes, _Clusters(topology, paths)
    taken = {path[0]: 1 for path in paths if path}
    taken.update((node.notes[notes.CLUSTER], 1) for node in nodes if notes.CLUSTER in node.notes)
    for at in topology.order:
        node = nodes[at]
        if notes.CLUSTER in node.notes:
            paths[at] += (Group(node.notes[notes.CLUSTER], Kind.CLUSTER),)
        elif len(members := clusters.members(at)) > 1:
            name = Group(unique(node.name or node.node_type, taken), Kind.CLUSTER)
            for member in members:
                paths[member] += (name,)
                clusters.free[member] = False
    _follow_readers(topology, paths, clusters.free)
