"""The parts of a weight's scheme that its status does not say, and how two of them differ."""

from __future__ import annotations

from collections.abc import Iterator

from netron_export.graph import notes
from netron_export.quantization.scheme import Scheme

NONE = "none"
PARTS = notes.NUMBER_FORMAT, notes.SYMMETRIC, notes.PER_TENSOR, notes.SCALE_TYPE, notes.LEVELS, notes.FORMULA
_USUAL = "(q - z) * s"


def _parts(scheme: Scheme, has_scale_operand: bool) -> dict[str, object]:
    """``None`` is what the source does not tell."""
    return {
        notes.NUMBER_FORMAT: scheme.number_format,
        notes.SYMMETRIC: scheme.symmetric,
        notes.PER_TENSOR: scheme.per_tensor if scheme.scale_type or scheme.levels else None,
        notes.SCALE_TYPE: scheme.scale_type or (NONE if has_scale_operand else None),
        notes.LEVELS: scheme.levels or None,
        notes.FORMULA: scheme.formula or _USUAL,
    }


def differing_parts(old: Scheme, new: Scheme) -> Iterator[tuple[str, str, str]]:
    """Yield each part that both sides know and that differs, with its two values."""
    if old == new or not (old.bits and new.bits):
        return
    # Only among weights that are stored alike does a missing scale mean that there is none.
    is_alike = (old.stored_as, old.origin, old.formula) == (new.stored_as, new.origin, new.formula)
    mine, theirs = _parts(old, is_alike), _parts(new, is_alike)
    for part in PARTS:
        if None not in (mine[part], theirs[part]) and mine[part] != theirs[part]:
            yield part, str(mine[part]).lower(), str(theirs[part]).lower()
