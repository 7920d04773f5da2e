"""A file's tensors: their types, how they were quantized, and where their numbers lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from netron_export.graph.desc import UNRANKED, NodeDesc
from netron_export.graph.dtypes import INDEX_TYPES, UNKNOWN, elements, narrow_width, stored_bytes, width
from netron_export.graph.scheme import Scheme, format_of
from netron_export.graph.store import Data, Store, in_file, in_memory
from netron_export.readers.builder import TensorType
from netron_export.readers.flatbuffer import Table, item, part
from netron_export.readers.tflite.schema import TYPES

_BLOCKWISE, _MULTI_AXIS = 2, 3
_SCALE_BYTES, _ZERO_POINT_BYTES = 4, 8


class Declared(NamedTuple):
    """An entry in a subgraph's list of tensors."""

    type: TensorType
    buffer: int
    is_variable: bool
    is_sparse: bool
    has_rank: bool
    quantization: Table | None
    """Only of one that has scales. Many float tensors have such a table too, with the range that was seen."""

    @property
    def bits(self) -> int:
        return narrow_width(self.type.precision) if self.quantization else 0


def declared_tensors(subgraph: Table) -> list[Declared]:
    tensors = []
    for tensor in subgraph.tables(0):
        precision, quantization = TYPES.get(tensor.number(1, "b"), UNKNOWN), tensor.optional(4)
        may_have_scales = narrow_width(precision) or precision in INDEX_TYPES
        if quantization and not (may_have_scales and (quantization.length(2) or quantization.number(4, "B"))):
            quantization = None
        kind = TensorType(precision, tensor.shape(7) or tensor.shape(0), tensor.text(3))
        is_variable, is_sparse, has_rank = tensor.number(5, "?"), tensor.optional(6), tensor.number(8, "?")
        tensors.append(
            Declared(kind, tensor.number(2), bool(is_variable), bool(is_sparse), bool(has_rank), quantization)
        )
    return tensors


def computed_type(tensor: Declared, states_ranks: bool) -> TensorType:
    """An empty shape is a scalar's, unless its writer would have said that there is a rank."""
    is_unranked = states_ranks and not tensor.has_rank and not tensor.type.shape
    return tensor.type._replace(shape=UNRANKED) if is_unranked else tensor.type


def _by_tensor_or_axis(plain: Scheme, shape: Sequence[int | str], quantization: Table) -> tuple[Scheme, int]:
    count, zero_points = quantization.length(2), quantization.numbers(3, "q")
    symmetric: bool | None = not any(zero_points)
    if plain.stored_as.startswith("u") and set(zero_points) == {1 << (plain.bits - 1)}:
        symmetric = None  # it may lie in the middle by chance
    # Old converters give a depthwise layer's bias the axis of its weight.
    axis = quantization.number(6, "i") if len(shape) > 1 else 0
    axes = str(axis) if count > 1 else ""
    scheme = replace(plain, symmetric=symmetric, scale_type="f32", per_tensor=count == 1, scale_axes=axes)
    return scheme, count * _SCALE_BYTES + len(zero_points) * _ZERO_POINT_BYTES


def scheme_of(tensor: Declared, tensors: list[Declared]) -> tuple[Scheme, int] | None:
    """Return a quantized constant's scheme and the bytes of its scales, or ``None`` for a scheme of someone's own."""
    precision, shape, quantization = tensor.type.precision, tensor.type.shape, tensor.quantization
    if quantization is None:
        return None
    plain = Scheme(bits=width(precision), stored_as=precision, number_format=format_of(precision))
    kind = quantization.number(4, "B")
    if not kind:
        return _by_tensor_or_axis(plain, shape, quantization)
    if kind not in (_BLOCKWISE, _MULTI_AXIS):
        return None
    details = quantization.table(5)
    scales = item(tensors, details.number(0, "i"), "tensor").type
    overhead, group_size = stored_bytes(scales.precision, scales.shape), max(details.number(2, "i"), 0)
    if has_zero_points := details.number(1, "i") >= 0:
        zero_points = item(tensors, details.number(1, "i"), "tensor").type
        overhead += stored_bytes(zero_points.precision, zero_points.shape)
    if kind == _MULTI_AXIS:
        axes = [str(axis) for axis in details.shape(3)]
    else:
        block = details.shape(3) or (*[1] * (len(shape) - 1), group_size)
        group_size, axes = elements(block), []
        for axis, (size, step) in enumerate(zip(shape, block, strict=False)):
            if step < elements([size]):
                axes.append(f"{axis} in groups" if step > 1 else str(axis))
    symmetric = None if has_zero_points else True
    scheme = replace(
        plain, group_size=group_size, symmetric=symmetric, scale_type=scales.precision, scale_axes=", ".join(axes)
    )
    return scheme, overhead


def has_bad_scale(tensor: Declared) -> bool:
    """A channel of zeros may have the scale 0, but not all of them."""
    scales = tensor.quantization.numbers(2, "f") if tensor.quantization else []
    return bool(scales) and not (all(map(math.isfinite, scales)) and any(scales))


class Buffers(Store):
    kind = "TFLite"

    def __init__(self, model: Table, path: Path | None) -> None:
        self._path, self._content = path, None if path else model.data
        self.spans = []
        """The start and the size of each buffer in the file."""
        for buffer in model.tables(4):
            # An offset of 1 stands in until the converter knows the true one.
            span = (buffer.number(1, "Q"), buffer.number(2, "Q")) if buffer.number(1, "Q") > 1 else buffer.span(0)
            part(model.data, *span)
            self.spans.append(span)
        self._held: dict[int, Data] = {}

    def hold(self, constant: NodeDesc, start: int, size: int) -> None:
        precision = constant.outputs[0].precision
        if self._path:
            self._held[id(constant)] = in_file(precision, self._path, start, size)
        elif self._content:
            self._held[id(constant)] = in_memory(precision, self._content[start : start + size])

    def data_of(self, constant: NodeDesc) -> Data | None:
        return self._held.get(id(constant))
