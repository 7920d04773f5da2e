"""What a program relies on besides the layers: the names of tensors, and the runtime's options."""

from __future__ import annotations

import re
from collections.abc import Iterator

from netron_export import ops
from netron_export.display.interface import tensor_names
from netron_export.display.text import clipped, visible
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.topology import Topology

_MADE_UP = re.compile(r"[A-Z][A-Za-z0-9]*_[0-9]+(?:[:.][0-9]+)?")  # `Result_91`, which each conversion numbers anew
_RUNTIME_OPTIONS = "runtime_options/"
OPTIONS = "runtime options"


def stand_in(name: str) -> NodeDesc:
    """Return the node under which a report lists what is true of a whole model."""
    return NodeDesc("\0model", name, "Model")


def names_of_ends(topology: Topology) -> dict[int, list[str]]:
    """Return the names that a program may use for each input and output, the shortest first."""
    ends = [at for at, node in enumerate(topology.nodes) if node.node_type in ops.ENDS]
    given = {at: [clipped(visible(name)) for name in tensor_names(topology, at)] for at in ends}
    return {
        at: sorted((name for name in names if not _MADE_UP.fullmatch(name)), key=lambda name: (len(name), name))
        for at, names in given.items()
    }


def _runtime_options(graph: GraphDesc) -> dict[str, str]:
    return {
        key.removeprefix(_RUNTIME_OPTIONS): value
        for key, value in graph.recipe.items()
        if key.startswith(_RUNTIME_OPTIONS)
    }


def differing_options(old: GraphDesc, new: GraphDesc) -> Iterator[tuple[str, str, str]]:
    mine, theirs = _runtime_options(old), _runtime_options(new)
    for key in sorted(mine.keys() | theirs.keys()):
        if mine.get(key) != theirs.get(key):
            yield key, mine.get(key, "none"), theirs.get(key, "none")
