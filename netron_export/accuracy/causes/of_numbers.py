"""The causes that lie in a type or a kernel, and in no quantizer's range."""

from __future__ import annotations

import math

from netron_export.accuracy.causes.of_inputs import suspicion_of
from netron_export.accuracy.causes.record import Kind, Proof, Scene, number_text
from netron_export.accuracy.causes.sites import Span
from netron_export.accuracy.causes.trial import MOST_TRIED, disturbed, share_of
from netron_export.accuracy.effects import effects_of
from netron_export.accuracy.estimate import decibels
from netron_export.accuracy.masks import before_softmax
from netron_export.accuracy.measure import Kept
from netron_export.accuracy.noise import np
from netron_export.accuracy.programs import whole_model
from netron_export.accuracy.remedies import CLIPPING, INPUTS
from netron_export.running.base import Side

_LARGEST_HALF = 65_504
_LISTED = 5
_MOST = 0.5
_LITTLE_FOR_8_BITS_DB = 20
_NOTHING_LEFT_DB = 0.5


def _peaks(scene: Scene, layers: list[int]) -> dict[int, tuple[float, Kept]]:
    """Return for each layer that overflows its largest number in the float model, with the sample that gives it."""
    twins, tensors = scene.pair.twins, {}
    for number in layers:
        layer = twins.layers[number]
        read = [edge.tensor for edge in twins.original.data_into(layer.nodes[Side.ORIGINAL])]
        tensors[number] = [layer.judged_at[Side.ORIGINAL], *read]
    float_model = whole_model(scene.pair.runtime, Side.ORIGINAL, [one for some in tensors.values() for one in some])
    masks, peaks = before_softmax(twins.original), dict[int, tuple[float, Kept]]()
    for kept in scene.measured.kept:
        sizes = {}
        for tensor, values in float_model(kept.sample).items():
            span = Span(0, 0)
            if values.dtype.kind == "f":
                span.add(values)
            sizes[tensor] = span.high if tensor.node in masks else max(span.high, -span.low)
        for number in layers:
            peak = max(sizes[tensor] for tensor in tensors[number])
            if peak > (peaks[number][0] if number in peaks else _LARGEST_HALF):
                peaks[number] = peak, kept
    return dict(sorted(peaks.items()))


def _overflow(scene: Scene) -> Proof | None:
    layers = []
    for number, layer in enumerate(scene.blamed):
        if layer.status == "f16" and (number in scene.suspects or math.isinf(scene.measured.own[number].ratio)):
            layers.append(number)
    if not layers or not (peaks := _peaks(scene, layers)):
        return None
    tried = list(peaks)[:MOST_TRIED]
    effects = effects_of(scene.pair, scene.measured, [peaks[tried[0]][1]], tried)
    shares = {number: share_of(score.loss, scene.loss) for number, score in effects.items()}
    if not shares:
        return None
    shown = max(shares, key=shares.__getitem__)
    evidence = f"The float model reaches {number_text(peaks[shown][0])} here, and f16 ends at {_LARGEST_HALF:,}."
    return Proof(list(dict.fromkeys([shown, *peaks])), evidence, sum(shares.values()), effects[shown])


def _saturation(scene: Scene) -> Proof | None:
    if scene.measured.deployed is None or not scene.deployed.in_kernels:
        return None
    exact, deployed = scene.measured.exact, scene.measured.deployed.comparison
    if deployed.ratio <= exact.ratio:
        return None
    layers = []
    for number, layer in enumerate(scene.blamed):
        if layer.node.status and layer.node.status.weight_bits and layer.node.status.activation_bits:
            layers.append(number)
    evidence = (
        f"The rounding keeps {decibels(exact.ratio):.1f} dB, and this processor's integer kernels "
        f"{decibels(deployed.ratio):.1f} dB. These layers run on them; which ones lose it was not measured."
    )
    share = deployed.ratio / exact.ratio - 1 if exact.ratio else math.inf
    # Sums that overflow leave some of the signal. A kernel that leaves none is broken, whatever the weights are.
    is_broken = decibels(deployed.ratio) < _NOTHING_LEFT_DB
    return Proof(layers, evidence, share, setting=" and ".join(scene.deployed.settings) if is_broken else "")


def _shares_of_inputs(scene: Scene) -> tuple[float, float]:
    """Return the share of the loss that the inputs' quantizers make, and that of their clipping alone."""
    suspicions = [suspicion_of(seen, "", seen.plain.__getitem__) for seen in scene.seen]
    if not suspicions:
        return 0.0, 0.0
    errors, clipping = {}, {}
    for place, seen in enumerate(scene.seen):
        errors[place] = suspicions[place].now()
        if seen.clipped:
            are_beyond = [(plain < seen.limits.low) | (plain > seen.limits.high) for plain in seen.plain]
            clipping[place] = list(map(np.multiply, errors[place], are_beyond))
    model = disturbed(scene, suspicions)
    of_clipping = share_of(model.score(clipping).loss, scene.loss) if clipping else 0.0
    return share_of(model.score(errors).loss, scene.loss), of_clipping


def _rounding(scene: Scene) -> Proof | None:
    """No test can prove it: it is what remains."""
    if not scene.suspects or math.isinf(scene.loss):
        return None
    worst = scene.blamed[scene.suspects[0]]
    evidence = f"No other cause was found. The worst layer, {worst.status}, keeps {worst.own_db:.1f} dB."
    status = worst.node.status
    if status and worst.own_db < _LITTLE_FOR_8_BITS_DB and not 0 < (status.weight_bits or status.activation_bits) < 8:
        evidence += " That is little for 8 bits, so that layer is worth a look."
    of_inputs, of_clipping = _shares_of_inputs(scene)
    mostly = ""
    if of_clipping >= _MOST:
        mostly = CLIPPING
        evidence += " Most of the error comes from clipping a few values just beyond the calibrated ranges."
    elif of_inputs >= _MOST:
        mostly = INPUTS
        evidence += " Most of the error comes from the inputs, and not from the weights."
    return Proof(scene.suspects[:_LISTED], evidence, 1.0, mostly=mostly)


OVERFLOW = Kind("overflow", _overflow)
SATURATION = Kind("saturation", _saturation)
ROUNDING = Kind("rounding", _rounding)
