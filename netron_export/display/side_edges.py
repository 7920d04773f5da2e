"""Finds the edges that a picture is better without. They stay in the file, and their groups keep their pills.

A mask that feeds every layer turns a column into a staircase, so it is drawn to the first layer only. A cache whose
length is read before its layer runs would draw a cycle that the model does not have.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netron_export.graph.desc import NodeDesc, Path, common_path
from netron_export.graph.dtypes import INDEX_TYPES
from netron_export.graph.topology import Link, sorted_positions

IN_A_ROW = 4
_FARTHEST = 200  # boxes to visit in search of the next group of a row

Box = Path | int
"""A group, or the position of a node that stands alone on its level."""
Tensor = tuple[int, int]
"""A node's position, and that of its output."""


class SideEdge(NamedTuple):
    tensor: Tensor
    target: Box


def _box(nodes: Sequence[NodeDesc], at: int, depth: int) -> Box:
    path = nodes[at].group
    return path[: depth + 1] if len(path) > depth else at


def _entered_groups(nodes: Sequence[NodeDesc], link: Link) -> Iterator[Path]:
    path = nodes[link.target].group
    for depth in range(len(common_path(nodes[link.source].group, path)), len(path)):
        yield path[: depth + 1]


class _Level:
    def __init__(self) -> None:
        self.after: dict[Box, dict[Box, None]] = {}

    def ranks(self) -> dict[Box, int]:
        boxes = list(dict.fromkeys([*self.after, *(box for later in self.after.values() for box in later)]))
        number = {box: at for at, box in enumerate(boxes)}
        backwards = sorted_positions([[number[later] for later in self.after.get(box, ())] for box in boxes])
        return {boxes[at]: -place for place, at in enumerate(backwards)}

    def leads(self, start: Box, goal: Box, limit: float = _FARTHEST) -> bool:
        seen, queue = {start}, [start]
        for box in queue:
            later = self.after.get(box, {})
            if goal in later or len(queue) > limit:
                return goal in later
            fresh = [other for other in later if other not in seen]
            seen.update(fresh)
            queue += fresh
        return False

    def rows(self, groups: list[Path], ranks: dict[Box, int]) -> list[list[Path]]:
        """Split groups into rows, in which each runs after the one before it."""
        rows: list[list[Path]] = []
        for group in sorted(groups, key=lambda group: ranks.get(group, 0)):
            if not rows or not self.leads(rows[-1][-1], group):
                rows.append([])
            rows[-1].append(group)
        return rows


class _Finder:
    def __init__(self, nodes: Sequence[NodeDesc], links: Sequence[Link]) -> None:
        self.nodes, self.links = nodes, links
        self.crossing: list[Link] = []
        self.targets: dict[tuple[Path, Tensor], dict[Path, None]] = {}  # by level and tensor
        self.entering: dict[Path, set[Tensor]] = {}

    def _note_crossings(self) -> None:
        nodes = self.nodes
        self.crossing = [link for link in self.links if nodes[link.source].group != nodes[link.target].group]
        for link in self.crossing:
            tensor = link.source, link.output
            for group in _entered_groups(nodes, link):
                self.targets.setdefault((group[:-1], tensor), {})[group] = None
                self.entering.setdefault(group, set()).add(tensor)

    def _levels(self, wanted: set[Path], without: set[Link]) -> dict[Path, _Level]:
        nodes, levels = self.nodes, {path: _Level() for path in wanted}
        if not wanted:
            return levels
        for link in self.links:
            path = common_path(nodes[link.source].group, nodes[link.target].group)
            if path in levels and link not in without:
                source, target = _box(nodes, link.source, len(path)), _box(nodes, link.target, len(path))
                levels[path].after.setdefault(source, {})[target] = None
        return levels

    def _is_data(self, tensor: Tensor) -> bool:
        ports = self.nodes[tensor[0]].outputs[tensor[1] :]
        return bool(ports) and ports[0].precision not in INDEX_TYPES and ports[0].precision != "boolean"

    def _has_own_flow(self, row: list[Path]) -> bool:
        """Whether the row starts from a tensor of its own. Without one, the others are the model's skip connections."""
        return any(map(self._is_data, self.entering[row[0]] - self.entering[row[1]]))

    def side_edges(self) -> Iterator[SideEdge]:
        nodes = self.nodes
        self._note_crossings()
        fans = {key: list(groups) for key, groups in self.targets.items() if len(groups) >= IN_A_ROW}
        lengths = {}
        for link in self.crossing:
            if nodes[link.target].node_type == "ShapeOf":
                lengths[link] = common_path(nodes[link.source].group, nodes[link.target].group)
        levels = self._levels({path for path, _ in fans} | set(lengths.values()), set(lengths))
        ranks = {path: level.ranks() for path, level in levels.items()}
        for (path, tensor), groups in fans.items():
            for row in levels[path].rows(groups, ranks[path]):
                if len(row) >= IN_A_ROW and self._has_own_flow(row):
                    yield from (SideEdge(tensor, group) for group in row[1:])
        for link, path in lengths.items():
            source, target = _box(nodes, link.source, len(path)), _box(nodes, link.target, len(path))
            runs_earlier = ranks[path].get(target, 0) < ranks[path].get(source, 0)
            if runs_earlier and isinstance(source, tuple) and levels[path].leads(target, source):
                yield SideEdge((link.source, link.output), target)


def side_edges(nodes: Sequence[NodeDesc], links: Sequence[Link]) -> set[SideEdge]:
    return set(_Finder(nodes, links).side_edges())


def is_aside(link: Link, nodes: Sequence[NodeDesc], left_out: set[SideEdge]) -> bool:
    """Whether a link is left out on any level that it passes."""
    tensor = link.source, link.output
    boxes: list[Box] = [link.target, *_entered_groups(nodes, link)]
    return any(SideEdge(tensor, box) in left_out for box in boxes)
