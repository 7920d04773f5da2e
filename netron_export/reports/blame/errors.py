"""Measures each layer's error: alone, on the float model's tensors, and within the whole quantized model."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from netron_export import ops, progress
from netron_export.graph.desc import NodeDesc
from netron_export.graph.dtypes import is_float
from netron_export.reports.blame.noise import Noise, mean_ratio, np
from netron_export.reports.blame.rescaling import Rescaling
from netron_export.reports.blame.twins import Twins
from netron_export.running.base import Array, Program, Runtime, Side, Workbench
from netron_export.running.samples import Sample

# What is kept for the search for a repair. Its time follows the size of the tensors that a run makes.
_MOST_KEPT_SAMPLES, _MOST_KEPT_WORK = 64, 200_000_000
MOST_OUTPUT_VALUES = 200_000
_TRUSTED_NOISE = 4  # times that of the quantized model as it is


class Kept(NamedTuple):
    sample: Sample
    expected: list[Array]
    """The float model's outputs, thinned."""
    work: int


class NonFinite(NamedTuple):
    side: Side
    name: str


def thinned(output: Array) -> Array:
    """An LLM's logits take megabytes for each sample. An odd step reaches all positions and channels."""
    flat = output.reshape(-1)
    return flat[:: flat.size // MOST_OUTPUT_VALUES | 1]


def compared_outputs(twins: Twins) -> list[int]:
    """Indices and flags have no noise to speak of, unless the model gives nothing else."""
    results = twins.results[Side.ORIGINAL]
    return [at for at, result in enumerate(results) if is_float(result.inputs[0].precision)] or list(
        range(len(results))
    )


def model_outputs(bench: Workbench, side: Side, twins: Twins) -> list[object]:
    return [bench.source(side, twins.results[side][at], "0") for at in compared_outputs(twins)]


def _first_non_finite(runtime: Runtime, twins: Twins, side: Side, sample: Sample) -> NonFinite:
    """A mask is minus infinity on purpose, so that counts only where no other fault is found."""
    model, bench = twins.models[side], runtime.workbench()
    nodes = [model.nodes[at] for at in model.topology.order if not model.is_constant[at]]
    nodes = [
        node for node in nodes if node.outputs and is_float(node.outputs[0].precision) and node.node_type != "Assign"
    ]
    tensors = bench.compile(side, [bench.output(side, node) for node in nodes])(sample)
    faults = [(node, tensor) for node, tensor in zip(nodes, tensors, strict=True) if not np.isfinite(tensor).all()]
    sure = [node for node, tensor in faults if not (tensor < np.inf).all()]
    first = next(iter(sure or [node for node, _ in faults]), twins.results[side][0])
    is_input = first.node_type == ops.INPUT
    return NonFinite(side, f"{first.name} (an input)" if is_input else first.name)


def _ratio(expected: list[Array], found: list[Array]) -> float:
    sums = [Noise() for _ in expected]
    for noise, plain, rounded in zip(sums, expected, found, strict=False):
        noise.add(plain, rounded)
    return mean_ratio(sums)


class Errors:
    """Goes through the samples once, and holds only sums and a few of them."""

    def __init__(self, runtime: Runtime, twins: Twins, rescaling: Rescaling) -> None:
        self.runtime, self.twins, self.rescaling = runtime, twins, rescaling
        self.own, self.total = [Noise() for _ in twins.layers], [Noise() for _ in twins.layers]
        self.outputs = [Noise() for _ in compared_outputs(twins)]
        self.deployed = [Noise() for _ in self.outputs]
        self.samples, self.first_ratio = 0, 0.0
        self.kept: list[Kept] = []
        self.non_finite: NonFinite | None = None

    @property
    def output_ratio(self) -> float:
        return mean_ratio(self.outputs)

    def _whole(self, side: Side, more: Iterable[tuple[NodeDesc, int]] = ()) -> Program:
        """Return a program that gives the outputs, then each layer's result, and then these tensors."""
        bench, nodes = self.runtime.workbench(), self.twins.models[side].nodes
        ends = [bench.output(side, nodes[layer.ends[side]]) for layer in self.twins.layers]
        extra = [bench.output(side, node, position) for node, position in more]
        return bench.compile(side, [*model_outputs(bench, side, self.twins), *ends, *extra])

    def _alone(self) -> tuple[Program, dict[str, tuple[NodeDesc, int]]]:
        """Return a program of all the quantized layers side by side, and the float tensors that it takes."""
        bench, twins, side = self.runtime.workbench(), self.twins, Side.QUANTIZED
        nodes, wanted = twins.quantized.nodes, {}
        for inlet in dict.fromkeys(inlet for layer in twins.layers for inlet in twins.inlets_of(side, layer)):
            name = f"tensor/{inlet.source}/{inlet.output}"
            wanted[name] = twins.counterpart(side, inlet), inlet.output
            value = bench.new_input(name, Side.ORIGINAL, *wanted[name])
            if (factors := self.rescaling.of_input.get(inlet.target)) is not None:
                value = bench.scaled(value, factors)
            bench.feed(side, nodes[inlet.target], inlet.port_id, value)
        return bench.compile(None, [bench.output(side, nodes[layer.ends[side]]) for layer in twins.layers]), wanted

    def _add_layers(self, sums: list[Noise], expected: list[Array], found: list[Array]) -> None:
        for layer, noise, plain, rounded in zip(self.twins.layers, sums, expected, found, strict=False):
            factors = self.rescaling.of_output.get(layer.nodes[Side.QUANTIZED])
            noise.add(plain, rounded if factors is None else rounded / factors)

    def _add_outputs(self, sample: Sample, expected: list[Array], found: list[Array]) -> None:
        deployed = found
        if program := self.runtime.as_deployed():
            everything = program(sample)
            deployed = [everything[at] for at in compared_outputs(self.twins)]
        for sums, tensors in (self.outputs, found), (self.deployed, deployed):
            for noise, plain, rounded in zip(sums, expected, tensors, strict=False):
                noise.add(plain, rounded)

    def _keep(self, sample: Sample, expected: list[Array]) -> None:
        work = sum(tensor.size for tensor in expected)
        if self.kept and (
            len(self.kept) >= _MOST_KEPT_SAMPLES or work + sum(kept.work for kept in self.kept) > _MOST_KEPT_WORK
        ):
            return
        outputs = [thinned(tensor).copy() for tensor in expected[: len(self.outputs)]]
        self.kept.append(Kept({name: array.copy() for name, array in sample.items()}, outputs, work))

    def _look_for_non_finite(self, sample: Sample, expected: list[Array]) -> None:
        if self.non_finite is not None:
            return
        if not all((tensor < np.inf).all() for tensor in expected[: len(self.outputs)]):
            self.non_finite = _first_non_finite(self.runtime, self.twins, Side.ORIGINAL, sample)
        elif not all(math.isfinite(noise.noise) for noise in (*self.outputs, *self.total)):
            self.non_finite = _first_non_finite(self.runtime, self.twins, Side.QUANTIZED, sample)

    def _survives_reading(self, program: Program, sample: Sample, expected: list[Array]) -> bool:
        """Reading a layer's result keeps its kernel from being fused, and OpenVINO then computes some models wrong."""
        bench = self.runtime.workbench()
        untouched = bench.compile(Side.QUANTIZED, model_outputs(bench, Side.QUANTIZED, self.twins))
        self.first_ratio = _ratio(expected, untouched(sample))
        return not self.is_spoiled(_ratio(expected, program(sample)))

    def is_spoiled(self, ratio: float) -> bool:
        """Whether a rebuilt model has far more noise on the first sample than the quantized model itself."""
        return self.runtime.uses_integer_kernels and not ratio <= _TRUSTED_NOISE * self.first_ratio

    def measure(self, first: Sample, others: Iterable[Sample]) -> None:
        progress.report("compiling")
        alone, wanted = self._alone() if self.twins.layers else (None, {})
        original, quantized = self._whole(Side.ORIGINAL, wanted.values()), self._whole(Side.QUANTIZED)
        outputs, layers = len(self.outputs), len(self.own)
        if self.runtime.uses_integer_kernels and not self._survives_reading(
            quantized, first, original(first)[:outputs]
        ):
            self.runtime.emulate()
            self.measure(first, others)
            return
        for sample in chain([first], others):
            self.samples += 1
            progress.report(f"measuring sample {self.samples}")
            expected, found = original(sample), quantized(sample)
            self._add_outputs(sample, expected, found)
            self._add_layers(self.total, expected[outputs:], found[outputs:])
            if alone is not None:
                self._add_layers(
                    self.own, expected[outputs:], alone(dict(zip(wanted, expected[outputs + layers :], strict=True)))
                )
            self._keep(sample, expected[: outputs + layers])
            self._look_for_non_finite(sample, expected)
