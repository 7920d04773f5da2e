"""Measures what each layer's rounding alone does to the output, while all the other layers are in float.

Before such a layer, every tensor is the float model's. So its error can be computed beforehand, and added to its
result in the float model: one program then serves all layers, and holds no second copy of any weight.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netron_export.accuracy.findings import Score
from netron_export.accuracy.measure import Kept, Measurement
from netron_export.accuracy.noise import np
from netron_export.accuracy.programs import LayersAlone, Pair, layers_alone, whole_model
from netron_export.accuracy.tally import Tally, new_tally
from netron_export.graph.dtypes import is_float
from netron_export.running.base import Array, Program, Side, Tensor
from netron_export.support import progress


def _input_name(number: int) -> str:
    return f"error/{number}"


def _float_model_with_errors(pair: Pair, numbers: Sequence[int]) -> Program[int]:
    """Return the float model, with an input for each of these layers that is added to its result."""
    original, bench, side = pair.twins.original, pair.runtime.workbench(), Side.ORIGINAL
    for number in numbers:
        tensor = pair.twins.layers[number].judged_at[side]
        disturbed = bench.sum(bench.output(side, tensor), bench.new_input(_input_name(number), side, tensor))
        for edge in original.edges_from(tensor.node):
            if edge.tensor == tensor:
                bench.feed(side, edge.target, edge.port_id, disturbed)
    return bench.compile(side, {place: bench.source(side, at, "0") for place, at in enumerate(original.results)})


def _error(expected: Array, actual: Array) -> Array:
    """A mask is minus infinity in both, and no error."""
    if expected.shape != actual.shape:
        return np.zeros_like(expected)
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(expected), actual - expected, 0).astype(expected.dtype, copy=False)


class _Programs(NamedTuple):
    pair: Pair
    float_model: Program[Tensor]
    alone: LayersAlone

    def errors(self, kept: Kept, numbers: Sequence[int]) -> dict[int, Array]:
        reference = self.float_model(kept.sample)
        rounded, errors = self.alone(reference), {}
        for number in numbers:
            layer = self.pair.twins.layers[number]
            result = self.pair.rescaling.result_of(layer, rounded)
            errors[number] = _error(reference[layer.judged_at[Side.ORIGINAL]], result)
        return errors


def _errors_by_sample(pair: Pair, samples: Sequence[Kept], numbers: Sequence[int]) -> list[dict[int, Array]]:
    alone = layers_alone(pair, numbers)
    results = [pair.twins.layers[number].judged_at[Side.ORIGINAL] for number in numbers]
    programs = _Programs(pair, whole_model(pair.runtime, Side.ORIGINAL, [*results, *alone.inputs.values()]), alone)
    return [programs.errors(kept, numbers) for kept in samples]


def _add_sample(
    program: Program[int], kept: Kept, errors: Mapping[int, Array], tallies: Mapping[int, Tally], share: range
) -> None:
    inputs = kept.sample | {_input_name(number): np.zeros_like(error) for number, error in errors.items()}
    for done, (number, error) in enumerate(errors.items(), share.start):
        progress.report("measuring each layer's effect", done / share.stop)
        tallies[number].add(kept.expected, program(inputs | {_input_name(number): error}))


def effects_of(pair: Pair, measured: Measurement, samples: Sequence[Kept], layers: Sequence[int]) -> dict[int, Score]:
    """Return for each of these layers the score of the float model in which only that one is quantized."""
    twins = pair.twins
    numbers = [n for n in layers if is_float(twins.original.precision(twins.layers[n].judged_at[Side.ORIGINAL]))]
    if not numbers:
        return {}
    progress.report("compiling")
    errors_by_sample = _errors_by_sample(pair, samples, numbers)
    program = _float_model_with_errors(pair, numbers)
    tallies = {number: new_tally(measured.metric, measured.outputs) for number in numbers}
    for place, (kept, errors) in enumerate(zip(samples, errors_by_sample, strict=True)):
        _add_sample(program, kept, errors, tallies, range(place * len(numbers), len(samples) * len(numbers)))
    return {number: tally.score for number, tally in tallies.items()}
