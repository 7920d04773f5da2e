"""A size as a user gives it."""

from __future__ import annotations

import re
from decimal import Decimal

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
