"""Notes the module of the layers whose names are counters, so that a viewer can call them by it."""

from __future__ import annotations

from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, clone, has_weights, rebuilt, walk
from netron_export.graph.scopes import REORDERS, has_counter_name
from netron_export.selection.patterns import Finder


def _lacks_module(node: NodeDesc) -> bool:
    if notes.MODULE in node.notes or not (has_weights(node) or notes.KERNEL in node.notes):
        return False
    return bool(node.inputs and node.outputs) and (has_counter_name(node) or node.node_type in REORDERS)


def _noted(graph: GraphDesc, finder: Finder) -> GraphDesc:
    nodes = []
    for node in graph.nodes:
        new = clone(node)
        if _lacks_module(node) and (module := finder.module_of(node)):
            new.notes = {**node.notes, notes.MODULE: module}
        new.bodies = {label: _noted(body, finder) for label, body in node.bodies.items()}
        nodes.append(new)
    return rebuilt(graph, nodes)


def with_modules(graph: GraphDesc) -> GraphDesc:
    return _noted(graph, Finder(graph)) if any(map(_lacks_module, walk(graph))) else graph
