"""For a model of mixed precision: a row for each repeated block, and a column for each of its layers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from netron_export import ops
from netron_export.display.document import (
    Part,
    Table,
)
from netron_export.display.titles import joined_statuses, without_group_sizes
from netron_export.graph.desc import Path
from netron_export.selection.layers import Layer
from netron_export.selection.patterns import path_text
from netron_export.support.text import unique

_MOST_COLUMNS = 16
_INDEX = re.compile(r"\[([0-9]{1,9})\]$")


def _kind_of(layer: Layer) -> str:
    return (layer.status.weights and layer.status.weights.tensor_type) or layer.status.text


class PrecisionMap(NamedTuple):
    stack: str
    columns: list[str]
    blocks: dict[int, dict[str, list[Layer]]]
    """By the block's number, and then by column."""
    has_several_group_sizes: bool

    def cell(self, layers: list[Layer]) -> str:
        texts = set(map(_kind_of, layers))
        return joined_statuses(texts if self.has_several_group_sizes else without_group_sizes(texts)) or "-"

    def part(self) -> Part:
        """Blocks that follow one another and are alike share a row."""
        cells = {}
        for number, block in self.blocks.items():
            cells[number] = [self.cell(block.get(column, [])) for column in self.columns]
        rows = []
        for row, run in groupby(cells, cells.__getitem__):
            first, *others = run
            rows.append([f"{first}-{others[-1]}" if others else str(first), *row])
        return Part("Precision map", [Table(rows, (self.stack, *self.columns))])


def _block_depth(module: Path) -> int:
    """Return how many parts of a path name its outermost numbered module, or 0."""
    for depth, name in enumerate(module, 1):
        if _INDEX.search(name):
            return depth
    return 0


def _short_ends(names: Iterable[str]) -> dict[str, str]:
    """Shorten dotted names to the fewest last parts that still tell each from the others."""
    names = list(dict.fromkeys(names))
    short: dict[str, str] = {}
    for count in range(1, 1 + max(name.count(".") for name in names)):
        ends = {name: ".".join(name.split(".")[-count:]) for name in names}
        uses = Counter(ends.values())
        for name, end in ends.items():
            if uses[end] == 1 and not end[0].isdigit():
                short.setdefault(name, end)
    return {name: short.get(name, name) for name in names}


def _places(layers: Sequence[Layer]) -> list[tuple[int, str]]:
    """Return each layer's block and column. Very many columns, as of experts, lose their numbers and are joined."""
    places: list[tuple[int, str]] = []
    taken: dict[int, dict[str, int]] = {}
    for layer in layers:
        block = layer.module[: _block_depth(layer.module)]
        number = int(_INDEX.findall(block[-1])[0])
        inside = path_text(layer.module).removeprefix(path_text(block)).strip(".") or layer.node.node_type
        places.append((number, unique(inside, taken.setdefault(number, {}))))
    if len({column for _, column in places}) <= _MOST_COLUMNS:
        return places
    return [(number, re.sub(r" \(\d+\)|(?<=\.)\d+\.|\.\d+$|^\d+\.", "", column)) for number, column in places]


def _map_of(stack: str, layers: Sequence[Layer]) -> PrecisionMap:
    places = _places(layers)
    names = _short_ends(column for _, column in places)
    blocks: dict[int, dict[str, list[Layer]]] = {}
    for layer, (number, column) in zip(layers, places, strict=True):
        blocks.setdefault(number, {}).setdefault(names[column], []).append(layer)
    group_sizes = {layer.status.weights.group_size for layer in layers if layer.status.weights} - {0}
    return PrecisionMap(stack, list(names.values()), dict(sorted(blocks.items())), len(group_sizes) > 1)


def precision_maps(layers: Iterable[Layer]) -> list[PrecisionMap]:
    """Return a map for each stack of blocks whose layers differ in status, and for each of a checkpoint."""
    stacks: dict[str, list[Layer]] = {}
    for layer in layers:
        if depth := _block_depth(layer.module):
            stacks.setdefault(path_text(layer.module[: depth - 1]), []).append(layer)
    maps = []
    for stack, members in stacks.items():
        if len(set(map(_kind_of, members))) > 1 or members[0].node.node_type == ops.MATRIX:
            maps.append(_map_of(stack or "block", members))
    return maps
