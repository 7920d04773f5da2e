"""Compares the weights of paired layers: for scales that AWQ moved, and for a reference from another checkpoint."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from netron_export.accuracy.pairing.layers import Layer, Pairing
from netron_export.backends.base import editor_of, read_constants
from netron_export.backends.network import Edge, Node
from netron_export.errors import ExportError
from netron_export.graph import notes
from netron_export.graph.dtypes import elements
from netron_export.graph.scheme import INT
from netron_export.ops.layout import output_channel_axes
from netron_export.ops.record import Role
from netron_export.samples.inputs import Array, np
from netron_export.support import progress

_LEAST_SPREAD = 0.01  # of the scales' logarithms, below which they are rounding
_MOST_DISAGREEMENT = 0.1  # between the scales that one layer lost and the other gained
_CHECKED_LAYERS, _READ_AT_ONCE = 8, 64_000_000
_MOST_STEPS_OFF = 0.6  # in the median. Rounding to the nearest gives 0.25, and GPTQ up to 0.45
_HALF_LEVELS = 255  # f16 and bf16 are at least as fine as this
_MOST_ROWS, _MOST_COLUMNS, _ROUNDS = 256, 2048, 6


def weight_edge(node: Node) -> Edge | None:
    return next((edge for edge in node.inputs if edge.port_id in node.op.weights and edge.producer.is_constant), None)


def channel_axes(edge: Edge, rank: int) -> tuple[int, ...]:
    """Return the axes of a layer's weight that count its output channels."""
    node = edge.reader
    is_linear = node.desc.notes.get(notes.SOURCE_TYPE, "").startswith("aten.linear")
    kind = "Linear" if is_linear or node.type == "MatMulNBits" else node.op.float_form or node.type
    return tuple(axis % rank for axis in output_channel_axes(kind, node.desc.attrs, edge.port_id))


def _nbits_weight(node: Node) -> Array:
    """MatMulNBits keeps its weight to itself, but gives it for a unit matrix."""
    editor = editor_of(node.backend)
    editor.feed(node.data_inputs[0], editor.new_input("unit", node.output))
    unit = np.eye(int(node.desc.attrs["K"]) + 1, int(node.desc.attrs["K"]), dtype=np.float32)
    [rows] = editor.compile([editor.value(node.output)], is_whole=False)({"unit": unit})
    return (rows[:-1] - rows[-1]).T.astype(np.float32)  # the last row is the bias alone


def weights_of(nodes: Sequence[Node]) -> Iterator[Array | None]:
    """Yield the weights of one model's layers as these get them, with the output channels first.

    An integer operator's is unscaled. Many are read at once, since each reading copies the whole graph.
    """
    edges, read = list(map(weight_edge, nodes)), dict[int, Array]()
    stored = [(at, edge) for at, edge in enumerate(edges) if edge and edge.reader.type != "MatMulNBits"]
    for at, edge in enumerate(edges):
        if edge is None or edge.reader.type == "MatMulNBits":
            yield edge and _nbits_weight(edge.reader)
            continue
        if at not in read:
            sizes = accumulate(elements(one.tensor.port.shape) for _, one in stored)
            count = max(sum(size <= _READ_AT_ONCE for size in sizes), 1)
            batch, stored = dict(stored[:count]), stored[count:]
            read = dict(
                zip(batch, read_constants(edge.reader.backend, [one.tensor for one in batch.values()]), strict=True)
            )
        weight = read.pop(at).astype(np.float32, copy=False)
        yield np.moveaxis(weight, channel_axes(edge, weight.ndim)[0], 0) if weight.ndim > 1 else None


def weight_of(node: Node) -> Array | None:
    return next(weights_of([node]))


def _both_weights(layers: Sequence[Layer]) -> Iterator[tuple[Array | None, Array | None]]:
    plain, rounded = [layer.reference.node for layer in layers], [layer.candidate.node for layer in layers]
    return zip(weights_of(plain), weights_of(rounded), strict=True)


def _fitted(plain: Array, stored: Array, axis: int) -> Array:
    """Return the factor for each row or column that brings ``plain`` nearest to ``stored``."""
    energy = (plain * plain).sum(axis, keepdims=True)
    return np.divide((plain * stored).sum(axis, keepdims=True), energy, out=np.ones_like(energy), where=energy > 0)


def _linked_layers(pairing: Pairing) -> Iterator[tuple[Layer, Layer]]:
    """Yield two products with compressed weights, of which the first reaches the second by a multiplication alone."""
    products = {}
    for layer in pairing.layers:
        node = layer.candidate.node
        is_product = (node.op.float_form or node.type) in ("MatMul", "FullyConnected")
        if is_product and node.status and node.status.weights and not node.status.activation_bits:
            products[node] = layer
    for node, second in products.items():
        for between in [edge.producer for edge in node.inputs]:
            if between.type == "Multiply" and between in pairing.twins:
                yield from ((products[edge.producer], second) for edge in between.inputs if edge.producer in products)


def _factors(plain: Array | None, rounded: Array | None, axis: int) -> Array:
    if plain is None or rounded is None or plain.shape != rounded.shape or plain.ndim != 2:
        return np.ones(1, np.float32)
    return _fitted(plain, rounded, axis).ravel()


def find_moved_scales(pairing: Pairing) -> None:
    """Note in the layers each scale that AWQ moved from one into the one before it."""
    links = list(_linked_layers(pairing))
    weights = _both_weights([layer for link in links for layer in link])
    for done, (first, second) in enumerate(links):
        progress.report("looking for moved scales", done / len(links))
        gained, lost = _factors(*next(weights), axis=1), _factors(*next(weights), axis=0)
        if gained.shape != lost.shape or min(gained.min(), lost.min()) <= 0:
            continue
        up, down = np.log(gained), -np.log(lost)
        do_cancel = np.mean((up - down) ** 2) < _MOST_DISAGREEMENT * np.mean(up**2 + down**2)
        if do_cancel and np.sqrt(np.mean(up**2)) > _LEAST_SPREAD:
            # One scale for both, so that two layers that are both in float compute exactly what the reference does.
            first.output_factors = second.input_factors = np.sqrt(gained / lost)


def _steps_off(plain: Array, stored: Array, levels: int) -> float:
    """Return the median distance of two matrices in steps.

    Each stored row has a scale and a zero point, and the quantizer may have scaled the columns before it rounded.
    A row's extremes do not count, since a narrow range may have clipped them.
    """
    gaps = np.diff(np.sort(stored, axis=1), axis=1)
    steps = np.maximum(gaps.min(1, where=gaps > 0, initial=np.inf), np.ptp(stored, axis=1) / levels)
    inside = (stored > stored.min(1, keepdims=True)) & (stored < stored.max(1, keepdims=True))
    varies = inside.any(1)
    plain, stored, inside = plain[varies], stored[varies] / steps[varies, None], inside[varies]
    if not len(plain):
        return 0.0
    columns = np.ones((1, plain.shape[1]))
    for _ in range(_ROUNDS):
        scaled = plain * columns
        rows = _fitted((scaled - scaled.mean(1, keepdims=True, where=inside)) * inside, stored, axis=1)
        offsets = (stored - scaled * rows).mean(1, keepdims=True, where=inside)
        columns = _fitted(plain * rows * inside, stored - offsets, axis=0)
    return float(np.median(np.abs(plain * rows * columns + offsets - stored)[inside]))


def _is_rounded_twice(node: Node) -> bool:
    """Return whether a layer's weight is stored as integers, and then quantized again, as a transposed table is."""
    edge, roles = weight_edge(node), []
    while edge:
        roles.append(edge.producer.op.role)
        edge = edge.producer.input_at("0")
    return roles.count(Role.DEQUANTIZE) > 1


def _is_comparable(layer: Layer) -> bool:
    status = layer.candidate.node.status
    if status is None or status.weights is None or status.weights.number_format != INT or status.is_unknown:
        return False
    return not _is_rounded_twice(layer.candidate.node)


def _has_other_weights(layer: Layer, plain: Array | None, stored: Array | None) -> bool:
    if plain is None or stored is None or plain.shape != stored.shape or not np.isfinite(plain + stored).all():
        return False
    bits = layer.candidate.node.status.weight_bits if layer.candidate.node.status else 0
    levels = 2**bits - 1 if bits else _HALF_LEVELS
    for axis in 0, 1:  # the scales of a table, or of a weight that two layers share, may lie along either
        rows = slice(None, None, -(-plain.shape[axis] // _MOST_ROWS))
        matrices = (np.moveaxis(one, axis, 0).reshape(one.shape[axis], -1) for one in (plain, stored))
        first, second = (matrix[rows, :_MOST_COLUMNS].astype(np.float64) for matrix in matrices)
        if _steps_off(first, second, levels) <= _MOST_STEPS_OFF:
            return False
    return True


def layer_of_other_checkpoint(worst_first: Iterable[Layer]) -> Layer | None:
    """Return a layer whose weights are not those that were rounded. It shows as an own error, so the worst tell."""
    layers = list(filter(_is_comparable, [layer for layer in worst_first if layer.has_weights][:_CHECKED_LAYERS]))
    try:
        return next(
            (one for one, both in zip(layers, _both_weights(layers), strict=True) if _has_other_weights(one, *both)),
            None,
        )
    except (ExportError, TypeError):  # a packed type, which no array holds
        alone = (layer_of_other_checkpoint([layer]) for layer in layers if len(layers) > 1)
        return next(filter(None, alone), None)
