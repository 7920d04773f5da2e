"""A PyTorch model. It runs as it is, and is taken apart as an exported graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from netron_export import ops
from netron_export.backends import network
from netron_export.backends.base import Backend, Editor, Model, Optimization, Program, does_not_run
from netron_export.backends.torch import graphs, sources, subclasses
from netron_export.backends.torch.calls import Call, call_for, call_of_export, named_leaves, pytree, to_array
from netron_export.backends.torch.editor import TorchEditor, Trace
from netron_export.backends.torch.sources import is_exported
from netron_export.errors import ExportError, first_line, require
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.readers.torch import fx
from netron_export.samples import NO_SAMPLES, Data
from netron_export.samples.inputs import Array, Input, np
from netron_export.support import output

torch = require("torch", "running a PyTorch model")

_LARGEST_DEVIATION = 0.05  # between a module and its trace. Another kernel may tip a few roundings over.


def _deviates(expected: Array, actual: Array) -> bool:
    if expected.shape != actual.shape:
        return True
    expected, actual = (np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0) for array in (expected, actual))
    return bool(np.linalg.norm(expected - actual) > _LARGEST_DEVIATION * np.linalg.norm(expected))


def _with_nodes(module: Any) -> Any:
    """Return a module's result with a node for each tensor."""
    leaves = pytree.tree_leaves(module.graph.output_node().args[0])
    try:
        return pytree.tree_unflatten(leaves, module._out_spec)
    except (AttributeError, TypeError, ValueError):  # a class that takes only tensors
        return leaves


def _by_role(graph: GraphDesc) -> dict[tuple[str, str, str], list[NodeDesc]]:
    roles = defaultdict(list)
    for node in graph.nodes:
        if node.source.op == "call_function":
            is_size = isinstance(node.source.meta.get("val"), torch.SymInt)
            roles[graphs.module_of(node.source), node.node_type, str(is_size and node.attrs)].append(node)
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


class TorchBackend:
    runtime = "PyTorch"
    optimizations: Sequence[Optimization] = ()

    def __init__(self, source: Model | Path, data: Data | None) -> None:
        self.model, self._data = sources.opened(source), data
        self._candidate: TorchBackend | None = None
        self._reference: TorchBackend | None = None
        self._tried_shapes: set[tuple[tuple[int, ...], ...]] = set()

    def align_with(self, candidate: Backend) -> None:
        if isinstance(candidate, TorchBackend):
            self._candidate, candidate._reference = candidate, candidate._reference or self

    @property
    def data(self) -> Data:
        if self._data is None:
            raise ExportError(NO_SAMPLES)
        return self._data

    @cached_property
    def call(self) -> Call:
        """How the model is called. An export says so itself, for its twin too; otherwise a sample shows it."""
        twin = self._reference or self._candidate
        if is_exported(self.model):
            call, names = call_of_export(self.model), None
            # A module that has run already has named the samples' arrays.
            if self._reference and (is_exported(self._reference.model) or "call" in vars(self._reference)):
                names = self._reference.call.names
            is_renamed = names and set(names) != set(call.names) and len(names) == len(call.names)
            return call._replace(names=names) if names and is_renamed else call
        if twin and (is_exported(twin.model) or twin is self._reference):
            return twin.call
        return call_for(self.model, self.data)

    @property
    def inputs(self) -> list[Input]:
        """A module's own sizes are not known: it is asked about each sample."""
        inputs = self.call.inputs
        if is_exported(self.model) or self._is_called_as_export:
            return inputs
        return [one._replace(shape=[size if size == 1 else "?" for size in one.shape or ()]) for one in inputs]

    @property
    def _is_called_as_export(self) -> bool:
        return type(next(iter(self.call.tensors.values()))) is not torch.Tensor

    @cached_property
    def _example(self) -> dict[str, Any]:
        if self._is_called_as_export:
            return self.call.converted(self.data.example_for(self.call.inputs))
        return self.call.tensors

    def _results(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return self.call.run(self.model, tensors)
        except Exception as error:  # the user's own forward may raise anything
            raise does_not_run(first_line(error)) from error

    def _run(self, sample: Mapping[str, Array]) -> list[Array]:
        return list(map(to_array, self._results(self.call.converted(sample)).values()))

    @cached_property
    def outputs(self) -> list[list[str]]:
        if is_exported(self.model):
            return [[name] for name, leaf in named_leaves(_with_nodes(self.model)) if isinstance(leaf, torch.fx.Node)]
        return [[name] for name in self._results({name: one.clone() for name, one in self._example.items()})]

    @cached_property
    def _fx(self) -> tuple[Any, graphs.Held]:
        if not is_exported(self.model):
            return sources.traced(self.model, self.call, self._example)
        graph, held = graphs.copied_graph(self.model)
        subclasses.join_subclass_layers(graph, held)
        graphs.join_linear_layers(graph)
        return graph, held

    @cached_property
    def trace(self) -> Trace:
        graph, held = self._fx
        if self._candidate:
            graphs.fold_norms(graph, held, self._candidate._fx[0])
        graphs.show_writes(graph)
        graphs.drop_unused(graph)
        described = fx.read_module(torch.fx.GraphModule(held, graph), {})
        input_names = self.call.names if is_exported(self.model) else list(self.call.tensors)
        for kind, names in (ops.INPUT, input_names), (ops.OUTPUT, [names[0] for names in self.outputs]):
            for node, name in zip([node for node in described.nodes if node.node_type == kind], names, strict=False):
                node.name = name
        # A quantizer hears the names of the user's own export.
        if self._reference and is_exported(self._reference.model):
            _take_names(described, self._reference.graph)
        elif self._candidate and not (self._candidate._reference is self and is_exported(self.model)):
            _take_names(described, self._candidate.graph)
        return Trace(self.model, self.call, graph, held, input_names, described)

    @property
    def graph(self) -> GraphDesc:
        return self.trace.described

    @property
    def open_axes(self) -> dict[int, list[int]]:
        """The axes that may have any size in the graph, by the place of their tensor in ``call.as_tuple``."""
        inputs = zip(self.trace.input_names, self.trace.graph.find_nodes(op="placeholder"), strict=False)
        axes = {}
        for place, like in enumerate(self.call.as_tuple({name: node.meta.get("val") for name, node in inputs})):
            axes[place] = [axis for axis, size in enumerate(getattr(like, "shape", ())) if not str(size).isdigit()]
        return {place: some for place, some in axes.items() if some}

    def _check_trace(self, sample: Mapping[str, Array]) -> None:
        """Refuse a sample that takes another way through ``forward`` than the graph holds."""
        shapes = tuple(sample[name].shape for name in self.call.tensors)
        if shapes in self._tried_shapes or is_exported(self.model) or self._reference:
            return
        editor = TorchEditor({self: self.trace}, None)
        expected, actual = self._run(sample), editor.compile(editor.results, is_whole=True)(sample)
        if len(expected) != len(actual) or any(map(_deviates, expected, actual)):
            raise ExportError(
                f"the float model does not compute what its export does, on a sample of shape {list(shapes[0])}. "
                "Give samples of one shape, and a model that draws no random numbers."
            )
        self._tried_shapes.add(shapes)

    def compile(self, tensors: Sequence[network.Tensor] = (), disabled: Collection[Optimization] = ()) -> Program:
        if not tensors:
            return self._run
        editor = self.editor()
        return editor.compile(list(map(editor.value, tensors)), is_whole=True)

    def editor(self, *others: Backend) -> Editor:
        return TorchEditor(
            {one: one.trace for one in (self, *others) if isinstance(one, TorchBackend)}, self._check_trace
        )

    def input_quantizer(self, node: network.Node) -> Callable[[Array], Array] | None:
        return subclasses.input_quantizer(node.desc.source, self.trace.held)

    def save(self, path: Path) -> None:
        output.write(path, sources.program_bytes(self.model, self.call))
