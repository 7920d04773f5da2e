"""FlatBuffers tables whose fields are asked for by number, and that cannot be made to do endless work."""

from __future__ import annotations

import mmap
import struct
from typing import Any, TypeVar

from netron_export.errors import ExportError, require

_flatbuffers = require("flatbuffers", "reading a .pte or .tflite file")

_OFFSET_BYTES = 4
_LONGEST_VECTOR = 8_000_000
_HIGHEST_RANK = 64
_REGION_BYTES, _MOST_REGIONS = 1 << 20, 8
_Item = TypeVar("_Item")


def damaged(cause: str) -> ExportError:
    return ExportError(f"this file is damaged: {cause}. Download or write it again.")


def item(items: list[_Item], index: int, what: str) -> _Item:
    if not 0 <= index < len(items):
        raise damaged(f"it has no {what} {index}")
    return items[index]


def unpacked(layout: str, data: memoryview, position: int) -> tuple[Any, ...]:
    try:
        return struct.unpack_from(f"<{layout}", data, position)
    except struct.error as error:
        raise damaged("an offset leads out of it") from error


def part(data: memoryview, start: int, size: int) -> memoryview:
    if start + size > len(data):
        raise damaged(f"it ends {start + size - len(data):,} bytes too early")
    return data[start : start + size]


class Allowance:
    """Bounds the time and the memory that reading one file takes."""

    def __init__(self, mapping: mmap.mmap | bytes) -> None:
        self.mapping = mapping
        self.left = 200_000 + 2 * len(mapping)
        self.regions: set[int] = set()

    def release(self) -> None:
        """A system may map megabytes of weights around each byte that is read, and counts them as our memory."""
        self.regions.clear()
        if isinstance(self.mapping, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self.mapping.madvise(mmap.MADV_DONTNEED)

    def visit(self, position: int) -> None:
        if len(self.regions) > _MOST_REGIONS:
            self.release()
        self.regions.add(position // _REGION_BYTES)

    def spend(self, count: int) -> None:
        """Many offsets may lead to one vector, so the file's size alone does not bound the items."""
        self.left -= count
        if self.left < 0 or count > _LONGEST_VECTOR:
            raise damaged("it lists more than it can hold")


class Table:
    """A union takes two fields: its kind, and then its table. ``code`` is a letter of ``struct``."""

    def __init__(self, data: memoryview, position: int, allowance: Allowance) -> None:
        self.data, self.position, self.allowance = data, position, allowance

    @classmethod
    def root(cls, data: memoryview, allowance: Allowance) -> Table:
        allowance.release()
        return cls(data, unpacked("I", data, 0)[0], allowance)

    def _field(self, field: int) -> int:
        """Return where a field lies, or 0 if it is absent."""
        self.allowance.visit(self.position)
        try:
            offset: int = _flatbuffers.Table(self.data, self.position).Offset(4 + 2 * field)
        except (struct.error, TypeError) as error:  # the second is the library's word for a negative position
            raise damaged("an offset leads out of it") from error
        return offset and self.position + offset

    def _follow(self, position: int) -> int:
        return position + int(unpacked("I", self.data, position)[0])

    def _vector(self, field: int, item_bytes: int) -> tuple[int, int]:
        """Return the start and the length."""
        if not (position := self._field(field)):
            return 0, 0
        head = self._follow(position)
        [length] = unpacked("I", self.data, head)
        part(self.data, head + _OFFSET_BYTES, length * item_bytes)
        return head + _OFFSET_BYTES, length

    def number(self, field: int, code: str = "I", default: int = 0) -> int:
        position = self._field(field)
        return int(unpacked(code, self.data, position)[0]) if position else default

    def real(self, field: int, code: str = "f") -> float:
        position = self._field(field)
        return float(unpacked(code, self.data, position)[0]) if position else 0.0

    def length(self, field: int) -> int:
        return self._vector(field, 1)[1]

    def numbers(self, field: int, code: str = "i") -> list[Any]:
        start, length = self._vector(field, struct.calcsize(code))
        self.allowance.spend(length)
        return list(unpacked(f"{length}{code}", self.data, start))

    def shape(self, field: int, code: str = "i") -> tuple[int, ...]:
        if self.length(field) > _HIGHEST_RANK:
            raise damaged(f"a tensor has {self.length(field):,} axes")
        return tuple(max(size, -1) for size in self.numbers(field, code))

    def span(self, field: int) -> tuple[int, int]:
        """Return where a vector of bytes starts, and its length."""
        return self._vector(field, 1)

    def blob(self, field: int) -> memoryview:
        """Return a view, which reads none of the bytes."""
        return part(self.data, *self.span(field))

    def text(self, field: int) -> str:
        encoded = self.blob(field)
        self.allowance.spend(len(encoded))
        return str(encoded, errors="backslashreplace")

    def optional(self, field: int) -> Table | None:
        position = self._field(field)
        return Table(self.data, self._follow(position), self.allowance) if position else None

    def table(self, field: int) -> Table:
        table = self.optional(field)
        if table is None:
            raise damaged("a part of it is missing")
        return table

    def union(self, field: int) -> tuple[int, Table]:
        return self.number(field, "B"), self.table(field + 1)

    def tables(self, field: int) -> list[Table]:
        start, _ = self._vector(field, _OFFSET_BYTES)
        tables = []
        for at, offset in enumerate(self.numbers(field, "I")):
            tables.append(Table(self.data, start + at * _OFFSET_BYTES + offset, self.allowance))
        return tables
