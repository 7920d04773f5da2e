"""Users' text, made safe to show."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

# Control characters, surrogates, non-characters, and the marks that reorder or break a terminal's line.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~&#@!$:]")

# Netron refuses a value of over 65,536 characters, and JavaScript counts some characters twice.
MAX_TEXT = 30_000


def escape_character(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def visible(text: str) -> str:
    """Return text on one line, with each control character spelled out, as in ``\\x1b``."""
    return text if text.isprintable() else _INVISIBLE.sub(escape_character, text)


def printable(text: str) -> str:
    """Return text that ``print`` can write. A Windows console in cp1252 has no arrow, and lacks most scripts."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if not "→".encode(encoding, "ignore"):
        text = text.replace("→", "->")
    return text.encode(encoding, "backslashreplace").decode(encoding)


def clipped(text: str, limit: int = MAX_TEXT) -> str:
    """Shorten text in the middle: the ends of a layer's name are what tells it from others."""
    if len(text) <= limit:
        return text
    head = (limit - 1) // 2
    return f"{text[:head]}…{text[head + 1 - limit :]}"


def markdown(text: str) -> str:
    """Return text that Markdown shows as it is, also in a table, with no link, mention or formula."""
    return _MARKDOWN.sub(lambda match: f"&#{ord(match[0])};", visible(text))


def code_span(text: str) -> str:
    """Return text as Markdown code, which stays readable in the source too. Not for table cells."""
    text = visible(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"`{text}`" if fence == "`" and text.strip() else f"{fence} {text} {fence}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def times(text: str, count: int) -> str:
    return text if count == 1 else f"{text} (x{count})"


def first_few(items: Sequence[str], limit: int) -> list[str]:
    return [*items[:limit], "..."] if len(items) > limit else list(items)


def percent(part: float, whole: float) -> str:
    """A share that is neither nothing nor all is never rounded to either."""
    share = round(100 * part / whole) if whole else 0
    if share == 0 < part:
        return "<1%"
    return ">99%" if share == 100 and part < whole else f"{share}%"


def size_text(size: int) -> str:
    """Return a number of bytes as people write it."""
    for unit, scale in ("GB", 10**9), ("MB", 10**6), ("kB", 10**3):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def attribute_text(value: object) -> str:
    """Return an attribute's value as text that is the same in every process."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list | tuple):
        texts = [attribute_text(item) for item in value]
        nested = any(isinstance(item, list | tuple) for item in value)
        return ",".join([f"[{text}]" for text in texts] if nested else texts)
    if isinstance(value, set | frozenset):
        return ",".join(sorted(map(attribute_text, value)))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def unique(name: str, taken: dict[str, int], pattern: str = "{} ({})") -> str:
    """Return ``name``, numbered if it is in ``taken``, and add it there."""
    result = name
    while result in taken:
        taken[name] += 1
        result = pattern.format(name, taken[name])
    taken[result] = 1
    return result


def as_texts(attrs: Mapping[Any, Any]) -> dict[str, str]:
    return {attribute_text(key): attribute_text(value) for key, value in attrs.items()}
