"""Assembles a graph that keeps the invariants of ``graph.desc``."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, Dim, EdgeDesc, GraphDesc, NodeDesc, PortDesc
from netron_export.graph.dtypes import INDEX_TYPES, UNKNOWN, dimension, element_type, elements
from netron_export.graph.limits import check_operations
from netron_export.ops.spelling import spell


class TensorType(NamedTuple):
    precision: str = UNKNOWN
    shape: Sequence[Dim] = UNRANKED
    name: str = ""


Tensor = tuple[NodeDesc, PortDesc]


def tensor_type(port: PortDesc) -> TensorType:
    return TensorType(port.precision, port.shape)


def worth_reading(precision: str, shape: Sequence[Dim]) -> bool:
    """Whether a constant is of the kind that may steer an operation, so that its numbers should be read."""
    return precision in INDEX_TYPES and len(shape) < 2 and 0 < elements(shape) <= ops.MAX_SHOWN_VALUES


def best_name(names: Iterable[str]) -> str:
    """Pick the name that a person gave a tensor. Converters add numbers and ``hidden_states.3``."""
    return min((name for name in names if name and not name[0].isdigit()), key=lambda n: (len(n), n), default="")


def note_names(end: NodeDesc, names: Iterable[str]) -> None:
    """Record all the names by which a program may ask for an input or an output, if there is a choice."""
    given = sorted(name for name in names if name and not name[0].isdigit())
    if len(given) > 1:
        end.notes[notes.NAMES] = ",".join(given)


def drop_usual_variable_type(node: NodeDesc) -> None:
    """A ReadValue declares its state's type and shape, which is worth keeping only where its output has others."""
    kind, shape = node.attrs.pop("variable_type", "dynamic"), node.attrs.pop("variable_shape", "...")
    for output in node.outputs[:1]:
        if kind != "dynamic" and element_type(kind) != output.precision:
            node.attrs["variable_type"] = element_type(kind)
        if shape not in ("...", "") and tuple(dimension(dim.strip()) for dim in shape.split(",")) != tuple(
            output.shape
        ):
            node.attrs["variable_shape"] = shape


def graph_name(name: str | None) -> str:
    """OpenVINO numbers the models of a process, and that number must not change the export."""
    return "Graph" if not name or re.fullmatch(r"Model_?\d+", name) else name


class Builder:
    def __init__(self, name: str | None = None) -> None:
        self.graph = GraphDesc([], [], name=graph_name(name))

    def add(
        self,
        name: str,
        operation: str,
        outputs: Sequence[TensorType],
        *,
        operands: int = 0,
        node_type: str | None = None,
        attrs: dict[str, str] | None = None,
        source: Any = None,
    ) -> NodeDesc:
        """Add a node with room for ``operands`` inputs. ``operation`` is the source's own spelling."""
        nodes = self.graph.nodes
        check_operations(len(nodes) + 1)
        node_type = node_type or spell(operation)
        ports = [PortDesc(str(at), out.precision, out.shape, name=out.name) for at, out in enumerate(outputs, operands)]
        spelling = {} if node_type == operation else {notes.SOURCE_TYPE: operation}
        node = NodeDesc(str(len(nodes)), name, node_type, attrs, None, ports, notes=spelling, source=source)
        nodes.append(node)
        return node

    def connect(self, tensor: Tensor, node: NodeDesc, operand: int) -> None:
        """Feed an operand. Call this in the order of the operands."""
        producer, port = tensor
        node.inputs.append(PortDesc(str(operand), port.precision, port.shape))
        self.graph.edges.append(EdgeDesc(producer.node_id, port.port_id, node.node_id, str(operand)))

    def make_room(self, node: NodeDesc) -> None:
        """Number a node's outputs anew, after it has got more inputs than it had room for."""
        new = {port.port_id: str(at) for at, port in enumerate(node.outputs, int(node.inputs[-1].port_id) + 1)}
        for port in node.outputs:
            port.port_id = new[port.port_id]
        for edge in self.graph.edges:
            if edge.from_node == node.node_id:
                edge.from_port = new[edge.from_port]

    def add_result(self, name: str, tensor: Tensor, source: Any = None) -> NodeDesc:
        node = self.add(name, ops.OUTPUT, (), source=source)
        self.connect(tensor, node, 0)
        return node


def functions_graph(functions: dict[str, GraphDesc]) -> GraphDesc:
    """Return the one graph of a program, or for several a box for each that unfolds to it."""
    if len(functions) == 1:
        return next(iter(functions.values()))
    builder = Builder()
    for name, body in functions.items():
        body.name = name
        builder.add(name, ops.FUNCTION, ()).bodies["body"] = body
    return builder.graph
