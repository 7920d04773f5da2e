"""One HTML page that holds the installed Netron and a graph, and can reach nothing else."""

from __future__ import annotations

import base64
import gzip
import html
import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from netron_export.display.text import visible
from netron_export.errors import ExportError

_POLICY = "default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'; img-src data: blob:"
_IMPORT = re.compile(r"""(?<=['"])\./([\w-]+\.js)(?=['"])""")


def _packed(element_id: str, content: bytes) -> str:
    text = base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()
    return f'<script type="text/plain" id="{element_id}">{text}</script>'


@cache
def _viewer() -> tuple[str, str]:
    """Return Netron's page with its style inlined, and the scripts that it needs for an IR."""
    spec = find_spec("netron")
    if spec is None or spec.origin is None:
        raise ExportError("showing a graph needs the netron package: pip install netron")
    folder = Path(spec.origin).parent
    names = ["browser.js", "view.js", "openvino.js", "openvino-metadata.json"]
    files = {}
    for name in names:
        source = (folder / name).read_text("utf-8")
        names += [other for other in dict.fromkeys(_IMPORT.findall(source)) if other not in names]
        # A module from a data: URL has no folder for ./base.js to be in.
        files[name] = _IMPORT.sub(r"netron/\1", source)
    page = (folder / "index.html").read_text("utf-8")
    page = re.sub(
        r"<script\b.*?</script>|<link\b[^>]*>|<meta http-equiv[^>]*>|<title>.*?</title>", "", page, flags=re.DOTALL
    )
    style = (folder / "grapher.css").read_text("utf-8")
    head = f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><style>{style}</style>'
    start = Path(__file__).with_suffix(".js").read_text("utf-8")
    scripts = f"{_packed('netron-files', json.dumps(files).encode())}<script>{start}</script>"
    return page.replace("<style", head + "<style", 1), scripts


def netron_page(export: bytes, title: str) -> bytes:
    page, scripts = _viewer()
    page = page.replace("</head>", f"<title>{html.escape(visible(title))}</title></head>", 1)
    before, _, after = page.rpartition("</body>")
    return f"{before}{_packed('netron-graph', export)}{scripts}</body>{after}".encode()
