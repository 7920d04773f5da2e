"""What differs between two paired layers themselves: type, status, attributes and constants."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from netron_export.display import labels
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, NodeDesc, PortDesc
from netron_export.graph.dtypes import UNKNOWN, elements, shape_text, type_text, value_text
from netron_export.quantization.scheme import FLOAT, Status, has_weights
from netron_export.reports.diff import older, schemes
from netron_export.reports.diff.schemes import NONE
from netron_export.reports.diff.skeleton import family, operand_ids, plain_type, stem

_PLACE_NOTES = notes.OUTER_INPUT, notes.OUTER_OUTPUT, notes.SLICING, notes.PURPOSE, notes.BACKEND, notes.PRECISION


class Change(NamedTuple):
    what: str
    before: str
    after: str


def _status_text(status: Status | None, other: Status | None) -> str:
    """An operation without weights has no status while it is in float."""
    if status is None:
        return FLOAT if other is None or other.weights is None else NONE
    return status.text


def _is_foreign(node: NodeDesc) -> bool:
    """PyTorch and TVM spell their operators in small letters."""
    return node.notes.get(notes.SOURCE_TYPE, node.node_type)[:1].islower()


def _is_vague(port: PortDesc) -> bool:
    return port.precision == UNKNOWN or port.shape == UNRANKED or all(dim == -1 for dim in port.shape or [0])


def _constant_text(port: PortDesc | None) -> str:
    if port is None:
        return NONE
    return f"constant {type_text(port)}" if port.constant else "unconnected"


def _ports_by_operand(node: NodeDesc) -> dict[str, PortDesc]:
    renumbered = operand_ids(node)
    return {renumbered.get(port.port_id, port.port_id): port for port in node.inputs}


class Pair:
    """With ``is_older``, one side comes from a file of format version 1."""

    __slots__ = ("has_same_status", "is_older", "new", "old", "statuses")

    def __init__(self, old: NodeDesc, new: NodeDesc, is_older: bool) -> None:
        self.old, self.new, self.is_older = old, new, is_older
        self.statuses = (
            (older.recorded_part(old, new), older.recorded_part(new, old)) if is_older else (old.status, new.status)
        )
        was, now = self.statuses
        # Where it is not the same, the status stands for all that comes with it: types, scales, an integer operator.
        self.has_same_status = was == now or _status_text(was, now) == _status_text(now, was)

    @property
    def has_same_operands(self) -> bool:
        """An integer operator has other operands as a matter of course."""
        return self.has_same_status or self.old.node_type == self.new.node_type

    @staticmethod
    def differ_at_all(old: PortDesc, new: PortDesc) -> bool:
        return (old.precision != new.precision or old.shape != new.shape) and plain_type(old) != plain_type(new)

    def differ(self, old: PortDesc, new: PortDesc) -> bool:
        """The first release could infer fewer types."""
        return self.differ_at_all(old, new) and not (self.is_older and (_is_vague(old) or _is_vague(new)))

    def own_changes(self, mine: dict[str, str], theirs: dict[str, str]) -> Iterator[Change]:
        """``mine`` and ``theirs`` are the attributes, in their plain spelling."""
        old, new = self.old, self.new
        if old.node_type != new.node_type and (self.has_same_status or family(old) != family(new)):
            yield Change("type", old.node_type, new.node_type)
        if old.notes != new.notes:
            yield from self._status_changes()
            yield from self._note_changes()
        # Another operation has other attributes as a matter of course.
        if mine != theirs and old.node_type == new.node_type:
            yield from self._attribute_changes(mine, theirs)
        if old.bodies.keys() != new.bodies.keys():
            yield Change("bodies", ", ".join(old.bodies) or NONE, ", ".join(new.bodies) or NONE)

    def _attribute_changes(self, mine: dict[str, str], theirs: dict[str, str]) -> Iterator[Change]:
        # The first release kept calibrated numbers of PyTorch and TVM among the attributes.
        only_shared = self.is_older and (_is_foreign(self.new) or "params" in mine | theirs)
        keys = mine.keys() & theirs.keys() if only_shared else mine.keys() | theirs.keys()
        for key in sorted(keys - {"metatype", *(older.UNRECORDED_ATTRIBUTES if self.is_older else ())}):
            if mine.get(key) != theirs.get(key):
                yield Change(key, mine.get(key, NONE), theirs.get(key, NONE))

    def _status_changes(self) -> Iterator[Change]:
        was, now = self.statuses
        if not self.has_same_status:
            yield Change(notes.STATUS, _status_text(was, now), _status_text(now, was))
        elif was and now and was.activation_bits != now.activation_bits:
            yield Change(notes.ACTIVATION_BITS, str(was.activation_bits or NONE), str(now.activation_bits or NONE))
        yield from self._scheme_changes()

    def _scheme_changes(self) -> list[Change]:
        was, now = self.statuses
        if not (was and now and was.weights and now.weights):
            return []
        return [Change(*part) for part in schemes.differing_parts(was.weights, now.weights)]

    def _note_changes(self) -> Iterator[Change]:
        old, new = self.old.notes, self.new.notes
        # The first release gave the type of a kernel's weights for the one that it computes in.
        keys = [key for key in _PLACE_NOTES if not (self.is_older and key == notes.PRECISION and has_weights(self.new))]
        if self.has_same_status and self.old.node_type == self.new.node_type:
            keys += [key for key in (notes.SOURCE_TYPE, notes.DOMAIN, notes.BITS) if key in old and key in new]
        for key in keys:
            if old.get(key) != new.get(key):
                yield Change(key, old.get(key, NONE), new.get(key, NONE))
        targets = old.get(notes.BACK_EDGE_TO, NONE), new.get(notes.BACK_EDGE_TO, NONE)
        if stem(targets[0]) != stem(targets[1]):
            yield Change(notes.BACK_EDGE_TO, *targets)

    def ports(self) -> Iterator[tuple[str, PortDesc | None, PortDesc | None]]:
        """Yield the inputs that have the same job, under their key in a skeleton's ``feeds``."""
        old_ports, new_ports = _ports_by_operand(self.old), _ports_by_operand(self.new)
        for operand in sorted(old_ports.keys() | new_ports.keys(), key=int):
            yield operand, old_ports.get(operand), new_ports.get(operand)

    def constant_changes(self, port_id: str, was: PortDesc | None, now: PortDesc | None) -> Iterator[Change]:
        """Compare two inputs without an edge: by value where both have one, and else by type."""
        if self.is_older and (older.is_beyond(self.old) or older.is_beyond(self.new)):
            return
        if was is None or now is None:
            if self.has_same_operands and not (self.is_older and _constant_text(was or now) == "unconnected"):
                yield Change(f"input {port_id}", _constant_text(was), _constant_text(now))
            return
        old_value, new_value = value_text(was), value_text(now)
        if old_value and new_value and old_value != new_value:
            yield Change(labels.value_key(self.new, now), old_value, new_value)
        elif self.differ(was, now) and not self._is_only_laid_out_anew(was, now):
            yield from self._type_changes(f"input {port_id}", was, now, self._is_stored_by_scheme(now))

    def _is_only_laid_out_anew(self, was: PortDesc, now: PortDesc) -> bool:
        """An integer operator may hold the same weight transposed."""
        return not self.has_same_operands and elements(was.shape) == elements(now.shape)

    def _is_stored_by_scheme(self, port: PortDesc) -> bool:
        """Another scheme stands for the other type that its weights have."""
        return bool(port.constant and port.constant.bits and self._scheme_changes())

    def output_type_changes(self) -> Iterator[Change]:
        for at, (was, now) in enumerate(zip(self.old.outputs, self.new.outputs, strict=True)):
            yield from self._type_changes(f"output {at}" if at else "output", was, now)

    def _type_changes(self, label: str, old: PortDesc, new: PortDesc, is_told: bool = False) -> Iterator[Change]:
        if self.has_same_status and not is_told and old.precision != new.precision:
            yield Change(f"{label} element type", old.precision, new.precision)
        if self.differ_at_all(PortDesc("", "", old.shape), PortDesc("", "", new.shape)):
            yield Change(f"{label} shape", shape_text(old.shape), shape_text(new.shape))
