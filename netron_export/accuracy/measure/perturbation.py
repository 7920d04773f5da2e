"""Measures what an error in one place does to the outputs, by adding it to a tensor of the reference.

One program serves all places, and holds no second copy of any weight.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence

from netron_export.accuracy.findings import Score
from netron_export.accuracy.measure import attribution
from netron_export.accuracy.measure.layers import isolated_layers
from netron_export.accuracy.measure.outputs import CachedSample, OutputMeasurement
from netron_export.accuracy.metrics.metric import class_shares
from netron_export.accuracy.pairing.layers import Layer, Pairing
from netron_export.backends.base import editor_of, tensor_reader
from netron_export.backends.network import Edge
from netron_export.graph.dtypes import is_float
from netron_export.samples.inputs import Array, np
from netron_export.support import progress

Errors = Mapping[int, Sequence[Array]]
"""What to add at some places, for each sample."""
_LIKELY_CLASSES, _FLATTENING, _MOST_ROWS = 512, 0.4, 256
_FEWEST_NUMBERS, _MOST_NUMBERS = 2048, 65_536


class PerturbedReference:
    def __init__(
        self,
        pairing: Pairing,
        outputs: OutputMeasurement,
        samples: Sequence[CachedSample],
        places: Sequence[tuple[Sequence[Edge], Sequence[tuple[int, ...]]]],
    ) -> None:
        """A place is the ways of one tensor into some nodes, with its shape in each sample."""
        editor = editor_of(pairing.reference.backend)
        for place, (edges, _) in enumerate(places):
            value = editor.sum(editor.value(edges[0].tensor), editor.new_input(f"error/{place}", edges[0].tensor))
            for edge in edges:
                editor.feed(edge, value)
        self.program = editor.compile([editor.source(result.inputs[0]) for result, _ in pairing.results], is_whole=True)
        self.outputs, self.samples, self.shapes = outputs, samples, [shapes for _, shapes in places]
        outputs.check_reference(lambda inputs: self.program({**inputs, **self._zeros(0)}), samples[0])

    def _zeros(self, sample: int) -> dict[str, Array]:
        return {f"error/{place}": np.zeros(shapes[sample], np.float32) for place, shapes in enumerate(self.shapes)}

    def scores(self, cases: Sequence[Errors], stage: str = "") -> list[Score]:
        """Return each case's score. A sample goes through all at once, since a change of shape costs time."""
        scorers = [self.outputs.scorer() for _ in cases]
        for at, sample in enumerate(self.samples):
            zeros = self._zeros(at)
            for done, (errors, scorer) in enumerate(zip(cases, scorers, strict=True)):
                if stage:
                    progress.report(stage, (at + done / len(cases)) / len(self.samples))
                added = {f"error/{place}": arrays[at] for place, arrays in errors.items()}
                scorer.add(sample.expected, self.program(sample.inputs | zeros | added))
        return [scorer.score for scorer in scorers]

    def score(self, errors: Errors) -> Score:
        return self.scores([errors])[0]

    def moves(self, at: int, errors: Sequence[Array], factors: Array, report: Callable[[float], None]) -> Array:
        """Return how each run moves a sample's outputs, when it has the error of every place times its factor."""
        sample, moves = self.samples[at], []
        measure = _measure_of(self.outputs, sample)
        start = measure(self.program(sample.inputs | self._zeros(at)))
        for done, row in enumerate(factors.astype(np.float32)):
            report(done / len(factors))
            added = {
                f"error/{place}": factor * error for place, (factor, error) in enumerate(zip(row, errors, strict=True))
            }
            moves.append(measure(self.program(sample.inputs | added)) - start)
        return np.array(moves)


def _measure_of(outputs: OutputMeasurement, sample: CachedSample) -> Callable[[Sequence[Array]], Array]:
    """Return what turns outputs into rows of numbers, in which a squared distance follows the metric's loss."""
    numbers = [at for at in outputs.written.scorer.numbers if not outputs.outputs[at].is_index]

    def real(results: Sequence[Array], at: int) -> Array:
        return sample.expected[at].without_padding(results[at])[1]

    wanted = [one.values for one in sample.expected]
    if outputs.metric.takes == "scores" and wanted[numbers[0]].ndim < 4:
        shares, are_scores = class_shares(real(wanted, numbers[0]))
        rows = np.arange(0, len(shares), -(-len(shares) // _MOST_ROWS))[:, None]
        # Flatter shares than the model's own give the moves more directions, so that they are told apart better.
        likely = np.argsort(-shares[rows[:, 0]], axis=1)[:, :_LIKELY_CLASSES]
        weights = shares[rows, likely] ** _FLATTENING
        weights /= weights.sum(1, keepdims=True)

        def of_scores(results: Sequence[Array]) -> Array:
            scores = real(results, numbers[0]).reshape(shares.shape)[rows, likely].astype(np.float32)
            scores = np.where(weights > 0, scores if are_scores else np.log(np.maximum(scores, 1e-30)), 0)
            return (scores - (scores * weights).sum(1, keepdims=True)) * np.sqrt(weights)

        return of_scores

    def thinned(results: Sequence[Array], at: int) -> Array:
        values = real(results, at).ravel()
        return np.nan_to_num(values[:: (values.size * len(numbers) // _MOST_NUMBERS) | 1].astype(np.float32), neginf=0)

    sizes = {at: np.linalg.norm(thinned(wanted, at)) or 1 for at in numbers}
    return lambda results: np.concatenate([thinned(results, at) / size for at, size in sizes.items()])[None]


def _difference(expected: Array, actual: Array) -> Array:
    """Return an error to add. A mask is minus infinity in both, and no error."""
    if expected.shape != actual.shape:
        return np.zeros_like(expected)
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(expected), actual - expected, 0).astype(expected.dtype, copy=False)


def own_errors(pairing: Pairing, samples: Sequence[CachedSample], layers: Sequence[Layer]) -> list[list[Array]]:
    """Return by layer and sample what its rounding adds to its result, while all before it is in float."""
    isolated = isolated_layers(pairing, layers)
    read = tensor_reader(
        pairing.reference.backend, [*[one.reference.result for one in layers], *isolated.inputs.values()]
    )
    errors: list[list[Array]] = [[] for _ in layers]
    for sample in samples:
        reference = read(sample.inputs)
        for layer, result, of_layer in zip(layers, isolated(reference), errors, strict=True):
            of_layer.append(_difference(reference[layer.reference.result], layer.unscaled(result)))
    return errors


def _perturbed_at(
    pairing: Pairing, outputs: OutputMeasurement, samples: Sequence[CachedSample], layers: Sequence[Layer]
) -> tuple[PerturbedReference, list[list[Array]]]:
    progress.report("compiling")
    errors, places = own_errors(pairing, samples, layers), []
    for layer, arrays in zip(layers, errors, strict=True):
        tensor = layer.reference.result
        places.append(
            ([edge for edge in tensor.producer.readers if edge.tensor == tensor], [one.shape for one in arrays])
        )
    return PerturbedReference(pairing, outputs, samples, places), errors


def _one_by_one(model: PerturbedReference, errors: Sequence[Sequence[Array]]) -> list[Score]:
    return model.scores([{place: arrays} for place, arrays in enumerate(errors)], "measuring each layer's effect")


def layer_effects(
    pairing: Pairing, outputs: OutputMeasurement, samples: Sequence[CachedSample], layers: Sequence[Layer]
) -> dict[Layer, Score]:
    """Return for each of these layers the score of the reference in which only that one is quantized."""
    layers = [layer for layer in layers if is_float(layer.reference.result.precision)]
    if not layers:
        return {}
    return dict(zip(layers, _one_by_one(*_perturbed_at(pairing, outputs, samples, layers)), strict=True))


def _can_be_told_apart(outputs: OutputMeasurement, sample: CachedSample, errors: Sequence[Sequence[Array]]) -> bool:
    """Return whether the outputs are many numbers that move with the errors, in a metric that we know."""
    if outputs.metric.fine_loss is None or any(output.choice for output in outputs.outputs):
        return False
    if all(output.is_index for output in outputs.outputs) or not math.isfinite(outputs.score.loss):
        return False
    is_finite = all(np.isfinite(array).all() for arrays in errors for array in arrays)
    return is_finite and _measure_of(outputs, sample)([one.values for one in sample.expected]).size >= _FEWEST_NUMBERS


def estimated_losses(
    pairing: Pairing, outputs: OutputMeasurement, samples: Sequence[CachedSample], layers: Sequence[Layer]
) -> dict[Layer, float]:
    """Return what each layer adds to the loss. Where that saves most runs, all are tried at once and told apart."""
    layers = [layer for layer in layers if is_float(layer.reference.result.precision)]
    if not layers:
        return {}
    model, errors = _perturbed_at(pairing, outputs, samples, layers)

    def moves_for(number: int, factors: Array) -> Array:
        def report(share: float) -> None:
            progress.report("estimating each layer's effect", (number + share) / attribution.ROUNDS)

        at = number % len(samples)
        return model.moves(at, [arrays[at] for arrays in errors], factors, report)

    runs = attribution.runs_in_a_round(len(layers))
    saves_runs = len(layers) > 2 * runs and len(layers) * len(samples) > attribution.ROUNDS * runs
    if saves_runs and _can_be_told_apart(outputs, samples[0], errors):
        with np.errstate(all="ignore"):
            if (
                shares := attribution.effects_of([re.sub("[0-9]+", "", one.name) for one in layers], moves_for)
            ) is not None:
                return dict(zip(layers, (shares * outputs.score.loss).tolist(), strict=True))
    return {layer: score.loss for layer, score in zip(layers, _one_by_one(model, errors), strict=True)}
