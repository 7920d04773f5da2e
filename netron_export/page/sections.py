"""The summary beside the graph. A cell may lead to a layer, or ask the search."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from netron_export.display import colours, labels
from netron_export.display.text import counted, percent, size_text, visible
from netron_export.display.totals import Totals
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, walk
from netron_export.page.paints import Json, Paints
from netron_export.reports.summary.layers import Layer, bytes_of, distinct_weights, parameters_of, with_status
from netron_export.reports.summary.precision_map import PrecisionMap, precision_maps

_LISTED, _WORST = 300, 15


def _text(text: str) -> Json:
    return {"text": visible(text)}


def _section(title: str, rows: list[list[Json]], header: Iterable[str] = ()) -> Json:
    if len(rows) > _LISTED:
        rows = [*rows[:_LISTED], [_text(f"and {len(rows) - _LISTED:,} more, which the search finds")]]
    return {"title": visible(title), "header": list(map(visible, header)), "rows": rows}


def _link(node: NodeDesc) -> Json:
    return _text(labels.module_name(node)) | {"layer": node.name}


class _Sections:
    def __init__(self, graph: GraphDesc, paints: Paints) -> None:
        self.graph, self.paints, self.totals = graph, paints, Totals(graph.nodes)
        self.marked = list(with_status(graph))
        self.layers = [layer for layer in self.marked if layer.status.weights]

    def _overview(self) -> Json:
        size = bytes_of(port for port, _ in self.totals.weights.values())
        facts = {
            "operations": f"{self.totals.operations:,}",
            "parameters": f"{self.totals.parameters:,}",
            "weights": size_text(size),
        }
        return _section(self.graph.name, [[_text(key), _text(value)] for key, value in facts.items()])

    def _status_row(self, status: str, layers: list[Layer]) -> list[Json]:
        chip = self.paints.chip(status, colours.status_colour(status)) | {"query": status}
        if not layers[0].status.weights:
            return [chip, _text(counted(len(layers), "operation")), _text("without weights")]
        share = percent(parameters_of(distinct_weights(layers)), self.totals.parameters)
        return [chip, _text(counted(len(layers), "layer")), _text(f"{share} of the parameters")]

    def _statuses(self) -> Json:
        by_status: dict[str, list[Layer]] = {}
        for layer in self.marked:
            by_status.setdefault(layer.status.text, []).append(layer)
        ordered = sorted(by_status.items(), key=lambda item: (not item[1][0].status.weights, -len(item[1])))
        return _section("Statuses", [self._status_row(*item) for item in ordered])

    def _map_cell(self, found: PrecisionMap, layers: list[Layer]) -> Json:
        text = found.cell(layers)
        if not layers:
            return _text(text)
        return self.paints.chip(text, colours.known_status_colour(text) or colours.MIXED) | {
            "layer": layers[0].node.name
        }

    def _map(self, found: PrecisionMap) -> Json:
        rows = [
            [_text(str(number)), *[self._map_cell(found, block.get(column, [])) for column in found.columns]]
            for number, block in found.blocks.items()
        ]
        return _section(f"Precision map of {found.stack}", rows, ["", *found.columns])

    def _changes(self) -> Json:
        rows = [
            [
                _link(node),
                self.paints.chip(visible(node.notes.get(notes.CHANGE_BRIEF, kind)), colours.CHANGES.get(kind)),
            ]
            for node in walk(self.graph)
            if (kind := node.notes.get(notes.CHANGE))
        ]
        return _section("Changes", rows)

    def _worst(self) -> Json:
        palette = colours.Palette(self.graph)
        if (metric := palette.metric) is None:
            return _section("", [])
        shares = [(metric.of(node) or 0.0, node, share) for node in walk(self.graph) if (share := palette.layer(node))]
        shares.sort(key=lambda entry: entry[0], reverse=not metric.lower_is_worse)
        rows = [[_link(node), self.paints.chip(share.meaning, share.colour)] for _, node, share in shares[:_WORST]]
        return _section(f"Worst by {metric.title}", rows)

    def __iter__(self) -> Iterator[Json]:
        yield self._overview()
        yield self._worst()
        yield self._changes()
        yield self._statuses()
        if any(layer.status.is_quantized for layer in self.marked):
            yield _section("Left in float", [[_link(layer.node)] for layer in self.layers if layer.status.is_float])
        yield _section("Unknown", [[_link(layer.node)] for layer in self.layers if layer.status.is_unknown])
        yield from map(self._map, precision_maps(self.layers))


def sections(graph: GraphDesc, paints: Paints) -> list[Json]:
    """Takes a folded graph."""
    return [section for section in _Sections(graph, paints) if section["rows"]]
