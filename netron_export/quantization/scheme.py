"""How a layer was quantized. Words such as ``W4 g64`` are made from it for people, and parsed only from files."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.graph.numbers import whole_number

FLOAT, UNKNOWN = "float", "unknown"
INT, CODEBOOK = "int", "codebook"
ASSUMED_WIDTHS = "bit widths, which an NNCF graph does not record"

_FP8 = "FP8"
_WORDS = re.compile(
    r"(?:W(?P<weights>[0-9]{1,3})|(?P<fp8>FP8))?(?:A(?P<input>[1-9][0-9]{0,2}))?(?: g(?P<group>[0-9]{1,20}))?"
)
_TRUTH = {"true": True, "false": False}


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
    levels: int = 0
    """Of a fake quantizer."""
    formula: str = ""
    """What the chain computes, where that is not the usual ``(q - z) * s``."""
    origin: str = ""
    """What told the scheme, where it was not a plain chain: a tensor subclass, a Clip, a packed operand."""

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
        return _FP8 + group if weights.is_fp8 else f"W{weights.bits}{activations}{group}"


UNKNOWN_STATUS = Status(Scheme(), is_unknown=True)


def has_weights(node: NodeDesc) -> bool:
    return node.status is not None and node.status.weights is not None


def _scheme_notes(weights: Scheme) -> dict[str, object]:
    return {
        notes.WEIGHT_TYPE: weights.stored_as,
        notes.NUMBER_FORMAT: weights.number_format != format_of(weights.stored_as) and weights.number_format,
        notes.GROUP_SIZE: weights.group_size,
        notes.SYMMETRIC: weights.symmetric is not None and str(weights.symmetric).lower(),
        notes.SCALE_TYPE: weights.scale_type,
        notes.PER_TENSOR: weights.per_tensor and "true",
        notes.LEVELS: weights.levels,
        notes.FORMULA: weights.formula,
        notes.ORIGIN: weights.origin,
    }


@lru_cache(maxsize=1024)
def _notes_of(status: Status) -> dict[str, str]:
    found: dict[str, object] = {notes.STATUS: status.text}
    if status.weights is not None:
        found |= _scheme_notes(status.weights)
        found[notes.ACTIVATION_BITS] = status.weights.is_fp8 and status.activation_bits
    found[notes.ASSUMED] = status.assumed and ASSUMED_WIDTHS
    return {key: str(value) for key, value in found.items() if value}


def set_status(node: NodeDesc, status: Status | None) -> None:
    """Give a node that the caller has just made its status, and the notes that say it to people."""
    others = {key: value for key, value in node.notes.items() if key not in notes.OF_STATUS}
    node.status, node.notes = status, others if status is None else {**_notes_of(status), **others}


def _parsed_scheme(words: re.Match[str], found: Mapping[str, str]) -> Scheme:
    stored_as = found.get(notes.WEIGHT_TYPE, "")
    number_format = found.get(notes.NUMBER_FORMAT) or format_of(stored_as)
    return Scheme(
        bits=8 if words["fp8"] else int(words["weights"]),
        stored_as=stored_as,
        number_format="f8" if words["fp8"] and not number_format.startswith("f8") else number_format,
        group_size=whole_number(words["group"]),
        symmetric=_TRUTH.get(found.get(notes.SYMMETRIC, "")),
        scale_type=found.get(notes.SCALE_TYPE, ""),
        per_tensor=notes.PER_TENSOR in found,
        levels=whole_number(found.get(notes.LEVELS)),
        formula=found.get(notes.FORMULA, ""),
        origin=found.get(notes.ORIGIN, ""),
    )


def parsed_status(found: Mapping[str, str]) -> Status | None:
    """Read the status back from the notes in a file, or in a graph that a user hands in."""
    if notes.STATUS not in found:
        return None
    if found[notes.STATUS] == FLOAT:
        return Status(Scheme(origin=found.get(notes.ORIGIN, "")))
    words = _WORDS.fullmatch(found[notes.STATUS])
    if words is None or not any(words.group("weights", "fp8", "input")):
        return UNKNOWN_STATUS
    weights = _parsed_scheme(words, found) if words["weights"] or words["fp8"] else None
    return Status(weights, whole_number(words["input"] or found.get(notes.ACTIVATION_BITS)), notes.ASSUMED in found)
