"""Compares a model with its compiled form: which layers were quantized, and yet ran in float?

A compiler fuses, drops and renames nearly every operation, so the structure says nothing here. Each kernel lists the
layers that it came from, and only that pairs them.
"""

from __future__ import annotations

from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.dtypes import narrow_width
from netron_export.quantization.scheme import UNKNOWN, Status, has_weights
from netron_export.reports.diff.changes import Comparison
from netron_export.reports.diff.pair import Change
from netron_export.reports.diff.skeleton import Skeleton


def is_compiled(graph: GraphDesc) -> bool:
    return any(notes.KERNEL in node.notes for node in graph.nodes[:100])


def _kernels_by_layer(compiled: GraphDesc) -> dict[str, list[NodeDesc]]:
    """The compiler may append to a layer's name: ``conv/WithoutBiases``, ``fc_original``."""
    found: dict[str, list[NodeDesc]] = {}
    for kernel in compiled.nodes:
        for name in {kernel.name, *kernel.notes.get(notes.FUSED, "").split(",")}:
            for known in {name, name.rpartition("/")[0], name.removesuffix("_original")}:
                found.setdefault(known, []).append(kernel)
    return found


def _takes_integers(kernel: NodeDesc) -> bool:
    return bool(narrow_width(kernel.notes.get(notes.PRECISION, "")))


def _fate(status: Status, kernels: list[NodeDesc]) -> str | None:
    """Say how a layer ran, if that is not as it was quantized."""
    with_weights = [kernel for kernel in kernels if has_weights(kernel)]
    kernels = with_weights or kernels if status.weights else kernels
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


class KernelComparison(Comparison):
    """Both sides are the source model, and only its layers' fates differ."""

    def __init__(self, source: Skeleton, kernels: dict[str, list[NodeDesc]], is_source_first: bool) -> None:
        self.old = self.new = source
        self.is_body = self.is_older = False
        self.forth, self.added, self.removed, self.following, self.bodies = {}, [], [], 0, {}
        self.changed, self.options = {}, []
        quantized = [
            (at, node.status) for at, node in enumerate(source.nodes) if node.status and node.status.is_quantized
        ]
        for at, status in quantized:
            if fate := _fate(status, _kernels_of(self.new, at, kernels)):
                texts = (status.text, fate) if is_source_first else (fate, status.text)
                self.changed[at] = [Change(notes.STATUS, *texts)]


def compare(before: GraphDesc, after: GraphDesc) -> Comparison:
    """A compiled model that does not name the other's layers is just another graph."""
    if is_compiled(before) == is_compiled(after):
        return Comparison(before, after)
    source, compiled = (before, after) if is_compiled(after) else (after, before)
    skeleton, kernels = Skeleton(source), _kernels_by_layer(compiled)
    found = [bool(_kernels_of(skeleton, at, kernels)) for at, node in enumerate(source.nodes) if has_weights(node)]
    is_its_source = 2 * sum(found) > len(found)
    return KernelComparison(skeleton, kernels, source is before) if is_its_source else Comparison(before, after)
