"""What to say where a compiled model has no times."""

from __future__ import annotations

from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, walk


def why_no_times(graph: GraphDesc) -> str | None:
    """Return how to get them, or None for a graph that has times or is not compiled."""
    if not any(notes.KERNEL in node.notes for node in graph.nodes):
        return None
    if any(notes.TIME in node.notes for node in walk(graph)):
        return None
    if notes.NEVER_RAN in graph.view:
        return "none: it has counters, but never ran. Run it first, or use profile(model) or --profile"
    return "none recorded. Use profile(model) or --profile, or compile with PERF_COUNT and run it"
