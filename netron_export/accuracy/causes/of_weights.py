"""One scale for a weight whose channels differ."""

from __future__ import annotations

from functools import partial

from netron_export import ops
from netron_export.accuracy.causes.record import Kind, Proof, Scene, number_text
from netron_export.accuracy.causes.sites import rounded_within
from netron_export.accuracy.causes.trial import MOST_TRIED, Suspicion, proof_of
from netron_export.accuracy.noise import median_channel, np
from netron_export.accuracy.pairing import Edge
from netron_export.accuracy.weights import weight_edge
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.graph.dtypes import elements
from netron_export.graph.scheme import INT, Scheme
from netron_export.running.base import Array, Side

_UNEVEN = 2  # the largest channel against the median one
_MOST_STEPS_OFF = 2
_MOST_NUMBERS = 64_000_000  # each trial passes all the tried weights' errors to the runtime


def _has_one_scale(node: NodeDesc) -> bool:
    scheme = node.status.weights if node.status else None
    return bool(scheme and scheme.per_tensor and scheme.number_format == INT and not ops.op_of(node).looks_up)


def _channel_axes(node: NodeDesc, port_id: str, rank: int) -> tuple[int, ...]:
    """Return the axes of a weight that count the layer's output channels."""
    if node.node_type == "MatMul" or node.notes.get(notes.SOURCE_TYPE) == "Gemm":
        keys = ("transpose_a", "transA") if port_id == "0" else ("transpose_b", "transB")
        is_transposed = any(node.attrs.get(key) in ("true", "1") for key in keys)
        return (rank - 1,) if is_transposed == (port_id == "0") else (rank - 2,)
    if node.node_type == "GroupConvolution":
        return 0, 1
    return (1,) if "Backprop" in node.node_type or "Transpose" in node.node_type else (0,)


def _rounded(weight: Array, scheme: Scheme, within: tuple[int, ...] | None) -> Array:
    low, high = weight.min(within, keepdims=True), weight.max(within, keepdims=True)
    steps = (scheme.levels or 2**scheme.bits) - 1
    if scheme.symmetric is not False:
        high = np.maximum(high, -low)
        low, steps = -high, steps - steps % 2
    return rounded_within(weight, low, high, steps)


def _errors_now(weight: Array, stored: Array, scheme: Scheme, samples: int) -> list[Array]:
    """An integer layer has its weight unscaled, and maybe transposed. With a norm folded in, it is of no use."""
    for turned in stored, stored.T:
        if turned.shape == weight.shape and turned.any():
            centred = turned.astype(np.float32) - turned.mean(dtype=np.float32)
            errors = centred * (np.vdot(centred, weight) / np.vdot(centred, centred)) + weight.mean() - weight
            if np.abs(errors).max() <= _MOST_STEPS_OFF * np.abs(weight).max() / 2 ** (scheme.bits - 1):
                return [errors] * samples
    return [_rounded(weight, scheme, None) - weight] * samples


def _errors_by_channel(weight: Array, scheme: Scheme, within: tuple[int, ...], samples: int) -> list[Array]:
    return [_rounded(weight, scheme, within) - weight] * samples


def _suspicion(scene: Scene, number: int, edge: Edge, weight: Array, stored: Array) -> Suspicion | None:
    status = scene.blamed[number].node.status
    if weight.ndim < 2 or not weight.any() or status is None or status.weights is None:
        return None
    channels = _channel_axes(scene.pair.twins.original.nodes[edge.target], edge.port_id, weight.ndim)
    within = tuple(axis for axis in range(weight.ndim) if axis not in channels)
    sizes = np.abs(weight).max(within)
    usual = median_channel(sizes)
    if sizes.max() < _UNEVEN * usual:
        return None
    evidence = (
        f"One scale serves a whole weight, whose largest channel reaches {number_text(sizes.max())}, "
        f"{number_text(sizes.max() / usual)} times the median one."
    )
    count = len(scene.samples)
    now = partial(_errors_now, weight, stored, status.weights, count)
    mended = partial(_errors_by_channel, weight, status.weights, within, count)
    return Suspicion([edge], [weight.shape] * count, now, mended, [number], evidence)


def _per_tensor(scene: Scene) -> Proof | None:
    edges, count = {}, 0
    for number in scene.suspects:
        plain, stored = (weight_edge(scene.pair.twins, side, scene.pair.twins.layers[number]) for side in Side)
        if plain and stored and _has_one_scale(scene.blamed[number].node) and count < _MOST_NUMBERS:
            edges[number] = plain, stored
            count += elements(scene.pair.twins.original.nodes[plain.tensor.node].outputs[plain.tensor.output].shape)
    if not edges:
        return None
    bench = scene.pair.runtime.workbench()
    wanted = {(number, side): bench.output(side, edges[number][side].tensor) for number in edges for side in Side}
    program = bench.compile(None, wanted)  # it owns the arrays that it gives
    weights, suspicions = program({}), []
    for number, (edge, _) in edges.items():
        weight = np.asarray(weights[number, Side.ORIGINAL], np.float32)
        if suspicion := _suspicion(scene, number, edge, weight, weights[number, Side.QUANTIZED]):
            suspicions.append(suspicion)
    return proof_of(scene, suspicions[:MOST_TRIED])


PER_TENSOR = Kind("per_tensor", _per_tensor, "a scale for each channel")
