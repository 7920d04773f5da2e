"""Scores a model's outputs in a metric: as a whole for a search, and each by itself for a gate."""

from __future__ import annotations

import math
from collections.abc import Sequence

from netron_export.accuracy.findings import RESHAPED, Figures, OutputFigure, Score
from netron_export.accuracy.metrics.comparison import Comparison, PartNoise
from netron_export.accuracy.metrics.estimate import EXACT_DB, Estimate, decibels, estimate_in_db, estimate_of
from netron_export.accuracy.metrics.metric import DB, TOP1, Metric, Outputs, Sums
from netron_export.accuracy.metrics.outputs import Expected, Output
from netron_export.errors import ExportError
from netron_export.samples.inputs import Array, np

_RUINED_DB = 10
_NOT_FOR_THIS = "Use the metric db, or a function of your own."


def numbers_for(metric: Metric, outputs: list[Output]) -> list[int]:
    """Return the outputs that a metric looks at. Beside its logits, a language model may give its whole cache."""
    if metric.takes == "all":
        return list(range(len(outputs)))
    numbers = [number for number, output in enumerate(outputs) if not output.is_index and not output.choice]
    if not numbers:
        raise ExportError(f"{metric.name} cannot compare indices, or rows that were chosen. {_NOT_FOR_THIS}")
    logits = [number for number in numbers if outputs[number].name == "logits"]
    return logits or (numbers[:1] if metric.takes == "scores" else numbers)


class Scorer:
    """Adds up a model's score in one metric, sample by sample."""

    def __init__(self, metric: Metric, comparison: Comparison, numbers: list[int] | None = None) -> None:
        self.metric, self.comparison = metric, comparison
        self.numbers = numbers or numbers_for(metric, comparison.outputs)
        """The outputs that the metric looks at."""
        self.by_sample: dict[int, Sums] = {}

    def add(self, expected: list[Expected], actual: Sequence[Array]) -> None:
        self.comparison.add(expected, actual)
        self.add_to_metric(expected, actual)

    def add_to_metric(self, expected: list[Expected], actual: Sequence[Array]) -> None:
        """Add a sample that the comparison has just taken."""
        if self.metric.sums_of is None:
            return
        names = [self.comparison.outputs[number].name for number in self.numbers]
        wanted, given = Outputs([], names), Outputs([], names)
        for number in self.numbers:
            mine, theirs = expected[number], actual[number]
            if self.metric.takes != "all":
                mine, theirs = mine.without_padding(theirs)
            elif mine.tokens and mine.values.shape == theirs.shape:
                theirs = mine.tokens.with_padding_of(mine.values, theirs)
            wanted.append(mine.values)
            given.append(theirs)
        if self.metric.takes != "all" and any(a.shape != b.shape for a, b in zip(wanted, given, strict=True)):
            raise ExportError(f"{self.metric.name} cannot compare outputs whose shapes differ. {_NOT_FOR_THIS}")
        with np.errstate(all="ignore"):
            if (sums := self.metric.sums_of(wanted, given)).rows:
                self.by_sample[self.comparison.samples - 1] = sums

    def _mean(self, key: str) -> float:
        """Return a mean in which each sample counts alike, however many rows it has."""
        means = [getattr(sums, key) / sums.rows for sums in self.by_sample.values()]
        return float(sum(means) / max(len(means), 1))

    @property
    def perfect(self) -> float:
        return EXACT_DB if self.metric.sums_of is None else self._mean("perfect")

    @property
    def score(self) -> Score:
        ratio = self.comparison.ratio
        if self.metric.sums_of is None:
            return Score(decibels(ratio), ratio, decibels(ratio))
        if math.isinf(ratio) or not math.isfinite(self._mean("loss")):
            return Score(math.nan, math.inf, decibels(ratio))
        return Score(self._mean("value"), self._mean("loss"), decibels(ratio))

    @property
    def estimate(self) -> Estimate:
        """The value with its margin. Which way a user's function gets worse shows once it leaves the perfect value."""
        values = {sample: sums.value / sums.rows for sample, sums in self.by_sample.items()} or {0: math.nan}
        mean, perfect, worse = self.score.value, self.perfect, self.metric.worse
        if not worse and not math.isclose(mean, perfect, rel_tol=1e-6):
            worse = 1 if mean > perfect else -1
        is_own_share = self.metric.takes == "all" and perfect == 1 and set(values.values()) <= {0, 1}
        if self.metric is TOP1 or is_own_share:
            rows = sum(sums.rows for sums in self.by_sample.values())
            return estimate_of(values, mean, perfect, -1, trials=rows / len(values))
        return estimate_of(values, mean, perfect, worse)


def _misfit(metric: Metric, outputs: list[Output], number: int, expected: Array) -> str:
    """Return why a metric cannot judge an output of numbers, or nothing if it can."""
    if outputs[number].choice:
        return f"{metric.name} cannot compare rows that were chosen"
    if metric.takes != "scores":
        return ""
    is_cache = expected.ndim >= 4 and outputs[number].name != "logits" and any(o.name == "logits" for o in outputs)
    has_classes = expected.ndim and expected.shape[1 if expected.ndim >= 4 else -1] > 1
    return "" if has_classes and not is_cache else f"{metric.name} takes scores of classes, and these are none"


class Evaluation:
    def __init__(self, metric: Metric, outputs: list[Output], vocabulary: int = 0) -> None:
        """``vocabulary`` is the count of the scores by which a language model's logits are known."""
        self.metric, self.outputs, self.scorer = metric, outputs, Scorer(metric, Comparison(outputs))
        self._vocabulary, self._of_logits = vocabulary, None
        if vocabulary and not all(output.is_index or output.choice for output in outputs):
            self._of_logits = Scorer(TOP1, self.comparison)
        self._by_output: dict[int, Scorer] = {}
        self._misfits: dict[int, str] = {}

    @property
    def comparison(self) -> Comparison:
        return self.scorer.comparison

    def add(self, expected: list[Expected], actual: Sequence[Array]) -> None:
        self.scorer.add(expected, actual)
        if self._of_logits:
            number = self._of_logits.numbers[0]
            shape = expected[number].values.shape
            if len(shape) in (2, 3) and shape[-1] == self._vocabulary and shape == actual[number].shape:
                self._of_logits.add_to_metric(expected, actual)
        for number, output in enumerate(self.outputs):
            values = expected[number].values
            if self.metric.takes == "all" or output.is_index or number in self._misfits:
                continue
            if self.scorer.numbers == [number]:
                self._by_output[number] = self.scorer
            elif reason := _misfit(self.metric, self.outputs, number, values):
                self._misfits[number] = reason
            elif values.size and values.shape == actual[number].shape:
                scorer = self._by_output.setdefault(number, Scorer(self.metric, self.comparison, [number]))
                scorer.add_to_metric(expected, actual)

    @property
    def db(self) -> Estimate:
        return estimate_in_db(self.comparison.sample_ratios() or {0: 0.0}, self.comparison.ratio)

    @property
    def value(self) -> Estimate:
        return self.db if self.metric is DB else self.scorer.estimate

    @property
    def logits_at(self) -> int:
        return self._of_logits.numbers[0] if self._of_logits else 0

    @property
    def of_logits(self) -> dict[str, Estimate]:
        """``kl`` and ``top1``, where the output is a language model's."""
        if self._of_logits is None or not self._of_logits.by_sample:
            return {}
        divergences = {sample: sums.loss / sums.rows for sample, sums in self._of_logits.by_sample.items()}
        return {"kl": estimate_of(divergences, self._of_logits.score.loss, 0.0, 1), "top1": self._of_logits.estimate}

    @property
    def figures(self) -> Figures:
        return Figures(self.db, self.value, self._by_each_output())

    def _of_indices(self, part: PartNoise, is_alone: bool) -> OutputFigure:
        """Return the figure of indices. Beside numbers they prove no harm: two close scores may have changed places."""
        trials = part.values / len(part.ratios)
        if self.metric is TOP1:
            hits = {sample: 1 - ratio for sample, ratio in part.ratios.items()}
            return OutputFigure(part.name, part.output, estimate_of(hits, 1 - part.ratio, 1.0, -1, trials))
        if is_alone:
            return OutputFigure(part.name, part.output, estimate_in_db(part.ratios, part.ratio, trials))
        doubt = f"{part.ratio:.1%} of these indices differ, and {self.metric.name} does not tell if that is too many"
        estimate = estimate_in_db(part.ratios, part.ratio) if self.metric is DB else None
        return OutputFigure(part.name, part.output, estimate, doubt if part.ratio else "", is_index=True)

    def _in_the_metric(self, number: int, parts: list[PartNoise], is_alone: bool) -> OutputFigure:
        """Return an output's figure. The metric may be blind to what ruins one that it was not chosen for."""
        name = self.outputs[number].name
        if number in self._misfits:
            return OutputFigure(name, number, None, self._misfits[number])
        worst, doubt = max(parts, key=lambda part: part.ratio), ""
        is_chosen = len(parts) == 1 and (
            is_alone or (self.scorer.numbers == [number] and self.metric.takes == "scores")
        )
        if not is_chosen and decibels(worst.ratio) < _RUINED_DB:
            doubt = f"{worst.name} has only {decibels(worst.ratio):.1f} dB, which {self.metric.name} does not see"
        return OutputFigure(name, number, self._by_output[number].estimate, doubt)

    def _by_each_output(self) -> list[OutputFigure]:
        """Return a figure for each output, or why it has none. A user's own function answers for all at once."""
        if self.metric.takes == "all" and self.metric is not DB:
            return [OutputFigure("all outputs", None, self.value)]
        parts, figures = self.comparison.all_parts(), []
        has_only_indices = all(output.is_index for output in self.outputs)
        for number, output in enumerate(self.outputs):
            numbers = [part for part in parts if part.output == number and not part.is_index]
            indices = [part for part in parts if part.output == number and part.is_index]
            if number in self.comparison.reshaped:
                figures.append(OutputFigure(output.name, number, None, f"it has {RESHAPED}"))
                continue
            if self.metric is DB:
                figures += [OutputFigure(one.name, number, estimate_in_db(one.ratios, one.ratio)) for one in numbers]
            elif numbers:
                figures.append(self._in_the_metric(number, numbers, is_alone=len(self.outputs) == 1))
            figures += [self._of_indices(part, has_only_indices) for part in indices]
            if not numbers and not indices and (output.parts.names or output.parts.indices):
                figures.append(OutputFigure(output.name, number, None, "it is empty or zero for all samples"))
        return figures
