"""The picture of a diff: the new graph with the removed layers put back, and every change marked."""

from __future__ import annotations

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import EdgeDesc, GraphDesc, NodeDesc, Path, clone
from netron_export.graph.groups import renamed
from netron_export.graph.topology import Topology
from netron_export.grouping.cycles import untangle
from netron_export.grouping.modes import capped, module_paths, with_paths
from netron_export.grouping.tidy import dissolve_single
from netron_export.reports.diff.changes import Comparison
from netron_export.reports.diff.pair import Change

# Up to this many marked layers stand on the first screen. More stay in their modules, which are marked instead.
_FEW = 30


def change_text(change: Change) -> str:
    what = "" if change.what == notes.STATUS else f"{change.what} "
    return f"{what}{change.before} → {change.after}"


def _marked(node: NodeDesc, kind: str, detail: str = "") -> NodeDesc:
    new = clone(node)
    new.notes = {**node.notes, notes.CHANGE: kind, **({notes.CHANGE_DETAIL: detail} if detail else {})}
    return new


def _add_removed(comparison: Comparison, graph: GraphDesc) -> None:
    old, ids = comparison.old, {at: comparison.new.nodes[twin] for at, twin in comparison.forth.items()}
    for at in comparison.removed:
        ids[at] = node = _marked(old.nodes[at], "removed")
        node.node_id = f"\0removed {at}"
        graph.nodes.append(node)
    for at in comparison.removed:
        for port_id, (producer, output) in old.feeds[at].items():
            if producer in ids and output < len(ids[producer].outputs):
                graph.edges.append(
                    EdgeDesc(ids[producer].node_id, ids[producer].outputs[output].port_id, ids[at].node_id, port_id)
                )


def _paths(graph: GraphDesc, is_body: bool) -> list[Path]:
    topology = Topology(graph)
    marked = [notes.CHANGE in node.notes for node in graph.nodes]
    if sum(marked) > _FEW:
        paths = module_paths(topology, is_body)
        touched = {
            path[:depth] for path, mark in zip(paths, marked, strict=True) if mark for depth in range(len(path) + 1)
        }
        return [
            tuple(renamed(name, f"* {name}") if path[:depth] in touched else name for depth, name in enumerate(path, 1))
            for path in paths
        ]
    paths = [
        () if mark or n.node_type in (ops.INPUT, ops.OUTPUT) else ("unchanged",)
        for n, mark in zip(graph.nodes, marked, strict=True)
    ]
    fixed = [False] * len(paths)
    untangle(topology, paths, fixed)
    paths = dissolve_single(paths, -1)
    # In the order of the flow, and not as `unchanged (3)`, which would read as a count.
    parts = {path: at for at, path in enumerate(dict.fromkeys(paths[at] for at in topology.order if paths[at]), 1)}
    return capped(topology, [path and (f"unchanged part {parts[path]}",) for path in paths], fixed)


def marked_graph(comparison: Comparison) -> GraphDesc:
    new = comparison.new.graph
    graph = GraphDesc(new.nodes.copy(), new.edges.copy(), name=new.name, view={"fold": "true", "group": "diff"})
    nodes = graph.nodes
    for at in comparison.added:
        nodes[at] = _marked(nodes[at], "added")
    for at, changes in comparison.changed.items():
        nodes[at] = _marked(nodes[at], "changed", "; ".join(map(change_text, changes)))
    for at, bodies in comparison.bodies.items():
        inner = {label: marked_graph(body) for label, body in bodies.items()}
        is_touched = any(notes.CHANGE in node.notes for body in inner.values() for node in body.nodes)
        nodes[at] = _marked(nodes[at], "changed") if is_touched and at not in comparison.changed else clone(nodes[at])
        nodes[at].bodies = {**nodes[at].bodies, **inner}
    _add_removed(comparison, graph)
    return with_paths(graph, _paths(graph, comparison.is_body))
