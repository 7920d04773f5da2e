"""The findings of ``blame`` as tables."""

from __future__ import annotations

import math

from netron_export.accuracy.findings import FALLBACK, Findings, Repair, Step
from netron_export.display.tables import Table
from netron_export.reports.blame.advice import Spelling, advice_lines, unmeasured_layers
from netron_export.reports.blame.causes import causes_table
from netron_export.reports.blame.figures import db_text, estimate_text, layer_label, named_value, value_text
from netron_export.support.text import counted, size_text

_LISTED = 10
_SHOWN_SHARE = 0.8  # of the loss before a step, which is a gain of about 1 dB
_CURVE_ROWS, _LONGEST_BAR = 14, 24
_MEANINGS = {
    "kl": "KL divergence, 0 is best",
    "top1": "same top choice",
    "cosine": "cosine, 1 is best",
}


def meaning_of(metric: str) -> str:
    return _MEANINGS.get(metric, metric)


def overview(findings: Findings) -> Table:
    written, deployed, metric = findings.written, findings.deployed, findings.metric.name
    figure = estimate_text("db", written.db) if findings.outputs else db_text(findings.output_db)
    rows = [["signal to noise", f"{figure} on {counted(findings.samples, 'sample')}"]]
    if len(findings.outputs) > 1:
        worst_first = sorted(findings.outputs, key=lambda output: output[1].value)
        rows += [[f"  {name}", estimate_text("db", estimate)] for name, estimate in worst_first[:_LISTED]]
    for name, estimate in {metric: written.value, **findings.of_logits}.items():
        if name != "db":
            rows.append([meaning_of(name), estimate_text(name, estimate)])
    figure = "does not run" if deployed.figures is None else estimate_text("db", deployed.figures.db)
    if deployed.figures and metric != "db":
        figure += f", {metric} {estimate_text(metric, deployed.figures.value)}"
    rows.append([f"as {deployed.runtime} runs it here", figure])
    if findings.samples > 1 and written.value.worst_mean != written.value.perfect:
        name = findings.sample_names[written.value.worst_sample]
        rows.append(["worst sample", f"{named_value(metric, written.value.worst_value)}, {name}"])
    if findings.non_finite:
        rows.append(
            ["NaN or infinity", f"first in {findings.non_finite.name} of the {findings.non_finite.model} model"]
        )
    rows += [["not compared", f"{name}: {reason}"] for name, reason in findings.left_out[:_LISTED]]
    if inner := unmeasured_layers(findings):
        rows.append(["not measured", f"{counted(inner, 'layer')} inside loops or branches"])
    return Table(("Output", ""), rows)


def worst_layers(findings: Findings) -> Table:
    rows = []
    for layer in findings.layers[:_LISTED]:
        rows.append([db_text(layer.own_db), db_text(layer.total_db), layer.status, layer_label(layer)])
    title = f"Worst of {counted(len(findings.layers), 'quantized operation')}"
    return Table(("own", "total", "status", "layer"), rows, title)


def judged_title(words: str, findings: Findings) -> str:
    judged = findings.repair.samples
    return words if judged == findings.samples else f"{words}, judged on {counted(judged, 'sample')}"


def listed_steps(repair: Repair) -> list[Step]:
    return repair.steps[: max(min(_LISTED, repair.useful_steps), repair.advice.count)]


def _steps(findings: Findings) -> Table:
    """Of a long run of steps that all give the same, the first few stand for the rest."""
    repair, metric = findings.repair, findings.metric.name
    steps = listed_steps(repair)
    rows = [["0", value_text(metric, repair.unrepaired.value), size_text(findings.bytes), ""]] if steps else []
    for count, (layer, score, size, _) in enumerate(steps, 1):
        if count <= _LISTED or count == len(steps) or score.loss < _SHOWN_SHARE * steps[count - 2].score.loss:
            rows.append([str(count), value_text(metric, score.value), size_text(size), layer_label(layer)])
    header = "count", "output" if metric == "db" else metric, "weights", "with this layer in float too"
    return Table(header, rows, judged_title("Repair", findings))


def _shown_counts(repair: Repair) -> list[int]:
    counts = [count for count, step in enumerate(repair.steps, 1) if step.is_measured]
    if len(counts) > _CURVE_ROWS:  # more of them at the start, where the curve bends
        places = [round((row / (_CURVE_ROWS - 1)) ** 1.5 * (len(counts) - 1)) for row in range(_CURVE_ROWS)]
        counts = [counts[place] for place in places]
    return sorted({*counts, repair.advice.count} - {0})


def _bar(loss: float, largest: float) -> str:
    return "#" * math.ceil(loss / largest * _LONGEST_BAR) if 0 < loss <= largest else ""


def _curve(findings: Findings) -> Table:
    """Only measured points are shown."""
    repair, metric = findings.repair, findings.metric.name
    points: dict[int, Step] = {count: repair.steps[count - 1] for count in _shown_counts(repair)}
    if points:
        points = {0: Step(repair.steps[0].layer, repair.unrepaired, findings.bytes)} | points
    largest = max([step.score.loss for step in points.values() if math.isfinite(step.score.loss)], default=0)
    rows = []
    for count, (_, score, size, _) in points.items():
        advised = "  advised" if count == repair.advice.count > 0 else ""
        rows.append([size_text(size), str(count), value_text(metric, score.value), _bar(score.loss, largest) + advised])
    source = "from the fallback" if repair.source == FALLBACK else "in float"
    header = "weights", "layers", "output" if metric == "db" else metric, "error"
    return Table(header, rows, judged_title(f"Size against accuracy, with layers {source}", findings))


def tables(findings: Findings, spelling: Spelling) -> list[Table]:
    advice = Table(("Advice",), [[line] for line in advice_lines(findings, spelling)])
    repair = _curve(findings) if findings.repair.is_by_size else _steps(findings)
    return [causes_table(findings), overview(findings), worst_layers(findings), repair, advice]
