"""One table, printed as text, Markdown or HTML."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from netron_export.display.colours import known_status_colour
from netron_export.display.repeats import collapse
from netron_export.support.text import clipped, markdown, times, visible

_WIDEST_COLUMN = 48
_LISTED, _LONGEST_NAME = 25, 400


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    """Without one, the first column's heading is the title, and text leaves out the other headings."""

    def text(self) -> str:
        shown = [self.header, *self.rows] if self.title else self.rows
        rows = [list(map(visible, row)) for row in shown]
        widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
        lines = [visible(self.title or self.header[0])]
        for row in rows:
            cells = "  ".join(map(str.ljust, row, widths))
            lines.append(f"  {cells}".rstrip())
        return "\n".join(lines)

    def markdown(self) -> str:
        lines = []
        if self.title:
            lines.append(f"**{markdown(self.title)}**\n")
        lines.append(_markdown_row(map(markdown, self.header)))
        lines.append(_markdown_row(["---"] * len(self.header)))
        for row in self.rows:
            lines.append(_markdown_row(map(markdown, row)))
        return "\n".join(lines)

    def html(self) -> str:
        caption = f'<caption style="text-align:left"><b>{html_text(self.title)}</b></caption>' if self.title else ""
        rows = [_html_row("th", self.header), *[_html_row("td", row) for row in self.rows]]
        return f"<table>{caption}{''.join(rows)}</table>"


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def html_text(text: str) -> str:
    # MathJax would take the text between two dollar signs for a formula.
    return html.escape(visible(text)).replace("$", "<span>$</span>")


def _html_row(tag: str, row: Sequence[str]) -> str:
    def cell(text: str) -> str:
        colour = known_status_colour(text) if tag == "td" else None
        style = f";background:{colour};color:#000" if colour else ""
        return f'<{tag} style="text-align:left{style}">{html_text(text)}</{tag}>'

    return f"<tr>{''.join(map(cell, row))}</tr>"


def name_rows(named: Iterable[tuple[str, str]]) -> list[list[str]]:
    """Return rows of a name and a fact. Among many, those that differ only in numbers are one row."""
    pairs = list(named)
    if len(pairs) <= _LISTED:
        return [list(pair) for pair in pairs]
    by_fact: dict[str, list[str]] = {}
    for name, fact in pairs:
        by_fact.setdefault(fact, []).append(name)
    rows = []
    for fact, names in by_fact.items():
        for name, count in collapse(names):
            rows.append([clipped(name, _LONGEST_NAME), times(fact, count)])
    if len(rows) > _LISTED:
        rows[_LISTED:] = [[f"and {len(rows) - _LISTED} more; the JSON has all", ""]]
    return rows
