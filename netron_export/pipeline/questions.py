"""From sources to reports, for one model or for each of a folder's."""

from __future__ import annotations

from typing import Any

from netron_export import readers
from netron_export.pipeline.models import each, models_of, pair_by_name
from netron_export.pipeline.options import analysed
from netron_export.quantization.ranges import drop_ranges
from netron_export.readers.left_out import left_out_of
from netron_export.reports.check.judge import Judge, judged, refuse_slips
from netron_export.reports.check.report import Check
from netron_export.reports.check.rules import Rules
from netron_export.reports.diff.older import with_narrow_floats
from netron_export.reports.diff.report import Diff
from netron_export.reports.folder import FolderCheck, FolderDiff, FolderSummary
from netron_export.reports.summary.report import Summary


def summary_of(source: Any, example_input: Any = None) -> Summary:
    summaries = each(models_of(source), lambda model: Summary(analysed(readers.read(model, example_input))))
    return FolderSummary(summaries.title, summaries) if summaries.is_several else summaries.first


def check_of(source: Any, rules: Rules, example_input: Any = None) -> Check:
    def judge(model: Any) -> Judge:
        graph = readers.read(model, example_input)
        return judged(graph, analysed(graph), rules)

    models = models_of(source)
    left_out = left_out_of(models)
    left_out.refuse_troubles()
    judges = each(models, judge)
    refuse_slips(rules, judges)
    if models.is_several:
        verdicts = each(judges, lambda judge: Check(judge.failures, judge.seen, judge.unseen))
        return FolderCheck(models.title, verdicts, left_out.remarks)
    only = judges.first
    return Check(only.failures, only.seen, only.unseen + left_out.remarks)


def diff_of(
    before: Any, after: Any, only_quantization: bool, example_input: Any = None, in_turns: bool = False
) -> Diff:
    def compared(*sources: Any) -> Diff:
        graphs = (with_narrow_floats(readers.read(source, example_input)) for source in sources)
        first, second = (drop_ranges(analysed(graph)) for graph in graphs)
        return Diff(first, second, only_quantization, in_turns)

    old, new = models_of(before), models_of(after)
    for models in old, new:
        left_out_of(models).refuse_troubles()
    if not pair_by_name(old, new):
        return compared(old.first, new.first)
    return FolderDiff(old, new, {name: compared(old[name], new[name]) for name in new if name in old})
