"""Finds the scales that AWQ moved from a layer into the one before it. They change tensors, and do no harm."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from netron_export import ops, progress
from netron_export.graph.desc import NodeDesc
from netron_export.reports.blame.noise import np
from netron_export.reports.blame.twins import Twins
from netron_export.running.base import Array, Runtime, Side, Workbench

_LEAST_SPREAD = 0.01  # of the scales' logarithms, below which they are rounding
_LEAST_AGREEMENT = 0.9  # between the scales that one layer lost and the other gained


class Rescaling(NamedTuple):
    """By node of the quantized model: the factors, for each channel, by which its tensors differ from its twin's."""

    of_output: dict[int, Array]
    of_input: dict[int, Array]


def _is_compressed_product(node: NodeDesc) -> bool:
    is_product = (ops.op_of(node).float_form or node.node_type) in ("MatMul", "FullyConnected")
    return is_product and bool(node.status and node.status.weights and not node.status.activation_bits)


def _linked(twins: Twins) -> Iterator[tuple[int, int]]:
    """Yield each layer with one whose output reaches it through a multiplication alone."""
    model = twins.quantized
    for layer in twins.layers:
        if _is_compressed_product(model.analysed[second := layer.nodes[Side.QUANTIZED]]):
            for between in model.inlets(second):
                is_product = model.nodes[between.source].node_type == "Multiply" and between.source in twins.to_original
                for inlet in model.inlets(between.source) if is_product else ():
                    if inlet.source in twins.to_original and _is_compressed_product(model.analysed[inlet.source]):
                        yield inlet.source, second


def _weights(bench: Workbench, side: Side, node: NodeDesc) -> Array:
    """Return a layer's weights as it uses them, with a row for each output channel."""
    if node.node_type == "MatMulNBits":  # it keeps them to itself, but gives them for a unit matrix
        bench.feed(side, node, "0", bench.new_input("unit", side, node, 0))
        return bench.compile(None, [bench.output(side, node)])(
            {"unit": np.eye(int(node.attrs["K"]), dtype=np.float32)}
        )[0].T
    [weights] = bench.compile(None, [bench.source(side, node, "1")])({})
    is_transposed = node.attrs.get("transpose_b") == "true" or node.attrs.get("transB") == "1"
    return np.array(weights if is_transposed else weights.T, np.float32)


def _factors(bench: Workbench, twins: Twins, at: int, axis: int) -> Array:
    """Fit a factor to each row or column of the weights, and return ones if they are not matrices."""
    plain = _weights(bench, Side.ORIGINAL, twins.original.nodes[twins.to_original[at]])
    rounded = _weights(bench, Side.QUANTIZED, twins.quantized.nodes[at])
    if plain.ndim != 2 or plain.shape != rounded.shape:
        return np.ones(1, np.float32)
    energy = (plain * plain).sum(axis)
    return np.divide((plain * rounded).sum(axis), energy, out=np.ones_like(energy), where=energy > 0)


def _cancel_out(gained: Array, lost: Array) -> bool:
    if gained.shape != lost.shape or min(gained.min(), lost.min()) <= 0:
        return False
    first, second = np.log(gained), -np.log(lost)
    distance, size = np.mean((first - second) ** 2), np.mean(first**2 + second**2)
    return bool(np.sqrt(np.mean(first**2)) > _LEAST_SPREAD and distance < (1 - _LEAST_AGREEMENT) * size)


def moved_scales(runtime: Runtime, twins: Twins) -> Rescaling:
    found, links = Rescaling({}, {}), list(_linked(twins))
    if not links:
        return found
    bench = runtime.workbench()
    for done, (first, second) in enumerate(links):
        progress.report("looking for moved scales", done / len(links))
        gained, lost = _factors(bench, twins, first, axis=1), _factors(bench, twins, second, axis=0)
        if _cancel_out(gained, lost):
            found.of_output[first], found.of_input[second] = gained, 1 / lost
    return found
