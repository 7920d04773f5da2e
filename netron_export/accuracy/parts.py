"""Takes a tensor apart into what a Concat joined: boxes in pixels must not drown the scores beside them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from netron_export import ops
from netron_export.accuracy.masks import mask_operands, masked_places
from netron_export.accuracy.noise import np
from netron_export.accuracy.pairing import Network
from netron_export.graph.dtypes import INDEX_TYPES
from netron_export.running.base import Array, Tensor

NOT_COMPARED, INDICES = -1, -2
_RESHAPING = "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Convert", "Dropout"
_DEEPEST = 16  # operations between a tensor and its parts


class Piece(NamedTuple):
    """A tensor, and what it was put together from. Without ``sources`` it is the part of that ``number``."""

    tensor: Tensor
    node_type: str
    sources: tuple[Piece, ...] = ()
    setting: tuple[int, ...] = ()
    """A Concat's axis, or a Transpose's order."""
    number: int = NOT_COMPARED
    masks: tuple[Tensor, ...] = ()


@dataclass
class Parts:
    names: list[str] = field(default_factory=list)
    indices: list[str] = field(default_factory=list)
    """The names of the parts that are indices in a float's clothes."""
    wanted: list[Tensor] = field(default_factory=list)
    """What a run of the float model must give for ``part_numbers``."""
    whole: Piece | None = None


def _order(network: Network, at: int) -> tuple[int, ...] | None:
    """Return a Transpose's order of axes if the graph states it. An empty one reverses them."""
    node = network.analysed.get(at, network.nodes[at])
    if len(node.inputs) > 1:
        return node.inputs[1].constant.value if node.inputs[1].constant else None
    if "dim0" in node.attrs:
        return None
    words = (node.attrs.get("perm") or node.attrs.get("dims") or "").strip("[]() ").replace(",", " ").split()
    return tuple(map(int, words))


def _setting(network: Network, at: int) -> tuple[int, ...] | None:
    """Return None for a node through which parts cannot be followed."""
    node = network.nodes[at]
    if network.is_constant[at]:
        return None
    if ops.op_of(node).joins:
        return (int(node.attrs.get("axis", node.attrs.get("dim", 0))),)
    if node.node_type == "Transpose":
        return _order(network, at)
    return () if node.node_type in _RESHAPING else None


def _last_piece(network: Network, tensor: Tensor, parts: Parts) -> Piece:
    node = network.nodes[tensor.node]
    if network.is_constant[tensor.node]:
        return Piece(tensor, node.node_type)
    if network.precision(tensor) in INDEX_TYPES:
        parts.indices.append(node.name)
        return Piece(tensor, node.node_type, number=INDICES)
    masks = mask_operands(network, tensor.node)
    parts.names.append(node.name)
    parts.wanted += masks
    return Piece(tensor, node.node_type, number=len(parts.names) - 1, masks=tuple(masks))


def _piece(network: Network, tensor: Tensor, parts: Parts, depth: int = 0) -> Piece:
    parts.wanted.append(tensor)
    node, setting = network.nodes[tensor.node], _setting(network, tensor.node)
    if setting is None or depth == _DEEPEST or network.precision(tensor) in INDEX_TYPES:
        return _last_piece(network, tensor, parts)
    operands = network.operands(tensor.node)
    if not ops.op_of(node).joins:
        operands = operands[:1]
    sources = tuple(_piece(network, operand, parts, depth + 1) for operand in operands)
    return Piece(tensor, node.node_type, sources, setting)


def parts_of(network: Network, tensor: Tensor) -> Parts:
    parts = Parts()
    parts.whole = _piece(network, tensor, parts)
    return parts


def _numbers(piece: Piece, tensors: Mapping[Tensor, Array]) -> Array:
    values = tensors[piece.tensor]
    sources = [_numbers(source, tensors) for source in piece.sources]
    if not sources:
        numbers = np.broadcast_to(np.int32(piece.number), values.shape)
        masked = masked_places(values, list(piece.masks), tensors)
        return numbers if masked is None else np.where(masked, NOT_COMPARED, numbers)
    if piece.node_type == "Transpose":
        return sources[0].transpose(piece.setting or None)
    if piece.setting:
        return np.concatenate([source for source in sources if source.size] or sources[:1], piece.setting[0])
    return sources[0].reshape(values.shape)


def part_numbers(parts: Parts, tensors: Mapping[Tensor, Array]) -> Array | None:
    """Return for each value the number of its part, or None if all belong to the first."""
    assert parts.whole is not None
    numbers = _numbers(parts.whole, tensors)
    return numbers if numbers.any() else None
