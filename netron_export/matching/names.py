"""Names that count only where both models use the very same ones.

A counter in a name may be chance, and a weight may be renamed. But where two models have the same set of names, nothing
was numbered anew, and a name that stands elsewhere has changed places.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from netron_export import ops
from netron_export.matching.interface import all_names
from netron_export.matching.skeleton import STATE_ID, Skeleton, stem, weights_of

WEIGHT = "weight"
Names = Mapping[int, list[str]]


def _of_ends(side: Skeleton, node_type: str) -> Names:
    return {at: all_names(side.topology, at) for at in side.tensor_names if side.nodes[at].node_type == node_type}


def _of_states(side: Skeleton) -> Names:
    return {at: [node.attrs[STATE_ID]] for at, node in enumerate(side.nodes) if STATE_ID in node.attrs}


def _of_weights(side: Skeleton) -> Names:
    names: dict[int, list[str]] = {}
    for at, node in enumerate(side.nodes):
        for weight in weights_of(node):
            names.setdefault(at, []).append(stem(weight.name))
    return names


def _if_the_same(sides: Iterable[Skeleton], names_of: Callable[[Skeleton], Names]) -> list[tuple[Skeleton, Names]]:
    named = [(side, names_of(side)) for side in sides]
    first, second = (sorted(names.values()) for _, names in named)
    return named if first == second else []


def count_shared_names(*sides: Skeleton) -> None:
    """Add these names to what the two skeletons compare."""
    for side, names in _if_the_same(sides, lambda side: _of_ends(side, ops.OUTPUT)):
        side.tensor_names.update(names)
    for key, names_of in (STATE_ID, _of_states), (WEIGHT, _of_weights):
        for side, names in _if_the_same(sides, names_of):
            for at, own in names.items():
                side.attributes[at] = side.attributes[at] | {key: ", ".join(own)}
