"""What a runtime must be able to do with a float model and its quantized twin."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

from netron_export.graph.desc import Dim, GraphDesc, NodeDesc

Array = Any
Value = Any
"""A tensor in a runtime's own terms."""


class Side(IntEnum):
    ORIGINAL = 0
    QUANTIZED = 1


class Input(NamedTuple):
    names: Sequence[str]
    """The first is the one to call it by."""
    dtype: Any
    shape: Sequence[Dim] | None


class Program(Protocol):
    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        """Run from a fresh state. The results may be overwritten by the next call."""


class Workbench(Protocol):
    """Scratch copies of both models, to be rewired. Nodes are those of ``Runtime.graphs``."""

    def output(self, side: Side, node: NodeDesc, position: int = 0) -> Value: ...

    def source(self, side: Side, node: NodeDesc, port_id: str) -> Value:
        """Return what feeds an input now."""

    def feed(self, side: Side, node: NodeDesc, port_id: str, value: Value) -> None: ...

    def new_input(self, name: str, side: Side, node: NodeDesc, position: int) -> Value:
        """Return a new input of the program, with the type of this node's output."""

    def switch(self, name: str, on: Value, off: Value) -> Value:
        """Return one of two tensors, as the program's new boolean input of that name chooses."""

    def scaled(self, value: Value, factors: Array) -> Value: ...

    def compile(self, side: Side | None, outputs: Sequence[Value]) -> Program:
        """The program takes the inputs, and has the states, of that side's model; or with ``None`` only new inputs."""


class Runtime(Protocol):
    graphs: tuple[GraphDesc, GraphDesc]
    inputs: tuple[list[Input], list[Input]]
    shares_quantizers: bool
    """Whether a tensor stays quantized until all the layers at both its ends are left in float."""
    is_from_onnx_runtime: bool
    """Whether its own quantizer made the model, and not NNCF."""

    def workbench(self) -> Workbench: ...

    @property
    def uses_integer_kernels(self) -> bool:
        """Whether a workbench's programs do. Which ones they get then depends on the tensors that are read."""

    def emulate(self) -> None:
        """Make later programs round as the quantizers say, and compute in float."""

    def as_deployed(self) -> Program | None:
        """Return the quantized model with the runtime's own kernels, if a workbench computes without them."""
