"""A node's status in its notes, which is how files and people get it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.graph.numbers import whole_number
from netron_export.graph.scheme import DYNAMIC, FLOAT, Scheme, Status, format_of

ASSUMED_WIDTHS = "bit widths, which an NNCF graph does not record"

_WORDS = re.compile(
    r"(?:W(?P<weights>[0-9]{1,3})|(?P<fp8>FP8))?(?:A(?P<input>[1-9][0-9]{0,2}))?(?: g(?P<group>[0-9]{1,20}))?"
)
_TRUTH = {"true": True, "false": False}


def _scheme_notes(weights: Scheme) -> dict[str, object]:
    return {
        notes.TENSOR_TYPE: weights.tensor_type,
        notes.WEIGHT_TYPE: weights.stored_as,
        notes.NUMBER_FORMAT: weights.number_format != format_of(weights.stored_as) and weights.number_format,
        notes.GROUP_SIZE: weights.group_size,
        notes.SYMMETRIC: weights.symmetric is not None and str(weights.symmetric).lower(),
        notes.SCALE_TYPE: weights.scale_type,
        notes.PER_TENSOR: weights.per_tensor and "true",
        notes.SCALE_AXES: weights.scale_axes,
        notes.ZERO_POINT_AXES: weights.zero_point_axes,
        notes.LEVELS: weights.levels,
        notes.FORMULA: weights.formula,
        notes.ORIGIN: weights.origin,
    }


@lru_cache(maxsize=1024)
def _notes_of(status: Status) -> dict[str, str]:
    facts: dict[str, object] = {notes.STATUS: status.text}
    if status.weights is not None:
        facts |= _scheme_notes(status.weights)
        facts[notes.ACTIVATION_BITS] = status.weights.is_fp8 and status.activation_bits
    facts[notes.INPUT_RANGE] = status.is_dynamic and DYNAMIC
    facts[notes.ASSUMED] = status.assumed and ASSUMED_WIDTHS
    return {key: str(value) for key, value in facts.items() if value}


def set_status(node: NodeDesc, status: Status | None) -> None:
    """Give a node that the caller has just made its status, and the notes that say it to people."""
    others = {key: value for key, value in node.notes.items() if key not in notes.OF_STATUS}
    node.status, node.notes = status, others if status is None else {**_notes_of(status), **others}


def _parsed_scheme(words: re.Match[str], written: Mapping[str, str]) -> Scheme:
    stored_as = written.get(notes.WEIGHT_TYPE, "")
    number_format = written.get(notes.NUMBER_FORMAT) or format_of(stored_as)
    return Scheme(
        bits=8 if words["fp8"] else int(words["weights"]),
        stored_as=stored_as,
        number_format="f8" if words["fp8"] and not number_format.startswith("f8") else number_format,
        group_size=whole_number(words["group"]),
        symmetric=_TRUTH.get(written.get(notes.SYMMETRIC, "")),
        scale_type=written.get(notes.SCALE_TYPE, ""),
        per_tensor=notes.PER_TENSOR in written,
        scale_axes=written.get(notes.SCALE_AXES, ""),
        zero_point_axes=written.get(notes.ZERO_POINT_AXES, ""),
        levels=whole_number(written.get(notes.LEVELS)),
        formula=written.get(notes.FORMULA, ""),
        origin=written.get(notes.ORIGIN, ""),
        tensor_type=written.get(notes.TENSOR_TYPE, ""),
    )


def parsed_status(written: Mapping[str, str]) -> Status | None:
    """Read the status back from the notes in a file, or in a graph that a user hands in."""
    if notes.STATUS not in written:
        return None
    if written[notes.STATUS] == FLOAT:
        return Status(Scheme(origin=written.get(notes.ORIGIN, "")))
    words = _WORDS.fullmatch(written[notes.STATUS])
    if words is None or not any(words.group("weights", "fp8", "input")):
        return Status(Scheme(origin=written.get(notes.ORIGIN, "")), is_unknown=True)
    weights = _parsed_scheme(words, written) if words["weights"] or words["fp8"] else None
    input_bits = whole_number(words["input"] or written.get(notes.ACTIVATION_BITS))
    return Status(weights, input_bits, notes.ASSUMED in written, is_dynamic=written.get(notes.INPUT_RANGE) == DYNAMIC)
