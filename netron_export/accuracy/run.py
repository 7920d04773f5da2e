"""From two models and samples to the findings."""

from __future__ import annotations

import statistics
from itertools import chain

from netron_export import running
from netron_export.accuracy.advice import fine_loss
from netron_export.accuracy.causes.find import diagnose
from netron_export.accuracy.checkpoint import refuse_other_checkpoint
from netron_export.accuracy.deployed import guilty_shortcuts
from netron_export.accuracy.donor import Donor, fallback_donor, float_donor
from netron_export.accuracy.estimate import EXACT_DB, Estimate, decibels, estimate_in_db, estimate_of
from netron_export.accuracy.evaluation import Evaluation
from netron_export.accuracy.findings import Blamed, Deployed, Figure, Figures, Findings
from netron_export.accuracy.measure import Measurement, measure
from netron_export.accuracy.metrics import metric_of
from netron_export.accuracy.pairing import PASS_TWINS
from netron_export.accuracy.programs import Pair
from netron_export.accuracy.repairs import Repairs
from netron_export.accuracy.rescaling import moved_scales
from netron_export.accuracy.toolkits import Toolkit, toolkit_of
from netron_export.accuracy.twins import Twins, twins_of
from netron_export.errors import ExportError
from netron_export.graph.topology import Topology
from netron_export.grouping.modules import Placement
from netron_export.running.base import Runtime, Side
from netron_export.running.samples import NO_SAMPLES, Data, sample_count, samples
from netron_export.selection.patterns import Finder, path_text
from netron_export.support import progress

# Unrelated weights give -3 dB, and the coarsest rounding still gives more than this.
_UNRELATED_DB = -1.0
_FUSED = "/MatMulAddFusion"  # what `quant_pre_process` appends to a MatMul that it makes a Gemm of


def _check_inputs(runtime: Runtime) -> None:
    first, second = ([one.names[0] for one in inputs] for inputs in runtime.inputs)
    if sorted(first) != sorted(second):
        takes = f"one takes {', '.join(first)}, and the other {', '.join(second)}"
        raise ExportError(f"the models are not twins: {takes}. {PASS_TWINS}")


def _check_measurement(pair: Pair, donor: Donor, measured: Measurement) -> None:
    worst_first = sorted(range(len(measured.own)), key=lambda number: -measured.own[number].ratio)
    dbs = []
    for layer, error in zip(pair.twins.layers, measured.own, strict=True):
        if pair.twins.has_weights(layer) and error.channels.whole.signal:
            dbs.append(decibels(error.channels.whole.ratio))
    if len(dbs) > 1 and measured.non_finite is None and statistics.median_high(dbs) < _UNRELATED_DB:
        raise ExportError(
            "the models are not twins: their weights are unrelated. Pass the checkpoint that was quantized."
        )
    refuse_other_checkpoint(pair, worst_first, "float model")
    if donor.pair is not pair:
        offered = [donor.numbers[number] for number in worst_first if number in donor.numbers]
        refuse_other_checkpoint(donor.pair, offered, "fallback")
    if not measured.exact.parts() and measured.non_finite is None:
        name, reason = measured.exact.left_out()[0]
        raise ExportError(f"no output can be compared: {name} is left out ({reason}). Give other samples.")


def _blamed(twins: Twins, toolkit: Toolkit, measured: Measurement) -> list[Blamed]:
    folded = twins.quantized.folded
    modules = dict(zip(map(id, folded.nodes), Placement(Topology(folded)).paths, strict=True))
    blamed, finder = [], Finder(folded)
    for layer, own, total in zip(twins.layers, measured.own, measured.total, strict=True):
        plain = twins.original.nodes[layer.nodes[Side.ORIGINAL]]
        node = twins.quantized.analysed[layer.nodes[Side.QUANTIZED]]
        name, module = plain.name.partition(_FUSED)[0], path_text(modules[id(node)])
        total_db = None if total is None or measured.is_random else decibels(total.ratio)
        label = "" if finder.label_of(node) == node.name else finder.label_of(node)
        own_db = decibels(own.ratio)
        blamed.append(Blamed(name, toolkit.name_of(plain), node, module, layer.status, own_db, total_db, label=label))
    return blamed


def _figures(evaluation: Evaluation) -> Figures:
    return Figures(evaluation.db, evaluation.value, evaluation.by_output())


def _deployed(pair: Pair, measured: Measurement) -> Deployed:
    runtime, shortcuts = pair.runtime, guilty_shortcuts(pair, measured)
    reason = ", and ".join(shortcut.words for shortcut in shortcuts)
    return Deployed(
        runtime=runtime.name,
        figures=_figures(measured.deployed) if measured.deployed else None,
        reason=f"{runtime.name} {reason}" if reason else None,
        settings=[shortcut.setting for shortcut in shortcuts if shortcut.setting],
        in_kernels=any(shortcut.in_kernels for shortcut in shortcuts),
    )


def _figure(measured: Measurement) -> Figure:
    score = measured.tally.score
    is_fine = score.loss <= fine_loss(measured.metric, score)
    return Figure(measured.metric.name, score.value, measured.tally.perfect, is_fine)


def _of_logits(measured: Measurement) -> dict[str, Estimate]:
    if measured.of_logits is None:
        return {}
    divergences = {sample: sums.loss / sums.rows for sample, sums in measured.of_logits.by_sample.items()}
    return {"kl": estimate_of(divergences, measured.of_logits.score.loss, 0.0, 1), "top1": measured.of_logits.estimate}


def _findings(pair: Pair, donor: Donor, measured: Measurement) -> Findings:
    twins, toolkit = pair.twins, toolkit_of(pair.runtime, pair.twins)
    blamed, deployed = _blamed(twins, toolkit, measured), _deployed(pair, measured)
    causes, ranges = diagnose(pair, toolkit, measured, blamed, deployed)
    blamed = [layer._replace(range=ranges.get(number)) for number, layer in enumerate(blamed)]
    repairs = Repairs(pair, donor, toolkit, measured, blamed)
    return Findings(
        graph=twins.quantized.folded,
        causes=causes,
        layers=sorted(blamed, key=lambda layer: layer.own_db),
        output_db=decibels(measured.exact.ratio) if measured.exact.parts() else -EXACT_DB,
        written=_figures(measured.written),
        output_names=[output.name for output in measured.outputs],
        sample_names=measured.sample_names,
        own_noise_db=decibels(measured.own_noise) if measured.is_random else None,
        is_same_model=not twins.layers and not measured.exact.ratio,
        is_reference_quantized=twins.original.is_quantized,
        metric=_figure(measured),
        of_logits=_of_logits(measured),
        outputs=[(part.name, estimate_in_db(part.ratios, part.ratio)) for part in measured.exact.parts()],
        left_out=measured.exact.left_out(),
        deployed=deployed,
        non_finite=measured.non_finite,
        samples=measured.samples,
        bytes=donor.bytes_with(()),
        repair=repairs.first(),
        repair_by_size=repairs.by_size,
        within=repairs.within,
    )


def _pair_of(original: object, quantized: object, data: Data) -> Pair:
    progress.report("reading")
    runtime = running.runtime_for(original, quantized, data)
    _check_inputs(runtime)
    twins = twins_of(runtime)
    return Pair(runtime, twins, moved_scales(runtime, twins))


def _donor_of(pair: Pair, quantized: object, fallback: object, data: Data) -> Donor:
    if fallback is None:
        return float_donor(pair)
    try:
        with_fallback = _pair_of(fallback, quantized, data)
    except ExportError as error:
        raise ExportError(f"with the fallback as the first model: {error}") from error
    return fallback_donor(pair.twins, with_fallback)


def find_blame(
    original: object, quantized: object, data: object, metric: object = "db", fallback: object = None
) -> Findings:
    chosen, given = metric_of(metric), Data(data)
    pair = _pair_of(original, quantized, given)
    donor = _donor_of(pair, quantized, fallback, given)
    inputs = pair.runtime.inputs[Side.ORIGINAL]
    count, stream = sample_count(data, inputs), samples(given.source, inputs)
    if (first := next(stream, None)) is None:
        raise ExportError(NO_SAMPLES)
    measured = measure(pair, chain([first], stream), chosen, count)
    _check_measurement(pair, donor, measured)
    return _findings(pair, donor, measured)
