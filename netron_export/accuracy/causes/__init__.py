"""Tells why layers lose accuracy: runs the test of each cause on the worst layers, and keeps those that do harm."""

from __future__ import annotations

import math
from typing import NamedTuple

from netron_export.accuracy.causes.activations import CALIBRATION, MASK, MIXED_RANGES, OUTLIERS
from netron_export.accuracy.causes.evidence import CauseTest, Context, Evidence
from netron_export.accuracy.causes.kernels import OVERFLOW, ROUNDING, SATURATION
from netron_export.accuracy.causes.observers import Observer, observe, observers_of
from netron_export.accuracy.causes.weights import PER_TENSOR
from netron_export.accuracy.findings import FINE_DB, Deployed, Range
from netron_export.accuracy.measure.layers import LayerMeasurement, affordable
from netron_export.accuracy.measure.outputs import OutputMeasurement
from netron_export.accuracy.metrics.rows import last_choices
from netron_export.accuracy.pairing.layers import Layer
from netron_export.samples.inputs import np
from netron_export.support import progress

# A tensor that one cause explains is not offered to the later ones: a mask is also an outlier.
_OF_THE_MODEL = OVERFLOW, MASK, MIXED_RANGES, CALIBRATION, OUTLIERS, PER_TENSOR
_WORST_LAYERS, _TRIED_SAMPLES, _TRIED_WORK = 32, 6, 20_000_000
# A share of the model's loss, with a multiple of the loss that is fine. In decibels, these are 37, 30 and 20.
_HARMFUL_FROM = (0.5, 2), (0.15, 10), (0.02, 100)


class Diagnosis(NamedTuple):
    causes: list[tuple[CauseTest, Evidence]]
    """The most harmful comes first."""
    ranges: dict[Layer, Range]


def _observed(context: Context) -> list[Observer]:
    """Return the observers of the worst layers, the outputs, and the first layer, where a wrong calibration begins."""
    layers = {*context.pairing.layers[:1], *context.worst}
    choices, observers = last_choices(context.pairing.reference), []
    for observer in observers_of(context.pairing):
        choice = choices.get(observer.tensor.producer)
        keeps_its_shape = choice is None or choice.is_sorted  # after a threshold, any error may change it
        if keeps_its_shape and (observer.is_output or not layers.isdisjoint(observer.layers)):
            observers.append(observer)
    return observe(context.pairing, observers, context.errors.samples, context.samples)


def _ranges(observers: list[Observer]) -> dict[Layer, Range]:
    """Return for each layer the range of the input that is rounded worst."""

    def noise_ratio(observer: Observer) -> float:
        plain, rounded = observer.plain[0], observer.rounded[0]
        return float(np.nan_to_num(np.abs(rounded - plain).sum() / np.abs(plain).sum()))

    ranges: dict[Layer, Range] = {}
    for observer in sorted(observers, key=noise_ratio):
        if not observer.is_output and (span := observer.to_range()):
            ranges |= dict.fromkeys(observer.layers, span)
    return ranges


def _causes_in_the_model(context: Context) -> list[tuple[CauseTest, Evidence]]:
    score, fine = context.outputs.score, context.outputs.fine_loss
    if score.loss <= fine or score.db >= FINE_DB:
        return []
    causes = []
    for test in _OF_THE_MODEL:
        if (evidence := test.find(context)) is None:
            continue
        harm = min(evidence.share, 1) * context.loss / fine
        if any(evidence.share >= share and harm >= least for share, least in _HARMFUL_FROM):
            causes.append((test, evidence))
            context.observers = [observer for observer in context.observers if observer not in evidence.explained]
    if not causes and (evidence := ROUNDING.find(context)):
        causes.append((ROUNDING, evidence))
    return causes


def diagnose(outputs: OutputMeasurement, errors: LayerMeasurement, deployed: Deployed) -> Diagnosis:
    if not outputs.has_sound_reference:
        return Diagnosis([], {})
    progress.report("looking for causes")
    spread = errors.samples[:: math.ceil(len(errors.samples) / _TRIED_SAMPLES)]
    samples = affordable(spread, _TRIED_SAMPLES, _TRIED_WORK)
    worst = errors.worst_first()[:_WORST_LAYERS] if errors.own else []
    context = Context(errors.pairing, outputs, errors, deployed, worst, samples, [])
    with np.errstate(all="ignore"):
        context.observers = _observed(context) if errors.own else []
        ranges, causes = _ranges(context.observers), _causes_in_the_model(context)
    if evidence := SATURATION.find(context):
        causes.append((SATURATION, evidence))
    return Diagnosis(sorted(causes, key=lambda cause: -cause[1].share), ranges)
