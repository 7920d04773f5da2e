"""Lets two models of different kinds take one sample, and give their outputs alike."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from netron_export.backends.base import Backend, Optimization, Program
from netron_export.backends.network import Tensor
from netron_export.errors import NotTwinsError
from netron_export.graph.desc import GraphDesc
from netron_export.matching.ends import pair_names
from netron_export.samples.inputs import Array, Input, Sample, fits, np


def shared_inputs(reference: Backend, candidate: Backend) -> list[Input]:
    """Return the reference's inputs. Tokens take the candidate's length, where only that is fixed."""
    inputs = list(reference.inputs)
    for at, to in pair_names([one.names for one in inputs], [one.names for one in candidate.inputs]).items():
        shape = candidate.inputs[to].shape
        if (
            np.dtype(inputs[at].dtype).kind in "iub"
            and shape
            and len(shape) == 2
            and isinstance(shape[1], int)
            and shape[1] > 0
        ):
            inputs[at] = inputs[at]._replace(shape=shape)
    return inputs


def _laid_out(array: Array, like: Input) -> Array:
    """Return an array with its channels last or first, if only that fits."""
    if array.ndim >= 3 and not fits(array.shape, like):
        for moved in np.moveaxis(array, 1, -1), np.moveaxis(array, -1, 1):
            if fits(moved.shape, like):
                return np.ascontiguousarray(moved)
    return array


class Adapted:
    """A model with another's inputs, and some of its own outputs."""

    def __init__(self, backend: Backend, inputs: Mapping[str, Input], kept: Sequence[int]) -> None:
        """``inputs`` has the model's own input for each name in a sample."""
        self.backend, self._inputs, self.kept = backend, inputs, kept
        self.runtime, self.model, self.optimizations = backend.runtime, backend.model, backend.optimizations
        self.outputs = [backend.outputs[at] for at in kept]
        self.dropped = [names[0] for at, names in enumerate(backend.outputs) if at not in kept]
        self.inputs = list(inputs.values())
        self.like: list[Input] = []
        """The shapes in which the outputs are wanted."""

    @property
    def graph(self) -> GraphDesc:
        return self.backend.graph

    def compile(self, tensors: Sequence[Tensor] = (), disabled: Collection[Optimization] = ()) -> Program:
        program = self.backend.compile(tensors, disabled)

        def run(sample: Mapping[str, Array]) -> Sequence[Array]:
            given = {own.names[0]: _laid_out(sample[name], own) for name, own in self._inputs.items()}
            results = program(given)
            if tensors:
                return results
            results = [results[at] for at in self.kept]
            return list(map(_laid_out, results, self.like)) if self.like else results

        return run

    def save(self, path: Path) -> None:
        self.backend.save(path)


def adapted(reference: Backend, candidate: Backend, first: Sample) -> tuple[Adapted, Adapted]:
    """Return both models with the reference's inputs, and the outputs that both have in one order and layout."""
    ours, theirs = reference.inputs, candidate.inputs
    inputs = pair_names([one.names for one in ours], [one.names for one in theirs])
    if len(inputs) < len(theirs):
        names = (", ".join(one.names[0] for one in side) for side in (ours, theirs))
        raise NotTwinsError("one takes {}, and the other {}".format(*names))
    outputs = pair_names(reference.outputs, candidate.outputs)
    one = Adapted(reference, {own.names[0]: own for own in ours}, list(outputs))
    other = Adapted(candidate, {ours[at].names[0]: theirs[to] for at, to in inputs.items()}, list(outputs.values()))
    other.outputs = one.outputs
    other.like = [Input([], array.dtype, array.shape) for array in one.compile()(first)]
    return one, other
