"""Knows a mask by its role. Its huge numbers would swamp any sum of squares, and their exact size means nothing."""

from __future__ import annotations

from collections.abc import Mapping

from netron_export import ops
from netron_export.accuracy.noise import np
from netron_export.accuracy.pairing import Network
from netron_export.ops.record import Role
from netron_export.running.base import Array, Tensor

MASKED_BELOW = -50
"""A softmax gives such a place less than 1e-21 of what it gives a zero."""
_SOFTMAXES = "SoftMax", "LogSoftmax"
_MASK_OPERANDS = {"ScaledDotProductAttention": ("3",), "Attention": ("3", "5"), "MultiHeadAttention": ("5",)}
_BUILDERS = (
    "Select",
    "Maximum",
    "Minimum",
    "Max",
    "Min",
    "Clamp",
    "Trilu",
    "masked_fill",
    "ScatterNDUpdate",
    "ScatterND",
)


def _builds_scores(network: Network, at: int) -> bool:
    node = network.nodes[at]
    op = ops.op_of(node)
    return op.only_moves or op.is_quantizer or op.role in (Role.SHIFT, Role.SCALE) or node.node_type in _BUILDERS


def before_softmax(network: Network) -> set[int]:
    """Return the nodes that join scores and masks on their way into a softmax."""
    queue = []
    for at, node in enumerate(network.nodes):
        ports = ("0",) if node.node_type in _SOFTMAXES else _MASK_OPERANDS.get(node.node_type, ())
        queue += [edge.tensor.node for edge in network.data_into(at) if edge.port_id in ports]
    nodes: set[int] = set()
    for at in queue:
        if at not in nodes and _builds_scores(network, at):
            nodes.add(at)
            queue += [edge.tensor.node for edge in network.data_into(at)]
    return nodes


def unmasked(scores: Array) -> Array:
    """Tell for each value before a softmax whether it counts."""
    return scores > min(float(scores.max(initial=-np.inf)), 0) + MASKED_BELOW


def mask_operands(network: Network, at: int) -> list[Tensor]:
    """Return the tensors that may mask a node's output."""
    if network.nodes[at].node_type == "LogSoftmax":
        at = network.operands(at)[0].node
    if network.nodes[at].node_type == "Select":
        return network.operands(at)[1:]
    return network.operands(at) if network.nodes[at].node_type == "Add" else []


def masked_places(output: Array, operands: list[Tensor], tensors: Mapping[Tensor, Array]) -> Array | None:
    """A mask is added, and holds zeros beside very low numbers; or it is one very low number that is filled in."""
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
