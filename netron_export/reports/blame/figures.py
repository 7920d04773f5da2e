"""Numbers of ``blame`` as text."""

from __future__ import annotations

import math

from netron_export.accuracy.findings import Cause, LayerResult
from netron_export.accuracy.metrics.estimate import EXACT_DB, Estimate
from netron_export.display import labels, metrics
from netron_export.graph.desc import NodeDesc

NO_NUMBER_DB = -200


def json_value(metric: str, value: float | None) -> float | None:
    """Return a figure for JSON, which has no NaN."""
    if value is None or not math.isfinite(value):
        return None
    return round(value, 2) if metric == "db" else float(f"{value:.6g}")


def db_text(db: float | None) -> str:
    if db is None:
        return "unknown"
    return "NaN" if db <= NO_NUMBER_DB else metrics.OWN_ERROR.text(round(db, 1) + 0.0, " ")  # no "-0.0"


def value_text(metric: str, value: float) -> str:
    if metric == "db":
        return db_text(value)
    if not math.isfinite(value):
        return "NaN"
    if metric == "top1":
        return f"{value:.1%}"
    return f"{value:.4f}" if metric == "cosine" else f"{value:.3g}"


def named_value(metric: str, value: float) -> str:
    """Decibels have their unit, and the others need their name."""
    return value_text(metric, value) if metric == "db" else f"{metric} {value_text(metric, value)}"


def estimate_text(metric: str, estimate: Estimate) -> str:
    """Return a value with how far it may be off, as in ``33.1 dB ± 0.4``."""
    text, margin = value_text(metric, estimate.value), estimate.margin
    if margin is None or abs(estimate.value) >= EXACT_DB:
        return text
    if metric == "db":
        return f"{text} ± {margin:.1f}"
    return f"{text} ± {margin:.2g}" if metric not in ("top1", "cosine") else f"{text} ± {value_text(metric, margin)}"


def layer_label(layer: LayerResult) -> str:
    return layer.label or labels.module_name(NodeDesc("", layer.name, ""))


def evidence_text(cause: Cause, metric: str) -> str:
    if cause.alone is None:
        return cause.evidence
    harm = f"{cause.evidence} With this fault alone, the output has {named_value(metric, cause.alone)}"
    return (
        f"{harm}." if cause.mended is None else f"{harm}; with {cause.mended_by}, {value_text(metric, cause.mended)}."
    )
