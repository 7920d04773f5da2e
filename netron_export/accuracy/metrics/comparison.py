"""Adds up how far a model's outputs are from the reference's. Each sample counts alike, as does each output."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from netron_export.accuracy.findings import RESHAPED
from netron_export.accuracy.metrics.noise import Noise
from netron_export.accuracy.metrics.outputs import INDICES, Expected, Output
from netron_export.accuracy.metrics.rows import Choice, as_tables, lone_share, paired_rows
from netron_export.samples.inputs import Array, np

_FEWEST_FOR_A_LEVEL = 8
EMPTY = "empty or zero in both"


class _Table(NamedTuple):
    """An output as ``[batch, rows, columns]``."""

    number: int
    expected: Array
    part_numbers: Array
    actual: Array


class PartNoise(NamedTuple):
    """The noise of one output, or of one part of it, relative to its signal."""

    name: str
    output: int
    is_index: bool
    ratios: dict[int, float]
    """By sample. For indices, the share of wrong ones."""
    values: int

    @property
    def ratio(self) -> float:
        return sum(self.ratios.values()) / len(self.ratios)


def _has_same_columns(expected: Expected, actual: Array) -> bool:
    if expected.row_axis is None or expected.values.ndim != actual.ndim:
        return False
    others = np.arange(actual.ndim) != expected.row_axis
    return bool((np.array(expected.values.shape) == actual.shape)[others].all())


def _table(number: int, expected: Expected, actual: Array) -> _Table:
    assert expected.row_axis is not None
    numbers = np.zeros(expected.values.shape, np.int32) if expected.part_numbers is None else expected.part_numbers
    return _Table(number, *(as_tables(array, expected.row_axis) for array in (expected.values, numbers, actual)))


def _sample_ratios(noises: Mapping[int, Noise]) -> dict[int, float]:
    """Return each sample's noise relative to its own signal, so that loud samples cannot drown the quiet ones.

    A few numbers near zero are a value and no level, so they are held against the level of all samples. So is noise
    beyond a sample's whole signal: a sample can be lost, but not many times over.
    """
    level = sum(noise.signal for noise in noises.values()) / max(sum(noise.count for noise in noises.values()), 1)
    ratios = {}
    for sample, noise in noises.items():
        if not noise.count:
            continue
        ratio = Noise(level * noise.count, noise.noise).ratio
        if noise.count >= _FEWEST_FOR_A_LEVEL and noise.signal:
            ratio = min(noise.ratio, max(ratio, 1.0))
        ratios[sample] = ratio
    return ratios


@dataclass
class Comparison:
    outputs: list[Output]
    samples: int = 0
    noises: dict[tuple[int, int], dict[int, Noise]] = field(default_factory=lambda: defaultdict(dict))
    """By the numbers of an output and of its part, and then by sample."""
    lone_rows: dict[int, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    """By output and sample: the share of the rows that only one of the models has."""
    reshaped: set[int] = field(default_factory=set)
    is_finite: bool = True
    last_ratio: float = 0.0
    """That of the worst part of the latest sample."""

    def _noise(self, number: int, part: int) -> Noise:
        return self.noises[number, part].setdefault(self.samples, Noise())

    def _add_parts(self, number: int, expected: Array, part_numbers: Array | None, actual: Array) -> None:
        if part_numbers is None:
            self._noise(number, 0).add(expected, actual)
            return
        for part in range(len(self.outputs[number].parts.names)):
            if (places := part_numbers == part).any():
                self._noise(number, part).add(expected[places], actual[places])
        if (places := part_numbers == INDICES).any():
            self._noise(number, INDICES).add_mismatches(expected[places], np.round(actual[places]))

    def _add_rows(self, choice: Choice, tables: list[_Table]) -> None:
        """The outputs of one choice are columns of one table: a box goes with its score."""
        shares = []
        for item in range(len(tables[0].expected)):
            expected = np.hstack([table.expected[item] for table in tables])
            actual = np.hstack([table.actual[item] for table in tables])
            columns = np.hstack([table.part_numbers[item] >= 0 for table in tables]).all(axis=0)
            mine, theirs = paired_rows(expected[:, columns], actual[:, columns], choice.is_sorted)
            for number, values, part_numbers, others in tables:
                self._add_parts(number, values[item, mine], part_numbers[item, mine], others[item, theirs])
            if len(expected) or len(actual):
                shares.append(lone_share(len(expected), len(actual), mine, theirs, choice.is_sorted))
        for table in tables if shares else ():
            self.lone_rows[table.number][self.samples] = sum(shares) / len(shares)

    def _add_indices(self, number: int, expected: Array, actual: Array) -> None:
        """Those of chosen rows may come in another order."""
        noise = self._noise(number, INDICES)
        if self.outputs[number].choice:
            common = (Counter(expected.ravel().tolist()) & Counter(actual.ravel().tolist())).total()
            count = max(expected.size, actual.size)
            noise.signal, noise.noise, noise.count = count, count - common, count
        elif expected.shape == actual.shape:
            noise.add_mismatches(expected, actual)
        else:
            self.reshaped.add(number)

    def add(self, expected: list[Expected], actual: Sequence[Array]) -> None:
        chosen = defaultdict(list)
        for number, output in enumerate(self.outputs):
            mine, theirs = expected[number].without_padding(actual[number])
            if output.is_index:
                self._add_indices(number, mine.values, theirs)
            elif output.choice and _has_same_columns(mine, theirs):
                table = _table(number, mine, theirs)
                chosen[output.choice, table.expected.shape[:2], table.actual.shape[:2]].append(table)
            elif mine.values.shape == theirs.shape:
                self._add_parts(number, mine.values, mine.part_numbers, theirs)
            else:
                self.reshaped.add(number)
        for (choice, _, _), tables in chosen.items():
            self._add_rows(choice, tables)
        ratios = [noises[self.samples].ratio for noises in self.noises.values() if self.samples in noises]
        self.last_ratio = max(ratios, default=0.0)
        self.is_finite &= math.isfinite(self.last_ratio)
        self.samples += 1

    def all_parts(self) -> list[PartNoise]:
        """Return all that had values to compare, indices too. A row that is lost or new is all noise."""
        parts = []
        for number, output in enumerate(self.outputs):
            names = {INDICES: output.name} if output.is_index else dict(enumerate(output.part_names))
            names.setdefault(INDICES, f"{output.name}: {', '.join(output.parts.indices)}")
            for part, name in names.items():
                noises = self.noises.get((number, part), {})
                lone = self.lone_rows.get(number, {}) if part != INDICES else {}
                if not any(noise.signal or noise.noise for noise in noises.values()) and not any(lone.values()):
                    continue
                ratios = _sample_ratios(noises)
                for sample, share in lone.items():
                    ratios[sample] = ratios.get(sample, 0.0) + share
                values = sum(noise.count for noise in noises.values())
                parts.append(PartNoise(name, number, part == INDICES, ratios, values))
        return parts

    def parts(self) -> list[PartNoise]:
        """Return what the decibels are of. Indices and flags count only if the model gives nothing else."""
        has_numbers = not all(output.is_index for output in self.outputs)
        return [part for part in self.all_parts() if not (part.is_index and has_numbers)]

    def sample_ratios(self) -> dict[int, float]:
        by_sample = defaultdict(list)
        for part in self.parts():
            for sample, ratio in part.ratios.items():
                by_sample[sample].append(ratio)
        return {sample: sum(ratios) / len(ratios) for sample, ratios in by_sample.items()}

    @property
    def ratio(self) -> float:
        """Each part counts alike, however large its numbers are."""
        ratios = [part.ratio for part in self.parts()]
        return sum(ratios) / max(len(ratios), 1)

    def left_out(self) -> list[tuple[str, str]]:
        """Return the names of what the decibels are not of, each with the reason."""
        measured, reasons = {part.name for part in self.parts()}, []
        for number, output in enumerate(self.outputs):
            if number in self.reshaped:
                reasons.append((output.name, RESHAPED))
            elif not output.is_index:
                reasons += [(f"{output.name}: {part}", "indices") for part in output.parts.indices]
                reasons += [(name, EMPTY) for name in output.part_names if name not in measured]
            elif output.name not in measured:
                reasons.append((output.name, "indices or flags"))
        return reasons
