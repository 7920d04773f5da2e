"""The three ways to write a pattern: parts of a name with wildcards and ranges, a status, a regular expression."""

from __future__ import annotations

import re
import time
from collections.abc import Callable

from netron_export.errors import ExportError
from netron_export.graph.desc import NodeDesc

Test = Callable[[str], bool]

_SEPARATORS = re.compile(r"[./\[\]]+")
# `3-9` as a whole part, or `{0-3,7}` as a diff prints it.
_NUMBERS = re.compile(r"(?<=\.)([0-9]{1,9}-[0-9]{1,9})(?=\.)|\{([0-9]{1,9}(?:[-,][0-9]{1,9})*)\}")
_MOST_NUMBERS = 10_000
_STATUS = re.compile(r"float|unknown|(?:W[0-9]+(?:A[0-9]+)?|FP8)(?: ?g[0-9]+)?|A[0-9]+", re.IGNORECASE)
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]")
_REPEAT = re.compile(r"[*+]|\{[0-9,]+\}")
_MOST_REPEATS = 5
_PATIENCE_SECONDS = 10


def dotted(text: str) -> str:
    """``layers[3]/mlp`` and ``layers.3.mlp`` are the same. The outer dots let a pattern match whole parts only."""
    return "." + _SEPARATORS.sub(".", text).strip(".") + "."


def _any_number(listed: str) -> str:
    runs = [(int(run.partition("-")[0]), int(run.rpartition("-")[2])) for run in listed.split(",")]
    if sum(max(last - first, 0) for first, last in runs) > _MOST_NUMBERS:
        raise ExportError(f"the range {listed} has over {_MOST_NUMBERS:,} numbers, which is the limit. Use * instead.")
    choices = [re.escape(listed)]
    for first, last in runs:
        choices += map(str, range(first, last + 1))
    return f"(?:{'|'.join(choices)})(?![0-9])"


def _piece(text: str) -> re.Pattern[str]:
    parts, end = [], 0
    for numbers in _NUMBERS.finditer(text):
        parts += [re.escape(text[end : numbers.start()]), _any_number(numbers[1] or numbers[2])]
        end = numbers.end()
    return re.compile("".join([*parts, re.escape(text[end:])]).replace(r"\?", "."))


def parts_test(pattern: str) -> Test:
    pieces = [_piece(piece) for piece in dotted(pattern).split("*")]

    def matches(text: str) -> bool:
        # Piece by piece, since one regular expression with many stars may backtrack without end.
        whole, start = dotted(text), 0
        for piece in pieces:
            if not (match := piece.search(whole, start)):
                return False
            start = match.end()
        return True

    return matches


def is_status(pattern: str) -> bool:
    return bool(_STATUS.fullmatch(pattern))


def has_status(node: NodeDesc, wanted: str) -> bool:
    """``W4`` is any group size, and ``W4 g64`` just that one. ``W8`` is not ``W8A8``."""
    text = node.status.text.lower() if node.status else ""
    return wanted.lower().replace(" ", "") in (text.replace(" ", ""), text.partition(" ")[0])


def _may_run_away(pattern: str) -> bool:
    """Whether a repeated group has a repeat or a choice inside, so that the ways to match multiply."""
    plain = _ESCAPE_OR_CLASS.sub("x", pattern).replace("(?", "(")
    starts = []
    for at, character in enumerate(plain):
        if character == "(":
            starts.append(at)
        elif character == ")" and starts:
            inside = plain[starts.pop() : at]
            if _REPEAT.match(plain, at + 1) and re.search(r"[*+?{|]", inside):
                return True
    return len(_REPEAT.findall(plain)) > _MOST_REPEATS


def expression_test(pattern: str) -> Test | None:
    """Return a test of the whole name, as ``nncf.IgnoredScope`` has it, if the pattern is a regular expression."""
    try:
        expression = re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return None
    too_slow = ExportError(
        f"the expression {pattern!r} can take too long to match. Write it more simply, as in '.*proj'."
    )
    if _may_run_away(pattern):
        raise too_slow
    deadline = time.monotonic() + _PATIENCE_SECONDS

    def matches(name: str) -> bool:
        if time.monotonic() > deadline:
            raise too_slow
        return bool(expression.fullmatch(name))

    return matches


def listed(pattern: str) -> list[str]:
    """Split at the commas that are not inside braces."""
    return [part.strip() for part in re.split(r",(?![0-9,-]*\})", pattern)]
