"""Pairs the tensors of two models by their names, or by their values on one sample, in any layout."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

from netron_export.accuracy.metrics.estimate import EXACT_DB, decibels
from netron_export.accuracy.metrics.noise import Noise
from netron_export.backends.base import Backend, tensor_reader
from netron_export.backends.network import Network, Node, Tensor
from netron_export.samples.inputs import Array, Sample, np

UNRELATED_DB = 3.0
_FLOATS = "f32", "f16", "bf16", "f64"
_SKETCH, _MOST_AXES = 512, 5
_MASKED_BELOW = -9000.0  # a mask's value would drown the scores, and each framework has its own
_BY_CHANCE_DB = 15.0  # a match that is so much worse than a later one is of two different tensors
_NO_CHANCE_DB, _MUTUAL_DB = 45.0, 20.0  # unless it is this good
_TAKES_ONLY_A_SHAPE = re.compile(r"_(as|like)$|Like$|^new_")


class Match(NamedTuple):
    other: Node
    db: float
    is_by_name: bool = False
    is_mutual: bool = False
    """Each is the other's nearest."""


def _values(backend: Backend, network: Network, sample: Sample) -> dict[Tensor, Array]:
    """Return the float tensors that tell something: a single number, or one repeated, would match by chance."""
    tensors = [
        Tensor(node, at)
        for node in network.nodes
        for at, port in enumerate(node.desc.outputs)
        if not node.is_constant and port.precision in _FLOATS
        if any(edge.tensor.output == at for edge in node.readers)
    ]
    values = {}
    for tensor, given in tensor_reader(backend, tensors)(sample).items():
        if isinstance(given, np.ndarray) and given.size > 1:
            array = np.nan_to_num(given.astype(np.float32).squeeze(), copy=False, posinf=0, neginf=0)
            array[array < _MASKED_BELOW] = 0
            if array.min() < array.max():
                values[tensor] = array
    return values


def _layouts(array: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """Yield the array as it is, and with its axes in each order that gives this shape."""
    yield array
    if array.ndim <= _MOST_AXES and sorted(array.shape) == sorted(shape):
        for order in list(permutations(range(array.ndim)))[1:]:
            if tuple(array.shape[axis] for axis in order) == shape:
                yield array.transpose(order)


def _sketch(array: Array) -> Array:
    places = np.random.default_rng(0).integers(array.size, size=_SKETCH) if array.size > _SKETCH else slice(None)
    return array.flat[places].astype(np.float64)


def _db(expected: Array, actual: Array) -> float:
    dbs = []
    for laid_out in _layouts(expected, actual.shape):
        noise = Noise()
        noise.add(laid_out, actual)
        dbs.append(decibels(noise.ratio))
    return max(dbs)


def _likeliest(ours: dict[Tensor, Array], theirs: dict[Tensor, Array]) -> list[tuple[Tensor, Tensor]]:
    """Return for each tensor of either model the other's nearest, judged on a few of their values."""
    by_size: dict[int, dict[tuple[int, ...], list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    for tensor, array in theirs.items():
        by_size[array.size][array.shape].append(tensor)
    sketches = {
        shape: np.array([_sketch(theirs[tensor]) for tensor in tensors])
        for shapes in by_size.values()
        for shape, tensors in shapes.items()
    }
    nearest: dict[Tensor, tuple[float, Tensor, Tensor]] = {}
    for tensor, array in ours.items():
        for shape, others in by_size[array.size].items():
            for sketch in map(_sketch, _layouts(array, shape)):
                ratios = np.square(sketches[shape] - sketch).sum(1) / max(np.square(sketch).sum(), 1e-300)
                for other, ratio in zip(others, ratios.tolist(), strict=True):
                    for key in tensor, other:
                        if key not in nearest or ratio < nearest[key][0]:
                            nearest[key] = ratio, tensor, other
    return list(dict.fromkeys((tensor, other) for _, tensor, other in nearest.values()))


def value_inputs(node: Node) -> list[Node]:
    """Return the nodes whose float values a node computes with."""
    edges = [edge for edge in node.data_inputs if edge.tensor.precision in _FLOATS or edge.producer.op.is_quantizer]
    return [edge.producer for edge in (edges[:1] if _TAKES_ONLY_A_SHAPE.search(node.type) else edges)]


class Side:
    """One model's nodes, each with the other's that gives nearly the same."""

    def __init__(self, network: Network, matches: dict[Node, Match]) -> None:
        self.network, self.matches = network, matches
        self.level = dict.fromkeys(network.nodes, -EXACT_DB)
        """How near a node's result is at least. An error hardly heals, so a later match vouches for all before it."""
        for node in reversed(network.nodes):
            if node in matches:
                self.level[node] = max(self.level[node], matches[node].db)
            for source in value_inputs(node):
                self.level[source] = max(self.level[source], self.level[node])

    def pair_of(self, node: Node) -> Match | None:
        """Return a node's match, unless that is by chance. A node that the other model has fused has none."""
        match, least = self.matches.get(node), min(self.level[node] - _BY_CHANCE_DB, _NO_CHANCE_DB)
        if match and match.is_mutual and match.db >= _MUTUAL_DB:
            return match
        if match and match.db >= least and (match.is_by_name or match.db > UNRELATED_DB):
            return match
        return None


def paired_by_value(
    reference: tuple[Backend, Network], candidate: tuple[Backend, Network], sample: Sample
) -> tuple[Side, Side]:
    ours, theirs = _values(*reference, sample), _values(*candidate, sample)
    named = {name: tensor for tensor in theirs for name in (tensor.producer.name, tensor.name)}
    by_name = []
    for tensor, array in ours.items():
        other = named.get(tensor.name) or named.get(tensor.producer.name)
        if other and theirs[other].size == array.size:
            by_name.append((tensor, other))
    matches: dict[Node, Match] = {}
    namesakes = set(by_name)
    for tensor, other in dict.fromkeys([*by_name, *_likeliest(ours, theirs)]):
        db, is_by_name = _db(ours[tensor], theirs[other]), (tensor, other) in namesakes
        for node, partner in (tensor.producer, other.producer), (other.producer, tensor.producer):
            known = matches.get(node)
            if known is None or db > (max(known.db + 1, UNRELATED_DB) if known.is_by_name else known.db):
                matches[node] = Match(partner, db, is_by_name)
    matches = {node: one._replace(is_mutual=matches[one.other].other is node) for node, one in matches.items()}
    return Side(reference[1], matches), Side(candidate[1], matches)
