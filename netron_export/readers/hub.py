"""Sources on the Hugging Face Hub: ``hf://owner/repo[@revision][/path]``."""

from __future__ import annotations

import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from netron_export.errors import ExportError

# `Path` makes one slash of the two, and on Windows turns them round.
_SCHEME = re.compile(r"hf:[/\\]+")
_ADDRESS = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(refs/(?:pr|convert)/[\w.-]+|[^/]+))?(?:/(.*))?")


class Address(NamedTuple):
    """A repository, or a file or folder in it. Without a revision, it is that of the main branch."""

    repo: str
    revision: str | None
    path: str


def address_of(source: object) -> Address | None:
    """Return the parts of an ``hf://`` source, or ``None`` for any other source. It does not reach the network."""
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if not (scheme := _SCHEME.match(text)):
        return None
    parts = _ADDRESS.fullmatch(text[scheme.end() :].replace("\\", "/"))
    steps = [step for step in (parts[3] or "").split("/") if step not in ("", ".")] if parts else []
    revision = unquote(parts[2]) if parts and parts[2] else None
    if parts is None or ".." in steps or ".." in (revision or "") or not text.isprintable():
        raise ExportError(f"{text}: this is no name on the hub. Write hf://owner/repo[@revision][/path].")
    return Address(parts[1], revision, "/".join(steps))
