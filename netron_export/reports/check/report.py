"""Which rules a model breaks, and where."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from netron_export.display.document import (
    Document,
    Part,
    Table,
    Text,
)
from netron_export.display.repeats import collapse
from netron_export.reports.base import Report, short_repr
from netron_export.reports.check.judge import Failure, Seen
from netron_export.reports.gate import Coverage
from netron_export.support.text import clipped, counted, times

_SPELLED_OUT, _MOST_ROWS, _LONGEST_NAME = 50, 200, 250


class Check(Report):
    """The verdict on a model. It is true if all rules hold, and a failed ``assert`` prints the reasons.

    >>> verdict = check("model.xml", no_float=True, allow=["blocks", "head"])
    >>> verdict.passed, verdict.failures
    (False, [{'rule': 'no_float', 'name': 'stem.conv', 'found': 'float', 'module': 'stem'}])
    """

    def __init__(self, failures: list[Failure], seen: Sequence[Seen] = (), coverage: Coverage | None = None) -> None:
        self._failures, self._seen, self._coverage = failures, seen, coverage or Coverage()

    def __bool__(self) -> bool:
        return self.passed

    @property
    def passed(self) -> bool:
        """Whether all rules hold."""
        return not self.failures

    @property
    def failures(self) -> list[dict[str, Any]]:
        """Each layer that breaks a rule: the ``rule``, its ``name``, what was ``found``, and its ``module``."""
        return [
            {"rule": one.rule, "name": one.name, "found": one.actual, "module": one.module} for one in self._failures
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return what ``to_json`` prints."""
        return {
            "passed": self.passed,
            "failures": self.failures,
            "judged": self._judged,
            "not_judged": [gap.text for gap in self._coverage.not_judged],
        }

    @property
    def _judged(self) -> list[dict[str, Any]]:
        entries = []
        for rule, argument, amount, unit in self._seen:
            entries.append({"rule": rule, "argument": argument, "count": amount, "unit": unit})
        return entries

    def _headline(self) -> str:
        return "Passed" if self.passed else f"Failed, in {counted(len(self.failures), 'place')}"

    def _rows(self) -> list[list[str]]:
        """Among many failures, those that differ only in numbers are one row."""
        names: dict[tuple[str, str, str], list[str]] = {}
        for failure in self._failures:
            names.setdefault((failure.rule, failure.actual, failure.wanted), []).append(failure.label)
        is_short = len(self._failures) <= _SPELLED_OUT
        rows = []
        for (rule, actual, wanted), listed in names.items():
            families = [(name, 1) for name in listed] if is_short else collapse(listed)
            for name, count in families:
                rows.append([rule, wanted, actual, clipped(times(name, count), _LONGEST_NAME)])
        return rows

    def _document(self) -> Document:
        rows = self._rows()
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS:] = [["", "", "", f"and {len(rows) - _MOST_ROWS:,} more; the JSON has all"]]
        table = Table(rows, ("rule", "wanted", "found", "name"))
        extent = [*self._coverage.judged, *[gap.text for gap in self._coverage.not_judged]]
        return Document([Part(self._headline(), [table, *map(Text, extent)], is_answer=True)])

    def __repr__(self) -> str:
        reasons = [f"{rule}: {clipped(name, 70)} is {actual}" for rule, _, actual, name in self._rows()[:4]]
        return short_repr([self._headline(), *reasons])
