"""Adds up how far one layer's result is from its float twin's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from netron_export import ops
from netron_export.accuracy.masks import before_softmax, unmasked
from netron_export.accuracy.noise import ChannelNoise, Noise, np
from netron_export.accuracy.parts import Parts, part_numbers, parts_of
from netron_export.accuracy.twins import Twins
from netron_export.running.base import Array, Side, Tensor

# Their channels differ in size because the model has decided so, and the small ones are meant to be small.
_PROBABILITIES = "SoftMax", "Sigmoid"


class Probe(NamedTuple):
    """How a layer's result is judged."""

    tensor: Tensor
    """In the float model."""
    node_type: str
    is_before_softmax: bool
    parts: Parts | None

    def channel_axis(self, rank: int) -> int:
        is_picture = "onvolution" in self.node_type or (rank >= 4 and self.node_type != "MatMul")
        return 1 if is_picture and rank > 1 else rank - 1


def probes_of(twins: Twins) -> list[Probe]:
    network, probes = twins.original, []
    masked = before_softmax(network)
    for layer in twins.layers:
        node, tensor = network.nodes[layer.nodes[Side.ORIGINAL]], layer.judged_at[Side.ORIGINAL]
        is_last = any(network.nodes[at].node_type == ops.OUTPUT for at in network.topology.consumers[tensor.node])
        parts = parts_of(network, tensor) if ops.op_of(node).joins or is_last else None
        probes.append(Probe(tensor, node.node_type, tensor.node in masked, parts))
    return probes


@dataclass
class LayerError:
    probe: Probe
    channels: ChannelNoise = field(default_factory=ChannelNoise)
    parts: dict[int, Noise] = field(default_factory=lambda: defaultdict(Noise))

    def add(self, tensors: Mapping[Tensor, Array], actual: Array) -> None:
        """``tensors`` are the float model's."""
        probe, expected = self.probe, tensors[self.probe.tensor]
        if expected.dtype.kind != "f" or expected.shape != actual.shape:
            self.channels.whole.add_mismatches(expected, actual)
        elif probe.parts and (numbers := part_numbers(probe.parts, tensors)) is not None:
            for part in np.unique(numbers[numbers >= 0]):
                self.parts[part].add(expected[numbers == part], actual[numbers == part])
        elif probe.is_before_softmax and not (counted := unmasked(expected)).all():
            self.channels.is_regular = False
            self.channels.whole.add(expected[counted], actual[counted])
        elif probe.node_type in _PROBABILITIES or not expected.ndim:
            self.channels.whole.add(expected, actual)
        else:
            self.channels.add(expected, actual, probe.channel_axis(expected.ndim))

    @property
    def ratio(self) -> float:
        of_parts = sum(part.ratio for part in self.parts.values()) / max(len(self.parts), 1)
        return max(self.channels.ratio, of_parts)
