"""Tells why layers lose accuracy: runs the test of each cause on the worst layers, and keeps those that do harm."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from netron_export.accuracy.causes.activations import CALIBRATION, LOST_ACTIVATION, MASK, MIXED_RANGES, OUTLIERS
from netron_export.accuracy.causes.constants import BIAS, CLAMPED
from netron_export.accuracy.causes.evidence import CauseTest, Context, Evidence
from netron_export.accuracy.causes.kernels import NARROWED_INPUTS, OVERFLOW, ROUNDING, SATURATION
from netron_export.accuracy.causes.observers import Observer, observe, observers_of
from netron_export.accuracy.causes.weights import PER_TENSOR
from netron_export.accuracy.findings import FINE_DB, Deployed, NotMeasured, Range
from netron_export.accuracy.measure.layers import LayerMeasurement, affordable, failure_text
from netron_export.accuracy.measure.outputs import OutputMeasurement
from netron_export.accuracy.metrics.rows import last_choices
from netron_export.samples.inputs import np
from netron_export.support import progress

# A tensor that one cause explains is not offered to the later ones: a mask is also an outlier.
_OF_THE_MODEL = OVERFLOW, CLAMPED, BIAS, LOST_ACTIVATION, MASK, MIXED_RANGES, CALIBRATION, OUTLIERS, PER_TENSOR
_OF_THE_RUNTIME = SATURATION, NARROWED_INPUTS
_Found = TypeVar("_Found")
_WORST_LAYERS, _TRIED_SAMPLES, _TRIED_WORK = 32, 6, 10_000_000
_MOST_OBSERVED, _OBSERVED_WORK = 64, 50_000_000
# A share of the model's loss, with a multiple of the loss that is fine. In decibels, these are 37, 30 and 20.
_HARMFUL_FROM = (0.5, 2), (0.15, 10), (0.02, 100)


class Diagnosis(NamedTuple):
    causes: list[tuple[CauseTest, Evidence]]
    """The most harmful comes first."""
    ranges: dict[str, Range]
    """By the name of a node of the candidate."""
    not_measured: list[NotMeasured]


def _observed(context: Context) -> list[Observer]:
    """Return the observers of the worst layers, the outputs, and the first layer, where a wrong calibration begins."""
    layers = {*context.pairing.layers[:1], *context.worst}
    choices, observers = last_choices(context.pairing.reference), []
    for observer in observers_of(context.pairing):
        choice = choices.get(observer.tensor.producer)
        keeps_its_shape = choice is None or choice.is_sorted  # after a threshold, any error may change it
        if keeps_its_shape and (observer.is_output or not layers.isdisjoint(observer.layers)):
            observers.append(observer)
    samples = list(
        dict.fromkeys([*affordable(context.errors.samples, _MOST_OBSERVED, _OBSERVED_WORK), *context.samples])
    )
    return observe(context.pairing, observers, samples, context.samples)


def _ranges(context: Context) -> dict[str, Range]:
    """Return for each layer the range of the input that is rounded worst."""

    def noise_ratio(observer: Observer) -> float:
        plain, rounded = observer.plain[0], observer.rounded[0]
        return float(np.nan_to_num(np.abs(rounded - plain).sum() / np.abs(plain).sum()))

    ranges: dict[str, Range] = {}
    for observer in sorted(context.observers, key=noise_ratio):
        if not observer.is_output and (span := observer.to_range()):
            ranges |= {layer.candidate.node.name: span for layer in observer.layers}
    return ranges


def _guilty_ranges(evidence: Evidence) -> dict[str, Range]:
    """Return for each node that a cause names the quantizer that is at fault. A Concat's is the one after it."""
    ranges: dict[str, Range] = {}
    for observer in reversed(evidence.explained):
        if span := observer.to_range():
            after = span._replace(place="output", is_guilty=True)
            own = after if observer.is_output else after._replace(place="input")
            ranges |= {layer.candidate.node.name: own for layer in observer.layers}
            ranges |= {name: after for name in observer.parts.joins if name in evidence.nodes}
    return ranges


def _is_harmful(evidence: Evidence, context: Context) -> bool:
    harm = min(evidence.share, 1) * context.loss / context.outputs.fine_loss
    return any(evidence.share >= share and harm >= least for share, least in _HARMFUL_FROM)


def diagnose(outputs: OutputMeasurement, errors: LayerMeasurement, deployed: Deployed) -> Diagnosis:
    diagnosis = Diagnosis([], {}, [])
    if not outputs.has_sound_reference or not errors.samples:
        return diagnosis
    progress.report("looking for causes")
    spread = errors.samples[:: math.ceil(len(errors.samples) / _TRIED_SAMPLES)]
    samples = affordable(spread, _TRIED_SAMPLES, _TRIED_WORK)
    worst = errors.worst_first()[:_WORST_LAYERS] if errors.own else []
    context = Context(errors.pairing, outputs, errors, deployed, worst, samples, [])

    def attempt(name: str, find: Callable[[Context], _Found]) -> _Found | None:
        try:
            with np.errstate(all="ignore"):
                return find(context)
        except Exception as error:  # whatever an edit of ours meets must cost only its test
            diagnosis.not_measured.append(NotMeasured(name, failure_text(error)))
            return None

    if errors.own:
        context.observers = attempt("the quantizers' ranges", _observed) or []
        diagnosis.ranges.update(attempt("the histograms", _ranges) or {})
    if outputs.score.loss > outputs.fine_loss and outputs.score.db < FINE_DB:
        for test in _OF_THE_MODEL:
            evidence = attempt(f"the cause {test.name}", test.find)
            if evidence and _is_harmful(evidence, context):
                diagnosis.causes.append((test, evidence))
                diagnosis.ranges.update(_guilty_ranges(evidence))
                context.observers = [observer for observer in context.observers if observer not in evidence.explained]
        # Rounding is what remains, which it is not where a test was lost.
        if not diagnosis.causes and not diagnosis.not_measured and (evidence := attempt("rounding", ROUNDING.find)):
            diagnosis.causes.append((ROUNDING, evidence))
    for test in _OF_THE_RUNTIME:
        if evidence := attempt(f"the cause {test.name}", test.find):
            diagnosis.causes.append((test, evidence))
    diagnosis.causes.sort(key=lambda cause: -cause[1].share)
    return diagnosis
