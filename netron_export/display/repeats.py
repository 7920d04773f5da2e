"""Says once what repeats with another number."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from netron_export.support.text import clipped, times

_LISTED, _LONGEST_NAME = 25, 400
_NUMBER = re.compile(r"([0-9]{1,18})")
_MOST_NUMBERS = 32  # in one name

_Parts = list[str]
"""A name, split into the texts between its numbers and those numbers."""


def number_ranges(numbers: Iterable[int]) -> str:
    """Return ``0-3,7`` for 0, 1, 2, 3 and 7."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def _columns(members: list[_Parts]) -> list[set[str]]:
    return [set(column) for column in zip(*members, strict=True)]


def _exact_families(members: list[_Parts]) -> list[list[_Parts]]:
    """Split a family until each part has every combination of its numbers, so that its name means no other."""
    columns = _columns(members)
    if math.prod(map(len, columns)) == len(set(map(tuple, members))):
        return [members]
    first = next(at for at, column in enumerate(columns) if len(column) > 1)
    by_number: dict[str, list[_Parts]] = {}
    for parts in members:
        by_number.setdefault(parts[first], []).append(parts)
    by_rest: dict[frozenset[tuple[str, ...]], list[_Parts]] = {}
    for same_number in by_number.values():
        for family in _exact_families(same_number):
            by_rest.setdefault(frozenset(tuple(parts[first + 1 :]) for parts in family), []).extend(family)
    return list(by_rest.values())


def _family_name(members: list[_Parts]) -> str:
    name = ""
    for column in _columns(members):
        if len(column) == 1:
            name += column.pop()
        else:
            name += "{" + number_ranges(map(int, column)) + "}"
    return name


def collapse(names: Iterable[str], exact: bool = True) -> list[tuple[str, int]]:
    """Return each family of names as one, such as ``layers.{0-31}.mlp``, with the number of its members.

    Without ``exact``, a name with several ranges may also stand for combinations that do not occur.
    """
    families: dict[tuple[str, ...], list[_Parts]] = {}
    for name in names:
        parts = _NUMBER.split(name, _MOST_NUMBERS)
        families.setdefault(tuple(parts[::2]), []).append(parts)
    collapsed = []
    for family in families.values():
        parts_of_family = _exact_families(family) if exact else [family]
        for members in parts_of_family:
            collapsed.append((_family_name(members), len(members)))
    return collapsed


def name_rows(named: Iterable[tuple[str, str]]) -> list[list[str]]:
    """Return rows of a name and a fact. Among many, those that differ only in numbers are one row."""
    pairs = list(named)
    if len(pairs) <= _LISTED:
        return [list(pair) for pair in pairs]
    by_fact: dict[str, list[str]] = {}
    for name, fact in pairs:
        by_fact.setdefault(fact, []).append(name)
    rows = []
    for fact, names in by_fact.items():
        for name, count in collapse(names):
            rows.append([clipped(name, _LONGEST_NAME), times(fact, count)])
    if len(rows) > _LISTED:
        rows[_LISTED:] = [[f"and {len(rows) - _LISTED} more; the JSON has all", ""]]
    return rows
