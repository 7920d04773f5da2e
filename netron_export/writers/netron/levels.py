"""Turns group paths into nested bodies, with a port for each tensor that crosses a group's boundary.

Netron unfolds a ``<body>`` on the type ``TensorIterator`` alone, so every group is written as one.
"""

from __future__ import annotations

import re
from collections.abc import Container

from netron_export.display.side_edges import Box
from netron_export.display.titles import Titles
from netron_export.display.totals import Totals
from netron_export.graph.desc import Path, PortDesc
from netron_export.graph.groups import kind_of
from netron_export.support.text import unique
from netron_export.writers.netron import safe
from netron_export.writers.netron.layer import NESTING_TYPE, STATUS_KEY, TAG, Tags, ports_element

_LONGEST_ID = 200
_NOT_AN_ID = re.compile(r"[^0-9gbmc]")

End = tuple[str, str]
"""A layer id and a port id. Inside a body, the layer id of the body's own inputs is empty."""


def edge(source: End, layer_id: str, port_id: str) -> str:
    return f'<edge from-layer="{source[0]}" from-port="{source[1]}" to-layer="{layer_id}" to-port="{port_id}"/>\n'


def exit_map(port_id: str, source: End) -> str:
    return f'<output external_port_id="{port_id}" internal_layer_id="{source[0]}" internal_port_id="{source[1]}"/>'


class Level:
    """The top of a graph, or one group in it."""

    def __init__(self, layer_id: str = "", path: Path = (), parent: Level | None = None) -> None:
        self.layer_id, self.path = layer_id, path
        self.line: tuple[Level, ...] = (*parent.line, self) if parent else (self,)
        self.layers: list[str | Level] = []
        self.edges: list[str] = []
        self.side_edges: list[str] = []
        self.title, self.facts = "", ""
        self._row_ids: dict[str, int] = {}
        self._inputs: list[str] = []
        self._outputs: list[str] = []
        self._exits: list[str] = []
        self._labels: dict[str, int] = {}
        self._reached: dict[End, End] = {}

    def row_id(self, name: str) -> str:
        """Netron's side bar names a weight after the id of its Const. Other ids look like ``g3`` or ``12c1``."""
        plain = safe.text(name[-_LONGEST_ID:]).replace(":", "_")
        return unique(
            plain if _NOT_AN_ID.search(plain) and plain != "caption" else f"_{plain}", self._row_ids, "{} ({})"
        )

    def _add_port(self, ports: list[str], tensor: PortDesc, name: str) -> str:
        label = unique(safe.port_label(name), self._labels, "{}-{}")
        ports.append(f'<port id="{label}"{safe.port_tail(tensor.precision, tuple(tensor.shape))}')
        return label

    def reach(self, source: End, home: Level, tensor: PortDesc, name: str, aside: Container[Box]) -> End:
        """Return where this level gets a tensor that is made in ``home``, and add the ports on its way.

        The edges into the boxes in ``aside`` are not drawn.
        """
        if home is self:
            return source
        if source not in self._reached:
            depth = len(self.line)
            if len(home.line) > depth and home.line[depth - 1] is self:
                child = home.line[depth]
                label = child._add_port(child._outputs, tensor, name)
                child._exits.append(exit_map(label, child.reach(source, home, tensor, name, aside)))
                self._reached[source] = child.layer_id, label
            else:
                parent = self.line[-2]
                label = self._add_port(self._inputs, tensor, name)
                edges = parent.side_edges if self.path in aside else parent.edges
                edges.append(edge(parent.reach(source, home, tensor, name, aside), self.layer_id, label))
                self._reached[source] = "", label
        return self._reached[source]

    def print_content(self, out: list[str]) -> None:
        out.append("<layers>\n")
        for layer in self.layers:
            if isinstance(layer, str):
                out.append(layer)
            else:
                layer._print_group(out)
        out.append("</layers>\n<edges>\n")
        out += self.edges
        out.append("</edges>")
        if self.side_edges:  # Netron ignores an element that it does not know
            out += ["\n<side_edges>\n", *self.side_edges, "</side_edges>"]

    def _print_group(self, out: list[str]) -> None:
        name, title, kind = self.path[-1], self.title, kind_of(self.path[-1]).value
        restore = safe.exact("of", "name", name) if title != name or safe.is_altered(name) else ""
        out.append(
            f'<layer id="{self.layer_id}" name="{safe.text(title)}" type="{NESTING_TYPE}" group="{kind}">'
            f'<data{self.facts} kind="group"/>{restore}'
            f"{ports_element('input', self._inputs)}{ports_element('output', self._outputs)}"
            f"<port_map>{''.join(self._exits)}</port_map><body>"
        )
        self.print_content(out)
        out.append("</body></layer>\n")


class Levels:
    """The levels of one graph, made as they are asked for."""

    def __init__(self) -> None:
        self.top = Level()
        self._levels: dict[Path, Level] = {(): self.top}

    def at(self, path: Path) -> Level:
        level = self._levels.get(path)
        if level is None:
            parent = self.at(path[:-1])
            level = self._levels[path] = Level(f"g{len(self._levels)}", path, parent)
            parent.layers.append(level)
        return level

    def describe(self, totals: dict[Path, Totals], titles: Titles, tags: Tags | None) -> None:
        for path, level in self._levels.items():
            if path:
                name = safe.group_title(path[-1])
                title = titles.group(name, totals[path], safe.HEADER_WIDTH)
                level.title = name if title == name else safe.without_dots(title)
                facts = totals[path].attributes() | ({} if level.title == name else {"group": name})
                if tags:
                    facts[TAG] = tags.for_group(path, totals[path])
                level.facts = "".join(
                    [f' {STATUS_KEY.get(key, key)}="{safe.text(value)}"' for key, value in facts.items()]
                )
