"""The findings of ``blame`` as a document."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from netron_export.accuracy.findings import FALLBACK, FINE_DB, LayerResult, Range, Repair, Step
from netron_export.display.document import (
    Block,
    Card,
    Cell,
    Code,
    Document,
    Entry,
    Histogram,
    InPrint,
    Names,
    OnPage,
    Part,
    Row,
    Table,
    Text,
    opening,
)
from netron_export.display.key import DECIBELS
from netron_export.reports.blame.advice import (
    Spelling,
    deployed_advice,
    layer_advice,
    layers_among,
    leads_with_trial,
    printed_sizes,
    trial_advice,
)
from netron_export.reports.blame.choices import choices_of_blame
from netron_export.reports.blame.figures import (
    db_text,
    estimate_text,
    evidence_text,
    layer_label,
    named_value,
    value_text,
)
from netron_export.reports.blame.gate import Gate
from netron_export.reports.blame.judgement import GOOD, judgement_of
from netron_export.reports.blame.trials import trials_part
from netron_export.support.text import counted, percent, size_text

if TYPE_CHECKING:
    from netron_export.accuracy.analysis import Analysis

_LISTED = 10
_SHOWN_SHARE = 0.8  # of the loss before a step, which is a gain of about 1 dB
_FEW_LEVELS = 0.5
_CURVE_ROWS, _LONGEST_BAR = 14, 24
_MEANINGS = {
    "kl": "KL divergence, 0 is best",
    "top1": "same top choice",
    "cosine": "cosine, 1 is best",
}


def _link(layer: LayerResult) -> Cell:
    return Cell(layer_label(layer), layer=layer.node.name)


def _causes(analysis: Analysis) -> Part:
    links = {node.name: Cell(node.name, layer=node.name) for node in analysis.graph.nodes}
    links |= {layer.name: _link(layer) for layer in analysis.layers}
    entries, ranges = (
        [],
        {layer.name: analysis.ranges.get(layer.node.name) for layer in analysis.layers} | analysis.ranges,
    )
    for cause in analysis.causes:
        code, remark = cause.code, cause.remark
        blocks: list[Block] = [
            Text(evidence_text(cause, analysis.metric.name)),
            Names("In", [links.get(name, Cell(name)) for name in cause.layers]),
        ]
        span = next((one for name in cause.layers if (one := ranges.get(name)) and one.is_guilty), None)
        if span and cause is analysis.causes[0] and all(map(math.isfinite, span[:4])):
            blocks.append(OnPage([Histogram(*span[:5])]))
        if analysis.why_no_trials and not analysis.conversion:
            lines = code.split("\n")
            setting: list[Block] = [
                InPrint([Code(lines, "Not tried:")]),
                OnPage([Code(lines, f"Against {cause.name}, not tried:")]),
            ]
            blocks += setting if code else [Text(remark)]
        if analysis.why_no_trials and code and remark:
            blocks.append(OnPage([Text(remark, is_aside=True)]))
        entries.append(Entry(cause.name, blocks))
    return Part("Causes", entries)


def _output(analysis: Analysis) -> Part:
    written, deployed, metric = analysis.written, analysis.deployed, analysis.metric.name
    figure = estimate_text("db", written.db) if analysis.outputs else db_text(analysis.output_db)
    rows = [["signal to noise", f"{figure} on {counted(analysis.samples, 'sample')}"]]
    if len(analysis.outputs) > 1:
        worst_first = sorted(analysis.outputs, key=lambda output: output[1].value)
        rows += [[f"  {name}", estimate_text("db", estimate)] for name, estimate in worst_first[:_LISTED]]
    for name, estimate in {metric: written.value, **analysis.of_logits}.items():
        if name != "db":
            rows.append([_MEANINGS.get(name, name), estimate_text(name, estimate)])
    figure = "does not run" if deployed.figures is None else estimate_text("db", deployed.figures.db)
    if deployed.figures and metric != "db":
        figure += f", {metric} {estimate_text(metric, deployed.figures.value)}"
    if analysis.has_graph:
        rows.append([f"as {deployed.runtime} runs it here", figure])
    else:
        rows.append(["run by", f"{deployed.runtime}, in f32 with the file's weights"])
    if analysis.samples > 1 and written.value.worst_mean != written.value.perfect:
        name = analysis.sample_names[written.value.worst_sample]
        rows.append(["worst sample", f"{named_value(metric, written.value.worst_value)}, {name}"])
    if analysis.prepared_by:
        rows.append(["prepared by", analysis.prepared_by])
    if analysis.non_finite:
        rows.append(
            ["NaN or infinity", f"first in {analysis.non_finite.name} of the {analysis.non_finite.model} model"]
        )
    rows += [["not compared", f"{name}: {reason}"] for name, reason in analysis.left_out[:_LISTED]]
    return Part("Output", [Table(rows), OnPage([Text(DECIBELS, is_aside=True)])])


def _worst_layers(analysis: Analysis) -> Part:
    rows: list[Row] = []
    if conversion := analysis.conversion:
        if analysis.output_db < FINE_DB:
            rows = [[db_text(layer.total_db), layer.status, _link(layer)] for layer in analysis.layers[:_LISTED]]
        paired = f"{conversion.paired:,} of {counted(conversion.weighted, 'layer')} with weights are paired."
        table = Table(rows, ("total", "status", "layer that adds most"))
        return Part("Layers", [Text(paired), *([InPrint([table])] if rows else [])])
    if not analysis.has_graph:
        for layer in analysis.layers[:_LISTED]:
            rows.append([value_text("kl", layer.effect or 0), db_text(layer.own_db), layer.status, _link(layer)])
        title = f"Worst of {counted(len(analysis.layers), 'quantized tensor')}"
        return Part(title, [Table(rows, ("estimated kl", "weights", "type", "tensor"))], is_detail=True)
    for layer in analysis.layers[:_LISTED]:
        rows.append([db_text(layer.own_db), db_text(layer.total_db), layer.status, _link(layer)])
    title = f"Worst of {counted(len(analysis.layers), 'quantized operation')}"
    return Part(title, [Table(rows, ("own", "total", "status", "layer"))], is_detail=True)


def _source(repair: Repair) -> str:
    return "from the fallback" if repair.source == FALLBACK else "in float"


def _by_count(analysis: Analysis, steps: list[Step]) -> Table:
    """Return a row for each step. Of a long run of steps that all give the same, the first few stand for the rest."""
    repair, metric = analysis.repair, analysis.metric.name
    sizes = printed_sizes(repair, analysis.bytes)
    steps = steps[: 1 + max(min(_LISTED, repair.useful_steps), repair.advised)]
    rows = []
    for count, (layer, score, size, *_) in enumerate(steps):
        if count <= _LISTED or count == len(steps) - 1 or score.loss < _SHOWN_SHARE * steps[count - 1].score.loss:
            rows.append(
                [
                    str(count),
                    value_text(metric, score.value),
                    sizes.get(count, size_text(size)),
                    layer_label(layer) if count else "",
                ]
            )
    header = "count", "output" if metric == "db" else metric, "weights", "with this layer in float too"
    return Table(rows if len(rows) > 1 else [], header)


def _by_size(analysis: Analysis, steps: list[Step]) -> Table:
    """Return a row for some of the measured steps, with a bar for the error."""
    advised, metric = analysis.repair.advised, analysis.metric.name
    counts = [count for count, step in enumerate(steps) if count and step.is_measured]
    if len(counts) > _CURVE_ROWS:  # more of them at the start, where the curve bends
        places = [round((row / (_CURVE_ROWS - 1)) ** 1.5 * (len(counts) - 1)) for row in range(_CURVE_ROWS)]
        counts = [counts[place] for place in places]
    shown = {count: steps[count] for count in sorted({0, *counts, advised})}
    largest = max([step.score.loss for step in shown.values() if math.isfinite(step.score.loss)], default=0)
    rows, sizes = [], printed_sizes(analysis.repair, analysis.bytes)
    for count, (_, score, *_) in shown.items():
        bar = "#" * math.ceil(score.loss / largest * _LONGEST_BAR) if 0 < score.loss <= largest else ""
        mark = "  advised" if count == advised > 0 else ""
        rows.append(
            [sizes[count], str(layers_among(analysis.repair, count)), value_text(metric, score.value), bar + mark]
        )
    header = "weights", "layers", "output" if metric == "db" else metric, "error"
    return Table(rows if len(rows) > 1 else [], header)


def _repair(analysis: Analysis) -> Part:
    repair = analysis.repair
    if not repair.steps:
        return Part("")
    steps = [Step(repair.steps[0].layer, repair.unrepaired, analysis.bytes), *repair.steps]
    if repair.is_by_size:
        title, table = f"Size against accuracy, with layers {_source(repair)}", _by_size(analysis, steps)
    else:
        title, table = "Repair", _by_count(analysis, steps)
    if repair.samples != analysis.samples:
        title += f", judged on {counted(repair.samples, 'sample')}"
    return Part(title, [InPrint([table])])


def _advice(analysis: Analysis, gist: list[Text], rest: list[Text]) -> Part:
    """Return what to do. The page has the gist at its top, and the settings that were not tried with their causes."""
    trials, blocks = analysis.trials, list[Block]()
    for cause in analysis.causes if trials.stopped else ():
        if cause.code:
            blocks += [Code(cause.code.split("\n"), f"Against {cause.name}:"), *map(Text, filter(None, [cause.remark]))]
    blocks = [InPrint([*blocks, *gist]), *rest]
    if trials.helps:
        blocks.append(InPrint([Code(trials.results[0].code.splitlines())]))
    advised = {id(step.layer): _link(step.layer) for step in analysis.repair.steps[: analysis.repair.advised]}
    return Part("Advice", [*blocks, OnPage([Names("The advised repair takes", list(advised.values()))])])


def _why_no_range(layer: LayerResult) -> str:
    status = layer.node.status
    if status and status.is_dynamic:
        return "No range to show: its input is quantized dynamically, with a new range in each run."
    if status and status.weight_bits and not status.activation_bits:
        return "No range to show: only its weights are quantized, and its input has no quantizer."
    return "No range was recorded for its input. That is done for the static quantizers of the worst layers."


def _card(layer: LayerResult, span: Range | None) -> Card:
    label = layer_label(layer)
    if layer.effect is not None:
        figures = f"{layer.status}, estimated kl {value_text('kl', layer.effect)}"
        return Card(label, figures, f"Its weights have {db_text(layer.own_db)} against the float model's.")
    figures = f"{layer.status}, own {db_text(layer.own_db)}, total {db_text(layer.total_db)}"
    if layer.own_db is None and layer.status == "float":
        return Card(label, f"float, total {db_text(layer.total_db)}", "")
    if span is None or not all(map(math.isfinite, span[:4])):
        return Card(label, figures, _why_no_range(layer))
    return _range_card(label, figures, span)


def _range_card(label: str, figures: str, span: Range) -> Card:
    used = (min(span.high, span.samples_high) - max(span.low, span.samples_low)) / ((span.high - span.low) or 1)
    remark = (
        f"In the float model its {span.place} spans {span.samples_low:g} to {span.samples_high:g}. "
        f"The quantizer covers {span.low:g} to {span.high:g}"
    )
    remark += (
        f", so only {percent(max(round(100 * used), 0), 100)} of its levels are used." if used < _FEW_LEVELS else "."
    )
    return Card(label, figures, remark, Histogram(*span[:5]))


def _not_measured(analysis: Analysis) -> Part:
    return Part("Not measured", [Table([[one.name, one.reason] for one in analysis.not_measured], most=_LISTED)])


def parts_as_ready(analysis: Analysis, spelling: Spelling, gate: Gate | None) -> Iterator[Part]:
    """Yield the parts of the report, each as soon as its step is done."""
    yield gate.part() if gate else Part("")
    yield _output(analysis)
    yield _worst_layers(analysis)
    yield _causes(analysis)
    yield _repair(analysis)
    yield trials_part(analysis.trials, analysis.metric.name, analysis.bytes)
    advice = []
    if not analysis.is_stopped:
        of_trials, of_layers = list(trial_advice(analysis)), layer_advice(analysis, spelling)
        advice = of_trials + of_layers if leads_with_trial(analysis) else of_layers + of_trials
    gist, rest = [*map(Text, [*advice[:1], *deployed_advice(analysis)])], [*map(Text, advice[1:])]
    yield _not_measured(analysis)
    yield _advice(analysis, gist, rest)
    yield Part("", [OnPage(gist)])


def document_of(analysis: Analysis, spelling: Spelling, gate: Gate | None) -> Document:
    layers, ranges = analysis.layers, analysis.ranges
    answer, output, worst, causes, repair, trials, lost, advice, gist = parts_as_ready(analysis, spelling, gate)
    cards = {name: _range_card(name, "", span) for name, span in ranges.items() if all(map(math.isfinite, span[:4]))}
    cards |= {layer.node.name: _card(layer, ranges.get(layer.node.name)) for layer in reversed(layers)}
    judgement, choices = (
        judgement_of(analysis, gate),
        Part("Size against accuracy", [OnPage(choices_of_blame(analysis, spelling))]),
    )
    is_optional = judgement.grade == GOOD and (analysis.trials.helps or analysis.repair.advised)
    optional = [Text("Nothing has to be mended. For more accuracy still:")] if is_optional else []
    parts = [
        opening([*optional, *gist.blocks], judgement.rule),
        answer,
        causes,
        choices,
        output,
        worst,
        repair,
        trials,
        lost,
        advice,
    ]
    return Document(parts, judgement.sentence, cards, start=_first_to_part(analysis))


def _first_to_part(analysis: Analysis) -> str | None:
    if not (analysis.conversion and analysis.conversion.cause):
        return None
    names = {layer.name: layer.node.name for layer in analysis.layers}
    return next((names.get(name, name) for name in analysis.conversion.cause.layers), None)
