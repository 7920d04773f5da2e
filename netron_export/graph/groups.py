"""The name of a group, which knows what kind of group it is."""

from __future__ import annotations

from enum import Enum


class Kind(Enum):
    MODULE = "module"
    BLOCK = "block"  # found in the wiring, by repetition or by its one entry and exit
    RANGE = "range"  # of numbered modules or blocks; it only keeps a level small
    PLUMBING = "plumbing"
    CLUSTER = "cluster"
    PARTITION = "partition"
    OWN = "own"  # made by the user


class Group(str):
    """One part of a node's ``group`` path. To users' code it is plain text."""

    kind: Kind

    def __new__(cls, name: str, kind: Kind = Kind.OWN) -> Group:
        group = super().__new__(cls, name)
        group.kind = kind
        return group


def kind_of(name: str) -> Kind:
    return name.kind if isinstance(name, Group) else Kind.OWN


def renamed(group: str, name: str) -> Group:
    return Group(name, kind_of(group))


def range_group(stem: str, first: int, last: int) -> Group:
    return Group(f"{stem}[{first}-{last}]", Kind.RANGE)
