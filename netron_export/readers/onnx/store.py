"""The numbers of an ONNX model's constants. Only a gate opens its external data."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from netron_export.errors import ExportError
from netron_export.graph.desc import NodeDesc
from netron_export.graph.dtypes import onnx_element_type, stored_bytes
from netron_export.graph.numbers import whole_number
from netron_export.graph.store import Data, Store, in_file, in_memory
from netron_export.readers.onnx import values
from netron_export.readers.onnx.weightless import onnx

if TYPE_CHECKING:
    from onnx import TensorProto


def _size(tensor: TensorProto) -> int:
    return stored_bytes(onnx_element_type(tensor.data_type), tensor.dims)


class Tensors(Store):
    def __init__(self, tensors: dict[int, TensorProto], path: Path | None) -> None:
        """``tensors`` are by the ids of their Consts. ``path`` is the model's file."""
        self._tensors, self._path = tensors, path
        self._external: dict[int, Data] = {}

    def _external_data(self, tensor: TensorProto, model: Path) -> Data:
        entries = {entry.key: str(entry.value) for entry in tensor.external_data}
        location, offset, size = entries.get("location", ""), whole_number(entries.get("offset")), _size(tensor)
        if os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir:
            raise ExportError(f"{model}: its external data lies outside its folder. Save the model again.")
        path = model.parent / location
        if not os.path.isfile(path):
            raise ExportError(f"{model}: its external data {location!r} is missing. Put that file beside it.")
        length = whole_number(entries.get("length")) or size
        if offset < 0 or length < size or path.stat().st_size < offset + length:
            raise ExportError(f"{model}: its external data {location!r} is cut short. Copy or save the model again.")
        return in_file(onnx_element_type(tensor.data_type), path, offset, size)

    def open_all(self) -> None:
        for key, tensor in self._tensors.items():
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                if self._path is not None and _size(tensor):
                    self._external[key] = self._external_data(tensor, self._path)
            elif tensor.HasField("raw_data") and len(tensor.raw_data) < _size(tensor):
                raise ExportError(f"{self._path or 'the model'}: {tensor.name!r} is cut short. Save the model again.")

    def data_of(self, constant: NodeDesc) -> Data | None:
        tensor = self._tensors.get(id(constant))
        if tensor is None or id(constant) in self._external:
            return self._external.get(id(constant))
        content = tensor.raw_data
        if not content and (numbers := values.at_hand(tensor)) is not None:
            content = numbers.tobytes()
        return in_memory(onnx_element_type(tensor.data_type), content) if len(content) == _size(tensor) else None
