"""Turns constants, with the chains that decompress them, into ports of the layers that use them."""

from __future__ import annotations

from netron_export.graph import notes, ops
from netron_export.graph.desc import Constant, EdgeDesc, GraphDesc, NodeDesc, PortDesc, clone, rebuilt
from netron_export.graph.dtypes import INDEX_TYPES, elements
from netron_export.graph.topology import Topology
from netron_export.graph.totals import Totals
from netron_export.passes.chains import CHAIN_TYPES, Stored, advance, declared_group_size

_BIAS_PORTS = {"Convolution": "2", "Deconvolution": "2", "FullyConnected": "2", "addmm": "0", "baddbmm": "0"}


def _weight_of(node: NodeDesc, operands: dict[str, Stored]) -> Stored | None:
    """Pick the weight among a layer's constant operands."""
    kind = node.node_type
    if kind in ops.LOOKUPS:
        tables = node.inputs[:1] if kind.startswith("Gather") else node.inputs[:2]
        candidates = [operands[port.port_id] for port in tables if port.port_id in operands and len(port.shape) > 1]
    else:
        ranges, bias = ops.RANGE_PORTS.get(kind, ()), _BIAS_PORTS.get(kind)
        candidates = [stored for port_id, stored in operands.items() if port_id != bias and port_id not in ranges]
    weight = max(candidates, key=lambda stored: stored.count, default=None)
    if weight is None or (not weight.bits and (weight.precision in INDEX_TYPES or weight.precision == "boolean")):
        return None
    if weight.bits and "block_size" in node.attrs:  # a layer that decompresses its weight itself
        weight = weight.copy()
        weight.group_size, weight.symmetric = declared_group_size(node, ()), "3" not in operands
    return weight


def _folded_node(node: NodeDesc, rows: dict[str, Stored], known: dict[str, Stored], prefix: str) -> NodeDesc:
    """``rows`` become ports. ``known`` also has the constants that reach the node over an edge."""
    new = clone(node)
    kind = node.node_type
    if rows:
        new.inputs = inputs = node.inputs.copy()
        for at, port in enumerate(inputs):
            stored = rows.get(port.port_id)
            if stored is not None:
                steers = stored.value is not None and ops.steering_role(node, port.port_id) is not None
                inputs[at] = stored.port(port, steers)
    if kind == ops.CONST:
        new.outputs = [PortDesc(port.port_id, port.precision, port.shape, name=port.name) for port in node.outputs]
    elif kind in ops.WEIGHTED and len(known) < len(node.inputs) and notes.STATUS not in node.notes:
        weight = _weight_of(node, known)
        new.notes = {**weight.scheme(), **node.notes} if weight else node.notes
    if node.bodies:
        new.bodies = {
            label: _fold(body, known, f"{prefix}{node.node_id}/{label}/") for label, body in node.bodies.items()
        }
    return new


def _fold(graph: GraphDesc, outer: dict[str, Stored], prefix: str) -> GraphDesc:
    """``outer`` holds the constant operands of the node that runs this graph; ``prefix`` keeps keys apart."""
    topology = Topology(graph)
    nodes, incoming, producers = graph.nodes, topology.incoming, topology.producers
    read = {edge.from_node for edge in graph.edges}
    # Netron would let a Result swallow its constant, so that one stays a box.
    used = read.difference(
        edge.from_node for at, n in enumerate(nodes) if n.node_type == ops.OUTPUT for edge in incoming[at]
    )
    stored: list[Stored | None] = [None] * len(nodes)  # for each node whose output is constant
    kept: list[NodeDesc | None] = [None] * len(nodes)
    edges: list[EdgeDesc] = []
    for at in topology.order:
        node = nodes[at]
        kind, foldable = node.node_type, node.node_id in used and len(node.outputs) == 1
        if kind == ops.CONST and not node.inputs and node.outputs:
            port = node.outputs[0]
            given, key = port.constant, prefix + node.node_id
            constant = (
                Constant(node.name, key, given.value, given.bits, 0, given.zero) if given else Constant(node.name, key)
            )
            stored[at] = Stored(constant, port.precision, elements(port.shape))
            # One that nothing reads goes: PT2E leaves each float weight beside its quantized copy.
            if not foldable and node.node_id in read:
                kept[at] = _folded_node(node, {}, {}, prefix)
            continue
        rows: dict[str, Stored] = {}
        drawn: dict[str, Stored] = {}
        for edge, producer in zip(incoming[at], producers[at], strict=True):
            operand = stored[producer]
            if operand is None:
                edges.append(edge)
            elif kept[producer] is None:
                rows[edge.to_port] = operand
            else:
                drawn[edge.to_port] = operand
                edges.append(edge)
        if len(incoming[at]) < len(node.inputs):
            for port in node.inputs:
                if port.constant is not None:
                    rows[port.port_id] = Stored(port.constant, port.precision, elements(port.shape))
        known = {**rows, **drawn} if drawn else rows
        if known and len(known) == len(node.inputs) and node.outputs and kind not in ops.CHANGING and not node.bodies:
            link = advance(node, known) if kind in CHAIN_TYPES else None
            stored[at] = link or max(known.values(), key=lambda operand: operand.count)
            if link is not None and foldable and not drawn:
                continue
        elif outer and kind == ops.INPUT and notes.BACK_EDGE_FROM not in node.notes:
            stored[at] = outer.get(node.notes.get(notes.OUTER_INPUT, ""))
        kept[at] = _folded_node(node, rows, known, prefix) if known or node.bodies else node
    return rebuilt(graph, [node for node in kept if node is not None], edges, fold="true")


def fold_weights(graph: GraphDesc) -> GraphDesc:
    """Fold every constant into its consumers, and note on each layer with weights how they are stored."""
    return _fold(graph, {}, "")


def unfolded(graph: GraphDesc, folded: GraphDesc) -> GraphDesc:
    """Return ``graph`` as it is, but with the notes that folding found, and its weights marked as such."""
    weights = {key: port.constant for key, (port, _) in Totals(folded.nodes).weights.items()}

    def annotate(graph: GraphDesc, folded: GraphDesc, prefix: str) -> GraphDesc:
        twins = {node.node_id: node for node in folded.nodes}
        nodes = [clone(node) for node in graph.nodes]
        for node in nodes:
            if twin := twins.get(node.node_id):
                node.notes = twin.notes
                node.bodies = {
                    label: annotate(body, twin.bodies[label], f"{prefix}{node.node_id}/{label}/")
                    for label, body in node.bodies.items()
                }
            if node.node_type == ops.CONST:
                weight = weights.get(prefix + node.node_id)
                mark = weight and Constant(node.name, weight.key, bits=weight.bits)
                node.outputs = [
                    PortDesc(p.port_id, p.precision, p.shape, name=p.name, constant=mark) for p in node.outputs
                ]
        return rebuilt(graph, nodes)

    return annotate(graph, folded, "")
