"""Where the numbers of a model's constants are. A graph never holds them, and only asks a few questions of them."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from netron_export.errors import ExportError
from netron_export.graph.desc import NodeDesc

STRUCT_CODES = {"i32": "i", "i64": "q", "u32": "I", "u64": "Q", "f16": "e", "f32": "f", "f64": "d", "boolean": "?"}
_FIRST_CHUNK, LARGEST_CHUNK = 1 << 10, 1 << 20


class Data(NamedTuple):
    """The bytes of one constant, little-endian. ``read`` takes a start and an end."""

    precision: str
    size: int
    read: Callable[[int, int], bytes]

    def chunks(self) -> Iterator[bytes]:
        """Yield whole numbers. The first chunks are small, since they often answer the question."""
        start, length = 0, _FIRST_CHUNK
        while start < self.size:
            yield self.read(start, min(start + length, self.size))
            start, length = start + length, min(4 * length, LARGEST_CHUNK)


def unpacked(content: bytes, precision: str) -> Sequence[float] | None:
    if precision == "bf16":  # the upper half of an f32
        return [struct.unpack("<f", b"\0\0" + content[at : at + 2])[0] for at in range(0, len(content), 2)]
    if code := STRUCT_CODES.get(precision):
        return struct.unpack(f"<{len(content) // struct.calcsize(code)}{code}", content)
    return None


def in_memory(precision: str, content: bytes | memoryview) -> Data:
    return Data(precision, len(content), lambda start, end: bytes(content[start:end]))


def in_file(precision: str, path: Path, offset: int, size: int) -> Data:
    def read(start: int, end: int) -> bytes:
        try:
            with path.open("rb", buffering=0) as file:
                file.seek(offset + start)
                content = file.read(end - start)
        except OSError as error:
            raise ExportError(f"{path}: {error.strerror}. Check the path and its permissions.") from error
        if len(content) < end - start:
            raise ExportError(f"{path}: it is cut short. Copy or save the model again.")
        return content

    return Data(precision, size, read)


class Store:
    """That of a source without numbers, such as an export. A reader that has them overrides it."""

    kind = ""
    """The framework of the model: ``OpenVINO``, ``ONNX``, ``PyTorch`` or ``TFLite``."""
    lacks = ""
    """Why the settings in a file of weights could not be read."""

    def open_all(self) -> None:
        """Put at hand what an export leaves closed. Raise ``ExportError`` if a part of the weights is lost."""

    def data_of(self, constant: NodeDesc) -> Data | None:
        """Return the bytes of a Const of the graph as it was read, if they are at hand."""
        return None

    def numbers_of(self, constant: NodeDesc) -> Sequence[float] | None:
        """Return those of a small Const."""
        data = self.data_of(constant)
        return unpacked(data.read(0, data.size), data.precision) if data and data.size else None
