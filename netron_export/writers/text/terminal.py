"""The lines and colours that a terminal can take."""

from __future__ import annotations

import os
from typing import NamedTuple, TextIO

from netron_export.display.titles import MARKS
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.graph.dtypes import type_text
from netron_export.graph.scheme import FLOAT
from netron_export.support.text import first_few, visible

BOLD, DIM, GREEN, YELLOW, CYAN = "1", "2", "32", "33", "36"


class Style(NamedTuple):
    colour: bool = False
    branch: str = "├─ "
    last: str = "└─ "
    stem: str = "│  "
    arrow: str = "← "

    def coloured(self, text: str, code: str) -> str:
        return f"\x1b[{code}m{visible(text)}\x1b[0m" if self.colour and text else visible(text)

    def status(self, text: str) -> str:
        return self.coloured(text, YELLOW if FLOAT in text else GREEN)

    def node(self, node: NodeDesc) -> list[str]:
        """Return a node's type, status and output types."""
        mark = MARKS.get(node.notes.get(notes.CHANGE, ""), "")
        parts = [
            self.coloured(f"{mark} {node.node_type}".lstrip(), BOLD),
            self.status(node.notes.get(notes.STATUS, "")),
        ]
        parts.append(visible(node.notes.get(notes.CHANGE_DETAIL, "")))
        ports = node.outputs or node.inputs[:1]
        types = ", ".join(first_few([type_text(port) for port in ports], 4))
        return [part for part in (*parts, self.coloured(types, CYAN)) if part]


def can_show(stream: TextIO, text: str) -> bool:
    return text.encode(stream.encoding or "utf-8", "replace").decode(stream.encoding or "utf-8") == text


def style_for(stream: TextIO) -> Style:
    colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Style(colour) if can_show(stream, "".join(Style()[1:])) else Style(colour, "|- ", "`- ", "|  ", "< ")
