"""The numbers of a setting that is given as an operand, as the text of a note."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

NOT_SHOWN = "not shown"
"""Stands for numbers that may have been learned or calibrated."""

HALVES = "f16", "bf16"
_LARGEST_F16 = 65504.0
_AS_GOOD_AS_INFINITE = 1e30
_USUAL_DENOMINATOR = 24  # for halves, thirds, quarters and eighths


def rounded(number: float, precision: str) -> float:
    """Return the nearest number of a 16-bit type, or else of ``f32``. Like a converter, keep within its range."""
    if math.isnan(number):
        return number
    if precision == "f16":
        return float(struct.unpack("e", struct.pack("e", max(-_LARGEST_F16, min(number, _LARGEST_F16))))[0])
    if abs(number) >= _AS_GOOD_AS_INFINITE:
        return math.copysign(math.inf, number)
    fraction, exponent = math.frexp(number)
    bits = 8 if precision == "bf16" else 24
    return math.ldexp(round(fraction * 2**bits), exponent - bits)


def _shortest(number: float, precision: str, most_digits: int) -> str | None:
    if not math.isfinite(number) or abs(number) >= _AS_GOOD_AS_INFINITE:
        return f"{number:.7g}"
    if float(number).is_integer() and abs(number) < 1e7:
        return str(int(number))
    for digits in range(1, most_digits + 1):
        short = float(f"{number:.{digits}g}")
        if rounded(short, precision) == rounded(number, precision):
            return f"{short:.9g}"
    return None


def _is_round(number: float, precision: str) -> bool:
    """A person writes few digits or a simple fraction. Training and calibration fill all the digits of the type."""
    if _shortest(number, precision, 2 if precision in HALVES else 4) is not None:
        return True
    nearest = round(number * _USUAL_DENOMINATOR) / _USUAL_DENOMINATOR
    return abs(number) < 4 and rounded(nearest, precision) == rounded(number, precision)


def setting_text(numbers: Sequence[float], precision: str, is_scalar: bool, may_be_learned: bool) -> str:
    """Return ``0.1`` for a scalar and ``[1,1,2,2]`` for a vector."""
    texts = []
    for number in numbers:
        if isinstance(number, int):
            texts.append(str(int(number)))
        elif may_be_learned and not _is_round(number, precision):
            return NOT_SHOWN
        else:
            texts.append(_shortest(number, precision, 9) or repr(number))
    return texts[0] if is_scalar else f"[{','.join(texts)}]"
