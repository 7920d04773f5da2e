"""Says once what repeats with another number."""

from __future__ import annotations

import re
from collections.abc import Iterable

_NUMBER = re.compile(r"([0-9]{1,18})")
_LISTED_RUNS = 4


def number_ranges(numbers: Iterable[int]) -> str:
    """Return ``0-3,7`` for 0, 1, 2, 3 and 7."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    if len(runs) > _LISTED_RUNS:
        return "*"
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def collapse(names: Iterable[str]) -> list[tuple[str, int]]:
    """Return each family of names as one, such as ``layers.{0-31}.mlp``, with the number of its members."""
    families: dict[tuple[str, ...], list[list[str]]] = {}
    for name in names:
        parts = _NUMBER.split(name)
        families.setdefault(tuple(parts[::2]), []).append(parts)
    collapsed = []
    for members in families.values():
        columns = [set(column) for column in zip(*members, strict=True)]
        text = "".join(
            next(iter(column)) if len(column) == 1 else f"{{{number_ranges(map(int, column))}}}" for column in columns
        )
        collapsed.append((text, len(members)))
    return collapsed
