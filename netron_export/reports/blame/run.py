"""From two models and samples to the findings."""

from __future__ import annotations

import statistics
from typing import Any

from netron_export import progress, running
from netron_export.errors import ExportError
from netron_export.quantization.scheme import has_weights
from netron_export.reports.blame.errors import Errors
from netron_export.reports.blame.noise import decibels, mean_ratio
from netron_export.reports.blame.repair import repair
from netron_export.reports.blame.report import Blame, Blamed, Findings
from netron_export.reports.blame.rescaling import moved_scales
from netron_export.reports.blame.twins import Twins
from netron_export.running.base import Runtime, Side
from netron_export.running.samples import samples

# Unrelated weights give -3 dB, and the coarsest rounding still gives more than this.
_UNRELATED_DB = -1.0


def _check_inputs(runtime: Runtime) -> None:
    first, second = ([one.names[0] for one in inputs] for inputs in runtime.inputs)
    if sorted(first) != sorted(second):
        raise ExportError(
            f"the models are not twins: one takes {', '.join(first)}, and the other {', '.join(second)}. "
            "Pass the float model that the second one was quantized from."
        )


def _check_weights(errors: Errors) -> None:
    model = errors.twins.quantized
    layers = zip(errors.twins.layers, errors.own, strict=True)
    ratios = [noise.db for layer, noise in layers if has_weights(model.analysed[layer.nodes[Side.QUANTIZED]])]
    if len(ratios) > 1 and errors.non_finite is None and statistics.median_high(ratios) < _UNRELATED_DB:
        raise ExportError(
            "the models are not twins: their weights are unrelated. Pass the checkpoint that was quantized."
        )


def _blamed(errors: Errors) -> list[Blamed]:
    twins = errors.twins
    return [
        Blamed(
            twins.original.nodes[layer.nodes[Side.ORIGINAL]].name,
            twins.quantized.analysed[layer.nodes[Side.QUANTIZED]],
            own.db,
            total.db,
        )
        for layer, own, total in zip(twins.layers, errors.own, errors.total, strict=True)
    ]


def find_blame(original: Any, quantized: Any, data: Any) -> Blame:
    progress.report("reading")
    runtime = running.runtime_for(original, quantized)
    _check_inputs(runtime)
    twins, stream = Twins(runtime.graphs), samples(data, runtime.inputs[Side.ORIGINAL])
    if (first := next(stream, None)) is None:
        raise ExportError("the data has no samples. Give at least one; a few dozen real ones are best.")
    errors = Errors(runtime, twins, moved_scales(runtime, twins))
    errors.measure(first, stream)
    _check_weights(errors)
    layers, fault = _blamed(errors), errors.non_finite
    steps = [] if fault and fault.side is Side.ORIGINAL else repair(errors)
    return Blame(
        Findings(
            graph=twins.quantized.folded,
            layers=layers,
            output_db=decibels(errors.output_ratio),
            deployed_db=decibels(mean_ratio(errors.deployed)),
            repair=[(layers[step.layer], step.output_db) for step in steps],
            samples=errors.samples,
            repair_samples=len(errors.kept),
            non_finite=fault and {"model": fault.side.name.lower(), "name": fault.name},
            is_for_onnx_runtime=runtime.is_from_onnx_runtime,
        )
    )
