"""The programs that measuring runs: each whole model with its inner tensors, and the quantized layers on their own."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from netron_export.accuracy.pairing import Edge
from netron_export.accuracy.rescaling import Rescaling
from netron_export.accuracy.twins import HALVES, Twins
from netron_export.running.base import Array, Program, Runtime, Shortcut, Side, Tensor, Value, Workbench


class Pair(NamedTuple):
    """A float model and its quantized twin, ready to be run."""

    runtime: Runtime
    twins: Twins
    rescaling: Rescaling

    def deployed(self, without: Collection[Shortcut] = ()) -> Program[int]:
        """Return the quantized model with its runtime's defaults. It numbers its outputs as the float model does."""
        program, own_order = self.runtime.deployed(without), self.runtime.results[Side.QUANTIZED]
        places = [own_order.index(result) for result in self.twins.quantized.results]

        def run(inputs: Mapping[str, Array]) -> dict[int, Array]:
            results = program(inputs)
            return {number: results[place] for number, place in enumerate(places)}

        return run


def converted(bench: Workbench, value: Value, given: str, wanted: str) -> Value:
    """Cast a tensor of one model for the other, where one of the two has it in 16 bits."""
    floats = "f32", "f64", *HALVES
    if given == wanted or given not in floats or wanted not in floats:
        return value
    return bench.cast(value, wanted)


def whole_model(runtime: Runtime, side: Side, tensors: Iterable[Tensor]) -> Program[Tensor]:
    bench = runtime.workbench()
    return bench.compile(side, {tensor: bench.output(side, tensor) for tensor in tensors})


class LayersAlone(NamedTuple):
    """All quantized layers side by side, each on the float model's tensors."""

    program: Program[Tensor] | None
    inputs: dict[str, Tensor]

    def __call__(self, float_tensors: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
        if self.program is None:
            return {}
        return self.program({name: float_tensors[tensor] for name, tensor in self.inputs.items()})


def feed_from_float(
    bench: Workbench, twins: Twins, edges: Iterable[Edge], scales: Mapping[int, Array]
) -> dict[str, Tensor]:
    """Feed these edges of the quantized model from new inputs, and return the float model's tensor for each input.

    ``scales`` has, by node, the factors with which it expects its input.
    """
    inputs = {}
    for edge in dict.fromkeys(edges):
        name, precision = f"tensor/{edge.tensor.node}/{edge.tensor.output}", twins.quantized.precision(edge.tensor)
        inputs[name] = twins.counterpart(Side.QUANTIZED, edge.tensor)
        value = bench.new_input(name, Side.ORIGINAL, inputs[name])
        value = converted(bench, value, twins.original.precision(inputs[name]), precision)
        if (factors := scales.get(edge.target)) is not None:
            value = bench.scaled(value, factors, precision)
        bench.feed(Side.QUANTIZED, edge.target, edge.port_id, value)
    return inputs


def layers_alone(pair: Pair, numbers: Iterable[int] | None = None) -> LayersAlone:
    twins, side = pair.twins, Side.QUANTIZED
    layers = twins.layers if numbers is None else [twins.layers[number] for number in numbers]
    if not layers:
        return LayersAlone(None, {})
    bench = pair.runtime.workbench()
    entries = [edge for layer in layers for edge in twins.entries_of(side, layer)]
    inputs = feed_from_float(bench, twins, entries, pair.rescaling.of_input)
    results = {layer.judged_at[side]: bench.output(side, layer.judged_at[side]) for layer in layers}
    return LayersAlone(bench.compile(None, results), inputs)
