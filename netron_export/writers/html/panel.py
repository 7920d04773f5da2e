"""The documents beside the graph, as the page's script takes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from netron_export.display.document import (
    Block,
    Cell,
    Document,
    Entry,
    Finding,
    Names,
    Panel,
    Part,
    Table,
    Text,
    shown_blocks,
)
from netron_export.support.text import counted, visible
from netron_export.writers.html.badges import Badges, Json

_MOST_ROWS, _MOST_NAMES, _MOST_FINDINGS = 300, 1000, 12


def _record(value: object) -> object:
    """Return plain data as JSON, in which a record is an object that names its ``kind``."""
    if isinstance(value, str):
        return visible(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return {"kind": type(value).__name__, **{name: _record(field) for name, field in value._asdict().items()}}
    if isinstance(value, list | tuple):
        return list(map(_record, value))
    return value


def _cell(cell: str | Cell, badges: Badges) -> Json:
    text, colour, layer, query = Cell(cell) if isinstance(cell, str) else cell
    described = {"text": visible(text)} if colour is None else badges.badge(visible(text), colour)
    if layer is not None:
        described["layer"] = layer
    if query is not None:
        described["query"] = query
    return described


def _table(table: Table, badges: Badges) -> Json:
    rows = list(table.rows[:_MOST_ROWS])
    if len(table.rows) > _MOST_ROWS:
        rows.append([f"The search finds the other {len(table.rows) - _MOST_ROWS:,}."])
    cells = [[_cell(cell, badges) for cell in row] for row in rows]
    header = [] if table.is_obvious else _record(table.header)
    return {"kind": "Table", "header": header, "rows": cells, "most": table.most}


def _names(lead: str, cells: Sequence[Cell], badges: Badges) -> Json:
    shown = list(cells[:_MOST_NAMES])
    if len(cells) > len(shown):
        shown.append(Cell(f"The search finds the other {len(cells) - len(shown):,}."))
    return {"kind": "Names", "lead": visible(lead), "cells": [_cell(cell, badges) for cell in shown]}


def _finding(finding: Finding, badges: Badges) -> list[object]:
    return [_record(Text(finding.title)), _names("", finding.links or list(map(Cell, finding.names)), badges)]


def _blocks(blocks: Sequence[Block], badges: Badges) -> Iterator[object]:
    findings, later = 0, []
    for block in shown_blocks(blocks, on_page=True):
        if isinstance(block, Table):
            yield _record(block.plot) if block.plot else _table(block, badges)
        elif isinstance(block, Names):
            yield _names(block.lead, block.cells, badges)
        elif isinstance(block, Entry):
            yield {"kind": "Entry", "term": visible(block.term), "blocks": list(_blocks(block.blocks, badges))}
        elif isinstance(block, Finding) and (findings := findings + 1) > _MOST_FINDINGS:
            later += _finding(block, badges)
        elif isinstance(block, Finding):
            yield from _finding(block, badges)
        else:
            yield _record(block)
    if later:
        yield {"kind": "More", "text": f"and {counted(findings - _MOST_FINDINGS, 'more finding')}", "blocks": later}


def _parts(parts: Sequence[Part], badges: Badges, headline: str = "") -> list[Json]:
    """Return the parts that show something. A title does not repeat the headline."""
    described = []
    for part in sorted(parts, key=lambda part: part.is_detail):
        title = "" if part.title and headline.endswith(part.title) else visible(part.title)
        blocks = list(_blocks(part.blocks, badges))
        if blocks or (title and part.is_answer):
            described.append({"title": title, "blocks": blocks})
    return described


def _verdict(document: Document, subject: str, badges: Badges) -> Json:
    return {
        "subject": visible(subject),
        "headline": visible(document.headline),
        "parts": _parts(document.parts, badges, document.headline),
        # Pairs, since a layer may be called __proto__.
        "details": [[name, _record(card)] for name, card in document.cards.items()] or None,
        "start": document.start,
    }


def described_panel(panel: Panel, badges: Badges) -> Json:
    return {
        "verdict": panel.verdict and _verdict(panel.verdict, panel.subject, badges),
        "key": _record(list(panel.key.items())),
        "lead": _parts(panel.lead, badges),
        "is_wide": panel.is_wide,
        "sections": _parts(panel.summary, badges),
    }
