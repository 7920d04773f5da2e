"""The types of an ONNX model's tensors, inferred on a copy that has no weights."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from netron_export import ops
from netron_export.graph.desc import UNRANKED, Dim
from netron_export.graph.dtypes import dimension, elements, onnx_element_type
from netron_export.ops.onnx import ALIASES
from netron_export.readers.builder import TensorType
from netron_export.readers.onnx import weightless
from netron_export.readers.onnx.checks import check_names
from netron_export.readers.onnx.weightless import onnx

if TYPE_CHECKING:
    from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TypeProto, ValueInfoProto
if TYPE_CHECKING:
    from onnx import ModelProto

# Older releases keep a record of 140 bytes for each element of a vector, although they know none of its values.
_FRUGAL_RELEASE = (1, 24)
_LONGEST_VECTOR = 1_000_000


def _is_affordable(light: ModelProto) -> bool:
    """Return whether inference may follow values, such as a computed target shape, as well as types."""
    major, minor = onnx.__version__.split(".")[:2]
    if (int(major), int(minor)) >= _FRUGAL_RELEASE:
        return True
    graph = onnx.shape_inference.infer_shapes(light).graph
    for value in (*graph.input, *graph.value_info):
        sizes = value.type.tensor_type.shape.dim
        if len(sizes) == 1 and sizes[0].dim_value > _LONGEST_VECTOR:
            return False
    return True


def _size(dim: Any) -> Dim:
    if dim.HasField("dim_value"):
        return dimension(dim.dim_value)
    check_names(dim.dim_param)
    # Inference numbers the sizes that it does not know: unk__12.
    return dimension(None if dim.dim_param.startswith("unk__") else dim.dim_param)


def value_type(proto: TypeProto) -> TensorType:
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        inner = value_type(getattr(proto, kind).elem_type)
        if kind == "optional_type":
            return inner
        return TensorType(f"sequence of {inner.precision}", inner.shape)
    if kind != "tensor_type":
        return TensorType()
    tensor = proto.tensor_type
    precision = onnx_element_type(tensor.elem_type)
    if not tensor.HasField("shape"):
        return TensorType(precision, UNRANKED)
    return TensorType(precision, tuple(map(_size, tensor.shape.dim)))


def _replace_unknown_operators(graph: GraphProto) -> None:
    """ONNX cannot infer through ONNX Runtime's own operators, so standard ones stand in for them."""
    for node in graph.node:
        domain = ALIASES.get(node.domain, node.domain)
        if domain not in ("com.microsoft", "qonnx") or any(a.name == "channels_last" and a.i for a in node.attribute):
            continue
        stand_in = ops.DOMAINS[domain].get(node.op_type, ops.UNKNOWN).infers_as
        if node.op_type in ("MatMulNBits", "MatMulBnb4") and node.input and node.output:
            sizes = {attribute.name: attribute.i for attribute in node.attribute}
            weight = f"{node.output[0]} stand-in"
            graph.input.append(onnx.helper.make_tensor_value_info(weight, 1, [sizes.get("K"), sizes.get("N")]))
            operation, operands = "MatMul", [node.input[0], weight]
        elif stand_in and not (node.op_type == "FusedMatMul" and node.attribute):
            operation, positions = stand_in
            operands = [node.input[at] for at in positions if at < len(node.input)]
        else:
            continue
        node.op_type, node.domain = operation, ""
        node.input[:] = operands


def _with_types(light: ModelProto) -> Any:
    _replace_unknown_operators(light.graph)
    try:
        return onnx.shape_inference.infer_shapes(light, data_prop=_is_affordable(light)).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        return light.graph  # a model that does not check is still worth a look


class Inference:
    """Gives a model's graph, or a function in one call, as a graph with every type that can be inferred."""

    def __init__(self, model: ModelProto) -> None:
        self.model = model

    @cached_property
    def functions(self) -> list[FunctionProto]:
        return [weightless.function(function) for function in self.model.functions]

    def _light_model(
        self, opsets: Iterable[OperatorSetIdProto], nodes: Iterable[NodeProto], inputs: Iterable[ValueInfoProto]
    ) -> Any:
        light = onnx.ModelProto(ir_version=max(self.model.ir_version, 8), opset_import=opsets, functions=self.functions)
        light.graph.node.extend(weightless.nodes(nodes))
        light.graph.input.extend(inputs)
        return light

    def of_graph(self) -> Any:
        graph = self.model.graph
        light = self._light_model(self.model.opset_import, graph.node, graph.input)
        light.graph.output.extend(graph.output)
        light.graph.value_info.extend(graph.value_info)
        declared = {value.name for value in graph.input}
        for tensor in graph.initializer:
            if elements(tensor.dims) <= weightless.KEPT_ELEMENTS and tensor.data_location != onnx.TensorProto.EXTERNAL:
                light.graph.initializer.append(tensor)
            elif tensor.name not in declared:
                light.graph.input.append(weightless.declaration(tensor))
        return _with_types(light)

    def of_function(self, function: FunctionProto, inputs: Iterable[ValueInfoProto]) -> Any:
        return _with_types(self._light_model(function.opset_import, function.node, inputs))
