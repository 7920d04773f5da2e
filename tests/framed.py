"""A long document in which the notebook's widget shows a page, with a script in the place of the kernel."""

import base64
from pathlib import Path

import netron_export
from tests.graphs import chain

_DOCUMENT = """<!doctype html><meta charset="utf-8">
<body style="height: 5000px; margin: 0"><div id="cell" style="width: 900px"></div>
<script type="module">
const widget = (await import('data:text/javascript;base64,WIDGET')).default;
const page = Uint8Array.from(atob('PAGE'), (letter) => letter.charCodeAt(0));
const model = { on(_, receive) { this.receive = receive; }, send(message) { this.receive(message, [page]); } };
widget.render({ model, el: document.getElementById('cell') });
</script>"""


def document_with_tall_graph(folder):
    netron_export.save(chain(40), folder / "graph.html")
    widget = Path(netron_export.__file__).parent / "viewers" / "widget.js"
    head, _, end = _DOCUMENT.partition("PAGE")
    page, script = (base64.b64encode(file.read_bytes()).decode() for file in (folder / "graph.html", widget))
    path = folder / "document.html"
    path.write_text(head.replace("WIDGET", script) + page + end, "utf-8")
    return path
