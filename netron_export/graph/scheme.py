"""How a layer was quantized, as a typed value. Words such as ``W4 g64`` are made from it for people."""

from __future__ import annotations

import re
from dataclasses import dataclass

FLOAT, UNKNOWN = "float", "unknown"
INT, CODEBOOK = "int", "codebook"
FP8 = "FP8"
STATIC, DYNAMIC = "static", "dynamic"
NO_AXES = "none"
COMBINED = "a weight that is combined with an input"
LOWERED = "a dequantizer that was lowered to arithmetic"


def format_of(stored_as: str) -> str:
    """Return the number format of a stored type. A wide float holds weights that a quantizer rounds to integers."""
    return stored_as if re.match(r"nf4|f[468]e", stored_as) else INT


@dataclass(frozen=True, slots=True, kw_only=True)
class Scheme:
    """How a layer's weights are stored. Without bits they are in float."""

    bits: int = 0
    stored_as: str = ""
    number_format: str = INT
    """``int``, ``codebook``, or a type such as ``nf4`` or ``f8e4m3``."""
    group_size: int = 0
    symmetric: bool | None = None
    scale_type: str = ""
    per_tensor: bool = False
    """One scale serves the whole weight."""
    scale_axes: str = ""
    """The weight's axes along which several scales differ, where the source tells."""
    zero_point_axes: str = ""
    """Only where they are not those of the scales."""
    levels: int = 0
    """Of a fake quantizer."""
    formula: str = ""
    """What the chain computes, where that is not the usual ``(q - z) * s``."""
    origin: str = ""
    """What told the scheme, where it was not a plain chain: a tensor subclass, a Clip, a packed operand."""
    tensor_type: str = ""
    """The file's own name for all of this, such as ``Q4_K``."""

    @property
    def is_fp8(self) -> bool:
        return self.number_format.startswith("f8")


@dataclass(frozen=True, slots=True)
class Status:
    weights: Scheme | None
    """``None`` for an operation without weights, which has a status only if its input is quantized."""
    activation_bits: int = 0
    assumed: bool = False
    """A width is taken for granted, since the source does not record it."""
    is_unknown: bool = False
    """It holds a weight matrix, but we cannot read how that is used."""
    is_dynamic: bool = False
    """The range of its quantized input is measured in each run, and was not calibrated."""

    @property
    def input_range(self) -> str:
        if not self.activation_bits:
            return ""
        return DYNAMIC if self.is_dynamic else STATIC

    @property
    def weight_bits(self) -> int:
        return self.weights.bits if self.weights else 0

    @property
    def is_float(self) -> bool:
        return self.weights is not None and not self.weights.bits and not self.is_unknown

    @property
    def is_quantized(self) -> bool:
        return bool(self.weight_bits or self.activation_bits)

    @property
    def text(self) -> str:
        weights = self.weights
        if not self.is_quantized:
            return FLOAT if self.is_float else UNKNOWN
        activations = f"A{self.activation_bits}" if self.activation_bits else ""
        if weights is None:
            return activations
        group = f" g{weights.group_size}" if weights.group_size else ""
        return FP8 + group if weights.is_fp8 else f"W{weights.bits}{activations}{group}"


UNKNOWN_STATUS = Status(Scheme(), is_unknown=True)
FLOAT_STATUS = Status(Scheme())
