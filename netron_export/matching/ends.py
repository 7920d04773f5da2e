"""Pairs the inputs, or the outputs, of two models."""

from __future__ import annotations

from collections.abc import Collection, Sequence


def pair_names(first: Sequence[Collection[str]], second: Sequence[Collection[str]]) -> dict[int, int]:
    """Return the places that belong together, in the order of the first: by name, and the rest by their order."""
    pairs, free = {}, dict(enumerate(map(set, second)))
    for at, names in enumerate(first):
        if (same := next((other for other in free if free[other].intersection(names)), None)) is not None:
            pairs[at] = same
            del free[same]
    pairs |= zip([at for at in range(len(first)) if at not in pairs], free, strict=False)
    return dict(sorted(pairs.items()))
