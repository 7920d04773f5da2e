"""Runs PyTorch models on the CPU, as exported graphs."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from netron_export import ops
from netron_export.errors import ExportError, first_line, require
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.readers.torch import fx
from netron_export.readers.torch.stated import is_subclass
from netron_export.running import torch_graphs, torch_repaired, torch_sources, torch_subclasses
from netron_export.running.base import Array, Input, Key, Model, Shortcut, Side, Tensor, does_not_run
from netron_export.running.samples import Data
from netron_export.running.torch_calls import Call, call_for, call_of_export, named_leaves, pytree, to_array
from netron_export.running.torch_graphs import NEW_VALUE, Held, Node
from netron_export.running.torch_sources import is_exported
from netron_export.running.torch_steps import Operand, Program, Step, same

torch = require("torch", "running a PyTorch model")
np = require("numpy", "running a model")

_WHICH = "first", "second"
_TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
_LARGEST_DEVIATION = 0.05  # between a module and its trace. Another kernel may tip a few roundings over.


@dataclass
class _Model:
    module: Any
    call: Call
    graph: Any
    held: Held
    output_names: list[str]
    tried_shapes: set[tuple[tuple[int, ...], ...]] = field(default_factory=set)

    @property
    def input_names(self) -> list[str]:
        """In step with the graph's inputs."""
        return self.call.names if is_exported(self.module) else list(self.call.tensors)

    def run(self, sample: Mapping[str, Array]) -> dict[int, Array]:
        try:
            results = self.call.run(self.module, self.call.converted(sample))
        except Exception as error:  # the user's own forward may raise anything
            raise does_not_run(first_line(error)) from error
        return dict(enumerate(map(to_array, results.values())))


def _is_list(node: Node) -> bool:
    return node is not None and isinstance(node.meta.get("val"), list | tuple)


def _step_of(node: Node, model: _Model, steps: Mapping[Node, Step], names: Mapping[Node, str]) -> Step:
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

    return Step(
        torch_subclasses.function_for(node, model.held), operands, torch.fx.map_arg((node.args, node.kwargs), marked)
    )


class _Workbench:
    def __init__(self, models: Models) -> None:
        self.models = models
        self.by_node: dict[Node, Step] = {}
        self.has_switches = False
        self.steps = [self._steps(side) for side in Side]

    def _steps(self, side: Side) -> list[Step]:
        """Return them in step with the described nodes."""
        model, results = self.models.models[side], []
        names = dict(zip(model.graph.find_nodes(op="placeholder"), model.input_names, strict=True))
        for node in model.graph.nodes:
            if node.op == "output":
                torch.fx.map_arg(node.args, lambda source: results.append(Step(same, [self.by_node[source]])))
            else:
                step = self.by_node[node] = _step_of(node, model, self.by_node, names)
                step.node, step.side = node, side
        nodes = self.models.graphs[side].nodes
        return [results.pop(0) if node.node_type == ops.OUTPUT else self.by_node[node.source] for node in nodes]

    def _results(self, side: Side) -> list[Step]:
        return [self.steps[side][at] for at in self.models.results[side]]

    def _place(self, side: Side, node: int, port_id: str) -> int:
        """A calibrated number has a port, but is no operand."""
        ports = self.models.graphs[side].nodes[node].inputs
        return [port.port_id for port in ports if port.constant is None].index(port_id)

    def output(self, side: Side, tensor: Tensor) -> Step:
        step = self.steps[side][tensor.node]
        return Step(operator.getitem, [step], ((Operand, tensor.output), {})) if _is_list(step.node) else step

    def source(self, side: Side, node: int, port_id: str) -> Step:
        return self.steps[side][node].operands[self._place(side, node, port_id)]

    def feed(self, side: Side, node: int, port_id: str, value: Step) -> None:
        self.steps[side][node].operands[self._place(side, node, port_id)] = value

    def new_input(self, name: str, side: Side, like: Tensor) -> Step:
        step = self.steps[side][like.node]
        value = step.node.meta.get("val") if step.value is None else step.value
        return Step(name=name, value=value[like.output] if _is_list(step.node) else value)

    def switch(self, name: str, on: Step, off: Step) -> Step:
        self.has_switches = True
        return Step(operands=[on, off], name=name)

    def sum(self, first: Step, second: Step) -> Step:
        return Step(torch.ops.aten.add.Tensor, [first, second])

    def scaled(self, value: Step, factors: Array, precision: str) -> Step:
        return Step(torch.ops.aten.mul.Tensor, [value, Step(value=torch.tensor(factors, dtype=_TYPES[precision]))])

    def cast(self, value: Step, precision: str) -> Step:
        return Step(torch.ops.aten.to.dtype, [value], ((Operand, _TYPES[precision]), {}))

    def compile(self, side: Side | None, outputs: Mapping[Key, Step]) -> Program[Key]:
        """A search runs samples that were checked already, and makes sure of its batches itself."""
        return Program(outputs, None if side is None or self.has_switches else self.models.check_shapes)

    def whole(self, side: Side) -> Program[int]:
        return Program(dict(enumerate(self._results(side))), None)

    def finished(self) -> Model:
        model, results = self.models.models[Side.QUANTIZED], self._results(Side.QUANTIZED)
        if not is_exported(model.module):
            by_name = []
            for graph, steps in zip(self.models.graphs, self.steps, strict=True):
                by_name.append({node.name: step for node, step in zip(graph.nodes, steps, strict=True)})
            twins = {step: by_name[1][name] for name, step in by_name[0].items() if name in by_name[1]}
            return torch_repaired.with_weights(model.module, results, twins)
        updates = {}
        for node in model.graph.find_nodes(op="get_attr"):
            if NEW_VALUE in node.meta:
                updates[self.by_node[node]] = self.by_node[node.meta[NEW_VALUE]]
        return torch_repaired.graph_module(model.module, model.call.names, results, updates)


def _deviates(expected: Array, actual: Array) -> bool:
    if expected.shape != actual.shape:
        return True
    expected, actual = (np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0) for array in (expected, actual))
    return bool(np.linalg.norm(expected - actual) > _LARGEST_DEVIATION * np.linalg.norm(expected))


@dataclass
class Models:
    models: Sequence[_Model]
    graphs: tuple[GraphDesc, GraphDesc]
    inputs: tuple[list[Input], list[Input]]
    results: tuple[list[int], list[int]]
    producer: str
    name: str = "PyTorch"
    shortcuts: Sequence[Shortcut] = ()
    advanced_options: str = ""

    @property
    def inner_quantizers(self) -> Mapping[int, Callable[[Array], Array]]:
        quantizers, held = {}, self.models[Side.QUANTIZED].held
        for at, node in enumerate(self.graphs[Side.QUANTIZED].nodes):
            if quantizer := torch_subclasses.input_quantizer(node.source, held):
                quantizers[at] = quantizer
        return quantizers

    def workbench(self) -> _Workbench:
        return _Workbench(self)

    def deployed(self, without: Collection[Shortcut] = ()) -> Any:
        return self.models[Side.QUANTIZED].run

    def check_shapes(self, sample: Mapping[str, Array]) -> None:
        """A graph holds one way through ``forward``, and a sample of another shape may take another."""
        for side, model in zip(Side, self.models, strict=True):
            shapes = tuple(sample[name].shape for name in model.call.tensors)
            if shapes in model.tried_shapes:
                continue
            expected = model.run(sample)  # an export checks the shapes itself
            if side is Side.ORIGINAL and not is_exported(model.module):
                actual = self.workbench().whole(side)(sample)
                if len(expected) != len(actual) or any(map(_deviates, expected.values(), actual.values())):
                    raise ExportError(
                        f"the first model does not compute what its export does, on a sample of shape "
                        f"{list(shapes[0])}. Give samples of one shape, and a model that draws no random numbers."
                    )
            model.tried_shapes.add(shapes)


def _of_export(module: Any, call: Call, which: str) -> _Model:
    graph, held = torch_graphs.copied_graph(module)
    torch_graphs.refuse_training(graph, which)
    torch_subclasses.join_subclass_layers(graph, held)
    names = [name for name, leaf in named_leaves(_with_nodes(module)) if isinstance(leaf, torch.fx.Node)]
    return _Model(module, call, graph, held, names)


def _with_nodes(module: Any) -> Any:
    """Return a module's result with a node for each tensor."""
    leaves = pytree.tree_leaves(module.graph.output_node().args[0])
    try:
        return pytree.tree_unflatten(leaves, module._out_spec)
    except (AttributeError, TypeError, ValueError):  # a class that takes only tensors
        return leaves


def _models(modules: Sequence[Any], data: Data) -> list[_Model]:
    calls = {side: call_of_export(module) for side, module in enumerate(modules) if is_exported(module)}
    if len(calls) == 2 and set(calls[0].names) != set(calls[1].names) and len(calls[0].names) == len(calls[1].names):
        calls[1] = calls[1]._replace(names=calls[0].names)
    call = next(iter(calls.values())) if calls else call_for(modules[Side.ORIGINAL], data)
    example = call.converted(data.example_for(call.inputs)) if len(calls) == 1 else call.tensors
    models = []
    for side, module in enumerate(modules):
        if side in calls:
            models.append(_of_export(module, calls[side], _WHICH[side]))
        else:
            models.append(_Model(module, call, *torch_sources.traced(module, call, example, _WHICH[side])))
    return models


def _described(model: _Model) -> GraphDesc:
    torch_graphs.show_writes(model.graph)
    torch_graphs.drop_unused(model.graph)
    graph = fx.read_module(torch.fx.GraphModule(model.held, model.graph), {})
    for kind, names in (ops.INPUT, model.input_names), (ops.OUTPUT, model.output_names):
        for node, name in zip([node for node in graph.nodes if node.node_type == kind], names, strict=False):
            node.name = name
    return graph


def _by_role(graph: GraphDesc) -> dict[tuple[str, str, str], list[NodeDesc]]:
    roles = defaultdict(list)
    for node in graph.nodes:
        if node.source.op == "call_function":
            is_size = isinstance(node.source.meta.get("val"), torch.SymInt)
            roles[torch_graphs.module_of(node.source), node.node_type, str(is_size and node.attrs)].append(node)
    return roles


def _take_names(graph: GraphDesc, giver: GraphDesc) -> None:
    """Names count a whole graph's operations, so two exports of one model may give one name to different ones."""
    given, taken = _by_role(giver), {node.name for node in giver.nodes}
    for role, nodes in _by_role(graph).items():
        for place, node in enumerate(nodes):
            if len(given.get(role, ())) == len(nodes):
                node.name = given[role][place].name
            while len(given.get(role, ())) != len(nodes) and node.name in taken:
                node.name += "_"


def _inputs(model: _Model) -> list[Input]:
    """A module's own sizes are not known: it is asked about each sample."""
    if is_exported(model.module) or type(next(iter(model.call.tensors.values()))) is not torch.Tensor:
        return model.call.inputs
    return [one._replace(shape=[size if size == 1 else "?" for size in one.shape or ()]) for one in model.call.inputs]


def load(original: Model | Path, quantized: Model | Path, data: Data) -> Models:
    if original is quantized:
        raise ExportError(
            "both models are the same object: quantize_ changes a model in place. Quantize a copy.deepcopy of it."
        )
    models = _models([*map(torch_sources.opened, (original, quantized), _WHICH)], data)
    plain, rounded = models
    torch_graphs.fold_norms(plain.graph, plain.held, rounded.graph)
    first, second = map(_described, models)
    # A quantizer hears the names of the user's own export.
    _take_names(*((second, first) if is_exported(plain.module) else (first, second)))
    results = ops.output_positions(first.nodes), ops.output_positions(second.nodes)
    producer = "torchao" if any(map(is_subclass, rounded.held.values())) else ""
    return Models(models, (first, second), (_inputs(plain), _inputs(rounded)), results, producer)
