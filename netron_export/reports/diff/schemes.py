"""The parts of a weight's scheme that its status does not say, and how two of them differ."""

from __future__ import annotations

from collections.abc import Iterator

from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.graph.scheme import COMBINED, NO_AXES, UNKNOWN, Scheme, Status

Difference = tuple[str, str, str]

NONE = "none"
PARTS = notes.NUMBER_FORMAT, notes.SYMMETRIC, notes.PER_TENSOR, notes.SCALE_TYPE, notes.LEVELS, notes.FORMULA
PLACEMENTS = notes.SCALE_AXES, notes.ZERO_POINT_AXES, notes.INPUT_RANGE
_USUAL = "(q - z) * s"


def _parts(scheme: Scheme, has_scale_operand: bool) -> dict[str, object]:
    """``None`` is what the source does not tell."""
    has_scales = scheme.scale_type or scheme.levels or scheme.per_tensor or scheme.scale_axes
    return {
        notes.NUMBER_FORMAT: scheme.number_format,
        notes.SYMMETRIC: scheme.symmetric,
        notes.PER_TENSOR: scheme.per_tensor if has_scales else None,
        notes.SCALE_TYPE: scheme.scale_type or (NONE if has_scale_operand else None),
        notes.LEVELS: scheme.levels or None,
        notes.FORMULA: scheme.formula or _USUAL,
    }


def differing_parts(old: Scheme, new: Scheme, version: int) -> Iterator[Difference]:
    """Yield each part that both sides know and that differs, with its two values."""
    if old == new or not (old.bits and new.bits):
        return
    if old.tensor_type and new.tensor_type and old.tensor_type != new.tensor_type:  # which says all the rest
        yield notes.TENSOR_TYPE, old.tensor_type, new.tensor_type
        return
    # Only among weights that are stored alike does a missing scale mean that there is none.
    is_alike = (old.stored_as, old.origin, old.formula) == (new.stored_as, new.origin, new.formula)
    mine, theirs = _parts(old, is_alike), _parts(new, is_alike)
    if version < 3 and (old.origin or new.origin):  # it did not count the scales of PyTorch's packed weights
        mine[notes.PER_TENSOR] = None
    for part in PARTS:
        if None not in (mine[part], theirs[part]) and mine[part] != theirs[part]:
            yield part, str(mine[part]).lower(), str(theirs[part]).lower()


def differing_axes(old: Scheme, new: Scheme) -> Iterator[Difference]:
    """Of two layers with one operator and one status. Others lay their weights out in other ways."""
    is_told = (old.scale_axes and new.scale_axes) or (old.per_tensor and new.per_tensor)
    if is_told and old.scale_axes != new.scale_axes:
        yield notes.SCALE_AXES, old.scale_axes or NO_AXES, new.scale_axes or NO_AXES
    if old.zero_point_axes != new.zero_point_axes and old.symmetric == new.symmetric:
        was, now = (scheme.zero_point_axes or scheme.scale_axes or NO_AXES for scheme in (old, new))
        if was != now:
            yield notes.ZERO_POINT_AXES, was, now


def differing_order(old: NodeDesc, new: NodeDesc) -> Iterator[Difference]:
    was, now = old.notes.get(notes.REORDERED, NONE), new.notes.get(notes.REORDERED, NONE)
    if was != now and UNKNOWN not in was + now:
        yield notes.REORDERED, was, now


def differing_used_bits(old: NodeDesc, new: NodeDesc) -> Iterator[Difference]:
    was, now = old.notes.get(notes.USED_BITS), new.notes.get(notes.USED_BITS)
    if was and now and was != now:
        yield notes.USED_BITS, was, now


def is_used_width_untold(old: NodeDesc, new: NodeDesc) -> bool:
    """It matters where the input is quantized too, since only then can 8 bits overflow."""
    is_one_sided = (notes.USED_BITS in old.notes) != (notes.USED_BITS in new.notes)
    return is_one_sided and new.status is not None and bool(new.status.activation_bits)


def is_combined(status: Status | None) -> bool:
    """Before format version 3, such a weight made no layer."""
    return status is not None and status.weights is not None and status.weights.origin == COMBINED
