"""Compares paired layers, and lists what differs where it starts."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

from netron_export import ops
from netron_export.display import labels
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, PortDesc
from netron_export.graph.dtypes import shape_text, type_text, value_text
from netron_export.quantization.scheme import FLOAT
from netron_export.reports.diff.match import match
from netron_export.reports.diff.skeleton import Skeleton, Source, family, plain_type, stem

NONE = "none"

_PLACE_NOTES = notes.OUTER_INPUT, notes.OUTER_OUTPUT, notes.SLICING, notes.PURPOSE, notes.BACKEND, notes.PRECISION
_SCHEME_NOTES = notes.ACTIVATION_BITS, notes.SYMMETRIC
_TRACED_ORIGINS = 16


class Change(NamedTuple):
    what: str
    before: str
    after: str


def _origins(side: Skeleton, paired: Container[int]) -> dict[int, set[Source]]:
    """For each unpaired layer, return the outputs of paired ones that it stems from."""
    origins: dict[int, set[Source]] = {}
    for at in side.order:
        if at not in paired:
            found = {o for s in side.feeds[at].values() for o in ([s] if s[0] in paired else origins.get(s[0], ()))}
            origins[at] = set(sorted(found)[-_TRACED_ORIGINS:])
    return origins


def _same_status(old: NodeDesc, new: NodeDesc) -> bool:
    """Where it is not, the status stands for all that comes with it: types, scales, and an integer operator."""
    return old.notes.get(notes.STATUS) == new.notes.get(notes.STATUS)


def _differ(old: PortDesc, new: PortDesc) -> bool:
    return (old.precision != new.precision or old.shape != new.shape) and plain_type(old) != plain_type(new)


def _type_changes(label: str, old: PortDesc, new: PortDesc, with_precision: bool) -> Iterator[Change]:
    if with_precision and old.precision != new.precision:
        yield Change(f"{label} element type", old.precision, new.precision)
    if _differ(PortDesc("", "", old.shape), PortDesc("", "", new.shape)):
        yield Change(f"{label} shape", shape_text(old.shape), shape_text(new.shape))


def _paired_ports(old: NodeDesc, new: NodeDesc) -> Iterator[tuple[str, PortDesc | None, PortDesc | None]]:
    old_ports, new_ports = {p.port_id: p for p in old.inputs}, {p.port_id: p for p in new.inputs}
    for port_id in sorted(old_ports.keys() | new_ports.keys(), key=int):
        yield port_id, old_ports.get(port_id), new_ports.get(port_id)


def _constant_changes(old: NodeDesc, new: NodeDesc, was: PortDesc, now: PortDesc) -> Iterator[Change]:
    """Compare two constant inputs: by value where both have one, and else by type."""
    old_value, new_value = value_text(was), value_text(now)
    if old_value and new_value and old_value != new_value:
        yield Change(labels.value_key(new, now), old_value, new_value)
    elif _differ(was, now):
        yield from _type_changes(f"input {now.port_id}", was, now, _same_status(old, new))


def _steps_text(steps: tuple[str, ...] | None) -> str:
    return ", ".join(steps) if steps else FLOAT


class Comparison:
    """Two graphs, or two bodies. ``added`` and ``changed`` hold positions in the new one, ``removed`` in the old."""

    def __init__(self, old: GraphDesc, new: GraphDesc, is_body: bool = False) -> None:
        self.old, self.new, self.is_body = Skeleton(old), Skeleton(new), is_body
        self.forth = match(self.old, self.new)
        back = {after: before for before, after in self.forth.items()}
        self.removed = [at for at in self.old.order if at not in self.forth]
        self.added = [at for at in self.new.order if at not in back]
        self._old_origins, self._new_origins = _origins(self.old, self.forth), _origins(self.new, back)
        self.changed: dict[int, list[Change]] = {}
        self.following = 0  # layers whose outputs changed only because their inputs did
        self.bodies: dict[int, dict[str, Comparison]] = {}
        for after in self.new.order:
            if after in back:
                self._compare(back[after], after)

    def _compare(self, before: int, after: int) -> None:
        old, new = self.old.nodes[before], self.new.nodes[after]
        changes = [*self._own_changes(before, after), *self._input_changes(before, after)]
        if len(old.outputs) != len(new.outputs):
            changes.append(Change("outputs", str(len(old.outputs)), str(len(new.outputs))))
        elif any(map(_differ, old.outputs, new.outputs)):
            feeds = self.old.feeds[before]
            inherited = any(
                port in feeds and _differ(self.old.tensor(feeds[port]), self.new.tensor(source))
                for port, source in self.new.feeds[after].items()
            )
            if inherited and not changes:
                self.following += 1
            elif not inherited:
                for at, ports in enumerate(zip(old.outputs, new.outputs, strict=True)):
                    changes += _type_changes(f"output {at}" if at else "output", *ports, _same_status(old, new))
        if changes:
            self.changed[after] = changes
        if new.bodies:
            shared = [label for label in new.bodies if label in old.bodies]
            self.bodies[after] = {label: Comparison(old.bodies[label], new.bodies[label], True) for label in shared}

    def _own_changes(self, before: int, after: int) -> Iterator[Change]:
        old, new = self.old.nodes[before], self.new.nodes[after]
        if old.node_type != new.node_type:
            if _same_status(old, new) or family(old) != family(new):
                yield Change("type", old.node_type, new.node_type)
        elif new.node_type in (ops.INPUT, ops.FUNCTION) and not self.is_body and stem(old.name) != stem(new.name):
            yield Change("name", old.name, new.name)
        if old.notes != new.notes:
            yield from _note_changes(old, new)
        mine, theirs = self.old.attributes[before], self.new.attributes[after]
        # Another operation has other attributes as a matter of course.
        if mine != theirs and old.node_type == new.node_type:
            for key in sorted((mine.keys() | theirs.keys()) - {"metatype"}):
                if mine.get(key) != theirs.get(key):
                    yield Change(key, mine.get(key, NONE), theirs.get(key, NONE))
        if old.bodies.keys() != new.bodies.keys():
            yield Change("bodies", ", ".join(old.bodies) or NONE, ", ".join(new.bodies) or NONE)

    def _same_source(self, old: Source, new: Source) -> bool:
        """A layer that was inserted or removed between two others does not rewire them."""
        if old[0] in self.forth and new[0] not in self._new_origins:
            return (self.forth[old[0]], old[1]) == new
        olds, news = self._old_origins.get(old[0], {old}), self._new_origins.get(new[0], {new})
        return not (olds or news) or any((self.forth.get(at), output) in news for at, output in olds)

    def _input_changes(self, before: int, after: int) -> Iterator[Change]:
        old, new = self.old.nodes[before], self.new.nodes[after]
        old_feeds, new_feeds = self.old.feeds[before], self.new.feeds[after]
        # An integer operator has other operands as a matter of course.
        is_comparable = _same_status(old, new) or old.node_type == new.node_type
        for port_id, was, now in _paired_ports(old, new):
            old_source, new_source = old_feeds.get(port_id), new_feeds.get(port_id)
            if old_source and new_source and self._same_source(old_source, new_source):
                continue
            if was and now and not old_source and not new_source:
                yield from _constant_changes(old, new, was, now)
            elif is_comparable:
                texts = _feed_text(self.old, was, old_feeds), _feed_text(self.new, now, new_feeds)
                yield Change(f"input {port_id}", *texts)
        if _same_status(old, new):
            yield from self._quantizer_changes(before, after)

    def _quantizer_changes(self, before: int, after: int) -> Iterator[Change]:
        mine, theirs = self.old.quantizers.get(before, {}), self.new.quantizers.get(after, {})
        if mine == theirs:
            return
        ports = self.old.feeds[before].keys() & self.new.feeds[after].keys()
        pairs = {(_steps_text(mine.get(port)), _steps_text(theirs.get(port))) for port in ports}
        yield from (Change("input quantization", was, now) for was, now in sorted(pairs) if was != now)


def _note_changes(old: NodeDesc, new: NodeDesc) -> Iterator[Change]:
    keys = [notes.STATUS, *_PLACE_NOTES]
    # Only one side may know these: a file has no zero points to look at, and spells no operation twice.
    known = [key for key in (*_SCHEME_NOTES, notes.SOURCE_TYPE) if key in old.notes and key in new.notes]
    if _same_status(old, new) and old.node_type == new.node_type:
        keys += known
    for key in keys:
        if old.notes.get(key) != new.notes.get(key):
            yield Change(key, old.notes.get(key, NONE), new.notes.get(key, NONE))
    targets = [node.notes.get(notes.BACK_EDGE_TO, NONE) for node in (old, new)]
    if stem(targets[0]) != stem(targets[1]):
        yield Change(notes.BACK_EDGE_TO, *targets)


def _feed_text(side: Skeleton, port: PortDesc | None, feeds: dict[str, Source]) -> str:
    if port is None:
        return NONE
    if port.port_id not in feeds:
        return f"constant {type_text(port)}" if port.constant else "unconnected"
    producer, output = feeds[port.port_id]
    return side.nodes[producer].name + (f":{output}" if output else "")
