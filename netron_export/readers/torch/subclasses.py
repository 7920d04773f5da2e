"""Tensor subclasses in an exported program, whose graph takes the numbers and scales out of each.

Only the graph is asked, so that a program and its ``.pt2`` file read alike. Symmetry alone takes the zero points.
"""

from __future__ import annotations

from collections.abc import Mapping

from netron_export import ops
from netron_export.graph.desc import UNRANKED, Constant, GraphDesc, PortDesc
from netron_export.graph.dtypes import elements, narrow_width
from netron_export.graph.scheme import Scheme, format_of
from netron_export.graph.topology import Topology
from netron_export.readers.torch.stated import part_bytes, unreadable_port

_ACCESS = "access_subclass_inner_tensor"


def restate(topology: Topology, at: int, stored: PortDesc) -> None:
    """Give a constant another type and scheme, at both ends of its edges."""
    node = topology.nodes[at]
    port = node.outputs[0]
    port.precision, port.shape, port.constant = stored.precision, stored.shape, stored.constant
    for consumer in topology.consumers[at]:
        fed = {edge.to_port for edge in topology.incoming[consumer] if edge.from_node == node.node_id}
        for operand in topology.nodes[consumer].inputs:
            if operand.port_id in fed:
                operand.precision, operand.shape = stored.precision, stored.shape


def _inner_tensors(topology: Topology, at: int) -> dict[int, str]:
    """Return the name of each plain tensor that the graph takes out of a constant, by the node that takes it."""
    parts = {}
    pending = [at]
    while pending:  # a subclass may hold another
        holder = pending.pop()
        inner = [reader for reader in topology.consumers[holder] if topology.nodes[reader].node_type == _ACCESS]
        pending += inner
        if not inner and holder != at:
            parts[holder] = topology.nodes[holder].attrs.get("attr", "")
    return parts


class _Subclass:
    def __init__(self, topology: Topology, at: int, parts: dict[int, str], symmetric: bool | None) -> None:
        self.topology, self.at, self.parts, self.symmetric = topology, at, parts, symmetric
        self.whole = topology.nodes[at]

    def _port(self, at: int) -> PortDesc:
        return self.topology.nodes[at].outputs[0]

    def _bytes(self, at: int) -> int:
        return part_bytes(self._port(at))

    def _stored(self, numbers: int) -> PortDesc:
        port, whole = self._port(numbers), self.whole.outputs[0]
        if elements(port.shape) != elements(whole.shape) or not narrow_width(port.precision):
            return unreadable_port(self.whole.name, self.whole.node_id, whole, list(map(self._port, self.parts)))
        others = {name: at for at, name in self.parts.items() if at != numbers}
        constant = Constant(self.whole.name, self.whole.node_id, overhead=sum(map(self._bytes, others.values())))
        constant.scheme = Scheme(
            bits=narrow_width(port.precision),
            stored_as=port.precision,
            number_format=format_of(port.precision),
            symmetric=self.symmetric,
            scale_type=self._port(others["scale"]).precision if "scale" in others else "",
            per_tensor="scale" in others and elements(self._port(others["scale"]).shape) == 1,
            origin="tensor subclass",
        )
        return PortDesc("", port.precision, whole.shape, constant=constant)

    def _make_constant(self, at: int, name: str) -> None:
        node = self.topology.nodes[at]
        node.name, node.node_type, node.attrs, node.inputs, node.notes = name, ops.CONST, {}, [], {}

    def _decompresses(self, part: int, numbers: int) -> bool:
        """Integers may enter a product as they are, and their scales are then applied to its output."""
        readers = [self.topology.nodes[reader] for reader in self.topology.consumers[part]]
        return self._port(numbers).precision != "i8" or any(ops.op_of(reader).is_quantizer for reader in readers)

    def _detach(self, at: int) -> None:
        """A scale or zero point comes from a constant of its own. That has no size, for it is no parameter."""
        name = f"{self.whole.name}.{self.parts[at]}"
        constant = Constant(name, name, zero=self.symmetric if self.parts[at] == "zero_point" else None)
        self.topology.nodes[at].inputs = [PortDesc("0", self._port(at).precision, UNRANKED, constant=constant)]

    def _derived(self) -> set[int]:
        """Return the operations that follow from this tensor alone."""
        derived, pending = {self.at}, [self.at]
        while pending:
            for reader in set(self.topology.consumers[pending.pop()]) - derived:
                if derived.issuperset(self.topology.producers[reader]):
                    derived.add(reader)
                    pending.append(reader)
        return derived - {self.at}

    def _open_nf4(self) -> set[int]:
        """Some twenty operations decompress it. Their result stands for the weight, and the others go."""
        derived, count = self._derived(), elements(self.whole.outputs[0].shape)
        results = {at for at in derived if not derived.issuperset(self.topology.consumers[at])}
        blocks = 0
        for at, name in self.parts.items():
            if name == "quantized_scalers":
                blocks = elements(self._port(at).shape)
                break
        if not blocks or any(elements(self._port(at).shape) != count for at in results):
            self.whole.outputs[0].constant = Constant(self.whole.name, self.whole.node_id, opaque=True)
            return set()
        scheme = Scheme(
            bits=4, stored_as="nf4", number_format=format_of("nf4"), group_size=count // blocks, origin="NF4Tensor"
        )
        overhead = 0
        for at, name in self.parts.items():
            if name != "quantized_data":
                overhead += self._bytes(at)
        constant = Constant(self.whole.name, self.whole.node_id, overhead=overhead, scheme=scheme)
        for at in results:
            restate(self.topology, at, PortDesc("", "nf4", self._port(at).shape, constant=constant))
            self._make_constant(at, f"{self.whole.name}.quantized_data")
        return derived - results

    def open(self) -> set[int]:
        """Give the weight the type of its numbers, and return the nodes that must go."""
        if "nf4" in self.parts.values():
            return self._open_nf4()
        numbers = max(self.parts, key=lambda at: (self.parts[at] == "qdata", self._bytes(at)))
        restate(self.topology, self.at, self._stored(numbers))
        for at in self.parts.keys() - {numbers}:
            if self._decompresses(at, numbers):
                self._detach(at)
        return set()


def open_subclasses(graph: GraphDesc, wrapped: Mapping[str, bool | None]) -> GraphDesc:
    """``wrapped`` has the weights that are known to be subclasses, and whether each is symmetric.

    One that the graph takes whole is opaque.
    """
    if not wrapped and all(node.node_type != _ACCESS for node in graph.nodes):
        return graph
    topology = Topology(graph)
    gone: set[str] = set()
    # Listed first, because opening a subclass makes new constants.
    constants = [at for at, node in enumerate(graph.nodes) if node.node_type == ops.CONST]
    for at in constants:
        node = graph.nodes[at]
        if parts := _inner_tensors(topology, at):
            for step in _Subclass(topology, at, parts, wrapped.get(node.name)).open():
                gone.add(graph.nodes[step].node_id)
        elif node.name in wrapped:
            node.outputs[0].constant = Constant(node.name, node.node_id, opaque=True)
    graph.nodes = [node for node in graph.nodes if node.node_id not in gone]
    fed = set()
    for node in graph.nodes:
        for port in node.inputs:
            if port.constant is None:
                fed.add((node.node_id, port.port_id))
    graph.edges = [edge for edge in graph.edges if (edge.to_node, edge.to_port) in fed]
    return graph
