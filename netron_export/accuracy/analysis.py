"""From two models and samples to the findings, in steps. Each is worked out when it is first asked for."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import TypeVar

from netron_export import backends
from netron_export.accuracy.causes import Diagnosis, diagnose
from netron_export.accuracy.causes.evidence import CauseTest, Evidence
from netron_export.accuracy.conversion.interface import adapted, shared_inputs
from netron_export.accuracy.conversion.parting import SAME_DB, conversion_of
from netron_export.accuracy.conversion.values import paired_by_value
from netron_export.accuracy.findings import (
    FLOAT,
    Cause,
    Conversion,
    Deployed,
    Figure,
    LayerResult,
    NonFinite,
    NotMeasured,
    Range,
    Repair,
    Trials,
)
from netron_export.accuracy.measure.layers import LayerMeasurement, failure_text, first_non_finite
from netron_export.accuracy.measure.outputs import OutputMeasurement, output_order
from netron_export.accuracy.metrics.estimate import EXACT_DB, decibels, estimate_in_db
from netron_export.accuracy.metrics.metric import metric_of
from netron_export.accuracy.metrics.outputs import Output, readable_outputs
from netron_export.accuracy.pairing.layers import Layer, Pairing
from netron_export.accuracy.pairing.weights import find_moved_scales, layer_of_other_checkpoint
from netron_export.accuracy.repair.repairs import Repairs
from netron_export.accuracy.repair.source import LayerSource, fallback_source, measure_remaining, weight_bytes
from netron_export.accuracy.trials.advice import try_recipes
from netron_export.backends.base import Alignable, Backend, Editable, Respelled
from netron_export.backends.network import Network, folded
from netron_export.display import metrics
from netron_export.errors import ExportError, NotTwinsError
from netron_export.graph.desc import GraphDesc, walk
from netron_export.graph.topology import Topology
from netron_export.grouping.modules import Placement
from netron_export.samples import NO_SAMPLES, Data, sample_count, samples
from netron_export.samples.inputs import Sample
from netron_export.selection.patterns import Finder, path_text
from netron_export.support import progress
from netron_export.toolkits import stand_in_for, toolkit_of
from netron_export.toolkits.base import Fault, Quantization, QuantizedLayer, Toolkit
from netron_export.toolkits.recipe import Recipe, merged, touched

# Unrelated weights give -3 dB, and the coarsest rounding still gives more than this.
_UNRELATED_DB = -1.0
_DIAGNOSED_SAMPLES = 16
_RELATED_DB, _MOST_LONE = 3.0, 0.25
_ONE_KIND = "layers move only between models of one kind"
_Result = TypeVar("_Result")
PASS_CHECKPOINT = "Pass the checkpoint that was quantized; after training with quantizers, its weights from then."


def _aligned(backend: Backend, candidate: Backend) -> Backend:
    """Return a reference or a fallback, ready to be paired with the candidate."""
    if backend.runtime != candidate.runtime:
        raise NotTwinsError(f"one runs in {backend.runtime}, and the other in {candidate.runtime}")
    if isinstance(backend, Alignable):
        backend.align_with(candidate)
    first, second = ([one.names[0] for one in model.inputs] for model in (backend, candidate))
    if sorted(first) != sorted(second):
        raise NotTwinsError(f"one takes {', '.join(first)}, and the other {', '.join(second)}")
    return backend


def _quantized_layer(layer: Layer) -> QuantizedLayer:
    return QuantizedLayer(layer.reference.node.view, layer.candidate.node.view, layer.status)


class Analysis:
    """The outputs are measured at once. The layers, the causes and the repair follow on demand."""

    has_graph = True

    def __init__(
        self,
        original: object,
        quantized: object,
        data: object,
        metric: object,
        fallbacks: Sequence[object] = (),
        runtime: str | None = None,
    ) -> None:
        if original is quantized and hasattr(original, "named_modules"):
            raise ExportError(
                "both models are the same object: quantize_ changes a model in place. Quantize a copy.deepcopy of it."
            )
        progress.report("reading")
        chosen, given = metric_of(metric), Data(data)
        self.candidate = self._load(quantized, given, "second", runtime)
        self.reference = self._load(original, given, "first")
        self.kinds_differ = self.reference.runtime != self.candidate.runtime
        if not self.kinds_differ:
            _aligned(self.reference, self.candidate)
        elif fallbacks:
            raise ExportError(f"a fallback serves a repair, and {_ONE_KIND}. Pass three models of one kind.")
        try:
            self._fallbacks = [_aligned(self._load(one, given, "first"), self.candidate) for one in fallbacks]
        except ExportError as error:
            raise ExportError(f"with the fallback as the first model: {error}") from error
        self.is_by_size = bool(fallbacks)
        """Whether the repair is the curve against the size, and not the few layers that help most."""

        self._lost: list[NotMeasured] = []
        self._stop, self._metric = "", metric
        self.no_trials = ""
        """Why the quantizer is not to be run."""

        inputs = shared_inputs(self.reference, self.candidate) if self.kinds_differ else self.reference.inputs
        count, stream = sample_count(data, inputs), samples(given.source, inputs)
        if (first := next(stream, None)) is None:
            raise ExportError(NO_SAMPLES)
        self._reference_network = network = self._attempt("the float model's graph", lambda: Network(self.reference))
        outputs = self._readable_outputs(network, first) if network else None
        vocabulary = self._vocabulary(network) if network else 0
        runners: tuple[Backend, Backend] = self.reference, self.candidate
        self.lone_outputs: list[str] = []
        """Those that only one of two kinds of model has."""
        if self.kinds_differ:
            runners = pair = adapted(self.reference, self.candidate, first)
            outputs = outputs and [outputs[at] for at in pair[0].kept]
            self.lone_outputs = [name for one in pair for name in one.dropped]
        measured = self.measured = OutputMeasurement(*runners, outputs, chosen, vocabulary, first)
        for kept in measured.kept_optimizations:
            reason = f"{self.candidate.runtime} runs it only if it {kept.words}"
            self._lost.append(NotMeasured("the model just as it is written", reason))
        measured.run(chain([first], stream), count)
        self.prepared_by = given.prepared_by

        comparison, score = measured.written.comparison, measured.score
        parts, self.left_out = comparison.parts(), comparison.left_out()
        if not parts and measured.non_finite is None:
            name, reason = self.left_out[0]
            raise ExportError(f"no output can be compared: {name} is left out ({reason}). Give other samples.")
        self.left_out += [(name, "only one model has it") for name in self.lone_outputs]
        self.outputs = [(part.name, estimate_in_db(part.ratios, part.ratio)) for part in parts]
        self.output_db = score.db if parts else -EXACT_DB
        self.output_names, self.sample_names = [output.name for output in measured.outputs], measured.sample_names
        self.metric = Figure(
            chosen.name, score.value, measured.written.scorer.perfect, score.loss <= measured.fine_loss
        )
        self.written, self.of_logits = measured.written.figures, measured.written.of_logits
        self.own_noise_db = decibels(measured.own_noise) if measured.is_random else None
        """How near two runs of the reference are, if they differ enough to matter."""

    def _load(self, source: object, data: Data, which: str, runtime: str | None = None) -> Backend:
        try:
            return backends.load(source, data, runtime)
        except ExportError as error:
            raise ExportError(re.sub("^the model ", f"the {which} model ", str(error))) from error

    def _readable_outputs(self, network: Network, first: Sample) -> list[Output] | None:
        return self._attempt("the outputs' parts", lambda: readable_outputs(network, first))

    def _vocabulary(self, network: Network) -> int:
        """Return the rows of the largest lookup table, for each of which a language model gives a score."""
        tables = [(0, 0)]
        for node in network.shown:
            for port in node.weight_ports:
                if node.op.looks_up and len(port.shape) == 2:
                    tables.append((int(port.shape[0]), int(port.shape[1])))
        words, width = max(tables)
        return words if words != width else 0

    def _attempt(self, name: str, step: Callable[[], _Result]) -> _Result | None:
        """Return a step's result, or None after noting why there is none. Models that are no twins stay an error."""
        if self._stop:
            return None
        try:
            with progress.shown():
                return step()
        except NotTwinsError:
            raise
        except Exception as error:  # whatever an edit of ours meets must cost only its step
            self._lost.append(NotMeasured(name, failure_text(error)))
            return None

    def stop(self, reason: str) -> None:
        """Leave out the steps that have not run yet."""
        self._stop = reason
        self._lost.append(NotMeasured("the layers, the causes and the repair", reason))

    @property
    def is_stopped(self) -> bool:
        return bool(self._stop)

    @property
    def not_measured(self) -> list[NotMeasured]:
        """What the steps so far could not measure."""
        return list(dict.fromkeys(self._lost))

    @property
    def samples(self) -> int:
        return len(self.sample_names)

    @cached_property
    def deployed(self) -> Deployed:
        runtime, harmful = self.candidate.runtime, self.measured.harmful_optimizations()
        return Deployed(
            runtime=runtime,
            figures=self.measured.deployed.figures if self.measured.deployed else None,
            reason=f"{runtime} {', and '.join(one.words for one in harmful)}" if harmful else None,
            settings=[one.setting for one in harmful if one.setting],
            input_group=max((one.input_group for one in harmful), default=0),
            in_kernels=any(one.in_kernels for one in harmful),
        )

    @cached_property
    def batch_db(self) -> float | None:
        """How near a sample's outputs are in two batches, if they depend on the other samples there."""
        if not any(node.status and node.status.activation_bits for node in walk(self.graph)):
            return None
        return self._attempt("whether a result depends on its batch", self.measured.batch_dependence)

    @cached_property
    def _candidate_network(self) -> Network | None:
        return self._attempt("the quantized model's graph", lambda: Network(self.candidate))

    @property
    def graph(self) -> GraphDesc:
        return self._candidate_network.folded if self._candidate_network else GraphDesc([], [])

    def picture(self) -> GraphDesc:
        """Return the quantized model as its file has it, with each layer's own error."""
        graph, measured = self.graph, [layer for layer in self.layers if layer.own_db is not None]
        dbs = {id(layer.node): layer.own_db or 0.0 for layer in measured}
        if isinstance(self.candidate, Respelled):
            graph, by_name = folded(self.candidate.stored_graph), {one.node.name: dbs[id(one.node)] for one in measured}
            dbs = {id(node): by_name[node.name] for node in graph.nodes if node.name in by_name and node.inputs}
        return metrics.with_numbers(graph, metrics.OWN_ERROR, dbs)

    @cached_property
    def bytes(self) -> int:
        return weight_bytes(self._candidate_network) if self._candidate_network else 0

    @property
    def is_reference_quantized(self) -> bool:
        return bool(self._reference_network and self._reference_network.is_quantized)

    @cached_property
    def is_same_model(self) -> bool:
        """Whether the outputs are equal, and no layer is known to be quantized anew."""
        return not self.measured.written.comparison.ratio and not (self._pairing and self._pairing.layers)

    def _paired(self, network: Network, candidate: Network) -> Pairing:
        """Return the pairing of two models. A layer without a twin is only lost, unless the models are unrelated."""
        pairing = Pairing(network, candidate, output_order(network.backend, self.candidate))
        weighted = sum(node.has_weights for node in (*network.shown, *candidate.shown))
        for node in pairing.lone:
            which = "second" if node.backend is self.candidate else "first"
            is_unrelated = self.output_db < _RELATED_DB or network is not self._reference_network
            if is_unrelated and len(pairing.lone) >= _MOST_LONE * weighted:
                raise NotTwinsError(f"only the {which} has a layer {node.name} of this size")
            self._lost.append(NotMeasured(node.name, "the other model has no such layer"))
        if network.is_quantized and not candidate.is_quantized:
            raise NotTwinsError("the first is the quantized one", "Pass the float model first.")
        if isinstance(self.candidate, Editable):
            self._attempt("the scales that AWQ moved", lambda: find_moved_scales(pairing))
        return pairing

    @cached_property
    def _pairing(self) -> Pairing | None:
        reference, candidate = self._reference_network, self._candidate_network
        if self.kinds_differ or not (reference and candidate):
            return None
        return self._attempt("the layers", lambda: self._paired(reference, candidate))

    @cached_property
    def conversion(self) -> Conversion | None:
        """Where two kinds of model part, or two of one kind that differ though no layer is quantized anew."""
        reference, candidate, measured = self._reference_network, self._candidate_network, self.measured
        is_unexplained = self._pairing and not self._pairing.layers and self.output_db < SAME_DB
        if not (reference and candidate and measured.has_sound_reference and (self.kinds_differ or is_unexplained)):
            return None

        def compared() -> Conversion:
            progress.report("pairing the tensors")
            sides = (measured.reference, reference), (measured.candidate, candidate)
            return conversion_of(*paired_by_value(*sides, measured.worst.inputs), self.output_db)

        return self._attempt("the layers", compared)

    def _measure_layers(self, pairing: Pairing) -> LayerMeasurement:
        errors = LayerMeasurement(pairing)
        errors.run(self.measured, with_own=isinstance(self.candidate, Editable))
        self._lost += errors.not_measured
        if not isinstance(self.candidate, Editable):
            reason = f"a model in {self.candidate.runtime} cannot be edited"
            self._lost.append(NotMeasured("the layers' own errors, the causes and the repair", reason))
        wholes = [error.channels.whole for layer, error in errors.own.items() if layer.has_weights]
        dbs = [decibels(whole.ratio) for whole in wholes if whole.signal]
        is_finite = errors.is_finite and self.measured.non_finite is None
        if len(dbs) > 1 and is_finite and statistics.median_high(dbs) < _UNRELATED_DB:
            raise NotTwinsError("their weights are unrelated", PASS_CHECKPOINT)
        if layer := layer_of_other_checkpoint(errors.worst_first()):
            cause = f"in {layer.name}, the float model's weights are not those that were rounded"
            raise NotTwinsError(cause, PASS_CHECKPOINT)
        return errors

    @cached_property
    def _errors(self) -> LayerMeasurement | None:
        pairing = self._pairing
        return self._attempt("the layers' errors", lambda: self._measure_layers(pairing)) if pairing else None

    @property
    def non_finite(self) -> NonFinite | None:
        """Where the outputs' NaN or infinity begins; or, once the layers are measured, one that stays inside."""
        return self._non_finite if self.measured.non_finite or "_errors" in vars(self) else None

    @cached_property
    def _non_finite(self) -> NonFinite | None:
        if self.measured.non_finite:
            backend, inputs = self.measured.non_finite[0], [self.measured.non_finite[1]]
        elif self._errors and not self._errors.is_finite:
            backend, inputs = self.candidate, [sample.inputs for sample in self.measured.cached]
        else:
            return None
        is_reference = backend is self.measured.reference
        network = self._reference_network if is_reference else self._candidate_network
        node = network and self._attempt("where the NaN begins", lambda: first_non_finite(network, inputs))
        name = node.name + " (an input)" * (not node.inputs) if node else "an unknown layer"
        return (
            NonFinite("original" if is_reference else "quantized", name) if node or self.measured.non_finite else None
        )

    @cached_property
    def quantization(self) -> Quantization:
        nodes = self._candidate_network.shown if self._candidate_network else []
        in_float = [node.view for node in nodes if node.has_weights and not (node.status and node.status.weight_bits)]
        layers = list(map(_quantized_layer, self._pairing.layers if self._pairing else ()))
        return Quantization(self.reference, self.candidate, layers, in_float)

    @cached_property
    def toolkit(self) -> Toolkit:
        return toolkit_of(self.quantization) if self._pairing else Toolkit()

    @cached_property
    def _results(self) -> dict[Layer, LayerResult]:
        if (errors := self._errors) is None:
            return {}
        modules = dict(zip(errors.pairing.candidate.shown, Placement(Topology(self.graph)).paths, strict=True))
        results, finder = {}, Finder(self.graph)
        for layer in dict.fromkeys([*errors.worst_first(), *errors.pairing.layers]):
            node, own, total = layer.candidate.node, errors.own.get(layer), errors.total.get(layer)
            results[layer] = LayerResult(
                name=layer.name,
                toolkit_name=self.toolkit.layer_name(layer.reference.node.desc),
                node=node.view,
                module=path_text(modules[node]),
                status=layer.status,
                own_db=None if own is None else decibels(own.ratio),
                total_db=None if total is None or self.measured.is_random else decibels(total.ratio),
                label="" if finder.label_of(node.view) == node.name else finder.label_of(node.view),
            )
        return results

    @property
    def layers(self) -> list[LayerResult]:
        """The worst comes first."""
        return self.conversion.layers if self.conversion else list(self._results.values())

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        errors = self._errors
        diagnosis = errors and self._attempt("the causes", lambda: diagnose(self.measured, errors, self.deployed))
        self._lost += diagnosis.not_measured if diagnosis else []
        return diagnosis or Diagnosis([], {}, [])

    @property
    def ranges(self) -> dict[str, Range]:
        """Of the worst layers' inputs, by the name of the layer in ``graph``."""
        return self._diagnosis.ranges

    @cached_property
    def faults(self) -> list[Fault]:
        faults = []
        for test, evidence in self._diagnosis.causes:
            names = list(dict.fromkeys([*[layer.name for layer in evidence.layers], *evidence.nodes]))
            faults.append(Fault(test.name, names, list(map(_quantized_layer, evidence.layers)), evidence.mostly))
        return faults

    @cached_property
    def _recipe(self) -> Recipe:
        return self._attempt("the recipe", lambda: self.toolkit.recipe(self.quantization)) or {}

    def _cause(self, test: CauseTest, evidence: Evidence, fault: Fault) -> Cause:
        """Return a cause with the likeliest setting against it, which the trials may not have come to."""
        code, remark = evidence.setting, ""
        for setting in self.toolkit.settings(fault, self._recipe, self.quantization):
            if setting.arguments and merged(self._recipe, setting.arguments) != self._recipe:
                code, remark = self.toolkit.setting_source(touched(self._recipe, setting.arguments)), setting.remark
                break
            if not setting.arguments:
                remark = "" if code else setting.remark
                break
        if test.name == "saturation" and not code:
            code = " and ".join(self.deployed.settings)
        if not code and not remark:
            who = f"{self.toolkit.name} has no setting for this" if self.toolkit.name else "The toolkit is unknown"
            remark = f"{who}. A repair may help: see the advice."
        alone, mended = (
            score and score.value for score in (evidence.alone, evidence.mended if test.mended_by else None)
        )
        return Cause(test.name, list(fault.names), evidence.text, code, remark, alone, mended, test.mended_by)

    @cached_property
    def causes(self) -> list[Cause]:
        """The most harmful comes first."""
        if self.conversion:
            return [self.conversion.cause] if self.conversion.cause else []
        return [self._cause(*cause, fault) for cause, fault in zip(self._diagnosis.causes, self.faults, strict=True)]

    @cached_property
    def fallback(self) -> LayerSource | None:
        if not self._fallbacks or (errors := self._errors) is None:
            return None
        networks, reference = list(map(Network, self._fallbacks)), errors.pairing.reference
        try:
            with_fallbacks = [self._paired(network, errors.pairing.candidate) for network in networks]
        except NotTwinsError as error:
            raise ExportError(f"with the fallback as the first model: {error}") from error
        source = fallback_source(errors.pairing, with_fallbacks)
        for pairing in with_fallbacks:
            given = {source.offered[layer]: layer for layer in pairing.layers if layer in source.offered}
            if layer := layer_of_other_checkpoint(given[one] for one in errors.worst_first() if one in given):
                cause = f"in {layer.name}, the fallback's weights are not those that were rounded"
                raise NotTwinsError(cause, PASS_CHECKPOINT)
        if len(networks) > 1:
            pairings = [Pairing(reference, one, output_order(self.reference, one.backend)) for one in networks]
            for pairing in pairings:
                find_moved_scales(pairing)
            measure_remaining(source, errors.pairing, pairings, errors.samples[0])
        return source

    @cached_property
    def repairs(self) -> Repairs:
        if self.conversion or self.kinds_differ:
            why = _ONE_KIND if self.kinds_differ else "no layer is quantized"
            raise ExportError(f"there is no repair: {why}. Pass the float model from which the second was quantized.")
        if self._errors is None or (not self._errors.own and self._errors.pairing.layers):
            raise ExportError(f"there is no repair: {self._lost[-1].reason}. Quantize again with another setting.")
        return Repairs(self.measured, self._errors, self._results, self.fallback, self.toolkit)

    @cached_property
    def repair(self) -> Repair:
        repair = None
        if self._errors and self._errors.own:
            repair = self._attempt("the repair", self.repairs.by_size if self.is_by_size else self.repairs.by_gain)
        return repair or Repair(FLOAT, False, self.measured.score, [], 0, self.samples, 0, self.layers)

    def layers_to_leave_out(self) -> list[str]:
        """Return the advised layers of the repair as the toolkit calls them."""
        steps = self.repair.steps[: self.repair.advised] if self.repair.source == FLOAT else []
        return list(dict.fromkeys(step.layer.toolkit_name for step in steps))

    @cached_property
    def trial_toolkit(self) -> Toolkit | None:
        """The one that made the candidate; or if that is unknown, one that makes such models."""
        if self.conversion or self.kinds_differ:
            return None
        return self.toolkit if self.toolkit.name else stand_in_for(self.quantization) if self.layers else None

    @property
    def why_no_trials(self) -> str:
        if self._stop or self.no_trials:
            return self._stop or self.no_trials
        if self.conversion or self.kinds_differ:
            return "the second model was not quantized from the first"
        if not self.layers or not self.measured.has_sound_reference:
            return "the float model is not sound" if self.layers else "there is no quantized layer to go by"
        if self.trial_toolkit is None:
            return "the model does not say which toolkit made it"
        return "" if self.trial_toolkit.is_installed() else f"{self.trial_toolkit.package} is not installed"

    @cached_property
    def trials(self) -> Trials:
        if self.why_no_trials:
            return Trials([], stopped=self.why_no_trials)
        toolkit, network = self.trial_toolkit, self._candidate_network
        assert toolkit is not None and network is not None

        def diagnose(model: object) -> Analysis:
            inputs = [sample.inputs for sample in self.measured.cached[:_DIAGNOSED_SAMPLES]]
            return Analysis(self.reference.model, model, inputs, self._metric)

        trials = self._attempt("the trials", lambda: try_recipes(toolkit, self, self.measured, network, diagnose))
        return trials or Trials([], stopped=self._lost[-1].reason)
