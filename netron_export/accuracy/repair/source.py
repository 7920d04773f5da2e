"""The models from which a repair takes its layers, the reference or fallbacks, and what they cost in bytes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from netron_export.accuracy.findings import FALLBACK, FLOAT
from netron_export.accuracy.measure.outputs import CachedSample
from netron_export.accuracy.measure.perturbation import own_errors
from netron_export.accuracy.pairing.layers import Layer, Layers, Pairing, Subgraph
from netron_export.accuracy.repair.splice import Owners, SwitchedModel, repaired_model
from netron_export.backends.base import Model
from netron_export.backends.network import Network, Node
from netron_export.display.totals import Totals
from netron_export.errors import ExportError
from netron_export.selection.layers import bytes_of

Weights = dict[str, int]
"""Bytes by the key of a stored tensor, so that a tied weight counts once."""
_WIDE_BITS = 32


def _weights(nodes: Iterable[Node]) -> Weights:
    weights = Totals([node.folded for node in nodes if node.folded]).weights
    return {key: bytes_of([port]) for key, (port, _) in weights.items()}


def weight_bytes(network: Network) -> int:
    """Return the size of a model's weights, as the summary counts it."""
    return sum(_weights(network.shown).values())


def _with_constants(subgraph: Subgraph) -> list[Node]:
    nodes = dict.fromkeys(subgraph.nodes)
    queue = list(nodes)
    for node in queue:
        for edge in node.inputs:
            if edge.producer.is_constant and edge.producer not in nodes:
                nodes[edge.producer] = None
                queue.append(edge.producer)
    return queue


class LayerSource:
    """Its methods take the layers that it offers. Of several that replace the same one, the last counts."""

    def __init__(self, kind: str, pairings: Sequence[Pairing], offered: Mapping[Layer, Layer], owners: Owners) -> None:
        """Each pairing has a giving model in the reference's place. ``offered`` leads to the reference's own layers."""
        self.kind, self.pairings, self.offered, self.owners = kind, pairings, offered, owners
        self.candidate = pairings[0].candidate
        self.remaining: dict[Layer, float] = {}
        """The share of the replaced layer's error that an offered one still has, where that was measured."""
        self._given, self._replaced, others = {}, {}, set(self.candidate.shown)
        for layer in [layer for pairing in pairings for layer in pairing.layers]:
            self._given[layer] = _weights(_with_constants(layer.reference))
            for end, factors in enumerate((layer.output_factors, layer.input_factors)):
                if factors is not None:  # a float layer needs one more vector for each scale that AWQ moved past it
                    self._given[layer][f"scale/{layer.number}/{end}"] = 4 * factors.size
            self._replaced[layer.candidate.node] = _weights(nodes := _with_constants(layer.candidate))
            others.difference_update(nodes)
        self._others = _weights(others)

    def own(self, layers: Iterable[Layer]) -> Layers:
        return frozenset({self.offered[layer]: layer for layer in layers}.values())

    def bytes_with(self, layers: Iterable[Layer]) -> int:
        taken, kept = {layer.candidate.node: layer for layer in self.own(layers)}, dict(self._others)
        given: dict[object, Weights] = defaultdict(dict)
        for node, weights in self._replaced.items():
            if layer := taken.get(node):
                given[layer.reference.node.backend].update(self._given[layer])
            else:
                kept.update(weights)
        return sum(sum(weights.values()) for weights in (kept, *given.values()))

    def repaired(self, layers: Iterable[Layer]) -> Model:
        return repaired_model(self.pairings, self.owners, self.own(layers))

    def switched(self, layers: Iterable[Layer]) -> SwitchedModel:
        return SwitchedModel(self.pairings, self.owners, frozenset(layers))


def reference_source(pairing: Pairing, owners: Owners) -> LayerSource:
    return LayerSource(FLOAT, [pairing], {layer: layer for layer in pairing.layers}, owners)


def _widths(node: Node) -> tuple[int, int]:
    status = node.status
    return (status and status.weight_bits) or _WIDE_BITS, (status and status.activation_bits) or _WIDE_BITS


def fallback_source(pairing: Pairing, with_fallbacks: Sequence[Pairing]) -> LayerSource:
    """Return the fallbacks' layers, but for those in which a mixed model has fewer bits than the candidate."""
    own, offered = {layer.candidate.node: layer for layer in pairing.layers}, dict[Layer, Layer]()
    for with_fallback in with_fallbacks:
        layers = [layer for layer in with_fallback.layers if layer.candidate.node in own]
        layers = [layer for layer in layers if _widths(layer.reference.node) >= _widths(layer.candidate.node)]
        if not layers:
            raise ExportError(
                f"{'a' if len(with_fallbacks) > 1 else 'the'} fallback has no layer that is more precise than the "
                "quantized model's. Pass a twin with more bits, such as the INT8 model for an INT4 one."
            )
        offered |= {layer: own[layer.candidate.node] for layer in layers}
    return LayerSource(FALLBACK, with_fallbacks, offered, {})


def measure_remaining(
    source: LayerSource, pairing: Pairing, of_fallbacks: Sequence[Pairing], sample: CachedSample
) -> None:
    """Note how much of each layer's own error the fallbacks keep. ``of_fallbacks`` pair them with the reference."""

    def energies(paired: Pairing) -> dict[Node, float]:
        errors = own_errors(paired, [sample], paired.layers) if paired.layers else []
        return {
            layer.reference.node: float((error**2.0).sum())
            for layer, [error] in zip(paired.layers, errors, strict=True)
        }

    whole, kept = energies(pairing), {one.candidate.backend: energies(one) for one in of_fallbacks}
    for layer, replaced in source.offered.items():
        node = replaced.reference.node
        if 0 < whole[node] < math.inf:
            source.remaining[layer] = kept[layer.reference.node.backend].get(node, 0.0) / whole[node]
