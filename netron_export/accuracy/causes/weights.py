"""The faults of a weight's quantizer."""

from __future__ import annotations

from netron_export.accuracy.causes.evidence import MOST_TRIED, CauseTest, Context, Evidence, Hypothesis, number_text
from netron_export.accuracy.metrics.noise import median_channel
from netron_export.accuracy.pairing.layers import Layer
from netron_export.accuracy.pairing.weights import channel_axes, weight_edge
from netron_export.backends.base import read_constants
from netron_export.backends.network import Edge
from netron_export.backends.rounding import fake_quantize_min_max
from netron_export.graph.dtypes import elements
from netron_export.graph.scheme import INT, Scheme
from netron_export.samples.inputs import Array, np

_UNEVEN = 2  # the largest channel against the median one
_MOST_STEPS_OFF = 2
_MOST_NUMBERS = 64_000_000  # each run passes all the tried weights' errors to the runtime


def _rounding_error(weight: Array, scheme: Scheme, axes: tuple[int, ...] | None) -> Array:
    steps, is_symmetric = (scheme.levels or 2**scheme.bits) - 1, scheme.symmetric is not False
    return fake_quantize_min_max(weight, axes, steps - steps % 2 * is_symmetric, is_symmetric) - weight


def _weight_error(weight: Array, stored: Array, scheme: Scheme) -> Array:
    """Return the quantized weight minus the float one.

    An integer operator stores its weight unscaled and maybe transposed, so the scale is fitted first. With a norm
    folded in, the stored weight is of no use, and the rounding is done here.
    """
    for turned in stored, stored.T:
        if turned.shape == weight.shape and turned.any():
            centred = turned.astype(np.float32) - turned.mean(dtype=np.float32)
            errors = centred * (np.vdot(centred, weight) / np.vdot(centred, centred)) + weight.mean() - weight
            if np.abs(errors).max() <= _MOST_STEPS_OFF * np.abs(weight).max() / 2 ** (scheme.bits - 1):
                return errors
    return _rounding_error(weight, scheme, None)


def _uneven(layer: Layer, edge: Edge, scheme: Scheme, weight: Array, stored: Array, samples: int) -> Hypothesis | None:
    if weight.ndim < 2 or not weight.any():
        return None
    within = tuple(axis for axis in range(weight.ndim) if axis not in channel_axes(edge, weight.ndim))
    sizes = np.abs(weight).max(within)
    if sizes.max() < _UNEVEN * (usual := median_channel(sizes)):
        return None
    text = (
        f"One scale serves a whole weight, whose largest channel reaches {number_text(sizes.max())}, "
        f"{number_text(sizes.max() / usual)} times the median one."
    )
    return Hypothesis(
        [edge],
        [weight.shape] * samples,
        lambda: [_weight_error(weight, stored, scheme)] * samples,
        lambda: [_rounding_error(weight, scheme, within)] * samples,
        [layer],
        text,
    )


def _per_tensor(context: Context) -> Evidence | None:
    found, count = [], 0
    for layer in context.worst:
        node = layer.candidate.node
        scheme = node.status.weights if node.status else None
        has_one_scale = scheme and scheme.per_tensor and scheme.number_format == INT and not node.op.looks_up
        plain, stored = weight_edge(layer.reference.node), weight_edge(node)
        if scheme and has_one_scale and plain and stored and count < _MOST_NUMBERS:
            found.append((layer, plain, scheme, stored.tensor))
            count += elements(plain.tensor.port.shape)
    weights = read_constants(context.outputs.reference, [plain.tensor for _, plain, _, _ in found])
    integers = read_constants(context.outputs.candidate, [stored for *_, stored in found])
    hypotheses = []
    for (layer, edge, scheme, _), weight, stored in zip(found, weights, integers, strict=True):
        if hypothesis := _uneven(layer, edge, scheme, weight.astype(np.float32), stored, len(context.samples)):
            hypotheses.append(hypothesis)
    return context.test(hypotheses[:MOST_TRIED])


PER_TENSOR = CauseTest("per_tensor", _per_tensor, "a scale for each channel")
