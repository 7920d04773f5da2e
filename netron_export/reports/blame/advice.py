"""What ``blame`` tells the user to do, in sentences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from netron_export.accuracy.findings import (
    FALLBACK,
    FINE_DB,
    MODULE_FILTER,
    NODE_FILTER,
    Advice,
    Findings,
    figures_part,
)
from netron_export.graph.desc import walk
from netron_export.reports.blame.figures import db_text, named_value, value_text
from netron_export.reports.summary.ignored import ignored_scope_code
from netron_export.support.text import counted, size_text

_POOR_DB = 20


class Spelling(NamedTuple):
    """How the reader asks for more: by a method, or by a flag."""

    repaired: str
    size: str
    fallback: str
    names: str


IN_PYTHON = Spelling(".repaired()", '.repaired(size="{}")', "fallback=", ".{method}({count})")
IN_A_SHELL = Spelling(
    "--repaired FILE", "--repaired FILE --size {}", "--fallback", "--ignored-scope {count}, which prints it"
)


class _Filter(NamedTuple):
    parameters: str
    test: str
    """The set of names follows it."""
    use: str


# quantize_ itself passes over the subclass of Linear that MultiheadAttention holds.
_IS_LINEAR = 'isinstance(module, torch.nn.Linear) and "NonDynamic" not in type(module).__name__'
_FILTERS = {
    NODE_FILTER: _Filter("node", "node.name not in", "quantizer.set_filter_function({})"),
    MODULE_FILTER: _Filter("module, name", f"{_IS_LINEAR} and name not in", "quantize_(model, config, filter_fn={})"),
}


def toolkit_names(findings: Findings, count: int) -> list[str]:
    return list(dict.fromkeys(layer.toolkit_name for layer in findings.repair.ranked))[:count]


def _filter_line(advice: Advice, names: list[str]) -> str:
    one, listed = _FILTERS[advice.keyword], ", ".join(map(repr, [*names, *advice.left_out]))
    return one.use.format(f"lambda {one.parameters}: {one.test} {{{listed}}}")


def _filter_code(advice: Advice, names: list[str]) -> str:
    one = _FILTERS[advice.keyword]
    lines = [f"def filter_fn({one.parameters}):", f"    # {one.use.format('filter_fn')}"]
    lines += ["    import torch", ""] if "torch." in one.test else []
    lines += ["    in_float = [", *[f"        {name!r}," for name in [*names, *advice.left_out]], "    ]"]
    return "\n".join([*lines, f"    return {one.test} in_float"])


def code_for(advice: Advice, names: list[str]) -> str:
    """Return the argument for the quantizer that made the model, as code to paste."""
    keyword = advice.keyword
    if keyword in _FILTERS:
        return _filter_code(advice, names)
    if keyword == "ignored_scope":
        return ignored_scope_code(names)
    return f"{keyword} = [\n" + "".join(f"    {name!r},\n" for name in names) + "]"


def unmeasured_layers(findings: Findings) -> int:
    quantized = [node for node in walk(findings.graph) if node.status and node.status.is_quantized]
    return len(set(map(id, quantized)) - set(map(id, findings.graph.nodes)))


def _repair_advice(findings: Findings, spelling: Spelling) -> Iterator[str]:
    repair, metric = findings.repair, findings.metric.name
    count, toolkit, keyword, caveat, _ = repair.advice
    step, layers = repair.steps[count - 1], counted(count, "layer")
    action = f"Take {layers} from the fallback" if repair.source == FALLBACK else f"Leave {layers} in float"
    gain = f"{named_value(metric, step.score.value)} in place of {value_text(metric, repair.unrepaired.value)}"
    cost = f"{size_text(step.bytes - findings.bytes)} more" if step.bytes > findings.bytes else "no more bytes"
    yield f"{action}, for {gain}. That costs {cost}."
    yield f"Take that model with {spelling.repaired}."
    if repair.is_by_size:
        yield f"For another size: {spelling.size.format(size_text(step.bytes).replace(' ', ''))}."
    elif caveat:
        yield f"Quantizing again may not give this: {caveat}."
    elif keyword in _FILTERS:
        yield f"Or quantize again with {_filter_line(repair.advice, toolkit_names(findings, count))}"
    else:
        method = "ignored_scope" if keyword == "ignored_scope" else "names"
        yield f"Or give {toolkit} {keyword}= from {spelling.names.format(method=method, count=count)}."


def _rounding_advice(findings: Findings, spelling: Spelling) -> Iterator[str]:
    metric, has_layers = findings.metric, bool(findings.layers or unmeasured_layers(findings))
    worst_db, worst_name = min(((one.value, name) for name, one in findings.outputs), default=(findings.output_db, ""))
    if findings.non_finite and findings.non_finite.model == "original":
        yield "Mend the float model or the samples first: the figures leave out what is no number there."
    elif findings.own_noise_db is not None:
        yield (
            f"The float model differs from itself: two runs on one sample have {db_text(findings.own_noise_db)}. "
            "Make its random numbers an input, or turn them off, to see what quantizing does to the outputs."
        )
    elif findings.is_same_model and findings.is_reference_quantized:
        yield "Both models are quantized, and compute the same. Pass the float model first, to see what that costs."
    elif findings.repair.advice.count:
        yield from _repair_advice(findings, spelling)
    elif worst_db >= FINE_DB and not has_layers and not findings.left_out:
        yield "No layer of the second model was quantized anew, and the outputs agree, so there is nothing to blame."
    elif worst_db >= FINE_DB:
        yield "Rounding changes what was compared by under one per cent. No layer needs to stay in float."
    elif not findings.layers:
        yield "The outputs differ, but in no layer that can be measured. Do the two models have the same weights?"
    elif worst_db < _POOR_DB and len(findings.outputs) > 1 and metric.name != "db":
        yield f"One output suffers most: {worst_name} has {db_text(worst_db)}. The metric db looks at all of them."
    elif metric.is_fine or metric.value == metric.perfect:
        yield f"With {named_value(metric.name, metric.value)} on these samples, no layer needs to stay in float."
    elif findings.repair.source == FALLBACK:
        yield "The fallback's layers gain little. Pass a fallback with more bits, or none, to take float layers."
    elif faults := [cause.name for cause in findings.causes if cause.name not in ("rounding", "saturation")]:
        yield f"No few layers in float help, short of undoing the quantization. Mend the cause: {', '.join(faults)}."
    elif any(cause.name == "rounding" and cause.setting.code for cause in findings.causes):
        yield "No few layers in float help, short of undoing the quantization."
    else:
        yield "No few layers help, short of undoing the quantization. If this is too little, use more bits."


def _fallback_advice(findings: Findings, spelling: Spelling) -> Iterator[str]:
    widths = [layer.node.status.weight_bits for layer in findings.layers if layer.node.status]
    if findings.repair.source != FALLBACK and not findings.metric.is_fine and any(0 < bits < 8 for bits in widths):
        yield f"Layers of 8 bits cost less than float ones: give the INT8 model as {spelling.fallback}."


def deployed_advice(findings: Findings) -> Iterator[str]:
    deployed = findings.deployed
    if deployed.db is None:
        yield f"With its defaults, {deployed.runtime} cannot run the model on this processor."
    elif figures_part(findings.output_db, deployed.db):
        figures = (
            f"Computed as it is written, the model gives {db_text(findings.output_db)}, and here {db_text(deployed.db)}"
        )
        yield f"{figures}: {deployed.reason or 'no setting that was tried explains it'}."
        if deployed.db < findings.output_db:
            yield from (f"Turn that off with {setting}." for setting in deployed.settings)


def layer_advice(findings: Findings, spelling: Spelling) -> list[str]:
    return [*_rounding_advice(findings, spelling), *_fallback_advice(findings, spelling)]
