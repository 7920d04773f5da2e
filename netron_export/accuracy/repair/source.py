"""The model from which a repair takes its layers, the reference or a fallback, and what they cost in bytes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from netron_export.accuracy.findings import FALLBACK, FLOAT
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
    """Its methods take the layers of the reference's pairing, whichever model gives them."""

    def __init__(self, kind: str, pairing: Pairing, offered: Mapping[Layer, Layer], owners: Owners) -> None:
        """``pairing`` has this model in the reference's place, and ``offered`` leads to its layers."""
        self.kind, self.pairing, self.offered, self.owners = kind, pairing, offered, owners
        self._given, self._replaced, others = {}, {}, set(pairing.candidate.shown)
        for layer in pairing.layers:
            self._given[layer] = _weights(_with_constants(layer.reference))
            for end, factors in enumerate((layer.output_factors, layer.input_factors)):
                if factors is not None:  # a float layer needs one more vector for each scale that AWQ moved past it
                    self._given[layer][f"scale/{layer.number}/{end}"] = 4 * factors.size
            self._replaced[layer] = _weights(nodes := _with_constants(layer.candidate))
            others.difference_update(nodes)
        self._others = _weights(others)

    def own(self, layers: Iterable[Layer]) -> Layers:
        return frozenset(self.offered[layer] for layer in layers)

    def bytes_with(self, layers: Iterable[Layer]) -> int:
        kept, given, taken = dict(self._others), {}, self.own(layers)
        for layer in self.pairing.layers:
            if layer in taken:
                given.update(self._given[layer])
            else:
                kept.update(self._replaced[layer])
        return sum(kept.values()) + sum(given.values())

    def repaired(self, layers: Iterable[Layer]) -> Model:
        return repaired_model(self.pairing, self.owners, self.own(layers))

    def switched(self, layers: Iterable[Layer]) -> SwitchedModel:
        return SwitchedModel(self.pairing, self.owners, self.own(layers))


def reference_source(pairing: Pairing, owners: Owners) -> LayerSource:
    return LayerSource(FLOAT, pairing, {layer: layer for layer in pairing.layers}, owners)


def _widths(node: Node) -> tuple[int, int]:
    status = node.status
    return (status and status.weight_bits) or _WIDE_BITS, (status and status.activation_bits) or _WIDE_BITS


def fallback_source(pairing: Pairing, with_fallback: Pairing) -> LayerSource:
    """Return a fallback's layers, but for those in which a mixed model has fewer bits than the candidate."""
    by_node = {}
    for layer in with_fallback.layers:
        if _widths(layer.reference.node) >= _widths(layer.candidate.node):
            by_node[layer.candidate.node] = layer
    offered = {layer: by_node[layer.candidate.node] for layer in pairing.layers if layer.candidate.node in by_node}
    if not offered:
        raise ExportError(
            "the fallback has no layer that is more precise than the quantized model's. "
            "Pass a twin with more bits, such as the INT8 model for an INT4 one."
        )
    return LayerSource(FALLBACK, with_fallback, offered, {})
