"""Runs the untouched models on all samples, and compares their outputs. A gate that passes needs no more."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from netron_export.accuracy.findings import FINE_DB, Score, figures_part
from netron_export.accuracy.metrics.comparison import Comparison
from netron_export.accuracy.metrics.estimate import decibels
from netron_export.accuracy.metrics.evaluation import Evaluation, Scorer
from netron_export.accuracy.metrics.metric import Metric
from netron_export.accuracy.metrics.noise import Noise
from netron_export.accuracy.metrics.outputs import Expected, Output, plain_outputs
from netron_export.accuracy.metrics.padding import Tokens, real_tokens, token_axis, with_other_padding
from netron_export.backends.base import Backend, Optimization, Program, tensor_reader
from netron_export.errors import EditError, ExportError, NotTwinsError
from netron_export.matching.ends import pair_names
from netron_export.samples.inputs import Array, Sample, np
from netron_export.support import progress

_MOST_CACHED_SAMPLES, _MOST_CACHED_BYTES = 64, 256_000_000
_CHECKED_SAMPLES, _TRIED_SAMPLES = 4, 8
_LEAST_OWN_NOISE, _SHARE_OF_OWN_NOISE = 1e-6, 0.1
_SAME, _MOST_NOISE_OFF = 1e-5, 2.0
_MADE_UP = re.compile(r"Result_\d+")


@dataclass(eq=False)
class CachedSample:
    """A sample that the later steps run again."""

    inputs: Sample
    expected: list[Expected]
    actual: list[Array] | None = None
    """The untouched candidate's outputs, for the first few."""
    work: int = 0
    """How many numbers the layers give for it, which the time of a run follows."""
    error: float = 0.0
    """The noise ratio of the untouched candidate's worst output."""

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self.inputs.values()) + sum(one.values.nbytes for one in self.expected)


def output_order(reference: Backend, candidate: Backend) -> list[int]:
    """Return the candidate's output for each of the reference's. Programs ask by name, so names count first."""
    if len(reference.outputs) != len(candidate.outputs):
        raise NotTwinsError(f"they have {len(reference.outputs)} and {len(candidate.outputs)} outputs")
    named = [[name for name in names if not _MADE_UP.fullmatch(name)] for names in candidate.outputs]
    return list(pair_names(reference.outputs, named).values())


def ordered_program(reference: Backend, candidate: Backend, disabled: Collection[Optimization] = ()) -> Program:
    """Return a program of the untouched candidate that gives its outputs in the reference's order."""
    program, order = candidate.compile((), disabled), output_order(reference, candidate)

    def run(sample: Mapping[str, Array]) -> list[Array]:
        results = program(sample)
        return [results[at] for at in order]

    return run


def most_exact(
    backend: Backend, compile: Callable[[Collection[Optimization]], Program], sample: Sample
) -> tuple[Program, list[Optimization]]:
    """Return a program with as few optimizations as the runtime will run it with, and those that it keeps."""
    every, failures = list(backend.optimizations), []
    for kept in [[], *[[one] for one in every], every]:
        try:
            program = compile([one for one in every if one not in kept])
            program(sample)
        except ExportError as error:
            failures.append(error)
        else:
            return program, kept
    raise failures[-1]


class ReferenceRunner:
    """Gives what is expected for a sample: the reference's outputs, with their parts and their padding."""

    def __init__(self, backend: Backend, outputs: list[Output] | None, first: Sample) -> None:
        self.token_axes: list[int | None] | None = None
        self.program, _ = most_exact(backend, partial(backend.compile, ()), first)
        self.outputs = outputs or plain_outputs(backend.outputs, self.program(first))
        self.read = tensor_reader(backend, [tensor for output in self.outputs for tensor in output.wanted])

    def __call__(self, sample: Sample) -> list[Expected]:
        tensors = self.read(sample)
        expected = [
            one.expected(values, tensors) for one, values in zip(self.outputs, self.program(sample), strict=True)
        ]
        if (is_real := real_tokens(sample)) is None:
            return expected
        if self.token_axes is None:
            altered = self.program(with_other_padding(sample, is_real))
            self.token_axes = [
                token_axis(one.values, other, is_real) for one, other in zip(expected, altered, strict=True)
            ]
        for number, axis in enumerate(self.token_axes):
            if axis and not self.outputs[number].choice and Tokens(axis, is_real).fit(expected[number].values):
                expected[number] = expected[number]._replace(tokens=Tokens(axis, is_real))
        return expected


def fewest_harmful(
    optimizations: Sequence[Optimization], db_without: Callable[[Collection[Optimization]], float | None]
) -> list[Optimization]:
    """Return the fewest optimizations without which a model gives what it gives without all."""
    harmful = list(optimizations)
    written, deployed = db_without(harmful), db_without(())
    if written is None or deployed is None or not figures_part(written, deployed):
        return []
    for optimization in reversed(optimizations):
        others = [other for other in harmful if other != optimization]
        result = db_without(others) if others else deployed
        if result is not None and not figures_part(written, result):
            harmful = others
    return harmful


class OutputMeasurement:
    def __init__(
        self,
        reference: Backend,
        candidate: Backend,
        outputs: list[Output] | None,
        metric: Metric,
        vocabulary: int,
        first: Sample,
    ) -> None:
        """Compile both models. Without ``outputs``, each is compared as a whole."""
        progress.report("compiling")
        self.reference, self.candidate, self.metric = reference, candidate, metric
        self.expected_for = ReferenceRunner(reference, outputs, first)
        self.outputs = self.expected_for.outputs
        self._run_written, self.kept_optimizations = most_exact(
            candidate, partial(ordered_program, reference, candidate), first
        )
        self.written = Evaluation(metric, self.outputs, vocabulary)
        self.deployed: Evaluation | None = Evaluation(metric, self.outputs)
        """None if the candidate does not run with its runtime's defaults."""
        self.sample_names: list[str] = []
        self.cached: list[CachedSample] = []
        self.worst: CachedSample
        self._worst_ratio = -1.0
        self.own_noise = 0.0
        """The noise ratio between two runs of the reference."""
        self.non_finite: tuple[Backend, Sample] | None = None
        """The first model that gave a NaN or an infinity, and for which sample."""

    def run(self, samples: Iterable[Sample], count: int) -> None:
        """Measure all samples, of which there are ``count`` if that is known."""
        run_deployed = None
        for number, sample in enumerate(samples):
            progress.report("measuring the outputs", number / count if number < count else None)
            self.sample_names.append(getattr(sample, "name", "") or f"sample {number + 1}")
            expected = self.expected_for(sample)
            if not number:
                self.own_noise = self._noise_ratio([expected], [self.expected_for.program(sample)])
            actual = self._run_written(sample)
            self.written.add(expected, actual)
            self._cache(sample, expected, actual)
            try:
                if self.deployed and self.candidate.optimizations:
                    run_deployed = run_deployed or ordered_program(self.reference, self.candidate)
                    actual = run_deployed(sample)
                if self.deployed:
                    self.deployed.add(expected, actual)
            except ExportError:
                self.deployed = None
        if self.worst not in self.cached:
            self.cached.append(self.worst)
        del self.expected_for, self._run_written  # each holds a copy of the weights

    def _cache(self, sample: Sample, expected: list[Expected], actual: Sequence[Array]) -> None:
        """Keep the first samples that fit, and the worst."""
        new = CachedSample({name: array.copy() for name, array in sample.items()}, expected)
        new.error = self.written.comparison.last_ratio
        if len(self.cached) < _CHECKED_SAMPLES:
            new.actual = [array.copy() for array in actual]
        had_numbers = self.non_finite is None
        if had_numbers and not all((one.values < np.inf).all() for one in expected):
            self.non_finite = self.reference, new.inputs
        elif had_numbers and not self.written.comparison.is_finite:
            self.non_finite = self.candidate, new.inputs
        if self.written.comparison.last_ratio > self._worst_ratio:
            self.worst, self._worst_ratio = new, self.written.comparison.last_ratio
        size = sum(one.size for one in self.cached) + new.size
        if not self.cached or (len(self.cached) < _MOST_CACHED_SAMPLES and size <= _MOST_CACHED_BYTES):
            self.cached.append(new)

    def check_reference(self, program: Program, sample: CachedSample) -> None:
        """Raise unless an edited reference, with nothing switched on, gives the untouched one's outputs."""
        ratio, noise = self._noise_ratio([sample.expected], [program(sample.inputs)]), self.written.comparison.ratio
        if self.has_sound_reference and not ratio <= max(_SAME, _SHARE_OF_OWN_NOISE * min(noise, 0.1)):
            raise EditError(f"our copy of the float model gives other outputs ({decibels(ratio):.1f} dB)")

    def check_candidate(self, program: Program) -> None:
        """Raise unless an edited candidate, with nothing switched on, gives the untouched one's outputs.

        Another order of summing may tip one rounding over, and that one others. Then it must be as near to the
        reference as the untouched one is.
        """
        if not self.has_sound_reference or not self.written.comparison.is_finite:
            return
        expected, untouched, edited = [], [], []
        for sample in self.cached:
            if sample.actual is not None:
                expected.append(sample.expected)
                untouched.append(sample.actual)
                edited.append([array.copy() for array in program(sample.inputs)])
                if all(np.array_equal(one, other) for one, other in zip(untouched[0], edited[0], strict=True)):
                    return
        noise, edited_noise = self._noise_ratio(expected, untouched), self._noise_ratio(expected, edited)
        if max(noise, edited_noise) > _SAME and not noise / _MOST_NOISE_OFF <= edited_noise <= noise * _MOST_NOISE_OFF:
            figures = f"{decibels(edited_noise):.1f} dB, and the untouched one {decibels(noise):.1f}"
            raise EditError(f"our copy of the quantized model gives {figures}")

    def batch_dependence(self) -> float | None:
        """Return the SQNR between a sample's outputs in two batches, if only the candidate's depend on the others."""
        first = self.cached[0].inputs
        shapes = [array.shape for array in first.values()]
        other = next((one.inputs for one in self.cached[1:] if [a.shape for a in one.inputs.values()] == shapes), None)
        if other is None or any(
            not one.shape or (isinstance(one.shape[0], int) and one.shape[0] >= 0) for one in self.candidate.inputs
        ):
            return None

        def noise_from_neighbour(backend: Backend) -> float:
            program, halves = backend.compile(), []
            for neighbour in first, other:
                results = program({name: np.concatenate([first[name], neighbour[name]]) for name in first})
                halves.append([np.split(array, 2)[0].astype(np.float64) for array in results])
            noise = Noise()
            for alone, together in zip(*halves, strict=True):
                noise.add(alone, together)
            return noise.ratio

        try:
            noise = noise_from_neighbour(self.candidate)
            return decibels(noise) if noise > _SAME**2 and noise_from_neighbour(self.reference) < _SAME**2 else None
        except (ExportError, ValueError, IndexError):  # the first axis is no batch
            return None

    def _noise_ratio(self, expected: Sequence[list[Expected]], actual: Iterable[Sequence[Array]]) -> float:
        comparison = Comparison(self.outputs)
        for wanted, given in zip(expected, actual, strict=True):
            comparison.add(wanted, given)
        return 1.0 if comparison.reshaped else comparison.ratio

    def scorer(self) -> Scorer:
        return Scorer(self.metric, Comparison(self.outputs))

    @property
    def score(self) -> Score:
        return self.written.scorer.score

    @property
    def fine_loss(self) -> float:
        return self.metric.fine_loss_for(self.score)

    @property
    def is_random(self) -> bool:
        """Whether the reference's own noise is a part of the error that matters."""
        return self.own_noise > max(_LEAST_OWN_NOISE, _SHARE_OF_OWN_NOISE * self.written.comparison.ratio)

    @property
    def has_sound_reference(self) -> bool:
        return not self.is_random and not (self.non_finite and self.non_finite[0] is self.reference)

    def _db_without(self, disabled: Collection[Optimization]) -> float | None:
        samples = self.cached[:_TRIED_SAMPLES]
        try:
            program = ordered_program(self.reference, self.candidate, disabled)
            ratio = self._noise_ratio([one.expected for one in samples], (program(one.inputs) for one in samples))
        except ExportError:
            return None
        return min(decibels(ratio), FINE_DB)

    def harmful_optimizations(self) -> list[Optimization]:
        """Return the fewest without which the deployed figure is the written one; none if they never part or meet."""
        if self.deployed is None or not figures_part(self.written.db.value, self.deployed.db.value):
            return []
        progress.report("trying the runtime's settings")
        return fewest_harmful(self.candidate.optimizations, self._db_without)
