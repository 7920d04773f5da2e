"""Restores the module paths of PyTorch and torch.fx NNCF graphs, from the names of their parameters.

PyTorch's operation names leave out every ``ModuleList`` and index: ``mlp/0/linear/1`` runs in ``blocks.1.mlp.0``.
Only parameter names are whole. So each operation takes the missing parts from a parameter that is used
during the same call of its module. Nodes are in the order of execution, which makes a call one run of them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, common_path, source_type

_FX_PARAMETER = re.compile(r"(\w+?)_(?:weight|bias)(?:_updated_constant[0-9]+)?")


def _short_path(node: NodeDesc) -> Path | None:
    if not node.name[-1:].isdecimal():
        return None
    parts = node.name.split("/")
    operation = source_type(node)
    if len(parts) < 3 or not parts[-1].isdecimal() or parts[-2] not in (operation, operation.partition(".")[2]):
        return None
    return tuple(part for part in parts[:-2] if part and not part.startswith(("pre_hook__", "post_hook__")))


def _align(short: Path, whole: Path) -> list[Path] | None:
    """For each prefix of ``short`` return the prefix of ``whole`` that it stands for, and last all of ``whole``."""
    ends, end = [], len(whole)
    for part in reversed(short):
        while end and whole[end - 1] != part:
            end -= 1
        if not end:
            return None
        ends.append(end)
        end -= 1
    return [(), *[whole[:end] for end in reversed(ends)], whole]


def _hidden_module(prefixes: list[Path], depth: int) -> Path:
    """Return the innermost list member that lies, unnamed, between a short prefix and the next."""
    if depth + 2 < len(prefixes):
        return prefixes[depth + 1][:-1]
    return prefixes[-1]


class _Call(NamedTuple):
    node: NodeDesc
    short: Path
    prefixes: list[Path]
    """What ``_align`` gives, if the operation uses a parameter. It is then an anchor for those around it."""


def _modules_of_consumers(graph: GraphDesc, modules: dict[str, Path]) -> dict[str, Path]:
    """Given the module of each parameter, return that of each operation that uses one. Both are by node id."""
    return {edge.to_node: modules[edge.from_node] for edge in graph.edges if edge.from_node in modules}


def _calls(graph: GraphDesc) -> list[_Call]:
    parameters: dict[str, Path] = {}
    for node in graph.nodes:
        if node.node_type == ops.CONST and not node.name.startswith("__nncf_hooks"):
            parameters[node.node_id] = tuple(node.name.split(".")[:-1])
    owners = _modules_of_consumers(graph, parameters)
    calls = []
    for node in graph.nodes:
        if (short := _short_path(node)) is not None:
            prefixes = _align(short, owners[node.node_id]) if node.node_id in owners else None
            calls.append(_Call(node, short, prefixes or []))
    return calls


def _runs(calls: list[_Call], depth: int) -> Iterator[list[int]]:
    """Yield the positions of each run of operations that share the first ``depth`` parts of their names."""
    for prefix, members in groupby(range(len(calls)), lambda at: calls[at].short[:depth]):
        if len(prefix) == depth:
            yield list(members)


class _Paths:
    def __init__(self, calls: list[_Call]) -> None:
        self.calls = calls
        self.paths = [call.short for call in calls]
        self.block_ends: set[tuple[Path, str]] = set()  # a list, and a type that stands between its members
        self.after_last_block: list[tuple[int, Path]] = []

    def place_run(self, run: list[int], depth: int) -> None:
        """Give each operation of a run the hidden parts of the last anchor before it, or of the first one."""
        anchors = [at for at in run if self.calls[at].prefixes]
        if not anchors:
            return
        anchor = anchors[0]
        for at in run:
            call = self.calls[at]
            if call.prefixes:
                anchor, self.paths[at] = at, call.prefixes[-1]
                continue
            prefixes = self.calls[anchor].prefixes
            hidden = _hidden_module(prefixes, depth)
            if len(call.short) > depth:
                self.paths[at] = hidden + call.short[depth:]
            elif anchors[0] < at < anchors[-1]:
                # A residual addition of `blocks.1` is named as if its parent had made it.
                self.paths[at] = hidden
                self.block_ends.add((hidden[:-1], call.node.node_type))
            else:
                self.paths[at] = prefixes[depth]
                if at > anchor:
                    self.after_last_block.append((at, hidden))

    def finish_last_blocks(self) -> None:
        """After the last block, only what the other blocks end with too is still a part of it."""
        for at, hidden in self.after_last_block:
            if (hidden[:-1], self.calls[at].node.node_type) in self.block_ends:
                self.paths[at] = hidden


def restore_modules(graph: GraphDesc) -> None:
    if all(_short_path(node) is None for node in graph.nodes):
        return
    calls = _calls(graph)
    restored = _Paths(calls)
    for depth in range(max(len(call.short) for call in calls) + 1):
        for run in _runs(calls, depth):
            restored.place_run(run, depth)
    restored.finish_last_blocks()
    for call, path in zip(calls, restored.paths, strict=True):
        call.node.notes[notes.MODULE] = ".".join(path)


def _fx_module(constant: NodeDesc) -> Path | None:
    """torch.fx joins a parameter's path with underscores, so only the indices show where its parts end."""
    if constant.notes.get(notes.SOURCE_TYPE) != "get_attr":
        return None
    match = _FX_PARAMETER.fullmatch(constant.name)
    if match is None or match[1] == "compressed":
        return None
    return tuple(filter(None, re.split(r"_([0-9]+)(?=_|$)_?", match[1])))


def _list_member(path: Path) -> Path:
    for at, part in enumerate(path):
        if part.isdecimal():
            return path[: at + 1]
    return ()


def restore_fx_modules(graph: GraphDesc) -> None:
    """A torch.fx NNCF graph has flat names. An operation lies in what the parameters before and after it share."""
    modules: dict[str, Path] = {}
    for node in graph.nodes:
        if node.node_type == ops.CONST and (path := _fx_module(node)):
            modules[node.node_id] = path
    owners = _modules_of_consumers(graph, modules)
    if not owners:
        return
    calls = [node for node in graph.nodes if node.node_type not in ops.NOT_OPERATIONS]
    following: list[Path] = [()]
    for node in reversed(calls):
        following.append(owners.get(node.node_id, following[-1]))
    previous: Path = ()
    for node, coming in zip(calls, reversed(following), strict=False):
        previous = owners.get(node.node_id, previous)
        shared = common_path(previous, coming)
        if not _list_member(shared) and node.node_id not in owners:
            # Between two blocks, a residual addition ends the first. The rest is placed by its neighbours.
            shared = _list_member(previous)
            if node.node_type != "Add" or not shared:
                continue
        node.notes[notes.MODULE] = ".".join(shared)
