"""What every backend can do, and the abilities that it may have besides."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from netron_export.backends.network import Edge, Node, Tensor
from netron_export.errors import EditError, ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.samples.inputs import Array, Input, Sample

Value = Any
"""A tensor in a runtime's own terms."""
Model = Any
"""A model in a runtime's own terms."""
Program = Callable[[Mapping[str, Array]], Sequence[Array]]
"""Runs a model from a fresh state. Its results may be overwritten by the next call."""


class Optimization(NamedTuple):
    """A way in which a runtime, left to itself, computes something else than the model says."""

    words: str
    """They complete "The runtime ..."."""
    setting: str
    """What turns it off, if the user can."""
    in_kernels: bool = False
    """It is a fault of the processor's integer kernels."""
    input_group: int = 0
    """It rounds the inputs of compressed layers to 8 bits, with a scale for so many values."""


class Backend(Protocol):
    """One model, loaded in one runtime."""

    runtime: str
    model: Model
    optimizations: Sequence[Optimization]

    @property
    def inputs(self) -> Sequence[Input]: ...

    @property
    def outputs(self) -> Sequence[Sequence[str]]:
        """The names of each output, in the model's order. The first is the one to call it by."""

    @property
    def graph(self) -> GraphDesc:
        """The model's operations, unfolded. Its ``Result`` nodes are in the order of the outputs."""

    def compile(self, tensors: Sequence[Tensor] = (), disabled: Collection[Optimization] = ()) -> Program:
        """Return a program that gives these tensors of the graph; or without any, the untouched model's outputs."""

    def save(self, path: Path) -> None: ...


@runtime_checkable
class Alignable(Protocol):
    def align_with(self, candidate: Backend) -> None:
        """Take the form in which the candidate's quantizer got this model. It is called before ``graph`` is read."""


@runtime_checkable
class Respelled(Protocol):
    stored_graph: GraphDesc
    """The model as its file has it, where ``graph`` spells it otherwise. Layers have the same names in both."""


class Editor(Protocol):
    """Scratch copies of some models of one runtime, to be rewired. It makes one program or one model."""

    def value(self, tensor: Tensor) -> Value: ...

    def source(self, edge: Edge) -> Value:
        """Return what feeds an input now."""

    def feed(self, edge: Edge, value: Value) -> None: ...

    def new_input(self, name: str, like: Tensor) -> Value: ...

    def switch(self, name: str, on: Value, off: Value) -> Value:
        """Return one of two tensors, as the program's new boolean input of that name chooses."""

    def sum(self, first: Value, second: Value) -> Value: ...

    def scaled(self, value: Value, factors: Array, precision: str) -> Value: ...

    def cast(self, value: Value, precision: str) -> Value: ...

    def compile(self, values: Sequence[Value], *, is_whole: bool) -> Program:
        """Return a program without optimizations. If it is whole, it has the first model's inputs and states."""

    def finished(self) -> Model:
        """Return the first model as it is wired now, for the user to keep."""


@runtime_checkable
class Editable(Protocol):
    def editor(self, *others: Backend) -> Editor:
        """Return an editor for this model, which can take nodes from other models of the same runtime."""

    def input_quantizer(self, node: Node) -> Callable[[Array], Array] | None:
        """Return what a layer does to its first input, where the graph shows no quantizer."""


class Kernels(NamedTuple):
    graph: GraphDesc
    runtime: str
    device: str
    precision: str
    remark: str = ""


class Timer(Protocol):
    """A model that is loaded twice: as it is deployed, and with the kernels' counters."""

    source: GraphDesc

    def warm_up(self, sample: Sample) -> None: ...

    def run(self) -> float:
        """Run without counters, and return the seconds that it took."""

    def count(self, runs: int) -> None:
        """Run with counters, at most so often."""

    def kernels(self) -> Kernels: ...


@runtime_checkable
class Timed(Protocol):
    def timer(self, scratch_folder: Path) -> Timer: ...


def does_not_run(reason: str) -> ExportError:
    return ExportError(f"the model does not run on a sample ({reason}). Check the samples' shapes.")


def editor_of(backend: Backend, *others: Backend) -> Editor:
    if not isinstance(backend, Editable):
        raise EditError(f"a model in {backend.runtime} cannot be edited")
    if any(other.runtime != backend.runtime for other in others):
        raise EditError("layers cannot be moved between models of two kinds")
    return backend.editor(*others)


def tensor_reader(backend: Backend, tensors: Iterable[Tensor]) -> Callable[[Mapping[str, Array]], dict[Tensor, Array]]:
    """Return a function that runs a model without optimizations, and gives these tensors."""
    wanted = list(dict.fromkeys(tensors))
    if not wanted:
        return lambda _: {}
    program = backend.compile(wanted, backend.optimizations)
    return lambda sample: dict(zip(wanted, program(sample), strict=True))


def read_constants(backend: Backend, tensors: Sequence[Tensor]) -> list[Array]:
    """Return tensors that do not depend on the inputs, such as weights after their dequantizers."""
    if not tensors:
        return []
    editor = editor_of(backend)
    program = editor.compile([editor.value(tensor) for tensor in tensors], is_whole=False)
    return [array.copy() for array in program({})]
