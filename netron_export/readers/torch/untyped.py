"""Types that a torch.fx graph does not record, as of the calls that ``convert_pt2e`` inserts.

Each such call is made on meta tensors, which have a type and no values.
"""

from __future__ import annotations

import operator
from typing import Any

from netron_export.errors import require

torch = require("torch", "reading a PyTorch model")


def _stand_in(value: Any) -> Any:
    if type(value).__name__ not in ("Tensor", "Parameter", "FakeTensor") or value.is_quantized:
        return None
    if not all(isinstance(dim, int) for dim in value.shape):
        return None
    return torch.empty(value.shape, dtype=value.dtype, device="meta")


def _function(node: Any) -> Any:
    """Return what a node calls, if that is PyTorch's own. The user's functions may do anything."""
    if node.op == "call_method":
        return getattr(torch.Tensor, node.target, None)
    if node.op != "call_function":
        return None
    if node.target is getattr or isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return node.target
    return node.target if getattr(node.target, "__module__", "") in ("torch", "_operator") else None


def _result(node: Any, known: dict[Any, Any]) -> Any:
    function, operands = _function(node), node.all_input_nodes
    if function is None or not operands or any(known[operand] is None for operand in operands):
        return None
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), known.get)
    try:
        return function(*args, **kwargs)
    except Exception:  # an operator that needs values may raise anything, and its type stays unknown
        return None


def missing_values(module: Any) -> dict[Any, Any]:
    """Return a meta value for each node without a recorded one, or ``None`` where none follows."""
    nodes = module.graph.nodes
    if all("val" in node.meta for node in nodes if node.op in ("call_function", "call_method")):
        return {}
    known: dict[Any, Any] = {}
    for node in nodes:
        if node.op == "get_attr":
            known[node] = _stand_in(operator.attrgetter(node.target)(module))
        elif "val" in node.meta:
            known[node] = _stand_in(node.meta["val"])
        else:
            known[node] = _result(node, known)
    return {node: value for node, value in known.items() if "val" not in node.meta}
