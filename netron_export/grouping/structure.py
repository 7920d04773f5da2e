"""Groups a crowded level by its wiring: repeated blocks, and regions with one entry and one exit.

Every group is a stretch of a topological order, or a connected part of one, so none can make a cycle.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from netron_export.graph.desc import Path
from netron_export.graph.groups import Group, Kind, range_group, renamed
from netron_export.graph.topology import Topology, sorted_positions
from netron_export.grouping.tidy import RANGE
from netron_export.support.text import unique

_READABLE = 60  # boxes in a block that is left as it is
_SMALLEST = 3
_LONGEST_PERIOD = 24
_MAX_DEPTH = 6

Boxes = list[int]


class _Level:
    def __init__(self, producers: list[list[int]], kinds: Sequence[str], taken: dict[str, int]) -> None:
        self.producers, self.kinds, self.taken = producers, kinds, taken
        self.paths: list[Path] = [()] * len(kinds)

    def _last_uses(self, boxes: Boxes) -> list[int]:
        place = {box: at for at, box in enumerate(boxes)}
        last = list(range(len(boxes)))
        for at, box in enumerate(boxes):
            for producer in self.producers[box]:
                if producer in place and place[producer] < at:
                    last[place[producer]] = at
        return last

    def _regions(self, boxes: Boxes) -> list[Boxes]:
        """Cut after each box that all that follows depends on alone."""
        regions: list[Boxes] = []
        start = reach = 0
        for at, last in enumerate(self._last_uses(boxes)):
            # A box that nothing reads, such as an output, stays with the box that it reads.
            ends_with_next = at + 1 < len(boxes) and last == at + 1 and self.kinds[boxes[last]] in ("Result", "Assign")
            if reach <= at and not ends_with_next:
                regions.append(boxes[start : at + 1])
                start = at + 1
            reach = max(reach, last)
        return regions

    def _branches(self, boxes: Boxes) -> list[Boxes]:
        """Return the parts that only the last box joins."""
        leader = {box: box for box in boxes[:-1]}

        def find(box: int) -> int:
            while leader[box] != box:
                leader[box] = leader[leader[box]]
                box = leader[box]
            return box

        for box in leader:
            for producer in self.producers[box]:
                if producer in leader:
                    leader[find(producer)] = find(box)
        branches: dict[int, Boxes] = {}
        for box in leader:
            branches.setdefault(find(box), []).append(box)
        return [*branches.values(), boxes[-1:]]

    def _stretches(self, boxes: Boxes) -> list[Boxes]:
        """Cut into stretches, each where the fewest tensors are alive."""
        alive = [0] * (len(boxes) + 1)
        for at, last in enumerate(self._last_uses(boxes)):
            alive[at] += 1
            alive[last] -= 1
        for at in range(1, len(boxes)):
            alive[at] += alive[at - 1]
        longest = max(_READABLE, len(boxes) // 8)
        stretches, start = [], 0
        while len(boxes) - start > longest:
            end = 1 + min(range(start + longest // 2, start + longest), key=lambda at: (alive[at], -at))
            stretches.append(boxes[start:end])
            start = end
        return [*stretches, boxes[start:]]

    def _blocks(self, regions: list[Boxes]) -> list[list[Boxes]]:
        """Join regions into blocks: one for each round of a repetition, and one for each plain stretch."""
        signatures = [tuple(sorted([self.kinds[box] for box in region])) for region in regions]
        numbers: dict[tuple[str, ...], int] = {}
        codes = [numbers.setdefault(signature, len(numbers)) for signature in signatures]
        blocks: list[list[Boxes]] = []
        at, plain = 0, False
        while at < len(regions):
            period, length = _repetition(codes, at)
            if length > period and sum(map(len, regions[at : at + period])) >= _SMALLEST:
                blocks += [regions[start : start + period] for start in range(at, at + length, period)]
                plain = False
            else:
                for region in regions[at : at + length]:
                    if not (plain and len(region) < _SMALLEST and len(blocks[-1]) < _READABLE // 2):
                        blocks.append([])
                    blocks[-1].append(region)
                    plain = len(region) < _SMALLEST
            at += length
        return blocks

    def _enter(self, boxes: Boxes, path: Path) -> None:
        for box in boxes:
            self.paths[box] += path

    def _partition(self, boxes: Boxes) -> tuple[str, list[list[Boxes]]]:
        """Return blocks of regions, and what to call them: repetitions if there are any, else branches or parts."""
        regions = self._regions(boxes)
        if len(regions) > 1:
            # A region that is most of the level would be one box that says nothing.
            most = max(_READABLE, len(boxes) // 2)
            regions = [
                part for region in regions for part in (self._stretches(region) if len(region) > most else [region])
            ]
        if len(blocks := self._blocks(regions)) != 1:
            return "block", blocks
        branches = self._branches(boxes)
        if len(branches) > 2 and max(map(len, branches)) < 0.9 * len(boxes):
            return "branch", self._packed(branches)
        return "part", [[part] for part in self._stretches(boxes)]

    def _split_block(self, block: list[Boxes], depth: int) -> None:
        large = block
        if len(block) > 1:
            is_crowded = sum(map(len, block)) > _READABLE // 2
            large = [region for region in block if is_crowded and len(region) >= _SMALLEST]
            for number, region in enumerate(large):
                self._enter(region, (Group(f"region[{number}]", Kind.BLOCK),))
        for region in large:
            if len(region) > _READABLE:
                self.split(region, depth + 1)

    def split(self, boxes: Boxes, depth: int) -> None:
        noun, blocks = self._partition(boxes)
        if len(blocks) == 1:
            return
        if depth >= _MAX_DEPTH:
            noun, blocks = "part", [[boxes[at : at + _READABLE]] for at in range(0, len(boxes), _READABLE)]
        paths = _numbered(noun, [sum(map(len, block)) >= _SMALLEST for block in blocks])
        for block, path in zip(blocks, paths, strict=True):
            if path and not depth:
                path = (self.taken_name(path[0]), *path[1:])
            self._enter([box for region in block for box in region], path)
            self._split_block(block, depth)

    def taken_name(self, name: str) -> str:
        """Keep clear of the modules that the level has already."""
        return renamed(name, unique(name, dict(self.taken))) if name in self.taken else name

    @staticmethod
    def _packed(branches: list[Boxes]) -> list[list[Boxes]]:
        """Bundle tiny branches where there are many of them."""
        if len(branches) <= _READABLE:
            return [[branch] for branch in branches]
        packs: list[Boxes] = [[]]
        for branch in branches[:-1]:
            if packs[-1] and len(packs[-1]) + len(branch) > _READABLE // 2:
                packs.append([])
            packs[-1] += branch
        return [[pack] for pack in (*packs, branches[-1])]


def _repetition(codes: list[int], start: int) -> tuple[int, int]:
    """Return the period and length of the longest repetition that begins here, or (1, 1)."""
    best = 1, 1
    for period in range(1, min(_LONGEST_PERIOD, (len(codes) - start) // 2) + 1):
        if period % best[0] == 0 and best[1] >= 2 * period:
            continue  # the same repetition, taken in larger steps
        end = start + period
        while end < len(codes) and codes[end] == codes[end - period]:
            end += 1
        length = (end - start) // period * period
        if length > period and length > best[1]:
            best = period, length
    return best


def _numbered(noun: str, is_group: list[bool]) -> list[Path]:
    """Name the blocks, in ranges if they are many. A block too small for a group only joins the range."""
    total = sum(is_group)
    spans: list[int] = []
    span = RANGE
    while total > span * 3 // 2:
        spans.insert(0, span)
        span *= RANGE
    paths: list[Path] = []
    number = -1
    for grouped in is_group:
        if grouped:
            number += 1
        bounds = dict.fromkeys((number // span * span, min((number // span + 1) * span, total) - 1) for span in spans)
        ranges = [
            range_group(noun, first, last)
            for first, last in bounds
            if 0 <= first < last and (grouped or number < total - 1)
        ]
        paths.append((*ranges, Group(f"{noun}[{number}]", Kind.BLOCK)) if grouped else tuple(ranges))
    return paths


def _split_level(topology: Topology, paths: list[Path], members: list[int], depth: int) -> None:
    """Group the boxes of one level: its own nodes, and its groups as wholes."""
    numbers: dict[str | int, int] = {}
    box_of = {
        at: numbers.setdefault(paths[at][depth] if len(paths[at]) > depth else at, len(numbers)) for at in members
    }
    producers: list[list[int]] = [[] for _ in numbers]
    for at, box in box_of.items():
        producers[box] += [box_of[p] for p in topology.producers[at] if box_of.get(p, box) != box]
    kinds = [re.sub(r"\d+", "", key) if isinstance(key, str) else topology.nodes[key].node_type for key in numbers]
    level = _Level(producers, kinds, {key: 1 for key in numbers if isinstance(key, str)})
    level.split(_with_sinks_early(sorted_positions(producers), producers, kinds), 0)
    for at, box in box_of.items():
        paths[at] = paths[at][:depth] + level.paths[box] + paths[at][depth:]


def _with_sinks_early(order: Boxes, producers: list[list[int]], kinds: Sequence[str]) -> Boxes:
    """Move each output up to its producer, and each state down to its reader, so that they span no cut."""
    place: dict[int, float] = {box: at for at, box in enumerate(order)}
    for at, box in reversed(list(enumerate(order))):
        for producer in producers[box]:
            if kinds[producer] in ("ReadValue", "Parameter") and not producers[producer]:
                place[producer] = at - 0.25
    for box in order:
        if kinds[box] in ("Result", "Assign") and len(producers[box]) == 1:
            place[box] = place[producers[box][0]] + 0.125
    return sorted(order, key=place.__getitem__)


def split_crowded(topology: Topology, paths: list[Path], members: list[int], limit: int) -> None:
    """Change ``paths`` so that the members, given in topological order, fill no level above ``limit``."""
    boxes: dict[Path, int] = {}
    for at in members:
        boxes[paths[at]] = boxes.get(paths[at], 0) + 1
    for group in {path[:depth] for path in boxes for depth in range(1, len(path) + 1)}:
        boxes[group[:-1]] = boxes.get(group[:-1], 0) + 1
    # Inner levels go first, since splitting a level makes the paths below it longer.
    for depth in sorted({len(path) for path, count in boxes.items() if count > limit}, reverse=True):
        levels: dict[Path, list[int]] = {}
        for at in members:
            if len(paths[at]) >= depth and boxes[paths[at][:depth]] > limit:
                levels.setdefault(paths[at][:depth], []).append(at)
        for level in levels.values():
            _split_level(topology, paths, level, depth)
