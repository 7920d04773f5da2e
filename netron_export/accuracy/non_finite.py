"""Finds the operation that first gives a NaN or an infinity."""

from __future__ import annotations

from netron_export import ops
from netron_export.accuracy.findings import NonFinite
from netron_export.accuracy.masks import before_softmax
from netron_export.accuracy.noise import np
from netron_export.accuracy.programs import Pair, whole_model
from netron_export.graph.dtypes import is_float
from netron_export.running.base import Side, Tensor
from netron_export.running.samples import Sample


def first_non_finite(pair: Pair, side: Side, sample: Sample) -> NonFinite | None:
    """A mask, and the logarithm of zero, are minus infinity on purpose."""
    network, tensors = pair.twins.networks[side], []
    for at in network.topology.order:
        node = network.nodes[at]
        computes = not network.is_constant[at] and node.node_type not in ("Assign", ops.OUTPUT)
        if computes and node.outputs and is_float(node.outputs[0].precision):
            tensors.append(Tensor(at))
    values, masks = whole_model(pair.runtime, side, tensors)(sample), before_softmax(network)
    faults = [tensor for tensor in tensors if not np.isfinite(values[tensor]).all()]
    sure = [tensor for tensor in faults if not (values[tensor] < np.inf).all()]
    likely = [tensor for tensor in faults if tensor.node not in masks]
    if not faults:
        return None
    node = network.nodes[(sure or likely or faults)[0].node]
    return NonFinite(side.name.lower(), f"{node.name} (an input)" if node.node_type == ops.INPUT else node.name)
