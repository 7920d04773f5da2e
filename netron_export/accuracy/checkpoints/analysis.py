"""``blame`` for a checkpoint. Its outputs are measured as any model's, and its layers are judged by their weights."""

from __future__ import annotations

import statistics
from functools import cached_property
from itertools import accumulate

from netron_export.accuracy.analysis import PASS_CHECKPOINT, Analysis
from netron_export.accuracy.checkpoints.mixing import Mixer, within_tokens
from netron_export.accuracy.findings import FINE_DB, Cause, LayerResult, NotMeasured, Trials
from netron_export.accuracy.metrics.estimate import decibels
from netron_export.accuracy.metrics.noise import Noise
from netron_export.accuracy.metrics.outputs import Output
from netron_export.accuracy.repair.repairs import Repairs
from netron_export.accuracy.trials.runner import Runner
from netron_export.backends.base import Backend
from netron_export.backends.network import Network
from netron_export.backends.transformers.backend import TransformersBackend
from netron_export.backends.transformers.sensitivity import Sensitivity, by_tensor_name, parameters_of, sensitivities
from netron_export.display import metrics
from netron_export.errors import ExportError, NotTwinsError
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.samples import Data
from netron_export.samples.inputs import Sample
from netron_export.support.text import counted
from netron_export.toolkits.base import Toolkit
from netron_export.toolkits.llama_cpp import INSTALL, PROGRAM, LlamaCpp

_SAME_DB, _RELATED_DB = 35, 1  # bf16 keeps a weight to 48 dB, and the coarsest type to more than the second
_CLEARLY_BETTER = 0.9


def _status(node: NodeDesc) -> str:
    assert node.status is not None and node.status.weights is not None
    return node.status.weights.tensor_type or node.status.text


class CheckpointAnalysis(Analysis):
    reference: TransformersBackend
    candidate: TransformersBackend
    has_graph = False

    def _load(self, source: object, data: Data, which: str, runtime: str | None = None) -> Backend:
        if hasattr(source, "save_pretrained"):
            return TransformersBackend(source, data)
        loaded = super()._load(source, data, which, runtime)
        if not isinstance(loaded, TransformersBackend):
            raise NotTwinsError("the second is a checkpoint", "Pass its F16 file first, or the Hugging Face model.")
        return loaded

    def _readable_outputs(self, network: Network, first: Sample) -> list[Output] | None:
        return None

    def _vocabulary(self, network: Network) -> int:
        return int(self.reference.module.get_output_embeddings().weight.shape[0])

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.reference, self.measured.outputs, self.measured.metric, self.measured.cached)

    @cached_property
    def _sensitivities(self) -> dict[str, Sensitivity]:
        return sensitivities(self.reference, within_tokens([one.inputs for one in self._runner.calibration]))

    def _compared(self) -> list[LayerResult]:
        if self.is_reference_quantized and not any(
            node.status and node.status.is_quantized for node in self.graph.nodes
        ):
            raise NotTwinsError("the first is the quantized one", "Pass the float model first.")
        nodes = {node.name: node for node in self.graph.nodes if node.status and not node.status.is_float}
        plain, results = parameters_of(self.reference), []
        for name, (own_name, values) in by_tensor_name(self.candidate).items():
            if name == "output.weight" and own_name not in plain:  # a converter may store a tied table twice
                own_name = next(iter(plain))
            if own_name not in plain or plain[own_name].values.shape != values.shape:
                raise NotTwinsError(f"only the second has a tensor {name} of this size")
            noise, node = Noise(), nodes.pop(name.removesuffix(".weight"), None)
            noise.add(plain[own_name].values, values)
            db = decibels(noise.ratio)
            if node is None and db < _SAME_DB:
                raise NotTwinsError(f"{name} is not quantized, and differs", PASS_CHECKPOINT)
            if node is not None:
                effect = self._sensitivities[own_name].effect(values - plain[own_name].values)
                results.append(LayerResult(node.name, name, node, node.name, _status(node), db, None, effect=effect))
        if results and statistics.median(one.own_db or 0 for one in results) < _RELATED_DB:
            raise NotTwinsError("their weights are unrelated", PASS_CHECKPOINT)
        self._lost += [NotMeasured(name, "Transformers has no matrix for it") for name in nodes]
        return sorted(results, key=lambda layer: -(layer.effect or 0))

    @cached_property
    def layers(self) -> list[LayerResult]:
        return self._attempt("the layers", self._compared) or []

    def picture(self) -> GraphDesc:
        whole = sum(layer.effect or 0 for layer in self.layers) or 1
        shares = {id(layer.node): 100 * (layer.effect or 0) / whole for layer in self.layers}
        return metrics.with_numbers(self.graph, metrics.SHARE, shares)

    @cached_property
    def _pairing(self) -> None:
        return None

    @cached_property
    def is_same_model(self) -> bool:
        return not self.measured.written.comparison.ratio

    @cached_property
    def toolkit(self) -> Toolkit:
        return LlamaCpp() if self.candidate.file else Toolkit()

    @cached_property
    def causes(self) -> list[Cause]:
        effects = list(accumulate(layer.effect or 0 for layer in self.layers))
        if not effects or not effects[-1] > 0 or self.output_db >= FINE_DB:
            return []
        count = next(count for count, effect in enumerate(effects, 1) if effect >= effects[-1] / 2)
        evidence = (
            f"By the gradients, {count:,} of the {counted(len(effects), 'quantized tensor')} "
            f"{'makes' if count == 1 else 'make'} half of the KL divergence. They add up to {effects[-1]:.2g}."
        )
        names, remark = [layer.name for layer in self.layers[:count]], "Give them more bits."
        return [Cause("rounding", names, evidence, "", remark, None, None, "")]

    @cached_property
    def fallback(self) -> None:
        if self._fallbacks:
            raise ExportError("a checkpoint takes no fallback. Let tune choose among all types, with a size.")

    @cached_property
    def repairs(self) -> Repairs:
        raise ExportError("a checkpoint is not repaired, but quantized again. Run tune on the F16 file, with a size.")

    @property
    def why_no_trials(self) -> str:
        if self._stop or self.no_trials or not self.layers:
            return self._stop or self.no_trials or "there is no quantized layer to go by"
        if not (self.reference.file and self.candidate.file) or self.is_reference_quantized:
            return f"{PROGRAM} needs the float model as a GGUF file"
        return "" if self.toolkit.is_installed() else f"{PROGRAM} is not installed ({INSTALL})"

    def _mix_of_the_same_size(self) -> Trials:
        assert self.candidate.file is not None
        mixer, runner = Mixer(self.reference, self._sensitivities), self._runner
        own = runner.measure(self.candidate)
        self.reference.unload()
        self.candidate.unload()
        with mixer.scratch:
            trial = mixer.tried(mixer.within(self.candidate.file.bytes), runner)
        helps = trial.measured is not None and trial.measured.score.loss < _CLEARLY_BETTER * own.score.loss
        result = trial.result._replace(costs_more=trial.bytes > self.bytes)
        by_cause = {"rounding": result.setting if helps else ""}
        return Trials([result], PROGRAM, None, own.figures, helps, len(runner.judged), by_cause=by_cause)

    @cached_property
    def trials(self) -> Trials:
        trials = None if self.why_no_trials else self._attempt("the trials", self._mix_of_the_same_size)
        return trials or Trials([], stopped=self.why_no_trials or self._lost[-1].reason)
