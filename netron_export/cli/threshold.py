"""The gate of ``blame``."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Callable, Mapping

from netron_export.errors import ExportError
from netron_export.reports.blame.gate import checked_threshold
from netron_export.reports.blame.report import Blame, held_against, output_names
from netron_export.reports.gate import Coverage
from netron_export.support.text import first_few, visible


def check_threshold(args: Namespace) -> None:
    threshold, metric = args.threshold, args.metric
    if threshold is None:
        if args.judge:
            raise ExportError("--judge names the outputs that must hold --threshold. Add that.")
        return
    checked_threshold(threshold, metric, "--threshold")


def _coverage(report: Blame, reports: Mapping[str, Blame], args: Namespace) -> tuple[Coverage, list[str]]:
    """Return what was judged of all models, and a line for each that failed."""
    known = [name for one in reports.values() for name in output_names(one)]
    for name in args.judge or ():
        if name not in known:
            raise ExportError(f"--judge: there is no output {name!r}. Name one of {', '.join(first_few(known, 12))}.")
    coverage, failures = Coverage([], list(report._gaps)), []
    may_be_same = not all(one._analysis.is_same_model for one in reports.values())
    for name, one in reports.items():
        gate = held_against(one, args.threshold, args.judge or (), may_be_same)
        for gap in gate.coverage.not_judged:
            label = f"{name}: {gap.name}".strip(": ") if hasattr(report, "models") else gap.name
            coverage.not_judged.append(gap._replace(name=label))
        failures += [f"{name} is worse than the threshold: {failure}" for failure in gate.failures[:1]]
        wants_more = any(flag is not None for flag in (args.output, args.repaired, args.ignored_scope))
        if not gate.failures:
            one._analysis.no_trials = "no output fails the threshold"
        if not gate.failures and not wants_more:
            one._analysis.stop("no output fails the threshold, so they were not asked for")
    return coverage, failures


def judge(report: Blame, reports: Mapping[str, Blame], args: Namespace) -> Callable[[], bool]:
    """Put the gate's answer into the reports. Return what gives it, or raises it once they have been printed."""
    if args.threshold is None:
        return lambda: True
    coverage, failures = _coverage(report, reports, args)

    def answer() -> bool:
        for line in failures:
            print(visible(line), file=sys.stderr)
        return coverage.passes(bool(failures))

    return answer
