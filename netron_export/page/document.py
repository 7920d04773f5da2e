"""Puts the page together. It opens from a disk, and its policy lets it reach no host."""

from __future__ import annotations

import base64
import gzip
import html
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from netron_export.display.text import visible
from netron_export.graph.desc import GraphDesc
from netron_export.options import analysed
from netron_export.page import netron
from netron_export.page.boxes import Boxes
from netron_export.page.paints import Paints
from netron_export.page.sections import sections
from netron_export.writers.netron import printer

_POLICY = "default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; img-src data: blob:"
_STATIC = Path(__file__).with_name("static")
_STARTER = "start.js"


def _static(name: str) -> str:
    return (_STATIC / name).read_text("utf-8")


def _packed(element_id: str, content: bytes) -> str:
    """Base64 also keeps users' text from ending the element."""
    text = base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()
    return f'<script type="text/plain" id="{element_id}">{text}</script>\n'


@cache
def _scripts() -> str:
    ours = {f"page/{file.name}": _static(file.name) for file in sorted(_STATIC.glob("*.js")) if file.name != _STARTER}
    sources = json.dumps(netron.installed().sources | ours).encode()
    return f"{_packed('sources', sources)}<script>{_static(_STARTER)}</script>"


def _model(number: int, graph: GraphDesc, paints: Paints) -> str:
    boxes = Boxes(graph, paints)
    export = printer.render(graph, boxes)
    facts = {
        "boxes": boxes.boxes,
        "inputs": boxes.inputs,
        "legend": boxes.legend(),
        "sections": sections(analysed(graph), paints),
    }
    return _packed(f"graph-{number}", export) + _packed(f"facts-{number}", json.dumps(facts).encode())


def _head(title: str, paints: Paints) -> str:
    """The styles of the class ``picture`` also go into an exported PNG or SVG."""
    picture = "\n".join([netron.installed().style, _static("boxes.css"), *paints.rules()])
    return (
        f"<title>{html.escape(visible(title))}</title>\n<!--\n{_static('netron-licence.txt')}-->\n"
        f'<style class="picture">{picture}</style><style>{_static("panel.css")}</style>'
    )


def render_models(title: str, graphs: Mapping[str, GraphDesc]) -> bytes:
    """Return a page that switches between several models, or shows the one."""
    paints = Paints()
    models = "".join(_model(number, graph, paints) for number, graph in enumerate(graphs.values()))
    names = json.dumps(list(graphs)).replace("<", "\\u003c")
    policy = f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    head, _, body = netron.installed().page.replace("<style", policy + "<style", 1).partition("</head>")
    body, _, end = body.rpartition("</body>")
    listed = f'<script type="application/json" id="models">{names}</script>'
    return f"{head}{_head(title, paints)}</head>{body}{listed}{models}{_scripts()}</body>{end}".encode()


def render(graph: GraphDesc) -> bytes:
    return render_models(graph.name, {graph.name: graph})
