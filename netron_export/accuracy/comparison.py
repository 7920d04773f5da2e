"""Adds up how far a model's outputs are from the float model's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from netron_export.accuracy.noise import Noise, np
from netron_export.accuracy.outputs import Expected, Output
from netron_export.accuracy.parts import NOT_COMPARED
from netron_export.accuracy.rows import Choice, as_tables, paired_rows
from netron_export.running.base import Array

_MOST_LONE_ROWS = 0.25  # up to this share, rows that only one model chose are those near the threshold


class _Table(NamedTuple):
    """An output as ``[batch, rows, columns]``."""

    number: int
    expected: Array
    part_numbers: Array
    actual: Array


def _has_same_columns(expected: Expected, actual: Array) -> bool:
    if expected.row_axis is None or expected.values.ndim != actual.ndim:
        return False
    others = np.arange(actual.ndim) != expected.row_axis
    return bool((np.array(expected.values.shape) == actual.shape)[others].all())


def _table(number: int, expected: Expected, actual: Array) -> _Table:
    assert expected.row_axis is not None
    numbers = np.zeros(expected.values.shape, np.int32) if expected.part_numbers is None else expected.part_numbers
    return _Table(number, *(as_tables(array, expected.row_axis) for array in (expected.values, numbers, actual)))


@dataclass
class Comparison:
    outputs: list[Output]
    noises: dict[tuple[int, int], Noise] = field(default_factory=lambda: defaultdict(Noise))
    """By the numbers of an output and of its part."""
    lone_rows: dict[int, Noise] = field(default_factory=lambda: defaultdict(Noise))
    """By output: the rows that only one of the models has, among all."""
    reshaped: set[int] = field(default_factory=set)

    def _compared(self) -> list[int]:
        """Indices and flags have no noise to speak of, unless the model gives nothing else."""
        numbers = [number for number, output in enumerate(self.outputs) if not output.is_index]
        return numbers or list(range(len(self.outputs)))

    def _add_parts(self, number: int, expected: Array, part_numbers: Array | None, actual: Array) -> None:
        if part_numbers is None:
            self.noises[number, 0].add(expected, actual)
            return
        for part in range(len(self.outputs[number].parts.names)):
            if (places := part_numbers == part).any():
                self.noises[number, part].add(expected[places], actual[places])

    def _add_rows(self, choice: Choice, tables: list[_Table]) -> None:
        """The outputs of one choice are columns of one table: a box goes with its score."""
        for item in range(len(tables[0].expected)):
            expected = np.hstack([table.expected[item] for table in tables])
            actual = np.hstack([table.actual[item] for table in tables])
            columns = np.hstack([table.part_numbers[item] != NOT_COMPARED for table in tables]).all(axis=0)
            mine, theirs = paired_rows(expected[:, columns], actual[:, columns], choice.is_sorted)
            for number, values, part_numbers, others in tables:
                self._add_parts(number, values[item, mine], part_numbers[item, mine], others[item, theirs])
                self.lone_rows[number].signal += len(expected) + len(actual)
                self.lone_rows[number].noise += len(expected) + len(actual) - 2 * len(mine)

    def add(self, expected: list[Expected], actual: Mapping[int, Array]) -> None:
        chosen = defaultdict(list)
        for number in self._compared():
            output, mine, theirs = self.outputs[number], expected[number], actual[number]
            if output.is_index:
                self.noises[number, 0].add_mismatches(mine.values, theirs)
            elif output.choice and _has_same_columns(mine, theirs):
                table = _table(number, mine, theirs)
                chosen[output.choice, table.expected.shape[:2], table.actual.shape[:2]].append(table)
            elif mine.values.shape == theirs.shape:
                self._add_parts(number, mine.values, mine.part_numbers, theirs)
            else:
                self.reshaped.add(number)
        for (choice, _, _), tables in chosen.items():
            self._add_rows(choice, tables)

    def _lone_share(self, number: int) -> float:
        return self.lone_rows[number].ratio if number in self.lone_rows else 0.0

    def part_ratios(self) -> list[tuple[str, float]]:
        """Where many rows are missing or new, their share counts as noise."""
        ratios = []
        for number, output in enumerate(self.outputs):
            share = self._lone_share(number)
            lone = share if share > _MOST_LONE_ROWS else 0.0
            for part, name in enumerate(output.part_names):
                noise = self.noises.get((number, part), Noise())
                if noise.signal or noise.noise or lone:
                    ratios.append((name, noise.ratio + lone))
        return ratios

    @property
    def is_empty(self) -> bool:
        """Nothing but zeros and empty arrays was compared."""
        return not self.part_ratios()

    @property
    def ratio(self) -> float:
        """Each part counts alike, however large its numbers are."""
        ratios = [ratio for _, ratio in self.part_ratios()]
        return sum(ratios) / max(len(ratios), 1)

    def left_out(self) -> list[tuple[str, str]]:
        """Return the names of what was not compared, each with the reason."""
        compared, measured, reasons = self._compared(), dict(self.part_ratios()), []
        for number, output in enumerate(self.outputs):
            if number not in compared:
                reasons.append((output.name, "indices or flags"))
            elif number in self.reshaped:
                reasons.append((output.name, "another shape in the quantized model, for some samples"))
            elif not output.is_index:
                reasons += [(f"{output.name}: {part}", "indices") for part in output.parts.indices]
                reasons += [(name, "empty or zero in both") for name in output.part_names if name not in measured]
                if 0 < (share := self._lone_share(number)) <= _MOST_LONE_ROWS:
                    reasons.append((output.name, f"the {share:.1%} of its rows that only one model chose"))
        return reasons
