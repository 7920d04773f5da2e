"""All that any pass asks about an operator, as one record."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from netron_export.graph.desc import Dim, NodeDesc, PortDesc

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
    CLIP = "keeps within bounds"
    SCALE = "multiplies or divides"
    SHIFT = "adds or subtracts"
    UNPACK = "is a step in taking several narrow numbers out of one byte"


_QUANTIZERS = Role.QUANTIZE, Role.DEQUANTIZE, Role.FAKE_QUANTIZE


def named(roles: str) -> Mapping[str, str]:
    """Name the operands in their order, with ``-`` for one that has no name: ``"- indices axis"``."""
    return {str(port): role for port, role in enumerate(roles.split()) if role != "-"}


class Packing(NamedTuple):
    """What the bytes of a packed weight hold."""

    stored_as: str
    shape: Sequence[Dim]
    group_size: int = 0


Unpacker = Callable[[NodeDesc, PortDesc], Packing | None]
"""Gives ``None`` for a layout that cannot be read, which makes the layer's status unknown."""


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Op:
    role: Role = Role.COMPUTE
    weights: Ports = NO_PORTS
    """Where a constant is the layer's weight. An operator that has such ports gets a status."""
    bias: Ports = NO_PORTS
    ranges: Ports = NO_PORTS
    """The ranges, scales and zero points. Those in the next two fields need not be repeated here."""
    scales: Ports = NO_PORTS
    zero_points: Ports = NO_PORTS
    """These two are the weight's own, in a layer that decompresses it itself."""
    packing: Unpacker | None = None
    width_from: Ports = NO_PORTS
    """Where a constant states the bit width: as one number, or as two bounds."""
    steering: Mapping[str, str] = field(default_factory=dict)
    """Where an integer constant is a setting, and so never learned, with the name to show it under."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """Where a small constant of any wide type is a setting, with the key of the note that holds its numbers."""
    may_learn: bool = False
    """Some models learn or calibrate those settings. So only a single round number counts as one."""
    float_form: str | None = None
    """What a quantized operator was before."""
    infers_as: tuple[str, tuple[int, ...]] | None = None
    """For ONNX's shape inference: a standard operator with the same output, and the operands to give it."""
    keeps_quantization: bool = False
    """A quantizer before it still serves the layer after it."""
    averages: bool = False
    """It keeps the quantization, but computes new numbers, so it has a status of its own."""
    takes_integers: bool = False
    gives_integers: bool = False
    """These two say that its data is quantized, also where no type is known."""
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

    def __post_init__(self) -> None:
        parts = self.ranges, self.scales, self.zero_points
        listed = [ports for ports in parts if isinstance(ports, frozenset)]
        if len(listed) == len(parts):
            object.__setattr__(self, "ranges", frozenset().union(*listed))

    @property
    def only_moves(self) -> bool:
        return self.keeps_quantization and not self.averages

    @property
    def is_quantizer(self) -> bool:
        return self.role in _QUANTIZERS


def unpacked_rows(port: PortDesc, bits: int, group_size: int = 0) -> Packing:
    """Describe a weight whose last axis has several numbers in each byte, unless its type says so already."""
    if port.precision not in ("u8", "i8") or bits not in (1, 2, 4) or not port.shape:
        return Packing(port.precision, port.shape, group_size)
    *outer, last = port.shape
    return Packing(f"u{bits}", (*outer, last * 8 // bits if isinstance(last, int) and last > 0 else -1), group_size)


def table(*entries: tuple[str, Op]) -> dict[str, Op]:
    """Return the records by name. Operators that are alike share an entry, with spaces between their names."""
    return {name: op for names, op in entries for name in names.split()}
