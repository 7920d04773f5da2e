"""TVM modules and functions, in Relax or Relay.

The classes of both have changed between releases, so nodes are told by their class names and asked for what
they have. Any other kind of node is drawn plainly.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, GraphDesc, NodeDesc
from netron_export.graph.dtypes import dimension, element_type
from netron_export.graph.limits import check_depth
from netron_export.ops.spelling import spell
from netron_export.readers import bodies
from netron_export.readers.builder import Builder, Tensor, TensorType, functions_graph, tensor_type
from netron_export.support.text import clipped

# Arguments that are settings of a call, not tensors.
_SETTINGS = frozenset("ShapeExpr PrimValue IntImm FloatImm StringImm DataTypeImm GlobalVar ExternFunc Op".split())
_OPERAND_FIELDS = ("tuple_value", "ref", "value", "data", "a", "b")

Step = Generator[Any, Tensor, Tensor]
"""Yields each expression whose tensor it needs. A Relay chain nests far deeper than Python may recurse."""


def _kind(thing: Any) -> str:
    return type(thing).__name__


def _field(thing: Any, *names: str) -> Any:
    for name in names:
        with suppress(AttributeError, ValueError, TypeError, RuntimeError):
            if (value := getattr(thing, name)) is not None:
                return value
    return None


def _name(thing: Any) -> str:
    return str(_field(thing, "name_hint", "name", "global_symbol") or _kind(thing))


def _text(value: Any) -> str:
    kind = _kind(value)
    if kind in ("IntImm", "FloatImm", "StringImm", "DataTypeImm", "PrimValue"):
        return _text(value.value)
    if kind in ("Array", "ShapeExpr", "list", "tuple"):
        return ",".join(map(_text, value.values if kind == "ShapeExpr" else value))
    if kind in ("GlobalVar", "ExternFunc", "Op", "Var", "SizeVar"):
        return _name(value)
    return "?" if kind == "Any" else clipped(re.sub(r"T\.int(?:32|64)\((-?\d+)\)", r"\1", str(value)), 500)


def _holds_tensor(value: Any) -> bool:
    """``params`` is such an attribute: it has the weights that a front end has bound."""
    kind = _kind(value)
    if kind in ("Map", "Dict", "dict"):
        return any(map(_holds_tensor, value.values()))
    if kind in ("Array", "List", "list", "tuple"):
        return any(map(_holds_tensor, value))
    return kind in ("Tensor", "NDArray", "ndarray", "Constant", "GenericConst")


def _attributes(attrs: Any) -> dict[str, str]:
    if attrs is None:
        return {}
    if hasattr(attrs, "keys"):
        values = {str(key): attrs[str(key)] for key in attrs.keys()}  # noqa: SIM118 - not iterable itself
    else:
        names = [name for name in dir(type(attrs)) if isinstance(getattr(type(attrs), name), property)]
        values = {name: getattr(attrs, name) for name in names if not (name.startswith("_") or name.endswith("_"))}
    return {
        key: _text(value) for key, value in sorted(values.items()) if value is not None and not _holds_tensor(value)
    }


def _type(expression: Any) -> TensorType:
    info = _field(expression, "ty", "struct_info_", "_checked_type_", "type_annotation")
    if info is None and _kind(expression) == "Constant":
        info = expression.data
    if _kind(info).startswith(("Tuple", "Func")):
        return TensorType("tuple" if _kind(info).startswith("Tuple") else "function", ())
    if (dtype := _field(info, "dtype")) is None:
        return TensorType()
    shape, rank = _field(info, "shape"), _field(info, "ndim")
    if _kind(shape) in ("ShapeExpr", "Array", "tuple"):
        dims = tuple([dimension(_text(dim)) for dim in (shape.values if _kind(shape) == "ShapeExpr" else shape)])
    else:
        dims = () if rank is None else UNRANKED if rank < 0 else (-1,) * rank
    return TensorType(element_type(str(dtype)), dims)


class _Scope:
    """A function or a branch. What it takes from outside becomes an input of it, and of its node."""

    def __init__(self, name: str, parent: _Scope | None = None) -> None:
        self.builder, self.parent = Builder(name), parent
        self.depth: int = parent.depth + 1 if parent else 0
        check_depth(self.depth)
        # By `hash`, which is the object's address: `==` builds an expression in some releases.
        self.values: dict[int, Tensor] = {}
        self.captured: list[tuple[Any, NodeDesc]] = []
        self.unnamed: set[str] = set()

    def _knows(self, expression: Any) -> bool:
        return hash(expression) in self.values or (self.parent is not None and self.parent._knows(expression))

    def _add(
        self,
        expression: Any,
        operation: str,
        operands: list[Tensor],
        attrs: dict[str, str] | None = None,
        node_type: str | None = None,
    ) -> Tensor:
        short = operation.rpartition(".")[2]
        name = f"{short}_{len(self.builder.graph.nodes)}"
        node = self.builder.add(
            name,
            operation,
            [_type(expression)],
            operands=len(operands),
            node_type=node_type or spell(short),
            attrs=attrs,
            source=expression,
        )
        self.unnamed.add(node.node_id)
        for at, operand in enumerate(operands):
            self.builder.connect(operand, node, at)
        return node, node.outputs[0]

    def _add_input(self, expression: Any, name: str, kind: TensorType) -> NodeDesc:
        node = self.builder.add(name, ops.INPUT, [kind], source=expression)
        self.values[hash(expression)] = node, node.outputs[0]
        return node

    def _bind(self, variable: Any, tensor: Tensor) -> None:
        self.values[hash(variable)] = tensor
        if tensor[0].node_id in self.unnamed:
            self.unnamed.remove(tensor[0].node_id)
            tensor[0].name = _name(variable)

    def evaluate(self, root: Any) -> Tensor:
        stack: list[tuple[Any, Step]] = []
        wanted, tensor = root, None
        while True:
            tensor = self.values.get(hash(wanted))
            if tensor is None:
                stack.append((wanted, self._step(wanted)))
            while stack:
                try:
                    wanted = next(stack[-1][1]) if tensor is None else stack[-1][1].send(tensor)
                    break
                except StopIteration as done:
                    tensor = self.values[hash(stack.pop()[0])] = done.value
            else:
                return self.values[hash(root)]

    def _all(self, expressions: Any) -> Generator[Any, Tensor, list[Tensor]]:
        tensors = []
        for expression in expressions:
            tensors.append((yield expression))
        return tensors

    def _step(self, expression: Any) -> Step:
        kind = _kind(expression)
        if self.parent is not None and self.parent._knows(expression):
            outer, port = self.parent.evaluate(expression)
            self.captured.append((expression, self._add_input(expression, outer.name, tensor_type(port))))
            return self.values[hash(expression)]
        if kind in ("Var", "DataflowVar"):  # a free one
            self._add_input(expression, _name(expression), _type(expression))
            return self.values[hash(expression)]
        if kind == "SeqExpr":
            for binding in (binding for block in expression.blocks for binding in block.bindings):
                self._bind(binding.var, (yield binding.value))
            return (yield expression.body)
        if kind == "Let":
            self._bind(expression.var, (yield expression.value))
            return (yield expression.body)
        if kind == "Call":
            return (yield from self._call(expression))
        if kind == "If":
            branches = {"then": expression.true_branch, "else": expression.false_branch}
            return self._with_bodies(
                expression, "If", [(yield expression.cond)], {label: ((), branch) for label, branch in branches.items()}
            )
        if kind == "Function":
            return self._with_bodies(
                expression, "Closure", [], {"body": (expression.params, expression.body)}, _attributes(expression.attrs)
            )
        if kind in ("Constant", "GenericConst"):
            return self._add(expression, kind, [], node_type=ops.CONST)
        if kind in _SETTINGS:
            return self._add(expression, kind, [], {"value": _text(expression)})
        fields = (
            expression.fields
            if kind == "Tuple"
            else [f for name in _OPERAND_FIELDS if hasattr(f := _field(expression, name), "span")]
        )
        attrs = {"index": str(expression.index)} if kind == "TupleGetItem" else {}
        return self._add(expression, kind, (yield from self._all(fields)), attrs)

    def _call(self, call: Any) -> Step:
        callee, attrs = call.op, _attributes(call.attrs)
        for at, argument in enumerate(call.args):
            if _kind(argument) in _SETTINGS:
                attrs["callee" if _kind(argument) in ("GlobalVar", "ExternFunc") and not at else f"arg{at}"] = _text(
                    argument
                )
        operands = yield from self._all([argument for argument in call.args if _kind(argument) not in _SETTINGS])
        if _kind(callee) == "Op":
            return self._add(call, _name(callee), operands, attrs)
        if _kind(callee) == "Function":  # as Relay's fusion leaves it
            return self._with_bodies(
                call, "Call", operands, {"body": (callee.params, callee.body)}, _attributes(callee.attrs)
            )
        if _kind(callee) in _SETTINGS or _kind(callee) == "Constructor":
            return self._add(call, "Call", operands, {"callee": _name(callee), **attrs})
        return self._add(call, "Call", [(yield callee), *operands], attrs)

    def _with_bodies(
        self,
        expression: Any,
        operation: str,
        operands: list[Tensor],
        parts: dict[str, tuple[Any, Any]],
        attrs: dict[str, str] | None = None,
    ) -> Tensor:
        given, graphs = len(operands), {}
        extra: dict[int, int] = {}
        for label, (parameters, body) in parts.items():
            inner = _Scope(label, self)
            graphs[label] = inner.function(parameters, body)
            for at, parameter in enumerate(graphs[label].nodes[: min(len(parameters), given)]):
                bodies.bind_input(parameter, at)
            bodies.bind_output(graphs[label].nodes[-1], 0)
            for outer, parameter in inner.captured:
                if hash(outer) not in extra:
                    extra[hash(outer)] = len(operands)
                    operands.append(self.evaluate(outer))
                bodies.bind_input(parameter, extra[hash(outer)])
        tensor = self._add(expression, operation, operands, attrs)
        tensor[0].bodies = graphs
        return tensor

    def function(self, parameters: Any, body: Any) -> GraphDesc:
        for parameter in parameters:
            self._add_input(parameter, _name(parameter), _type(parameter))
        self.builder.add_result("output", self.evaluate(body))
        return self.builder.graph


def _function(name: str, function: Any) -> GraphDesc:
    scope = _Scope(name)
    if _kind(function) != "Function":  # a TIR kernel or an external function
        scope.builder.add(name, _kind(function), (), source=function)
        return scope.builder.graph
    graph = scope.function(function.params, function.body)
    graph.nodes[-1].attrs = _attributes(function.attrs)  # the Result stands for the function
    return graph


def read(source: Any) -> GraphDesc:
    if _kind(source) != "IRModule":
        return _function("main", source)
    if any(type(function).__module__.startswith("tvm.relay") for function in source.functions.values()):
        # Relay has no types until it is asked, and a module that does not check is still worth a look.
        with suppress(RuntimeError):
            source = sys.modules["tvm.relay"].transform.InferType()(source)
    functions = sorted(
        ((_name(variable), function) for variable, function in source.functions.items()), key=lambda pair: pair[0]
    )
    graph = functions_graph({name: _function(name, function) for name, function in functions})
    for node in graph.nodes:
        # Relax and Relay each have a word for the back end that a function was handed to.
        if node.node_type == ops.FUNCTION and node.bodies["body"].nodes[-1].attrs.keys() & {"Codegen", "Compiler"}:
            node.notes[notes.PARTITION] = node.name
    return graph
