"""Makes ONNX Runtime's CPU, which widens f16, round and overflow as a GPU does."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import Any

from netron_export.errors import require

onnx = require("onnx", "running an ONNX model")

_NUMBERS = {
    "splitter": 2.0**13 + 1,  # Veltkamp's, which leaves 11 of the 24 bits
    "smallest_normal": 2.0**-14,
    "subnormal_step": 0.75,  # around it, f32 has the steps that f16 has around zero
    "overflows_from": 65_520.0,
    "infinity": math.inf,
}


def _rounding(source: str, target: str) -> list[Any]:
    """The CPU drops a cast to f16 and back, so the rounding is spelled out in arithmetic."""
    nodes: list[Any] = []

    def add(op_type: str, *inputs: str, **attributes: int) -> str:
        operands = [f"half/{name}" if name in _NUMBERS else name for name in inputs]
        nodes.append(onnx.helper.make_node(op_type, operands, [f"{source}/{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    wide = add("Cast", source, to=onnx.TensorProto.FLOAT)
    size, spread = add("Abs", wide), add("Mul", wide, "splitter")
    normal = add("Sub", spread, add("Sub", spread, wide))
    subnormal = add("Sub", add("Add", wide, "subnormal_step"), "subnormal_step")
    nearest = add("Where", add("Less", size, "smallest_normal"), subnormal, normal)
    rounded = add("Where", add("Less", size, "overflows_from"), nearest, add("Mul", wide, "infinity"))
    add("Cast", rounded, to=onnx.TensorProto.FLOAT16)
    nodes[-1].output[0] = target
    return nodes


def round_halves(graph: Any, halves: Container[str]) -> None:
    """Change the graph, so that each of these tensors is rounded."""
    added = []
    for node in graph.node:
        for at, name in enumerate(node.output):
            if name in halves and node.op_type != "Constant":
                node.output[at] = f"{name}/unrounded"
                added += _rounding(node.output[at], name)
    graph.node.extend(added)
    for name, number in _NUMBERS.items() if added else ():
        graph.initializer.append(onnx.helper.make_tensor(f"half/{name}", onnx.TensorProto.FLOAT, [], [number]))
