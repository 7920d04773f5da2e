"""Finds the scales that AWQ moved from a layer into the one before it. They change tensors, and do no harm."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from netron_export import ops
from netron_export.accuracy.noise import np
from netron_export.accuracy.twins import Layer, Twins
from netron_export.accuracy.weights import weight_matrix
from netron_export.graph.desc import NodeDesc
from netron_export.running.base import Array, Runtime, Side, Tensor, Workbench
from netron_export.support import progress

_LEAST_SPREAD = 0.01  # of the scales' logarithms, below which they are rounding
_MOST_DISAGREEMENT = 0.1  # between the scales that one layer lost and the other gained


class Rescaling(NamedTuple):
    """By node of the quantized model: the factors, for each channel, by which its tensors differ from its twin's."""

    of_output: dict[int, Array]
    of_input: dict[int, Array]

    def result_of(self, layer: Layer, tensors: Mapping[Tensor, Array]) -> Array:
        """Take a layer's result from the quantized model's tensors, in the scale of its twin's."""
        result, factors = tensors[layer.judged_at[Side.QUANTIZED]], self.of_output.get(layer.nodes[Side.QUANTIZED])
        return result if factors is None else result / factors


def _is_compressed_product(node: NodeDesc) -> bool:
    is_product = (ops.op_of(node).float_form or node.node_type) in ("MatMul", "FullyConnected")
    return is_product and bool(node.status and node.status.weights and not node.status.activation_bits)


def _linked(twins: Twins) -> Iterator[tuple[Layer, Layer]]:
    """Yield each layer with one whose output reaches it through a multiplication alone."""
    network = twins.quantized
    products = {}
    for layer in twins.layers:
        if _is_compressed_product(network.analysed[layer.nodes[Side.QUANTIZED]]):
            products[layer.nodes[Side.QUANTIZED]] = layer
    for at, second in products.items():
        for between in network.topology.producers[at]:
            if network.nodes[between].node_type == "Multiply" and between in twins.same_node[Side.QUANTIZED]:
                for source in products.keys() & network.topology.producers[between]:
                    yield products[source], second


def _factors(bench: Workbench, twins: Twins, layer: Layer, axis: int) -> Array:
    """Fit a factor to each row or column of the weights, and return ones if they are not matrices."""
    plain, rounded = (weight_matrix(bench, twins, side, layer) for side in Side)
    if plain is None or rounded is None or plain.shape != rounded.shape:
        return np.ones(1, np.float32)
    energy = (plain * plain).sum(axis)
    return np.divide((plain * rounded).sum(axis), energy, out=np.ones_like(energy), where=energy > 0)


def cancel_out(gained: Array, lost: Array) -> bool:
    if gained.shape != lost.shape or min(gained.min(), lost.min()) <= 0:
        return False
    first, second = np.log(gained), -np.log(lost)
    distance, size = np.mean((first - second) ** 2), np.mean(first**2 + second**2)
    return bool(np.sqrt(np.mean(first**2)) > _LEAST_SPREAD and distance < _MOST_DISAGREEMENT * size)


def moved_scales(runtime: Runtime, twins: Twins) -> Rescaling:
    rescaling, links = Rescaling({}, {}), list(_linked(twins))
    if not links:
        return rescaling
    bench = runtime.workbench()
    for done, (first, second) in enumerate(links):
        progress.report("looking for moved scales", done / len(links))
        gained, lost = _factors(bench, twins, first, axis=1), _factors(bench, twins, second, axis=0)
        if cancel_out(gained, lost):
            # One scale for both, so that two layers that are both in float compute exactly what the float model does.
            scale = np.sqrt(gained / lost)
            rescaling.of_output[first.nodes[Side.QUANTIZED]] = scale
            rescaling.of_input[second.nodes[Side.QUANTIZED]] = scale
    return rescaling
