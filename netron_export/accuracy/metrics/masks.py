"""Knows a mask by its role. Its huge numbers would swamp any sum of squares, and their exact size means nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from netron_export.backends.network import Network, Node, Tensor
from netron_export.ops.record import Role
from netron_export.samples.inputs import Array, np

MASKED_BELOW = -50
"""A softmax gives such a place less than 1e-21 of what it gives a zero."""
_SCORE_OPERANDS = {
    "SoftMax": "0", "LogSoftmax": "0", "ScaledDotProductAttention": "3", "Attention": "35", "MultiHeadAttention": "5",
}  # fmt: skip
_BUILDERS = "Select Maximum Minimum Max Min Clamp Trilu masked_fill ScatterNDUpdate ScatterND".split()


def before_softmax(network: Network) -> set[Node]:
    """Return the nodes that join scores and masks on their way into a softmax."""
    queue = []
    for node in network.nodes:
        queue += [edge.producer for edge in node.data_inputs if edge.port_id in _SCORE_OPERANDS.get(node.type, "")]
    nodes: set[Node] = set()
    for node in queue:
        op = node.op
        builds = op.only_moves or op.is_quantizer or op.role in (Role.SHIFT, Role.SCALE) or node.type in _BUILDERS
        if builds and node not in nodes:
            nodes.add(node)
            queue += [edge.producer for edge in node.data_inputs]
    return nodes


def unmasked(scores: Array) -> Array:
    """Return for each value before a softmax whether it counts."""
    return scores > min(float(scores.max(initial=-np.inf)), 0) + MASKED_BELOW


def mask_operands(node: Node) -> list[Tensor]:
    """Return the tensors that may mask a node's output."""
    if node.type == "LogSoftmax":
        node = node.operands[0].producer
    if node.type == "Select":
        return node.operands[1:]
    return node.operands if node.type == "Add" else []


def masked_places(output: Array, operands: Sequence[Tensor], tensors: Mapping[Tensor, Array]) -> Array | None:
    """Return where a mask was added, which holds zeros beside very low numbers; or one very low number filled in."""
    for operand in operands:
        values = tensors[operand]
        is_low = values <= MASKED_BELOW
        if not is_low.any():
            continue
        if not is_low.all() and not values[~is_low].any():
            return np.broadcast_to(is_low, output.shape)
        is_filled = (output == values.flat[0]) if values.min() == values.max() else None
        if is_filled is not None and is_filled.any() and not is_filled.all():
            return is_filled
    return None
