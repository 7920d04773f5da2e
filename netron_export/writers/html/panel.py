"""The sections beside the graph, as the page's script takes them."""

from __future__ import annotations

from netron_export.display.panel import Cell, Section
from netron_export.support.text import visible
from netron_export.writers.html.badges import Badges, Json

_LISTED = 300


def described_cell(cell: Cell, badges: Badges) -> Json:
    described: Json = {"text": visible(cell.text)}
    if cell.colour is not None:
        described = badges.badge(visible(cell.text), cell.colour)
    if cell.layer is not None:
        described["layer"] = cell.layer
    if cell.query is not None:
        described["query"] = cell.query
    return described


def described_section(section: Section, badges: Badges) -> Json:
    rows = [[described_cell(cell, badges) for cell in row] for row in section.rows[:_LISTED]]
    if len(section.rows) > _LISTED:
        rows.append([{"text": f"and {len(section.rows) - _LISTED:,} more, which the search finds"}])
    return {"title": visible(section.title), "header": list(map(visible, section.header)), "rows": rows}
