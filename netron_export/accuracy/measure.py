"""Goes through the samples once, and measures each layer: alone, and within the whole quantized model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from netron_export.accuracy.comparison import Comparison
from netron_export.accuracy.evaluation import Evaluation
from netron_export.accuracy.findings import NonFinite
from netron_export.accuracy.layer_errors import LayerError, Probe, probes_of
from netron_export.accuracy.metrics import TOP1, Metric
from netron_export.accuracy.noise import np
from netron_export.accuracy.non_finite import first_non_finite
from netron_export.accuracy.outputs import Expected, Output, expected_of, outputs_of, wanted_tensors
from netron_export.accuracy.programs import Pair, layers_alone, whole_model
from netron_export.accuracy.rows import last_choices
from netron_export.accuracy.tally import Tally, gives_logits, numbers_for
from netron_export.errors import ExportError
from netron_export.running.base import Array, Program, Side, Tensor
from netron_export.running.samples import Sample
from netron_export.support import progress

# What is kept for the repair. The time of a run follows its work: the count of the numbers that its layers give.
_MOST_KEPT_SAMPLES, _MOST_KEPT_WORK, _MOST_KEPT_BYTES = 64, 200_000_000, 256_000_000
_LEAST_OWN_NOISE, _SHARE_OF_OWN_NOISE = 1e-6, 0.1


class Kept(NamedTuple):
    sample: Sample
    expected: list[Expected]
    work: int

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self.sample.values()) + sum(one.values.nbytes for one in self.expected)


@dataclass
class Measurement:
    """Sums, and the first few samples. Both lists are in step with ``Twins.layers``."""

    outputs: list[Output]
    written: Evaluation
    deployed: Evaluation | None
    own: list[LayerError]
    total: list[LayerError | None]
    """None after a choice of rows, where the two models' tensors no longer hold the same things."""
    sample_names: list[str] = field(default_factory=list)
    own_noise: float = 0.0
    """The noise ratio between two runs of the float model."""
    kept: list[Kept] = field(default_factory=list)
    non_finite: NonFinite | None = None
    of_logits: Tally | None = None
    """For a language model: the share of equal winners as its value, and the divergence as its loss."""

    @property
    def samples(self) -> int:
        return len(self.sample_names)

    @property
    def tally(self) -> Tally:
        return self.written.tally

    @property
    def is_random(self) -> bool:
        """Whether the float model's own noise is a part of the error that matters."""
        return self.own_noise > max(_LEAST_OWN_NOISE, _SHARE_OF_OWN_NOISE * self.exact.ratio)

    @property
    def exact(self) -> Comparison:
        return self.tally.comparison

    @property
    def metric(self) -> Metric:
        return self.tally.metric


def _empty_measurement(pair: Pair, probes: list[Probe], metric: Metric) -> Measurement:
    outputs, choices = outputs_of(pair.twins.original), last_choices(pair.twins.original)
    total = [None if probe.tensor.node in choices else LayerError(probe) for probe in probes]
    written, deployed = Evaluation(metric, outputs), Evaluation(metric, outputs)
    return Measurement(outputs, written, deployed, list(map(LayerError, probes)), total)


def _add_layers(
    pair: Pair, errors: Iterable[LayerError | None], expected: Mapping[Tensor, Array], actual: Mapping[Tensor, Array]
) -> None:
    for layer, error in zip(pair.twins.layers, errors, strict=True):
        if error is not None:
            error.add(expected, pair.rescaling.result_of(layer, actual))


def has_room(kept: list[Kept], new: Kept) -> bool:
    samples = [*kept, new]
    fits = sum(one.work for one in samples) <= _MOST_KEPT_WORK and sum(one.size for one in samples) <= _MOST_KEPT_BYTES
    return not kept or (fits and len(samples) <= _MOST_KEPT_SAMPLES)


def _non_finite(pair: Pair, measured: Measurement, sample: Sample, expected: list[Expected]) -> NonFinite | None:
    if not all((output.values < np.inf).all() for output in expected):
        return first_non_finite(pair, Side.ORIGINAL, sample)
    noises = [error.channels.whole.noise for error in measured.total if error]
    if not measured.exact.is_finite or not math.isfinite(sum(noises)):
        return first_non_finite(pair, Side.QUANTIZED, sample)
    return None


def _deployed_program(pair: Pair) -> Program[int] | None:
    try:
        return pair.deployed()
    except ExportError:
        return None


def _add_deployed(
    measured: Measurement, program: Program[int] | None, sample: Sample, expected: list[Expected]
) -> None:
    """A model may not compile, or not run, with the defaults of this processor. Then it has no such figure."""
    if program is None or measured.deployed is None:
        measured.deployed = None
        return
    try:
        measured.deployed.add(expected, program(sample))
    except ExportError:
        measured.deployed = None


def _add_outputs(pair: Pair, measured: Measurement, expected: list[Expected], actual: Mapping[int, Array]) -> None:
    measured.written.add(expected, actual)
    if measured.samples == 1 and gives_logits(pair.twins.original, measured.outputs, expected):
        measured.of_logits = Tally(TOP1, measured.exact, numbers_for(TOP1, measured.outputs))
    if measured.of_logits:
        measured.of_logits.add_to_metric(expected, actual, measured.samples - 1)


def _own_noise(outputs: list[Output], expected: list[Expected], again: Mapping[Tensor, Array]) -> float:
    comparison = Comparison(outputs)
    comparison.add(expected, {number: again[output.tensor] for number, output in enumerate(outputs)})
    return 1.0 if comparison.reshaped else comparison.ratio


def measure(pair: Pair, samples: Iterable[Sample], metric: Metric, count: int = 0) -> Measurement:
    """``count`` is that of the samples, if it is known."""
    progress.report("compiling")
    twins, probes = pair.twins, probes_of(pair.twins)
    measured, alone = _empty_measurement(pair, probes, metric), layers_alone(pair)
    float_tensors = [*wanted_tensors(measured.outputs), *alone.inputs.values()]
    for probe in probes:
        float_tensors += probe.parts.wanted if probe.parts else [probe.tensor]
    results = [twins.quantized.operands(result)[0] for result in twins.quantized.results]
    judged = [layer.judged_at[Side.QUANTIZED] for layer in twins.layers]
    float_model = whole_model(pair.runtime, Side.ORIGINAL, float_tensors)
    quantized_model = whole_model(pair.runtime, Side.QUANTIZED, results + judged)
    deployed_model = _deployed_program(pair)

    for sample in samples:
        if measured.samples < count:
            progress.report("measuring the samples", measured.samples / count)
        else:
            progress.report(f"measuring sample {measured.samples + 1}")
        measured.sample_names.append(getattr(sample, "place", "") or f"sample {measured.samples + 1}")
        reference, rounded = float_model(sample), quantized_model(sample)
        expected = expected_of(measured.outputs, reference)
        _add_outputs(pair, measured, expected, {number: rounded[tensor] for number, tensor in enumerate(results)})
        _add_deployed(measured, deployed_model, sample, expected)
        _add_layers(pair, measured.total, reference, rounded)
        _add_layers(pair, measured.own, reference, alone(reference))
        measured.non_finite = measured.non_finite or _non_finite(pair, measured, sample, expected)
        kept = Kept(sample, expected, sum(rounded[tensor].size for tensor in judged))
        if measured.samples == 1:
            measured.own_noise = _own_noise(measured.outputs, expected, float_model(sample))
        if has_room(measured.kept, kept):
            measured.kept.append(kept._replace(sample={name: array.copy() for name, array in sample.items()}))
    return measured
