"""The gate of ``blame``."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping

from netron_export.errors import ExportError
from netron_export.reports.blame.report import Blame, is_worse
from netron_export.support.text import visible


def check_threshold(threshold: float, metric: str) -> None:
    if not math.isfinite(threshold):
        raise ExportError(f"--threshold is {threshold}. Give a value in the metric, such as 30 for db or 0.05 for kl.")
    if metric in ("top1", "cosine") and threshold > 1:
        raise ExportError(f"--threshold is {threshold:g}, but {metric} is 1 at best. Give a value such as 0.95.")


def holds_threshold(reports: Mapping[str, Blame], threshold: float) -> bool:
    holds = True
    for name, report in reports.items():
        if is_worse(report, threshold):
            metric, holds = report.to_dict()["metric"], False
            value = "NaN" if metric["value"] is None else f"{metric['value']:g}"
            line = f"{name} is worse than the threshold: {metric['name']} is {value}, and the limit {threshold:g}"
            print(visible(line), file=sys.stderr)
    return holds
