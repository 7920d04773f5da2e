"""Opens each kind of PyTorch model, and exports one that has no graph yet."""

from __future__ import annotations

import copy
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from netron_export import readers
from netron_export.backends.torch.calls import Call, named_tensors
from netron_export.backends.torch.files import load_program
from netron_export.backends.torch.graphs import Held, copied_graph, example_size, refuse_training
from netron_export.errors import ExportError, first_line, require
from netron_export.readers.torch.stated import is_subclass

torch = require("torch", "running a PyTorch model")

_BEFORE_LOWERING = "Pass the model from convert_pt2e or quantize_, from before to_edge."
_PREFIX = "model."  # of all that is in a `_Flat`


@contextmanager
def quietly() -> Iterator[None]:
    """An export that fails prints its whole graph."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def is_exported(module: Any) -> bool:
    if not isinstance(module, torch.fx.GraphModule) or not hasattr(module, "_in_spec"):
        return False
    return any("val" in node.meta for node in module.graph.nodes)


def _loaded(path: Path) -> Any:
    readers.read(path)  # it names what is wrong with a file better than PyTorch does
    try:
        with quietly():
            import_module("torch.ao.quantization.fx._decomposed")  # these two register the quantizers' operators
            if find_spec("torchao"):
                import_module("torchao.quantization")
            return load_program(path)
    except ExportError as error:
        raise ExportError(f"{path}: {error}") from error
    except Exception as error:
        raise ExportError(f"{path}: PyTorch cannot load it ({first_line(error)}). Save it again.") from error


def _refuse_unready(module: Any) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        raise ExportError("the model is TorchScript. Pass the nn.Module that it was made from.")
    for name, inner in module.named_modules():
        if "activation_post_process" in name or type(inner).__name__.startswith("FakeQuantize"):
            raise ExportError("the model is prepared, but not converted. Pass what convert_pt2e returns.")
        if "_packed_params" in name:
            raise ExportError("the model is from torch.ao. Quantize with convert_pt2e or torchao's quantize_.")
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if tensor.device.type != "cpu":
            raise ExportError(f"the model has {name} on {tensor.device}. Move the model to the CPU.")


def _is_lowered(program: Any) -> bool:
    for node in program.graph.nodes:
        if type(node.target).__module__.startswith("executorch.") or "executorch" in str(node.target):
            return True
    return False


def own_copy(module: Any) -> Any:
    """It shares the parameters."""
    return copy.deepcopy(module, {id(parameter): parameter for parameter in module.parameters()})


def opened(source: Any) -> Any:
    """Return an exported module, or a copy of any other that is set to evaluate."""
    if isinstance(source, Path):
        source = _loaded(source)
    is_program = isinstance(source, torch.export.ExportedProgram)
    has_graph = is_program or isinstance(source, torch.fx.GraphModule)
    is_runnable = is_program or (isinstance(source, torch.nn.Module) and not hasattr(source, "backend_id"))
    if not is_runnable or (has_graph and _is_lowered(source)):
        raise ExportError(f"the model is lowered, and cannot be taken apart. {_BEFORE_LOWERING}")
    with quietly():
        module = source.module() if is_program else source
    _refuse_unready(module)
    if is_exported(module):
        refuse_training(module.graph)
        return module
    try:
        return own_copy(module).eval()
    except Exception as error:
        raise ExportError(f"the model cannot be copied ({first_line(error)}). Pass its export.") from error


class _Flat(torch.nn.Module):  # type: ignore[name-defined,misc]
    """Takes and gives only tensors, whatever the model's own arguments and results are."""

    def __init__(self, model: Any, call: Call) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, tensors: list[Any]) -> dict[str, Any]:
        args, kwargs = self.call.arguments(dict(zip(self.call.tensors, tensors, strict=True)))
        return named_tensors(self.model(*args, **kwargs))


def _with_plain_weights(module: Any) -> tuple[Any, Held]:
    """An export would spell a tensor subclass out. It needs only a weight's shape."""
    plain, subclasses = own_copy(module), {}
    for name, weight in module.named_parameters(remove_duplicate=False):
        if is_subclass(weight):
            subclasses[name] = weight
            owner, _, key = name.rpartition(".")
            stand_in = torch.nn.Parameter(torch.empty(weight.shape, dtype=weight.dtype), requires_grad=False)
            setattr(plain.get_submodule(owner), key, stand_in)
    return plain, subclasses


def _open_axes(like: Any) -> Any:
    """Those of a sample are all tried, and those of an exported twin are as there."""
    if not isinstance(like, torch.Tensor):
        return torch.export.Dim.AUTO
    is_sample = type(like) is torch.Tensor
    return {axis: torch.export.Dim.AUTO for axis, size in enumerate(like.shape) if is_sample or type(size) is not int}


def _export(flat: _Flat, example: list[Any]) -> Any:
    reason = ""
    for shapes in [[_open_axes(like) for like in flat.call.tensors.values()]], None:
        try:
            with quietly(), torch.no_grad():
                return torch.export.export(flat, (example,), dynamic_shapes=shapes, strict=False).module()
        except Exception as error:  # the user's own forward may raise anything
            reason = first_line(error)
    raise ExportError(
        f"torch.export cannot trace the model on a sample ({reason}). Check the samples, or pass its export."
    )


def traced(module: Any, call: Call, example: Mapping[str, Any]) -> tuple[Any, Held]:
    """Return a module's graph, and what that reads."""
    plain, subclasses = _with_plain_weights(module)
    exported = _export(_Flat(plain, call), [example[name] for name in call.tensors])
    graph, held = copied_graph(exported)
    for node in graph.nodes:
        stack = {}
        for key, (path, kind) in (node.meta.get("nn_module_stack") or {}).items():
            stack[key] = f"{path}.".removeprefix(_PREFIX).removesuffix("."), kind
        node.meta["nn_module_stack"] = stack
        if node.op == "get_attr":
            node.target = node.target.removeprefix(_PREFIX)
    held = {target.removeprefix(_PREFIX): value for target, value in held.items()}
    return graph, held | subclasses


def _bounded_axes(like: Any) -> dict[int, Any]:
    axes = {}
    for axis, size in enumerate(like.shape):
        if isinstance(size, torch.SymInt):
            bounds = size.node.shape_env.bound_sympy(size.node.expr)
            highest = int(bounds.upper) if bounds.upper.is_Integer else None
            axes[axis] = torch.export.Dim.AUTO(min=int(bounds.lower), max=highest)
    return axes


def program_bytes(module: Any, call: Call) -> bytes:
    """Export a module again for the sizes that it was exported for. No sample enters the file."""
    zeros, shapes = {}, torch.export.ShapesCollection()
    for name, like in call.tensors.items():
        if isinstance(like, torch.Tensor):
            zeros[name] = torch.zeros([example_size(size) for size in like.shape], dtype=like.dtype)
            shapes[zeros[name]] = _bounded_axes(like)
        else:
            zeros[name] = example_size(like)
    file = io.BytesIO()
    try:
        with quietly():
            torch.export.save(torch.export.export(module, *call.arguments(zeros), dynamic_shapes=shapes), file)
    except Exception as error:
        raise ExportError(f"the repaired model cannot be saved ({first_line(error)}). Take it in Python.") from error
    return file.getvalue()
