"""What a runtime must be able to do with a float model and its quantized twin."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, TypeVar

from netron_export.errors import ExportError
from netron_export.graph.desc import Dim, GraphDesc

Array = Any
Value = Any
"""A tensor in a runtime's own terms."""
Model = Any
"""A model in a runtime's own terms."""
Key = TypeVar("Key", bound=Hashable)


class Side(IntEnum):
    ORIGINAL = 0
    QUANTIZED = 1


class Tensor(NamedTuple):
    node: int
    """The position of its node in one of ``Runtime.graphs``."""
    output: int = 0


class Input(NamedTuple):
    names: Sequence[str]
    """The first is the one to call it by."""
    dtype: Any
    shape: Sequence[Dim] | None


class Shortcut(NamedTuple):
    """A way in which a runtime, left to itself, computes something else than the model says."""

    words: str
    """They complete "The runtime ..."."""
    setting: str
    """What turns it off, if the user can."""
    in_kernels: bool = False
    """It is a fault of the processor's integer kernels."""


class Program(Protocol[Key]):
    def __call__(self, inputs: Mapping[str, Array]) -> dict[Key, Array]:
        """Run from a fresh state. The results may be overwritten by the next call."""


class Workbench(Protocol):
    """Scratch copies of both models, to be rewired. A node is a position in ``Runtime.graphs``."""

    def output(self, side: Side, tensor: Tensor) -> Value: ...

    def source(self, side: Side, node: int, port_id: str) -> Value:
        """Return what feeds an input now."""

    def feed(self, side: Side, node: int, port_id: str, value: Value) -> None: ...

    def new_input(self, name: str, side: Side, like: Tensor) -> Value:
        """Return a new input of the program."""

    def switch(self, name: str, on: Value, off: Value) -> Value:
        """Return one of two tensors, as the program's new boolean input of that name chooses."""

    def sum(self, first: Value, second: Value) -> Value: ...

    def scaled(self, value: Value, factors: Array, precision: str) -> Value: ...

    def cast(self, value: Value, precision: str) -> Value: ...

    def compile(self, side: Side | None, outputs: Mapping[Key, Value]) -> Program[Key]:
        """Return a program that takes no shortcut.

        It takes the inputs, and has the states, of that side's model; or with ``None`` only new inputs.
        """

    def finished(self) -> Model:
        """Return the quantized model as it is wired now, for the user to keep."""


class Runtime(Protocol):
    name: str
    graphs: tuple[GraphDesc, GraphDesc]
    inputs: tuple[list[Input], list[Input]]
    results: tuple[list[int], list[int]]
    """The nodes that are each model's outputs, in its own order."""
    producer: str
    """The program that says it wrote the quantized model."""
    shortcuts: Sequence[Shortcut]

    @property
    def advanced_options(self) -> str:
        """What the quantized model records of its quantizer's options beyond the graph's ``recipe``, or nothing."""

    @property
    def inner_quantizers(self) -> Mapping[int, Callable[[Array], Array]]:
        """By node of the quantized model: what it does to its first input, where the graph shows no quantizer."""

    def workbench(self) -> Workbench: ...

    def deployed(self, without: Collection[Shortcut] = ()) -> Program[int]:
        """Return the untouched quantized model with the runtime's defaults. It gives the outputs by their numbers."""


def does_not_run(reason: str) -> ExportError:
    return ExportError(f"the model does not run on a sample ({reason}). Check the samples' shapes.")
