"""The causes that lie in a type or a kernel, and in no quantizer's range."""

from __future__ import annotations

import math

from netron_export.accuracy.causes.activations import hypothesis_of
from netron_export.accuracy.causes.evidence import MOST_TRIED, CauseTest, Context, Evidence, number_text
from netron_export.accuracy.causes.observers import Span
from netron_export.accuracy.measure.outputs import CachedSample
from netron_export.accuracy.measure.perturbation import PerturbedReference, layer_effects
from netron_export.accuracy.metrics.estimate import decibels
from netron_export.accuracy.metrics.noise import median_channel
from netron_export.accuracy.pairing.layers import Layer
from netron_export.backends.base import tensor_reader
from netron_export.backends.network import Edge
from netron_export.backends.rounding import fake_quantize_min_max
from netron_export.samples.inputs import Array, np
from netron_export.toolkits.base import CLIPPING, INPUTS, NARROWED

_LARGEST_HALF = 65_504
_LISTED = 5
_MOST, _SHARE = 0.5, 0.1
_SIGNED_STEPS = 254
_LITTLE_FOR_8_BITS_DB = 20
_NOTHING_LEFT_DB = 0.5


def _peaks(context: Context, layers: list[Layer]) -> dict[Layer, tuple[float, CachedSample]]:
    """Return for each layer that overflows its largest number in the reference, with the sample that gives it."""
    tensors = {one: [one.reference.result, *[edge.tensor for edge in one.reference.node.data_inputs]] for one in layers}
    read = tensor_reader(context.outputs.reference, [tensor for some in tensors.values() for tensor in some])
    peaks: dict[Layer, tuple[float, CachedSample]] = {}
    for sample in context.errors.samples:
        sizes = {}
        for tensor, values in read(sample.inputs).items():
            span = Span(0, 0)
            if values.dtype.kind == "f":
                span.add(values)
            sizes[tensor] = span.high if tensor.producer in context.masks else max(span.high, -span.low)
        for layer in layers:
            peak = max(sizes[tensor] for tensor in tensors[layer])
            if peak > (peaks[layer][0] if layer in peaks else _LARGEST_HALF):
                peaks[layer] = peak, sample
    return {layer: peaks[layer] for layer in layers if layer in peaks}


def _overflow(context: Context) -> Evidence | None:
    layers = []
    for layer, error in context.errors.own.items():
        if layer.status == "f16" and (layer in context.worst or math.isinf(error.ratio)):
            layers.append(layer)
    if not (peaks := _peaks(context, layers)):
        return None
    tried = list(peaks)[:MOST_TRIED]
    effects = layer_effects(context.pairing, context.outputs, [peaks[tried[0]][1]], tried)
    shares = {layer: context.share_of(score.loss) for layer, score in effects.items()}
    if not shares:
        return None
    shown = max(shares, key=shares.__getitem__)
    text = f"The float model reaches {number_text(peaks[shown][0])} here, and f16 ends at {_LARGEST_HALF:,}."
    return Evidence(list(dict.fromkeys([shown, *peaks])), text, sum(shares.values()), effects[shown])


def _saturation(context: Context) -> Evidence | None:
    if context.outputs.deployed is None or not context.deployed.in_kernels:
        return None
    written, deployed = context.outputs.written.comparison.ratio, context.outputs.deployed.comparison.ratio
    if deployed <= written:
        return None
    layers = []
    for layer in context.pairing.layers:
        if (status := layer.candidate.node.status) and status.weight_bits and status.activation_bits:
            layers.append(layer)
    text = (
        f"The rounding keeps {decibels(written):.1f} dB, and this processor's integer kernels "
        f"{decibels(deployed):.1f} dB. These layers run on them; which ones lose it was not measured."
    )
    # Sums that overflow leave some of the signal. A kernel that leaves none is broken, whatever the weights are.
    setting = " and ".join(context.deployed.settings) if decibels(deployed) < _NOTHING_LEFT_DB else ""
    return Evidence(layers, text, deployed / written - 1 if written else math.inf, setting=setting)


def _narrowed_inputs(context: Context) -> Evidence | None:
    """Return the layers whose inputs suffer when the runtime rounds them in groups, which the graph does not show."""
    group, deployed = context.deployed.input_group, context.outputs.deployed
    layers = []
    for layer in context.errors.own:
        status = layer.candidate.node.status
        if status and status.weight_bits and not status.activation_bits and not layer.candidate.node.op.looks_up:
            layers += [(layer, edge) for edge in layer.reference.node.data_inputs[:1]]
    if not group or deployed is None or not layers:
        return None
    read, peaks = tensor_reader(context.outputs.reference, [edge.tensor for _, edge in layers]), {}
    errors: dict[tuple[Layer, Edge], list[Array]] = {}
    for sample in context.samples:
        tensors = read(sample.inputs)
        for layer, edge in layers:
            values = tensors[edge.tensor].astype(np.float32)
            groups = values.reshape(-1, group if values.shape[-1] % group == 0 else values.shape[-1])
            rounded = fake_quantize_min_max(groups, (1,), _SIGNED_STEPS, is_symmetric=True).reshape(values.shape)
            errors.setdefault((layer, edge), []).append(rounded - values)
            sizes = np.abs(values).reshape(-1, values.shape[-1]).max(0)
            peaks[layer, edge] = sizes.max() / median_channel(sizes) if sizes.any() else 0.0, sizes.argmax()
    tried = sorted(peaks, key=peaks.__getitem__, reverse=True)[:MOST_TRIED]
    places = [([edge], [array.shape for array in errors[layer, edge]]) for layer, edge in tried]
    model = PerturbedReference(context.pairing, context.outputs, context.samples, places)
    scores = dict(zip(tried, model.scores([{at: errors[key]} for at, key in enumerate(tried)]), strict=True))
    added = deployed.scorer.score.loss - context.outputs.score.loss
    guilty = sorted([key for key in tried if scores[key].loss > _SHARE * added > 0], key=lambda key: -scores[key].loss)
    if not guilty:
        return None
    times, channel = peaks[guilty[0]]
    text = (
        f"{context.deployed.runtime} rounds this layer's input to 8 bits, and its channel {channel} is "
        f"{number_text(times)} times the median one."
    )
    share, setting = added / max(context.outputs.score.loss, 1e-30), " and ".join(context.deployed.settings)
    return Evidence([layer for layer, _ in guilty], text, share, scores[guilty[0]], mostly=NARROWED, setting=setting)


def _shares_of_inputs(context: Context) -> tuple[float, float]:
    """Return the share of the loss that the inputs' quantizers make, and that of their clipping alone."""
    hypotheses = [hypothesis_of(observer, "", observer.plain.__getitem__) for observer in context.observers]
    if not hypotheses:
        return 0.0, 0.0
    errors, clipping = {}, {}
    for place, observer in enumerate(context.observers):
        errors[place] = hypotheses[place].now()
        if observer.clipped:
            are_beyond = [(plain < observer.limits.low) | (plain > observer.limits.high) for plain in observer.plain]
            clipping[place] = list(map(np.multiply, errors[place], are_beyond))
    model = context.perturbed(hypotheses)
    return context.share_of(model.score(errors).loss), context.share_of(model.score(clipping).loss) if clipping else 0.0


def _rounding(context: Context) -> Evidence | None:
    """Return what remains when no other cause was found. No test can prove it."""
    if not context.worst or math.isinf(context.loss):
        return None
    worst, mostly = context.worst[0], ""
    status, own_db = worst.candidate.node.status, context.own_db(worst)
    text = f"No other cause was found. The worst layer, {worst.status}, keeps {own_db:.1f} dB."
    if status and own_db < _LITTLE_FOR_8_BITS_DB and not 0 < (status.weight_bits or status.activation_bits) < 8:
        text += " That is little for 8 bits, so that layer is worth a look."
    of_inputs, of_clipping = _shares_of_inputs(context)
    if of_clipping >= _MOST:
        mostly = CLIPPING
        text += " Most of the error comes from clipping a few values just beyond the calibrated ranges."
    elif of_inputs >= _MOST:
        mostly = INPUTS
        text += " Most of the error comes from the inputs, and not from the weights."
    return Evidence(context.worst[:_LISTED], text, 1.0, mostly=mostly)


OVERFLOW = CauseTest("overflow", _overflow)
NARROWED_INPUTS = CauseTest("outliers", _narrowed_inputs)
SATURATION = CauseTest("saturation", _saturation)
ROUNDING = CauseTest("rounding", _rounding)
