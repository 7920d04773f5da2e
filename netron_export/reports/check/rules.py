"""The rules as the user wrote them, made sure of before any model is read."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from netron_export.errors import ExportError
from netron_export.quantization.scheme import UNKNOWN
from netron_export.selection.syntax import is_status

_SIZE = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Rules:
    no_float: bool
    allow: list[str]
    expect: list[tuple[str, str]]
    max_weights: int | None
    forbid: list[str]
    static_shapes: bool

    @property
    def patterns(self) -> list[str]:
        return [*self.allow, *[pattern for pattern, _ in self.expect]]


def _texts(given: Any, what: str) -> list[str]:
    found = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for text in found:
        if not isinstance(text, str) or not text.strip():
            raise ExportError(f"{text!r} is not {what}. Give a text, or a list of them.")
    return found


def _expectations(given: Any) -> list[tuple[str, str]]:
    """The command gives ``PATTERN=STATUS``, and may give one pattern twice."""
    pairs = (
        list(given.items())
        if isinstance(given, Mapping)
        else [text.rpartition("=")[::2] for text in _texts(given, "a rule")]
    )
    for pattern, status in pairs:
        if not isinstance(pattern, str) or not pattern:
            raise ExportError(
                f"the expected status {status!r} has no pattern. Write PATTERN=STATUS, as in layers.3=W8."
            )
        if not isinstance(status, str) or not is_status(status) or status.lower() == UNKNOWN:
            raise ExportError(f"{status!r} is no status to expect. Give one such as float, W8A8, W8, W4 or 'W4 g64'.")
    return [(pattern, status) for pattern, status in pairs]


def _bytes(size: Any) -> int:
    if isinstance(size, int | float) and not isinstance(size, bool) and 0 <= size < float("inf"):
        return int(size)
    if not isinstance(size, str) or not (parts := _SIZE.fullmatch(size)):
        raise ExportError(f"{size!r} is not a size. Give bytes, or a text such as 100MB or 1.5GiB.")
    number, prefix, is_binary = parts.groups()
    return int(Decimal(number) * (1024 if is_binary else 1000) ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0))


def rules_from(no_float: bool, allow: Any, expect: Any, max_weights: Any, forbid: Any, static_shapes: bool) -> Rules:
    rules = Rules(
        no_float=bool(no_float),
        allow=_texts(allow, "a pattern"),
        expect=[] if expect is None else _expectations(expect),
        max_weights=None if max_weights is None else _bytes(max_weights),
        forbid=[name.strip() for text in _texts(forbid, "a type") for name in _texts(text.split(","), "a type")],
        static_shapes=bool(static_shapes),
    )
    if rules.allow and not rules.no_float:
        raise ExportError("allow lists the exceptions to no_float, which is not asked for. Add --no-float.")
    if not (rules.no_float or rules.expect or rules.forbid or rules.static_shapes or rules.max_weights is not None):
        raise ExportError("there is no rule. Give --no-float, --expect, --max-weights, --forbid or --static-shapes.")
    return rules
