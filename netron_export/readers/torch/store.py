"""The numbers of a PyTorch model's constants, in memory or in a ``.pt2`` file. Nothing is unpickled for them."""

from __future__ import annotations

import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from netron_export.errors import ExportError, require
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.dtypes import element_type, stored_bytes, width
from netron_export.graph.store import Data, Store, in_file
from netron_export.readers.settings import note_settings

_LOCAL_HEADER = struct.Struct("<26xHH")  # of a member of a zip file: the lengths of its name and its extra field


def with_store(graph: GraphDesc, store: Store) -> GraphDesc:
    graph.store = store
    note_settings(graph, store.numbers_of)
    return graph


class Held(Store):
    """Tensors in memory, by the names of their Consts."""

    kind = "PyTorch"

    def __init__(self, tensors: Mapping[Any, Any]) -> None:
        self._tensors = tensors

    def data_of(self, constant: NodeDesc) -> Data | None:
        tensor = self._tensors.get(constant.name)
        if hasattr(tensor, "__tensor_flatten__"):  # of a subclass, only the scales can be NaN
            tensor = getattr(tensor, "scale", None)
        if tensor is None or type(tensor).__name__ not in ("Tensor", "Parameter"):
            return None
        if tensor.is_meta or tensor.is_quantized or tensor.is_nested or str(tensor.layout) != "torch.strided":
            return None
        torch = require("torch", "reading a PyTorch model")
        flat, step = tensor.detach().reshape(-1), tensor.element_size()

        def read(start: int, end: int) -> bytes:
            part = flat[start // step : -(-end // step)].cpu().clone(memory_format=torch.contiguous_format)
            return bytes(part.view(torch.uint8).numpy().tobytes()[start % step :][: end - start])

        return Data(element_type(str(tensor.dtype)), flat.numel() * step, read)


class Place(NamedTuple):
    """``start`` counts numbers, from the start of the member."""

    member: zipfile.ZipInfo | None
    start: int


class Archived(Store):
    """The plain tensors of a ``.pt2`` file, by the names of their Consts."""

    kind = "PyTorch"

    def __init__(self, path: Path, places: Mapping[str, Place]) -> None:
        self._path, self._places = path, places

    def open_all(self) -> None:
        for name, place in self._places.items():
            if place.member is None:
                raise ExportError(f"{self._path}: the numbers of {name!r} are missing. Save the program again.")

    def data_of(self, constant: NodeDesc) -> Data | None:
        member, start = self._places.get(constant.name, (None, 0))
        port = constant.outputs[0]
        offset, size = start * width(port.precision) // 8, stored_bytes(port.precision, port.shape)
        if member is None or offset < 0 or offset + size > member.file_size or member.header_offset < 0:
            return None
        if member.compress_type != zipfile.ZIP_STORED:  # PyTorch itself compresses nothing
            return None
        header = in_file("u8", self._path, member.header_offset, _LOCAL_HEADER.size).read(0, _LOCAL_HEADER.size)
        offset += member.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(header))
        return in_file(port.precision, self._path, offset, size)
