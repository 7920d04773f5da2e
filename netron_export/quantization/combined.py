"""Follows a weight that is combined with an input before its layer gets it, as in a modulated convolution."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from netron_export.graph.desc import UNRANKED, Dim, NodeDesc
from netron_export.ops.record import Op, Role
from netron_export.quantization.stored import Mix, Operands, Stored, is_matrix

_ELEMENTWISE = frozenset("Select Maximum Minimum Max Min Sum Power Abs Negative Neg Exp Tanh Sigmoid lerp".split())


def _is_spread_over(other: Sequence[Dim], weight: Sequence[Dim]) -> bool:
    """Whether broadcasting repeats ``other`` along one of the weight's axes."""
    if other == UNRANKED:
        return False
    pairs = zip_longest(reversed(other), reversed(weight), fillvalue=1)
    return any(theirs == 1 and isinstance(own, int) and own > 1 for theirs, own in pairs)


def combined(node: NodeDesc, op: Op, operands: Operands) -> Stored | None:
    """Return the matrix that an elementwise operation passes on, if it has one."""
    if op.role not in (Role.SCALE, Role.SHIFT, Role.CLIP) and node.node_type not in _ELEMENTWISE:
        return None
    matrices = []
    for port in node.inputs:
        if port.port_id in operands and is_matrix(port.shape) and not operands[port.port_id].holds_indices:
            matrices.append(port)
    if not matrices:
        return None
    main = max(matrices, key=lambda port: operands[port.port_id].count)
    new = operands[main.port_id].copy()
    if new.mix is Mix.AMONG_DATA:
        return None
    inputs = [port for port in node.inputs if port.port_id not in operands]
    if all(_is_spread_over(port.shape, main.shape) for port in inputs):
        new.mix = Mix.MODULATED
    else:
        new.mix = Mix.MATRIX if len(node.outputs[0].shape) == 2 else Mix.AMONG_DATA
    new.opaque = new.opaque or bool(new.bits)  # what the layer gets lies on no grid
    return new


def possible_weights(node: NodeDesc, op: Op, operands: Operands) -> Operands:
    """Leave out what may as well be data with a mask, a bias or a table of positions applied to it."""
    is_product = "0" in op.weights
    kept = {}
    for port in node.inputs:
        stored = operands.get(port.port_id)
        if stored is None:
            continue
        is_right_factor = port.port_id != "0" and "0" not in operands and len(port.shape) == 2
        if stored.mix in (None, Mix.MODULATED) or not is_product or (stored.mix is Mix.MATRIX and is_right_factor):
            kept[port.port_id] = stored
    return kept
