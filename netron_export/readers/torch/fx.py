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
from netron_export.graph.file_format import BY_OPERATION, DELEGATION
from netron_export.graph.limits import check_depth
from netron_export.ops.record import Role
from netron_export.ops.spelling import spell
from netron_export.readers.builder import Builder, TensorType
from netron_export.readers.torch import calls, stated
from netron_export.readers.torch.store import Held, with_store
from netron_export.readers.torch.subclasses import open_subclasses
from netron_export.readers.torch.untyped import missing_values

torch = require("torch", "reading a PyTorch model")

_SCALARS = ((bool, torch.SymBool), "boolean"), ((int, torch.SymInt), "i64"), ((float, torch.SymFloat), "f64")


def _tensor_type(value: Any) -> TensorType:
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        # `int` would pin a symbolic size to its example.
        return TensorType(element_type(str(value.dtype)), tuple([dimension(str(dim)) for dim in value.shape]))
    for kinds, name in _SCALARS:
        if isinstance(value, kinds):
            return TensorType(name, ())
    return TensorType()


def output_types(value: Any) -> list[TensorType]:
    is_many = isinstance(value, list | tuple) and not hasattr(value, "dtype") and not isinstance(value, torch.Size)
    if not is_many:
        return [_tensor_type(value)]
    return [_tensor_type(item) for item in value] or [TensorType()]


def _operation(target: Any) -> str:
    """Return ``aten.conv2d.default`` for an operator, also in ExecuTorch's wrapper, and else the plain name."""
    inner = target
    if type(target).__name__ in ("EdgeOpOverload", "BackendOpOverload"):
        inner = getattr(target, "_op", None)
    if isinstance(inner, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(inner)
    if isinstance(target, str):
        return target
    return getattr(target, "__name__", type(target).__name__)


def _is_allocation(value: Any) -> bool:
    """``to_executorch`` plans memory with calls that give each operation a tensor to write to."""
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_is_allocation, value))
    if not isinstance(value, torch.fx.Node) or value.op != "call_function":
        return False
    if value.target is operator.getitem:
        return _is_allocation(value.args[0])
    return _operation(value.target) == "alloc" and value.target.__module__.startswith("executorch.")


def _before_rearranging(value: Any) -> Any:
    """Return the node whose numbers an argument holds, in whatever shape and type."""
    while isinstance(value, torch.fx.Node) and value.op == "call_function" and value.args:
        if ops.op_named(spell(calls.short_name(_operation(value.target)))).role is not Role.REARRANGE:
            break
        value = value.args[0]
    return value


class _Reader:
    def __init__(self, module: Any, types: Mapping[str, list[TensorType]], depth: int) -> None:
        self.module, self.types, self.depth = module, types, depth
        self.builder = Builder()
        self.values: dict[Any, Any] = {}
        self.unrecorded: dict[Any, Any] = {}
        self.tensors: dict[str, Any] = {}  # the stored ones, by node id
        # Only an exported program tells these.
        self.stored: dict[str, str | None] = {}  # the stored tensor's name, by that of its placeholder
        self.contents: dict[str | None, object] = {}
        self.states: dict[int, str] = {}  # the buffer that an output updates, by its position

    def take_signature(self, program: Any) -> None:
        signature = program.graph_signature
        for spec in signature.input_specs:
            self.stored[spec.arg.name] = spec.target
        self.contents = {**program.state_dict, **program.constants}
        for at, spec in enumerate(signature.output_specs):
            if spec.kind.name == "BUFFER_MUTATION":
                self.states[at] = spec.target

    def _outputs(self, node: Any) -> list[TensorType]:
        value = node.meta.get("val", node.meta.get("tensor_meta", self.unrecorded.get(node)))
        return self.types.get(node.name) or output_types(value)

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            produced = self.values.get(value)
            if callable(produced):  # a body, which each of its calls reads anew
                return produced()
            if isinstance(produced, NodeDesc):
                return calls.Operand(produced, produced.outputs[0])
            return produced
        if isinstance(value, dict):
            return [self._resolve(item) for item in value.values()]
        if isinstance(value, slice):
            return self._resolve([value.start, value.stop, value.step])
        if isinstance(value, torch.Tensor):
            return stated.tensor_port("tensor", value)
        if isinstance(value, list | tuple):
            return [self._resolve(item) for item in value]
        return value

    def _arguments(self, node: Any) -> dict[str, Any]:
        schema = getattr(node.target, "_schema", None)
        names = [argument.name for argument in getattr(schema, "arguments", ())]
        given = {}
        for at, value in enumerate(node.args):
            name = names[at] if at < len(names) else f"arg{at}"
            given[name] = value
        given.update(node.kwargs)
        arguments = {}
        for key, value in given.items():
            if not _is_allocation(value):
                arguments[key] = self._resolve(value)
        return arguments

    def _attribute(self, node: Any) -> Any:
        held = operator.attrgetter(node.target)(self.module)
        if hasattr(held, "backend_id"):
            return lambda: read_program(held.original_module, self.depth + 1)
        if isinstance(held, torch.fx.GraphModule):
            return lambda: _Reader(held, {}, self.depth + 1).read()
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
            arguments["body"] = _Reader(module, {}, self.depth + 1).read()
            return calls.add_call(self.builder, node.name, kind, arguments, self._outputs(node), source=node)
        weights = stated.module_ports(node.target, module)
        # An embedding's table is its first operand, as in the function.
        arguments = {**weights, **arguments} if kind == "Embedding" else {**arguments, **weights}
        for key in getattr(module, "__constants__", ()):
            arguments[key] = getattr(module, key, None)
        # MaxPool2d is max_pool2d, BatchNorm2d is batch_norm, ReLU is relu.
        snake = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", kind).lower()
        function = re.sub(r"(?<=norm)\dd$", "", snake)
        node_type = kind if spell(function) == function else spell(function)
        if kind.endswith("WeightsDecompressor"):
            grouped = tuple(getattr(module, "compressed_weight_shape", None) or ())
            node_type = ops.DEQUANTIZE
            arguments["group_size"] = grouped[2] if len(grouped) == 3 else None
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
                self._look_at_zero_point(zero_point.node)
        if added.node_type == "Subtract" and len(node.args) > 1:  # a dequantizer that was lowered to arithmetic
            origin = _before_rearranging(node.args[1])
            held = self.values.get(origin) if isinstance(origin, torch.fx.Node) else None
            if isinstance(held, NodeDesc) and held.node_id in self.tensors and held.outputs[0].precision == "i8":
                self._look_at_zero_point(held)
        return added

    def _look_at_zero_point(self, held: NodeDesc) -> None:
        held.outputs[0].constant = Constant(held.name, held.node_id, zero=stated.is_zero(self.tensors[held.node_id]))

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
        module_path = None
        if stack and added.node_type != ops.DELEGATE:
            module_path = str(stack[-1][0])
        calls.note_origin(added, module_path, node.meta)
        return added

    def read(self) -> GraphDesc:
        check_depth(self.depth)
        if not self.types:
            self.unrecorded = missing_values(self.module)
        for node in self.module.graph.nodes:
            self.values[node] = self._add(node)
        wrapped = {}
        for name, tensor in self.contents.items():
            if name is not None and stated.is_subclass(tensor):
                wrapped[name] = stated.is_symmetric(tensor)
        graph = self.builder.graph
        held = {node.name: self.tensors[node.node_id] for node in graph.nodes if node.node_id in self.tensors}
        return with_store(open_subclasses(graph, wrapped), Held(held))


def read_program(program: Any, depth: int = 0) -> GraphDesc:
    reader = _Reader(program.graph_module, {}, depth)
    reader.take_signature(program)
    graph = reader.read()
    if depth:  # all of a delegate is one partition
        for node in graph.nodes:
            node.notes.pop(notes.PARTITION, None)
    elif program.dialect == "EDGE" or any(map(_is_allocation, program.graph.nodes)):
        graph.view[DELEGATION] = BY_OPERATION
    return graph


def read_module(module: Any, types: Mapping[str, list[TensorType]]) -> GraphDesc:
    """``types`` are the outputs that were seen in a run, by node name."""
    return _Reader(module, types, 0).read()
