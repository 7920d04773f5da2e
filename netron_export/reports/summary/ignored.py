"""The names that keep a part of a model out of NNCF's hands."""

from __future__ import annotations

from netron_export import ops
from netron_export.errors import ExportError
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.topology import Topology
from netron_export.grouping.modules import Role, roles_of
from netron_export.ops.inserted import is_inserted
from netron_export.ops.record import Role as OpRole
from netron_export.selection.patterns import matching


def _is_quantizable(node: NodeDesc) -> bool:
    """What NNCF inserted is not in the float model, and it refuses a name that it cannot find there."""
    op = ops.op_of(node)
    only_moves = op.role is OpRole.REARRANGE or node.node_type == "getitem"
    return not (op.is_quantizer or only_moves or is_inserted(node))


def _float_name(node: NodeDesc) -> str:
    return node.name.removesuffix("_compressed_matmul") if node.node_type == "MatMulNBits" else node.name


def ignorable_names(graph: GraphDesc, pattern: str) -> list[str]:
    """Return the matching operations. Those without weights count too: NNCF quantizes the inputs of an Add."""
    topology = Topology(graph)
    roles = roles_of(topology)
    nodes = [graph.nodes[at] for at in sorted(matching(graph, topology, pattern)) if roles[at] is Role.DATA]
    if any(notes.KERNEL in node.notes for node in nodes):
        raise ExportError(
            "a compiled model has kernels, which NNCF does not know. Summarize the model before compiling."
        )
    names = [_float_name(node) for node in nodes if _is_quantizable(node)]
    if not names:
        raise ExportError(
            f"{pattern!r} matches only what NNCF does not quantize. Name a layer with weights, or its module."
        )
    return list(dict.fromkeys(names))


def ignored_scope_code(graph: GraphDesc, pattern: str) -> str:
    names = "".join(f"        {name!r},\n" for name in ignorable_names(graph, pattern))
    return f"ignored_scope = nncf.IgnoredScope(\n    names=[\n{names}    ]\n)"
