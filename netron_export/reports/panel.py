"""The summary that stands beside the graph in the page."""

from __future__ import annotations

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
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.run import run_of
from netron_export.reports.summary.precision_map import PrecisionMap, precision_maps
from netron_export.reports.summary.timing import timing_of
from netron_export.selection.delegation import delegation_of
from netron_export.selection.layers import Layer, bytes_of, distinct_weights, parameters_of, with_status
from netron_export.selection.patterns import Finder
from netron_export.support.text import counted, percent, size_text

_WORST = 15


def _link(finder: Finder, node: NodeDesc) -> Cell:
    return Cell(finder.short_label_of(node), layer=node.name)


def _overview(graph: GraphDesc, totals: Totals) -> Part:
    size = bytes_of(port for port, _ in totals.weights.values())
    rows = [
        ["operations", f"{totals.operations:,}"],
        ["parameters", f"{totals.parameters:,}"],
        ["weights", size_text(size)],
    ]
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
            rows.append([_link(finder, node), brief])
    return listing("Changes", rows)


def _worst(finder: Finder, palette: colours.Palette) -> Part:
    if (metric := palette.metric) is None:
        return Part("")
    rated = []
    for node in finder.nodes:
        if share := palette.layer(node):
            rated.append((metric.of(node) or 0.0, [_link(finder, node), Cell(share.meaning, share.colour)]))
    rated.sort(key=lambda entry: entry[0], reverse=not metric.lower_is_worse)
    return listing(f"Worst by {metric.title}", [row for _, row in rated[:_WORST]])


def _quantization(finder: Finder, totals: Totals, is_coloured: bool) -> list[Part]:
    marked = list(with_status(finder.graph))
    layers = [layer for layer in marked if layer.status.weights]
    parts = [_statuses(marked, totals, is_coloured)]
    if any(layer.status.is_quantized for layer in marked):
        parts.append(listing("Left in float", [[_link(finder, one.node)] for one in layers if one.status.is_float]))
    parts.append(listing("Unknown", [[_link(finder, one.node)] for one in layers if one.status.is_unknown]))
    if (delegation := delegation_of(finder.graph)) is not None:
        rows: list[Row] = [[_link(finder, node), node.node_type] for node in delegation.left]
        parts.append(listing("Not delegated", rows or [["nothing"]]))
    return parts + [_map(precision_map, is_coloured) for precision_map in precision_maps(layers)]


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
    """A profile has its verdict in its graph. That of a report is given."""
    totals, finder, palette = Totals(folded.nodes), Finder(folded), colours.Palette(folded)
    run = run_of(folded)
    if verdict is None and (totals.time or run) and not palette.is_diff and (timing := timing_of(folded)).is_measured:
        verdict = timing.verdict(is_cut="cut" in folded.view)
    has_errors = bool(verdict and verdict.cards)
    parts = [_overview(folded, totals), _changes(finder)]
    if not (has_errors and palette.metric in (metrics.OWN_ERROR, metrics.SHARE)):  # which the verdict lists itself
        parts.append(_worst(finder, palette))
    parts += _quantization(finder, totals, is_coloured=not palette.is_diff)  # in a diff, a colour means a change
    subject = run.model if run and run.model else folded.name
    return Panel(subject, verdict, _key(finder, palette.metric, has_errors), parts)
