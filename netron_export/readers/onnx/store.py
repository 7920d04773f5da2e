"""The numbers of an ONNX model's constants, and what they tell of a scheme. Only a gate opens external data."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netron_export.errors import ExportError
from netron_export.graph.desc import NodeDesc
from netron_export.graph.dtypes import onnx_element_type, stored_bytes, width
from netron_export.graph.numbers import whole_number
from netron_export.graph.store import Data, Store, in_file, in_memory
from netron_export.ops.record import Op, Role
from netron_export.readers.onnx import values
from netron_export.readers.onnx.weightless import onnx

if TYPE_CHECKING:
    from onnx import TensorProto
_TOO_MANY_FOR_CHANCE = 4


def are_centred(zero_points: Any, precision: str) -> bool | None:
    """Whether zero points make a symmetric scheme. A single unsigned one may lie in the middle by chance."""
    if not precision.startswith("u"):
        return not zero_points.astype("float32").any()
    if zero_points.size < _TOO_MANY_FOR_CHANCE or not 0 < width(precision) <= 64:
        return None
    return bool((zero_points.astype("int64") == 1 << (width(precision) - 1)).all())


def stated_width(op: Op, numbers: list[Any]) -> int:
    """Return the width that a quantizer's operand gives, or that the two integer bounds of a Clip leave."""
    if not numbers or any(array.size != 1 for array in numbers):
        return 0
    if op.role is Role.CLIP:
        if len(numbers) != 2 or numbers[0].dtype.name not in ("int8", "uint8", "int16", "uint16"):
            return 0
        low, high = (int(array.item()) for array in numbers)
        return max(high - low, 0).bit_length()
    bits = numbers[0].item()
    return int(bits) if bits in range(1, 33) else 0


def _size(tensor: TensorProto) -> int:
    return stored_bytes(onnx_element_type(tensor.data_type), tensor.dims)


class Tensors(Store):
    kind = "ONNX"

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
