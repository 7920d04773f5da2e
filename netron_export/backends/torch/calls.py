"""How a PyTorch model is called: an exported one says so itself, and for any other a sample shows it."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from netron_export.errors import ExportError, first_line, require
from netron_export.graph.dtypes import dimension
from netron_export.readers.torch.stated import is_subclass
from netron_export.samples import Data
from netron_export.samples.files import Stored
from netron_export.samples.inputs import Array, Input

torch = require("torch", "running a PyTorch model")
np = require("numpy", "running a model")
pytree = require("torch.utils._pytree", "running a PyTorch model")

_LABELS = "label", "labels"


def to_array(value: Any) -> Array:
    """NumPy has neither bf16 nor f8."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if is_subclass(value):
        value = value.dequantize()
    if value.is_floating_point() and value.dtype not in (torch.float16, torch.float64):
        value = value.float()
    return value.detach().numpy()


def to_tensor(array: Array, like: Any) -> Any:
    """``like`` is a tensor or a size, as a graph records it."""
    if isinstance(like, torch.Tensor):
        return torch.from_numpy(np.array(array, order="C")).to(like.dtype)
    return array.item()


def named_leaves(value: Any) -> list[tuple[str, Any]]:
    """Flatten what a model returns."""
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    leaves = []
    for path, leaf in pytree.tree_flatten_with_path(value)[0]:
        words = [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", "")))) for key in path]
        is_named = any(not word.isdigit() for word in words)
        leaves.append((".".join(words) if is_named else "_".join(["output", *words]), leaf))
    return leaves


def named_tensors(value: Any) -> dict[str, Any]:
    return {name: leaf for name, leaf in named_leaves(value) if isinstance(leaf, torch.Tensor)}


class Call(NamedTuple):
    """The flat arguments of a model. Those that are no tensors are settings, and the same in each call."""

    names: list[str]
    values: list[Any]
    spec: Any

    @property
    def tensors(self) -> dict[str, Any]:
        named = zip(self.names, self.values, strict=True)
        return {name: value for name, value in named if isinstance(value, torch.Tensor | torch.SymInt)}

    def arguments(self, tensors: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        flat = [tensors.get(name, value) for name, value in zip(self.names, self.values, strict=True)]
        args, kwargs = pytree.tree_unflatten(flat, self.spec)
        return tuple(args), kwargs

    @property
    def keywords(self) -> list[str]:
        return list(self.arguments({})[1])

    def as_tuple(self, tensors: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return the positional arguments, and then the values of the keywords."""
        args, kwargs = self.arguments(tensors)
        return *args, *kwargs.values()

    def converted(self, sample: Mapping[str, Array]) -> dict[str, Any]:
        return {name: to_tensor(sample[name], like) for name, like in self.tensors.items()}

    def run(self, module: Any, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Its buffers and the random numbers stay as they were."""
        buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            return named_tensors(torch.func.functional_call(module, buffers, *self.arguments(tensors)))

    @property
    def inputs(self) -> list[Input]:
        inputs = []
        for name, like in self.tensors.items():
            dtype = to_array(torch.zeros((), dtype=getattr(like, "dtype", torch.int64))).dtype
            shape = [dimension(str(size)) for size in getattr(like, "shape", ())]
            # torch.fx calls an argument `input` `input_1`.
            inputs.append(Input([name, name.removesuffix("_1")], dtype, shape))
        return inputs


def call_of_export(module: Any) -> Call:
    inputs = module.graph.find_nodes(op="placeholder")
    return Call([node.name for node in inputs], [node.meta.get("val") for node in inputs], module._in_spec)


def _argument(value: Any) -> Any:
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return torch.from_numpy(np.array(value, order="C"))


def _call_with(named: Mapping[str, Any], by_keyword: bool) -> Call:
    values = [value if isinstance(value, Stored) else _argument(value) for value in named.values()]
    layout = ((), dict.fromkeys(named, 0)) if by_keyword else ((0,) * len(named), {})
    return Call(list(named), values, pytree.tree_structure(layout))


def _possible_calls(module: Any, item: Any) -> Iterator[Call]:
    """A sample may end with a label, which the model does not take."""
    parameters = inspect.signature(module.forward).parameters.values()
    names = [one.name for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    if hasattr(item, "keys"):
        offered = [key for key in item.keys() if key not in _LABELS]  # noqa: SIM118 - not always iterable
        known = [name for name in names if name in offered]
        if known or not names:
            yield _call_with({name: item[name] for name in known or offered}, by_keyword=True)
            return
        names, values = offered, [item[key] for key in offered]
    else:
        values = list(item) if isinstance(item, list | tuple) else [item]
        names += [f"input_{place}" for place in range(len(names), len(values))]
    for count in range(len(values), 0, -1):
        yield _call_with(dict(zip(names, values[:count], strict=False)), by_keyword=False)


def _first_of_several(call: Call) -> Iterator[Call]:
    """The first axis of whole arrays is the batch, or one more; or they are one sample, with or without its batch."""
    for index in slice(1), 0:
        values = [value[index] if getattr(value, "ndim", 0) else value for value in call.values]
        yield call._replace(values=list(map(_argument, values)))
    values = list(map(_argument, call.values))
    yield call._replace(values=values)
    yield call._replace(values=[value[None] if getattr(value, "ndim", 0) else value for value in values])


def call_for(module: Any, data: Data) -> Call:
    """Find out by trying."""
    reason = "it holds no array"
    with data.example() as (item, is_whole):
        try:
            for whole in _possible_calls(module, item):
                for call in _first_of_several(whole) if is_whole else [whole]:
                    try:
                        call.run(module, {name: value.clone() for name, value in call.tensors.items()})
                    except Exception as error:  # the user's own forward may raise anything
                        reason = first_line(error)
                    else:
                        return call
        except (TypeError, ValueError, IndexError) as error:
            reason = first_line(error)
    raise ExportError(f"the float model does not run on a sample ({reason}). Give samples that forward takes.")
