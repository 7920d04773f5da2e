"""PyTorch and ExecuTorch objects: finds the graph in each, and traces a module that has none."""

from __future__ import annotations

import copy
import functools
from importlib.util import find_spec
from typing import Any

from netron_export import ops
from netron_export.errors import ExportError, first_line, require
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc
from netron_export.graph.file_format import BY_OPERATION, DELEGATION, WHOLE
from netron_export.graph.topology import Topology
from netron_export.readers.builder import TensorType, functions_graph
from netron_export.readers.nncf import graph as nncf
from netron_export.readers.torch import fx, stated
from netron_export.readers.torch.store import Held, with_store
from netron_export.readers.torch.subclasses import restate

torch = require("torch", "reading a PyTorch model")


def _scratch_copy(module: Any) -> Any:
    """Return a module that may be run and hooked. It shares the parameters, but not the running statistics."""
    return copy.deepcopy(module, {id(parameter): parameter for parameter in module.parameters()})


def _split(example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if hasattr(example, "keys"):  # a dict, or what a tokenizer returns
        return (), dict(example)
    if isinstance(example, tuple):
        return example, {}
    return (example,), {}


def _types_from_a_run(module: Any, example: Any) -> dict[str, list[TensorType]]:
    types = {}
    args, kwargs = _split(example)
    interpreter = torch.fx.Interpreter(_scratch_copy(module))
    run_node = interpreter.run_node

    def record(node: Any) -> Any:
        value = run_node(node)
        types[node.name] = fx.output_types(value)
        return value

    interpreter.run_node = record
    names = [node.target for node in module.graph.nodes if node.op == "placeholder"]
    interpreter.run(*args, *[kwargs[name] for name in names if name in kwargs], enable_io_processing=False)
    return types


def _state_subclasses(topology: Topology, module: Any) -> None:
    """The tracer takes a tensor subclass for the float tensor that it stands for."""
    held = {**dict(module.named_buffers()), **dict(module.named_parameters())}
    for at, node in enumerate(topology.nodes):
        if node.node_type == ops.CONST and stated.is_subclass(held.get(node.name)):
            restate(topology, at, stated.tensor_port(node.name, held[node.name]))


def _trace_with_nncf(module: Any, example: Any) -> GraphDesc:
    """NNCF's tracer gives the names that ``IgnoredScope`` wants, and is the only one that its quantizers allow."""
    wrapper = require("nncf.torch.function_hook.wrapper", "reading an NNCF model")
    builder = require("nncf.torch.function_hook.nncf_graph.nncf_graph_builder", "reading an NNCF model")
    scratch = _scratch_copy(module)
    has_hooks = wrapper.is_wrapped(scratch)
    forward = scratch.forward.orig_forward if has_hooks else scratch.forward
    returned: list[Any] = []

    # NNCF sees no outputs in a dict, and only FLOAT or INTEGER in those that it sees.
    @functools.wraps(forward)
    def flattened(*args: Any, **kwargs: Any) -> Any:
        leaves = torch.utils._pytree.tree_leaves(forward(*args, **kwargs))
        returned.extend(leaf for leaf in leaves if isinstance(leaf, torch.Tensor))
        return returned[0] if len(returned) == 1 else tuple(returned)

    scratch.forward = flattened
    if has_hooks:
        scratch.forward = wrapper.ForwardWithHooks(scratch)
    else:
        # NNCF 2 traces only a wrapped module. Its empty hooks must not be a child, which a Sequential would call.
        wrapper.wrap_model(scratch)
        vars(scratch)[wrapper.ATR_HOOK_STORAGE] = scratch._modules.pop(wrapper.ATR_HOOK_STORAGE)
    args, kwargs = _split(example)
    graph = nncf.read(builder.build_nncf_graph(scratch, kwargs or args))
    topology = Topology(graph)
    _state_subclasses(topology, module)
    results = ops.output_positions(graph.nodes)
    for at, tensor in zip(results, returned, strict=False):
        for edge in topology.incoming[at]:
            precision = fx.output_types(tensor)[0].precision
            topology.tensor(edge).precision = precision
            graph.nodes[at].inputs[0].precision = precision
    for node in graph.nodes:
        del node.attrs["metatype"]
    return with_store(graph, Held({**dict(module.named_buffers()), **dict(module.named_parameters())}))


def _read_module(module: Any, example: Any) -> GraphDesc:
    if isinstance(module, torch.jit.ScriptModule):
        raise ExportError("a TorchScript module cannot be read. Pass the nn.Module that it was made from.")
    is_graph = isinstance(module, torch.fx.GraphModule)
    if example is None:
        if is_graph:
            return fx.read_module(module, {})
        raise ExportError("an nn.Module has no graph until it runs. Pass example_input=, as you would call it.")
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            if is_graph:
                return fx.read_module(module, _types_from_a_run(module, example))
            if find_spec("nncf"):
                return _trace_with_nncf(module, example)
            return fx.read_program(torch.export.export(_scratch_copy(module), *_split(example), strict=False))
    except ExportError:
        raise
    except Exception as error:  # the user's own forward may raise anything
        raise ExportError(
            f"the module did not run on example_input ({first_line(error)}). Pass what forward takes."
        ) from error


def _lowered(graph: GraphDesc, how: str) -> GraphDesc:
    graph.view[DELEGATION] = how
    return graph


def read(source: Any, example_input: Any) -> GraphDesc:
    if hasattr(source, "tagged_exported_program"):  # a partitioner's result
        graph = fx.read_program(source.tagged_exported_program)
        for node in graph.nodes:
            if spec := source.partition_tags.get(node.notes.get(notes.PARTITION)):
                node.notes[notes.BACKEND] = spec.backend_id
        return _lowered(graph, BY_OPERATION)
    if hasattr(source, "methods") and hasattr(source, "exported_program"):  # an edge or lowered program
        methods = {name: fx.read_program(source.exported_program(name)) for name in sorted(source.methods)}
        return _lowered(functions_graph(methods), BY_OPERATION)
    if hasattr(source, "backend_id") and hasattr(source, "original_module"):  # a lowered module
        return _lowered(fx.read_program(source.original_module), WHOLE)
    if isinstance(source, torch.export.ExportedProgram):
        return fx.read_program(source)
    if isinstance(source, torch.nn.Module):
        return _read_module(source, example_input)
    raise ExportError(f"cannot read a {type(source).__name__}. Pass its ExportedProgram.")
