"""The values that ONNX's attributes and tensors hold."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from netron_export.graph.dtypes import onnx_element_type
from netron_export.readers.onnx.checks import VALUE_FIELDS, damaged
from netron_export.readers.onnx.weightless import is_weight, onnx
from netron_export.support.text import attribute_text

if TYPE_CHECKING:
    from onnx import AttributeProto, NodeProto, TensorProto

LITERALS = {"value_int": "i", "value_ints": "ints", "value_float": "f", "value_floats": "floats"}
_LIST_FIELDS = "floats", "ints", "strings", "tensors", "graphs", "sparse_tensors", "type_protos"
_NOT_REAL = onnx.TensorProto.STRING, onnx.TensorProto.COMPLEX64, onnx.TensorProto.COMPLEX128
_LONGEST_LIST = 16


def text_of(node: NodeProto, attribute: AttributeProto) -> str:
    field = VALUE_FIELDS[attribute.type]
    value = getattr(attribute, field)
    if attribute.HasField("t"):
        return f"{onnx_element_type(value.data_type)}{list(value.dims)}"
    # The classical machine-learning operators keep what they have learned in attributes.
    if field in _LIST_FIELDS and (len(value) > _LONGEST_LIST or node.domain == "ai.onnx.ml"):
        return f"{len(value)} values"
    if attribute.floats or isinstance(value, float):
        return ",".join(f"{number:.7g}" for number in attribute.floats or [value])
    if field in ("ints", "strings"):
        return attribute_text(list(value))
    return attribute_text(value) if field in ("i", "s") else ""


def literal(attribute: AttributeProto, owner: str) -> TensorProto:
    """Return a Constant's number or list as a tensor. A weight gets only its header."""
    field = LITERALS[attribute.name]
    if field != VALUE_FIELDS[attribute.type]:
        raise damaged(f"the attribute {attribute.name!r} of {owner!r} has the wrong type")
    value, is_float = getattr(attribute, field), field.startswith("f")
    if field in _LIST_FIELDS:
        dims, numbers = [len(value)], value
    else:
        dims, numbers = [], [value]
    data_type = onnx.TensorProto.FLOAT if is_float else onnx.TensorProto.INT64
    tensor: TensorProto = onnx.TensorProto(data_type=data_type, dims=dims)
    if not is_weight(tensor):
        storage: Any = tensor.float_data if is_float else tensor.int64_data
        storage.extend(numbers)
    return tensor


def at_hand(tensor: TensorProto) -> Any:
    """Return a tensor's numbers, or ``None`` if they are in another file or damaged."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL or tensor.data_type in _NOT_REAL:
        return None
    if math.prod(tensor.dims) > 8 * tensor.ByteSize():  # ONNX would fill up a packed tensor to this size
        return None
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        return None


def numbers_of(tensor: TensorProto | None) -> list[float] | None:
    array = None if tensor is None else at_hand(tensor)
    if array is None:
        return None
    return list((array if array.dtype.kind in "iub" else array.astype("float64")).reshape(-1).tolist())
