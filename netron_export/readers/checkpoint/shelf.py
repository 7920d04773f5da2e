"""The files of a checkpoint, wherever they lie, and how its shards are named."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

from netron_export.errors import ExportError
from netron_export.readers.files import SHARD

MOST_JSON_BYTES = 100_000_000


class Shelf(Protocol):
    """A folder, on the disk or on the hub."""

    def has(self, name: str) -> bool: ...

    def open(self, name: str) -> AbstractContextManager[tuple[IO[bytes], int]]:
        """Give a file that can seek, and its size."""


class Folder(NamedTuple):
    path: Path

    def has(self, name: str) -> bool:
        return os.path.isfile(self.path / name)

    @contextmanager
    def open(self, name: str) -> Iterator[tuple[IO[bytes], int]]:
        with (self.path / name).open("rb") as file:
            yield file, os.fstat(file.fileno()).st_size


def present(shelf: Shelf, names: list[str]) -> list[str]:
    for name in names:
        if not shelf.has(name):
            raise ExportError(f"its shard {name} is missing. Put all shards into one folder, under their own names.")
    return names


def numbered_shards(shelf: Shelf, name: str) -> list[str]:
    """Return all files of the model that a file belongs to, by their names alone."""
    if (found := SHARD.search(name)) is None:
        return [name]
    numbers = sorted({*range(1, int(found[2]) + 1), int(found[1])})
    return present(shelf, [f"{name[: found.start(1)]}{one:0{len(found[1])}}{name[found.end(1) :]}" for one in numbers])


@contextmanager
def about(shard: str, given: str) -> Iterator[None]:
    """Name a file in its errors, unless it is the one that the user named."""
    try:
        yield
    except ExportError as error:
        if shard == given:
            raise
        raise ExportError(f"{shard}: {error}") from error


def damaged(cause: str) -> ExportError:
    return ExportError(f"the file is damaged or cut short: {cause}. Download or write it again.")


def json_object(content: bytes, what: str) -> dict[str, Any]:
    try:
        found = json.loads(content)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise damaged(f"{what} is no JSON object")
    return found


def json_beside(shelf: Shelf, name: str) -> dict[str, Any]:
    """Return a file of settings, or nothing if it is not there."""
    if not shelf.has(name):
        return {}
    with about(name, ""), shelf.open(name) as (file, _):
        return json_object(file.read(MOST_JSON_BYTES), "its content")
