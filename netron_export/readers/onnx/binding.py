"""How the bodies of ONNX's operators are tied to them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.readers import bodies
from netron_export.readers.onnx.checks import damaged

if TYPE_CHECKING:
    from onnx import NodeProto


def bind(proto: NodeProto, parameters: list[NodeDesc], results: list[NodeDesc]) -> None:
    """Tie a body's inputs and outputs to those of its node, by the rules of each operator."""
    settings = {attribute.name: attribute for attribute in proto.attribute}
    states, sliced, input_axes, output_axes = 0, 0, [], []
    if proto.op_type == "Loop" and len(parameters) > 1 and results:
        parameters[0].notes[notes.PURPOSE] = "current iteration"
        results[0].notes[notes.PURPOSE] = "execution condition"
        bodies.bind_back_edge(results[0], parameters[1])
        states, results = len(parameters) - 2, results[1:]
    elif proto.op_type == "Scan" and "num_scan_inputs" in settings:
        sliced = settings["num_scan_inputs"].i
        if not 0 <= sliced <= len(parameters):
            raise damaged(f"a Scan slices {sliced} inputs and its body has {len(parameters)}")
        states = len(parameters) - sliced
        if "scan_input_axes" in settings:
            input_axes = list(settings["scan_input_axes"].ints)
        if "scan_output_axes" in settings:
            output_axes = list(settings["scan_output_axes"].ints)
    first_sliced = len(parameters) - sliced
    for at, parameter in enumerate(parameters):
        if notes.PURPOSE not in parameter.notes:
            bodies.bind_input(parameter, at, _along(input_axes, at - first_sliced))
    for at, result in enumerate(results):
        is_joined = proto.op_type in ("Loop", "Scan")
        bodies.bind_output(result, at, _along(output_axes, at - states) if is_joined else None)
        if at < states:
            bodies.bind_back_edge(result, parameters[first_sliced - states + at])


def _along(axes: list[int], at: int) -> dict[str, int] | None:
    if at < 0:
        return None
    return {"axis": axes[at] if at < len(axes) else 0}
