"""Finds for each operation of the candidate the one of the reference that it was made from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from itertools import chain

from netron_export import ops
from netron_export.backends.network import Network, Node
from netron_export.graph.dtypes import elements
from netron_export.matching.match import match
from netron_export.matching.skeleton import family, skeleton_of
from netron_export.ops import inserted

_SPELLS_QUANTIZERS = "Convert", "Subtract", "Multiply", "Add", ops.OUTPUT


def _node_name(node: Node) -> str:
    return "" if node.op.is_quantizer or inserted.rescales(node.view) else inserted.float_name(node.name)


def _weight_name(node: Node) -> str:
    """Return the name of a layer's weight, which it has also where the node has none."""
    names = [port.constant.name for port in node.weight_ports if port.constant]
    return inserted.float_weight_name(names[0]) if names and node.has_weights else ""


def _by_unique(network: Network, name_of: Callable[[Node], str]) -> dict[str, Node]:
    names = {node: name_of(node) for node in network.shown}
    uses = Counter(names.values())
    return {name: node for node, name in names.items() if name and uses[name] == 1}


def _weight_count(node: Node) -> int:
    return max([elements(port.shape) for port in node.weight_ports], default=0)


def _are_alike(first: Node, second: Node) -> bool:
    if first.has_weights and second.has_weights:
        counts = _weight_count(first), _weight_count(second)  # 0 for a weight whose shape is computed
        return counts[0] == counts[1] or (0 in counts and family(first.view) == family(second.view))
    return family(first.view) == family(second.view)


def _by_name_or_structure(reference: Network, candidate: Network) -> Iterator[tuple[Node, Node]]:
    for name_of in _node_name, _weight_name:
        float_names = _by_unique(reference, name_of)
        for name, node in _by_unique(candidate, name_of).items():
            if name in float_names:
                yield node, float_names[name]
    for before, after in match(skeleton_of(reference.folded), skeleton_of(candidate.folded)).items():
        yield candidate.shown[after], reference.shown[before]


def _by_neighbours(candidate: Network, pairs: Mapping[Node, Node]) -> Iterator[tuple[Node, Node]]:
    """Yield nodes that read the same tensor, since an output's name may stand on another node in each model."""
    for node in candidate.nodes:
        if node in pairs or node.folded is None or node.type in _SPELLS_QUANTIZERS:
            continue
        source = node
        while source not in pairs and source.data_inputs:
            source = source.data_inputs[0].producer
        for twin in pairs[source].consumers if source in pairs else ():
            if twin.folded:
                yield node, twin


def paired_nodes(reference: Network, candidate: Network) -> dict[Node, Node]:
    """Return the reference's node for each of the candidate's. Equal names count first, and then the structure."""
    pairs: dict[Node, Node] = {}
    taken: set[Node] = set()
    for node, twin in chain(_by_name_or_structure(reference, candidate), _by_neighbours(candidate, pairs)):
        if node not in pairs and twin not in taken and _are_alike(twin, node):
            pairs[node] = twin
            taken.add(twin)
    return pairs


def lone_layers(network: Network, paired: Container[Node]) -> list[Node]:
    """Return the layers with weights that the other model lacks, and that no quantizer inserted."""
    unpaired = [node for node in network.nodes if node not in paired]
    return [node for node in unpaired if node.has_weights and not inserted.is_inserted(node.view)]
