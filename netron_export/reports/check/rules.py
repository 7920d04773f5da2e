"""The rules as the user wrote them, made sure of before any model is read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from netron_export.errors import ExportError
from netron_export.graph.scheme import UNKNOWN
from netron_export.selection.syntax import is_status
from netron_export.support.sizes import bytes_in

FLOAT_TYPES = "f16", "bf16", "f32", "f64"


@dataclass(frozen=True)
class Rules:
    no_float: bool
    allow: list[str]
    expect: list[tuple[str, str]]
    max_weights: int | None
    forbid: list[str]
    static_shapes: bool
    delegated: bool

    @property
    def arguments(self) -> list[str]:
        return [*self.allow, *map("=".join, self.expect)]


def _texts(given: object, what: str) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = [given]
    texts = []
    for text in given:
        if not isinstance(text, str) or not text.strip():
            raise ExportError(f"{text!r} is not {what}. Give a text, or a list of them.")
        texts.append(text)
    return texts


def _expectations(given: object) -> list[tuple[str, str]]:
    """The command gives ``PATTERN=STATUS``, and may give one pattern twice."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [text.rpartition("=")[::2] for text in _texts(given, "a rule")]
    for pattern, status in pairs:
        if not isinstance(pattern, str) or not pattern:
            raise ExportError(
                f"the expected status {status!r} has no pattern. Write PATTERN=STATUS, as in layers.3=W8."
            )
        if isinstance(status, str) and status.lower() in FLOAT_TYPES:
            continue
        if not isinstance(status, str) or not is_status(status) or status.lower() == UNKNOWN:
            raise ExportError(
                f"{status!r} is no status to expect. Give one such as float, f16, W8A8, W8, W4 or 'W4 g64'."
            )
    return pairs


def _limit(given: object) -> int | None:
    """The command may give several, and each must hold."""
    if isinstance(given, list) and given:
        return min(map(bytes_in, given))
    return None if given is None else bytes_in(given)


def rules_from(
    no_float: bool,
    allow: object,
    expect: object,
    max_weights: object,
    forbid: object,
    static_shapes: bool,
    delegated: bool,
) -> Rules:
    rules = Rules(
        no_float=bool(no_float),
        allow=_texts(allow, "a pattern"),
        expect=[] if expect is None else _expectations(expect),
        max_weights=_limit(max_weights),
        forbid=[name.strip() for text in _texts(forbid, "a type") for name in _texts(text.split(","), "a type")],
        static_shapes=bool(static_shapes),
        delegated=bool(delegated),
    )
    takes_exceptions = rules.no_float or rules.delegated
    if rules.allow and not takes_exceptions:
        raise ExportError("allow lists the exceptions to a rule that is not asked for. Add --no-float or --delegated.")
    if not (takes_exceptions or rules.expect or rules.forbid or rules.static_shapes or rules.max_weights is not None):
        raise ExportError(
            "there is no rule. Give --no-float, --delegated, --expect, --max-weights, --forbid or --static-shapes."
        )
    return rules
