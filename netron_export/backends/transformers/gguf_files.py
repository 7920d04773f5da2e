"""A GGUF model on the disk, and scratch files that have its settings and other tensors."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from netron_export.errors import ExportError
from netron_export.readers.checkpoint.gguf import TYPES, Tensor, TensorType, headers_of
from netron_export.readers.checkpoint.shelf import Folder

_CHUNK = 1 << 24
_NUMBERS = {kind: number for number, kind in TYPES.items()}


def chunks_of(path: Path, start: int, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        for at in range(0, size, _CHUNK):
            yield file.read(min(_CHUNK, size - at))


class NewTensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type: TensorType
    content: Callable[[], Iterable[bytes]]
    bytes: int


class GgufFile:
    def __init__(self, path: Path) -> None:
        headers = headers_of(Folder(path.parent), path.name)
        self.shards = [path.with_name(name) for name in headers]
        self.header = next(iter(headers.values()))
        if not self.header.is_little_endian:
            raise ExportError(f"{path}: this file is big-endian. Convert it with gguf-convert-endian.")
        self.tensors: dict[str, Tensor] = {one.name: one for header in headers.values() for one in header.tensors}
        self._shard_of = {one.name: path.with_name(name) for name in headers for one in headers[name].tensors}

    @property
    def architecture(self) -> str:
        return str(self.header.settings.get("general.architecture", ""))

    @property
    def bytes(self) -> int:
        return sum(shard.stat().st_size for shard in self.shards)

    def stored(self, name: str) -> NewTensor:
        _, shape, kind, start, size = self.tensors[name]
        if kind is None:
            raise ExportError(f"{self.shards[0]}: {name} is of a type that is not known. Quantize it to another.")
        return NewTensor(name, shape, kind, partial(chunks_of, self._shard_of[name], start, size), size)

    def write(self, path: Path, tensors: Sequence[NewTensor], without: tuple[str, ...] = ()) -> None:
        """Write one file with these tensors, and with those of this model's settings that start otherwise."""
        spans = [span for key, span in self.header.key_spans.items() if not key.startswith(("split.", *without))]
        alignment, offset = self.header.alignment, 0
        with path.open("wb") as file:
            file.write(b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(spans)))
            for start, end in spans:
                file.writelines(chunks_of(self.shards[0], start, end - start))
            for tensor in tensors:
                name, rank = tensor.name.encode(), len(tensor.shape)
                fields = len(name), name, rank, *reversed(tensor.shape), _NUMBERS[tensor.type], offset
                file.write(struct.pack(f"<Q{len(name)}sI{rank}QIQ", *fields))
                offset += tensor.bytes + -tensor.bytes % alignment
            for tensor in tensors:
                file.write(bytes(-file.tell() % alignment))
                file.writelines(tensor.content())
            file.write(bytes(-file.tell() % alignment))
