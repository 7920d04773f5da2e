"""The findings of ``blame`` at the top of its page, in the words of the text."""

from __future__ import annotations

import math

from netron_export.accuracy.findings import FALLBACK, Blamed, Cause, Findings, Score, figures_part
from netron_export.display.key import DECIBELS
from netron_export.display.panel import Cell
from netron_export.display.verdict import (
    Block,
    Code,
    Curve,
    Detail,
    Histogram,
    Names,
    Part,
    Point,
    Rows,
    Text,
    Verdict,
    plain_rows,
)
from netron_export.reports.blame import words
from netron_export.reports.blame.advice import Spelling, code_for, deployed_advice, layer_advice, toolkit_names
from netron_export.reports.blame.causes import evidence_text
from netron_export.reports.blame.figures import NO_NUMBER_DB, db_text, layer_label, named_value, value_text
from netron_export.reports.blame.gate import Gate
from netron_export.support.text import counted, size_text

_NAMED_LAYERS = 3


def _headline(findings: Findings) -> str:
    figure = f"The output has {named_value(findings.metric.name, findings.metric.value)}"
    deployed = findings.deployed
    if deployed.db is not None and figures_part(findings.output_db, deployed.db):
        figure += f", and {db_text(deployed.db)} as {deployed.runtime} runs it here"
    names = [cause.name for cause in findings.causes]
    if not names:
        return figure
    return f"{figure}. {'Cause' if len(names) == 1 else 'Causes'}: {', '.join(names)}"


def _link(layer: Blamed) -> Cell:
    return Cell(layer_label(layer), layer=layer.node.name)


def _names(lead: str, cells: list[Cell]) -> Names:
    more = [Cell(f"and {len(cells) - _NAMED_LAYERS:,} more")] if len(cells) > _NAMED_LAYERS else []
    return Names([Cell(lead), *cells[:_NAMED_LAYERS], *more] if cells else [])


def _cause(cause: Cause, findings: Findings) -> Part:
    links = {node.name: Cell(node.name, layer=node.name) for node in findings.graph.nodes}
    links |= {layer.name: _link(layer) for layer in findings.layers}
    cells = [links.get(name, Cell(name)) for name in cause.layers]
    blocks: list[Block] = [Text(evidence_text(cause, findings.metric.name)), _names("In", cells)]
    if cause.setting.code:
        blocks.append(Code(cause.setting.code.split("\n")))
    if cause.setting.remark:
        blocks.append(Text(cause.setting.remark, is_aside=bool(cause.setting.code)))
    return Part(f"Cause: {cause.name}", blocks)


def _point(findings: Findings, count: int, score: Score, size: int, remark: str) -> Point:
    value, is_advised = value_text(findings.metric.name, score.value), count == findings.repair.advice.count > 0
    if findings.repair.is_by_size:
        return Point(size, score.value, size_text(size), value, f"{counted(count, 'layer')}, {remark}", is_advised)
    return Point(count, score.value, counted(count, "layer"), value, f"{size_text(size)}, {remark}", is_advised)


def _curve(findings: Findings) -> list[Block]:
    """Only measured points are shown, and only those at which the output is a number."""
    repair, metric = findings.repair, findings.metric.name
    points = [_point(findings, 0, repair.unrepaired, findings.bytes, "as it is")]
    for count, step in enumerate(repair.steps if repair.is_by_size else words.listed_steps(repair), 1):
        if step.is_measured:
            points.append(_point(findings, count, step.score, step.bytes, f"up to {layer_label(step.layer)}"))
    lowest = NO_NUMBER_DB if metric == "db" else -math.inf
    points = [point for point in points if lowest < point.y < math.inf]
    if len(points) < 2:
        return []
    source = "from the fallback" if repair.source == FALLBACK else "in float"
    x_title = f"weights, with layers {source}" if repair.is_by_size else f"layers {source}"
    return [Curve(x_title, "output, more is better" if metric == "db" else words.meaning_of(metric), points)]


def _repair(findings: Findings, advice: list[str]) -> Part:
    repair, blocks = findings.repair, _curve(findings)
    count = repair.advice.count
    if count:
        blocks.append(_names("Advised:", [_link(step.layer) for step in repair.steps[:count]]))
    blocks += map(Text, advice)
    # A quantizer that is told to leave layers out leaves them in float, which is not the fallback's model.
    if count and repair.source != FALLBACK and not repair.is_by_size:
        blocks.append(Code(code_for(repair.advice, toolkit_names(findings, count)).split("\n")))
    return Part(words.judged_title("Repair", findings), blocks)


def _worst_layers(findings: Findings) -> Part:
    table, rows = words.worst_layers(findings), []
    for row, layer in zip(table.rows, findings.layers, strict=False):
        rows.append([*map(Cell, row[:-1]), _link(layer)])
    return Part(table.title, [Rows(rows, table.header)] if rows else [])


def _why_no_range(layer: Blamed) -> str:
    status = layer.node.status
    if status and status.is_dynamic:
        return "No range to show: its input is quantized dynamically, with a new range in each run."
    if status and status.weight_bits and not status.activation_bits:
        return "No range to show: only its weights are quantized, and its input has no quantizer."
    return "No range was recorded for its input. That is done for the static quantizers of the worst layers."


def _detail(layer: Blamed) -> Detail:
    label, span = layer_label(layer), layer.range
    figures = f"{layer.status}, own {db_text(layer.own_db)}, total {db_text(layer.total_db)}"
    if span is None or not all(map(math.isfinite, span[:4])):
        return Detail(label, figures, _why_no_range(layer))
    remark = (
        f"In the float model its input spans {span.samples_low:g} to {span.samples_high:g}. "
        f"The quantizer covers {span.low:g} to {span.high:g}."
    )
    return Detail(label, figures, remark, Histogram(*span))


def verdict_of(findings: Findings, spelling: Spelling, gate: Gate | None) -> Verdict:
    advice = layer_advice(findings, spelling)
    gist = [*deployed_advice(findings), *advice[:1]]
    opening: list[Block] = [*map(Text, gist), plain_rows(words.overview(findings).rows), Text(DECIBELS, True)]
    parts = [
        Part(gate.headline if gate else "", [plain_rows(gate.table().rows)] if gate else []),
        Part("", opening),
        *[_cause(cause, findings) for cause in findings.causes],
        _repair(findings, advice[1:]),
        _worst_layers(findings),
    ]
    details = {layer.node.name: _detail(layer) for layer in reversed(findings.layers)}
    return Verdict(_headline(findings), [part for part in parts if part.blocks], details)
