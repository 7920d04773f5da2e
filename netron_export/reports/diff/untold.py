"""What one side of a diff cannot tell without its file of weights."""

from __future__ import annotations

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, walk
from netron_export.reports.gate import Gap


def _has_settings(node: NodeDesc) -> bool:
    if any(key in node.notes for key in ops.op_of(node).settings.values()):
        return True
    return any(port.constant and port.constant.value is not None for port in node.inputs)


def unread_settings(read: GraphDesc, other: GraphDesc, only_quantization: bool) -> list[Gap]:
    """Return a gap if a graph as it was read lacks the numbers that the other one, folded, has."""
    if read.store is None or not read.store.lacks:
        return []
    for node in walk(other):
        if notes.USED_BITS in node.notes or (not only_quantization and _has_settings(node)):
            reason = f"{read.store.lacks}, so the settings of the other side were not compared"
            return [Gap("", reason, "Put its .bin beside it")]
    return []
