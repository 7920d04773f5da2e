"""What a saved notebook keeps of a graph, for readers without a kernel."""

from __future__ import annotations

import base64
from contextlib import suppress

from netron_export import writers
from netron_export.display.render import html_text
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.grouping.modes import group_nodes
from netron_export.support.output import without_native_stderr
from netron_export.support.text import first_few
from netron_export.writers.dot import small_svg

_LARGEST = 125_000  # bytes of a picture, which a notebook holds as SVG and in the HTML
_WIDTH, _HEIGHT = 1000, 600  # pixels
_LINES = 32  # of the outline, which are as high
# JupyterLab puts an error in the place of a widget whose kernel is gone. This picture stands for that widget.
_HIDE_DEAD_WIDGET = ".jp-OutputArea-child:has(~ * .netron-export-still) > .jupyter-widgets:not(:has(*)) {display:none}"


def _drawing(graph: GraphDesc) -> bytes | None:
    # The Fontconfig in pygraphviz's wheel warns of a newer system's settings, which a notebook shows in red.
    with suppress(ExportError), without_native_stderr():
        picture = small_svg(graph, _WIDTH, _HEIGHT)
        if picture and len(picture) < _LARGEST:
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
        shown = f'<pre style="white-space:pre;overflow-x:auto">{"<br>".join(map(html_text, lines))}</pre>'
    bundle["text/html"] = (
        f'<div class="netron-export-still {css_class}"><style>{_HIDE_DEAD_WIDGET}</style>{shown}</div>'
    )
    return bundle
