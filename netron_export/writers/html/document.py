"""Puts the page together. It opens from a disk, and its policy lets it reach no host."""

from __future__ import annotations

import base64
import gzip
import html
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from netron_export.display.document import Panel
from netron_export.display.totals import Totals
from netron_export.graph.desc import GraphDesc
from netron_export.support.text import visible
from netron_export.writers.html import netron
from netron_export.writers.html.badges import Badges
from netron_export.writers.html.boxes import Boxes
from netron_export.writers.html.panel import described_panel
from netron_export.writers.netron import printer

_POLICY = "default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; img-src data: blob:"
_STATIC = Path(__file__).with_name("static")
_STARTER = "start.js"
_STYLES = ("panel.css", "verdict.css", "layout.css")


class Sheet(NamedTuple):
    """One model of a page."""

    name: str
    graph: GraphDesc
    panel: Panel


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


def _parameters(graph: GraphDesc) -> int | None:
    """A diff that draws removed layers holds the weights of two models, so its sum is of neither."""
    totals = Totals(graph.nodes)
    return None if "removed" in totals.changes else totals.parameters


def _model(number: int, sheet: Sheet, badges: Badges) -> str:
    boxes = Boxes(sheet.graph, badges)
    export = printer.render(sheet.graph, boxes)
    facts = {
        "boxes": boxes.boxes,
        "inputs": boxes.inputs,
        "parameters": _parameters(sheet.graph),
        "legend": boxes.legend(),
        **described_panel(sheet.panel, badges),
    }
    return _packed(f"graph-{number}", export) + _packed(f"facts-{number}", json.dumps(facts).encode())


def _head(title: str, badges: Badges) -> str:
    """The styles of the class ``picture`` also go into an exported PNG or SVG."""
    picture = "\n".join([netron.installed().style, _static("boxes.css"), *badges.rules()])
    return (
        f"<title>{html.escape(visible(title))}</title>\n<!--\n{_static('netron-licence.txt')}-->\n"
        f'<style class="picture">{picture}</style><style>{"".join(map(_static, _STYLES))}</style>'
    )


def render(title: str, sheets: Sequence[Sheet]) -> bytes:
    """Return a page that switches between several models, or shows the one."""
    badges = Badges()
    models = "".join(_model(number, sheet, badges) for number, sheet in enumerate(sheets))
    names = json.dumps([sheet.name for sheet in sheets]).replace("<", "\\u003c")
    policy = f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    head, _, body = netron.installed().page.replace("<style", policy + "<style", 1).partition("</head>")
    body, _, end = body.rpartition("</body>")
    listed = f'<script type="application/json" id="models">{names}</script>'
    return f"{head}{_head(title, badges)}</head>{body}{listed}{models}{_scripts()}</body>{end}".encode()
