"""``tune`` for a GGUF file. One estimate serves every size, and only the mixes that it proposes are made."""

from __future__ import annotations

from pathlib import Path

from netron_export.accuracy.checkpoints.mixing import Mixer, MixTrial, float_file, within_tokens
from netron_export.accuracy.findings import Trials
from netron_export.accuracy.repair.source import weight_bytes
from netron_export.accuracy.trials.runner import Runner
from netron_export.accuracy.trials.tuning import Goal, Tuned, runner_for
from netron_export.backends.network import Network
from netron_export.backends.transformers.backend import TransformersBackend
from netron_export.backends.transformers.sensitivity import sensitivities
from netron_export.errors import ExportError
from netron_export.samples import Data
from netron_export.support import output
from netron_export.toolkits.llama_cpp import PROGRAM, LlamaCpp

_MOST_TRIALS, _MOST_SAMPLES = 5, 48
_FIRST_KL, _ROOM, _NEAR = 0.02, 0.85, 1.2


def _is_met(goal: Goal, trial: MixTrial) -> bool:
    if trial.measured is None or trial.file is None:
        return False
    if goal.threshold is None:
        return trial.file.stat().st_size <= (goal.size or 0) and trial.measured.score.loss < float("inf")
    return all(figure.holds(goal.threshold) for figure in trial.measured.figures.outputs)


def _search(mixer: Mixer, runner: Runner, goal: Goal, trials: list[MixTrial]) -> None:
    """Close in on the largest estimated divergence at which the threshold holds."""
    assert goal.threshold is not None
    wanted = {"kl": goal.threshold, "db": 10 ** (-goal.threshold / 10)}.get(runner.metric.name)
    target = _ROOM * goal.threshold if runner.metric.name == "kl" else _FIRST_KL
    fails, holds = -1, len(mixer.losses)
    while len(trials) < _MOST_TRIALS and fails + 1 < holds:
        count = next((count for count, loss in enumerate(mixer.losses) if loss <= target), holds)
        count = min(max(count, fails + 1), holds - 1)
        trials.append(trial := mixer.tried(mixer.after(count), runner))
        if trial.measured is None:
            return
        is_met, estimate, loss = _is_met(goal, trial), mixer.losses[count], trial.measured.score.loss
        fails, holds = (fails, count) if is_met else (count, holds)
        if wanted and 0 < loss < float("inf"):
            factor = _ROOM * wanted / loss
            if is_met and factor < _NEAR:
                return
            target = estimate * (factor if is_met else min(factor, 1 / _NEAR**2))
        else:
            target = estimate * (4 if is_met else 1 / 4)
        if fails >= 0 and holds < len(mixer.losses) and not mixer.losses[holds] < target < mixer.losses[fails]:
            target = mixer.losses[(fails + holds) // 2]


def _ranked(goal: Goal, trials: list[MixTrial]) -> list[MixTrial]:
    def rank(trial: MixTrial) -> tuple[int, float]:
        if trial.measured is None:
            return 2, 0
        return (0, trial.bytes) if _is_met(goal, trial) else (1, trial.measured.score.loss)

    return sorted(trials, key=rank)


def tuned_mix(
    original: Path, quantized: Path | None, data: object, metric: object, goal: Goal, imatrix: Path | None
) -> Tuned:
    """Within a size it is the KL divergence that is lowered, so that is the figure in the place of decibels."""
    given = Data(data)
    reference = TransformersBackend(original, given)
    float_file(reference)
    if imatrix and not imatrix.is_file():
        raise ExportError(f"{imatrix}: no such file. Write the importance matrix with llama-imatrix.")
    runner = runner_for(reference, given, "kl" if metric == "db" and goal.size else metric, _MOST_SAMPLES)
    mixer = Mixer(
        reference, sensitivities(reference, within_tokens([one.inputs for one in runner.calibration])), imatrix
    )
    reference.unload()
    trials, was_interrupted = list[MixTrial](), False
    try:
        with output.unwinding_on_sigterm():
            if goal.size is None:
                _search(mixer, runner, goal, trials)
            else:
                trials.append(mixer.tried(mixer.within(goal.size), runner))
    except (KeyboardInterrupt, SystemExit):
        if not trials:
            raise
        was_interrupted = True
    best, *others = ranked = _ranked(goal, trials)
    if best.measured is None and LlamaCpp().is_installed():
        raise ExportError(best.error)
    for trial in others:
        if trial.file:
            trial.file.unlink()
    own, own_bytes = None, 0
    if quantized is not None:
        candidate = TransformersBackend(quantized, given)
        own, own_bytes = runner.measure(candidate).figures, weight_bytes(Network(candidate))
    results = Trials([trial.result for trial in ranked], PROGRAM, None, own, True, len(runner.judged))
    is_met, name = _is_met(goal, best), runner.metric.name
    tuned = Tuned(best.file, best.graph or reference.graph, is_met, results, name, was_interrupted, given.prepared_by)
    return tuned._replace(command=best.command, scratch=mixer.scratch, own_bytes=own_bytes)
