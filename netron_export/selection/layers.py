"""Each layer with weights, with its module and the size of those weights."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, PortDesc
from netron_export.graph.dtypes import elements, stored_bytes
from netron_export.graph.scheme import Scheme, Status
from netron_export.graph.topology import Topology
from netron_export.grouping.modules import Placement
from netron_export.ops.record import Role
from netron_export.quantization.stored import is_matrix
from netron_export.selection.patterns import path_text

_LONGEST_WAY = 16  # from a stored weight to its layer, over operations that are not folded


def parameters_of(rows: Iterable[PortDesc]) -> int:
    return sum(elements(port.shape) for port in rows)


def bytes_of(rows: Iterable[PortDesc]) -> int:
    """Scales and zero points are included."""
    return sum(stored_bytes(port.precision, port.shape) + port.constant.overhead for port in rows if port.constant)


def bits_per_weight(rows: Collection[PortDesc]) -> float | None:
    """Return what a weight really takes, with its share of the scales."""
    return round(8 * bytes_of(rows) / count, 4) if (count := parameters_of(rows)) else None


class Layer(NamedTuple):
    node: NodeDesc
    status: Status
    module: Path
    weights: list[PortDesc]

    def to_dict(self) -> dict[str, Any]:
        scheme = self.status.weights or Scheme()
        return {
            "name": self.node.name,
            "type": self.node.node_type,
            "weight_bits": scheme.bits or None,
            "activation_bits": self.status.activation_bits or None,
            "status": self.status.text,
            "module": path_text(self.module),
            "group_size": scheme.group_size or None,
            "symmetric": scheme.symmetric,
            "number_format": scheme.number_format if scheme.bits else None,
            "scale_type": scheme.scale_type or None,
            "parameters": parameters_of(self.weights),
            "bytes": bytes_of(self.weights),
            "tensor_type": scheme.tensor_type or None,
            "bits_per_weight": None if self.status.is_unknown else bits_per_weight(self.weights),
        }


def distinct_weights(layers: Iterable[Layer]) -> list[PortDesc]:
    by_key = {}
    for layer in layers:
        for port in layer.weights:
            if port.constant:
                by_key[port.constant.key] = port
    return list(by_key.values())


class _Rows:
    """Finds the stored tensor behind an input. ``outer`` has those that a body's owner holds."""

    def __init__(self, topology: Topology, outer: Mapping[str, PortDesc]) -> None:
        self.topology, self.outer = topology, outer

    def behind(self, at: int, port: PortDesc) -> PortDesc | None:
        for _ in range(_LONGEST_WAY):
            if port.constant:
                return port
            if (producer := self.topology.operand(at, port.port_id)) is None:
                return None
            node = self.topology.nodes[producer]
            if node.node_type == ops.INPUT:
                return self.outer.get(node.notes.get(notes.OUTER_INPUT, ""))
            op = ops.op_of(node)
            computes_on_data = op.role is Role.COMPUTE and not op.only_moves and self.topology.producers[producer]
            if node.status or not node.inputs or computes_on_data:
                return None
            at, port = producer, node.inputs[0]
        return None

    def weights(self, at: int) -> list[PortDesc]:
        node = self.topology.nodes[at]
        op = ops.op_of(node)
        ports = [port for port in node.inputs if port.port_id in op.weights or op is ops.UNKNOWN]
        held = [port for port in ports if port.constant and port.constant.value is None]
        rows = held or [row for port in ports if (row := self.behind(at, port))]
        return [row for row in rows if is_matrix(row.shape)] or rows


def with_status(graph: GraphDesc, outer: Mapping[str, PortDesc] | None = None, owner: Path = ()) -> Iterator[Layer]:
    """Yield every node that has a status, in bodies too. Those without weights have an empty list of them."""
    if not any(node.status or node.bodies for node in graph.nodes):
        return
    topology = Topology(graph)
    rows, modules = _Rows(topology, outer or {}), Placement(topology).paths
    for at, node in enumerate(graph.nodes):
        if node.status:
            weights = rows.weights(at) if node.status.weights else []
            yield Layer(node, node.status, modules[at] or owner, weights)
        for body in node.bodies.values():
            handed = {port.port_id: row for port in node.inputs if (row := rows.behind(at, port))}
            yield from with_status(body, handed, modules[at] or owner)
