"""Turns the searches' curves into repairs: their steps, how many of them are worth it, and the models."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

from netron_export.accuracy.findings import FALLBACK, FINE_DB, CurvePoint, LayerResult, Repair, SizedModel, Step
from netron_export.accuracy.measure.layers import LayerMeasurement
from netron_export.accuracy.measure.outputs import OutputMeasurement
from netron_export.accuracy.metrics.estimate import decibels
from netron_export.accuracy.metrics.masks import before_softmax
from netron_export.accuracy.pairing.layers import Layer
from netron_export.accuracy.repair.search import Curve, best_within, curve_by_gain, curve_by_size
from netron_export.accuracy.repair.source import LayerSource, reference_source
from netron_export.accuracy.repair.splice import owners_of
from netron_export.backends.base import Model, tensor_reader
from netron_export.errors import ExportError
from netron_export.graph.dtypes import is_float
from netron_export.graph.scheme import FLOAT_STATUS
from netron_export.support.sizes import sizes_to_give
from netron_export.toolkits.base import Sharing, Toolkit

_PRICE_DB = 1.0  # what a layer must gain to be worth leaving in float
_MOST_OF_SAVING = 0.5
_LEAST_GAIN = 0.2  # of the loss, which is about 1 dB
_LARGEST_SAFE_HALF = 65_504 / 16  # a norm's square then has room for inputs four times as large as the samples'


def _useful_steps(source: LayerSource, order: Sequence[Layer], ends_nan: bool) -> int:
    """Return the count of the steps before the last quantized weight goes, or over half of the saved bytes."""
    with_weights = {layer for layer in source.offered if layer.has_weights} or set(source.offered)
    smallest, largest = source.bytes_with(()), source.bytes_with(source.offered)
    limit = math.inf if ends_nan or largest <= smallest else smallest + _MOST_OF_SAVING * (largest - smallest)
    for count in range(len(order)):
        if with_weights.issubset(order[: count + 1]) or source.bytes_with(order[: count + 1]) > limit:
            return count
    return len(order)


def _knee(points: Mapping[int, tuple[int, float]], fine: float) -> int:
    """Return, of some counts with their bytes and losses, the one that gains the most beyond its share of the bytes."""
    sound = {count: point for count, point in sorted(points.items()) if math.isfinite(point[1])}
    if not sound:
        return 0
    sizes, losses = zip(*sound.values(), strict=True)
    span, gain = max(max(sizes) - sizes[0], 1), losses[0] - max(min(losses), fine)
    if gain < _LEAST_GAIN * losses[0] or gain <= 0:
        return min(sound)
    worth = {}
    for count, (size, loss) in sound.items():
        worth[count] = (losses[0] - max(loss, fine)) / gain - (size - sizes[0]) / span
    return max(worth, key=worth.__getitem__)


def _advised_count(losses: Sequence[float], fine: float) -> int:
    """Return the count from which further layers gain too little each, or the output is fine."""
    worth = []
    for count, loss in enumerate(losses):
        worth.append(-math.inf if math.isinf(loss) else min(decibels(loss / fine), 0) - _PRICE_DB * count)
    return worth.index(max(worth))


class Repairs:
    """Each curve is measured when it is first asked for, and then serves every count and size."""

    def __init__(
        self,
        outputs: OutputMeasurement,
        errors: LayerMeasurement,
        results: Mapping[Layer, LayerResult],
        fallback: LayerSource | None,
        toolkit: Toolkit,
    ) -> None:
        self.outputs, self.errors, self.results = outputs, errors, results
        self.as_the_toolkit_would = reference_source(errors.pairing, owners_of(errors.pairing, toolkit.sharing))
        # Where a layer quantizes its result, the back end has no kernel for one that does not.
        is_bound = toolkit.sharing is not Sharing.NEIGHBOURS
        self.for_sizes = fallback or (self.as_the_toolkit_would if is_bound else reference_source(errors.pairing, {}))

    @cached_property
    def _kept_wide(self) -> list[Layer]:
        """The f16 layers that overflow, and those that may on other inputs. They help only all together."""
        if (self.errors.is_finite and self.outputs.non_finite is None) or self.outputs.score.db >= FINE_DB:
            return []
        touched = {}
        for layer in self.errors.pairing.layers:
            if layer.status == "f16":
                tensors = [layer.reference.result, *[edge.tensor for edge in layer.reference.entries]]
                touched[layer] = [tensor for tensor in tensors if is_float(tensor.precision)]
        read = tensor_reader(self.outputs.reference, [tensor for tensors in touched.values() for tensor in tensors])
        masks, large = before_softmax(self.errors.pairing.reference), set()
        for sample in self.errors.samples:
            for tensor, values in read(sample.inputs).items():
                if (values if tensor.producer in masks else abs(values)).max(initial=0) > _LARGEST_SAFE_HALF:
                    large.add(tensor)
        overflowing = [layer for layer, error in self.errors.own.items() if math.isinf(error.ratio)]
        return list(dict.fromkeys([*overflowing, *[layer for layer in touched if large.intersection(touched[layer])]]))

    @property
    def _no_curve(self) -> Curve | None:
        if self.errors.own and self.outputs.has_sound_reference:
            return None
        return Curve([], [self.outputs.score], len(self.outputs.cached), frozenset({0}))

    @cached_property
    def _by_gain(self) -> Curve:
        return self._no_curve or curve_by_gain(self.as_the_toolkit_would, self.outputs, self.errors, self._kept_wide)

    @cached_property
    def _by_size(self) -> Curve:
        return self._no_curve or curve_by_size(self.for_sizes, self.outputs, self.errors)

    def _ranked(self, source: LayerSource, curve: Curve) -> list[Layer]:
        left = {replaced: layer for layer, replaced in source.offered.items()}
        for layer in curve.order:
            left.pop(source.offered[layer], None)
        worst_first = [left[layer] for layer in self.errors.worst_first() if layer in left]
        return list(dict.fromkeys([*curve.order, *worst_first]))

    def _repair(self, is_by_size: bool, useful: int, count: int, least: int = 0) -> Repair:
        source, curve = (self.for_sizes, self._by_size) if is_by_size else (self.as_the_toolkit_would, self._by_gain)
        # A share of equal winners may stand still while the divergence falls, and then fewer layers do.
        misses = [abs(score.value - self.outputs.written.scorer.perfect) for score in curve.scores]
        count = min(
            [one for one in curve.measured if least <= one < count and misses[one] <= misses[count]], default=count
        )
        steps = []
        for taken, layer in enumerate(curve.order, 1):
            size, status = source.bytes_with(curve.order[:taken]), (layer.reference.node.status or FLOAT_STATUS).text
            steps.append(
                Step(self.results[source.offered[layer]], curve.scores[taken], size, taken in curve.measured, status)
            )
        ranked = [self.results[source.offered[layer]] for layer in self._ranked(source, curve)]
        return Repair(source.kind, is_by_size, curve.scores[0], steps, useful, curve.judged_samples, count, ranked)

    def by_gain(self) -> Repair:
        curve = self._by_gain
        losses = [score.loss for score in curve.scores]
        # The steps that end an overflow are advised whatever they cost, also where the judging samples have none.
        least = len(self._kept_wide) if curve.order and math.isfinite(losses[len(self._kept_wide)]) else 0
        useful = max(least, _useful_steps(self.as_the_toolkit_would, curve.order, ends_nan=math.isinf(losses[0])))
        measured = [loss if count in curve.measured else math.inf for count, loss in enumerate(losses)]
        count = least + _advised_count(measured[least : useful + 1], self.outputs.metric.fine_loss_for(curve.scores[0]))
        return self._repair(False, useful, count, least)

    def by_size(self) -> Repair:
        source, curve = self.for_sizes, self._by_size
        points = {count: (source.bytes_with(curve.order[:count]), curve.scores[count].loss) for count in curve.measured}
        return self._repair(True, len(curve.order), _knee(points, self.outputs.metric.fine_loss_for(curve.scores[0])))

    def with_first(self, repair: Repair, count: int) -> Model:
        if not repair.steps:
            return self.as_the_toolkit_would.repaired(self.errors.worst_first()[:count])
        source, curve = (
            (self.for_sizes, self._by_size) if repair.is_by_size else (self.as_the_toolkit_would, self._by_gain)
        )
        return source.repaired(self._ranked(source, curve)[:count])

    def points(self) -> list[CurvePoint]:
        """Return the measured points of both curves, as a quantizer would have to be told them."""
        points = []
        for curve in self._by_gain, self._by_size:
            for count in sorted(curve.measured - {0}):
                names = list(dict.fromkeys(self.results[layer].toolkit_name for layer in curve.order[:count]))
                points.append(
                    CurvePoint(names, self.as_the_toolkit_would.bytes_with(curve.order[:count]), curve.scores[count])
                )
        return points

    def check_size(self, size: int) -> None:
        if size < (smallest := self.for_sizes.bytes_with(())):
            raise ExportError(
                f"the size is {size:,} bytes, and the quantized model's weights take {smallest:,} already. "
                f"Give more than {sizes_to_give([smallest])[0]}."
            )

    def within(self, size: int) -> SizedModel:
        self.check_size(size)
        source, (layers, loss) = self.for_sizes, best_within(size, self.for_sizes, self._by_size)
        if source.kind != FALLBACK:  # where two layers only help together, the other search knows better
            others, other_loss = best_within(size, self.as_the_toolkit_would, self._by_gain)
            if other_loss < loss / 2:
                source, layers = self.as_the_toolkit_would, others
        return SizedModel(source.repaired(layers), len(source.own(layers)), source.bytes_with(layers))
