"""What of a model's outputs is compared. Each part of a Concat counts by itself, so that pixels cannot drown scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from netron_export.accuracy.metrics.masks import mask_operands, masked_places
from netron_export.accuracy.metrics.padding import Tokens
from netron_export.accuracy.metrics.rows import Choice, last_choices, row_axis
from netron_export.backends.base import tensor_reader
from netron_export.backends.network import Network, Node, Tensor
from netron_export.graph.dtypes import INDEX_TYPES
from netron_export.samples.inputs import Array, Sample, np

NOT_COMPARED, INDICES = -1, -2
_RESHAPING = "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Convert", "Dropout"
_DEEPEST = 16  # operations between a tensor and its parts


class _Piece(NamedTuple):
    """A tensor, and what it was put together from. Without ``sources`` it is the part of that ``number``."""

    tensor: Tensor
    sources: tuple[_Piece, ...] = ()
    setting: tuple[int, ...] = ()
    """A Concat's axis, or a Transpose's order."""
    number: int = NOT_COMPARED
    masks: Sequence[Tensor] = ()


def _setting(node: Node) -> tuple[int, ...] | None:
    """Return a Concat's axis or a Transpose's order, or None for a node through which parts cannot be followed."""
    attrs, inputs = node.view.attrs, node.view.inputs
    if node.op.joins:
        return (int(attrs.get("axis", attrs.get("dim", 0))),)
    if node.type != "Transpose":
        return () if node.type in _RESHAPING else None
    if len(inputs) > 1:
        return inputs[1].constant.value if inputs[1].constant else None
    words = (attrs.get("perm") or attrs.get("dims") or "").strip("[]() ").replace(",", " ").split()
    return None if "dim0" in attrs else tuple(map(int, words))


@dataclass
class Parts:
    """The parts that were joined into a tensor."""

    names: list[str] = field(default_factory=list)
    indices: list[str] = field(default_factory=list)
    """The names of the parts that are indices in a float's clothes."""
    joins: list[str] = field(default_factory=list)
    wanted: list[Tensor] = field(default_factory=list)
    """What a run of the reference must give for ``numbers``. Nothing, if the tensor is all of a piece."""
    whole: _Piece | None = None

    def _piece(self, tensor: Tensor, depth: int) -> _Piece:
        node = tensor.producer
        self.wanted.append(tensor)
        if node.is_constant:
            return _Piece(tensor)
        if tensor.precision in INDEX_TYPES:
            self.indices.append(node.name)
            return _Piece(tensor, number=INDICES)
        if (setting := _setting(node)) is None or depth == _DEEPEST:
            self.names.append(node.name)
            self.wanted += mask_operands(node)
            return _Piece(tensor, number=len(self.names) - 1, masks=mask_operands(node))
        self.joins += [node.name] * node.op.joins
        operands = node.operands if node.op.joins else node.operands[:1]
        return _Piece(tensor, tuple(self._piece(operand, depth + 1) for operand in operands), setting)

    def _numbers(self, piece: _Piece, tensors: Mapping[Tensor, Array]) -> Array:
        values = tensors[piece.tensor]
        sources = [self._numbers(source, tensors) for source in piece.sources]
        if not sources:
            numbers = np.broadcast_to(np.int32(piece.number), values.shape)
            masked = masked_places(values, piece.masks, tensors)
            return numbers if masked is None else np.where(masked, NOT_COMPARED, numbers)
        if piece.tensor.producer.type == "Transpose":
            return sources[0].transpose(piece.setting or None)
        if piece.setting:
            return np.concatenate([source for source in sources if source.size] or sources[:1], piece.setting[0])
        return sources[0].reshape(values.shape)

    def numbers(self, tensors: Mapping[Tensor, Array]) -> Array | None:
        """Return for each value the number of its part, or None if all belong to the first."""
        numbers = self._numbers(self.whole, tensors) if self.whole else None
        return numbers if numbers is not None and numbers.any() else None


def parts_of(tensor: Tensor) -> Parts:
    parts = Parts()
    parts.whole = last = parts._piece(tensor, 0)
    while last.sources:
        last = last.sources[0]
    return parts if parts.joins or last.masks else Parts(parts.names, parts.indices)


class Expected(NamedTuple):
    """One output of the reference, for one sample."""

    values: Array
    part_numbers: Array | None = None
    row_axis: int | None = None
    tokens: Tokens | None = None
    """Where the others are padding."""

    def without_padding(self, actual: Array) -> tuple[Expected, Array]:
        if self.tokens is None or actual.shape != self.values.shape:
            return self, actual
        numbers = None if self.part_numbers is None else self.tokens.of(self.part_numbers)
        return Expected(self.tokens.of(self.values), numbers), self.tokens.of(actual)


class Output(NamedTuple):
    name: str
    is_index: bool
    parts: Parts
    tensor: Tensor | None = None
    choice: Choice | None = None

    @property
    def part_names(self) -> list[str]:
        if len(self.parts.names) + len(self.parts.indices) <= 1:
            return [self.name]
        return [f"{self.name}: {part}" for part in self.parts.names]

    @property
    def wanted(self) -> list[Tensor]:
        """The inner tensors that a run of the reference must give for ``expected``."""
        return [*self.parts.wanted, *([self.choice.tensor] if self.choice else [])]

    def expected(self, values: Array, tensors: Mapping[Tensor, Array]) -> Expected:
        axis = None
        if self.choice and self.tensor and (chosen := tensors[self.choice.tensor]).ndim:
            axis = row_axis(values.shape, self.tensor.port.shape, chosen.shape[self.choice.axis])
        return Expected(values.copy(), None if self.is_index else self.parts.numbers(tensors), axis)


def plain_outputs(names: Sequence[Sequence[str]], arrays: Sequence[Array]) -> list[Output]:
    """Return the outputs of a model whose graph is not known, from one run's results."""
    return [Output(own[0], array.dtype.kind != "f", Parts([own[0]])) for own, array in zip(names, arrays, strict=True)]


def readable_outputs(network: Network, sample: Sample) -> list[Output]:
    """Return a model's outputs with their parts, or raise if the tensors that show those cannot be read."""
    choices, outputs = last_choices(network), []
    for names, result in zip(network.backend.outputs, network.results, strict=True):
        [tensor] = result.operands
        parts = parts_of(tensor)
        is_index = tensor.precision == "boolean" or tensor.precision in INDEX_TYPES or not parts.names
        outputs.append(Output(names[0], is_index, parts, tensor, choices.get(tensor.producer)))
    tensor_reader(network.backend, [tensor for output in outputs for tensor in output.wanted])(sample)
    return outputs
