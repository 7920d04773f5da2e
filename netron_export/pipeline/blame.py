"""From two models, or two folders of them, to the report of ``blame``; and from one to what ``tune`` finds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netron_export.errors import ExportError, NotTwinsError
from netron_export.readers.folders import (
    Models,
    checkpoint_of,
    is_checkpoint,
    is_folder,
    left_out_of,
    model_file,
    models_of,
    pair_by_name,
    quantized_twins,
)
from netron_export.reports.blame.report import Blame
from netron_export.reports.folder import FolderBlame
from netron_export.reports.gate import Gap

if TYPE_CHECKING:
    from netron_export.accuracy.trials.tuning import Goal, Tuned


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


def _fallback_for(name: str, plain: Models[Any], folder: Models[Any]) -> Any:
    if not folder.is_several:
        return folder.first
    twins = quantized_twins(plain, folder)
    if name not in twins:
        raise ExportError(f"the fallback's folder has no model {name}. Pass the folder of the same models.")
    return folder[twins[name]]


def listed(fallback: Any) -> list[Any]:
    return list(fallback) if isinstance(fallback, list | tuple) else [] if fallback is None else [fallback]


def _lone(plain: Models[Any], rounded: Models[Any], twins: Mapping[str, str]) -> list[str]:
    paired = {*twins, *twins.values()}
    return [name for name in {**plain, **rounded} if name not in paired]


def _blame_of_folders(
    plain: Models[Any], rounded: Models[Any], data: Any, folders: list[Models[Any]], of_pair: Callable[..., Blame]
) -> Blame:
    def fallbacks_for(name: str) -> list[Any]:
        return [_fallback_for(name, plain, folder) for folder in folders]

    twins = quantized_twins(plain, rounded)
    if not twins:
        raise ExportError(
            "the folders have no two models of the same name, nor NAME and NAME_quantized. "
            "Pass the two files themselves."
        )
    samples = _data_by_model(list(twins), data)
    first = next(iter(twins))
    gaps = [Gap(name, "it has no twin", "Pass folders of the same models") for name in _lone(plain, rounded, twins)]
    # Optimum's `model` and `model_quantized` are one pair, which needs no samples by name.
    if len(twins) == 1 and twins[first] != first:
        report = of_pair(plain[first], rounded[twins[first]], samples.get(first, data), fallbacks_for(first))
        report._gaps += gaps
        return report
    if hasattr(data, "prepared_by"):
        raise plain.refusal("Pictures, sound and text are for one pair, so pass one of them with its twin")
    if not samples:
        raise ExportError(
            f"each model needs samples of its own. Pass a dict by name, or a folder with {first}.npz and the like."
        )

    reports = {}
    for name, twin in twins.items():
        if name in samples:
            reports[name] = of_pair(plain[name], rounded[twin], samples[name], fallbacks_for(name))
        else:
            gaps.append(Gap(name, "it has no samples", f"Put {name}.npz among the data, or pass the files themselves"))
    return FolderBlame(rounded.title, reports, gaps)


def reports_in(report: Blame) -> Models[Blame]:
    return Models("", getattr(report, "models", {"the model": report}), is_several=hasattr(report, "models"))


def without_trials(report: Blame, reason: str) -> None:
    for one in reports_in(report).values():
        one._analysis.no_trials = reason


def refuse_strangers(report: Blame) -> None:
    """Measure the layers, which shows whether the models are twins."""
    for one in reports_in(report).values():
        _ = one._analysis.layers, one._analysis.fallback


def blame_of(original: Any, quantized: Any, data: Any, metric: object, fallback: Any, runtime: str | None) -> Blame:
    from netron_export.accuracy.analysis import Analysis

    def of_pair(reference: Any, candidate: Any, samples: Any, fallbacks: list[Any]) -> Blame:
        kind = Analysis
        if is_checkpoint(candidate):
            from netron_export.accuracy.checkpoints.analysis import CheckpointAnalysis

            kind = CheckpointAnalysis
        return Blame(kind(reference, candidate, samples, metric, fallbacks, runtime))

    rounded = models_of(quantized)
    if is_checkpoint(rounded.first) and not rounded.is_several:
        original = checkpoint_of(str(original.folder) if isinstance(original, Models) and original.folder else original)
    plain = models_of(original)
    if pair_by_name(plain, rounded):
        report = _blame_of_folders(plain, rounded, data, list(map(models_of, listed(fallback))), of_pair)
    else:
        report = of_pair(plain.first, rounded.first, data, listed(fallback))
    for left_out in map(left_out_of, (plain, rounded)):
        report._gaps += [Gap(path, "a model nearer the top hides it", "Pass the files") for path in left_out.models]
        report._gaps += [Gap("", trouble) for trouble in left_out.troubles]
    return report


def tuned(original: Any, quantized: Any, data: Any, metric: object, goal: Goal, imatrix: Any) -> Tuned:
    """Return what ``tune`` finds: a mix of types for a GGUF file, and a recipe for any other model."""
    if not is_checkpoint(models_of(original).first):
        from netron_export.accuracy.trials import tuning

        if imatrix is not None:
            raise ExportError("an importance matrix is for llama-quantize. Pass a GGUF file, or leave it out.")
        return tuning.tuned(original, quantized, data, metric, goal)
    from netron_export.accuracy.checkpoints.tuning import tuned_mix

    if quantized is not None and not is_checkpoint(models_of(quantized).first):
        raise NotTwinsError("only the first is a checkpoint", "Pass a GGUF file that was quantized from it.")
    own = None if quantized is None else model_file(quantized)
    return tuned_mix(model_file(original), own, data, metric, goal, None if imatrix is None else Path(imatrix))
