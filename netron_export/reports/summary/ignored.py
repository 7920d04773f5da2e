"""The names that keep a part of a model out of NNCF's hands."""

from __future__ import annotations

from collections.abc import Iterator

from netron_export import ops
from netron_export.errors import ExportError
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.topology import Topology
from netron_export.grouping.modules import Role, roles_of
from netron_export.ops.inserted import float_name, is_inserted
from netron_export.ops.record import Role as OpRole
from netron_export.selection.patterns import Finder, Patterns


def _is_quantizable(node: NodeDesc) -> bool:
    """What NNCF inserted is not in the float model, and it refuses a name that it cannot find there."""
    op = ops.op_of(node)
    only_rearranges = op.role is OpRole.REARRANGE or node.node_type == "getitem"
    return not (op.is_quantizer or only_rearranges or is_inserted(node))


def _roles(graph: GraphDesc) -> Iterator[Role]:
    for node, role in zip(graph.nodes, roles_of(Topology(graph)), strict=True):
        yield role
        for body in node.bodies.values():
            yield from _roles(body)


def ignorable_names(graph: GraphDesc, pattern: Patterns) -> list[str]:
    """Return the matching operations. Those without weights count too: NNCF quantizes the inputs of an Add."""
    finder, roles = Finder(graph), list(_roles(graph))
    nodes = [finder.nodes[at] for at in sorted(finder.find(pattern)) if roles[at] is Role.DATA]
    if any(notes.KERNEL in node.notes for node in nodes):
        raise ExportError(
            "a compiled model has kernels, which NNCF does not know. Summarize the model before compiling."
        )
    if not (names := [float_name(node.name) for node in nodes if _is_quantizable(node)]):
        raise ExportError(
            f"{pattern!r} matches only what NNCF does not quantize. Name a layer with weights, or its module."
        )
    return list(dict.fromkeys(names))
