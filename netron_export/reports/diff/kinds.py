"""Compares models of two frameworks, such as an ONNX model and its IR.

Each framework spells the same computation in its own operators and attributes, so the graphs differ everywhere. What a
conversion keeps is the layers with weights, with their statuses, and the inputs and outputs.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, Dim, GraphDesc, NodeDesc, PortDesc, clone, source_type, walk
from netron_export.graph.dtypes import UNKNOWN, shape_text
from netron_export.graph.topology import Topology
from netron_export.matching.ends import pair_names
from netron_export.matching.interface import names_of_ends
from netron_export.matching.skeleton import Skeleton, skeleton_of
from netron_export.reports.diff.changes import Comparison
from netron_export.reports.diff.kernels import is_compiled
from netron_export.reports.diff.lowered import compare_statuses, operators
from netron_export.reports.diff.pair import Change

OPENVINO, ONNX, PYTORCH, TFLITE = "OpenVINO", "ONNX", "PyTorch", "TFLite"
# What only one framework says. An export does not name its source's kind, but it keeps these.
_IR_ATTRIBUTES = frozenset({"auto_broadcast", "transpose_a", "pads_begin", "special_zero", "destination_type"})
_ONNX_OPERATORS = frozenset(
    "Conv ConvTranspose Gemm Mul Sub Div Cast GlobalAveragePool LayerNormalization QuantizeLinear DequantizeLinear "
    "DynamicQuantizeLinear QLinearConv QLinearMatMul ConvInteger MatMulInteger".split()
)
_OF_A_STATUS = frozenset({notes.STATUS, notes.ACTIVATION_BITS, notes.NUMBER_FORMAT})


def _spelled_kind(graph: GraphDesc) -> str:
    """Return the framework whose words a graph uses, or nothing if it uses those of none or of several."""
    kinds = set()
    for node in walk(graph):
        spelled = source_type(node)
        is_traced = "metatype" in node.attrs or notes.MODULE in node.notes
        is_traced_call = is_traced and spelled.islower() and node.node_type not in ops.NOT_OPERATIONS
        if spelled.startswith(("tflite.", "tflite_custom.")):
            kinds.add(TFLITE)
        elif spelled.startswith("aten.") or is_traced_call:
            kinds.add(PYTORCH)
        elif spelled in _ONNX_OPERATORS or notes.OPSET in node.notes:
            kinds.add(ONNX)
        elif not _IR_ATTRIBUTES.isdisjoint(node.attrs):
            kinds.add(OPENVINO)
    return kinds.pop() if len(kinds) == 1 else ""


def differing_kinds(before: GraphDesc, after: GraphDesc) -> tuple[str, ...]:
    """Return the frameworks of two graphs as they were read, if they surely differ. In doubt, all is compared."""
    if is_compiled(before) or is_compiled(after):
        return ()
    stated = [graph.store.kind if graph.store else "" for graph in (before, after)]
    first, second = stated[0] or _spelled_kind(before), stated[1] or _spelled_kind(after)
    if not first or not second or first == second:
        return ()
    return (first, second) if all(stated) or operators(before) != operators(after) else ()


class _End(NamedTuple):
    """An input or an output, with the names that a program may use for it."""

    node: NodeDesc
    port: PortDesc
    names: list[str]


def _ends(graph: GraphDesc, node_type: str, kind: str) -> list[_End]:
    ends = []
    for at, names in names_of_ends(Topology(graph)).items():
        node = graph.nodes[at]
        ports = node.outputs if node_type == ops.INPUT else node.inputs
        if node.node_type == node_type and ports:
            is_by_position = kind == PYTORCH and node_type == ops.OUTPUT
            ends.append(_End(node, ports[0], [] if is_by_position else names))
    return ends


def _fixed(size: Dim) -> int | None:
    return size if isinstance(size, int) and size >= 0 else None


def _shapes_differ(old: PortDesc, new: PortDesc, is_declared: bool) -> bool:
    """Each framework names a dynamic size in its own way. One that is not declared may only not have been inferred."""
    if UNRANKED in (old.shape, new.shape):
        return False
    if len(old.shape) != len(new.shape):
        return True
    for was, now in zip(map(_fixed, old.shape), map(_fixed, new.shape), strict=True):
        if was != now and (is_declared or None not in (was, now)):
            return True
    return False


def _end_changes(old: _End, new: _End, kinds: tuple[str, ...]) -> Iterator[Change]:
    """A PyTorch model is called by position, and has the sizes of the example that it was traced on."""
    are_files = PYTORCH not in kinds
    if are_files and old.names and new.names and not set(old.names) & set(new.names):
        yield Change("tensor name", ", ".join(old.names), ", ".join(new.names))
    was, now = old.port.precision, new.port.precision
    # NNCF tells only floats from integers.
    is_rough = any("metatype" in end.node.attrs or source_type(end.node).startswith("nncf_") for end in (old, new))
    if was != now and UNKNOWN not in (was, now) and not (is_rough and ("f" in was) == ("f" in now)):
        yield Change("element type", was, now)
    if _shapes_differ(old.port, new.port, are_files and new.node.node_type == ops.INPUT):
        yield Change("shape", shape_text(old.port.shape), shape_text(new.port.shape))


def _appended(nodes: list[NodeDesc], end: _End) -> int:
    node = clone(end.node)
    node.node_id, node.group, node.name = str(len(nodes)), (), next(iter(end.names), node.name)
    nodes.append(node)
    return len(nodes) - 1


def _with_nodes(side: Skeleton, nodes: list[NodeDesc]) -> Skeleton:
    return skeleton_of(GraphDesc(nodes, side.graph.edges, name=side.graph.name))


def compare_kinds(before: GraphDesc, after: GraphDesc, kinds: tuple[str, ...]) -> Comparison:
    """Compare the statuses and the interface. The inputs and outputs that differ join the layers with weights."""
    comparison = compare_statuses(before, after, _OF_A_STATUS)
    comparison.kinds = kinds
    old_nodes, new_nodes = comparison.old.nodes.copy(), comparison.new.nodes.copy()
    for node_type in ops.INPUT, ops.OUTPUT:
        old, new = _ends(before, node_type, kinds[0]), _ends(after, node_type, kinds[1])
        forth = pair_names([end.names for end in old], [end.names for end in new])
        for at, end in enumerate(old):
            if at not in forth:
                comparison.removed.append(_appended(old_nodes, end))
            elif changes := list(_end_changes(end, new[forth[at]], kinds)):
                comparison.changed[_appended(new_nodes, new[forth[at]])] = changes
        for at, end in enumerate(new):
            if at not in forth.values():
                comparison.added.append(_appended(new_nodes, end))
    comparison.old, comparison.new = _with_nodes(comparison.old, old_nodes), _with_nodes(comparison.new, new_nodes)
    return comparison
