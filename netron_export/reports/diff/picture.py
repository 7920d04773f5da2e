"""The picture of a diff: the new graph in its modules, with the removed layers put back and every change marked."""

from __future__ import annotations

import re
from collections.abc import Sequence

from netron_export.graph import notes
from netron_export.graph.desc import EdgeDesc, GraphDesc, NodeDesc, clone
from netron_export.graph.topology import Topology
from netron_export.grouping.modes import module_paths, with_paths
from netron_export.matching.interface import OPTIONS, stand_in
from netron_export.matching.skeleton import operand_ids
from netron_export.reports.diff.changes import INPUT_QUANTIZATION, Comparison
from netron_export.reports.diff.pair import Change


def change_text(change: Change) -> str:
    what = "" if change.what == notes.STATUS else f"{change.what} "
    return f"{what}{change.before} → {change.after}"


def _brief(change: Change) -> str:
    """Say a change in a few characters: ``W4→W8``, ``g64→g32``, or else what it is that changed."""
    if change.what == "type":
        return f"→{change.after}"
    if change.what == INPUT_QUANTIZATION:
        return "quantizer"
    if change.what != notes.STATUS:
        return re.sub(r"^(?:input|output)(?: [0-9]+)? (?=.)(?![0-9])", "", change.what)
    (was, _, old_group), (now, _, new_group) = change.before.partition(" "), change.after.partition(" ")
    return f"{was}→{now}" if was != now else f"{old_group or was}→{new_group or now}"


def _marked(node: NodeDesc, kind: str, changes: Sequence[Change] = ()) -> NodeDesc:
    new = clone(node)
    new.notes = {**node.notes, notes.CHANGE: kind}
    if changes:
        new.notes[notes.CHANGE_DETAIL] = "; ".join(map(change_text, changes))
        new.notes[notes.CHANGE_BRIEF] = _brief(changes[0])
    return new


def _add_removed(comparison: Comparison, graph: GraphDesc) -> None:
    old, ids = comparison.old, {at: comparison.new.nodes[twin] for at, twin in comparison.forth.items()}
    for at in comparison.removed:
        ids[at] = node = _marked(old.nodes[at], "removed")
        node.node_id = f"\0removed {at}"
        graph.nodes.append(node)
    for at in comparison.removed:
        port_ids = {operand: port_id for port_id, operand in operand_ids(old.nodes[at]).items()}
        for operand, (producer, output) in old.feeds[at].items():
            port_id = port_ids.get(operand, operand)
            if producer in ids and output < len(ids[producer].outputs):
                graph.edges.append(
                    EdgeDesc(ids[producer].node_id, ids[producer].outputs[output].port_id, ids[at].node_id, port_id)
                )


def marked_graph(comparison: Comparison) -> GraphDesc:
    new = comparison.new.graph
    view = {"fold": "true", "group": "diff", notes.OF_A_DIFF: "true"}
    graph = GraphDesc(new.nodes.copy(), new.edges.copy(), name=new.name, view=view)
    nodes = graph.nodes
    for at in comparison.added:
        nodes[at] = _marked(nodes[at], "added")
    for at, changes in comparison.changed.items():
        nodes[at] = _marked(nodes[at], "changed", changes)
    for at, bodies in comparison.bodies.items():
        inner = {label: marked_graph(body) for label, body in bodies.items()}
        is_touched = any(notes.CHANGE in node.notes for body in inner.values() for node in body.nodes)
        if is_touched and at not in comparison.changed:
            nodes[at] = _marked(nodes[at], "changed")
        else:
            nodes[at] = clone(nodes[at])
        nodes[at].bodies = {**nodes[at].bodies, **inner}
    _add_removed(comparison, graph)
    if comparison.options:
        nodes.append(_marked(stand_in(OPTIONS), "changed", comparison.options))
    return with_paths(graph, module_paths(Topology(graph), comparison.is_body))
