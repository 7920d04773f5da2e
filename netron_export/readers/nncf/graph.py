"""NNCF graphs of every back end, and anything with the same few methods. Imports no framework."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from netron_export import ops
from netron_export.display.text import attribute_text
from netron_export.errors import ExportError
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, Constant, Dim, EdgeDesc, GraphDesc, NodeDesc, PortDesc
from netron_export.graph.dtypes import UNKNOWN, dimension, element_type, onnx_element_type
from netron_export.graph.limits import MAX_PORT_GAP, check_operations
from netron_export.ops.spelling import spell
from netron_export.readers.nncf.attributes import own_attributes, qualified_name
from netron_export.readers.nncf.modules import restore_fx_modules, restore_modules
from netron_export.readers.nncf.weights import (
    add_packed_weights,
    add_unrecorded_weight,
    cuts_adapter,
    mark_hidden_types,
)

_WITHOUT_OUTPUT = frozenset({ops.OUTPUT, "Assign"})


def _shape(shape: Any) -> tuple[Dim, ...]:
    return UNRANKED if shape is None else tuple([dimension(dim) for dim in shape])


def _precision(dtype: Any) -> str:
    name = str(getattr(dtype, "name", dtype))
    return "i32" if name.lower() == "integer" else element_type(name)


def _operands(edges: Sequence[Any]) -> list[int]:
    """Return the edges' own port numbers, unless they repeat, as they do for a list of tensors."""
    ports = [edge.input_port_id for edge in edges]
    usable = all(type(port) is int and 0 <= port < len(ports) + MAX_PORT_GAP for port in ports)
    return ports if usable and len(set(ports)) == len(ports) else list(range(len(ports)))


def _tensor_arguments(value: Any) -> Iterator[Any]:
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensor_arguments(item)


def _own_spelling(operation: str, name: str, details: Any) -> str:
    """An operator without a shared name needs its namespace to find its record."""
    return f"nncf.{operation}" if cuts_adapter(operation, name, details) else qualified_name(operation, details)


class _Reader:
    def __init__(self, graph: Any) -> None:
        self.sources = list(graph.get_all_nodes())
        check_operations(len(self.sources))
        self.incoming = {
            node.node_id: sorted(graph.get_input_edges(node), key=lambda edge: edge.input_port_id or 0)
            for node in self.sources
        }
        self.nodes = {node.node_id: self._describe(node) for node in self.sources}
        if len(self.nodes) != len(self.sources):
            raise ExportError("two nodes of the graph have the same node_id. Give each its own.")
        self.tensors: dict[Any, dict[int, PortDesc]] = {node_id: {} for node_id in self.nodes}

    @staticmethod
    def _describe(source: Any) -> NodeDesc:
        operation = attribute_text(source.node_type)
        node_type = spell(operation)
        name = attribute_text(source.node_name)
        # torch.fx keeps NNCF's decompressors as opaque modules.
        if operation == "call_module" and "weights_decompressor" in name:
            node_type = ops.DEQUANTIZE
        details = getattr(source, "layer_attributes", None)
        if operation == "embedding" and hasattr(details, "op_args"):
            node_type = ops.EMBEDDING
        attrs = {"metatype": attribute_text(getattr(getattr(source, "metatype", None), "name", "unknown"))}
        attrs.update(own_attributes(operation, details))
        spelled = operation if node_type != operation else _own_spelling(operation, name, details)
        found = {} if node_type == spelled else {notes.SOURCE_TYPE: spelled}
        return NodeDesc(str(source.node_id), name, node_type, attrs, notes=found, source=source)

    def _tensor(self, edge: Any) -> PortDesc:
        known = self.tensors.get(edge.from_node.node_id)
        if known is None:
            raise ExportError(f"an edge comes from {edge.from_node.node_name!r}, which get_all_nodes() leaves out.")
        position = edge.output_port_id or 0
        if position not in known:
            known[position] = PortDesc("", _precision(edge.dtype), _shape(edge.tensor_shape))
        return known[position]

    def _learn_true_types(self, source: Any) -> None:
        """An edge says only FLOAT or INTEGER, but a consumer's layer attributes may know more."""
        details = getattr(source, "layer_attributes", None)
        if details is None:
            return
        edges = self.incoming[source.node_id]
        if hasattr(details, "op_args"):
            arguments = list(_tensor_arguments([details.op_args, list(getattr(details, "op_kwargs", {}).values())]))
            for edge, argument in zip(edges, arguments, strict=False):
                if tuple(argument.shape) == tuple(edge.tensor_shape or ()):
                    self._tensor(edge).precision = element_type(str(argument.dtype))
        for operand, weight in (getattr(details, "constant_attributes", None) or {}).items():
            origin = self._origin(edges, operand)
            if (
                origin is not None
                and "dtype" in weight
                and self.nodes[origin.from_node.node_id].name == weight.get("name")
            ):
                self._tensor(origin).precision = element_type(str(weight["dtype"]))
        for operand, weight in (getattr(details, "weight_attrs", None) or {}).items():
            self._add_onnx_weight(source, operand, weight)

    def _origin(self, edges: Sequence[Any], operand: int) -> Any:
        """Follow first operands back, and return the edge from where the chain starts."""
        edge = next((edge for edge in edges if edge.input_port_id == operand), None)
        for _ in range(16):
            if edge is None or not self.incoming.get(edge.from_node.node_id):
                break
            edge = self.incoming[edge.from_node.node_id][0]
        return edge

    def _add_onnx_weight(self, source: Any, operand: int, weight: dict[str, Any]) -> None:
        """ONNX initializers have no nodes here. The weight belongs to the layer, or to the quantizer before it."""
        origin = self._origin(self.incoming[source.node_id], operand)
        holder = self.nodes[source.node_id if origin is None else origin.from_node.node_id]
        port_id = str(operand if origin is None else 0)
        if holder.node_type != ops.CONST and all(port.port_id != port_id for port in holder.inputs):
            name = str(weight.get("name", ""))
            precision = onnx_element_type(weight.get("dtype", 1))
            holder.inputs.append(
                PortDesc(port_id, precision, _shape(weight.get("shape")), constant=Constant(name, name))
            )

    def _add_outputs(self, node_id: Any) -> None:
        node, used = self.nodes[node_id], self.tensors[node_id]
        first = int(node.inputs[-1].port_id) + 1 if node.inputs else 0
        if not used:
            # Only edges carry types, so that of an unused output is not known.
            node.outputs = [] if node.node_type in _WITHOUT_OUTPUT else [PortDesc("", UNKNOWN, UNRANKED)]
        elif min(used) >= 0 and max(used) < len(used) + MAX_PORT_GAP:
            node.outputs = [used.get(at) or PortDesc("", UNKNOWN, UNRANKED) for at in range(max(used) + 1)]
        else:
            node.outputs = [used[at] for at in sorted(used)]
        for at, port in enumerate(node.outputs, first):
            port.port_id = str(at)
        if node.node_type == ops.CONST:
            # INTEGER hides the width of a quantized weight, and a torch.fx graph calls even those FLOAT.
            port = node.outputs[0]
            if (port.precision == "i32" and len(port.shape) > 1) or node.name.startswith("compressed_weight_updated"):
                port.constant = Constant(node.name, node.node_id, bits=8)

    def read(self) -> GraphDesc:
        for source in self.sources:
            self._learn_true_types(source)
        links = []
        for node_id, node in self.nodes.items():
            edges = self.incoming[node_id]
            for operand, edge in zip(_operands(edges), edges, strict=True):
                tensor = self._tensor(edge)
                node.inputs.append(PortDesc(str(operand), tensor.precision, tensor.shape))
                links.append((self.nodes[edge.from_node.node_id], tensor, node, str(operand)))
        for node_id, node in self.nodes.items():
            add_packed_weights(node, getattr(node.source, "layer_attributes", None))
            add_unrecorded_weight(node, self.tensors[node_id].get(0))
            if len(node.inputs) > len(self.incoming[node_id]):
                node.inputs.sort(key=lambda port: int(port.port_id))
            self._add_outputs(node_id)
        edges = [
            EdgeDesc(producer.node_id, port.port_id, node.node_id, operand) for producer, port, node, operand in links
        ]
        graph = GraphDesc(list(self.nodes.values()), edges)
        mark_hidden_types(graph)
        restore_modules(graph)
        restore_fx_modules(graph)
        return graph


def read(graph: Any) -> GraphDesc:
    try:
        return _Reader(graph).read()
    except (AttributeError, TypeError) as error:
        raise ExportError(f"this graph is not like an NNCFGraph: {error}. Build it with nncf.build_graph.") from error
