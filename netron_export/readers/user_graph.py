"""A ``GraphDesc`` that a user or a plug-in made: checked, and copied into the form that readers guarantee."""

from __future__ import annotations

from netron_export.errors import ExportError
from netron_export.graph import notes
from netron_export.graph.desc import EdgeDesc, GraphDesc, NodeDesc, PortDesc
from netron_export.graph.dtypes import dimension, element_type
from netron_export.graph.limits import MAX_GROUP_DEPTH, MAX_PORT_GAP, check_depth, check_operations
from netron_export.graph.status_notes import parsed_status
from netron_export.ops.spelling import spell
from netron_export.support.text import as_texts, attribute_text

_Ports = dict[tuple[str, str], PortDesc]
"""Our ports, by the user's own node and port ids."""


def _numbers(ports: list[PortDesc]) -> list[int]:
    """Return the ports' own numbers if they are rising operand numbers, else their positions."""
    ids = [str(port.port_id) for port in ports]
    numbers = [int(text) for text in ids if text.isdecimal() and len(text) < 9]
    rising = len(numbers) == len(ids) and numbers == sorted(set(numbers))
    return numbers if rising and max(numbers, default=0) < len(ids) + MAX_PORT_GAP else list(range(len(ids)))


def _port(number: int, port: PortDesc) -> PortDesc:
    shape = tuple([dimension(dim) for dim in port.shape])
    return PortDesc(str(number), element_type(str(port.precision)), shape, name=port.name, constant=port.constant)


def _node(given: NodeDesc, depth: int) -> NodeDesc:
    operation, numbers = attribute_text(given.node_type), _numbers(given.inputs)
    first_output = max(max(numbers, default=-1) + 1, *_numbers(given.outputs[:1]), 0)
    node = NodeDesc(
        str(given.node_id),
        attribute_text(given.name),
        spell(operation) or "Unknown",
        as_texts(given.attrs),
        [_port(number, port) for number, port in zip(numbers, given.inputs, strict=True)],
        [_port(number, port) for number, port in enumerate(given.outputs, first_output)],
        notes=as_texts(given.notes),
        group=tuple([name if isinstance(name, str) else str(name) for name in given.group])[:MAX_GROUP_DEPTH],
        bodies={label: read(body, depth + 1) for label, body in given.bodies.items()},
        source=given.source,
    )
    if node.node_type != operation:
        node.notes.setdefault(notes.SOURCE_TYPE, operation)
    if status := parsed_status(node.notes):
        node.status, node.notes[notes.STATUS] = status, status.text
    return node


def _index_ports(table: _Ports, node: NodeDesc, theirs: list[PortDesc], ours: list[PortDesc]) -> None:
    for old, new in zip(theirs, ours, strict=True):
        if table.setdefault((node.node_id, str(old.port_id)), new) is not new:
            raise ExportError(f"duplicate port id {old.port_id!r} in {node.name!r}. Give each port its own.")


def _edge(given: EdgeDesc, outputs: _Ports, free_inputs: _Ports) -> EdgeDesc:
    source = outputs.get((str(given.from_node), str(given.from_port)))
    target = free_inputs.pop((str(given.to_node), str(given.to_port)), None)
    if source is None or target is None:
        raise ExportError(f"{given} names a port that does not exist or already has an edge. Correct the edge.")
    target.precision, target.shape, target.constant = source.precision, source.shape, None
    return EdgeDesc(str(given.from_node), source.port_id, str(given.to_node), target.port_id)


def read(graph: GraphDesc, depth: int = 0) -> GraphDesc:
    check_depth(depth)
    check_operations(len(graph.nodes))
    nodes: dict[str, NodeDesc] = {}
    inputs: _Ports = {}
    outputs: _Ports = {}
    for given in graph.nodes:
        node = _node(given, depth)
        if nodes.setdefault(node.node_id, node) is not node:
            raise ExportError(f"duplicate node id {node.node_id!r}, at {given.name!r}. Give each node its own.")
        _index_ports(inputs, node, given.inputs, node.inputs)
        _index_ports(outputs, node, given.outputs, node.outputs)
    edges = [_edge(edge, outputs, inputs) for edge in graph.edges]
    checked = GraphDesc(list(nodes.values()), edges, name=attribute_text(graph.name), view=dict(graph.view))
    checked.recipe = graph.recipe
    return checked
