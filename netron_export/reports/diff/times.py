"""Which of two timed models is slower, where, and why."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from netron_export.display.document import (
    Part,
    Table,
    Text,
    opening,
)
from netron_export.graph.desc import GraphDesc
from netron_export.graph.run import Run
from netron_export.reports.summary.timing import Timing, timing_of

_SIDES = "before", "after"
_LISTED = 6
_SETUP = "inputs", "remark"  # long, and so said once if both share them
# A smaller ratio comes about by chance. Between two measurements that are apart, the machine's load may change too.
_MARGIN_IN_TURNS, _MARGIN_APART = 1.1, 1.5


class Shift(NamedTuple):
    name: str
    before: int
    after: int


def _shifts(before: Counter[str], after: Counter[str]) -> list[Shift]:
    """The largest gain or loss comes first."""
    shifts = [Shift(name, before[name], after[name]) for name in sorted(before.keys() | after.keys())]
    return sorted(shifts, key=lambda shift: abs(shift.after - shift.before), reverse=True)


def _shift_table(title: str, shifts: list[Shift]) -> Part:
    rows = []
    for name, before, after in shifts[:_LISTED]:
        rows.append([f"{after - before:+,} us", f"{before:,} us", f"{after:,} us", name])
    return Part(title, [Table(rows, ("change", *_SIDES, "name"))])


def _overlap(first: Run, second: Run) -> bool:
    return first.wall_low_us <= second.wall_high_us and second.wall_low_us <= first.wall_high_us


class Times(NamedTuple):
    before: Timing
    after: Timing
    in_turns: bool

    @property
    def _runs(self) -> tuple[Run, Run] | None:
        if self.before.run and self.after.run:
            return self.before.run, self.after.run
        return None

    @property
    def ratio(self) -> float:
        """After to before. Counters slow small kernels, so the wall time decides where both have one."""
        if runs := self._runs:
            return runs[1].wall_us / runs[0].wall_us
        return self.after.total / self.before.total

    @property
    def _is_close(self) -> bool:
        margin = _MARGIN_IN_TURNS if self.in_turns else _MARGIN_APART
        return 1 / margin < self.ratio < margin

    @property
    def slower(self) -> str | None:
        if self._is_close or (self._runs and _overlap(*self._runs)):
            return None
        return "after" if self.ratio > 1 else "before"

    def _label(self, side: str) -> str:
        runs = self._runs
        if runs and runs[0].model != runs[1].model and (name := runs[_SIDES.index(side)].model):
            return f"{name} ({side})"
        return f"the model {side}"

    def _sides(self) -> list[tuple[str, Timing]]:
        """The slower comes first."""
        sides = [("after", self.after), ("before", self.before)]
        return sides[::-1] if self.slower == "before" else sides

    def headline(self) -> str:
        if self.slower is None:
            verdict = "the same within the noise" if self._is_close else "too noisy to tell; try an idle machine"
            return f"Time: {verdict} (after takes {self.ratio:.2f} times as long as before)"
        factor = max(self.ratio, 1 / self.ratio)
        return f"Time: {self._label(self.slower)} is slower, and takes {factor:.2f} times as long"

    def opening(self) -> Part:
        margin = _MARGIN_IN_TURNS if self.in_turns else _MARGIN_APART
        rule = (
            f"The rule: a model is slower if it takes {margin:g} times as long, and the two ranges of times lie apart."
        )
        return opening([Text(self._sides()[0][1].action)], rule)

    def _caveats(self) -> list[str]:
        caveats = []
        if not self.in_turns:
            caveats.append("They did not run in turns, so the machine's load may have differed.")
        if (runs := self._runs) and runs[0].inputs != runs[1].inputs:
            caveats.append("Their inputs differed.")
        return caveats

    def to_dict(self) -> dict[str, Any]:
        reasons = []
        for side, timing in self._sides():
            reasons += [{"model": side, **reason.to_dict()} for reason in timing.reasons]
        return {
            "time_us": {"before": self.before.total, "after": self.after.total},
            "timing": {
                "slower": self.slower,
                "ratio": round(self.ratio, 3),
                "in_turns": self.in_turns,
                "profile": {"before": self.before.run_dict(), "after": self.after.run_dict()},
                "by_module": [shift._asdict() for shift in _shifts(self.before.by_module, self.after.by_module)],
                "by_type": [shift._asdict() for shift in _shifts(self.before.by_type, self.after.by_type)],
                "slow_reasons": reasons,
            },
        }

    def parts(self) -> list[Part]:
        before, after = self.before.facts(), self.after.facts()
        rows = []
        for key in before | after:
            was, now = before.get(key, ""), after.get(key, "")
            rows.append([key, was, "" if was == now and key in _SETUP else now])
        return [
            Part(self.headline(), [Table(rows, ("", *_SIDES))]),
            Part("Mind", list(map(Text, self._caveats()))),
            *[
                timing.reasons_part(f"What costs time in {self._label(side)}", is_drawn=False)
                for side, timing in self._sides()
            ],
            _shift_table("Time by module", _shifts(self.before.by_module, self.after.by_module)),
            _shift_table("Time by type", _shifts(self.before.by_type, self.after.by_type)),
        ]


def times_of(before: GraphDesc, after: GraphDesc, in_turns: bool) -> Times | None:
    times = Times(timing_of(before, after), timing_of(after, before), in_turns)
    return times if (times.before.total and times.after.total) or (times.before.run and times.after.run) else None
