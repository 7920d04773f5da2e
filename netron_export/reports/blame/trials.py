"""Trials as JSON and as a table, for ``blame`` and ``tune``."""

from __future__ import annotations

from typing import Any

from netron_export.accuracy.findings import TrialResult, Trials
from netron_export.display.document import InPrint, Part, Table, Text
from netron_export.reports.blame.figures import estimate_text, json_value
from netron_export.support.text import clipped, counted, size_text

_LONGEST_SETTING = 160
QUANTIZES_LESS = "quantizes much less than your model"


def trial_facts(trial: TrialResult, metric: str) -> dict[str, Any]:
    figures = trial.figures
    return {
        "setting": f"{trial.setting} ({QUANTIZES_LESS})" if trial.quantizes_less else trial.setting,
        "value": figures and json_value(metric, figures.value.value),
        "margin": figures and json_value(metric, figures.value.margin),
        "output_db": figures and json_value("db", figures.db.value),
        "bytes": trial.bytes,
        "code": trial.code,
        "needs_runtime_settings": trial.needs_runtime_settings,
        **({"error": trial.error} if trial.error else {}),
    }


def setting_text(trial: TrialResult) -> str:
    setting = clipped(trial.setting, _LONGEST_SETTING)
    if trial.figures is None:
        return f"{setting}: {trial.error}"
    return setting + f" ({QUANTIZES_LESS})" * trial.quantizes_less + " *" * trial.needs_runtime_settings


def trials_part(trials: Trials, metric: str, own_bytes: int = 0) -> Part:
    """Return the table for print. The page has the trials among its choices."""
    rows = []
    for trial in trials.results:
        if trial.figures is None or trial.bytes is None:
            rows.append(["failed", "", setting_text(trial)])
        else:
            rows.append([estimate_text(metric, trial.figures.value), size_text(trial.bytes), setting_text(trial)])
    if trials.own and rows:
        rows.append(
            [
                estimate_text(metric, trials.own.value),
                size_text(own_bytes),
                "your model" + " *" * bool(trials.deployed_with),
            ]
        )
    header = "output" if metric == "db" else metric, "weights", "setting"
    remarks = [Text(f"* Run with {trials.deployed_with}.")] if trials.deployed_with else []
    return Part(f"Trials, judged on {counted(trials.samples, 'sample')}", [InPrint([Table(rows, header), *remarks])])
