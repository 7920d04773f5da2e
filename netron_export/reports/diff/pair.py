"""What differs between two paired layers themselves: type, status, attributes and constants."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from netron_export.display import labels
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, NodeDesc, OutputRange, PortDesc, has_weights
from netron_export.graph.dtypes import UNKNOWN, elements, shape_text, type_text, value_text
from netron_export.graph.scheme import FLOAT, Status
from netron_export.matching.attributes import Settings
from netron_export.matching.skeleton import family, operand_ids, plain_type
from netron_export.quantization.weights import multiplies_integers
from netron_export.reports.diff import older, schemes
from netron_export.reports.diff.schemes import NONE

_PLACE_NOTES = notes.OUTER_INPUT, notes.OUTER_OUTPUT, notes.SLICING, notes.PURPOSE, notes.BACKEND, notes.PRECISION
OUTPUT_RANGE = "output range"


class Change(NamedTuple):
    what: str
    before: str
    after: str


def _status_text(status: Status | None, other: Status | None) -> str:
    """An operation without weights has no status while it is in float."""
    if status is None:
        return FLOAT if other is None or other.weights is None else NONE
    return status.text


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
    """``version`` is the older of the two sides' format versions. With ``is_older`` that is the first."""

    __slots__ = ("has_same_status", "is_older", "new", "old", "statuses", "version")

    def __init__(self, old: NodeDesc, new: NodeDesc, version: int) -> None:
        self.old, self.new, self.version, self.is_older = old, new, version, version == 1
        was, now = old.status, new.status
        if self.is_older:
            was, now = older.recorded_part(old, new), older.recorded_part(new, old)
        if version < 3:
            was, now = older.corrected_statuses(old, new, was, now)
        if version < 3 and schemes.is_combined(was) != schemes.is_combined(now):
            was = now = None
        if version < 4 and multiplies_integers(old) and multiplies_integers(new):  # it made no layer
            was = now = None
        self.statuses = was, now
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
        """Formats 1 and 2 could infer fewer types."""
        if self.version < 3 and (older.lacks_type(self.old, old) or older.lacks_type(self.new, new)):
            return False
        return self.differ_at_all(old, new) and not (self.is_older and (_is_vague(old) or _is_vague(new)))

    def own_changes(self, mine: dict[str, str], theirs: dict[str, str]) -> Iterator[Change]:
        """``mine`` and ``theirs`` are the attributes, in their plain spelling."""
        old, new = self.old, self.new
        if old.node_type != new.node_type and (self.has_same_status or family(old) != family(new)):
            yield Change("type", old.node_type, new.node_type)
        if old.notes != new.notes:
            yield from self._status_changes()
            yield from self._note_changes()
            if self.version >= 3:
                yield from map(Change._make, self._placement_changes())
        yield from self._relu_changes()
        # Another operation has other attributes as a matter of course.
        if mine != theirs and old.node_type == new.node_type:
            yield from self._attribute_changes(mine, theirs)
        if old.notes != new.notes and old.node_type == new.node_type:
            yield from map(Change._make, Settings(old, new).noted_changes())
        if old.bodies.keys() != new.bodies.keys():
            yield Change("bodies", ", ".join(old.bodies) or NONE, ", ".join(new.bodies) or NONE)

    def _relu_changes(self) -> Iterator[Change]:
        """Where no name tells of a Relu, a sum whose range starts at 0 does. No calibration makes that symmetric."""
        old, new = self.old, self.new
        if notes.RELU in old.notes and notes.RELU in new.notes:
            if old.notes[notes.RELU] != new.notes[notes.RELU]:
                yield Change(notes.RELU, old.notes[notes.RELU], new.notes[notes.RELU])
        elif (was := old.output_range) and (now := new.output_range):
            is_sum = has_weights(new) or family(new) == "Add"
            if is_sum and {was, now} == {OutputRange.FROM_ZERO, OutputRange.SYMMETRIC}:
                yield Change(OUTPUT_RANGE, was.value, now.value)

    def _attribute_changes(self, mine: dict[str, str], theirs: dict[str, str]) -> Iterator[Change]:
        # Format 1 kept calibrated numbers of PyTorch and TVM among the attributes.
        only_shared = self.is_older and (older.is_foreign(self.new) or "params" in mine | theirs)
        keys = mine.keys() & theirs.keys() if only_shared else mine.keys() | theirs.keys()
        keys.discard("metatype")
        if self.is_older:
            keys.difference_update(older.UNRECORDED_ATTRIBUTES)
        settings = Settings(self.old, self.new)
        for key in sorted(keys):
            if mine.get(key) == theirs.get(key):
                continue
            if values := settings.attribute_change(key, mine.get(key), theirs.get(key)):
                yield Change(key, *[NONE if value is None else value for value in values])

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
        return [Change(*part) for part in schemes.differing_parts(was.weights, now.weights, self.version)]

    def _placement_changes(self) -> Iterator[schemes.Difference]:
        was, now = self.statuses
        if was and now and was.activation_bits and now.activation_bits and was.is_dynamic != now.is_dynamic:
            yield notes.INPUT_RANGE, was.input_range, now.input_range
        yield from schemes.differing_used_bits(self.old, self.new)
        # A quantizer lays a weight out anew as a matter of course.
        if self.has_same_status and self.old.node_type == self.new.node_type:
            yield from schemes.differing_order(self.old, self.new)
            if was and now and was.weights and now.weights:
                yield from schemes.differing_axes(was.weights, now.weights)

    def _note_changes(self) -> Iterator[Change]:
        old, new = self.old.notes, self.new.notes
        keys = list(_PLACE_NOTES)
        if (
            (self.is_older and has_weights(self.new))  # format 1 gave the type of a kernel's weights
            or (self.version < 3 and older.mistook_precision(self.old, self.new))
            or (self.version < 4 and older.mistook_half_weights(self.old, self.new))
        ):
            keys.remove(notes.PRECISION)
        if self.has_same_status and self.old.node_type == self.new.node_type:
            keys += [key for key in (notes.SOURCE_TYPE, notes.DOMAIN, notes.BITS) if key in old and key in new]
        for key in keys:
            if old.get(key) != new.get(key):
                yield Change(key, old.get(key, NONE), new.get(key, NONE))

    def ports(self) -> Iterator[tuple[str, PortDesc | None, PortDesc | None]]:
        """Yield the inputs that have the same job, under their key in a skeleton's ``feeds``."""
        old_ports, new_ports = _ports_by_operand(self.old), _ports_by_operand(self.new)
        for operand in sorted(old_ports.keys() | new_ports.keys(), key=int):
            yield operand, old_ports.get(operand), new_ports.get(operand)

    def constant_changes(self, port_id: str, was: PortDesc | None, now: PortDesc | None) -> Iterator[Change]:
        """Compare two inputs without an edge: by value where both have one, and else by type."""
        if self.is_older and (older.is_beyond(self.old) or older.is_beyond(self.new)):
            return
        settings = Settings(self.old, self.new)
        if was is None or now is None:
            if self.old.node_type == self.new.node_type and settings.is_said_otherwise(was, now):
                return
            if self.has_same_operands and not (self.is_older and _constant_text(was or now) == "unconnected"):
                yield Change(f"input {port_id}", _constant_text(was), _constant_text(now))
            return
        old_value, new_value = value_text(was), value_text(now)
        if old_value and new_value and old_value != new_value:
            key = labels.value_key(self.new, now)
            if not settings.are_same(key, old_value, new_value):
                yield Change(key, old_value, new_value)
        elif self.differ(was, now) and not self._is_only_laid_out_anew(was, now):
            is_misread = self.version < 3 and older.mistook_subclass(self.old, self.new, was, now)
            yield from self._type_changes(f"input {port_id}", was, now, is_misread or self._is_stored_by_scheme(now))

    def _is_only_laid_out_anew(self, was: PortDesc, now: PortDesc) -> bool:
        """An integer operator may hold the same weight transposed."""
        return not self.has_same_operands and elements(was.shape) == elements(now.shape)

    def _is_stored_by_scheme(self, port: PortDesc) -> bool:
        """Another scheme stands for the other type that its weights have."""
        if not (port.constant and port.constant.bits):
            return False
        return bool(self._scheme_changes()) or (self.version < 3 and older.mistook_storage(self.old, self.new))

    def output_type_changes(self) -> Iterator[Change]:
        for at, (was, now) in enumerate(zip(self.old.outputs, self.new.outputs, strict=True)):
            yield from self._type_changes(f"output {at}" if at else "output", was, now)

    def _type_changes(self, label: str, old: PortDesc, new: PortDesc, is_told: bool = False) -> Iterator[Change]:
        if self.has_same_status and not is_told and old.precision != new.precision:
            yield Change(f"{label} element type", old.precision, new.precision)
        if self.differ_at_all(PortDesc("", "", old.shape), PortDesc("", "", new.shape)):
            yield Change(f"{label} shape", shape_text(old.shape), shape_text(new.shape))
