"""A size as a user gives it, or is to give it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import ROUND_UP, Decimal

from netron_export.errors import ExportError

_SIZE = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def bytes_in(size: object) -> int:
    if isinstance(size, int | float) and not isinstance(size, bool) and 0 <= size < float("inf"):
        return int(size)
    if not isinstance(size, str) or not (parts := _SIZE.fullmatch(size)):
        raise ExportError(f"{size!r} is not a size. Give bytes, or a text such as 100MB or 1.5GiB.")
    number, prefix, is_binary = parts.groups()
    if not prefix:
        return int(Decimal(number))
    base = 1024 if is_binary else 1000
    power = "kmgt".index(prefix.lower()) + 1
    return int(Decimal(number) * base**power)


def _rounded_up(size: int, decimals: int) -> str:
    for unit, power in ("GB", 9), ("MB", 6), ("kB", 3):
        if size >= 10**power:
            return f"{Decimal(size).scaleb(-power).quantize(Decimal(1).scaleb(-min(decimals, power)), ROUND_UP)} {unit}"
    return f"{size} B"


def sizes_to_give(sizes: Sequence[int]) -> list[str]:
    """Return sizes as text that each of them fits into: rounded up, with as many digits as tell them apart."""
    for decimals in range(1, 10):
        texts = [_rounded_up(size, decimals) for size in sizes]
        if len(set(map(bytes_in, texts))) == len(set(sizes)):
            break
    return texts
