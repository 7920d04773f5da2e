"""Reshapes a tree of group paths for reading: opens wrappers, splits long stacks, dissolves groups of one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable

from netron_export.graph.desc import Path
from netron_export.graph.groups import range_group
from netron_export.graph.scopes import PLUMBING

RANGE = 16

_MEMBER = re.compile(r"(.*)\[([0-9]{1,9})\]", re.DOTALL)
_FIRST_SCREEN = 40
_WRAPPER_SHARE = 0.75


class _Tree:
    def __init__(self, paths: Iterable[Path]) -> None:
        self.own = Counter(paths)
        self.size: dict[Path, int] = {(): 0}
        self.children: dict[Path, list[Path]] = {(): []}
        for path, count in self.own.items():
            self.size[()] += count
            for depth in range(1, len(path) + 1):
                group = path[:depth]
                if group not in self.size:
                    self.size[group], self.children[group] = 0, []
                    self.children[group[:-1]].append(group)
                self.size[group] += count

    def renamed(self, paths: list[Path], segments: Callable[[Path], Path]) -> list[Path]:
        """Replace each group's own segment with what ``segments`` gives for the group."""
        new: dict[Path, Path] = {(): ()}
        for group in self.size:
            if group:
                new[group] = new[group[:-1]] + segments(group)
        return [new[path] for path in paths]


def open_lists(paths: list[Path]) -> list[Path]:
    """Show ``layers[0]``, ``layers[1]`` in place of ``layers``. A Sequential of plain layers stays a group."""
    tree = _Tree(paths)

    def segments(group: Path) -> Path:
        members = [child for child in tree.children[group] if child[-1].startswith(f"{group[-1]}[")]
        blocks = sum(1 for member in members if tree.children[member])
        is_list = len(members) > RANGE or 2 * blocks >= len(members) > 0
        inside = [child[-1] for child in tree.children[group] if is_list and child[-1] != PLUMBING]
        clash = any((*group[:-1], name) in tree.size for name in inside)
        return () if is_list and not clash and not _MEMBER.fullmatch(group[-1]) else group[-1:]

    return tree.renamed(paths, segments)


def _is_the_design(tree: _Tree, members: list[Path]) -> bool:
    """Numbered modules that are not alike, as YOLO's, are the model's diagram, and their edges are worth seeing."""
    [(_, alike)] = Counter(tree.size[group] for group in members).most_common(1)
    return len(members) <= _FIRST_SCREEN and 2 * alike <= len(members)


def split_stacks(paths: list[Path]) -> list[Path]:
    """Put a long stack into ranges such as ``layers[0-15]``, and very many ranges into larger ones."""
    tree = _Tree(paths)
    stacks: dict[tuple[Path, str], list[tuple[int, Path]]] = {}
    for group in tree.size:
        if group and (member := _MEMBER.fullmatch(group[-1])):
            stacks.setdefault((group[:-1], member[1]), []).append((int(member[2]), group))
    ranges: dict[Path, Path] = {}
    for (_, name), members in stacks.items():
        members.sort()
        if _is_the_design(tree, [group for _, group in members]):
            continue
        span = RANGE
        while len(members) > span:
            for start in range(0, len(members), span):
                part = members[start : start + span]
                if len(part) > max(span // RANGE, 1):
                    for _, group in part:
                        ranges[group] = (range_group(name, part[0][0], part[-1][0]), *ranges.get(group, ()))
            span *= RANGE
    return tree.renamed(paths, lambda group: ranges.get(group, ()) + group[-1:]) if ranges else paths


def open_wrappers(paths: list[Path]) -> list[Path]:
    """Open a module that holds nearly the whole model, so that the first screen shows its parts."""
    tree = _Tree(paths)
    opened: set[Path] = set()
    top = list(tree.children[()])
    boxes = len(top) + tree.own[()]
    while top:
        wrapper = max(top, key=tree.size.__getitem__)
        inside = tree.children[wrapper]
        boxes += len(inside) + tree.own[wrapper] - 1
        is_whole = len(top) == 1 and not tree.own[wrapper] and len(inside) == 1
        is_most = tree.size[wrapper] > _WRAPPER_SHARE * (tree.size[()] - tree.own[()]) and boxes <= _FIRST_SCREEN
        names = {group[-1] for group in top if group != wrapper} - {PLUMBING}
        if not inside or not (is_whole or is_most) or wrapper[-1].endswith("]"):
            break
        if any(child[-1] in names for child in inside):
            break
        opened.add(wrapper)
        top = [group for group in top if group != wrapper] + inside
    return tree.renamed(paths, lambda group: () if group in opened else group[-1:])


def dissolve_single(paths: list[Path], ends: int) -> list[Path]:
    """Dissolve groups of one node. Of two groups with the same content, the outer gives the name.

    ``ends`` is the number of inputs and outputs, which do not keep a group around everything else alive.
    """
    tree = _Tree(paths)

    def segments(group: Path) -> Path:
        around = tree.size[group[:-1]] if len(group) > 1 else tree.size[()] - ends
        return () if tree.size[group] in (1, around) else group[-1:]

    return tree.renamed(paths, segments)
