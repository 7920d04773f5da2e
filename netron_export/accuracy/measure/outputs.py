"""Runs the untouched models on all samples, and compares their outputs. A gate that passes needs no more."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from netron_export.accuracy.findings import FINE_DB, Score, figures_part
from netron_export.accuracy.metrics.comparison import Comparison
from netron_export.accuracy.metrics.estimate import decibels
from netron_export.accuracy.metrics.evaluation import Evaluation, Scorer
from netron_export.accuracy.metrics.metric import Metric
from netron_export.accuracy.metrics.outputs import Expected, Output
from netron_export.backends.base import Backend, Optimization, Program, tensor_reader
from netron_export.errors import ExportError, NotTwinsError
from netron_export.samples.inputs import Array, Sample, np
from netron_export.support import progress

_MOST_CACHED_SAMPLES, _MOST_CACHED_BYTES = 64, 256_000_000
_CHECKED_SAMPLES, _TRIED_SAMPLES = 4, 8
_LEAST_OWN_NOISE, _SHARE_OF_OWN_NOISE = 1e-6, 0.1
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

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self.inputs.values()) + sum(one.values.nbytes for one in self.expected)


def output_order(reference: Backend, candidate: Backend) -> list[int]:
    """Return the candidate's output for each of the reference's. Programs ask by name, so names count first."""
    if len(reference.outputs) != len(candidate.outputs):
        raise NotTwinsError(f"they have {len(reference.outputs)} and {len(candidate.outputs)} outputs")
    left = {at: {name for name in names if not _MADE_UP.fullmatch(name)} for at, names in enumerate(candidate.outputs)}
    by_name = {}
    for number, names in enumerate(reference.outputs):
        if (same := next((at for at in left if left[at].intersection(names)), None)) is not None:
            by_name[number] = same
            del left[same]
    others = iter(left)
    return [by_name[number] if number in by_name else next(others) for number in range(len(reference.outputs))]


def ordered_program(reference: Backend, candidate: Backend, disabled: Collection[Optimization] = ()) -> Program:
    """Return a program of the untouched candidate that gives its outputs in the reference's order."""
    program, order = candidate.compile((), disabled), output_order(reference, candidate)

    def run(sample: Mapping[str, Array]) -> list[Array]:
        results = program(sample)
        return [results[at] for at in order]

    return run


def _reference_runner(reference: Backend, outputs: list[Output]) -> Callable[[Sample], list[Expected]]:
    wanted = [tensor for output in outputs for tensor in output.wanted]
    if not wanted:
        program = reference.compile((), reference.optimizations)
        return lambda sample: [Expected(values.copy()) for values in program(sample)]
    read = tensor_reader(reference, [*[output.tensor for output in outputs if output.tensor], *wanted])

    def run(sample: Sample) -> list[Expected]:
        tensors = read(sample)
        return [output.expected(tensors[output.tensor], tensors) for output in outputs if output.tensor]

    return run


class OutputMeasurement:
    def __init__(
        self, reference: Backend, candidate: Backend, outputs: list[Output], metric: Metric, vocabulary: int
    ) -> None:
        self.reference, self.candidate, self.outputs, self.metric = reference, candidate, outputs, metric
        self.written = Evaluation(metric, outputs, vocabulary)
        self.deployed: Evaluation | None = Evaluation(metric, outputs)
        """None if the candidate does not run with its runtime's defaults."""
        self.sample_names: list[str] = []
        self.cached: list[CachedSample] = []
        self.own_noise = 0.0
        """The noise ratio between two runs of the reference."""
        self.non_finite: tuple[Backend, Sample] | None = None
        """The first model that gave a NaN or an infinity, and for which sample."""

    def run(self, samples: Iterable[Sample], count: int) -> None:
        """Measure all samples, of which there are ``count`` if that is known."""
        progress.report("compiling")
        run_reference = _reference_runner(self.reference, self.outputs)
        run_written = ordered_program(self.reference, self.candidate, self.candidate.optimizations)
        run_deployed = None
        for number, sample in enumerate(samples):
            progress.report("measuring the outputs", number / count if number < count else None)
            self.sample_names.append(getattr(sample, "place", "") or f"sample {number + 1}")
            expected = run_reference(sample)
            if not number:
                self.own_noise = self._noise_ratio([expected], [[one.values for one in run_reference(sample)]])
            actual = run_written(sample)
            self.written.add(expected, actual)
            self._cache(sample, expected, actual)
            try:
                if self.deployed:
                    if self.candidate.optimizations:
                        run_deployed = run_deployed or ordered_program(self.reference, self.candidate)
                        actual = run_deployed(sample)
                    self.deployed.add(expected, actual)
            except ExportError:
                self.deployed = None

    def _cache(self, sample: Sample, expected: list[Expected], actual: Sequence[Array]) -> None:
        new = CachedSample({name: array.copy() for name, array in sample.items()}, expected)
        if len(self.cached) < _CHECKED_SAMPLES:
            new.actual = [array.copy() for array in actual]
        had_numbers = self.non_finite is None
        if had_numbers and not all((one.values < np.inf).all() for one in expected):
            self.non_finite = self.reference, new.inputs
        elif had_numbers and not self.written.comparison.is_finite:
            self.non_finite = self.candidate, new.inputs
        size = sum(one.size for one in self.cached) + new.size
        if not self.cached or (len(self.cached) < _MOST_CACHED_SAMPLES and size <= _MOST_CACHED_BYTES):
            self.cached.append(new)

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
        harmful = list(self.candidate.optimizations)
        written, deployed = self._db_without(harmful), self._db_without(())
        if written is None or deployed is None or not figures_part(written, deployed):
            return []
        for optimization in reversed(self.candidate.optimizations):
            others = [other for other in harmful if other != optimization]
            result = self._db_without(others) if others else deployed
            if result is not None and not figures_part(written, result):
                harmful = others
        return harmful
