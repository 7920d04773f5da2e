"""What a saved notebook keeps of a graph, for readers without a kernel."""

from __future__ import annotations

import base64
from contextlib import suppress

from netron_export import writers
from netron_export.display.tables import html_text
from netron_export.display.text import first_few
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.grouping.modes import group_nodes

_LARGEST = 125_000  # bytes of a picture, which a notebook holds as SVG and in the HTML
_LINES = 60
# JupyterLab puts an error in the place of a widget whose kernel is gone. This picture stands for that widget.
_HIDE_DEAD_WIDGET = ".jp-OutputArea-child:has(~ * .netron-export-still) > .jupyter-widgets:not(:has(*)) {display:none}"


def _drawing(graph: GraphDesc) -> bytes | None:
    with suppress(ExportError):
        for depth in None, 2, 1:
            # The layout of a large flat graph takes minutes, so the size of its DOT decides first.
            if len(writers.renderer("dot", depth)(graph)) < _LARGEST // 2:
                picture = writers.renderer("svg", depth)(graph)
                if len(picture) < _LARGEST:
                    return picture
    return None


def still_picture(graph: GraphDesc, css_class: str) -> dict[str, str]:
    """Return the output of a cell: Graphviz's picture if that is installed, and the outline."""
    graph = group_nodes(graph, "auto", always=True)
    lines = first_few([line[:200] for line in writers.renderer("text", 2)(graph).decode().splitlines()], _LINES)
    bundle = {"text/plain": "\n".join(lines)}
    if picture := _drawing(graph):
        bundle["image/svg+xml"] = picture.decode()
        shown = f'<img alt="The graph" src="data:image/svg+xml;base64,{base64.b64encode(picture).decode()}">'
    else:
        shown = f"<pre>{'<br>'.join(map(html_text, lines))}</pre>"
    bundle["text/html"] = (
        f'<div class="netron-export-still {css_class}"><style>{_HIDE_DEAD_WIDGET}</style>{shown}</div>'
    )
    return bundle
