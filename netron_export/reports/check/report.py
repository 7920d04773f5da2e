"""Which rules a model breaks, and where."""

from __future__ import annotations

from typing import Any

from netron_export.display.repeats import collapse
from netron_export.display.tables import Table
from netron_export.display.text import clipped, counted, markdown, times
from netron_export.reports.base import Report, short_repr
from netron_export.reports.check.judge import Failure

_SPELLED_OUT, _MOST_ROWS, _LONGEST_NAME = 50, 200, 250


class Check(Report):
    """The verdict on a model. It is true if all rules hold, and a failed ``assert`` prints the reasons.

    >>> verdict = check("model.xml", no_float=True, allow=["blocks", "head"])
    >>> verdict.passed, verdict.failures
    (False, [{'rule': 'no_float', 'name': 'stem.conv', 'found': 'float'}])
    """

    def __init__(self, failures: list[Failure]) -> None:
        self._failures = failures

    def __bool__(self) -> bool:
        return self.passed

    @property
    def passed(self) -> bool:
        """Whether all rules hold."""
        return not self.failures

    @property
    def failures(self) -> list[dict[str, Any]]:
        """Each layer that breaks a rule: the ``rule``, its ``name``, and what was ``found``."""
        return [{"rule": rule, "name": name, "found": found} for rule, name, found, _ in self._failures]

    def to_dict(self) -> dict[str, Any]:
        """Return what ``to_json`` prints."""
        return {"passed": self.passed, "failures": self.failures}

    def _headline(self) -> str:
        return "Passed" if self.passed else f"Failed, in {counted(len(self.failures), 'place')}"

    def _rows(self) -> list[list[str]]:
        """Among many failures, those that differ only in numbers are one row."""
        names: dict[tuple[str, str, str], list[str]] = {}
        for rule, name, found, wanted in self._failures:
            names.setdefault((rule, found, wanted), []).append(name)
        is_short = len(self._failures) <= _SPELLED_OUT
        return [
            [rule, wanted, found, clipped(times(name, count), _LONGEST_NAME)]
            for (rule, found, wanted), listed in names.items()
            for name, count in ([(name, 1) for name in listed] if is_short else collapse(listed))
        ]

    def _tables(self) -> list[Table]:
        rows = self._rows()
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS:] = [["", "", "", f"and {len(rows) - _MOST_ROWS:,} more; the JSON has all"]]
        return [Table(("rule", "wanted", "found", "name"), rows, self._headline())]

    def to_markdown(self) -> str:
        """Return the verdict, with a table of the failures."""
        return super().to_markdown() or f"**{markdown(self._headline())}**"

    def __str__(self) -> str:
        return super().__str__() or self._headline()

    def __repr__(self) -> str:
        reasons = [f"{rule}: {clipped(name, 70)} is {found}" for rule, _, found, name in self._rows()[:4]]
        return short_repr([self._headline(), *reasons])

    def _repr_html_(self) -> str:
        return self._headline() if self.passed else super()._repr_html_()
