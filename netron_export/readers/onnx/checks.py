"""Refuses the damage that protobuf lets through. ONNX's own checker also refuses models that are worth a look."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from netron_export.errors import ExportError
from netron_export.graph.limits import check_depth

if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

# The field that holds an attribute's value, by the number of its type.
VALUE_FIELDS = {
    1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 6: "floats", 7: "ints", 8: "strings", 9: "tensors", 10: "graphs",
    11: "sparse_tensor", 12: "sparse_tensors", 13: "tp", 14: "type_protos",
}  # fmt: skip
# Some writers fill in a zero or an empty text for every scalar.
_TELLING_FIELDS = frozenset(VALUE_FIELDS.values()) - {"f", "i", "s"}


def damaged(cause: str) -> ExportError:
    return ExportError(f"{cause}, so the model is damaged. Export it again.")


def check_names(*names: str | bytes) -> None:
    """Protobuf gives bytes for a text that it cannot decode."""
    if bytes in map(type, names):
        name = next(name for name in names if isinstance(name, bytes))
        raise damaged(f"the name {repr(name[:80])[1:]} is not UTF-8")


def _check_attribute(attribute: AttributeProto, owner: str, depth: int) -> None:
    check_names(attribute.name, attribute.ref_attr_name)
    own = VALUE_FIELDS.get(attribute.type)
    if own is None and not attribute.ref_attr_name:
        raise damaged(f"the attribute {attribute.name!r} of {owner!r} has no type")
    for field, value in attribute.ListFields():
        if field.name != own and (field.name in _TELLING_FIELDS or (field.name in ("f", "i", "s") and value)):
            raise damaged(f"the attribute {attribute.name!r} of {owner!r} holds a value that is not of its type")
    if own not in ("f", "i", "s", "ints"):
        sparse_values = [sparse.values for sparse in (attribute.sparse_tensor, *attribute.sparse_tensors)]
        check_names(*[tensor.name for tensor in (attribute.t, *attribute.tensors, *sparse_values)])
        bodies = [attribute.g] if attribute.HasField("g") else attribute.graphs
        for body in bodies:
            _check_graph(body, depth + 1)


def _check_nodes(nodes: Iterable[NodeProto], depth: int) -> None:
    for node in nodes:
        check_names(node.name, node.op_type, node.domain, getattr(node, "overload", ""), *node.input, *node.output)
        for attribute in node.attribute:
            _check_attribute(attribute, node.name or node.op_type, depth)


def _check_graph(graph: GraphProto, depth: int) -> None:
    check_depth(depth)
    values = *graph.input, *graph.output, *graph.value_info, *graph.initializer
    sparse_values = [sparse.values for sparse in graph.sparse_initializer]
    check_names(graph.name, *[value.name for value in (*values, *sparse_values)])
    _check_nodes(graph.node, depth)


def _check_function(function: FunctionProto) -> None:
    check_names(function.name, function.domain, getattr(function, "overload", ""))
    check_names(*function.input, *function.output, *function.attribute)
    for attribute in function.attribute_proto:
        if attribute.ref_attr_name:
            raise damaged(f"a default of the function {function.name!r} refers to another attribute")
        _check_attribute(attribute, function.name, 0)
    _check_nodes(function.node, 0)


def check_model(model: ModelProto) -> None:
    if not model.HasField("graph"):
        raise ExportError("this ONNX model is empty: it has no graph. Export it again.")
    _check_graph(model.graph, 0)
    for function in model.functions:
        _check_function(function)
