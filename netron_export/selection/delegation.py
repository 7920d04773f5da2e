"""Which operations a back end or a device took over, and which are left to the host."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, has_weights, source_type, walk
from netron_export.graph.file_format import DELEGATION, WHOLE
from netron_export.graph.topology import Topology
from netron_export.quantization.ranges import constant_nodes

# OpenVINO gives this affinity to what no other device takes.
_HOST = "CPU"
# They hand tensors around or tell their sizes, and run no kernel.
_BOOKKEEPING = ops.NOT_OPERATIONS | frozenset(
    "getitem alloc ReadValue Assign ShapeOf JumpFalse Merge Tuple TupleGetItem ShapeExpr".split()
)
# Without a namespace, which each of ExecuTorch's kernels has.
_PRIMITIVES = frozenset("view Reshape add sub mul floordiv mod neg eq ne lt le gt ge sym_max sym_min".split())


class Delegation(NamedTuple):
    delegated: list[NodeDesc]
    """A delegate that does not unfold is one of them."""
    left: list[NodeDesc]


def is_lowered(graph: GraphDesc) -> bool:
    """Whether this is an ExecuTorch program or file. An older export tells that only by its delegate calls."""
    return DELEGATION in graph.view or any(node.node_type == ops.DELEGATE for node in walk(graph))


def has_closed_delegate(graph: GraphDesc) -> bool:
    return any(node.node_type == ops.DELEGATE and not node.bodies for node in walk(graph))


def _is_assigned(node: NodeDesc) -> bool:
    return notes.PARTITION in node.notes or notes.BACKEND in node.notes


def _is_taken(node: NodeDesc) -> bool:
    return node.node_type == ops.DELEGATE or (_is_assigned(node) and node.notes.get(notes.BACKEND) != _HOST)


def _is_primitive(node: NodeDesc) -> bool:
    """ExecuTorch's runtime itself does arithmetic on sizes, and views that copy nothing."""
    operation = source_type(node)
    return operation.startswith("executorch_prim.") or operation in _PRIMITIVES


class _Walk(NamedTuple):
    functions: Container[str]
    has_primitives: bool

    def _runs_a_kernel(self, node: NodeDesc) -> bool:
        # A call of one of the module's own functions is judged by what is in that function.
        if node.node_type in _BOOKKEEPING or node.attrs.get("callee", "") in self.functions:
            return False
        return not (self.has_primitives and _is_primitive(node))

    def operations(self, graph: GraphDesc, is_inside_taken: bool) -> Iterator[tuple[NodeDesc, bool]]:
        """Yield each operation, and whether it was taken. One that has bodies counts by what is in them."""
        for node, is_constant in zip(graph.nodes, constant_nodes(Topology(graph)), strict=True):
            is_taken = is_inside_taken or _is_taken(node)
            for body in node.bodies.values():
                yield from self.operations(body, is_taken)
            # An export has folded most operations on constants away, and must give the same answer.
            is_folded_away = is_constant and not has_weights(node)
            if not node.bodies and not is_folded_away and self._runs_a_kernel(node):
                yield node, is_taken


def delegation_of(folded: GraphDesc) -> Delegation | None:
    """Return ``None`` for a source that says nothing about delegation."""
    has_primitives = is_lowered(folded)
    if not has_primitives and not any(map(_is_assigned, walk(folded))):
        return None
    functions = {node.name for node in folded.nodes if node.node_type == ops.FUNCTION}
    delegation = Delegation([], [])
    for node, is_taken in _Walk(functions, has_primitives).operations(folded, folded.view.get(DELEGATION) == WHOLE):
        if is_taken:
            delegation.delegated.append(node)
        else:
            delegation.left.append(node)
    return delegation
