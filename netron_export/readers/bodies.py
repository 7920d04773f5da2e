"""Notes that tie a body's inputs and outputs to the node that runs it."""

from __future__ import annotations

from collections.abc import Mapping

from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc

SLICING_KEYS = ("axis", "start", "end", "stride", "part_size")


def _append(node: NodeDesc, key: str, text: str, separator: str) -> None:
    node.notes[key] = node.notes[key] + separator + text if key in node.notes else text


def _slicing(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{key} {settings[key]}" for key in SLICING_KEYS if key in settings)


def bind_input(parameter: NodeDesc, operand: int, slicing: Mapping[str, object] | None = None) -> None:
    parameter.notes[notes.OUTER_INPUT] = str(operand)
    if slicing and "axis" in slicing:
        parameter.notes[notes.SLICING] = f"sliced along {_slicing(slicing)}"


def bind_output(result: NodeDesc, position: int, slicing: Mapping[str, object] | None = None) -> None:
    _append(result, notes.OUTER_OUTPUT, str(position), ",")
    if slicing and "axis" in slicing:
        _append(result, notes.SLICING, f"output {position} joined along {_slicing(slicing)}", "; ")


def bind_back_edge(result: NodeDesc, parameter: NodeDesc) -> None:
    _append(result, notes.BACK_EDGE_TO, parameter.name, ", ")
    parameter.notes[notes.BACK_EDGE_FROM] = result.name
