"""All that any pass asks about an operator, as one record."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from enum import Enum

Ports = Container[str]
"""Ids of input ports, which are the operands' numbers."""

NO_PORTS: Ports = frozenset()


def at(*numbers: int) -> Ports:
    return frozenset(map(str, numbers))


@dataclass(frozen=True, slots=True)
class AllBut:
    """The ports of an operator that takes any number of operands."""

    others: Ports = NO_PORTS

    def __contains__(self, port_id: object) -> bool:
        return port_id not in self.others


ANY = AllBut()


class Role(Enum):
    """What an operator does to the numbers of the tensor that it takes."""

    COMPUTE = "makes other numbers"
    REARRANGE = "gives the same numbers, in another shape or type"
    PICK = "gives some of the numbers"
    QUANTIZE = "rounds to a narrow type"
    DEQUANTIZE = "scales a narrow type back"
    FAKE_QUANTIZE = "rounds, and scales back at once"
    SCALE = "multiplies or divides"
    SHIFT = "adds or subtracts"
    UNPACK = "is a step in taking several narrow numbers out of one byte"


_QUANTIZERS = Role.QUANTIZE, Role.DEQUANTIZE, Role.FAKE_QUANTIZE


def named(roles: str) -> Mapping[str, str]:
    """Name the operands in their order, with ``-`` for one that has no name: ``"- indices axis"``."""
    return {str(port): role for port, role in enumerate(roles.split()) if role != "-"}


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Op:
    role: Role = Role.COMPUTE
    weights: Ports = NO_PORTS
    """Where a constant is the layer's weight. An operator that has such ports gets a status."""
    bias: Ports = NO_PORTS
    ranges: Ports = NO_PORTS
    """The ranges, scales and zero points."""
    steering: Mapping[str, str] = field(default_factory=dict)
    """Where an integer constant is a setting, and so never learned, with the name to show it under."""
    float_form: str | None = None
    """What a quantized operator was before."""
    infers_as: tuple[str, tuple[int, ...]] | None = None
    """For ONNX's shape inference: a standard operator with the same output, and the operands to give it."""
    keeps_quantization: bool = False
    """A quantizer before it still serves the layer after it."""
    joins: bool = False
    """All its operands are data, so its output is quantized only if each of them is."""
    looks_up: bool = False
    """Its weight is a table, and its input only indices."""
    quantizes_input: bool = False
    """It computes on integers inside, whatever its input's type."""
    changing: bool = False
    """Its output is not constant, even where its inputs are."""
    fuses: bool = False
    """Back ends fuse it into the layer before it."""

    @property
    def is_quantizer(self) -> bool:
        return self.role in _QUANTIZERS


def table(*entries: tuple[str, Op]) -> dict[str, Op]:
    """Return the records by name. Operators that are alike share an entry, with spaces between their names."""
    return {name: op for names, op in entries for name in names.split()}
