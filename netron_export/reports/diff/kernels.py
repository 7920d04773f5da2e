"""Compares a model with its compiled form: which layers were quantized, and yet ran in float?

A compiler fuses, drops and renames nearly every operation, so the structure says nothing here. Each kernel lists the
layers that it came from, and only that pairs them.
"""

from __future__ import annotations

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, has_weights
from netron_export.graph.dtypes import is_float, narrow_width
from netron_export.graph.run import run_of
from netron_export.graph.scheme import UNKNOWN, Status
from netron_export.matching.skeleton import Skeleton, skeleton_of
from netron_export.reports.diff.changes import Comparison, compare_graphs
from netron_export.reports.diff.pair import Change

_PLUMBING = "Reshape", "Transpose", "Reorder", "ReorderInput", "ReorderOutput"


def is_compiled(graph: GraphDesc) -> bool:
    return run_of(graph) is not None or any(notes.KERNEL in node.notes for node in graph.nodes[:100])


def _kernels_by_layer(compiled: GraphDesc) -> dict[str, list[NodeDesc]]:
    """The compiler may append to a layer's name: ``conv/WithoutBiases``, ``fc_original``."""
    by_layer: dict[str, list[NodeDesc]] = {}
    for kernel in compiled.nodes:
        for name in {kernel.name, *kernel.notes.get(notes.FUSED, "").split(",")}:
            for known in {name, name.rpartition("/")[0], name.removesuffix("_original")}:
                by_layer.setdefault(known, []).append(kernel)
    return by_layer


def _takes_integers(kernel: NodeDesc) -> bool:
    return bool(narrow_width(kernel.notes.get(notes.PRECISION, "")))


def _fate(status: Status, kernels: list[NodeDesc]) -> str | None:
    """Say how a layer ran, if that is not as it was quantized."""
    with_weights = [kernel for kernel in kernels if has_weights(kernel)]
    if status.weights and with_weights:
        kernels = with_weights
    if not kernels:
        return f"{UNKNOWN} (no kernel names it)" if status.weights else None
    in_float = f"float (ran in {kernels[0].notes.get(notes.PRECISION, UNKNOWN)})"
    if status.activation_bits:
        return None if any(map(_takes_integers, kernels)) else in_float
    stays_compressed = any(kernel.status and kernel.status.weight_bits for kernel in with_weights)
    return in_float if with_weights and not stays_compressed else None


def _kernels_of(source: Skeleton, at: int, kernels: dict[str, list[NodeDesc]]) -> list[NodeDesc]:
    """A kernel may name only the Add of the bias that it took in."""
    nodes, users = source.nodes, [user for user, _, _ in source.users[at]]
    if nodes[at].name in kernels or len(users) != 1:
        return kernels.get(nodes[at].name, [])
    is_bias = nodes[users[0]].node_type == "Add" and len(source.feeds[users[0]]) == 1
    return [kernel for kernel in kernels.get(nodes[users[0]].name, []) if is_bias and has_weights(kernel)]


def _compare_fates(source: Skeleton, kernels: dict[str, list[NodeDesc]], is_source_first: bool) -> Comparison:
    """Both sides are the source model, and only its layers' fates differ."""
    comparison = Comparison(source, source)
    for at, node in enumerate(source.nodes):
        if not node.status or not node.status.is_quantized:
            continue
        fate = _fate(node.status, _kernels_of(source, at, kernels))
        if fate and is_source_first:
            comparison.changed[at] = [Change(notes.STATUS, node.status.text, fate)]
        elif fate:
            comparison.changed[at] = [Change(notes.STATUS, fate, node.status.text)]
    return comparison


def float_kernels(source: GraphDesc, compiled: GraphDesc) -> dict[str, list[str]]:
    """By the id of each kernel, return the products with quantized inputs that it computes in float."""
    skeleton, by_layer = skeleton_of(source), _kernels_by_layer(compiled)
    layers: dict[str, list[str]] = {}
    for at, node in enumerate(skeleton.nodes):
        is_product = has_weights(node) or node.node_type in ("MatMul", "ScaledDotProductAttention")
        if not (is_product and node.status and node.status.activation_bits):
            continue
        kernels = [kernel for kernel in _kernels_of(skeleton, at, by_layer) if _may_compute(kernel, node)]
        if kernels and all(is_float(kernel.notes.get(notes.PRECISION, "")) for kernel in kernels):
            layers.setdefault(kernels[0].node_id, []).append(node.name)
    return layers


def _may_compute(kernel: NodeDesc, layer: NodeDesc) -> bool:
    """The kernels that prepare a layer's input may bear its name too."""
    if has_weights(layer):
        return bool(ops.op_of(kernel).weights) and not ops.op_of(kernel).looks_up
    return kernel.node_type not in ("Reorder", "Convert") and not ops.op_of(kernel).is_quantizer


def _names_most_layers(source: Skeleton, kernels: dict[str, list[NodeDesc]]) -> bool:
    layers = named = 0
    for at, node in enumerate(source.nodes):
        if has_weights(node):
            layers += 1
            named += bool(_kernels_of(source, at, kernels))
    return 2 * named > layers


def _is_plumbing(kernel: NodeDesc) -> bool:
    """Whether the runtime added a kernel to bring a tensor into shape for another, as the Reshapes around a Gemm."""
    is_own_layer = kernel.name in kernel.notes.get(notes.FUSED, "").split(",")
    return not is_own_layer and kernel.node_type in _PLUMBING


def _compare_kernels(before: GraphDesc, after: GraphDesc) -> Comparison:
    """Plumbing comes and goes with the kernels that it serves, so it is listed only if nothing else differs."""
    comparison = compare_graphs(before, after)
    removed = [at for at in comparison.removed if not _is_plumbing(comparison.old.nodes[at])]
    added = [at for at in comparison.added if not _is_plumbing(comparison.new.nodes[at])]
    if removed or added or comparison.changed:
        comparison.removed, comparison.added = removed, added
    return comparison


def compare(before: GraphDesc, after: GraphDesc) -> Comparison:
    """A compiled model that does not name the other's layers is just another graph."""
    if run_of(before) and run_of(after):
        return _compare_kernels(before, after)
    if is_compiled(before) == is_compiled(after):
        return compare_graphs(before, after)
    source, compiled = (before, after) if is_compiled(after) else (after, before)
    skeleton, kernels = skeleton_of(source), _kernels_by_layer(compiled)
    if _names_most_layers(skeleton, kernels):
        return _compare_fates(skeleton, kernels, source is before)
    return compare_graphs(before, after)
