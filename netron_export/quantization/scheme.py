"""How a layer was quantized. Words such as ``W4 g64`` are made from it for people, and parsed only from files."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.graph.numbers import whole_number

FLOAT = "float"
ASSUMED_WIDTHS = "bit widths, which an NNCF graph does not record"

_FP8 = "FP8"
_WORDS = re.compile(
    r"(?:W(?P<weights>[0-9]{1,3})|(?P<fp8>FP8))(?:A(?P<input>[0-9]{1,3}))?(?: g(?P<group>[0-9]{1,20}))?"
)
_TRUTH = {"true": True, "false": False}


@dataclass(frozen=True, slots=True)
class Scheme:
    """How a layer's weights are stored. Without bits they are in float."""

    bits: int = 0
    stored_as: str = ""
    is_fp8: bool = False
    group_size: int = 0
    symmetric: bool | None = None


@dataclass(frozen=True, slots=True)
class Status:
    weights: Scheme
    activation_bits: int = 0
    assumed: bool = False
    """A width is taken for granted, since the source does not record it."""

    @property
    def is_float(self) -> bool:
        return not self.weights.bits

    @property
    def text(self) -> str:
        weights = self.weights
        if self.is_float:
            return FLOAT
        group = f" g{weights.group_size}" if weights.group_size else ""
        if weights.is_fp8:
            return _FP8 + group
        activations = f"A{self.activation_bits}" if self.activation_bits else ""
        return f"W{weights.bits}{activations}{group}"


@lru_cache(maxsize=1024)
def _notes_of(status: Status) -> dict[str, str]:
    found, weights = {notes.STATUS: status.text}, status.weights
    if status.is_float:
        return found
    found[notes.WEIGHT_TYPE] = weights.stored_as
    if weights.group_size:
        found[notes.GROUP_SIZE] = str(weights.group_size)
    if weights.symmetric is not None:
        found[notes.SYMMETRIC] = str(weights.symmetric).lower()
    if status.assumed:
        found[notes.ASSUMED] = ASSUMED_WIDTHS
    if weights.is_fp8 and status.activation_bits:
        found[notes.ACTIVATION_BITS] = str(status.activation_bits)
    return found


def set_status(node: NodeDesc, status: Status) -> None:
    """Give a node that the caller has just made its status, and the notes that say it to people."""
    others = {key: value for key, value in node.notes.items() if key not in notes.OF_STATUS}
    node.status, node.notes = status, {**_notes_of(status), **others}


def parsed_status(found: Mapping[str, str]) -> Status | None:
    """Read the status back from the notes in a file, or in a graph that a user hands in."""
    if notes.STATUS not in found:
        return None
    words = _WORDS.fullmatch(found[notes.STATUS])
    if words is None:
        return Status(Scheme())
    weights = Scheme(
        bits=8 if words["fp8"] else int(words["weights"]),
        stored_as=found.get(notes.WEIGHT_TYPE, ""),
        is_fp8=bool(words["fp8"]),
        group_size=whole_number(words["group"]),
        symmetric=_TRUTH.get(found.get(notes.SYMMETRIC, "")),
    )
    return Status(weights, whole_number(words["input"] or found.get(notes.ACTIVATION_BITS)), notes.ASSUMED in found)
