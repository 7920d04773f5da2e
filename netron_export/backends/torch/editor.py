"""Rewires PyTorch's graphs as steps, which leaves the graphs themselves as they are."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from netron_export import ops
from netron_export.backends.base import Backend, Model, Program
from netron_export.backends.network import Edge, Tensor
from netron_export.backends.torch import repaired, subclasses
from netron_export.backends.torch.calls import Call
from netron_export.backends.torch.graphs import NEW_VALUE, Held, Node
from netron_export.backends.torch.sources import is_exported
from netron_export.backends.torch.steps import Interpreter, Operand, Step, same
from netron_export.errors import require
from netron_export.graph.desc import GraphDesc
from netron_export.samples.inputs import Array

torch = require("torch", "running a PyTorch model")

_TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}


class Trace(NamedTuple):
    """A module with its graph, both in ``torch.fx`` and described."""

    module: Any
    call: Call
    graph: Any
    held: Held
    input_names: list[str]
    """In step with the graph's inputs."""
    described: GraphDesc


def _is_list(node: Node) -> bool:
    return node is not None and isinstance(node.meta.get("val"), list | tuple)


def _step_of(node: Node, model: Trace, steps: Mapping[Node, Step], names: Mapping[Node, str]) -> Step:
    if node.op == "placeholder":
        return Step(name=names[node] if names[node] in model.call.tensors else "", value=node.meta.get("val"))
    if node.op == "get_attr":
        return Step(value=model.held[node.target])
    if node.target is operator.getitem and _is_list(node.args[0]):  # to a `GraphDesc`, it is fed just that item
        return Step(same, [Step(operator.getitem, [steps[node.args[0]]], ((Operand, node.args[1]), {}))])
    operands = []

    def marked(source: Node) -> object:
        if source.op == "get_attr" and isinstance(model.held[source.target], torch.fx.GraphModule):
            return model.held[source.target]
        operands.append(steps[source])
        return Operand

    function = model.held[node.target] if node.op == "call_module" else subclasses.function_for(node, model.held)
    return Step(function, operands, torch.fx.map_arg((node.args, node.kwargs), marked))


class TorchEditor:
    def __init__(self, traces: Mapping[Backend, Trace], check: Callable[[Mapping[str, Array]], None] | None) -> None:
        """``check`` refuses a sample for which the first model's graph does not hold."""
        self.traces, self.check, self.first = traces, check, next(iter(traces))
        self.by_node: dict[Node, Step] = {}
        self.steps = {backend: self._steps(trace, backend is self.first) for backend, trace in traces.items()}
        self.results = [self.steps[self.first][at] for at in ops.output_positions(traces[self.first].described.nodes)]

    def _steps(self, trace: Trace, is_own: bool) -> list[Step]:
        """Return a model's steps, in the order of its described nodes."""
        names, results = dict(zip(trace.graph.find_nodes(op="placeholder"), trace.input_names, strict=True)), []
        for node in trace.graph.nodes:
            if node.op == "output":
                torch.fx.map_arg(node.args, lambda source: results.append(Step(same, [self.by_node[source]])))
            else:
                step = self.by_node[node] = _step_of(node, trace, self.by_node, names)
                step.node, step.is_own = node, is_own
        nodes = trace.described.nodes
        return [results.pop(0) if node.node_type == ops.OUTPUT else self.by_node[node.source] for node in nodes]

    def _operand(self, edge: Edge) -> tuple[list[Step], int]:
        """Return a list of operands, and the edge's place in it. A calibrated number has a port, but is no operand."""
        ports = [port.port_id for port in edge.reader.desc.inputs if port.constant is None]
        return self.steps[edge.reader.backend][edge.reader.position].operands, ports.index(edge.port_id)

    def value(self, tensor: Tensor) -> Step:
        step = self.steps[tensor.producer.backend][tensor.producer.position]
        return Step(operator.getitem, [step], ((Operand, tensor.output), {})) if _is_list(step.node) else step

    def source(self, edge: Edge) -> Step:
        operands, place = self._operand(edge)
        return operands[place]

    def feed(self, edge: Edge, value: Step) -> None:
        operands, place = self._operand(edge)
        operands[place] = value

    def new_input(self, name: str, like: Tensor) -> Step:
        step = self.steps[like.producer.backend][like.producer.position]
        value = step.node.meta.get("val") if step.value is None else step.value
        return Step(name=name, value=value[like.output] if _is_list(step.node) else value)

    def switch(self, name: str, on: Step, off: Step) -> Step:
        self.check = None  # a search runs samples that were checked already, and makes sure of its batches itself
        return Step(operands=[on, off], name=name)

    def sum(self, first: Step, second: Step) -> Step:
        return Step(torch.ops.aten.add.Tensor, [first, second])

    def scaled(self, value: Step, factors: Array, precision: str) -> Step:
        return Step(torch.ops.aten.mul.Tensor, [value, Step(value=torch.tensor(factors, dtype=_TYPES[precision]))])

    def cast(self, value: Step, precision: str) -> Step:
        return Step(torch.ops.aten.to.dtype, [value], ((Operand, _TYPES[precision]), {}))

    def compile(self, values: Sequence[Step], *, is_whole: bool) -> Program:
        return Interpreter(values, self.check if is_whole else None)

    def finished(self) -> Model:
        trace = self.traces[self.first]
        if not is_exported(trace.module):
            own = {node.name: step for node, step in zip(trace.described.nodes, self.steps[self.first], strict=True)}
            twins = {}
            for backend in list(self.traces)[1:]:
                for node, step in zip(self.traces[backend].described.nodes, self.steps[backend], strict=True):
                    if node.name in own:
                        twins[step] = own[node.name]
            return repaired.with_weights(trace.module, self.results, twins)
        updates = {}
        for node in trace.graph.find_nodes(op="get_attr"):
            if NEW_VALUE in node.meta:
                updates[self.by_node[node]] = self.by_node[node.meta[NEW_VALUE]]
        return repaired.graph_module(trace.module, trace.call.names, self.results, updates)
