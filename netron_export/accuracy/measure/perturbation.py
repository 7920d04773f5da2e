"""Measures what an error in one place does to the outputs, by adding it to a tensor of the reference.

One program serves all places, and holds no second copy of any weight.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from netron_export.accuracy.findings import Score
from netron_export.accuracy.measure.layers import isolated_layers
from netron_export.accuracy.measure.outputs import CachedSample, OutputMeasurement
from netron_export.accuracy.pairing.layers import Layer, Pairing
from netron_export.backends.base import editor_of, tensor_reader
from netron_export.backends.network import Edge
from netron_export.graph.dtypes import is_float
from netron_export.samples.inputs import Array, np
from netron_export.support import progress

Errors = Mapping[int, Sequence[Array]]
"""What to add at some places, for each sample."""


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


def layer_effects(
    pairing: Pairing, outputs: OutputMeasurement, samples: Sequence[CachedSample], layers: Sequence[Layer]
) -> dict[Layer, Score]:
    """Return for each of these layers the score of the reference in which only that one is quantized."""
    layers = [layer for layer in layers if is_float(layer.reference.result.precision)]
    if not layers:
        return {}
    progress.report("compiling")
    errors, places = own_errors(pairing, samples, layers), []
    for layer, arrays in zip(layers, errors, strict=True):
        tensor = layer.reference.result
        places.append(
            ([edge for edge in tensor.producer.readers if edge.tensor == tensor], [one.shape for one in arrays])
        )
    model = PerturbedReference(pairing, outputs, samples, places)
    scores = model.scores([{place: arrays} for place, arrays in enumerate(errors)], "measuring each layer's effect")
    return dict(zip(layers, scores, strict=True))
