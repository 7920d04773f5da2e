"""Refuses a float model from another checkpoint, whose layers a repair would mix into the quantized one.

A quantizer may scale a weight's rows and columns before it rounds them. What then remains of the difference is within
about half a step, unless these are other weights.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from netron_export.accuracy.noise import np
from netron_export.accuracy.programs import Pair
from netron_export.accuracy.twins import Layer
from netron_export.accuracy.weights import weight_edge, weight_matrix
from netron_export.errors import ExportError
from netron_export.graph.scheme import INT
from netron_export.running.base import Array, Side

_CHECKED_LAYERS = 8
_MOST_STEPS_OFF = 0.6  # in the median. Rounding to the nearest gives 0.25, and GPTQ up to 0.45
_HALF_LEVELS = 255  # f16 and bf16 are at least as fine as this
_MOST_ROWS, _MOST_COLUMNS, _ROUNDS = 256, 2048, 6


def _fitted(plain: Array, stored: Array, axis: int) -> Array:
    """Return the factor for each row or column that brings ``plain`` nearest to ``stored``."""
    energy = (plain * plain).sum(axis, keepdims=True)
    return np.divide((plain * stored).sum(axis, keepdims=True), energy, out=np.ones_like(energy), where=energy > 0)


def _steps_off(plain: Array, stored: Array, levels: int) -> float:
    """Return the median distance of two matrices in steps, where each row has a scale and a zero point."""
    gaps = np.diff(np.sort(stored, axis=1), axis=1)
    steps = np.maximum(gaps.min(1, where=gaps > 0, initial=np.inf), np.ptp(stored, axis=1) / levels)[:, None]
    is_even = ~np.isfinite(steps[:, 0])
    plain, stored = plain[~is_even], stored[~is_even] / steps[~is_even]
    if not len(plain):
        return 0.0
    columns = np.ones((1, plain.shape[1]))
    for _ in range(_ROUNDS):
        scaled = plain * columns
        rows = _fitted(scaled - scaled.mean(1, keepdims=True), stored, axis=1)
        offsets = (stored - scaled * rows).mean(1, keepdims=True)
        columns = _fitted(plain * rows, stored - offsets, axis=0)
    return float(np.median(np.abs(plain * rows * columns + offsets - stored)))


def _layouts(plain: Array, stored: Array) -> Iterator[tuple[Array, Array]]:
    """Yield both as matrices, with each axis that may count the channels first."""
    turned = [one for one in (stored, np.swapaxes(stored, -1, -2)) if one.shape == plain.shape]
    for other in turned or [stored.reshape(plain.shape)]:
        for axis in dict.fromkeys((0, 1, plain.ndim - 1)):
            first, second = (np.moveaxis(one, axis, 0).reshape(one.shape[axis], -1) for one in (plain, other))
            rows = slice(None, None, -(-len(first) // _MOST_ROWS))
            yield first[rows, :_MOST_COLUMNS].astype(np.float64), second[rows, :_MOST_COLUMNS].astype(np.float64)


def _weights(pair: Pair, side: Side, layer: Layer) -> Array | None:
    bench = pair.runtime.workbench()
    if pair.twins.networks[side].nodes[layer.nodes[side]].node_type == "MatMulNBits":
        return weight_matrix(bench, pair.twins, side, layer)
    edge = weight_edge(pair.twins, side, layer)
    return edge and np.array(bench.compile(None, {0: bench.output(side, edge.tensor)})({})[0], np.float32)


def _has_other_weights(pair: Pair, layer: Layer) -> bool:
    status = pair.twins.quantized.analysed[layer.nodes[Side.QUANTIZED]].status
    if status is None or status.weights is None or status.weights.number_format != INT or status.is_unknown:
        return False
    try:
        plain, stored = (_weights(pair, side, layer) for side in Side)
    except (ExportError, TypeError):  # a packed type, which no array holds
        return False
    if plain is None or stored is None or plain.size != stored.size or min(plain.ndim, stored.ndim) < 2:
        return False
    if not (np.isfinite(plain).all() and np.isfinite(stored).all()):
        return False
    levels = 2**status.weights.bits - 1 if status.weights.bits else _HALF_LEVELS
    return all(_steps_off(first, second, levels) > _MOST_STEPS_OFF for first, second in _layouts(plain, stored))


def refuse_other_checkpoint(pair: Pair, worst_first: Sequence[int], which: str) -> None:
    """Other weights show as a layer's own error, so the worst layers tell."""
    layers = [pair.twins.layers[number] for number in worst_first]
    for layer in [layer for layer in layers if pair.twins.has_weights(layer)][:_CHECKED_LAYERS]:
        if _has_other_weights(pair, layer):
            name = pair.twins.original.nodes[layer.nodes[Side.ORIGINAL]].name
            raise ExportError(
                f"the models are not twins: in {name}, the {which}'s weights are not those that were rounded. "
                "Pass the checkpoint that was quantized; after training with quantizers, its weights from then."
            )
