"""Reads a layer's weights as it uses them, by running what decompresses them."""

from __future__ import annotations

from netron_export import ops
from netron_export.accuracy.noise import np
from netron_export.accuracy.pairing import Edge
from netron_export.accuracy.twins import Layer, Twins
from netron_export.graph import notes
from netron_export.running.base import Array, Side, Tensor, Workbench


def weight_edge(twins: Twins, side: Side, layer: Layer) -> Edge | None:
    network, at = twins.networks[side], layer.nodes[side]
    for edge in network.edges_into(at):
        if edge.port_id in ops.op_of(network.nodes[at]).weights and network.is_constant[edge.tensor.node]:
            return edge
    return None


def weight_matrix(bench: Workbench, twins: Twins, side: Side, layer: Layer) -> Array | None:
    """Return a product's weights with a row for each output channel, or None if they are no matrix."""
    network, at = twins.networks[side], layer.nodes[side]
    node = network.nodes[at]
    if node.node_type == "MatMulNBits":  # it keeps them to itself, but gives them for a unit matrix
        bench.feed(side, at, "0", bench.new_input("unit", side, Tensor(at)))
        unit = np.eye(int(node.attrs["K"]), dtype=np.float32)
        for bias in node.inputs[5:]:
            bench.feed(side, at, bias.port_id, "")
        return bench.compile(None, {0: bench.output(side, Tensor(at))})({"unit": unit})[0].T.astype(np.float32)
    if not network.is_constant[network.operands(at)[1].node]:
        return None
    weights = bench.compile(None, {0: bench.source(side, at, "1")})({})[0]
    if weights.ndim != 2:
        return None
    is_transposed = node.attrs.get("transpose_b") == "true" or node.attrs.get("transB") == "1"
    is_linear = node.notes.get(notes.SOURCE_TYPE, "").startswith("aten.linear")
    return np.array(weights if is_transposed or is_linear else weights.T, np.float32)
