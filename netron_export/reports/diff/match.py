"""Pairs the layers of two graphs. A poor pairing can make a diff longer, but never hides a change.

Whatever lies before an edit has the same hash of its ancestors, and whatever lies after it the same hash of its
descendants. What remains is paired outwards from there, by ever looser likeness.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from netron_export import ops
from netron_export.graph import notes
from netron_export.reports.diff.skeleton import Skeleton, family

Keys = Sequence[Hashable]

_WIDE = 32  # looking past a layer with more edges, from each of its neighbours, would take quadratic time


def _forward(side: Skeleton, labels: Keys) -> list[int]:
    hashes = [0] * len(labels)
    for at in side.order:
        hashes[at] = hash((labels[at], *[(port, hashes[p], out) for port, (p, out) in sorted(side.feeds[at].items())]))
    return hashes


def _backward(side: Skeleton, labels: Keys) -> list[int]:
    hashes = [0] * len(labels)
    for at in reversed(side.order):
        hashes[at] = hash((labels[at], sum([hash((hashes[user], port, out)) for user, port, out in side.users[at]])))
    return hashes


class _Likeness:
    """The keys of one graph's nodes, from the strictest to the loosest."""

    def __init__(self, side: Skeleton, inputs: set[str], with_values: bool) -> None:
        nodes = side.nodes
        self.side = side
        self.types = [family(node) for node in nodes]
        # `input_1` and `input_2` are not one name with a counter.
        self.named = [
            (family(n), n.name if n.name in inputs else stem) for n, stem in zip(nodes, side.stems, strict=True)
        ]
        self.settings = [
            hash((
                node.node_type, frozenset(attributes.items()),
                node.notes.get(notes.OUTER_INPUT), node.notes.get(notes.OUTER_OUTPUT),
                *side.tensor_names.get(at, ())[:1],
                *[(tuple(port.shape), with_values and port.constant.value) for port in node.inputs if port.constant],
            ))
            for at, (node, attributes) in enumerate(zip(nodes, side.attributes, strict=True))
        ]  # fmt: skip
        self.described = list(zip(self.named, self.settings, strict=True))
        whole = [
            (
                described,
                node.notes.get(notes.STATUS),
                *side.quantizers.get(at, {}).values(),
                *[(p.precision, tuple(p.shape)) for p in node.outputs],
            )
            for at, (node, described) in enumerate(zip(nodes, self.described, strict=True))
        ]
        self.forward, self.backward = _forward(side, whole), _backward(side, whole)
        self.both = list(zip(self.forward, self.backward, strict=True))


class _Matcher:
    def __init__(self, old: _Likeness, new: _Likeness) -> None:
        self.old, self.new = old, new
        self.forth: dict[int, int] = {}
        self.back: dict[int, int] = {}
        self.pairs: list[tuple[int, int]] = []
        self.steps: list[tuple[Callable[[_Likeness], Keys], int]] = []
        self.done: list[int] = []

    @property
    def is_complete(self) -> bool:
        return len(self.pairs) >= min(len(self.old.side.order), len(self.new.side.order))

    def pair(self, old: int, new: int) -> None:
        if old not in self.forth and new not in self.back:
            self.forth[old], self.back[new] = new, old
            self.pairs.append((old, new))

    def _alike(
        self, old: Iterable[tuple[Hashable, int]], new: Iterable[tuple[Hashable, int]]
    ) -> Iterator[tuple[list[int], list[int]]]:
        groups: dict[Hashable, tuple[list[int], list[int]]] = {}
        for key, at in old:
            groups.setdefault(key, ([], []))[0].append(at)
        for key, at in new:
            if key in groups:
                groups[key][1].append(at)
        return (group for group in groups.values() if group[1])

    def _unpaired(self, keys: Callable[[_Likeness], Keys]) -> Iterator[tuple[list[int], list[int]]]:
        if self.is_complete:
            return iter(())
        old, new = keys(self.old), keys(self.new)
        return self._alike(
            [(old[at], at) for at in self.old.side.order if at not in self.forth],
            [(new[at], at) for at in self.new.side.order if at not in self.back],
        )

    def pair_unique(self, keys: Callable[[_Likeness], Keys]) -> None:
        for old, new in self._unpaired(keys):
            if len(old) == len(new) == 1:
                self.pair(old[0], new[0])

    def pair_twins(self, keys: Callable[[_Likeness], Keys]) -> None:
        """Among layers that nothing tells apart any choice is right, as long as their neighbours follow it."""
        for old, new in self._unpaired(keys):
            free = (at for at in new if at not in self.back)
            for at in old:
                if at not in self.forth and (twin := next(free, None)) is not None:
                    self.pair(at, twin)
                    self.spread()

    @staticmethod
    def _neighbours(
        side: Skeleton, taken: dict[int, int], at: int, keys: Keys, reach: int
    ) -> list[tuple[Hashable, int]]:
        before = [(port, p) for port, (p, _) in side.feeds[at].items() if p not in taken]
        after = [((port, out), user) for user, port, out in side.users[at] if user not in taken]
        if reach == 1:
            return [((link, keys[other]), other) for link, other in (*before, *after)]
        # Past one layer that the other graph may not have.
        upstream, downstream = {near for _, near in before}, {near for _, near in after}
        upstream |= {p for near in upstream if len(side.feeds[near]) <= _WIDE for p, _ in side.feeds[near].values()}
        downstream |= {user for near in downstream if len(side.users[near]) <= _WIDE for user, _, _ in side.users[near]}
        return [
            ((way, keys[o]), o)
            for way, others in enumerate((upstream, downstream))
            for o in sorted(others)
            if o not in taken
        ]

    def allow(self, keys: Callable[[_Likeness], Keys], reach: int = 1) -> None:
        """Add a looser way to pair the neighbours of a pair. It is tried only when the stricter ones are spent."""
        self.steps.append((keys, reach))
        self.done.append(0)

    def spread(self) -> None:
        while not self.is_complete:
            level = next((level for level, done in enumerate(self.done) if done < len(self.pairs)), None)
            if level is None:
                return
            (keys, reach), (old, new) = self.steps[level], self.pairs[self.done[level]]
            self.done[level] += 1
            if near := self._neighbours(self.old.side, self.forth, old, keys(self.old), reach):
                for olds, news in self._alike(
                    near, self._neighbours(self.new.side, self.back, new, keys(self.new), reach)
                ):
                    if len(olds) == len(news) == 1:
                        self.pair(olds[0], news[0])

    def prefer_names(self) -> None:
        """Of two equal layers in a row either may be called the new one. Keep the pair that has one name."""
        for mine, other, paired, back in (
            (self.new, self.old, self.back, self.forth),
            (self.old, self.new, self.forth, self.back),
        ):
            side = mine.side
            for at in side.order:
                if at in paired or len(side.feeds[at]) != 1:
                    continue
                for near in (*[user for user, _, _ in side.users[at]], *[p for p, _ in side.feeds[at].values()]):
                    is_twin = (
                        near in paired and len(side.feeds[near]) == 1 and mine.described[near] == mine.described[at]
                    )
                    if is_twin and other.side.nodes[paired[near]].name == side.nodes[at].name != side.nodes[near].name:
                        paired[at] = paired.pop(near)
                        back[paired[at]] = at
                        break


def match(old: Skeleton, new: Skeleton) -> dict[int, int]:
    """Return, for each layer of ``old`` that ``new`` still has, its position there."""
    sides = old, new
    names = [
        {n.name for n in side.nodes if n.node_type == ops.INPUT and not re.fullmatch(r"(Parameter_)?\d+", n.name)}
        for side in sides
    ]
    # Without its .bin, an IR has no values.
    with_values = all(
        any(p.constant and p.constant.value for node in side.nodes for p in node.inputs) for side in sides
    )
    matcher = _Matcher(*(_Likeness(side, names[0] & names[1], with_values) for side in sides))
    matcher.pair_unique(lambda keys: keys.both)
    matcher.allow(lambda keys: keys.both)
    matcher.spread()
    matcher.pair_twins(lambda keys: keys.both)
    matcher.pair_unique(lambda keys: keys.forward)
    matcher.pair_unique(lambda keys: keys.backward)
    # Without shapes and types, which follow an edit; then without names, which an inserted layer may shift.
    matcher.pair_unique(lambda keys: _backward(keys.side, keys.described))
    matcher.pair_unique(lambda keys: _backward(keys.side, keys.settings))
    matcher.allow(lambda keys: keys.forward)
    matcher.allow(lambda keys: keys.backward)
    matcher.allow(lambda keys: keys.described)
    matcher.spread()
    matcher.pair_unique(lambda keys: keys.described)
    matcher.allow(lambda keys: keys.settings)
    matcher.allow(lambda keys: keys.described, reach=2)
    matcher.allow(lambda keys: keys.named)
    matcher.spread()
    matcher.pair_unique(lambda keys: keys.named)
    matcher.allow(lambda keys: keys.types)
    matcher.spread()
    matcher.pair_twins(lambda keys: keys.forward)
    matcher.pair_twins(lambda keys: keys.backward)
    matcher.pair_twins(lambda keys: keys.described)
    # One operation in the place of another, but an input only in the place of an input.
    roles = {
        id(side): [node.node_type in ops.NOT_OPERATIONS and node.node_type for node in side.nodes] for side in sides
    }
    matcher.allow(lambda keys: roles[id(keys.side)])
    matcher.spread()
    matcher.prefer_names()
    return matcher.forth
