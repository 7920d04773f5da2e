"""The outer program: its header, methods and values. The numbers of fields are those of ``program.fbs``."""

from __future__ import annotations

import mmap
import os
import re
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from netron_export.errors import ExportError
from netron_export.graph.desc import Dim
from netron_export.graph.dtypes import UNKNOWN, elements, stored_bytes
from netron_export.readers.builder import TensorType
from netron_export.readers.flatbuffer import Allowance, Table, damaged, item, part, unpacked
from netron_export.support.text import unique

_IDENTIFIER = b"ET12"
_LONGEST_NAME = 100
_SCALAR_TYPES = {
    0: "u8", 1: "i8", 2: "i16", 3: "i32", 4: "i64", 5: "f16", 6: "f32", 7: "f64", 8: "complex32", 9: "complex64",
    10: "complex128", 11: "boolean", 12: "i8", 13: "u8", 14: "i32", 15: "bf16", 16: "u4", 17: "u2", 22: "u16",
    23: "f8e5m2", 24: "f8e4m3", 25: "f8e5m2fnuz", 26: "f8e4m3fnuz", 27: "u16", 28: "u32", 29: "u64",
}  # fmt: skip


class Kind(IntEnum):
    """Of a method's value."""

    NULL, INT, BOOL, DOUBLE, TENSOR, STRING, INTS, DOUBLES, BOOLS, TENSORS, OPTIONAL_TENSORS = range(1, 12)


class Step(IntEnum):
    """The kind of an instruction."""

    KERNEL, DELEGATE, MOVE, JUMP, FREE = range(1, 6)


class Declared(NamedTuple):
    """A tensor among a method's values."""

    precision: str
    sizes: tuple[int, ...]
    """The largest, if it is dynamic."""
    is_dynamic: bool = False
    name: str = ""
    stored_at: int | str | None = None
    """Only of a constant. It is a name if the numbers are in a ``.ptd`` file."""
    place: tuple[int, ...] | None = None
    """Its planned memory: the arena, the offset and the size. A view has that of its base."""

    @property
    def type(self) -> TensorType:
        """The file has a bound for each axis of a dynamic tensor, and does not tell which of them vary."""
        shape: list[Dim] = list(self.sizes)
        for axis, size in enumerate(self.sizes):
            if self.is_dynamic and size > 1:
                shape[axis] = f"1..{size}"
        return TensorType(self.precision, tuple(shape))


class Delegate(NamedTuple):
    backend: str
    blob: memoryview


def scalar_type(number: int) -> str:
    return _SCALAR_TYPES.get(number, UNKNOWN)


def declared_tensor(tensor: Table) -> Declared:
    precision, sizes = scalar_type(tensor.number(0, "b")), tensor.shape(2)
    buffer, memory, dynamism, extra = tensor.number(5), tensor.optional(6), tensor.number(8, "b"), tensor.optional(9)
    name = extra.text(1) if extra else ""
    if memory is None and extra and extra.number(2, "b"):
        return Declared(precision, sizes, name=name, stored_at=name)
    if memory is None and buffer:
        return Declared(precision, sizes, name=name, stored_at=buffer)
    place = None
    if memory and elements(sizes):
        place = memory.number(0), memory.number(1), memory.number(2), stored_bytes(precision, sizes)
    if dynamism > 1:  # it has no bound
        sizes = (-1,) * len(sizes)
    return Declared(precision, sizes, bool(dynamism), name, place=place)


def instructions(plan: Table) -> list[Table]:
    return [instruction for chain in plan.tables(5) for instruction in chain.tables(2)]


def is_constant_method(plan: Table) -> bool:
    """Such as a language model's ``get_max_seq_len``."""
    return not plan.length(3) and not any(chain.length(2) for chain in plan.tables(5))


class Program:
    def __init__(self, root: Table, segments: list[memoryview]) -> None:
        self.methods, self.inline_blobs = _methods(root), root.tables(3)
        self.segments, self._root = segments, root

    @cached_property
    def _constants(self) -> dict[int | str, memoryview]:
        views: dict[int | str, memoryview] = {}
        for at, buffer in enumerate(self._root.tables(2)):
            views[at] = buffer.blob(0)
        if segment := self._root.optional(5):
            for at, offset in enumerate(segment.numbers(1, "Q")):
                views[at] = item(self.segments, segment.number(0), "segment")[offset:]
        for entry in self._root.tables(7):
            views[entry.text(0)] = item(self.segments, entry.number(1), "segment")
        return views

    def constant(self, stored_at: int | str) -> memoryview | None:
        """Return the bytes from a constant's start on. One with a name may be in a ``.ptd`` file instead."""
        return self._constants.get(stored_at)

    def delegate(self, entry: Table) -> Delegate:
        reference = entry.table(1)
        if reference.number(0, "b"):
            return Delegate(entry.text(0), item(self.segments, reference.number(1), "segment"))
        return Delegate(entry.text(0), item(self.inline_blobs, reference.number(1), "delegate").blob(0))


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            raise ExportError("the file is empty. Download or write it again.")
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _check_identifier(identifier: bytes) -> None:
    if identifier == _IDENTIFIER:
        return
    if re.fullmatch(rb"ET[0-9]{2}", identifier):
        raise ExportError(
            f"this ExecuTorch file has the format {identifier.decode()}, and only ET12 can be read. "
            "Write it with ExecuTorch 0.1 or later, or update netron-export."
        )
    raise ExportError("this is not an ExecuTorch program. Pass the file that `to_executorch()` wrote.")


def _methods(root: Table) -> dict[str, Table]:
    """A method's name becomes a part of paths, so it must be a harmless one."""
    methods, taken = {}, dict[str, int]()
    for plan in root.tables(1):
        name = re.sub(r"[^\w-]", "_", plan.text(0)[:_LONGEST_NAME], flags=re.ASCII) or "method"
        methods[unique(name, taken, "{}_{}")] = plan
    if not methods:
        raise damaged("it has no method")
    return methods


def open_program(path: Path) -> Program:
    mapping = _mapped(path)
    data = memoryview(mapping)
    _check_identifier(bytes(data[4:8]))
    program_size, segments_start = len(data), 0
    if re.fullmatch(rb"eh[0-9]{2}", data[8:12]):
        program_size, segments_start = unpacked("QQ", data, 16)
    root = Table.root(part(data, 0, program_size), Allowance(mapping))
    segments = []
    for segment in root.tables(4):
        size = segment.number(1, "Q")
        segments.append(part(data, segments_start + segment.number(0, "Q"), size) if size else data[:0])
    for buffer in root.tables(2):  # an older file ends with these, and may have been cut there
        buffer.blob(0)
    return Program(root, segments)
