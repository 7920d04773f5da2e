"""What ``blame`` tells the user to do, in sentences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from netron_export.accuracy.findings import (
    FALLBACK,
    FINE_DB,
    Conversion,
    Repair,
    figures_part,
)
from netron_export.display.document import Code
from netron_export.reports.blame.figures import db_text, named_value, value_text
from netron_export.support.sizes import sizes_to_give
from netron_export.support.text import counted, size_text

if TYPE_CHECKING:
    from netron_export.accuracy.analysis import Analysis

_POOR_DB = 20


class Spelling(NamedTuple):
    """How the reader asks for more: by a method, or by a flag."""

    repaired: str
    size: str
    fallback: str
    subject: str
    """The report in Python, or in a shell the file to write."""

    def code(self, label: str, count: int, size: str | None) -> Code:
        """Return what gives one point of the repair."""
        size = size and size.replace(" ", "")
        if self.repaired == IN_PYTHON.repaired:
            argument = f'size="{size}"' if size else str(count)
            return Code([f"repaired = {self.subject}.repaired({argument})"], f"For {label}, with what blame returned:")
        flags = f"--repaired {self.subject} " + (f"--size {size}" if size else f"--count {count}")
        return Code([flags], f"For {label}, add to the blame command for these two files:")


IN_PYTHON = Spelling(".repaired()", '.repaired(size="{}")', "fallback=", "report")
IN_A_SHELL = Spelling("--repaired FILE", "--repaired FILE --size {}", "--fallback", "repaired")


def printed_sizes(repair: Repair, unrepaired: int) -> dict[int, str]:
    """Return the size of each measured point by its count, so that it leads back to that point when it is given."""
    sizes = {0: unrepaired} | {count: step.bytes for count, step in enumerate(repair.steps, 1) if step.is_measured}
    return dict(zip(sizes, sizes_to_give(list(sizes.values())), strict=True))


def layers_among(repair: Repair, count: int) -> int:
    """Return how many layers the first steps take. With several fallbacks, one may be taken twice."""
    return len({id(step.layer) for step in repair.steps[:count]})


def leads_with_trial(analysis: Analysis) -> bool:
    """Who asks for a mix within a size is not helped by a trial that only spends more bytes."""
    trials, repair = analysis.trials, analysis.repair
    return trials.helps and not (repair.is_by_size and repair.advised and trials.results[0].costs_more)


def toolkit_names(analysis: Analysis, count: int) -> list[str]:
    return list(dict.fromkeys(layer.toolkit_name for layer in analysis.repair.ranked))[:count]


def exclusion_code(analysis: Analysis, count: int) -> str:
    """Return the quantizer's argument that leaves the repair's first layers out, as code to paste."""
    return analysis.toolkit.exclusion_source(toolkit_names(analysis, count), analysis.quantization)


def _repair_advice(analysis: Analysis, spelling: Spelling) -> Iterator[str]:
    repair, metric = analysis.repair, analysis.metric.name
    count = repair.advised
    step, layers = repair.steps[count - 1], counted(layers_among(repair, count), "layer")
    action = f"Take {layers} from the fallback" if repair.source == FALLBACK else f"Leave {layers} in float"
    gain = f"{named_value(metric, step.score.value)} in place of {value_text(metric, repair.unrepaired.value)}"
    cost = f"{size_text(step.bytes - analysis.bytes)} more" if step.bytes > analysis.bytes else "no more bytes"
    if leads_with_trial(analysis):
        action = f"Or, without quantizing again, {action[0].lower()}{action[1:]}"
    yield f"{action}, for {gain}. That costs {cost}."
    yield f"Take that model with {spelling.repaired}."
    if repair.is_by_size:
        size = printed_sizes(repair, analysis.bytes)[count].replace(" ", "")
        yield f"For another size: {spelling.size.format(size)}."


def _conversion_advice(analysis: Analysis, conversion: Conversion, worst_db: float) -> Iterator[str]:
    is_quantized = any(layer.status != "float" for layer in conversion.layers)
    if conversion.cause:
        yield conversion.cause.remark
    elif worst_db >= FINE_DB:
        yield "What was compared differs by under one per cent, and no layer was found at which the two part."
    elif not is_quantized:
        yield "The outputs differ, but no one layer was found at which the two part."
    if is_quantized and worst_db < FINE_DB:
        yield "For quantizing's own causes, with trials and a repair, pass the float export as the first model."


def _rounding_advice(analysis: Analysis, spelling: Spelling) -> Iterator[str]:
    metric, has_layers = analysis.metric, bool(analysis.layers or analysis.not_measured)
    worst_db, worst_name = min(((one.value, name) for name, one in analysis.outputs), default=(analysis.output_db, ""))
    if analysis.non_finite and analysis.non_finite.model == "original":
        yield "Mend the float model or the samples first: the figures leave out what is no number there."
    elif analysis.own_noise_db is not None:
        yield (
            f"The float model differs from itself: two runs on one sample have {db_text(analysis.own_noise_db)}. "
            "Make its random numbers an input, or turn them off, to see what quantizing does to the outputs."
        )
    elif analysis.is_same_model and analysis.is_reference_quantized:
        yield "Both models are quantized, and compute the same. Pass the float model first, to see what that costs."
    elif analysis.conversion:
        yield from _conversion_advice(analysis, analysis.conversion, worst_db)
    elif analysis.repair.advised:
        yield from _repair_advice(analysis, spelling)
    elif worst_db >= FINE_DB and not has_layers and not analysis.left_out:
        yield "No layer of the second model was quantized anew, and the outputs agree, so there is nothing to blame."
    elif worst_db >= FINE_DB:
        yield "Rounding changes what was compared by under one per cent. No layer needs to stay in float."
    elif analysis.trials.helps:
        return
    elif analysis.layers and not analysis.has_graph:
        yield "For a better model, spend more bytes: run tune on the F16 GGUF file, with a larger size."
    elif analysis.not_measured and not analysis.repair.steps:
        yield f"There is no repair to advise: {analysis.not_measured[-1].reason}."
    elif not analysis.layers:
        yield "The outputs differ, but in no layer that can be measured."
    elif worst_db < _POOR_DB and len(analysis.outputs) > 1 and metric.name != "db":
        yield f"One output suffers most: {worst_name} has {db_text(worst_db)}. The metric db looks at all of them."
    elif metric.is_fine or metric.value == metric.perfect:
        yield f"With {named_value(metric.name, metric.value)} on these samples, no layer needs to stay in float."
    elif analysis.repair.source == FALLBACK:
        yield "The fallback's layers gain little. Pass a fallback with more bits, or none, to take float layers."
    elif faults := [cause.name for cause in analysis.causes if cause.name not in ("rounding", "saturation")]:
        yield f"No few layers in float help, short of undoing the quantization. Mend the cause: {', '.join(faults)}."
    elif any(cause.name == "rounding" and cause.code for cause in analysis.causes):
        yield "No few layers in float help, short of undoing the quantization."
    else:
        yield "No few layers help, short of undoing the quantization. If this is too little, use more bits."


def _fallback_advice(analysis: Analysis, spelling: Spelling) -> Iterator[str]:
    widths = [layer.node.status.weight_bits for layer in analysis.layers if layer.node.status]
    if analysis.conversion or not analysis.has_graph:
        return
    if analysis.repair.source != FALLBACK and not analysis.metric.is_fine and any(0 < bits < 8 for bits in widths):
        yield f"Layers of 8 bits cost less than float ones: give the INT8 model as {spelling.fallback}."


def deployed_advice(analysis: Analysis) -> Iterator[str]:
    deployed = analysis.deployed
    if deployed.db is None:
        yield f"With its defaults, {deployed.runtime} cannot run the model on this processor."
    elif figures_part(analysis.output_db, deployed.db):
        figures = (
            f"Computed as it is written, the model gives {db_text(analysis.output_db)}, and here {db_text(deployed.db)}"
        )
        yield f"{figures}: {deployed.reason or 'no setting that was tried explains it'}."
        if deployed.db < analysis.output_db:
            yield from (f"Turn that off with {setting}." for setting in deployed.settings)


def trial_advice(analysis: Analysis) -> Iterator[str]:
    """Yield what the best trial gives, and what the reader must know about the trials."""
    trials, metric = analysis.trials, analysis.metric.name
    best = trials.results[0] if trials.results else None
    if trials.helps and best and best.figures and best.bytes is not None:
        own = f" in place of {value_text(metric, trials.own.value.value)}" if trials.own else ""
        gain = f"{named_value(metric, best.figures.value.value)}{own}, and {size_text(best.bytes)}"
        action = "Quantize" if leads_with_trial(analysis) else "Or quantize"
        yield f"{action} again with {best.setting}. That was tried, and gives {gain}."
        yield from best.remarks
        if best.needs_runtime_settings:
            yield f"That figure needs {trials.deployed_with}."
        cheap = next((one for one in trials.results if not (one.costs_more or one.quantizes_less)), best)
        if cheap is not best and cheap.figures:
            figure = value_text(metric, cheap.figures.value.value)
            yield f"At your model's size and speed, {cheap.setting} gives {figure}."
    elif best and best.figures and not analysis.has_graph:
        yield "The best mix of this size was tried, and is not clearly better than your model."
    elif len(trials.results) > 1:
        yield f"None of the {len(trials.results)} recipes that were tried is better than your model."
    if best and analysis.toolkit.name is None:
        yield f"The model does not say which toolkit made it, so the trials use {trials.toolkit}."
    elif best and trials.reproduced is False:
        yield "The recipe that we read from your model does not give it again on these samples."
    if trials.stopped and any(cause.code or not analysis.has_graph for cause in analysis.causes):
        yield f"The settings were not tried: {trials.stopped}."


def batch_advice(analysis: Analysis) -> Iterator[str]:
    if analysis.batch_db is not None:
        yield (
            f"A sample's result depends on the others in its batch ({db_text(analysis.batch_db)} between two batches), "
            "since they share a range. For the same result each time, run one at a time, or quantize statically."
        )


def layer_advice(analysis: Analysis, spelling: Spelling) -> list[str]:
    return [*_rounding_advice(analysis, spelling), *_fallback_advice(analysis, spelling), *batch_advice(analysis)]
