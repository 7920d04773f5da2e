"""Numbers in a file's text."""

from __future__ import annotations

import math

_MOST_DIGITS = 20  # of a 64-bit number


def whole_number(text: str | None) -> int:
    """Return the integer that a text spells, or 0 if it spells none."""
    digits = (text or "").removeprefix("-")
    return int(text) if text and digits.isdecimal() and len(digits) <= _MOST_DIGITS else 0


def real_number(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if math.isfinite(number) else None
