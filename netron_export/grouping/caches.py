"""The key-value cache of a stateful model."""

from __future__ import annotations

from netron_export.graph.desc import Path
from netron_export.graph.groups import Group, Kind
from netron_export.graph.scopes import PLUMBING
from netron_export.graph.topology import Topology

CACHE = Group("cache", Kind.BLOCK)


def _readers(topology: Topology, state: int) -> list[int]:
    """Return a ReadValue, and the Gather that reorders it for a beam search."""
    nodes, consumers = topology.nodes, topology.consumers[state]
    return [state, *[at for at in consumers if nodes[at].node_type == "Gather" and topology.operand(at) == state]]


def _of_type(topology: Topology, positions: list[int], node_type: str) -> list[int]:
    return [
        at for before in positions for at in topology.consumers[before] if topology.nodes[at].node_type == node_type
    ]


def states_of(topology: Topology) -> list[int]:
    return [at for at, node in enumerate(topology.nodes) if node.node_type == "ReadValue"]


def length_readers(topology: Topology, states: list[int]) -> list[int]:
    """Return the nodes that take only the length of a cache. Masks and positions come from it, for all layers."""
    return [at for state in states for at in _of_type(topology, _readers(topology, state), "ShapeOf")]


def _initial_value(topology: Topology, states: list[int], paths: list[Path], home: Path) -> list[int]:
    """Return the plumbing inside ``home`` that serves only these states."""
    members, queue = set(states), list(states)
    for at in queue:
        for producer in topology.producers[at]:
            is_inner = paths[producer][: len(home)] == home and paths[producer][len(home) :] == (PLUMBING,)
            if is_inner and producer not in members and members.issuperset(topology.consumers[producer]):
                members.add(producer)
                queue.append(producer)
    return queue[len(states) :]


def gather_caches(topology: Topology, paths: list[Path], states: list[int]) -> None:
    """Change ``paths``: what reads, extends and writes the states of a module becomes one box in it."""
    for state in states:
        home, readers = paths[state], _readers(topology, state)
        joined = _of_type(topology, readers, "Concat")
        writers = _of_type(topology, joined, "Assign")
        members = [*readers, *joined, *writers]
        if home and writers and all(paths[at] == home for at in members):
            for at in members + _initial_value(topology, [state], paths, home):
                paths[at] = (*home, CACHE)
