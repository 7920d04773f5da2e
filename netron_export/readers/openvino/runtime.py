"""The facts that OpenVINO records for each kernel of a compiled model."""

from __future__ import annotations

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.dtypes import element_type, narrow_width


def take_kernel_facts(node: NodeDesc) -> None:
    """Move them from the attributes to the notes: they describe one run, not the operation."""
    attrs, found = node.attrs, node.notes
    if precision := attrs.pop("runtimePrecision", ""):
        found[notes.PRECISION] = element_type(precision)
    # A node that did not run says `not_executed`.
    if (time := attrs.pop("execTimeMcs", "")).isdecimal():
        found[notes.TIME] = time
    for theirs, ours in (
        ("primitiveType", notes.KERNEL),
        ("originalLayersNames", notes.FUSED),
        ("execOrder", notes.EXEC_ORDER),
    ):
        if value := attrs.pop(theirs, ""):
            found[ours] = value
    attrs.pop("layerType", None)
    attrs.pop("outputPrecisions", None)


def settle_precisions(graph: GraphDesc) -> None:
    """A kernel with compressed weights reports their type, but unpacks them and computes in that of its data."""
    for node in graph.nodes:
        if narrow_width(node.notes.get(notes.PRECISION, "")) and len(node.inputs) > 2 and node.outputs:
            data = node.outputs[0] if ops.op_of(node).looks_up else node.inputs[0]
            if ops.op_of(node).weights and data.precision in ("f32", "f16", "bf16"):
                node.notes[notes.PRECISION] = data.precision
