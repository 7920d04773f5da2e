"""Copies of an ONNX model's parts without their weights. They are built up: a cleared copy keeps its memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from netron_export.errors import require
from netron_export.graph.dtypes import elements

if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto

onnx = require("onnx", "reading an ONNX model")

# Shape inference needs the values of small constants, such as a target shape or the sizes of a Split.
KEPT_ELEMENTS = 64
_KEPT_INDICES = 4096

_Attribute, _Tensor = onnx.AttributeProto, onnx.TensorProto
_HOLDERS = {
    _Attribute.TENSOR, _Attribute.TENSORS, _Attribute.SPARSE_TENSOR, _Attribute.SPARSE_TENSORS,
    _Attribute.GRAPH, _Attribute.GRAPHS,
}  # fmt: skip
_LISTS = {
    "value_floats": ("floats", _Tensor.FLOAT),
    "value_ints": ("ints", _Tensor.INT64),
    "value_strings": ("strings", _Tensor.STRING),
}


def is_weight(tensor: TensorProto) -> bool:
    may_steer = len(tensor.dims) == 1 and tensor.data_type in (_Tensor.INT32, _Tensor.INT64)
    return elements(tensor.dims) > (_KEPT_INDICES if may_steer else KEPT_ELEMENTS)


def declaration(tensor: TensorProto) -> Any:
    return onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)


def _header(tensor: TensorProto) -> Any:
    return _Tensor(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)


def _tensor(tensor: TensorProto) -> Any:
    return _header(tensor) if is_weight(tensor) else tensor


def _sparse(sparse: SparseTensorProto) -> Any:
    return onnx.SparseTensorProto(values=_header(sparse.values), dims=sparse.dims)


def _body(graph: GraphProto) -> Any:
    return onnx.GraphProto(
        name=graph.name,
        node=nodes(graph.node),
        input=graph.input,
        output=graph.output,
        initializer=[tensor for tensor in graph.initializer if not is_weight(tensor)],
        sparse_initializer=map(_sparse, graph.sparse_initializer),
        value_info=[*map(declaration, filter(is_weight, graph.initializer)), *graph.value_info],
    )


def _attribute(attribute: AttributeProto) -> Any:
    if attribute.type not in _HOLDERS or attribute.ref_attr_name:
        return attribute
    held = {}
    if attribute.HasField("t"):
        held["t"] = _tensor(attribute.t)
    if attribute.HasField("sparse_tensor"):
        held["sparse_tensor"] = _sparse(attribute.sparse_tensor)
    if attribute.HasField("g"):
        held["g"] = _body(attribute.g)
    return _Attribute(
        name=attribute.name,
        type=attribute.type,
        tensors=map(_tensor, attribute.tensors),
        sparse_tensors=map(_sparse, attribute.sparse_tensors),
        graphs=map(_body, attribute.graphs),
        **held,
    )


def _held_weight(attribute: AttributeProto) -> Any:
    """Return the tensor of a Constant's attribute, or its header, if it is a weight."""
    tensor = attribute.t
    if attribute.name in _LISTS:
        field, data_type = _LISTS[attribute.name]
        tensor = _Tensor(data_type=data_type, dims=[len(getattr(attribute, field))])
    return tensor if is_weight(tensor) else None


def _weight_stand_in(constant: NodeProto, weight: TensorProto) -> Any:
    """Inference would miss an empty Constant's numbers. This operator states a type and a shape, in every opset."""
    return onnx.helper.make_node(
        "RandomNormal", [], constant.output, domain=constant.domain, dtype=weight.data_type, shape=list(weight.dims)
    )


def _node(node: NodeProto) -> Any:
    if node.op_type == "Constant" and node.domain in ("", "ai.onnx"):
        for attribute in node.attribute:
            if (weight := _held_weight(attribute)) is not None:
                return _weight_stand_in(node, weight)
    if not any(attribute.type in _HOLDERS for attribute in node.attribute):
        return node
    fields = _fields(node, "op_type", "domain", "overload", "input", "output")
    return onnx.NodeProto(attribute=map(_attribute, node.attribute), **fields)


def _fields(proto: NodeProto | FunctionProto, *names: str) -> dict[str, Any]:
    return {field.name: value for field, value in proto.ListFields() if field.name in names}


def nodes(originals: Iterable[NodeProto]) -> list[Any]:
    """Return a node for each, with outputs of the same types. One that holds no tensor is not copied."""
    return [_node(node) for node in originals]


def function(original: FunctionProto) -> Any:
    fields = _fields(
        original, "name", "domain", "overload", "input", "output", "attribute", "opset_import", "value_info"
    )
    defaults = map(_attribute, original.attribute_proto)
    return onnx.FunctionProto(node=nodes(original.node), attribute_proto=defaults, **fields)
