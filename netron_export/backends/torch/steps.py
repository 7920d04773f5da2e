"""The operations of fx graphs in a form that is cheap to rewire, and the interpreter that runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from netron_export.backends.base import does_not_run
from netron_export.backends.torch.calls import to_array, to_tensor
from netron_export.backends.torch.graphs import OWNS_OPERAND, Node, kind_of, writes_operand
from netron_export.errors import first_line, require
from netron_export.samples.inputs import Array

torch = require("torch", "running a PyTorch model")


class Operand:
    """Marks the place of the next operand among a step's arguments."""


@dataclass(eq=False)
class Step:
    """A call of ``target``; or without one, a stored value."""

    target: Any = None
    operands: list[Step] = field(default_factory=list)
    arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    """None where the operands are all of them."""
    value: Any = None
    """What is stored; for an input, what it is like."""
    name: str = ""
    """Of the input that gives it, or that chooses between its two operands."""
    node: Node = None
    is_own: bool = False
    """It is of the model that is being edited, and was not taken from another."""

    @property
    def is_switch(self) -> bool:
        return bool(self.name and self.operands)

    @property
    def would_overwrite(self) -> bool:
        return writes_operand(self.target) and not self.node.meta.get(OWNS_OPERAND)

    def filled(self, operands: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.arguments is None:
            return tuple(operands), {}
        waiting = iter(operands)
        args, kwargs = torch.fx.node.map_aggregate(self.arguments, lambda one: next(waiting) if one is Operand else one)
        return args, dict(kwargs)


def same(value: Any) -> Any:
    return value


def in_order(
    ends: Iterable[Step], operands_of: Callable[[Step], Sequence[Step]] = lambda step: step.operands
) -> list[Step]:
    """Return the steps that the ends need, each after its operands."""
    order: dict[Step, None] = {}
    stack = [(step, False) for step in reversed(list(ends))]
    while stack:
        step, is_ready = stack.pop()
        if is_ready:
            order[step] = None
        elif step not in order:
            stack.append((step, True))
            stack += [(operand, False) for operand in reversed(operands_of(step))]
    return list(order)


@dataclass
class Interpreter:
    """Runs steps. Of a switch, only the chosen side runs."""

    outputs: Sequence[Step]
    check: Callable[[Mapping[str, Array]], None] | None
    weights: dict[Step, Any] = field(default_factory=dict)
    """Those that were decompressed for an earlier sample."""

    def _value(self, step: Step, operands: list[Any], inputs: Mapping[str, Array]) -> Any:
        if step.is_switch:
            return operands[0]
        if step.name:
            return to_tensor(inputs[step.name], step.value)
        if step.target is None:
            return step.value
        if step in self.weights:
            return self.weights[step]
        if step.would_overwrite:
            operands[0] = operands[0].clone()
        args, kwargs = step.filled(operands)
        value = step.target(*args, **kwargs)
        is_stored = all(operand.target is None and not operand.name for operand in step.operands)
        if is_stored and step.node and kind_of(step.node) == "DequantizeLinear":
            self.weights[step] = value
        return value

    def _run(self, inputs: Mapping[str, Array]) -> list[Array]:
        def operands_of(step: Step) -> Sequence[Step]:
            return [step.operands[0 if inputs[step.name] else 1]] if step.is_switch else step.operands

        order, values = in_order(self.outputs, operands_of), dict[Step, Any]()
        last_reader: dict[Step, Step | None] = {operand: step for step in order for operand in operands_of(step)}
        last_reader |= dict.fromkeys(self.outputs)
        for step in order:
            values[step] = self._value(step, [values[operand] for operand in operands_of(step)], inputs)
            for operand in operands_of(step):
                if last_reader[operand] is step:
                    values.pop(operand, None)
        return [to_array(values[step]) for step in self.outputs]

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        if self.check:
            self.check(inputs)
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                return self._run(inputs)
        except (RuntimeError, AssertionError, IndexError, TypeError, ValueError) as error:
            raise does_not_run(first_line(error)) from error
