"""The header of a GGUF file. Each count and length is held against the file's size before it is used."""

from __future__ import annotations

import math
import struct
from typing import IO, Any, NamedTuple

from netron_export import ops
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.dtypes import UNKNOWN
from netron_export.graph.limits import check_operations
from netron_export.graph.scheme import CODEBOOK, INT, Scheme
from netron_export.readers.checkpoint.modules import Weight, graph_of
from netron_export.readers.checkpoint.shelf import Shelf, about, damaged, numbered_shards


class TensorType(NamedTuple):
    name: str
    block: int
    """So many weights are stored together, in ``block_bytes``."""
    block_bytes: int
    bits: int = 0
    group: int = 0
    """The weights that share a scale."""
    symmetric: bool = True
    number_format: str = INT

    def bytes_for(self, weights: int) -> int:
        return weights // self.block * self.block_bytes


TYPES = {
    0: TensorType("F32", 1, 4),
    1: TensorType("F16", 1, 2),
    2: TensorType("Q4_0", 32, 18, 4, 32),
    3: TensorType("Q4_1", 32, 20, 4, 32, symmetric=False),
    6: TensorType("Q5_0", 32, 22, 5, 32),
    7: TensorType("Q5_1", 32, 24, 5, 32, symmetric=False),
    8: TensorType("Q8_0", 32, 34, 8, 32),
    10: TensorType("Q2_K", 256, 84, 2, 16, symmetric=False),
    11: TensorType("Q3_K", 256, 110, 3, 16),
    12: TensorType("Q4_K", 256, 144, 4, 32, symmetric=False),
    13: TensorType("Q5_K", 256, 176, 5, 32, symmetric=False),
    14: TensorType("Q6_K", 256, 210, 6, 16),
    15: TensorType("Q8_K", 256, 292, 8, 256),
    16: TensorType("IQ2_XXS", 256, 66, 2, 32, number_format=CODEBOOK),
    17: TensorType("IQ2_XS", 256, 74, 2, 16, number_format=CODEBOOK),
    18: TensorType("IQ3_XXS", 256, 98, 3, 32, number_format=CODEBOOK),
    19: TensorType("IQ1_S", 256, 50, 1, 32, number_format=CODEBOOK),
    20: TensorType("IQ4_NL", 32, 18, 4, 32, number_format=CODEBOOK),
    21: TensorType("IQ3_S", 256, 110, 3, 32, number_format=CODEBOOK),
    22: TensorType("IQ2_S", 256, 82, 2, 16, number_format=CODEBOOK),
    23: TensorType("IQ4_XS", 256, 136, 4, 32, number_format=CODEBOOK),
    24: TensorType("I8", 1, 1),
    25: TensorType("I16", 1, 2),
    26: TensorType("I32", 1, 4),
    27: TensorType("I64", 1, 8),
    28: TensorType("F64", 1, 8),
    29: TensorType("IQ1_M", 256, 56, 1, 16, number_format=CODEBOOK),
    30: TensorType("BF16", 1, 2),
    34: TensorType("TQ1_0", 256, 54, 2, 256),
    35: TensorType("TQ2_0", 256, 66, 2, 256),
    39: TensorType("MXFP4", 32, 17, 4, 32, number_format="f4e2m1"),
    40: TensorType("NVFP4", 64, 36, 4, 16, number_format="f4e2m1"),
    41: TensorType("Q1_0", 128, 18, 1, 128),
}
"""By their numbers in a file."""

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_TEXT, _ARRAY = 8, 9
_LEAST_KEY_BYTES, _LEAST_TENSOR_BYTES = 13, 24
_LONGEST_KEPT_TEXT, _MOST_DIMS, _DEEPEST_ARRAY, _USUAL_ALIGNMENT = 65_535, 8, 8, 32


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """With the rows' length last, as all other formats have it."""
    type: TensorType | None
    start: int
    bytes: int


class Header(NamedTuple):
    settings: dict[str, Any]
    """Without the arrays and the long texts."""
    tensors: list[Tensor]
    key_spans: dict[str, tuple[int, int]]
    """Where each setting lies in the file, arrays too."""
    alignment: int
    is_little_endian: bool


class _Cursor:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self.file, self.size, self.order = file, size, "<"

    def check(self, count: int, what: str) -> int:
        if count > self.size - self.file.tell():
            raise damaged(f"{what} would reach past its end")
        return count

    def take(self, count: int) -> bytes:
        return self.file.read(self.check(count, "its header"))

    def number(self, code: str) -> Any:
        return struct.unpack(self.order + code, self.take(struct.calcsize("<" + code)))[0]

    def text(self) -> str | None:
        length = self.check(self.number("Q"), "a text")
        if length > _LONGEST_KEPT_TEXT:
            self.file.seek(length, 1)
            return None
        return self.take(length).decode(errors="replace")

    def name(self) -> str:
        if (name := self.text()) is None:
            raise damaged("a name is too long")
        return name

    def _skip_texts(self, count: int) -> None:
        """A vocabulary with its merges has several hundred thousand, so this loop is kept bare."""
        read, seek, length_of = self.file.read, self.file.seek, struct.Struct(self.order + "Q").unpack
        left = self.size - self.file.tell()
        for _ in range(count):
            length = length_of(read(8))[0] if left >= 8 else 0
            if (left := left - 8 - length) < 0:
                raise damaged("a list of texts would reach past its end")
            seek(length, 1)

    def value(self, kind: int, depth: int = 0) -> Any:
        if kind in _NUMBERS:
            return self.number(_NUMBERS[kind])
        if kind == _TEXT:
            return self.text()
        if kind != _ARRAY or depth > _DEEPEST_ARRAY:
            raise damaged("a setting is of no known type")
        kind, count = self.number("I"), self.number("Q")
        size = self.check(count * struct.calcsize("<" + _NUMBERS.get(kind, "Q")), "a list")
        if kind in _NUMBERS:
            self.file.seek(size, 1)
        elif kind == _TEXT:
            self._skip_texts(count)
        else:
            for _ in range(count):
                self.value(kind, depth + 1)
        return None


def _check_version(cursor: _Cursor) -> None:
    if cursor.file.read(4) != b"GGUF":
        raise ExportError("this is no GGUF file, since it does not start as one. Download or write it again.")
    version = cursor.number("I")
    if version >> 24 and not version & 0xFFFF:
        cursor.order, version = ">", version >> 24
    if version not in (2, 3):
        raise ExportError(f"this is GGUF version {version}, and only 2 and 3 are known. Convert the model again.")


def _placed(entries: list[tuple[str, tuple[int, ...], int, int]], data_start: int, size: int) -> list[Tensor]:
    """A tensor of a type that we do not know is taken to reach up to the next."""
    starts = sorted({offset for *_, offset in entries})
    next_starts = dict(zip(starts, [*starts[1:], size - data_start], strict=False))
    tensors = []
    for name, shape, number, offset in entries:
        kind = TYPES.get(number)
        if kind and shape[-1] % kind.block:
            raise damaged(f"the rows of {name} do not fit its type")
        length = kind.bytes_for(math.prod(shape)) if kind else next_starts[offset] - offset
        if length < 0 or data_start + offset + length > size or max(shape) > 8 * size:
            raise damaged(f"the tensor {name} would reach past its end")
        tensors.append(Tensor(name, shape, kind, data_start + offset, length))
    return tensors


def header_of(file: IO[bytes], size: int) -> Header:
    cursor = _Cursor(file, size)
    _check_version(cursor)
    tensor_count, key_count = cursor.number("Q"), cursor.number("Q")
    cursor.check(tensor_count * _LEAST_TENSOR_BYTES + key_count * _LEAST_KEY_BYTES, "its counts")
    check_operations(tensor_count + key_count)
    settings, spans, entries = {}, {}, []
    for _ in range(key_count):
        start, key = file.tell(), cursor.name()
        if (value := cursor.value(cursor.number("I"))) is not None:
            settings[key] = value
        spans[key] = start, file.tell()
    for _ in range(tensor_count):
        name, rank = cursor.name(), cursor.number("I")
        if rank > _MOST_DIMS:
            raise damaged(f"the tensor {name} has {rank} dimensions")
        shape = tuple(reversed([cursor.number("Q") for _ in range(rank)])) or (1,)
        entries.append((name, shape, cursor.number("I"), cursor.number("Q")))
    alignment = settings.get("general.alignment", _USUAL_ALIGNMENT)
    if type(alignment) is not int or alignment < 1:
        raise damaged("its alignment is no count of bytes")
    tensors = _placed(entries, file.tell() + -file.tell() % alignment, size)
    return Header(settings, tensors, spans, alignment, cursor.order == "<")


def headers_of(shelf: Shelf, name: str) -> dict[str, Header]:
    """Return the header of each shard, by its name. Only the first has the model's settings."""
    headers = {}
    for shard in numbered_shards(shelf, name):
        with about(shard, name), shelf.open(shard) as (file, size):
            headers[shard] = header_of(file, size)
    settings, tensors = next(iter(headers.values())).settings, sum(len(one.tensors) for one in headers.values())
    if (settings.get("split.count") or 1, settings.get("split.tensors.count", tensors)) != (len(headers), tensors):
        raise ExportError(
            f"a shard is missing: the model has {settings.get('split.count')}, and its tensors are not all in the "
            f"{len(headers)} found. Put all shards into one folder, under their own names."
        )
    return headers


def _weight(tensor: Tensor) -> Weight:
    name, shape, kind, _, size = tensor
    if kind is None:
        return Weight(name, UNKNOWN, shape, size, is_unknown=True)
    if not kind.bits:
        plain = Weight(name, kind.name.lower(), shape, size)
        return plain._replace(is_unknown=plain.is_matrix and kind.name.startswith("I"))
    whole_bits = min(kind.bits, 8 * kind.block_bytes // kind.block)  # five ternary numbers share a byte
    precision = "f4e2m1" if kind.number_format == "f4e2m1" else "i8" if kind.bits == 8 else f"u{whole_bits}"
    scheme = Scheme(
        bits=kind.bits,
        stored_as=precision,
        number_format=kind.number_format,
        group_size=kind.group,
        symmetric=kind.symmetric,
        tensor_type=kind.name,
    )
    return Weight(name, precision, shape, size, scheme)


def read(shelf: Shelf, name: str) -> GraphDesc:
    headers = list(headers_of(shelf, name).values())
    graph = graph_of(_weight(tensor) for header in headers for tensor in header.tensors)
    settings = headers[0].settings
    architecture = str(settings.get("general.architecture", ""))
    own = {
        key.removeprefix(f"{architecture}."): settings[key] for key in settings if key.startswith(f"{architecture}.")
    }
    attrs = {key: f"{value:.7g}" if isinstance(value, float) else str(value) for key, value in own.items()}
    if architecture:
        graph.nodes.append(NodeDesc(str(len(graph.nodes)), architecture, ops.ARCHITECTURE, attrs))
    if any(key.startswith("quantize.imatrix.") for key in settings):  # their values are paths of its maker's
        graph.recipe["llama.cpp/importance_matrix"] = "True"
    return graph
