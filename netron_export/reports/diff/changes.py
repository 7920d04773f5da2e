"""Compares paired layers, and lists what differs where it starts."""

from __future__ import annotations

from collections.abc import Container, Iterator

from netron_export import ops
from netron_export.graph.desc import GraphDesc, PortDesc
from netron_export.graph.dtypes import type_text
from netron_export.graph.file_format import is_from_format_1
from netron_export.quantization.scheme import FLOAT
from netron_export.reports.diff.match import match
from netron_export.reports.diff.pair import NONE, Change, Pair
from netron_export.reports.diff.skeleton import Skeleton, Source, Steps, stem

_TRACED_ORIGINS = 16


def _origins(side: Skeleton, paired: Container[int]) -> dict[int, set[Source]]:
    """For each unpaired layer, return the outputs of paired ones that it stems from."""
    # What is not compared at all, such as the call that chooses a dynamic scale, stems from nothing.
    origins: dict[int, set[Source]] = {at: set() for at in set(range(len(side.nodes))).difference(side.order)}
    for at in side.order:
        if at not in paired:
            found = {o for s in side.feeds[at].values() for o in ([s] if s[0] in paired else origins.get(s[0], ()))}
            origins[at] = set(sorted(found)[-_TRACED_ORIGINS:])
    return origins


def _steps_text(steps: Steps | None) -> str:
    return ", ".join(steps) if steps else FLOAT


def _feed_text(side: Skeleton, port: PortDesc | None, feeds: dict[str, Source]) -> str:
    if port is None:
        return NONE
    if port.port_id not in feeds:
        return f"constant {type_text(port)}" if port.constant else "unconnected"
    producer, output = feeds[port.port_id]
    return side.nodes[producer].name + (f":{output}" if output else "")


class Comparison:
    """Two graphs, or two bodies. ``added`` and ``changed`` hold positions in the new one, ``removed`` in the old."""

    def __init__(self, old: GraphDesc, new: GraphDesc, outer: Comparison | None = None) -> None:
        self.is_body = outer is not None
        self.is_older: bool = outer.is_older if outer else is_from_format_1(old) or is_from_format_1(new)
        self.old, self.new = Skeleton(old, not self.is_older), Skeleton(new, not self.is_older)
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
        pair = Pair(old, new, self.is_older)
        changes = [
            *pair.own_changes(self.old.attributes[before], self.new.attributes[after]),
            *self._name_changes(before, after),
            *self._input_changes(pair, before, after),
        ]
        changes += self._output_changes(pair, before, after, bool(changes))
        if changes:
            self.changed[after] = changes
        if new.bodies:
            shared = [label for label in new.bodies if label in old.bodies]
            self.bodies[after] = {label: Comparison(old.bodies[label], new.bodies[label], self) for label in shared}

    def _name_changes(self, before: int, after: int) -> Iterator[Change]:
        old, new = self.old.nodes[before], self.new.nodes[after]
        is_called_by_name = old.node_type == new.node_type in (ops.INPUT, ops.FUNCTION) and not self.is_body
        if is_called_by_name and stem(old.name) != stem(new.name):
            yield Change("name", old.name, new.name)

    def _output_changes(self, pair: Pair, before: int, after: int, has_others: bool) -> Iterator[Change]:
        if len(pair.old.outputs) != len(pair.new.outputs):
            yield Change("outputs", str(len(pair.old.outputs)), str(len(pair.new.outputs)))
        elif any(map(pair.differ, pair.old.outputs, pair.new.outputs)):
            if not self._inherits_types(pair, before, after):
                yield from pair.output_type_changes()
            elif not has_others:
                self.following += 1

    def _inherits_types(self, pair: Pair, before: int, after: int) -> bool:
        feeds = self.old.feeds[before]
        return any(
            port in feeds and Pair.differ_at_all(self.old.tensor(feeds[port]), self.new.tensor(source))
            for port, source in self.new.feeds[after].items()
        )

    def _same_source(self, old: Source, new: Source) -> bool:
        """A layer that was inserted or removed between two others does not rewire them."""
        if old[0] in self.forth and new[0] not in self._new_origins:
            return (self.forth[old[0]], old[1]) == new
        olds, news = self._old_origins.get(old[0], {old}), self._new_origins.get(new[0], {new})
        return not (olds or news) or any((self.forth.get(at), output) in news for at, output in olds)

    def _input_changes(self, pair: Pair, before: int, after: int) -> Iterator[Change]:
        old_feeds, new_feeds = self.old.feeds[before], self.new.feeds[after]
        for port_id, was, now in pair.ports():
            old_source, new_source = (
                old_feeds.get(was.port_id) if was else None,
                new_feeds.get(now.port_id) if now else None,
            )
            if old_source and new_source and self._same_source(old_source, new_source):
                continue
            if not old_source and not new_source:
                yield from pair.constant_changes(port_id, was, now)
            elif pair.has_same_operands:
                yield Change(
                    f"input {port_id}", _feed_text(self.old, was, old_feeds), _feed_text(self.new, now, new_feeds)
                )
        if pair.has_same_status:
            yield from self._quantizer_changes(before, after)

    def _quantizer_changes(self, before: int, after: int) -> Iterator[Change]:
        mine, theirs = self.old.quantizers.get(before, {}), self.new.quantizers.get(after, {})
        if mine == theirs:
            return
        ports = self.old.feeds[before].keys() & self.new.feeds[after].keys()
        pairs = {(_steps_text(mine.get(port)), _steps_text(theirs.get(port))) for port in ports}
        yield from (Change("input quantization", was, now) for was, now in sorted(pairs) if was != now)
