"""The layers of torchao's ``quantize_``, whose weights are tensor subclasses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from netron_export.backends.rounding import fake_quantize_min_max
from netron_export.backends.torch.graphs import Held, Node
from netron_export.errors import ExportError, require
from netron_export.readers.torch.stated import is_subclass
from netron_export.samples.inputs import Array

torch = require("torch", "running a PyTorch model")
aten = torch.ops.aten

_STEPS = 255


def _join_layer(graph: Any, weight: Node, nodes: list[Node], held: Held) -> None:
    inside = set(nodes)
    outside = dict.fromkeys(source for node in nodes for source in node.all_input_nodes if source not in inside)
    data = [node for node in outside if isinstance(node.meta.get("val"), torch.Tensor) and node.op != "get_attr"]
    data = [node for node in data if "access_subclass" not in str(node.target)]
    biases = [node for node in outside if node.op == "get_attr" and not is_subclass(held[node.target])]
    kind = str(list(nodes[-1].meta["nn_module_stack"].values())[-1][1])
    if len(data) != 1 or not kind.endswith(("Linear", "Embedding")):
        raise ExportError(f"{weight.target} is quantized in a way that its export hides. Pass the nn.Module itself.")
    with graph.inserting_after(nodes[-1]):
        if kind.endswith("Linear"):
            layer = graph.call_function(aten.linear.default, (data[0], weight, *biases[:1]))
        else:
            layer = graph.call_function(aten.embedding.default, (weight, data[0]))
    layer.meta = dict(nodes[-1].meta)
    nodes[-1].replace_all_uses_with(layer)
    for node in reversed(nodes):
        if not node.users:
            graph.erase_node(node)


def join_subclass_layers(graph: Any, held: Held) -> None:
    """An export spells a layer of torchao's out as some twenty operations. Make it one again."""
    calls, weights, parts = defaultdict(list), {}, {}
    for node in graph.nodes:
        if node.op == "get_attr" and is_subclass(held[node.target]):
            parts[node] = node
        elif "access_subclass" in str(node.target) and node.args[0] in parts:
            parts[node] = parts[node.args[0]]
        elif node.op == "call_function" and (stack := node.meta.get("nn_module_stack")):
            call = list(stack)[-1]
            if isinstance(node.meta.get("val"), torch.Tensor | list | tuple):
                calls[call].append(node)
            for source in node.all_input_nodes:
                if source in parts and source.op != "get_attr":
                    weights[call] = parts[source]
    for call, weight in weights.items():
        _join_layer(graph, weight, calls[call], held)
    for node in reversed(parts):
        if not node.users:
            graph.erase_node(node)


def _weight_of(node: Node, held: Held) -> Any:
    for source in node.all_input_nodes:
        if source.op == "get_attr" and is_subclass(held[source.target]):
            return held[source.target]
    return None


def _embedding(weight: Any, indices: Any, *_for_training: object) -> Any:
    return torch.nn.functional.embedding(indices, weight)


def function_for(node: Node, held: Held) -> Any:
    """A subclass answers to the functions that modules call, and not to their operators."""
    functions = {aten.linear.default: torch.nn.functional.linear, aten.embedding.default: _embedding}
    return node.target if _weight_of(node, held) is None else functions.get(node.target, node.target)


def input_quantizer(node: Node, held: Held) -> Callable[[Array], Array] | None:
    """Return what a layer does to its input, if that is rounding it to eight bits within its own range."""
    weight = _weight_of(node, held)
    if node.target is not aten.linear.default or getattr(weight, "act_quant_scale", None) is not None:
        return None
    if getattr(weight, "activation_quantization", None):
        return partial(fake_quantize_min_max, axes=(-1,), steps=_STEPS, is_symmetric=False)
    settings = getattr(weight, "act_quant_kwargs", None)
    if settings is None or not hasattr(settings, "mapping_type"):
        return None
    if getattr(weight, "act_pre_scale", None) is not None:
        return None
    axes = None if type(settings.granularity).__name__ == "PerTensor" else (-1,)
    return partial(
        fake_quantize_min_max, axes=axes, steps=_STEPS, is_symmetric=settings.mapping_type.name != "ASYMMETRIC"
    )
