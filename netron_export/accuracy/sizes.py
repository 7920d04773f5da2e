"""The bytes of the weights, as the summary counts them, with some layers taken from the float model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from netron_export.accuracy.pairing import Network
from netron_export.accuracy.programs import Pair
from netron_export.accuracy.twins import Layer, Layers, Twins
from netron_export.display.totals import Totals
from netron_export.running.base import Side
from netron_export.selection.layers import bytes_of

Weights = dict[str, int]
"""Bytes by the key of a stored tensor, so that a tied weight counts once."""


def _weights_by_node(network: Network) -> dict[int, Weights]:
    weights = {}
    for at, node in network.analysed.items():
        weights[at] = {key: bytes_of([port]) for key, (port, _) in Totals([node]).weights.items()}
    return weights


def _nodes_of(twins: Twins, side: Side, layer: Layer) -> set[int]:
    """Return a layer's nodes, and the constants that these read over an edge."""
    network, nodes = twins.networks[side], twins.nodes_of(side, layer)
    for at in nodes:
        nodes += [source for source in network.topology.producers[at] if network.is_constant[source]]
    return network.analysed.keys() & nodes


def _joined(weights: Mapping[int, Weights], nodes: Iterable[int]) -> Weights:
    return {key: size for at in nodes for key, size in weights[at].items()}


class Sizes(NamedTuple):
    twins: Twins
    plain: list[Weights]
    rounded: list[Weights]
    """These two are by layer."""
    others: Weights
    """What the quantized model holds apart from its layers."""

    def bytes_with(self, in_float: Layers) -> int:
        kept, taken = dict(self.others), {}
        for number, weights in enumerate(self.rounded):
            if number in in_float:
                taken.update(self.plain[number])
            else:
                kept.update(weights)
        return sum(kept.values()) + sum(taken.values())

    def shares_weight(self, number: int) -> bool:
        others = self.plain[:number] + self.plain[number + 1 :]
        return any(not self.plain[number].keys().isdisjoint(weights) for weights in others)


def _moved_scales(pair: Pair, layer: Layer) -> Weights:
    """A float layer needs one more vector for each scale that AWQ moved past it."""
    at = layer.nodes[Side.QUANTIZED]
    return {f"scale/{at}/{end}": 4 * moved[at].size for end, moved in enumerate(pair.rescaling) if at in moved}


def sizes_of(pair: Pair) -> Sizes:
    twins = pair.twins
    plain, rounded = map(_weights_by_node, twins.networks)
    plain_nodes, rounded_nodes = ([_nodes_of(twins, side, layer) for layer in twins.layers] for side in Side)
    return Sizes(
        twins,
        [
            _joined(plain, nodes) | _moved_scales(pair, one)
            for one, nodes in zip(twins.layers, plain_nodes, strict=True)
        ],
        [_joined(rounded, nodes) for nodes in rounded_nodes],
        _joined(rounded, set(rounded).difference(*rounded_nodes)),
    )
