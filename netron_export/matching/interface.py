"""What a program relies on besides the layers: the names of tensors, and the runtime's options."""

from __future__ import annotations

import re
from collections.abc import Iterator

from netron_export import ops
from netron_export.display.interface import tensor_names
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.topology import Topology
from netron_export.support.text import clipped, visible

# `Result_91`, which each conversion numbers anew. TensorFlow's look alike, but number a model's outputs for good.
_MADE_UP = re.compile(r"(?!Identity_|(?:Stateful)?PartitionedCall_)[A-Z][A-Za-z0-9]*_[0-9]+(?:[:.][0-9]+)?")
_RUNTIME_OPTIONS = "runtime_options/"
OPTIONS = "runtime options"


def stand_in(name: str) -> NodeDesc:
    """Return the node under which a report lists what is true of a whole model."""
    return NodeDesc("\0model", name, "Model")


def all_names(topology: Topology, at: int) -> list[str]:
    """Return the names that a program may use for an input or an output, the shortest first."""
    names = [clipped(visible(name)) for name in tensor_names(topology, at)]
    return sorted(names, key=lambda name: (len(name), name))


def names_of_ends(topology: Topology) -> dict[int, list[str]]:
    """Return those names of each input and output that outlast a conversion."""
    by_position = {}
    for at, node in enumerate(topology.nodes):
        if node.node_type in ops.ENDS:
            by_position[at] = [name for name in all_names(topology, at) if not _MADE_UP.fullmatch(name)]
    return by_position


def _runtime_options(graph: GraphDesc) -> dict[str, str]:
    options = {}
    for key, value in graph.recipe.items():
        if key.startswith(_RUNTIME_OPTIONS):
            options[key.removeprefix(_RUNTIME_OPTIONS)] = value
    return options


def differing_options(old: GraphDesc, new: GraphDesc) -> Iterator[tuple[str, str, str]]:
    mine, theirs = _runtime_options(old), _runtime_options(new)
    for key in sorted(mine.keys() | theirs.keys()):
        if mine.get(key) != theirs.get(key):
            yield key, mine.get(key, "none"), theirs.get(key, "none")
