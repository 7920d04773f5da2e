"""Compares paired layers, and lists what differs where it starts."""

from __future__ import annotations

from collections.abc import Container, Iterator

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, PortDesc
from netron_export.graph.dtypes import type_text
from netron_export.graph.file_format import is_from_format_1
from netron_export.quantization.scheme import FLOAT, has_weights
from netron_export.reports.diff import schemes
from netron_export.reports.diff.interface import differing_options
from netron_export.reports.diff.match import match
from netron_export.reports.diff.pair import Change, Pair
from netron_export.reports.diff.schemes import NONE
from netron_export.reports.diff.skeleton import Skeleton, Source, Steps, family, stem

_TRACED_ORIGINS = 16
INPUT_QUANTIZATION = "input quantization"
OF_STATUS = frozenset({notes.STATUS, notes.ACTIVATION_BITS, *schemes.PARTS})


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


def _feed_text(side: Skeleton, port: PortDesc | None, source: Source | None) -> str:
    if port is None:
        return NONE
    if source is None:
        return f"constant {type_text(port)}" if port.constant else "unconnected"
    producer, output = source
    return side.nodes[producer].name + (f":{output}" if output else "")


def _whole_layers(graph: GraphDesc) -> set[str]:
    return {node.name for node in graph.nodes if node.node_type == "FullyConnected"}


class Comparison:
    """Two graphs, or two bodies. ``added`` and ``changed`` hold positions in the new one, ``removed`` in the old."""

    def __init__(self, old: GraphDesc, new: GraphDesc, outer: Comparison | None = None) -> None:
        self.is_body = outer is not None
        self.is_older: bool = outer.is_older if outer else is_from_format_1(old) or is_from_format_1(new)
        self.old = Skeleton(old, not self.is_older, _whole_layers(new))
        self.new = Skeleton(new, not self.is_older, _whole_layers(old))
        self.forth = match(self.old, self.new)
        back = {after: before for before, after in self.forth.items()}
        self.removed = [at for at in self.old.order if at not in self.forth]
        self.added = [at for at in self.new.order if at not in back]
        self._old_origins, self._new_origins = _origins(self.old, self.forth), _origins(self.new, back)
        self.changed: dict[int, list[Change]] = {}
        self.following = 0  # layers whose outputs changed only because their inputs did
        self.bodies: dict[int, dict[str, Comparison]] = {}
        self.options = [] if self.is_older else [Change(*option) for option in differing_options(old, new)]
        self._requantized: set[int] = set()  # layers whose change of status explains the quantizers after them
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
        moves_on = ops.op_of(new).only_moves and any(p in self._requantized for p, _ in self.new.feeds[after].values())
        if moves_on or not pair.has_same_status:
            self._requantized.add(after)
        if new.bodies:
            shared = [label for label in new.bodies if label in old.bodies]
            self.bodies[after] = {label: Comparison(old.bodies[label], new.bodies[label], self) for label in shared}

    def _name_changes(self, before: int, after: int) -> Iterator[Change]:
        old, new = self.old.nodes[before], self.new.nodes[after]
        is_called_by_name = old.node_type == new.node_type in (ops.INPUT, ops.FUNCTION) and not self.is_body
        if is_called_by_name and stem(old.name) != stem(new.name):
            yield Change("name", old.name, new.name)
        elif after in self.new.tensor_names and not self.is_body:
            yield from self._tensor_name_changes(before, after)

    def _tensor_name_changes(self, before: int, after: int) -> Iterator[Change]:
        """OpenVINO gives a tensor without a name that of its layer. The first release kept only the shortest name."""
        was, now = self.old.tensor_names.get(before, []), self.new.tensor_names[after]
        if self.is_older and (not (was and now) or set(was) & set(now)):
            return
        if was != now and (was or [self.old.nodes[before].name]) != (now or [self.new.nodes[after].name]):
            yield Change("tensor name", ", ".join(was) or NONE, ", ".join(now) or NONE)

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
        is_same_operation = family(pair.old) == family(pair.new)
        for operand, was, now in pair.ports():
            old, new = self.old.feeds[before].get(operand), self.new.feeds[after].get(operand)
            port_id = next(port.port_id for port in (now, was) if port)
            if not old and not new:
                yield from pair.constant_changes(port_id, was, now)
            elif old and new and self._same_source(old, new):
                continue
            elif pair.has_same_operands or (old and new and is_same_operation):
                yield Change(f"input {port_id}", _feed_text(self.old, was, old), _feed_text(self.new, now, new))
        if pair.has_same_status:
            yield from self._quantizer_changes(before, after)

    def _quantizer_changes(self, before: int, after: int) -> Iterator[Change]:
        mine, theirs = self.old.quantizers.get(before, {}), self.new.quantizers.get(after, {})
        if mine == theirs:
            return
        feeds = self.new.feeds[after]
        ports = [
            port for port in self.old.feeds[before].keys() & feeds.keys() if feeds[port][0] not in self._requantized
        ]
        pairs = {(_steps_text(mine.get(port)), _steps_text(theirs.get(port))) for port in ports}
        yield from (Change(INPUT_QUANTIZATION, was, now) for was, now in sorted(pairs) if was != now)

    def keep_only_quantization(self) -> None:
        """A layer with weights that comes or goes takes its status with it, so it stays."""
        wanted = OF_STATUS | {INPUT_QUANTIZATION}
        changes = {at: [change for change in found if change.what in wanted] for at, found in self.changed.items()}
        self.changed = {at: found for at, found in changes.items() if found}
        self.added = [at for at in self.added if has_weights(self.new.nodes[at])]
        self.removed = [at for at in self.removed if has_weights(self.old.nodes[at])]
        self.following, self.options = 0, []
        for bodies in self.bodies.values():
            for body in bodies.values():
                body.keep_only_quantization()
