"""From sources to reports, for one model or for each of a folder's."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netron_export import readers
from netron_export.errors import ExportError
from netron_export.pipeline.models import each, models_of, pair_by_name
from netron_export.pipeline.options import analysed
from netron_export.quantization.ranges import drop_ranges
from netron_export.readers.folders import Models, is_folder, quantized_twins
from netron_export.readers.left_out import left_out_of
from netron_export.reports.blame.report import Blame
from netron_export.reports.check.judge import Judge, judged, refuse_slips
from netron_export.reports.check.report import Check
from netron_export.reports.check.rules import Rules
from netron_export.reports.diff.older import with_narrow_floats
from netron_export.reports.diff.report import Diff
from netron_export.reports.folder import FolderBlame, FolderCheck, FolderDiff, FolderSummary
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


def _data_by_model(models: list[str], data: Any) -> dict[str, Any]:
    """Return the samples of those models that the data has by name."""
    if isinstance(data, Mapping):
        return {name: data[name] for name in models if name in data}
    by_model = {}
    if is_folder(data):
        for name in models:
            for place in Path(data, name), Path(data, f"{name}.npz"), Path(data, f"{name}.npy"):
                if place.exists():
                    by_model[name] = place
                    break
    return by_model


def _blame_of_pair(original: Any, quantized: Any, data: Any, metric: object, fallback: Any) -> Blame:
    from netron_export.accuracy.run import find_blame

    return Blame(find_blame(original, quantized, data, metric, fallback))


def _fallback_for(name: str, plain: Models, fallbacks: Models | None) -> Any:
    if fallbacks is None:
        return None
    if not fallbacks.is_several:
        return fallbacks.first
    twins = quantized_twins(plain, fallbacks)
    if name not in twins:
        raise ExportError(f"the fallback's folder has no model {name}. Pass the folder of the same models.")
    return fallbacks[twins[name]]


def _blame_of_folders(plain: Models, rounded: Models, data: Any, metric: object, fallbacks: Models | None) -> Blame:
    twins = quantized_twins(plain, rounded)
    if not twins:
        raise ExportError(
            "the folders have no two models of the same name, nor NAME and NAME_quantized. "
            "Pass the two files themselves."
        )
    samples = _data_by_model(list(twins), data)
    first = next(iter(twins))
    # Optimum's `model` and `model_quantized` are one pair, which needs no samples by name.
    if len(twins) == 1 and twins[first] != first:
        fallback = _fallback_for(first, plain, fallbacks)
        return _blame_of_pair(plain[first], rounded[twins[first]], samples.get(first, data), metric, fallback)
    if not samples:
        raise ExportError(
            f"each model needs samples of its own. Pass a dict by name, or a folder with {first}.npz and the like."
        )

    reports, remarks = {}, {}
    for name, twin in twins.items():
        if name in samples:
            reports[name] = _blame_of_pair(
                plain[name], rounded[twin], samples[name], metric, _fallback_for(name, plain, fallbacks)
            )
        else:
            remarks[name] = "Not measured: it has no samples"
    for name in rounded:
        if name not in twins and name not in twins.values():
            remarks[name] = "Not measured: it has no twin"
    return FolderBlame(rounded.title, reports, remarks)


def blame_of(original: Any, quantized: Any, data: Any, metric: object, fallback: Any) -> Blame:
    plain, rounded = models_of(original), models_of(quantized)
    if pair_by_name(plain, rounded):
        return _blame_of_folders(plain, rounded, data, metric, None if fallback is None else models_of(fallback))
    return _blame_of_pair(plain.first, rounded.first, data, metric, fallback)
