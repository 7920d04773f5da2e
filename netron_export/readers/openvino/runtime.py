"""The facts that OpenVINO records for each kernel of a compiled model."""

from __future__ import annotations

from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.graph.dtypes import element_type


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
