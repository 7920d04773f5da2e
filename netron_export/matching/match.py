"""Pairs the layers of two graphs. A poor pairing can make a diff longer, but never hides a change.

Whatever lies before an edit has the same hash of its ancestors, and whatever lies after it the same hash of its
descendants. What remains is paired outwards from there, by ever looser likeness.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.matching.skeleton import Skeleton, family
from netron_export.ops import inserted

Keys = Sequence[Hashable]

_WIDE = 32  # looking past a layer with more edges, from each of its neighbours, would take quadratic time


def _forward(side: Skeleton, labels: Keys) -> list[int]:
    hashes = [0] * len(labels)
    for at in side.order:
        key: list[Hashable] = [labels[at]]
        for port, (producer, output) in sorted(side.feeds[at].items()):
            key.append((port, hashes[producer], output))
        hashes[at] = hash(tuple(key))
    return hashes


def _backward(side: Skeleton, labels: Keys) -> list[int]:
    hashes = [0] * len(labels)
    for at in reversed(side.order):
        of_users = 0  # a sum, since their order means nothing
        for user, port, output in side.users[at]:
            of_users += hash((hashes[user], port, output))
        hashes[at] = hash((labels[at], of_users))
    return hashes


class _Likeness(NamedTuple):
    """The keys of one graph's nodes, from the strictest to the loosest."""

    side: Skeleton
    both: Keys
    forward: Keys
    backward: Keys
    described: Keys
    settings: Keys
    named: Keys
    types: Keys


def _settings_hash(side: Skeleton, at: int, with_values: bool) -> int:
    node = side.nodes[at]
    key: list[Hashable] = [node.node_type, frozenset(side.attributes[at].items())]
    key += node.notes.get(notes.OUTER_INPUT), node.notes.get(notes.OUTER_OUTPUT)
    key += side.tensor_names.get(at, ())[:1]
    for port in node.inputs:
        if port.constant:
            key.append((tuple(port.shape), with_values and port.constant.value))
    return hash(tuple(key))


def _likeness(side: Skeleton, inputs: set[str], with_values: bool) -> _Likeness:
    types, named, settings, described, whole = [], [], [], [], []
    for at, node in enumerate(side.nodes):
        types.append(family(node))
        # `input_1` and `input_2` are not one name with a counter.
        name = node.name if node.name in inputs else side.stems[at]
        named.append((types[at], name))
        settings.append(_settings_hash(side, at, with_values))
        described.append((named[at], settings[at]))
        outputs = [(port.precision, tuple(port.shape)) for port in node.outputs]
        whole.append((described[at], node.notes.get(notes.STATUS), *side.quantizers.get(at, {}).values(), *outputs))
    forward, backward = _forward(side, whole), _backward(side, whole)
    both = list(zip(forward, backward, strict=True))
    return _Likeness(side, both, forward, backward, described, settings, named, types)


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

    def pair_equals(self, keys: Callable[[_Likeness], Keys]) -> None:
        """Among layers that nothing tells apart any choice is right, as long as their neighbours follow it."""
        for old, new in self._unpaired(keys):
            free = (at for at in new if at not in self.back)
            for at in old:
                if at not in self.forth and (equal := next(free, None)) is not None:
                    self.pair(at, equal)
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
        for near in list(upstream):
            if len(side.feeds[near]) <= _WIDE:
                upstream.update(producer for producer, _ in side.feeds[near].values())
        for near in list(downstream):
            if len(side.users[near]) <= _WIDE:
                downstream.update(user for user, _, _ in side.users[near])
        neighbours: list[tuple[Hashable, int]] = []
        for way, others in enumerate((upstream, downstream)):
            for other in sorted(others):
                if other not in taken:
                    neighbours.append(((way, keys[other]), other))
        return neighbours

    def allow(self, keys: Callable[[_Likeness], Keys], reach: int = 1) -> None:
        """Add a looser way to pair the neighbours of a pair. It is tried only when the stricter ones are spent."""
        self.steps.append((keys, reach))
        self.done.append(0)

    def _strictest_pending(self) -> int | None:
        for level, done in enumerate(self.done):
            if done < len(self.pairs):
                return level
        return None

    def spread(self) -> None:
        while not self.is_complete:
            level = self._strictest_pending()
            if level is None:
                return
            keys, reach = self.steps[level]
            old, new = self.pairs[self.done[level]]
            self.done[level] += 1
            near_old = self._neighbours(self.old.side, self.forth, old, keys(self.old), reach)
            if not near_old:
                continue
            near_new = self._neighbours(self.new.side, self.back, new, keys(self.new), reach)
            for olds, news in self._alike(near_old, near_new):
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
                users = [user for user, _, _ in side.users[at]]
                [(producer, _)] = side.feeds[at].values()
                for near in (*users, producer):
                    if near not in paired or len(side.feeds[near]) != 1 or mine.described[near] != mine.described[at]:
                        continue
                    if other.side.nodes[paired[near]].name == side.nodes[at].name != side.nodes[near].name:
                        paired[at] = paired.pop(near)
                        back[paired[at]] = at
                        break


def _input_names(side: Skeleton) -> set[str]:
    """Return those that are more than a counter."""
    names = set()
    for node in side.nodes:
        if node.node_type == ops.INPUT and not re.fullmatch(r"(Parameter_)?\d+", node.name):
            names.add(node.name)
    return names


def _has_values(side: Skeleton) -> bool:
    """Without its .bin, an IR has none."""
    for node in side.nodes:
        for port in node.inputs:
            if port.constant and port.constant.value:
                return True
    return False


def _role(node: NodeDesc) -> Hashable:
    """Return what two nodes must share for one to stand in the other's place. A compiler adds kernels anywhere."""
    if notes.KERNEL in node.notes:
        return bool(ops.op_of(node).weights) or family(node)
    return node.node_type in ops.NOT_OPERATIONS and node.node_type


def _layers_run(side: Skeleton) -> Keys:
    """Return for each kernel the layer that it runs. Any other node gets a key that pairs with nothing."""
    keys: list[Hashable] = []
    for node in side.nodes:
        layer = node.notes.get(notes.FUSED, "").partition(",")[0]
        keys.append((inserted.float_name(layer), _role(node)) if layer else object())
    return keys


def match(old: Skeleton, new: Skeleton) -> dict[int, int]:
    """Return, for each layer of ``old`` that ``new`` still has, its position there."""
    inputs = _input_names(old) & _input_names(new)
    with_values = _has_values(old) and _has_values(new)
    matcher = _Matcher(_likeness(old, inputs, with_values), _likeness(new, inputs, with_values))
    matcher.pair_unique(lambda keys: keys.both)
    matcher.allow(lambda keys: keys.both)
    matcher.spread()
    matcher.pair_equals(lambda keys: keys.both)
    matcher.pair_unique(lambda keys: keys.forward)
    matcher.pair_unique(lambda keys: keys.backward)
    if any(notes.FUSED in node.notes for node in new.nodes):
        matcher.pair_unique(lambda keys: _layers_run(keys.side))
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
    matcher.pair_equals(lambda keys: keys.forward)
    matcher.pair_equals(lambda keys: keys.backward)
    matcher.pair_equals(lambda keys: keys.described)
    # One operation in the place of another, but an input only in the place of an input.
    roles = {id(side): list(map(_role, side.nodes)) for side in (old, new)}
    matcher.allow(lambda keys: roles[id(keys.side)])
    matcher.spread()
    matcher.prefer_names()
    return matcher.forth
