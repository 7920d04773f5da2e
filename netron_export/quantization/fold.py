"""Turns constants, with the chains that decompress them, into ports of the layers that use them."""

from __future__ import annotations

from netron_export import ops
from netron_export.display.totals import Totals
from netron_export.graph import notes
from netron_export.graph.desc import Constant, EdgeDesc, GraphDesc, NodeDesc, PortDesc, clone, rebuilt
from netron_export.graph.topology import Topology
from netron_export.ops.record import Op
from netron_export.quantization.chains import Operands, Stored, advance
from netron_export.quantization.scheme import set_status
from netron_export.quantization.weights import weight_status


def _bare(port: PortDesc, constant: Constant | None = None) -> PortDesc:
    return PortDesc(port.port_id, port.precision, port.shape, name=port.name, constant=constant)


def _with_rows(node: NodeDesc, rows: Operands) -> list[PortDesc]:
    inputs = node.inputs.copy()
    for at, port in enumerate(inputs):
        if (stored := rows.get(port.port_id)) is not None:
            steers = stored.value is not None and ops.steering_role(node, port.port_id) is not None
            inputs[at] = stored.row(port, steers)
    return inputs


def _body_prefix(prefix: str, node: NodeDesc, label: str) -> str:
    return f"{prefix}{node.node_id}/{label}/"


class _Folding:
    """One graph. ``outer`` has the constant operands of the node that runs it, and ``prefix`` keeps keys apart."""

    def __init__(self, graph: GraphDesc, outer: Operands, prefix: str) -> None:
        self.graph, self.outer, self.prefix = graph, outer, prefix
        self.topology = topology = Topology(graph)
        self.read = {edge.from_node for edge in graph.edges}
        # Netron would let a Result swallow its constant, so that one stays a box.
        results = [at for at, node in enumerate(graph.nodes) if node.node_type == ops.OUTPUT]
        self.returned = {edge.from_node for at in results for edge in topology.incoming[at]}
        self.stored: list[Stored | None] = [None] * len(graph.nodes)  # for each node whose output is constant
        self.kept: list[NodeDesc | None] = [None] * len(graph.nodes)
        self.edges: list[EdgeDesc] = []

    def run(self) -> GraphDesc:
        nodes = self.graph.nodes
        for at in self.topology.order:
            node = nodes[at]
            if node.node_type == ops.CONST and not node.inputs and node.outputs:
                self._take_constant(at, node)
            else:
                self._take_operation(at, node)
        return rebuilt(self.graph, [node for node in self.kept if node is not None], self.edges, fold="true")

    def _can_be_row(self, node: NodeDesc) -> bool:
        return len(node.outputs) == 1 and node.node_id in self.read and node.node_id not in self.returned

    def _take_constant(self, at: int, node: NodeDesc) -> None:
        port = node.outputs[0]
        constant = Constant(node.name, self.prefix + node.node_id)
        if given := port.constant:
            constant.value, constant.bits, constant.zero = given.value, given.bits, given.zero
        self.stored[at] = Stored.of(constant, port)
        # One that nothing reads goes: PT2E leaves each float weight beside its quantized copy.
        if node.node_id in self.read and not self._can_be_row(node):
            box = self.kept[at] = clone(node)
            box.outputs = [_bare(port) for port in node.outputs]

    def _constant_operands(self, at: int, node: NodeDesc) -> tuple[Operands, Operands]:
        """Return those that become rows, and those that come from a box. Keep the edges that stay."""
        rows: Operands = {}
        drawn: Operands = {}
        incoming = self.topology.incoming[at]
        for edge, producer in zip(incoming, self.topology.producers[at], strict=True):
            operand = self.stored[producer]
            if operand is not None and self.kept[producer] is None:
                rows[edge.to_port] = operand
                continue
            self.edges.append(edge)
            if operand is not None:
                drawn[edge.to_port] = operand
        if len(incoming) < len(node.inputs):
            rows.update((port.port_id, Stored.of(port.constant, port)) for port in node.inputs if port.constant)
        return rows, drawn

    def _take_operation(self, at: int, node: NodeDesc) -> None:
        rows, drawn = self._constant_operands(at, node)
        constants = {**rows, **drawn} if drawn else rows
        if not constants and not node.bodies:
            self.kept[at] = node
            if self.outer and node.node_type == ops.INPUT:
                self.stored[at] = self._handed_in(node)
            return
        op = ops.op_of(node)
        if _gives_constant(node, op, constants):
            link = advance(node, op.role, constants)
            self.stored[at] = link or max(constants.values(), key=lambda operand: operand.count)
            if link is not None and not drawn and self._can_be_row(node):
                return
        self.kept[at] = self._folded(node, op, rows, constants)

    def _handed_in(self, parameter: NodeDesc) -> Stored | None:
        """Return the constant that a body gets through this input, unless each round replaces it."""
        if notes.BACK_EDGE_FROM in parameter.notes:
            return None
        return self.outer.get(parameter.notes.get(notes.OUTER_INPUT, ""))

    def _folded(self, node: NodeDesc, op: Op, rows: Operands, constants: Operands) -> NodeDesc:
        new = clone(node)
        new.inputs = _with_rows(node, rows)
        has_data = len(constants) < len(node.inputs)
        if op.weights and has_data and node.status is None and (status := weight_status(node, op, constants)):
            set_status(new, status)
        if node.bodies:
            new.bodies = {
                label: _Folding(body, constants, _body_prefix(self.prefix, node, label)).run()
                for label, body in node.bodies.items()
            }
        return new


def _gives_constant(node: NodeDesc, op: Op, constants: Operands) -> bool:
    return len(constants) == len(node.inputs) and bool(node.outputs) and not op.changing and not node.bodies


def fold_weights(graph: GraphDesc) -> GraphDesc:
    """Fold every constant into its consumers, and note on each layer with weights how they are stored."""
    return _Folding(graph, {}, "").run()


def unfolded(graph: GraphDesc, folded: GraphDesc) -> GraphDesc:
    """Return ``graph`` as it is, but with the statuses that folding found, and its weights marked as such."""
    weights = {key: port.constant for key, (port, _) in Totals(folded.nodes).weights.items()}

    def annotate(graph: GraphDesc, folded: GraphDesc, prefix: str) -> GraphDesc:
        twins = {node.node_id: node for node in folded.nodes}
        nodes = [clone(node) for node in graph.nodes]
        for node in nodes:
            if twin := twins.get(node.node_id):
                node.notes, node.status = twin.notes, twin.status
                node.bodies = {
                    label: annotate(body, twin.bodies[label], _body_prefix(prefix, node, label))
                    for label, body in node.bodies.items()
                }
            if node.node_type == ops.CONST:
                weight = weights.get(prefix + node.node_id)
                mark = weight and Constant(node.name, weight.key, bits=weight.bits)
                node.outputs = [_bare(port, mark) for port in node.outputs]
        return rebuilt(graph, nodes)

    return annotate(graph, folded, "")
