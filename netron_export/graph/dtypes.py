"""Element types, in OpenVINO's short spelling, and shapes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from netron_export.errors import ExportError
from netron_export.graph.desc import UNRANKED, Dim, PortDesc

UNKNOWN = "unspecified"
INDEX_TYPES = frozenset({"i32", "i64", "u32", "u64"})

_ALIASES = {
    "": UNKNOWN, "undefined": UNKNOWN, "none": UNKNOWN, "void": UNKNOWN,
    "bool": "boolean", "bin": "u1", "float": "f32", "double": "f64", "half": "f16", "bfloat16": "bf16",
    "qint8": "i8", "quint8": "u8", "qint32": "i32", "quint4x2": "u4",
    "float8e4m3fn": "f8e4m3", "float8e4m3fnuz": "f8e4m3fnuz", "float8e5m2": "f8e5m2",
    "float8e5m2fnuz": "f8e5m2fnuz", "float8e8m0": "f8e8m0", "float8e8m0fnu": "f8e8m0", "float4e2m1": "f4e2m1",
    "float4e2m1fn": "f4e2m1", "float6e2m3": "f6e2m3", "float6e3m2": "f6e3m2",
}  # fmt: skip
_PREFIXES = {"fp": "f", "float": "f", "int": "i", "uint": "u"}
_WIDTH = re.compile(r"(?:bf|nf|f|i|u|complex)([0-9]{1,3})(?![0-9])")

# ONNX's TensorProto.DataType by number.
_ONNX_TYPES = (
    f"{UNKNOWN} f32 u8 i8 u16 i16 i32 i64 string boolean f16 f64 u32 u64 complex64 complex128 bf16 "
    "f8e4m3 f8e4m3fnuz f8e5m2 f8e5m2fnuz u4 i4 f4e2m1 f8e8m0 u2 i2 f6e2m3 f6e3m2"
).split()

# NNCF's OpenVINO back end gives the largest int64 for a dynamic dimension. No real size comes near this bound,
# above which JavaScript rounds.
_LARGEST_DIM = 2**53 - 1


@lru_cache(maxsize=512)
def element_type(spelling: str) -> str:
    """Return the short name for any framework's spelling: ``FP32`` and ``torch.float32`` are ``f32``."""
    name = spelling.strip().lower().removeprefix("torch.")
    if alias := _ALIASES.get(name.replace("_", "")):
        return alias
    match = re.fullmatch(r"(fp|float|u?int)([0-9]+)", name)
    return _PREFIXES[match[1]] + match[2] if match else name


@lru_cache(maxsize=512)
def width(precision: str) -> int:
    """Return the bits of one element, or 0 if the type does not say."""
    match = _WIDTH.match(precision)
    if match:
        return int(match[1])
    return 8 if precision == "boolean" else 0


@lru_cache(maxsize=512)
def narrow_width(precision: str) -> int:
    """Return the bits of a type that only quantized tensors have, else 0."""
    bits = width(precision)
    return bits if precision != "boolean" and (bits <= 8 or precision in ("i16", "u16")) else 0


def is_float(precision: str) -> bool:
    """A type that is not known counts, since most tensors are floats."""
    return precision in ("f32", "f16", "bf16", "f64", UNKNOWN)


def onnx_element_type(number: Any) -> str:
    return _ONNX_TYPES[number] if isinstance(number, int) and 0 <= number < len(_ONNX_TYPES) else UNKNOWN


def onnx_type_number(precision: str) -> int:
    """Return 0 for a type that ONNX does not have."""
    return _ONNX_TYPES.index(precision) if precision in _ONNX_TYPES else 0


def dimension(value: object) -> Dim:
    """Return a size as an int, an unknown one as -1, and a symbol or range as text."""
    if type(value) is not int:
        text = "" if value is None else str(value).strip()
        if not re.fullmatch(r"[-+]?[0-9]{1,30}", text):
            return -1 if text in ("", "?") else text
        value = int(text)
    return value if 0 <= value <= _LARGEST_DIM else -1


def elements(shape: Sequence[Dim]) -> int:
    """Return the number of elements, or 0 if a dimension is not known."""
    count = 1
    for dim in shape:
        if isinstance(dim, str) or dim < 0 or count >> 64:
            return 0
        count *= dim
    return count


def stored_bytes(precision: str, shape: Sequence[Dim]) -> int:
    return (elements(shape) * width(precision) + 7) // 8


def shape_text(shape: Sequence[Dim]) -> str:
    return "[" + ",".join(["?" if dim == -1 else str(dim) for dim in shape]) + "]"


def type_text(port: PortDesc) -> str:
    """Return ``f32[?,128]``. A type that is not known is ``?``."""
    if port.precision == UNKNOWN:
        return "?" if port.shape == UNRANKED else "?" + shape_text(port.shape)
    return port.precision + shape_text(port.shape)


def value_text(port: PortDesc) -> str | None:
    """Return a small constant's value: ``1`` for a scalar, ``[0,2,1]`` for a vector."""
    if port.constant is None or port.constant.value is None:
        return None
    text = ",".join(map(str, port.constant.value))
    return f"[{text}]" if port.shape else text


def convert_nncf_dtype_to_ov_dtype(dtype: Any) -> str:
    """Return ``"f32"`` for NNCF's ``Dtype.FLOAT`` and ``"i32"`` for ``Dtype.INTEGER``.

    >>> from nncf.common.graph.layer_attributes import Dtype
    >>> convert_nncf_dtype_to_ov_dtype(Dtype.INTEGER)
    'i32'
    """
    name = str(getattr(dtype, "name", dtype)).upper()
    if name not in ("FLOAT", "INTEGER"):
        raise ExportError(f"{dtype!r} is not an NNCF Dtype. Pass Dtype.FLOAT or Dtype.INTEGER.")
    return "f32" if name == "FLOAT" else "i32"
