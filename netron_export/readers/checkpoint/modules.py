"""A checkpoint as a graph: one node for each module, with its tensors. Nothing says how they are wired."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from netron_export import ops
from netron_export.errors import ExportError
from netron_export.graph import notes
from netron_export.graph.desc import Constant, GraphDesc
from netron_export.graph.dtypes import stored_bytes, width
from netron_export.graph.scheme import Scheme
from netron_export.readers.builder import Builder, TensorType


class Weight(NamedTuple):
    """A tensor as its layer understands it."""

    name: str
    precision: str
    shape: tuple[int, ...]
    bytes: int
    """With all that belongs to its quantization."""
    scheme: Scheme | None = None
    is_unknown: bool = False
    input_bits: int = 0
    has_input_scale: bool = False

    @property
    def is_matrix(self) -> bool:
        """A mask that is stored as a bias, or a table of positions, is none."""
        is_wide = len(self.shape) - self.shape.count(1) > 1 and self.precision not in ("i64", "boolean")
        return self.is_unknown or self.scheme is not None or (is_wide and not self.name.endswith("bias"))


def module_of(tensor: str) -> str:
    return tensor.rpartition(".")[0] or tensor


def _in_natural_order(name: str) -> list[tuple[int, str]]:
    return [(len(part), part) if part.isdecimal() else (0, part) for part in re.split(r"([0-9]+)", name)]


def _add(builder: Builder, name: str, weights: Sequence[Weight]) -> None:
    constants = []
    for weight in weights:
        node = builder.add(weight.name, ops.CONST, [TensorType(weight.precision, weight.shape)])
        scheme = weight.scheme
        if weight.is_unknown:  # so that its bytes count, also where they are stored as wide integers
            scheme = Scheme(bits=width(weight.precision) or 8, stored_as=weight.precision)
        node.outputs[0].constant = Constant(
            weight.name,
            weight.name,
            overhead=max(weight.bytes - stored_bytes(weight.precision, weight.shape), 0),
            scheme=scheme,
            input_bits=weight.input_bits,
            opaque=weight.is_unknown,
            has_input_scale=weight.has_input_scale,
        )
        constants.append(node)
    layer = builder.add(name, ops.MATRIX if weights[0].is_matrix else ops.VECTORS, ())
    layer.notes[notes.MODULE] = name
    for operand, constant in enumerate(constants):
        builder.connect((constant, constant.outputs[0]), layer, operand)


def graph_of(weights: Iterable[Weight]) -> GraphDesc:
    """A module's matrix is its first tensor. One with several gets a node for each, under the tensor's own name."""
    by_module: dict[str, list[Weight]] = {}
    seen = set()
    for weight in weights:
        if weight.name in seen:
            raise ExportError(f"it has two tensors of the name {weight.name}. Write the file again.")
        seen.add(weight.name)
        is_own = weight.is_matrix and not re.search(r"\.q?weight(_packed)?$", weight.name)
        by_module.setdefault(weight.name if is_own else module_of(weight.name), []).append(weight)
    if not seen:
        raise ExportError("it holds no tensors. Pass the file with the model's weights.")
    builder = Builder()
    for name in sorted(by_module, key=_in_natural_order):
        members = sorted(by_module[name], key=lambda one: (not one.is_matrix, one.name.endswith("bias"), one.name))
        matrices = max(sum(one.is_matrix for one in members), 1)
        _add(builder, name, [members[0], *members[matrices:]])
        for other in members[1:matrices]:
            _add(builder, other.name, [other])
    return builder.graph
