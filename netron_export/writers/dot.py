"""Graphviz: DOT text, and SVG and PNG that Graphviz lays out."""

from __future__ import annotations

import re
import struct
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from netron_export import ops
from netron_export.display import labels
from netron_export.display.colours import Palette, Share
from netron_export.display.side_edges import is_aside, side_edges
from netron_export.display.titles import Titles
from netron_export.display.totals import Totals, group_totals
from netron_export.errors import ExportError, first_line, require
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, Path
from netron_export.graph.dtypes import shape_text, type_text
from netron_export.graph.topology import Link
from netron_export.support.text import clipped, visible
from netron_export.writers import PNG_MARK
from netron_export.writers.inline import inline_bodies

_WHOLE_GRAPH = 400  # nodes that are drawn one by one
_READABLE = 120  # boxes, for a larger graph
_MOST_BOXES = 1200  # that are laid out; the time grows much faster than their number
_LABEL_WIDTH, _TOOLTIP_WIDTH, _TOOLTIP_LINES = 44, 300, 40
_TWICE_ESCAPED = 4 * "\\"  # a backslash in a tooltip, which Graphviz unescapes twice
_PNG_HEADER_BYTES = 33
_LARGEST_PNG_INCHES = 300  # at 96 dpi, just below the 32,767 pixels that Cairo can draw
_SMALL_BOXES, _SMALL_DEPTH = 60, 4  # the most that a small picture is tried with
_LEGIBLE_SCALE = 0.75  # letters of 10 pixels
_SVG_SIZE = re.compile(rb'<svg width="([0-9.]+)pt" height="([0-9.]+)pt"')
_PIXELS_PER_POINT = 96 / 72


def _quoted(lines: list[str], width: int, backslash: str = "\\\\") -> str:
    # Graphviz reads HTML entities, even in a plain string.
    escaped = (
        clipped(visible(line), width).replace("&", "&amp;").replace("\\", backslash).replace('"', '\\"')
        for line in lines
    )
    return '"' + "\\n".join(escaped) + '"'


def _texts(label: list[str], heading: list[str], details: dict[str, str]) -> str:
    tooltip = [*heading, *[f"{key}: {value}" for key, value in details.items()]][:_TOOLTIP_LINES]
    return f"label={_quoted(label, _LABEL_WIDTH)} tooltip={_quoted(tooltip, _TOOLTIP_WIDTH, _TWICE_ESCAPED)}"


def _readable_depth(nodes: list[NodeDesc]) -> int:
    """Return the most levels that still give a readable number of boxes."""
    paths = Counter(node.group for node in nodes)
    deepest = 1 + max(map(len, paths), default=0)
    if len(nodes) <= _WHOLE_GRAPH:
        return deepest
    for depth in range(2, deepest + 1):
        closed = {path[:depth] for path in paths if len(path) >= depth}
        if len(closed) + sum(count for path, count in paths.items() if len(path) < depth) > _READABLE:
            return depth - 1
    return deepest


def _fill(share: Share | None) -> str:
    return "" if share is None else f' fillcolor="{share.colour}"'


class _Drawing:
    def __init__(self, nodes: list[NodeDesc], depth: int, palette: Palette, is_tight: bool) -> None:
        """A tight drawing has one line in a closed group, an input or an output, and no shapes on the edges."""
        self.nodes, self.palette, self.is_tight = nodes, palette, is_tight
        self.totals = group_totals(nodes)
        self.titles = Titles(nodes)
        self.contents: dict[Path, list[str | Path]] = {(): []}
        self.box_of: list[str] = []
        closed: dict[Path, str] = {}
        for at, node in enumerate(nodes):
            path = node.group[:depth]
            if len(path) < depth:
                self.box_of.append(f"n{at}")
                self._open(path).append(self._node(f"n{at}", node))
                continue
            if path not in closed:
                closed[path] = f"g{len(closed)}"
                self._open(path[:-1]).append(self._closed_group(closed[path], path))
            self.box_of.append(closed[path])

    def _open(self, path: Path) -> list[str | Path]:
        if path not in self.contents:
            self._open(path[:-1]).append(path)
            self.contents[path] = []
        return self.contents[path]

    def _node(self, box: str, node: NodeDesc) -> str:
        details = labels.attributes(node)
        label = [self.titles.layer(node), labels.short_name(node)]
        label += [node.notes[notes.CHANGE_DETAIL]] if notes.CHANGE_DETAIL in node.notes else []
        label += [node.notes[notes.BACKEND]] if node.node_type == ops.DELEGATE and notes.BACKEND in node.notes else []
        details.update((f"output {at}", type_text(port)) for at, port in enumerate(node.outputs))
        if self.is_tight and label[0] in ops.ENDS:
            label = label[1:]
        shape = " shape=ellipse" if node.node_type in (ops.INPUT, ops.OUTPUT) else ""
        fill = _fill(self.palette.layer(node))
        return f"{box} [{_texts(label, [node.name, node.node_type], details)}{shape}{fill}]"

    def _striped(self, totals: Totals) -> str:
        """Return the style of a closed group: a stripe for each status in it, as wide as its share."""
        shares = self.palette.group(totals)
        if len(shares) < 2:
            return f" shape=box3d style=filled{''.join(map(_fill, shares))}"
        stripes = [f"{share.colour};{share.fraction // 0.001 / 1000}" for share in shares[:-1]]
        return f' style=striped penwidth=2 fillcolor="{":".join([*stripes, shares[-1].colour])}"'

    def _closed_group(self, box: str, path: Path) -> str:
        totals = self.totals[path]
        details = totals.attributes()
        label = [
            self.titles.group(path[-1], totals),
            *[details[key] for key in (notes.STATUS,) if key in details],
            f"{totals.operations:,} operations",
        ]
        fill = _fill(self.palette.kind(path))
        style = f" shape=box3d style=filled{fill}" if fill else self._striped(totals)
        return f"{box} [{_texts(label[:1] if self.is_tight else label, ['/'.join(path)], details)}{style}]"

    def print_level(self, path: Path, out: list[str]) -> None:
        for item in self.contents[path]:
            if isinstance(item, str):
                out.append(item)
                continue
            fill = _fill(self.palette.kind(item)) or ' fillcolor="#00000008"'
            out.append(f"subgraph cluster_{len(out)} {{")
            totals = self.totals[item]
            texts = _texts([self.titles.group(item[-1], totals)], ["/".join(item)], totals.attributes())
            out.append(f"graph [{texts}{fill} fontsize=11]")
            self.print_level(item, out)
            out.append("}")

    def print_links(self, links: list[Link], out: list[str]) -> None:
        drawn, aside = set(), side_edges(self.nodes, links)
        for link in links:
            if aside and is_aside(link, self.nodes, aside):
                continue
            source, target = self.box_of[link.source], self.box_of[link.target]
            # Between closed groups, one arrow stands for all.
            if "g" in source + target and (source == target or (source, target) in drawn):
                continue
            drawn.add((source, target))
            ports = self.nodes[link.source].outputs or self.nodes[link.source].inputs
            port = ports[link.output] if ports and not self.is_tight else None
            texts = (
                _texts([f" {shape_text(port.shape)}"], [type_text(port)], {"input": str(link.operand)}) if port else ""
            )
            out.append(f"{source} -> {target} [{texts}]")

    def print_legend(self, out: list[str]) -> None:
        if legend := self.palette.legend():
            heading = self.palette.metric.title if self.palette.metric else "legend"
            out.append("subgraph cluster_legend {")
            out.append(f"graph [{_texts([heading], [heading], {})} fillcolor=white fontsize=11]")
            out += [
                f'legend{at} [{_texts([meaning], [meaning], {})} fillcolor="{colour}" height=0.25]'
                for at, (meaning, colour) in enumerate(legend)
            ]
            out.append("}")


def _source(graph: GraphDesc, depth: int | None, is_tight: bool = False) -> tuple[str, int]:
    """Return the DOT text, and its number of boxes."""
    nodes, links = inline_bodies(graph)
    levels = _readable_depth(nodes) if depth is None else max(depth, 1)
    drawing = _Drawing(nodes, levels, Palette(graph, nodes), is_tight)
    out = [
        "digraph model {",
        f"graph [{_texts([graph.name], [graph.name], {})} labelloc=t fontname=Helvetica fontsize=14"
        ' labeljust=l ranksep=0.3 style="rounded,filled" color="#999999" newrank=true]',
        'node [shape=box style="rounded,filled" fillcolor=white fontname=Helvetica fontsize=10 margin="0.1,0.04"]',
        'edge [fontname=Helvetica fontsize=8 color="#555555" fontcolor="#555555" arrowsize=0.6]',
    ]
    drawing.print_level((), out)
    drawing.print_links(links, out)
    drawing.print_legend(out)
    return "\n".join([*out, "}", ""]), len(set(drawing.box_of))


def render(graph: GraphDesc, depth: int | None = None) -> str:
    return _source(graph, depth)[0]


def _drawn(layout: Any, picture_format: str) -> bytes:
    try:
        picture: bytes = layout.draw(format=picture_format, prog="dot")
    except (OSError, ValueError) as error:
        raise ExportError(f"Graphviz could not draw the graph ({first_line(error)}). Give a smaller depth.") from error
    return picture


def _laid_out(graph: GraphDesc, depth: int | None, picture_format: str) -> bytes:
    source, boxes = _source(graph, depth)
    if boxes > _MOST_BOXES:
        fix = "Leave out --depth or give a smaller one" if depth else "Choose --group modules"
        raise ExportError(
            f"{boxes:,} boxes would take Graphviz many minutes; the limit is {_MOST_BOXES:,}. "
            f"{fix}, or draw a part with --only, such as --only layers.0."
        )
    layout = require("pygraphviz", f"writing .{picture_format}").AGraph(string=source)
    if picture_format == "png":
        layout.graph_attr["size"] = _LARGEST_PNG_INCHES
    return _drawn(layout, picture_format)


def render_svg(graph: GraphDesc, depth: int | None = None) -> bytes:
    return _laid_out(graph, depth, "svg")


def render_png(graph: GraphDesc, depth: int | None = None) -> bytes:
    picture = _laid_out(graph, depth, "png")
    mark = struct.pack(">I", len(PNG_MARK) - len("tEXt")) + PNG_MARK + struct.pack(">I", zlib.crc32(PNG_MARK))
    return picture[:_PNG_HEADER_BYTES] + mark + picture[_PNG_HEADER_BYTES:]


def _tight_pictures(graph: GraphDesc) -> Iterator[bytes]:
    """Yield SVGs that are ever more folded, and each downwards and then sideways."""
    graphviz = require("pygraphviz", "drawing a picture")
    deepest = 1 + max([len(node.group) for node in inline_bodies(graph)[0]], default=0)
    for depth in range(min(deepest, _SMALL_DEPTH), 0, -1):
        source, boxes = _source(graph, depth, is_tight=True)
        if boxes > _SMALL_BOXES:
            continue
        for direction in "TB", "LR":
            layout = graphviz.AGraph(string=source)
            layout.graph_attr.update(rankdir=direction, ranksep=0.12, nodesep=0.15)
            for node in layout.nodes():
                node.attr.update(height=0.2, margin="0.1,0.015")
            yield _drawn(layout, "svg")


def small_svg(graph: GraphDesc, width: int, height: int) -> bytes | None:
    """Return the most detailed picture that is legible within these pixels, if there is one."""
    for picture in _tight_pictures(graph):
        if size := _SVG_SIZE.search(picture):
            wide, high = float(size[1]) * _PIXELS_PER_POINT, float(size[2]) * _PIXELS_PER_POINT
            scale = min(1, width / wide, height / high)
            if scale >= _LEGIBLE_SCALE:
                return picture.replace(size[0], b'<svg width="%d" height="%d"' % (wide * scale, high * scale), 1)
    return None
