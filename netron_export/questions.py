"""From sources to reports, for one model or for each of a folder's."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netron_export import readers
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.options import analysed
from netron_export.quantization.ranges import drop_ranges
from netron_export.readers.folders import Models, is_folder, models_in, several
from netron_export.reports.blame.report import Blame
from netron_export.reports.check.judge import Judge, refuse_slips
from netron_export.reports.check.report import Check
from netron_export.reports.check.rules import Rules
from netron_export.reports.diff.report import Diff
from netron_export.reports.folder import FolderBlame, FolderCheck, FolderDiff, FolderSummary
from netron_export.reports.summary.report import Summary


def summary_of(source: Any, example_input: Any = None) -> Summary:
    if models := several(source):
        return FolderSummary(models.title, {name: summary_of(model) for name, model in models.items()})
    return Summary(analysed(readers.read(source, example_input)))


def _judge(source: Any, rules: Rules, example_input: Any) -> Judge:
    graph = readers.read(source, example_input)
    return Judge(graph, analysed(graph), rules)


def check_of(source: Any, rules: Rules, example_input: Any = None) -> Check:
    models = several(source)
    judges = {name: _judge(model, rules, example_input) for name, model in (models or {"": source}).items()}
    refuse_slips(rules, list(judges.values()))
    verdicts = {name: Check(judge.failures) for name, judge in judges.items()}
    return FolderCheck(models.title, verdicts) if models else verdicts[""]


def _folders(first: Any, second: Any) -> tuple[Models, Models] | None:
    """Return the models of two folders, unless each has just one: those two are a pair whatever their names."""
    if not (is_folder(first) and is_folder(second)):
        return None
    mine, theirs = models_in(Path(first)), models_in(Path(second))
    return None if len(mine) == len(theirs) == 1 else (mine, theirs)


def _comparable(source: Any, example_input: Any) -> GraphDesc:
    return drop_ranges(analysed(readers.read(source, example_input)))


def diff_of(before: Any, after: Any, only_quantization: bool, example_input: Any = None) -> Diff:
    if folders := _folders(before, after):
        old, new = folders
        return FolderDiff(
            old, new, {name: diff_of(old[name], new[name], only_quantization) for name in new if name in old}
        )
    return Diff(_comparable(before, example_input), _comparable(after, example_input), only_quantization)


def _data_by_model(models: list[str], data: Any) -> dict[str, Any]:
    if is_folder(data):
        places = {name: (Path(data, f"{name}.npz"), Path(data, name)) for name in models}
        data = {name: place for name, both in places.items() for place in both if place.exists()}
    if not (found := {name: data[name] for name in models if isinstance(data, Mapping) and name in data}):
        raise ExportError(
            f"each model needs samples of its own. Pass a dict by name, or a folder with {models[0]}.npz and the like."
        )
    return found


def blame_of(original: Any, quantized: Any, data: Any) -> Blame:
    from netron_export.reports.blame.run import find_blame

    if not (folders := _folders(original, quantized)):
        return find_blame(original, quantized, data)
    plain, rounded = folders
    if not (shared := [name for name in rounded if name in plain]):
        raise ExportError("the folders have no model of the same name. Pass the two files themselves.")
    samples = _data_by_model(shared, data)
    found = {name: find_blame(plain[name], rounded[name], samples[name]) for name in samples}
    remarks = {
        name: f"Not measured: it has no {'samples' if name in plain else 'twin'}"
        for name in rounded
        if name not in found
    }
    return FolderBlame(rounded.title, found, remarks)
