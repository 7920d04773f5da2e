"""The two facts about a scheme that only the numbers of a constant operand tell. The numbers themselves stay here."""

from __future__ import annotations

from typing import Any

from netron_export.graph.dtypes import width
from netron_export.ops.record import Op, Role

_TOO_MANY_FOR_CHANCE = 4


def is_centred(zero_points: Any, precision: str) -> bool | None:
    """Whether zero points make a symmetric scheme. A single unsigned one may lie in the middle by chance."""
    if not precision.startswith("u"):
        return not zero_points.astype("float32").any()
    if zero_points.size < _TOO_MANY_FOR_CHANCE or not 0 < width(precision) <= 64:
        return None
    return bool((zero_points.astype("int64") == 1 << (width(precision) - 1)).all())


def stated_width(op: Op, numbers: list[Any]) -> int:
    """Return the width that a quantizer's operand gives, or that the two integer bounds of a Clip leave."""
    if not numbers or any(array.size != 1 for array in numbers):
        return 0
    if op.role is Role.CLIP:
        if len(numbers) != 2 or numbers[0].dtype.name not in ("int8", "uint8", "int16", "uint16"):
            return 0
        low, high = (int(array.item()) for array in numbers)
        return max(high - low, 0).bit_length()
    bits = numbers[0].item()
    return int(bits) if bits in range(1, 33) else 0
