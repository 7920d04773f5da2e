"""The layers of torchao's ``quantize_``, whose weights are tensor subclasses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

from netron_export.backends.rounding import fake_quantize_min_max
from netron_export.backends.torch.graphs import Held, Node, example_size, rows_of
from netron_export.errors import ExportError, require
from netron_export.readers.torch.stated import is_subclass
from netron_export.samples.inputs import Array

torch = require("torch", "running a PyTorch model")
aten = torch.ops.aten

_STEPS = 255
_PART = "parametrizations.weight.original"  # and a number: a subclass's plain tensor after `run_decompositions`
_ALIKE = 1e-4


def _hidden(name: str) -> ExportError:
    return ExportError(f"{name} is quantized in a way that its export hides. Pass the nn.Module itself.")


def _possible_weights(parts: list[Any], dtype: Any) -> Iterator[Any]:
    """Yield each subclass of torchao's that may have had these integers, scales and zero points."""
    ao = require("torchao.quantization", "running a model of torchao's")
    int8 = require("torchao.quantization.quantize_.workflows.int8.int8_tensor", "running a model of torchao's")
    if len(parts) not in (2, 3) or parts[0].dtype != torch.int8 or parts[0].ndim != 2:
        return
    numbers, scale, zero_point = parts[0], parts[1], parts[2] if len(parts) == 3 else None
    block = [size // count for size, count in zip(numbers.shape, (*scale.shape, 1, 1), strict=False)]
    bits = max(int(numbers.max()), -1 - int(numbers.min()), 0).bit_length() + 1
    if bits == 8:
        roundings = product((ao.PerRow(), ao.PerTensor()), (ao.MappingType.SYMMETRIC, ao.MappingType.ASYMMETRIC))
        for inputs in None, *(int8.QuantizeTensorToInt8Kwargs(granularity=g, mapping_type=m) for g, m in roundings):
            yield int8.Int8Tensor(numbers, scale, block, dtype, zero_point=zero_point, act_quant_kwargs=inputs)
    for inputs in (None, "int8_asym_per_token") if zero_point is not None else ():
        narrow = getattr(torch, f"int{bits}")
        yield ao.IntxUnpackedToInt8Tensor(numbers, scale, zero_point, narrow, tuple(block), dtype, inputs)


def _restored_weight(name: str, parts: list[Any], data: Node, nodes: list[Node], held: Held) -> Any:
    """Return the subclass that ``run_decompositions`` took apart: the one that computes what its layer's nodes do."""
    like, random = data.meta["val"], torch.Generator().manual_seed(0)
    shape = [example_size(size) for size in like.shape]
    if like.is_floating_point():
        probe = torch.randn(shape, generator=random).to(like.dtype)
    else:
        probe = torch.randint(len(parts[0]), shape, generator=random)
    values = {data: probe}

    def value_of(node: Node) -> Any:
        if node in values:
            return values[node]
        if node.op != "get_attr":
            return example_size(node.meta["val"])
        return torch.zeros_like(held[node.target]) if node.target.endswith("bias") else held[node.target]

    for node in nodes:
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), value_of)
        values[node] = node.target(*args, **kwargs)
    expected = values[nodes[-1]]
    apply = torch.nn.functional.linear if like.is_floating_point() else torch.nn.functional.embedding
    for weight in _possible_weights(parts, expected.dtype):
        with suppress(AssertionError, NotImplementedError, RuntimeError):  # it does not take such parts
            actual = apply(probe, weight)
            if actual.shape == expected.shape and (actual - expected).norm() <= _ALIKE * expected.norm():
                return weight
    raise _hidden(name)


def _join_layer(graph: Any, weight: Node, nodes: list[Node], held: Held) -> None:
    """``weight`` is the subclass, or the first of its parts."""
    kind = str(list(nodes[-1].meta["nn_module_stack"].values())[-1][1])
    # After a write in place, an export takes a view again in the first module that reads it.
    for view in [node for node in nodes if node.target is aten.view.default and kind.endswith("Linear")]:
        source = view.args[0]
        is_input = source not in nodes and source.op != "get_attr" and "access_subclass" not in str(source.target)
        if is_input and rows_of(source) != rows_of(view) == rows_of(nodes[-1]):
            nodes = [node for node in nodes if node is not view]
    inside = set(nodes)
    outside = dict.fromkeys(source for node in nodes for source in node.all_input_nodes if source not in inside)
    data = [node for node in outside if isinstance(node.meta.get("val"), torch.Tensor) and node.op != "get_attr"]
    data = [node for node in data if "access_subclass" not in str(node.target)]
    biases = [node for node in outside if node.op == "get_attr" and not is_subclass(held[node.target])]
    biases = [node for node in biases if _PART not in node.target]
    if len(data) != 1 or not kind.endswith(("Linear", "Embedding")):
        raise _hidden(weight.target)
    if _PART in weight.target:
        stem, name = weight.target.removesuffix("0"), weight.target.replace(f"{_PART}0", "weight")
        if name not in held:
            parts = [held[target].detach() for target in sorted(held) if target.startswith(stem)]
            held[name] = _restored_weight(name, parts, data[0], nodes, held)
        with graph.inserting_before(nodes[0]):
            weight = graph.create_node("get_attr", name)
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
    for node in graph.nodes:
        if node.target is torch.nn.functional.linear:  # it was quantized after its export
            node.target = aten.linear.default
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
                elif str(source.target).endswith(f"{_PART}0") and held[source.target].element_size() == 1:
                    weights[call] = source  # the parts of a weight norm are wider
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
