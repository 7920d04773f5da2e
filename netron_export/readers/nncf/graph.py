"""NNCF graphs of every back end, and anything with the same few methods. Imports no framework."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, Protocol

from netron_export import ops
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
from netron_export.support.text import attribute_text

_WITHOUT_OUTPUT = frozenset({ops.OUTPUT, "Assign"})
_given_port = attrgetter("input_port_id")


class _Node(Protocol):
    """What is asked of an ``NNCFNode``. Its ``metatype`` and ``layer_attributes`` may be missing."""

    node_id: Hashable
    node_name: str
    node_type: str


class _Edge(Protocol):
    from_node: _Node
    input_port_id: int
    output_port_id: int | None
    tensor_shape: Sequence[int] | None
    dtype: object


class _Graph(Protocol):
    def get_all_nodes(self) -> Iterable[_Node]: ...

    def get_input_edges(self, node: _Node) -> Iterable[_Edge]: ...


def _shape(shape: Sequence[int] | None) -> tuple[Dim, ...]:
    if shape is None:
        return UNRANKED
    return tuple(map(dimension, shape))


def _port_of(edge: _Edge) -> int:
    return edge.input_port_id or 0


def _listed_edges(graph: Any) -> dict[Hashable, list[_Edge]] | None:
    """Return the edges by consumer. NNCF's own class lists all in a third of the time that asking each node takes."""
    if getattr(graph.get_input_edges, "__module__", "") != "nncf.common.graph.graph":
        return None
    incoming: dict[Hashable, list[_Edge]] = {}
    for edge in graph.get_all_edges():
        if getattr(edge, "parallel_input_port_ids", None):  # an older NNCF lists such edges as one
            return None
        incoming.setdefault(edge.to_node.node_id, []).append(edge)
    return incoming


def _precision(dtype: object) -> str:
    name = str(getattr(dtype, "name", dtype))
    return "i32" if name.lower() == "integer" else element_type(name)


@lru_cache(maxsize=1024)
def _known_type(dtype: Any, shape: Any) -> tuple[str, tuple[Dim, ...]]:
    return _precision(dtype), _shape(shape)


def _operands(edges: Sequence[_Edge]) -> list[int]:
    """Return the edges' own port numbers, unless they repeat, as they do for a list of tensors."""
    ports = list(map(_given_port, edges))
    in_order = list(range(len(ports)))
    if ports == in_order:
        return in_order
    for port in ports:
        if type(port) is not int or not 0 <= port < len(ports) + MAX_PORT_GAP:
            return in_order
    return ports if len(set(ports)) == len(ports) else in_order


def _tensor_arguments(value: Any) -> Iterator[Any]:
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensor_arguments(item)


def _own_spelling(operation: str, name: str, details: object) -> str:
    """An operator without a shared name needs its namespace to find its record."""
    if cuts_adapter(operation, name, details):
        return f"nncf.{operation}"
    return qualified_name(operation, details)


class _Reader:
    def __init__(self, graph: _Graph) -> None:
        self.graph = graph
        self.details: dict[Hashable, Any] = {}  # the layer attributes of the nodes that have any
        self.incoming: dict[Hashable, list[_Edge]] = {}
        self.nodes: dict[Hashable, NodeDesc] = {}
        self.tensors: dict[Hashable, dict[int, PortDesc]] = {}

    def _take_nodes(self) -> None:
        sources = list(self.graph.get_all_nodes())
        check_operations(len(sources))
        listed = _listed_edges(self.graph)
        for source in sources:
            node_id, details = source.node_id, getattr(source, "layer_attributes", None)
            edges = None if listed is None else listed.get(node_id, [])
            # Edges into one port have an order only where the node is asked.
            if edges is None or (len(edges) > 1 and len(set(map(_port_of, edges))) < len(edges)):
                edges = list(self.graph.get_input_edges(source))
            if len(edges) > 1:
                edges.sort(key=_port_of)
            self.incoming[node_id], self.tensors[node_id] = edges, {}
            self.nodes[node_id] = self._describe(source, str(node_id), details)
            if details is not None:
                self.details[node_id] = details
        if len(self.nodes) != len(sources):
            raise ExportError("two nodes of the graph have the same node_id. Give each its own.")

    @staticmethod
    def _describe(source: _Node, node_id: str, details: object) -> NodeDesc:
        operation = attribute_text(source.node_type)
        node_type = spell(operation)
        name = attribute_text(source.node_name)
        # torch.fx keeps NNCF's decompressors as opaque modules.
        if operation == "call_module" and "weights_decompressor" in name:
            node_type = ops.DEQUANTIZE
        if operation == "embedding" and hasattr(details, "op_args"):
            node_type = ops.EMBEDDING
        attrs = {"metatype": attribute_text(getattr(getattr(source, "metatype", None), "name", "unknown"))}
        spelled = operation
        if details is not None:
            attrs.update(own_attributes(operation, details))
            if node_type == operation:
                spelled = _own_spelling(operation, name, details)
        node = NodeDesc(node_id, name, node_type, attrs)
        node.source = source
        if node_type != spelled:
            node.notes[notes.SOURCE_TYPE] = spelled
        return node

    def _tensor(self, edge: _Edge, producer_id: Hashable) -> PortDesc:
        known = self.tensors.get(producer_id)
        if known is None:
            raise ExportError(f"an edge comes from {edge.from_node.node_name!r}, which get_all_nodes() leaves out.")
        position = edge.output_port_id or 0
        if position not in known:
            try:
                precision, shape = _known_type(edge.dtype, edge.tensor_shape)
            except TypeError:  # a list has no hash
                precision, shape = _precision(edge.dtype), _shape(edge.tensor_shape)
            known[position] = PortDesc("", precision, shape)
        return known[position]

    def _learn_true_types(self, node_id: Hashable, details: Any) -> None:
        """An edge says only FLOAT or INTEGER, but a consumer's layer attributes may know more."""
        edges = self.incoming[node_id]
        if hasattr(details, "op_args"):
            arguments = list(_tensor_arguments([details.op_args, list(getattr(details, "op_kwargs", {}).values())]))
            for edge, argument in zip(edges, arguments, strict=False):
                if tuple(argument.shape) == tuple(edge.tensor_shape or ()):
                    self._tensor(edge, edge.from_node.node_id).precision = element_type(str(argument.dtype))
        for operand, weight in (getattr(details, "constant_attributes", None) or {}).items():
            origin = self._origin(edges, operand)
            if origin is None or "dtype" not in weight:
                continue
            if self.nodes[origin.from_node.node_id].name == weight.get("name"):
                self._tensor(origin, origin.from_node.node_id).precision = element_type(str(weight["dtype"]))
        for operand, weight in (getattr(details, "weight_attrs", None) or {}).items():
            self._add_onnx_weight(node_id, operand, weight)

    def _origin(self, edges: Sequence[_Edge], operand: int) -> _Edge | None:
        """Follow first operands back, and return the edge from where the chain starts."""
        edge = None
        for candidate in edges:
            if candidate.input_port_id == operand:
                edge = candidate
                break
        for _ in range(16):
            if edge is None or not self.incoming.get(edge.from_node.node_id):
                break
            edge = self.incoming[edge.from_node.node_id][0]
        return edge

    def _add_onnx_weight(self, node_id: Hashable, operand: int, weight: dict[str, Any]) -> None:
        """ONNX initializers have no nodes here. The weight belongs to the layer, or to the quantizer before it."""
        origin = self._origin(self.incoming[node_id], operand)
        if origin is None:
            holder, port_id = self.nodes[node_id], str(operand)
        else:
            holder, port_id = self.nodes[origin.from_node.node_id], "0"
        if holder.node_type != ops.CONST and all(port.port_id != port_id for port in holder.inputs):
            name = str(weight.get("name", ""))
            precision = onnx_element_type(weight.get("dtype", 1))
            holder.inputs.append(
                PortDesc(port_id, precision, _shape(weight.get("shape")), constant=Constant(name, name))
            )

    def _add_outputs(self, node_id: Hashable) -> None:
        node, used = self.nodes[node_id], self.tensors[node_id]
        first = int(node.inputs[-1].port_id) + 1 if node.inputs else 0
        if len(used) == 1 and 0 in used:
            node.outputs.append(used[0])
        elif not used:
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
        self._take_nodes()
        for node_id, details in self.details.items():
            self._learn_true_types(node_id, details)
        links = []
        for node_id, node in self.nodes.items():
            if not (edges := self.incoming[node_id]):
                continue
            operands = _operands(edges)
            for at, edge in enumerate(edges):
                port_id, producer_id = str(operands[at]), edge.from_node.node_id
                tensor = self._tensor(edge, producer_id)
                node.inputs.append(PortDesc(port_id, tensor.precision, tensor.shape))
                links.append((self.nodes[producer_id], tensor, node, port_id))
        for node_id, node in self.nodes.items():
            if node_id in self.details:
                add_packed_weights(node, self.details[node_id])
            add_unrecorded_weight(node, self.tensors[node_id].get(0))
            if len(node.inputs) > len(self.incoming[node_id]):
                node.inputs.sort(key=lambda port: int(port.port_id))
            self._add_outputs(node_id)
        graph_edges = []
        for producer, port, node, port_id in links:
            graph_edges.append(EdgeDesc(producer.node_id, port.port_id, node.node_id, port_id))
        graph = GraphDesc(list(self.nodes.values()), graph_edges)
        mark_hidden_types(graph)
        restore_modules(graph)
        restore_fx_modules(graph)
        return graph


def read(graph: _Graph) -> GraphDesc:
    try:
        return _Reader(graph).read()
    except (AttributeError, TypeError) as error:
        raise ExportError(f"this graph is not like an NNCFGraph: {error}. Build it with nncf.build_graph.") from error
