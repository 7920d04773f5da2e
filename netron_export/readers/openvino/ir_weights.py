"""What an IR file says about its weights, and the few numbers that are read from the ``.bin``."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from netron_export import ops
from netron_export.errors import ExportError
from netron_export.graph.desc import Constant, Dim, GraphDesc, NodeDesc, PortDesc
from netron_export.graph.dtypes import INDEX_TYPES, element_type, elements, stored_bytes, width
from netron_export.graph.numbers import whole_number
from netron_export.graph.store import STRUCT_CODES, Data, Store, in_file, unpacked
from netron_export.readers.builder import worth_reading
from netron_export.readers.settings import note_settings
from netron_export.readers.xmlfile import Element

_ALIGNMENT = 64


class Bin(Store):
    """Where the constants of one IR lie in its ``.bin``."""

    kind = "OpenVINO"

    def __init__(self) -> None:
        self._end = 0
        self._small: list[tuple[NodeDesc, int]] = []
        self._places: dict[int, tuple[int, int]] = {}  # by the id of its node
        self._found: Path | None = None
        self._path: Path | None = None  # the same, once it may be read

    def locate(self, node: NodeDesc) -> None:
        """Note a Const's place, and drop the attributes that only repeat its port or change with each save."""
        attrs = node.attrs
        precision = attrs.pop("element_type", None)
        attrs.pop("shape", None)
        if precision and node.outputs:
            node.outputs[0].precision = element_type(precision)
        if "offset" in attrs:
            self.place(node, attrs.pop("offset"), attrs.pop("size", None))

    def place(self, node: NodeDesc, offset_text: str | None, size_text: str | None) -> None:
        offset, size = whole_number(offset_text), whole_number(size_text)
        if offset + size > self._end:
            self._end = offset + size
        self._places[id(node)] = offset, size
        if node.node_type == ops.CONST and node.outputs and node.outputs[0].precision in INDEX_TYPES:
            port = node.outputs[0]
            if worth_reading(port.precision, port.shape) and size == stored_bytes(port.precision, port.shape):
                self._small.append((node, offset))

    def read_small_values(self, xml_path: Path, graph: GraphDesc) -> None:
        graph.store = self
        if self._end:
            self.lacks = f"{xml_path} has no .bin that fits it"
        for suffix in ".bin", ".BIN":
            with suppress(OSError, ValueError, struct.error):
                path = xml_path.with_suffix(suffix)
                if not path.is_file():
                    continue
                self._found = path
                # A .bin of another size is a stale one or a pointer, and would give false values.
                if 0 <= path.stat().st_size - self._end < _ALIGNMENT:
                    self._read_from(path, graph)
                    self._path, self.lacks = path, ""
                    return

    def open_all(self) -> None:
        if self._found and (size := self._found.stat().st_size) < self._end:
            raise ExportError(
                f"{self._found}: it is cut short, with {size:,} of {self._end:,} bytes. Copy or save the model again."
            )
        self._path = self._found  # OpenVINO also runs one that is too long

    def data_of(self, constant: NodeDesc) -> Data | None:
        offset, size = self._places.get(id(constant), (-1, 0))
        if self._path is None or offset < 0 or not constant.outputs:
            return None
        port = constant.outputs[0]
        return (
            in_file(port.precision, self._path, offset, size)
            if size == stored_bytes(port.precision, port.shape)
            else None
        )

    def _numbers(self, file: BinaryIO, constant: NodeDesc) -> Sequence[float] | None:
        port = constant.outputs[0]
        offset, size = self._places.get(id(constant), (0, 0))
        if size != stored_bytes(port.precision, port.shape):
            return None
        file.seek(offset)
        return unpacked(file.read(size), port.precision)

    def _read_from(self, path: Path, graph: GraphDesc) -> None:
        values: dict[tuple[int, str, tuple[Dim, ...]], tuple[int, ...]] = {}
        with path.open("rb") as file:
            for node, offset in self._small:
                port = node.outputs[0]
                key = offset, port.precision, tuple(port.shape)
                if key not in values:
                    layout = f"<{elements(port.shape)}{STRUCT_CODES[port.precision]}"
                    file.seek(offset)
                    values[key] = struct.unpack(layout, file.read(struct.calcsize(layout)))
                port.constant = Constant(node.name, node.node_id, values[key])
            note_settings(graph, partial(self._numbers, file))


def _blob_shape(node: NodeDesc, tag: str, count: int, input_shape: Sequence[Dim]) -> tuple[int, ...]:
    """A blob has only a size. Give it the shape that the layer's attributes imply, if that has this size."""
    attrs = node.attrs
    shape: tuple[int, ...] = ()
    if tag == "weights" and (rows := whole_number(attrs.get("out-size"))):
        shape = rows, count // rows
    elif tag == "weights" and node.node_type == "Convolution":
        sizes = (
            [attrs["kernel-y"], attrs.get("kernel-x", "")]
            if "kernel-y" in attrs
            else attrs.get("kernel", "").split(",")
        )
        channels = elements(input_shape[1:2]) // (whole_number(attrs.get("group")) or 1)
        shape = (whole_number(attrs.get("output")), channels, *[whole_number(size.strip()) for size in sizes[:8]])
    return shape if shape and math.prod(shape) == count else (count,)


def attach_blobs(
    node: NodeDesc, blobs: list[Element], precision: str, input_shape: Sequence[Dim], weights: Bin
) -> None:
    """Up to version 7 a layer owns its weights. Turn them into constant inputs, as in later versions."""
    for blob in blobs:
        weights.place(node, blob.get("offset"), blob.get("size"))
        if node.node_type == ops.CONST:
            continue
        stored = element_type(blob.get("precision") or precision)
        count = max(whole_number(blob.get("size")), 0) * 8 // (width(stored) or 32)
        constant = Constant(f"{node.name}/{blob.tag}", f"blob {id(node)} {blob.tag}")
        shape = _blob_shape(node, blob.tag, count, input_shape)
        node.inputs.append(PortDesc(str(len(node.inputs)), stored, shape, constant=constant))
    for at, port in enumerate(node.outputs, len(node.inputs)):
        port.port_id = str(at)
