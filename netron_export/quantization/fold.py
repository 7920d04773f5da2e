"""Turns constants, with the chains that decompress them, into ports of the layers that use them."""

from __future__ import annotations

from dataclasses import replace

from netron_export import ops
from netron_export.display.totals import Totals
from netron_export.graph import notes
from netron_export.graph.desc import Constant, EdgeDesc, GraphDesc, NodeDesc, PortDesc, clone, has_weights, rebuilt
from netron_export.graph.dtypes import INDEX_TYPES
from netron_export.graph.file_format import is_from_format_1
from netron_export.graph.scheme import COMBINED, NO_AXES, UNKNOWN_STATUS, Status
from netron_export.graph.status_notes import set_status
from netron_export.graph.topology import Topology
from netron_export.ops.record import Op, Role
from netron_export.quantization.axes import axes_text, quantizer_spread
from netron_export.quantization.chains import advance, computed
from netron_export.quantization.combined import combined, possible_weights
from netron_export.quantization.order import order_text
from netron_export.quantization.stored import Operands, Stored, is_matrix
from netron_export.quantization.weights import as_used, holds_unread_weight, weight_of

_LONGEST_DETOUR = 8
_PICKED = "a part or shape that is chosen at run time"


def _bare(port: PortDesc, constant: Constant | None = None) -> PortDesc:
    return PortDesc(port.port_id, port.precision, port.shape, name=port.name, constant=constant)


def _with_rows(node: NodeDesc, rows: Operands) -> list[PortDesc]:
    inputs = node.inputs.copy()
    for at, port in enumerate(inputs):
        if (stored := rows.get(port.port_id)) is not None:
            steers = stored.value is not None and ops.steering_role(node, port.port_id) is not None
            inputs[at] = stored.row(port, steers)
    return inputs


def _note_what_rows_hide(node: NodeDesc, rows: Operands) -> None:
    """A row does not show a Transpose that keeps its shape, and an export drops a quantizer's ranges."""
    orders = []
    for port in node.inputs:
        stored = rows.get(port.port_id)
        if stored is None or not stored.order:
            continue
        if text := order_text(stored.order, tuple(stored.first_shape) == tuple(port.shape)):
            orders.append(f"input {port.port_id}: {text}")
    # What a file has recorded stays, since the file may lack what told it.
    if orders:
        node.notes = {notes.REORDERED: "; ".join(orders), **node.notes}
    if "0" not in rows and ops.op_of(node).is_quantizer:
        axes = axes_text(quantizer_spread(node), node.inputs[0].shape)
        if axes not in ("", NO_AXES):
            node.notes = {notes.RANGE_AXES: axes, **node.notes}


def _body_prefix(prefix: str, node: NodeDesc, label: str) -> str:
    return f"{prefix}{node.node_id}/{label}/"


def _key(prefix: str, node: NodeDesc) -> str:
    given = node.outputs[0].constant if node.outputs else None
    return given.key if given and given.is_shared else prefix + node.node_id


def constants_by_key(graph: GraphDesc, prefix: str = "") -> dict[str, NodeDesc]:
    """Return the Consts of a graph and its bodies, by the keys that their rows get."""
    constants = {}
    for node in graph.nodes:
        if node.node_type == ops.CONST:
            constants[_key(prefix, node)] = node
        for label, body in node.bodies.items():
            constants |= constants_by_key(body, _body_prefix(prefix, node, label))
    return constants


class _Folding:
    """One graph. ``outer`` has the constant operands of the node that runs it, and ``prefix`` keeps keys apart."""

    def __init__(self, graph: GraphDesc, outer: Operands, prefix: str, is_refold: bool) -> None:
        self.graph, self.outer, self.prefix = graph, outer, prefix
        self.topology = Topology(graph)
        self.read: set[str] = set()
        self.returned: set[str] = set()
        self.stored: list[Stored | None] = [None] * len(graph.nodes)  # for each node whose output is constant
        self.picked: dict[int, Stored] = {}  # for each node that gives a weight, in a part or shape chosen at run time
        self.is_refold = is_refold
        self.kept: list[NodeDesc | None] = [None] * len(graph.nodes)
        self.edges: list[EdgeDesc] = []

    def _note_readers(self) -> None:
        self.read = {edge.from_node for edge in self.graph.edges}
        # Netron would let a Result swallow its constant, so that one stays a box.
        for at, node in enumerate(self.graph.nodes):
            if node.node_type == ops.OUTPUT:
                for edge in self.topology.incoming[at]:
                    self.returned.add(edge.from_node)

    def run(self) -> GraphDesc:
        self._note_readers()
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
        key, given = _key(self.prefix, node), port.constant
        if given is None:
            constant = Constant(node.name, key)
        else:
            constant = Constant(
                node.name,
                key,
                given.value,
                given.bits,
                given.overhead,
                given.zero,
                given.scheme,
                given.input_bits,
                given.opaque,
                given.has_input_scale,
            )
        stored = self.stored[at] = Stored.of(constant, port)
        if not constant.scheme:
            stored.overhead = 0  # the chain counts it
        # One that nothing reads goes: PT2E leaves each float weight beside its quantized copy.
        if node.node_id in self.read and not self._can_be_row(node):
            box = self.kept[at] = clone(node)
            box.outputs = [_bare(port) for port in node.outputs]

    def _constant_operands(self, at: int, node: NodeDesc) -> tuple[Operands, Operands]:
        """Return those that become rows, and those that come from a box. Keep the edges that stay."""
        rows: Operands = {}
        drawn: Operands = {}
        incoming, position = self.topology.incoming[at], self.topology.position
        for edge in incoming:  # a strict `zip` with the producers takes longer to make than this loop to run
            producer = position[edge.from_node]
            operand = self.stored[producer]
            if operand is not None and self.kept[producer] is None:
                rows[edge.to_port] = operand
                continue
            self.edges.append(edge)
            if operand is not None:
                drawn[edge.to_port] = operand
        if len(incoming) < len(node.inputs):
            for port in node.inputs:
                if port.constant:
                    rows[port.port_id] = self._held(node, port, port.constant)
        return rows, drawn

    def _held(self, node: NodeDesc, port: PortDesc, constant: Constant) -> Stored:
        stored = Stored.of(constant, port)
        if self.is_refold and constant.bits:  # its chain is gone
            stored.learn(bits=constant.bits, stored_as=port.precision)
            stored.is_scaled = ops.op_of(node).role is not Role.CLIP
        return stored

    def _picked_operands(self, at: int) -> Operands:
        operands = {}
        for edge in self.topology.incoming[at]:
            if (producer := self.topology.position[edge.from_node]) in self.picked:
                operands[edge.to_port] = self.picked[producer]
        return operands

    def _take_operation(self, at: int, node: NodeDesc) -> None:
        rows, drawn = self._constant_operands(at, node)
        constants = {**rows, **drawn} if drawn else rows
        picked = self._picked_operands(at) if self.picked else {}
        if not constants and not picked and not node.bodies:
            self.kept[at] = node
            if self.outer and node.node_type == ops.INPUT:
                self.stored[at] = self._handed_in(at, node)
            return
        op = ops.op_of(node)
        if _gives_constant(node, op, constants):
            link = advance(node, op, constants)
            self.stored[at] = link or computed(node, op, constants)
            if link is None or drawn or not self._can_be_row(node):
                self.kept[at] = self._with_rows(node, rows, constants)
            return
        if op.weights:
            constants = as_used(node, op, constants)
            rows = {port_id: constants[port_id] for port_id in rows}
        new = self.kept[at] = self._with_rows(node, rows, constants)
        if op.weights or op is ops.UNKNOWN:
            self._give_status(at, new, op, constants, picked)
        self._follow_pick(at, node, op, {**constants, **picked} if picked else constants)

    def _handed_in(self, at: int, parameter: NodeDesc) -> Stored | None:
        """Return the constant that a body gets through this input, unless each round replaces it."""
        source = parameter.notes.get(notes.BACK_EDGE_FROM)
        if source is not None and source not in self._results_that_return(at):
            return None
        return self.outer.get(parameter.notes.get(notes.OUTER_INPUT, ""))

    def _results_that_return(self, at: int) -> list[str]:
        nodes, consumers = self.graph.nodes, self.topology.consumers
        copies = [reader for reader in consumers[at] if nodes[reader].node_type == "Identity"]
        results = []
        for same in at, *copies:
            for reader in consumers[same]:
                if nodes[reader].node_type == ops.OUTPUT:
                    results.append(nodes[reader].name)
        return results

    def _with_rows(self, node: NodeDesc, rows: Operands, constants: Operands) -> NodeDesc:
        new = clone(node)
        new.inputs = _with_rows(node, rows)
        if constants:
            _note_what_rows_hide(new, rows)
        if node.bodies:
            new.bodies = {}
            for label, body in node.bodies.items():
                prefix = _body_prefix(self.prefix, node, label)
                new.bodies[label] = _Folding(body, constants, prefix, self.is_refold).run()
        return new

    def _follow_pick(self, at: int, node: NodeDesc, op: Op, operands: Operands) -> None:
        """A weight stays one through a Gather of an expert, a Slice, or a Reshape to a computed shape."""
        if op.role in (Role.PICK, Role.REARRANGE) and node.outputs:
            stored = operands.get("0")
            if stored is None or stored.holds_indices or not _keeps_a_matrix(node.inputs[0], op):
                return
            picked = (advance(node, op, {"0": stored}) or stored).copy()
            if op.looks_up:
                picked.lookups += (at,)
            self.picked[at] = picked
        elif len(operands) == len(node.inputs) and node.outputs and (link := advance(node, op, operands)):
            self.picked[at] = link
        elif node.outputs and (mixed := combined(node, op, operands)):
            self.picked[at] = mixed

    def _multiplies_positions(self, at: int) -> bool:
        """Whether a layer's input is integers that were only turned into floats, as that of rotary frequencies is."""
        source = None
        for producer in self.topology.producers[at]:
            if self.stored[producer] is None and producer not in self.picked:
                source = producer
                break
        for _ in range(_LONGEST_DETOUR):
            if source is None:
                return False
            node = self.graph.nodes[source]
            if node.node_type in ("Range", "arange") or any(port.precision in INDEX_TYPES for port in node.outputs):
                return True
            if ops.op_of(node).role is not Role.REARRANGE:
                return False
            source = self.topology.operand(source)
        return False

    def _weight_status(self, at: int, node: NodeDesc, op: Op, constants: Operands, picked: Operands) -> Status | None:
        if op is ops.UNKNOWN:
            return UNKNOWN_STATUS if holds_unread_weight(node, op, constants) else None
        if own_weight := weight_of(node, op, constants):
            _, status = own_weight
            shapes = [port.shape for port in node.inputs if port.port_id in constants]
            is_table = not op.looks_up and not any(map(is_matrix, shapes)) and self._multiplies_positions(at)
            return None if is_table else status
        if op.looks_up:
            return None
        picked_weight = weight_of(node, op, possible_weights(node, op, picked))
        if picked_weight is None:
            return None
        weight, status = picked_weight
        if weight.mix:
            return replace(status, weights=status.weights and replace(status.weights, origin=COMBINED))
        for lookup in weight.lookups:
            if picker := self.kept[lookup]:
                set_status(picker, None)
        return replace(status, weights=status.weights and replace(status.weights, origin=_PICKED))

    def _give_status(self, at: int, node: NodeDesc, op: Op, constants: Operands, picked: Operands) -> None:
        """A status that a file has recorded stays, since the file may lack what told it."""
        status = self._weight_status(at, node, op, constants, picked)
        is_recorded = has_weights(node) and (status is not None or not self.is_refold or op is ops.UNKNOWN)
        if not is_recorded and (status is not None or has_weights(node)):
            set_status(node, status)


def _keeps_a_matrix(port: PortDesc, op: Op) -> bool:
    """A lookup in a matrix gives rows, and is an embedding. Only one in a stack of matrices gives a matrix."""
    return is_matrix(port.shape[1:] if op.looks_up else port.shape)


def _gives_constant(node: NodeDesc, op: Op, constants: Operands) -> bool:
    return len(constants) == len(node.inputs) and bool(node.outputs) and not op.changing and not node.bodies


def fold_weights(graph: GraphDesc) -> GraphDesc:
    """Fold every constant into its consumers, and note on each layer with weights how they are stored."""
    return _Folding(graph, {}, "", "fold" in graph.view or is_from_format_1(graph)).run()


def unfolded(graph: GraphDesc, folded: GraphDesc) -> GraphDesc:
    """Return ``graph`` as it is, but with the statuses that folding found, and its weights marked as such."""
    weights = {key: port.constant for key, (port, _) in Totals(folded.nodes).weights.items()}

    def annotate(graph: GraphDesc, folded: GraphDesc, prefix: str) -> GraphDesc:
        folded_nodes = {node.node_id: node for node in folded.nodes}
        nodes = [clone(node) for node in graph.nodes]
        for node in nodes:
            if folded_node := folded_nodes.get(node.node_id):
                node.notes, node.status = folded_node.notes, folded_node.status
                node.bodies = {
                    label: annotate(body, folded_node.bodies[label], _body_prefix(prefix, node, label))
                    for label, body in node.bodies.items()
                }
            if node.node_type == ops.CONST:
                weight = weights.get(_key(prefix, node))
                mark = weight and Constant(node.name, weight.key, bits=weight.bits, overhead=weight.overhead)
                node.outputs = [_bare(port, mark) for port in node.outputs]
        return rebuilt(graph, nodes)

    return annotate(graph, folded, "")
