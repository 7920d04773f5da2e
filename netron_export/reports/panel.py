"""The summary that stands beside the graph in the page."""

from __future__ import annotations

from collections.abc import Iterable

from netron_export.display import colours, key, metrics
from netron_export.display.panel import Cell, Section
from netron_export.display.times import why_no_times
from netron_export.display.totals import Totals
from netron_export.display.verdict import Panel, Verdict
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.run import run_of
from netron_export.reports.summary.precision_map import PrecisionMap, precision_maps
from netron_export.reports.summary.verdict import profile_verdict
from netron_export.selection.delegation import delegation_of
from netron_export.selection.layers import Layer, bytes_of, distinct_weights, parameters_of, with_status
from netron_export.selection.patterns import Finder
from netron_export.support.text import counted, percent, size_text

_WORST = 15


def _link(finder: Finder, node: NodeDesc) -> Cell:
    return Cell(finder.short_label_of(node), layer=node.name)


def _listing(title: str, finder: Finder, layers: Iterable[Layer]) -> Section:
    return Section(title, [[_link(finder, layer.node)] for layer in layers])


def _not_delegated(finder: Finder) -> Section:
    if (delegation := delegation_of(finder.graph)) is None:
        return Section("", [])
    rows = [[_link(finder, node), Cell(node.node_type)] for node in delegation.left]
    return Section("Not delegated", rows or [[Cell("nothing")]])


def _overview(graph: GraphDesc, totals: Totals) -> Section:
    size = bytes_of(port for port, _ in totals.weights.values())
    rows = [
        [Cell("operations"), Cell(f"{totals.operations:,}")],
        [Cell("parameters"), Cell(f"{totals.parameters:,}")],
        [Cell("weights"), Cell(size_text(size))],
    ]
    if advice := why_no_times(graph):
        rows.append([Cell("time"), Cell(advice)])
    return Section(graph.name, rows)


def _status_row(status: str, layers: list[Layer], totals: Totals) -> list[Cell]:
    badge = Cell(status, colours.status_colour(status), query=status)
    if not layers[0].status.weights:
        return [badge, Cell(counted(len(layers), "operation")), Cell("without weights")]
    share = percent(parameters_of(distinct_weights(layers)), totals.parameters)
    return [badge, Cell(counted(len(layers), "layer")), Cell(f"{share} of the parameters")]


def _statuses(layers: list[Layer], totals: Totals) -> Section:
    by_status: dict[str, list[Layer]] = {}
    for layer in layers:
        by_status.setdefault(layer.status.text, []).append(layer)
    ordered = sorted(by_status.items(), key=lambda item: (not item[1][0].status.weights, -len(item[1])))
    return Section("Statuses", [_status_row(status, members, totals) for status, members in ordered])


def _map_cell(precision_map: PrecisionMap, layers: list[Layer]) -> Cell:
    text = precision_map.cell(layers)
    if not layers:
        return Cell(text)
    return Cell(text, colours.known_status_colour(text) or colours.MIXED, layer=layers[0].node.name)


def _map(precision_map: PrecisionMap) -> Section:
    rows = []
    for number, block in precision_map.blocks.items():
        cells = [_map_cell(precision_map, block.get(column, [])) for column in precision_map.columns]
        rows.append([Cell(str(number)), *cells])
    return Section(f"Precision map of {precision_map.stack}", rows, ("", *precision_map.columns))


def _changes(finder: Finder) -> Section:
    rows = []
    for node in finder.nodes:
        if kind := node.notes.get(notes.CHANGE):
            brief = Cell(node.notes.get(notes.CHANGE_BRIEF, kind), colours.CHANGES.get(kind))
            rows.append([_link(finder, node), brief])
    return Section("Changes", rows)


def _worst(finder: Finder, palette: colours.Palette) -> Section:
    if (metric := palette.metric) is None:
        return Section("", [])
    rated = []
    for node in finder.nodes:
        if share := palette.layer(node):
            rated.append((metric.of(node) or 0.0, [_link(finder, node), Cell(share.meaning, share.colour)]))
    rated.sort(key=lambda entry: entry[0], reverse=not metric.lower_is_worse)
    return Section(f"Worst by {metric.title}", [row for _, row in rated[:_WORST]])


def _without_colours(section: Section) -> Section:
    return section._replace(rows=[[cell._replace(colour=None) for cell in row] for row in section.rows])


def _quantization(finder: Finder, totals: Totals) -> list[Section]:
    marked = list(with_status(finder.graph))
    layers = [layer for layer in marked if layer.status.weights]
    sections = [_statuses(marked, totals)]
    if any(layer.status.is_quantized for layer in marked):
        sections.append(_listing("Left in float", finder, [layer for layer in layers if layer.status.is_float]))
    sections.append(_listing("Unknown", finder, [layer for layer in layers if layer.status.is_unknown]))
    sections.append(_not_delegated(finder))
    sections += map(_map, precision_maps(layers))
    return sections


def _key(finder: Finder, metric: metrics.Metric | None, has_errors: bool) -> dict[str, str]:
    words: dict[str, str] = {}
    if has_errors or metric is metrics.OWN_ERROR:
        words |= key.OF_ERRORS
    if has_errors:
        words |= key.TOTAL
    if metric is metrics.TIME:
        words |= key.OF_TIMES
    return words | key.status_key(finder.nodes)


def beside_graph(folded: GraphDesc, verdict: Verdict | None) -> Panel:
    """A profile has its verdict in its graph. That of a report is given."""
    totals, finder, palette = Totals(folded.nodes), Finder(folded), colours.Palette(folded)
    if verdict is None and totals.time and not palette.is_diff:
        verdict = profile_verdict(folded, is_cut="cut" in folded.view)
    if verdict:
        run = run_of(folded)
        verdict = verdict._replace(subject=run.model if run and run.model else folded.name)
    has_errors = bool(verdict and verdict.details)
    sections = [_overview(folded, totals), _changes(finder)]
    if not (has_errors and palette.metric is metrics.OWN_ERROR):  # which the verdict lists itself
        sections.append(_worst(finder, palette))
    for section in _quantization(finder, totals):
        # In a diff, a colour means a change.
        sections.append(_without_colours(section) if palette.is_diff else section)
    return Panel(verdict, _key(finder, palette.metric, has_errors), [section for section in sections if section.rows])
