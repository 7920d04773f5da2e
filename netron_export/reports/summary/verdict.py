"""Where the time goes, at the top of a profile's page."""

from __future__ import annotations

from collections import Counter

from netron_export.display.panel import Cell
from netron_export.display.verdict import Bar, Bars, Block, Names, Part, Text, Verdict, plain_rows
from netron_export.graph.desc import GraphDesc
from netron_export.reports.summary.timing import Timing, timing_of
from netron_export.support.text import percent

_LISTED, _NAMED = 6, 4


def _reasons(timing: Timing) -> Part:
    kernels = {node.name: node for node in timing.finder.nodes}
    blocks: list[Block] = []
    for reason in timing.reasons:
        cells = []
        for name in reason.kernels[:_NAMED]:
            cells.append(Cell(timing.finder.short_label_of(kernels[name]), layer=name))
        if len(reason.kernels) > _NAMED:
            cells.append(Cell(f"and {len(reason.kernels) - _NAMED:,} more"))
        blocks += [Text(f"{reason.evidence}."), Names(cells), Text(f"What to do: {reason.advice}")]
    return Part("What costs time", blocks)


def _shares(title: str, times: Counter[str]) -> Part:
    listed, total = times.most_common(_LISTED), times.total()
    if rest := len(times) - len(listed):
        listed.append((f"{rest:,} more", total - sum(time for _, time in listed)))
    bars = [Bar(name, f"{time:,} us, {percent(time, total)}", time / total) for name, time in listed]
    return Part(title, [Bars(bars)])


def profile_verdict(graph: GraphDesc, is_cut: bool) -> Verdict | None:
    """Return None for a graph without times."""
    timing = timing_of(graph)
    if not timing.total:
        return None
    facts = timing.facts()
    headline = f"Time: {facts.pop('time')}"
    if is_cut:
        headline += ", in this part of the model"
        facts = {("wall time of the whole" if name == "wall time" else name): text for name, text in facts.items()}
    parts = [
        Part("", [plain_rows(list(facts.items()))]),
        _reasons(timing),
        _shares("Time by module", timing.by_module),
        _shares("Time by type", timing.by_type),
    ]
    return Verdict(headline, [part for part in parts if part.blocks])
