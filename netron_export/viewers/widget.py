"""Netron in a notebook cell. The page travels over the kernel's own channel, so it needs no port."""

from __future__ import annotations

import uuid
from pathlib import Path
from typing import Any

from netron_export.errors import require

anywidget = require("anywidget", "Netron in a notebook")

_HINT = 'Netron needs a running kernel with widget support. Elsewhere, use save(source, "graph.html").'

# By cell id: the run of the cell that made them, and its widgets.
_shown: dict[str, tuple[str, list[Any]]] = {}


class Netron(anywidget.AnyWidget):  # type: ignore[name-defined,misc]
    _esm = Path(__file__).with_suffix(".js").read_text("utf-8")
    channel = require("traitlets", "Netron in a notebook").Unicode().tag(sync=True)
    """Its own id, by which its script finds the kernel's messages."""

    def __init__(self, page: bytes, still: str) -> None:
        channel = uuid.uuid4().hex
        super().__init__(model_id=channel, channel=channel)
        self._page, self._still = page, still
        self.on_msg(self._answer)

    def _answer(self, widget: Any, message: dict[str, Any], buffers: Any) -> None:
        self.send({"asker": message.get("asker"), "still": self._still}, [self._page])

    def __repr__(self) -> str:
        return _HINT


def widget_for(page: bytes, still: str, request: dict[str, Any]) -> Any:
    """Return a new widget, and close those that an earlier run of the same cell left.

    ``still`` is the CSS class of the picture that it replaces, and ``request`` ran the cell.
    """
    widget = Netron(page, still)
    if cell := request.get("metadata", {}).get("cellId"):
        run, widgets = _shown.get(cell, ("", []))
        if run != request["header"]["msg_id"]:
            for old in widgets:
                old.layout.close()
                old.close()
            widgets = []
        _shown[cell] = request["header"]["msg_id"], [*widgets, widget]
    return widget
