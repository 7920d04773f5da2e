"""Sets each node's group path, by the chosen mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from netron_export import ops
from netron_export.errors import ExportError
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, callback_arguments, clone, rebuilt, walk
from netron_export.graph.scopes import MAX_DEPTH
from netron_export.graph.topology import Topology
from netron_export.grouping import caches, tidy
from netron_export.grouping.cycles import untangle
from netron_export.grouping.modules import Placement
from netron_export.grouping.partitions import add_clusters, partition_of, partition_paths
from netron_export.grouping.structure import split_crowded

MODES = ("auto", "none", "modules", "qdq", "partitions")
GroupFunction = Callable[[Any], str | None]

FLAT_BOXES, _SEEN_AT_ONCE = 400, 50
# A group's level also draws a box for each tensor that crosses its boundary, so it holds fewer nodes.
_CROWDED_LEVEL = 130
_WORTH_STRUCTURE = 12


def _is_end(node: NodeDesc) -> bool:
    return node.node_type in ops.ENDS


def module_paths(topology: Topology, is_body: bool = False) -> list[Path]:
    nodes = topology.nodes
    placement = Placement(topology, beside_norms=True)
    if not placement.has_names:
        split_crowded(topology, placement.paths, placement.data, _WORTH_STRUCTURE)
        for at in placement.data:
            placement.movable[at] = False
    placement.place_the_rest()
    if not is_body:
        placement.move_numbered_ends()
    paths, movable = placement.paths, placement.movable
    states = caches.states_of(topology)
    if placement.has_names:
        caches.gather_caches(topology, paths, states)
        paths = tidy.open_wrappers(tidy.split_stacks(tidy.open_lists(paths)))
    # An edge that takes only a cache's length is left undrawn where it would close a cycle.
    untangle(topology, paths, movable, caches.length_readers(topology, states))
    paths = tidy.dissolve_single(paths, sum(1 for at, path in enumerate(paths) if not path and _is_end(nodes[at])))
    return capped(topology, paths, movable)


def capped(topology: Topology, paths: list[Path], movable: list[bool]) -> list[Path]:
    """Split every crowded level by its structure. Inputs and outputs stay on top unless they are ``movable``."""
    members = [at for at in topology.order if movable[at] or not _is_end(topology.nodes[at])]
    split_crowded(topology, paths, members, _CROWDED_LEVEL)
    return paths


def _cluster_paths(topology: Topology, paths: list[Path]) -> list[Path]:
    add_clusters(topology, paths)
    untangle(topology, paths, [False] * len(paths))
    return paths


def _own_paths(graph: GraphDesc, topology: Topology, function: GroupFunction) -> list[Path]:
    paths: list[Path] = []
    for node, argument in zip(graph.nodes, callback_arguments(graph), strict=True):
        # Inputs and outputs are the frame of the picture.
        answer = None if argument is None or _is_end(node) else function(argument)
        if answer is not None and not isinstance(answer, str):
            raise ExportError(f"the group function returned {answer!r} for {node.name!r}. Return 'a/b' or None.")
        paths.append(tuple(filter(None, (answer or "").split("/")))[:MAX_DEPTH])
    untangle(topology, paths, [False] * len(paths))
    return paths


def _is_large(graph: GraphDesc, owner: NodeDesc | None) -> bool:
    pills = len(owner.inputs) + len(owner.outputs) if owner else 0
    return len(graph.nodes) + pills > FLAT_BOXES


def _has_numbers_to_follow(graph: GraphDesc) -> bool:
    """The colours of groups lead down to the worst layer, which a long flat picture would hide."""
    keys = notes.METRIC, notes.OWN_DB, notes.TIME
    return len(graph.nodes) > _SEEN_AT_ONCE and any(key in node.notes for node in graph.nodes for key in keys)


def _automatic_mode(graph: GraphDesc, owner: NodeDesc | None, always: bool) -> str:
    is_delegated = owner is not None and owner.node_type == ops.DELEGATE
    if is_delegated or any(node.notes and partition_of(node) for node in graph.nodes):
        return "partitions"
    needs_groups = _is_large(graph, owner) or _has_numbers_to_follow(graph) or ops.is_checkpoint(graph)
    return "modules" if always or needs_groups else "none"


def _paths(graph: GraphDesc, asked: str | GroupFunction, owner: NodeDesc | None, always: bool) -> list[Path]:
    nodes, is_body = graph.nodes, owner is not None
    mode = _automatic_mode(graph, owner, always) if asked == "auto" else asked
    if mode == "none":
        return [()] * len(nodes)
    topology = Topology(graph)
    if callable(mode):
        return _own_paths(graph, topology, mode)
    if mode == "modules":
        return module_paths(topology, is_body)
    # All of a delegate is one partition.
    has_partitions = mode == "partitions" and not (owner and owner.node_type == ops.DELEGATE)
    paths = _cluster_paths(topology, partition_paths(topology) if has_partitions else [()] * len(nodes))
    if asked != "auto" or not _is_large(graph, owner):
        return paths
    crowded_ends = not is_body and sum(map(_is_end, nodes)) > _CROWDED_LEVEL
    return capped(topology, paths, [crowded_ends] * len(nodes))


def with_paths(graph: GraphDesc, paths: list[Path]) -> GraphDesc:
    nodes = graph.nodes.copy()
    for at, path in enumerate(paths):
        if nodes[at].group != path:
            nodes[at] = clone(nodes[at])
            nodes[at].group = path
    return rebuilt(graph, nodes)


def _group(graph: GraphDesc, mode: str | GroupFunction, owner: NodeDesc | None, always: bool) -> GraphDesc:
    grouped = with_paths(graph, _paths(graph, mode, owner, always))
    for at, node in enumerate(grouped.nodes):
        if node.bodies:
            grouped.nodes[at] = clone(node)
            grouped.nodes[at].bodies = {label: _group(body, mode, node, always) for label, body in node.bodies.items()}
    return grouped


def group_nodes(graph: GraphDesc, mode: str | GroupFunction, always: bool = False) -> GraphDesc:
    """Group a graph and its bodies. Groups that it already has stay if the mode is the same, or ``auto``.

    With ``always``, the mode ``auto`` groups a small graph too.
    """
    if mode == graph.view.get("group") or (mode == "auto" and any(node.group for node in walk(graph))):
        return graph
    grouped = _group(graph, mode, None, always)
    grouped.view.pop("group", None)
    if any(node.group for node in walk(grouped)):
        grouped.view["group"] = mode if isinstance(mode, str) else "function"
    return grouped
