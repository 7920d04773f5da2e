"""torch.fx graphs: a ``GraphModule``, or that of an ``ExportedProgram`` from PyTorch or ExecuTorch."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from typing import Any

from netron_export import ops
from netron_export.errors import require
from netron_export.graph import notes
from netron_export.graph.desc import Constant, GraphDesc, NodeDesc
from netron_export.graph.dtypes import dimension, element_type
from netron_export.graph.limits import check_depth
from netron_export.ops.spelling import spell
from netron_export.readers.builder import Builder, TensorType
from netron_export.readers.torch import calls, stated
from netron_export.readers.torch.subclasses import open_subclasses

torch = require("torch", "reading a PyTorch model")

_SCALARS = ((bool, torch.SymBool), "boolean"), ((int, torch.SymInt), "i64"), ((float, torch.SymFloat), "f64")


def _tensor_type(value: Any) -> TensorType:
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        # `int` would pin a symbolic size to its example.
        return TensorType(element_type(str(value.dtype)), tuple([dimension(str(dim)) for dim in value.shape]))
    return next((TensorType(name, ()) for kinds, name in _SCALARS if isinstance(value, kinds)), TensorType())


def output_types(value: Any) -> list[TensorType]:
    is_many = isinstance(value, list | tuple) and not hasattr(value, "dtype") and not isinstance(value, torch.Size)
    return [_tensor_type(item) for item in value] or [TensorType()] if is_many else [_tensor_type(value)]


def _operation(target: Any) -> str:
    """Return ``aten.conv2d.default`` for an operator, also in ExecuTorch's wrapper, and else the plain name."""
    inner = getattr(target, "_op", None) if type(target).__name__ in ("EdgeOpOverload", "BackendOpOverload") else target
    if isinstance(inner, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(inner)
    return target if isinstance(target, str) else getattr(target, "__name__", type(target).__name__)


def _is_allocation(value: Any) -> bool:
    """``to_executorch`` plans memory with calls that give each operation a tensor to write to."""
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_allocation, value))
    if not isinstance(value, torch.fx.Node) or value.op != "call_function":
        return False
    if value.target is operator.getitem:
        return _is_allocation(value.args[0])
    return _operation(value.target) == "alloc" and value.target.__module__.startswith("executorch.")


def _is_zero(tensor: Any) -> bool | None:
    is_real = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta
    return not bool(tensor.any()) if is_real else None


class _Reader:
    def __init__(self, module: Any, program: Any, types: Mapping[str, list[TensorType]], depth: int) -> None:
        check_depth(depth)
        self.module, self.types, self.depth = module, types, depth
        self.builder = Builder()
        self.values: dict[Any, Any] = {}
        self.tensors: dict[str, Any] = {}  # the stored ones, by node id
        signature = None if program is None else program.graph_signature
        self.stored = {} if signature is None else {spec.arg.name: spec.target for spec in signature.input_specs}
        self.contents = {} if program is None else {**program.state_dict, **program.constants}
        outputs = [] if signature is None else signature.output_specs
        self.states = {at: spec.target for at, spec in enumerate(outputs) if spec.kind.name == "BUFFER_MUTATION"}

    def _outputs(self, node: Any) -> list[TensorType]:
        return self.types.get(node.name) or output_types(node.meta.get("val", node.meta.get("tensor_meta")))

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            found = self.values.get(value)
            if callable(found):  # a body, which each of its calls reads anew
                return found()
            return calls.Operand(found, found.outputs[0]) if isinstance(found, NodeDesc) else found
        if isinstance(value, dict):
            return [self._resolve(item) for item in value.values()]
        if isinstance(value, slice):
            return self._resolve([value.start, value.stop, value.step])
        if isinstance(value, torch.Tensor):
            return stated.tensor_port("tensor", value)
        return [self._resolve(item) for item in value] if isinstance(value, list | tuple) else value

    def _arguments(self, node: Any) -> dict[str, Any]:
        names = [argument.name for argument in getattr(getattr(node.target, "_schema", None), "arguments", ())]
        named = {names[at] if at < len(names) else f"arg{at}": value for at, value in enumerate(node.args)}
        given = {**named, **node.kwargs}
        return {key: self._resolve(value) for key, value in given.items() if not _is_allocation(value)}

    def _attribute(self, node: Any) -> Any:
        held = operator.attrgetter(node.target)(self.module)
        if hasattr(held, "backend_id"):
            return lambda: read_program(held.original_module, self.depth + 1)
        if isinstance(held, torch.fx.GraphModule):
            return lambda: _Reader(held, None, {}, self.depth + 1).read()
        if stated.is_packed(held):
            return stated.packed_ports(node.target, held)
        # Not from `meta`, which still describes the float weight after NNCF has replaced it.
        added = self.builder.add(node.target, ops.CONST, [_tensor_type(held)], source=node)
        self.tensors[added.node_id] = held
        if stated.is_subclass(held) and not any("access_subclass" in str(user.target) for user in node.users):
            stored, port = stated.tensor_port(node.target, held), added.outputs[0]
            port.precision, port.constant = stored.precision, stored.constant
        return added

    def _call_module(self, node: Any) -> NodeDesc:
        module = self.module.get_submodule(node.target)
        kind, arguments = type(module).__name__, self._arguments(node)
        if isinstance(module, torch.fx.GraphModule):
            arguments["body"] = _Reader(module, None, {}, self.depth + 1).read()
            return calls.add_call(self.builder, node.name, kind, arguments, self._outputs(node), source=node)
        weights = stated.module_ports(node.target, module)
        # An embedding's table is its first operand, as in the function.
        arguments = {**weights, **arguments} if kind == "Embedding" else {**arguments, **weights}
        arguments.update((key, getattr(module, key, None)) for key in getattr(module, "__constants__", ()))
        # MaxPool2d is max_pool2d, BatchNorm2d is batch_norm, ReLU is relu.
        snake = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", kind).lower()
        function = re.sub(r"(?<=norm)\dd$", "", snake)
        node_type = kind if spell(function) == function else spell(function)
        if kind.endswith("WeightsDecompressor"):
            grouped = tuple(getattr(module, "compressed_weight_shape", None) or ())
            node_type, arguments["group_size"] = ops.DEQUANTIZE, grouped[2] if len(grouped) == 3 else None
        operation = f"nn.{kind}" if kind in ops.DOMAINS["nn"] else kind
        return calls.add_call(
            self.builder, node.name, operation, arguments, self._outputs(node), node_type=node_type, source=node
        )

    def _call(self, node: Any) -> NodeDesc:
        operation, arguments = _operation(node.target), self._arguments(node)
        whole, index = (*arguments.values(), None, None)[:2]
        if (
            operation == "getitem"
            and isinstance(whole, calls.Operand)
            and type(index) is int
            and len(whole.node.outputs) > 1
        ):
            arguments = {"arg0": calls.Operand(whole.node, whole.node.outputs[index]), "arg1": index}
        is_delegate = operation == "executorch_call_delegate"
        added = calls.add_call(
            self.builder, node.name, operation, arguments, self._outputs(node),
            node_type=ops.DELEGATE if is_delegate else None, source=node,
        )  # fmt: skip
        if is_delegate:
            added.notes[notes.BACKEND] = operator.attrgetter(node.args[0].target)(self.module).backend_id
        # NNCF subtracts a zero point even where it is all zeros.
        for key, zero_point in arguments.items():
            is_stored = isinstance(zero_point, calls.Operand) and zero_point.node.node_id in self.tensors
            if is_stored and ("zero_point" in key or "zero_point" in zero_point.node.name):
                held = zero_point.node
                zero_point.port.constant = Constant(held.name, held.node_id, zero=_is_zero(self.tensors[held.node_id]))
        return added

    def _add(self, node: Any) -> Any:
        if node.op == "placeholder":
            target = self.stored.get(node.name)
            if stated.is_packed(self.contents.get(target)):
                return stated.opaque_port(node.name)  # as in a .pt2 file
            added = calls.add_placeholder(
                self.builder, node.name, self._outputs(node)[0], target, target in self.states.values(), node
            )
            if target in self.contents:
                self.tensors[added.node_id] = self.contents[target]
            return added
        if node.op == "get_attr":
            return self._attribute(node)
        if node.op == "output":
            return calls.add_outputs(self.builder, self._resolve(node.args[0]), self.states, node)
        if _is_allocation(node) or (not node.users and calls.is_check(_operation(node.target))):
            return None
        added = self._call_module(node) if node.op == "call_module" else self._call(node)
        stack = list((node.meta.get("nn_module_stack") or {}).values())
        # The stack of a delegate call is that of just one of the operations in it.
        calls.note_origin(added, str(stack[-1][0]) if stack and added.node_type != ops.DELEGATE else None, node.meta)
        return added

    def read(self) -> GraphDesc:
        for node in self.module.graph.nodes:
            self.values[node] = self._add(node)
        wrapped = {name for name, tensor in self.contents.items() if stated.is_subclass(tensor)}
        return open_subclasses(self.builder.graph, wrapped)


def read_program(program: Any, depth: int = 0) -> GraphDesc:
    graph = _Reader(program.graph_module, program, {}, depth).read()
    if depth:  # all of a delegate is one partition
        for node in graph.nodes:
            node.notes.pop(notes.PARTITION, None)
    return graph


def read_module(module: Any, types: Mapping[str, list[TensorType]]) -> GraphDesc:
    """``types`` are the outputs that were seen in a run, by node name."""
    return _Reader(module, None, types, 0).read()
