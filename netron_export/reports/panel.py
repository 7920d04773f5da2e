"""The summary that stands beside the graph in the page."""

from __future__ import annotations

from netron_export import ops
from netron_export.display import colours, key, metrics
from netron_export.display.document import (
    Cell,
    Document,
    Panel,
    Part,
    Row,
    Table,
    listing,
)
from netron_export.display.totals import Totals, why_no_times
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc
from netron_export.graph.run import run_of
from netron_export.reports import opening
from netron_export.reports.opening import link
from netron_export.reports.summary.precision_map import PrecisionMap, precision_maps
from netron_export.reports.summary.timing import timing_of
from netron_export.selection.delegation import delegation_of
from netron_export.selection.layers import Layer, bytes_of, distinct_weights, parameters_of, with_status
from netron_export.selection.patterns import Finder
from netron_export.support.text import counted, percent, size_text

_WORST = 15


def _overview(graph: GraphDesc, totals: Totals, is_diff: bool) -> Part:
    """The picture of a diff may hold layers of both models, so its sums are of neither."""
    size = bytes_of(port for port, _ in totals.weights.values())
    rows = [] if is_diff else [["parameters", f"{totals.parameters:,}"], ["weights", size_text(size)]]
    if not (is_diff or ops.is_checkpoint(graph)):
        rows.insert(0, ["operations", f"{totals.operations:,}"])
    if advice := why_no_times(graph):
        rows.append(["time", advice])
    return listing(graph.name, rows)


def _statuses(layers: list[Layer], totals: Totals, is_coloured: bool) -> Part:
    by_status: dict[str, list[Layer]] = {}
    for layer in layers:
        by_status.setdefault(layer.status.text, []).append(layer)
    rows: list[Row] = []
    for status, members in sorted(by_status.items(), key=lambda item: (not item[1][0].status.weights, -len(item[1]))):
        badge = Cell(status, colours.status_colour(status) if is_coloured else None, query=status)
        if members[0].status.weights:
            share = percent(parameters_of(distinct_weights(members)), totals.parameters)
            rows.append([badge, counted(len(members), "layer"), f"{share} of the parameters"])
        else:
            rows.append([badge, counted(len(members), "operation"), "without weights"])
    return listing("Statuses", rows)


def _map(precision_map: PrecisionMap, is_coloured: bool) -> Part:
    rows = []
    for number, block in precision_map.blocks.items():
        row = [Cell(str(number))]
        for column in precision_map.columns:
            layers = block.get(column, [])
            text = precision_map.cell(layers)
            shades = {colours.status_colour(layer.status.text) for layer in layers}
            colour = (shades.pop() if len(shades) == 1 else colours.MIXED) if is_coloured else None
            row.append(Cell(text, colour, layer=layers[0].node.name) if layers else Cell(text))
        rows.append(row)
    return Part(f"Precision map of {precision_map.stack}", [Table(rows, ("", *precision_map.columns))])


def _changes(finder: Finder) -> Part:
    rows = []
    for node in finder.nodes:
        if kind := node.notes.get(notes.CHANGE):
            brief = Cell(node.notes.get(notes.CHANGE_BRIEF, kind), colours.CHANGES.get(kind))
            rows.append([link(finder, node), brief])
    return listing("Changes", rows)


def _worst(finder: Finder, palette: colours.Palette) -> Part:
    if (metric := palette.metric) is None:
        return Part("")
    rated = []
    for node in finder.nodes:
        if share := palette.layer(node):
            rated.append((metric.of(node) or 0.0, [link(finder, node), Cell(share.meaning, share.colour)]))
    rated.sort(key=lambda entry: entry[0], reverse=not metric.lower_is_worse)
    return listing(f"Worst by {metric.title}", [row for _, row in rated[:_WORST]])


def _exceptions(finder: Finder, layers: list[Layer]) -> list[Part]:
    """Return the lists that a model's own verdict would have."""
    parts = []
    if any(layer.status.is_quantized for layer in layers):
        parts.append(listing("Left in float", [[link(finder, one.node)] for one in layers if one.status.is_float]))
    parts.append(listing("Unknown", [[link(finder, one.node)] for one in layers if one.status.is_unknown]))
    if (delegation := delegation_of(finder.graph)) is not None:
        rows: list[Row] = [[link(finder, node), node.node_type] for node in delegation.left]
        parts.append(listing("Not delegated", rows or [["nothing"]]))
    return parts


def _key(finder: Finder, metric: metrics.Metric | None, has_errors: bool) -> dict[str, str]:
    words: dict[str, str] = {}
    has_errors = has_errors and metric is not metrics.SHARE
    if has_errors or metric is metrics.OWN_ERROR:
        words |= key.OF_ERRORS
    if has_errors:
        words |= key.TOTAL
    if metric is metrics.TIME:
        words |= key.OF_TIMES
    return words | key.status_key(finder.nodes)


def beside_graph(folded: GraphDesc, verdict: Document | None) -> Panel:
    """The verdict of a model or a profile is in its graph. That of a report is given."""
    totals, finder, palette = Totals(folded.nodes), Finder(folded), colours.Palette(folded)
    marked, run, is_coloured = list(with_status(folded)), run_of(folded), not palette.is_diff
    layers = [layer for layer in marked if layer.status.weights]
    if verdict is None and (totals.time or run) and is_coloured and (timing := timing_of(folded)).is_measured:
        verdict = timing.verdict(is_cut="cut" in folded.view)
    has_errors, is_report = bool(verdict and verdict.cards), verdict is not None
    parts = [_overview(folded, totals, palette.is_diff), _changes(finder)]
    if not (has_errors and palette.metric in (metrics.OWN_ERROR, metrics.SHARE)):  # which the verdict lists itself
        parts.append(_worst(finder, palette))
    parts.append(_statuses(marked, totals, is_coloured))  # in a diff, a colour means a change
    if verdict is None and is_coloured:
        verdict = opening.of_model(finder, layers, totals, delegation_of(folded))
    else:
        parts += _exceptions(finder, layers)
    maps = [_map(precision_map, is_coloured) for precision_map in precision_maps(layers)]
    lead = maps if ops.is_checkpoint(folded) and not has_errors else []
    subject = run.model if run and run.model else folded.name
    words = _key(finder, palette.metric, has_errors)
    summary = parts if lead else parts + maps
    return Panel(subject, verdict or opening.of_changes(totals), words, summary, lead, is_report or bool(lead))
