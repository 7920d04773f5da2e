"""From sources to reports, for one model or for each of a folder's."""

from __future__ import annotations

from typing import Any

from netron_export import readers
from netron_export.graph.desc import GraphDesc
from netron_export.pipeline.options import analysed
from netron_export.quantization.faults import Fault, faults_of
from netron_export.quantization.ranges import drop_ranges
from netron_export.quantization.used_bits import note_used_bits
from netron_export.readers.folders import models_of, pair_by_name, with_all_models
from netron_export.readers.settings import note_settings
from netron_export.reports.check.judge import Judge, coverage_of, judged, refuse_slips
from netron_export.reports.check.report import Check
from netron_export.reports.check.rules import Rules
from netron_export.reports.diff.findings import unread_settings
from netron_export.reports.diff.kinds import differing_kinds
from netron_export.reports.diff.older import with_narrow_floats
from netron_export.reports.diff.report import Diff
from netron_export.reports.folder import FolderCheck, FolderDiff, FolderSummary
from netron_export.reports.summary.report import Summary


def summary_of(source: Any, example_input: Any = None) -> Summary:
    summaries = models_of(source).map(lambda model: Summary(analysed(readers.read(model, example_input))))
    return FolderSummary(summaries.title, summaries) if summaries.is_several else summaries.first


def check_of(source: Any, rules: Rules, example_input: Any = None) -> Check:
    def judge(model: Any) -> Judge:
        graph = readers.read(model, example_input, with_weights=True)
        return judged(graph, analysed(graph), rules)

    models = with_all_models(models_of(source))
    judges = models.map(judge)
    refuse_slips(rules, judges)
    coverage = coverage_of(judges)
    verdicts = judges.map(lambda judge: Check(judge.failures, judge.seen, judge.coverage))
    verdict: Check = FolderCheck(models.title, verdicts, coverage) if models.is_several else verdicts.first
    coverage.passes(bool(verdict.failures))
    return verdict


def diff_of(
    before: Any, after: Any, only_quantization: bool, example_input: Any = None, in_turns: bool = False
) -> Diff:
    def side(source: Any) -> tuple[GraphDesc, GraphDesc, list[Fault]]:
        graph = readers.read(source, example_input, with_weights=True)
        faults = faults_of(graph)
        if graph.store:  # that has opened the external data, which may hold more settings
            note_settings(graph, graph.store.numbers_of)
        folded = analysed(with_narrow_floats(graph))
        note_used_bits(graph, folded, is_for_export=False)
        return graph, drop_ranges(folded), faults

    def compared(*sources: Any) -> Diff:
        (old_read, first, old_faults), (new_read, second, new_faults) = map(side, sources)
        kinds, gaps = differing_kinds(old_read, new_read), []
        if not kinds:
            gaps += unread_settings(old_read, second, only_quantization)
            gaps += unread_settings(new_read, first, only_quantization)
        return Diff(first, second, only_quantization, in_turns, (old_faults, new_faults), gaps, kinds)

    old, new = with_all_models(models_of(before)), with_all_models(models_of(after))
    if pair_by_name(old, new):
        report: Diff = FolderDiff(old, new, {name: compared(old[name], new[name]) for name in new if name in old})
    else:
        report = compared(old.first, new.first)
    report._coverage().passes(bool(report))
    return report
