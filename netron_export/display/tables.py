"""One table, printed as text, Markdown or HTML."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import NamedTuple

from netron_export.display.text import markdown, visible

_WIDEST_COLUMN = 48


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        rows = [[visible(cell) for cell in row] for row in self.rows]
        widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
        lines = ["  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
        return "\n".join([self.header[0], *[line.rstrip() for line in lines]])

    def markdown(self) -> str:
        rows = [self.header, ["---"] * len(self.header), *[[markdown(cell) for cell in row] for row in self.rows]]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def html(self) -> str:
        def line(tag: str, row: Sequence[str]) -> str:
            # MathJax would take the text between two dollar signs for a formula.
            cells = (html.escape(visible(cell)).replace("$", "<span>$</span>") for cell in row)
            return "<tr>" + "".join(f'<{tag} style="text-align:left">{cell}</{tag}>' for cell in cells) + "</tr>"

        return f"<table>{line('th', self.header)}{''.join(line('td', row) for row in self.rows)}</table>"
