"""The tensors of an XNNPACK graph. Of scales and zero points, only their number and kind are looked at."""

from __future__ import annotations

from typing import NamedTuple

from netron_export.graph.desc import Constant
from netron_export.graph.dtypes import UNKNOWN, elements, stored_bytes, width
from netron_export.graph.scheme import Scheme
from netron_export.readers.builder import TensorType
from netron_export.readers.flatbuffer import Table

_TYPES = dict(enumerate("f32 f16 i8 u8 i32 i8 i32 i4 i8 i4 i8 i32 f32 bf16".split(), 1))
_DYNAMIC_TYPES = 9, 11
_QUANTIZED_VALUE = 2
_PER_CHANNEL, _PER_TENSOR, _PER_GROUP = 1, 2, 4
_IS_INPUT, _IS_OUTPUT = 1, 2


class Value(NamedTuple):
    type: TensorType
    sizes: tuple[int, ...]
    buffer: int
    """Where a constant's numbers are, else 0."""
    input_at: int | None
    output_at: int | None
    """These two are positions among the arguments of the delegate's call."""
    is_dynamic: bool
    """Its range is measured in each run."""
    is_quantized_by_layer: bool
    """The first releases had no node for a dynamic quantizer."""
    quantization: tuple[int, Table] | None

    @property
    def bits(self) -> int:
        return width(self.type.precision) if self.quantization else 0


def read_values(entries: list[Table]) -> dict[int, Value]:
    values = {}
    for entry in entries:
        kind, tensor = entry.union(0)
        quantization = None
        if kind == _QUANTIZED_VALUE:
            quantization, tensor = tensor.union(1), tensor.table(0)
        datatype, sizes, position, flags = tensor.number(0, "h"), tensor.shape(2, "I"), *map(tensor.number, (4, 5))
        values[tensor.number(6)] = Value(
            TensorType(_TYPES.get(datatype, UNKNOWN), sizes),
            sizes,
            buffer=tensor.number(3),
            input_at=position if flags & _IS_INPUT else None,
            output_at=position if flags & _IS_OUTPUT else None,
            is_dynamic=datatype in _DYNAMIC_TYPES,
            is_quantized_by_layer=bool(tensor.number(7, "h")),
            quantization=quantization,
        )
    return values


def _scheme(value: Value, kind: int, scales: Table) -> tuple[Scheme, int] | None:
    """Return it with the number of scales. Only a tensor with one scale has a zero point."""
    precision, count = value.type.precision, elements(value.sizes)
    if kind == _PER_TENSOR:
        is_centred = scales.number(1, "i") == (128 if precision == "u8" else 0)
        return Scheme(bits=value.bits, stored_as=precision, symmetric=is_centred, scale_type="f32", per_tensor=True), 1
    if kind not in (_PER_CHANNEL, _PER_GROUP):
        return None
    axis = scales.number(1, "i")
    channels = elements(value.sizes[axis : axis + 1]) or 1
    axes, scale_type, group_size = str(axis), "f32", 0
    if kind == _PER_GROUP and (scales.length(3) or not scales.length(0)):
        scale_type = "bf16"
    if kind == _PER_GROUP and 0 < scales.number(2, "i") < count // channels:
        axes, group_size = f"{axis}, 1 in groups", scales.number(2, "i")
    scheme = Scheme(
        bits=value.bits,
        stored_as=precision,
        group_size=group_size,
        symmetric=True,
        scale_type=scale_type,
        scale_axes=axes,
    )
    return scheme, count // group_size if group_size else channels


def constant_of(value: Value, name: str, key: str) -> Constant:
    if value.quantization is None:
        return Constant(name, key, opaque=value.type.precision == UNKNOWN)
    described = _scheme(value, *value.quantization) if value.bits else None
    if described is None:
        return Constant(name, key, opaque=True)
    scheme, scales = described
    return Constant(name, key, overhead=stored_bytes(scheme.scale_type, (scales,)), scheme=scheme)
