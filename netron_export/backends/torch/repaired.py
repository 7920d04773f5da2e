"""Makes a module for the user out of rewired steps."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from netron_export.backends.torch.graphs import HOLDING, Node, after
from netron_export.backends.torch.steps import Step, in_order, same
from netron_export.errors import require
from netron_export.readers.torch.stated import is_subclass

torch = require("torch", "running a PyTorch model")
aten = torch.ops.aten


def with_weights(module: Any, results: Sequence[Step], twins: Mapping[Step, Step]) -> Any:
    """Copy a module of torchao's. ``twins`` has the quantized layer for each of the other model."""
    repaired = copy.deepcopy(module)
    for step in in_order(results):
        for given, own in zip(step.operands, twins[step].operands, strict=False) if step in twins else ():
            is_weight = own.node is not None and own.node.op == "get_attr"
            if is_weight and given.target is None and (is_subclass(own.value) or is_subclass(given.value)):
                owner, _, key = own.node.target.rpartition(".")
                weight = torch.nn.Parameter(given.value.detach().clone(), requires_grad=False)
                setattr(repaired.get_submodule(owner), key, weight)
    return repaired


def _not_in_place(step: Step) -> Any:
    """Return the operator that gives the same without writing, if there is one."""
    name = step.target._schema.name.partition("::")[2].removesuffix("_")
    types = {getattr(node.meta.get("val"), "dtype", None) for node in step.node.all_input_nodes}
    return getattr(getattr(aten, name, None), step.target._overloadname, None) if len(types) == 1 else None


def _add_call(graph: Any, step: Step, operands: list[Node]) -> Node:
    """A float layer now reads tensors that others read too, so none may be overwritten."""
    target = step.target
    if step.would_overwrite and (target := _not_in_place(step)) is None:
        target, operands[0] = step.target, graph.call_function(aten.clone.default, (operands[0],))
    node = graph.create_node("call_function", target, *step.filled(operands), name=step.node and step.node.name)
    for key in "val", "nn_module_stack", "source_fn_stack", "torch_fn", "custom":
        if step.node and key in step.node.meta:
            node.meta[key] = step.node.meta[key]
    return node


def _hold(step: Step, value: Any, held: dict[str, Any], taken: set[str]) -> str:
    """Copy a step's tensor or module into ``held``, and return its name there."""
    target = step.node.target if step.node else f"factors_{len(held)}"
    while not step.is_own and target in taken:
        target += "_taken"
    if target not in held:
        held[target] = copy.deepcopy(value)
    return target


def graph_module(module: Any, names: Sequence[str], results: Sequence[Step], updates: Mapping[Step, Step]) -> Any:
    """Return a module that is called as the exported ``module`` is. ``updates`` has the new values of buffers."""
    graph, inputs, held = torch.fx.Graph(), {}, dict[str, Any]()
    for name, placeholder in zip(names, module.graph.find_nodes(op="placeholder"), strict=True):
        inputs[name] = graph.node_copy(placeholder)
    order, nodes = in_order([*results, *updates, *updates.values()]), dict[Step, Node]()
    taken = {step.node.target for step in order if step.is_own and step.node.op in HOLDING}
    for step in order:
        if step.name:
            nodes[step] = inputs[step.name]
        elif step.target is None:
            nodes[step] = graph.create_node("get_attr", _hold(step, step.value, held, taken))
        elif isinstance(step.target, torch.nn.Module):
            target, operands = _hold(step, step.target, held, taken), [nodes[one] for one in step.operands]
            nodes[step] = graph.create_node("call_module", target, *step.filled(operands))
        elif step.target in (same, after):
            nodes[step] = nodes[step.operands[0]]
        else:
            nodes[step] = _add_call(graph, step, [nodes[operand] for operand in step.operands])
    for buffer, value in updates.items():
        graph.call_function(aten.copy_.default, (nodes[buffer], nodes[value]))
    waiting = iter(results)
    graph.output(torch.fx.map_arg(module.graph.output_node().args[0], lambda _: nodes[next(waiting)]))
    graph.set_codegen(copy.copy(module.graph._codegen))
    return torch.fx.GraphModule(held, graph).eval()
