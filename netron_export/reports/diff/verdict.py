"""The differences at the top of their page, in the words of the text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from netron_export.display.colours import CHANGES
from netron_export.display.panel import Cell
from netron_export.display.verdict import Block, Names, Part, Rows, Text, Verdict, plain_rows
from netron_export.reports.diff.findings import Finding
from netron_export.reports.diff.times import Times
from netron_export.support.text import counted, first_few

_LISTED, _NAMED = 12, 3


def _time_parts(times: Times) -> list[Part]:
    totals, *others = times.tables()
    parts = [Part("", [plain_rows(totals.rows, totals.header)])]
    for table in others:
        if table.title:
            parts.append(Part(table.title, [plain_rows(table.rows, table.header)]))
        else:
            parts.append(Part(table.header[0], [Text(row[0].strip()) for row in table.rows]))
    return parts


def _changes(counts: Mapping[str, int], findings: Sequence[Finding]) -> list[Block]:
    blocks: list[Block] = []
    if counts:
        blocks.append(Rows([[Cell(f"{count:,} {kind}", CHANGES[kind]) for kind, count in counts.items()]]))
    for finding in findings[:_LISTED]:
        blocks += [Text(finding.title), Names(list(map(Cell, first_few(finding.names, _NAMED))))]
    if len(findings) > _LISTED:
        blocks.append(Text(f"And {counted(len(findings) - _LISTED, 'more finding')}; the text has all.", True))
    return blocks


def verdict_of(
    headline: str, counts: Mapping[str, int], findings: Sequence[Finding], gaps: Sequence[str], times: Times | None
) -> Verdict:
    not_compared = Part("", [Text(f"Not compared: {gap}") for gap in gaps])
    if times:
        changes = _changes(counts, findings) or [Text("Times are no difference.", True)]
        parts = [*_time_parts(times), Part(headline, changes), not_compared]
    else:
        parts = [not_compared, Part("", _changes(counts, findings))]
    return Verdict(times.headline() if times else headline, [part for part in parts if part.blocks])
