"""A module object that is called from many places gives all its calls the name of one. Each belongs where it runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from netron_export.graph.desc import Path, has_weights
from netron_export.graph.topology import Topology


def _calls(topology: Topology, scopes: dict[int, Path], leaves: set[Path]) -> dict[Path, list[list[int]]]:
    """Return the calls of each of these modules that has several. A call is a connected run of its operations."""
    calls: dict[Path, list[list[int]]] = {}
    call_of: dict[int, list[int]] = {}
    for at in topology.order:
        if (scope := scopes.get(at)) in leaves:
            call = next((call_of[p] for p in topology.producers[at] if p in call_of and scopes[p] == scope), None)
            if call is None:
                call = []
                calls.setdefault(scope, []).append(call)
            call.append(at)
            call_of[at] = call
    return {scope: its_calls for scope, its_calls in calls.items() if len(its_calls) > 1}


def _nearest(order: Iterable[int], links: Sequence[Sequence[int]], scopes: dict[int, Path]) -> dict[int, Path]:
    """For each node, return its own scope, or else that of the first node with one along these links."""
    nearest: dict[int, Path] = {}
    for at in order:
        scope = scopes.get(at)
        if scope is None:
            scope = next((nearest[other] for other in links[at] if other in nearest), None)
        if scope is not None:
            nearest[at] = scope
    return nearest


def _runs_outside(parent: Path, neighbours: Iterable[Path | None]) -> bool:
    known = [scope for scope in neighbours if scope is not None]
    return bool(known) and all(scope[: len(parent)] != parent for scope in known)


def place_shared_calls(topology: Topology, scopes: dict[int, Path]) -> None:
    """Change ``scopes``: each call of such a module becomes a sibling of the module that feeds it."""
    nodes = topology.nodes
    parents = {scope[:depth] for scope in set(scopes.values()) for depth in range(len(scope))}
    with_weights = {scope for at, scope in scopes.items() if has_weights(nodes[at])}
    leaves = {scope for scope in scopes.values() if len(scope) > 1} - parents - with_weights
    repeated = {
        scope: calls
        for scope, calls in _calls(topology, scopes, leaves).items()
        if len({nodes[call[0]].node_type for call in calls}) == 1
    }
    if not repeated:
        return
    others = {at: scope for at, scope in scopes.items() if scope not in repeated}
    before = _nearest(topology.order, topology.producers, others)
    after = _nearest(reversed(topology.order), topology.consumers, others)
    for scope, calls in repeated.items():
        if not any(_runs_outside(scope[:-1], (before.get(call[0]), after.get(call[-1]))) for call in calls):
            continue
        for call in calls:
            near = before.get(call[0], after.get(call[-1], scope))
            caller = near if near in parents else near[:-1]
            scopes.update(dict.fromkeys(call, (*caller, scope[-1])))
