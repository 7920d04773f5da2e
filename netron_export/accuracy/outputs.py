"""Decides what of a model's outputs is compared, and takes it from a run of the float model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from netron_export.accuracy.pairing import Network
from netron_export.accuracy.parts import Parts, part_numbers, parts_of
from netron_export.accuracy.rows import Choice, last_choices, row_axis
from netron_export.graph.desc import Dim
from netron_export.graph.dtypes import INDEX_TYPES
from netron_export.running.base import Array, Tensor


class Output(NamedTuple):
    name: str
    tensor: Tensor
    declared_shape: list[Dim]
    is_index: bool
    parts: Parts
    choice: Choice | None

    @property
    def part_names(self) -> list[str]:
        if len(self.parts.names) + len(self.parts.indices) <= 1:
            return [self.name]
        return [f"{self.name}: {part}" for part in self.parts.names]


class Expected(NamedTuple):
    """One output of the float model, for one sample."""

    values: Array
    part_numbers: Array | None
    row_axis: int | None


def _name(network: Network, result: int, tensor: Tensor) -> str:
    port = network.nodes[tensor.node].outputs[tensor.output]
    return port.name.split(",")[0] or network.nodes[result].name


def outputs_of(network: Network) -> list[Output]:
    choices, outputs = last_choices(network), []
    for result in network.results:
        [tensor] = network.operands(result)
        port = network.nodes[tensor.node].outputs[tensor.output]
        parts = parts_of(network, tensor)
        is_index = port.precision == "boolean" or port.precision in INDEX_TYPES or not parts.names
        name = _name(network, result, tensor)
        outputs.append(Output(name, tensor, list(port.shape), is_index, parts, choices.get(tensor.node)))
    return outputs


def wanted_tensors(outputs: list[Output]) -> list[Tensor]:
    """Return what a run of the float model must give for ``expected_of``."""
    tensors = []
    for output in outputs:
        tensors += output.parts.wanted
        if output.choice:
            tensors.append(output.choice.tensor)
    return tensors


def expected_of(outputs: list[Output], tensors: Mapping[Tensor, Array]) -> list[Expected]:
    expected = []
    for output in outputs:
        values, axis = tensors[output.tensor].copy(), None
        if output.choice and (chosen := tensors[output.choice.tensor]).ndim:
            axis = row_axis(values.shape, output.declared_shape, chosen.shape[output.choice.axis])
        numbers = None if output.is_index else part_numbers(output.parts, tensors)
        expected.append(Expected(values, numbers, axis))
    return expected
