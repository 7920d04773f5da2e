"""Plain text: the module outline, the dataflow tree, or both."""

from __future__ import annotations

from collections.abc import Iterator

from netron_export.graph.desc import GraphDesc
from netron_export.writers.text.dataflow import dataflow
from netron_export.writers.text.outline import outline
from netron_export.writers.text.terminal import Style


def lines(graph: GraphDesc, view: str, depth: int | None, style: Style) -> Iterator[str]:
    if view != "dataflow":
        yield from outline(graph, depth, style)
    if view == "both":
        yield ""
    if view != "outline":
        yield from dataflow(graph, style)


def render(graph: GraphDesc, depth: int | None = None) -> str:
    """A depth asks for an overview, which the dataflow is not."""
    return "\n".join(lines(graph, "both" if depth is None else "outline", depth, Style())).rstrip("\n") + "\n"
