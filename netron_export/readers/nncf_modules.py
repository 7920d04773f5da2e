"""Restores the module paths of PyTorch and torch.fx NNCF graphs, from the names of their parameters.

PyTorch's operation names leave out every ``ModuleList`` and index: ``mlp/0/linear/1`` runs in ``blocks.1.mlp.0``.
Only parameter names are whole. So each operation takes the missing parts from a parameter that is used
during the same call of its module. Nodes are in the order of execution, which makes a call one run of them.
"""

from __future__ import annotations

import re
from itertools import groupby

from netron_export.graph import notes, ops
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, common_path

_FX_PARAMETER = re.compile(r"(\w+?)_(?:weight|bias)(?:_updated_constant[0-9]+)?")


def _short_path(node: NodeDesc) -> Path | None:
    parts = node.name.split("/")
    if len(parts) < 3 or not parts[-1].isdecimal() or parts[-2] != node.notes.get(notes.SOURCE_TYPE, node.node_type):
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
    return prefixes[depth + 1][:-1] if depth + 2 < len(prefixes) else prefixes[-1]


def restore_modules(graph: GraphDesc) -> None:
    calls = [(node, short) for node in graph.nodes if (short := _short_path(node)) is not None]
    if not calls:
        return
    parameters = {
        node.node_id: tuple(node.name.split(".")[:-1])
        for node in graph.nodes
        if node.node_type == ops.CONST and not node.name.startswith("__nncf_hooks")
    }
    owners = {edge.to_node: parameters[edge.from_node] for edge in graph.edges if edge.from_node in parameters}
    anchors = [_align(short, owners[node.node_id]) if node.node_id in owners else None for node, short in calls]
    paths = [short for _, short in calls]
    between: set[tuple[Path, str]] = set()
    trailing: list[tuple[int, Path]] = []
    for depth in range(max(len(short) for _, short in calls) + 1):
        for prefix, members in groupby(range(len(calls)), lambda at: calls[at][1][:depth]):  # noqa: B023
            run = list(members)
            anchored = [at for at in run if anchors[at]]
            if len(prefix) < depth or not anchored:
                continue
            nearest = anchored[0]
            for at in run:
                nearest = at if anchors[at] else nearest
                prefixes, (node, short) = anchors[nearest] or [], calls[at]
                if at == nearest:
                    paths[at] = prefixes[-1]
                elif len(short) > depth:
                    paths[at] = _hidden_module(prefixes, depth) + short[depth:]
                else:
                    # A residual addition of `blocks.1` is named as if its parent had made it.
                    paths[at] = prefixes[depth]
                    if anchored[0] < at < anchored[-1]:
                        paths[at] = _hidden_module(prefixes, depth)
                        between.add((paths[at][:-1], node.node_type))
                    elif at > nearest:
                        trailing.append((at, _hidden_module(prefixes, depth)))
    # After the last block, only what the other blocks end with too is still a part of it.
    for at, hidden in trailing:
        if (hidden[:-1], calls[at][0].node_type) in between:
            paths[at] = hidden
    for (node, _), path in zip(calls, paths, strict=True):
        node.notes[notes.MODULE] = ".".join(path)


def _fx_module(constant: NodeDesc) -> Path | None:
    """torch.fx joins a parameter's path with underscores, so only the indices show where its parts end."""
    match = _FX_PARAMETER.fullmatch(constant.name)
    if match is None or constant.notes.get(notes.SOURCE_TYPE) != "get_attr" or match[1] == "compressed":
        return None
    return tuple(filter(None, re.split(r"_([0-9]+)(?=_|$)_?", match[1])))


def _list_member(path: Path) -> Path:
    return path[: next((at + 1 for at, part in enumerate(path) if part.isdecimal()), 0)]


def restore_fx_modules(graph: GraphDesc) -> None:
    """A torch.fx NNCF graph has flat names. An operation lies in what the parameters before and after it share."""
    modules = {node.node_id: path for node in graph.nodes if node.node_type == ops.CONST and (path := _fx_module(node))}
    owners = {edge.to_node: modules[edge.from_node] for edge in graph.edges if edge.from_node in modules}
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
