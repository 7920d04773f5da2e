"""Rewires ONNX models in one graph of ``onnx_ir``, which holds their weights without copying them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from netron_export import ops
from netron_export.backends.base import Backend, Model, Program, Value
from netron_export.backends.network import Edge, Tensor
from netron_export.backends.onnx.qoperator import Spelled
from netron_export.backends.onnx.session import OPTIMIZATIONS, program
from netron_export.errors import require
from netron_export.graph.desc import GraphDesc
from netron_export.graph.dtypes import onnx_type_number
from netron_export.samples.inputs import Array

ir = require("onnx_ir", "editing an ONNX model", "onnx-ir")
passes = require("onnx_ir.passes.common", "editing an ONNX model", "onnx-ir")


class Spelling(NamedTuple):
    """A model whose integer operators are spelled as QDQ."""

    model: Model
    graph: GraphDesc
    types: Mapping[str, str]
    """By the tensor's name."""
    replaced: list[Spelled]

    @property
    def halves(self) -> set[str]:
        return {name for name, precision in self.types.items() if precision == "f16"}


def name_of(tensor: Tensor) -> str:
    """Return a tensor's name in ONNX. An input and an initializer have no node there, and are called as it is."""
    node = tensor.producer.desc
    return str(node.name if node.source is None else node.source.output[tensor.output])


def _deserialized(proto: Model) -> Any:
    """Return a model whose initializers can be renamed: ``onnx_ir`` would write a new name into the proto."""
    model = ir.from_proto(proto)
    for graph in model.graphs():
        for value in graph.initializers.values():
            if (held := value.const_value).dtype != ir.DataType.STRING:
                value.const_value = ir.LazyTensor(lambda held=held: held, held.dtype, held.shape, name=held.name)
    return model


def _make_names_unique(model: Any) -> None:
    """Give no two tensors one name, in whichever bodies they are. The inputs and outputs keep theirs."""
    values = [*model.graph.inputs, *model.graph.outputs]
    for graph in model.graphs():
        values += [*graph.inputs, *graph.initializers.values(), *[value for node in graph for value in node.outputs]]
    every, taken = {value.name for value in values}, set()
    for value in dict.fromkeys(values):
        if value.name and value.name in taken:
            value.name = next(name for number in count(1) if (name := f"{value.name}_{number}") not in every)
            every.add(value.name)
        taken.add(value.name)
    passes.NameFixPass()(model)  # for the nodes: it tells tensors apart only within one scope


class OnnxEditor:
    def __init__(self, spellings: Mapping[Backend, Spelling]) -> None:
        models = {backend: _deserialized(spelling.model) for backend, spelling in spellings.items()}
        self.first, *others = models
        self.model, self.replaced = models[self.first], spellings[self.first].replaced
        self.graph = self.model.graph
        self.own_nodes, self.own_inputs = set(self.graph), list(self.graph.inputs)
        self.values = {
            backend: ir.convenience.create_value_mapping(one.graph, include_subgraphs=False)
            for backend, one in models.items()
        }
        self.types: dict[Value, str] = {}
        for backend, values in self.values.items():
            self.types |= {value: spellings[backend].types.get(name, "") for name, value in values.items()}
        self.inputs = {
            value: value.name for one in models.values() for value in one.graph.inputs if not value.is_initializer()
        }
        """With the names of their arrays in a sample."""
        self.results: dict[tuple[Backend, str], Value] = {}
        self.captured: dict[Edge, Value] = {}
        """What feeds the tensors that bodies read from outside, where that was changed."""
        self.rewired: set[Any] = set()
        for other in others:
            self._absorb(models[other])

    def _absorb(self, other: Any) -> None:
        nodes, stored, inputs = list(other.graph), list(other.graph.initializers.values()), list(other.graph.inputs)
        for held in other.graph.outputs, other.graph.inputs, other.graph.initializers:
            held.clear()
        other.graph.remove(nodes)
        self.graph.extend(nodes)
        self.graph.inputs.extend(value for value in inputs if value in self.inputs)
        for value in stored:
            self._store(value)
        self.model.functions.update(
            {key: one for key, one in other.functions.items() if key not in self.model.functions}
        )
        self.model.opset_imports.update({**other.opset_imports, **self.model.opset_imports})
        self.model.ir_version = max(self.model.ir_version, other.ir_version)

    def _store(self, value: Value) -> Value:
        while value.name in self.graph.initializers:
            value.name += "_taken"
        self.graph.register_initializer(value)
        return value

    def _add(self, op_type: str, *inputs: Value, precision: str = "", **attributes: int) -> Value:
        name = f"netron_export/{op_type}_{len(self.graph)}"
        node = ir.node(op_type, inputs, attributes, name=name, outputs=[ir.Value(name=name)], graph=self.graph)
        self.types[node.outputs[0]] = precision
        return node.outputs[0]

    def _node(self, edge: Edge) -> Any:
        return self.values[edge.reader.backend][next(filter(None, edge.reader.desc.source.output))].producer()

    def value(self, tensor: Tensor) -> Value:
        return self.values[tensor.producer.backend][name_of(tensor)]

    def source(self, edge: Edge) -> Value:
        if edge.reader.type == ops.OUTPUT:
            return self.results.get((edge.reader.backend, edge.reader.name), self.value(edge.tensor))
        inputs, at = self._node(edge).inputs, int(edge.port_id)
        return inputs[at] if at < len(inputs) else self.captured.get(edge, self.value(edge.tensor))

    def feed(self, edge: Edge, value: Value) -> None:
        if edge.reader.type == ops.OUTPUT:
            self.results[edge.reader.backend, edge.reader.name] = value
            return
        node = self._node(edge)
        self.rewired.add(node)
        if int(edge.port_id) < len(node.inputs):
            node.replace_input_with(int(edge.port_id), value)
            return
        old, self.captured[edge] = self.source(edge), value
        for body in [one.value for one in node.attributes.values() if one.type == ir.AttributeType.GRAPH]:
            for inner in ir.traversal.RecursiveGraphIterator(body):
                for at in [at for at, operand in enumerate(inner.inputs) if operand is old]:
                    inner.replace_input_with(at, value)

    def _new_input(self, name: str, precision: str) -> Value:
        for value, taken in self.inputs.items():
            if taken == name:
                return value
        value = ir.Value(name=name, type=ir.TensorType(ir.DataType(onnx_type_number(precision) or ir.DataType.FLOAT)))
        self.inputs[value] = name
        self.graph.inputs.append(value)
        return value

    def new_input(self, name: str, like: Tensor) -> Value:
        return self._new_input(name, like.precision)

    def switch(self, name: str, on: Value, off: Value) -> Value:
        flag = self._new_input(name, "boolean")
        if self.types.get(on) != "boolean":
            return self._add("Where", flag, on, off)
        # ONNX Runtime's Where takes no booleans.
        return self._add("Or", self._add("And", flag, on), self._add("And", self._add("Not", flag), off))

    def sum(self, first: Value, second: Value) -> Value:
        return self._add("Add", first, second)

    def scaled(self, value: Value, factors: Array, precision: str) -> Value:
        stored = ir.tensor(factors.astype("f2" if precision == "f16" else "f4"))
        return self._add("Mul", value, self._store(ir.Value(name=f"{value.name}/moved_scale", const_value=stored)))

    def cast(self, value: Value, precision: str) -> Value:
        return self._add("Cast", value, to=onnx_type_number(precision), precision=precision)

    def _keep_only(self, outputs: Sequence[Value]) -> None:
        self.graph.sort()
        self.model.graph = ir.convenience.extract(self.graph, list(self.graph.inputs), outputs)
        self.model.ir_version = max(self.model.ir_version, 4)  # before, each initializer had to be an input

    def compile(self, values: Sequence[Value], *, is_whole: bool) -> Program:
        ends = [self._add("Identity", value) for value in values]
        _make_names_unique(self.model)
        self._keep_only(ends)
        read = {value.name for value in self.model.graph.inputs if value.uses() and not value.is_initializer()}
        self.model.graph.inputs[:] = [value for value in self.model.graph.inputs if value.name in read]
        proto = ir.to_proto(self.model)
        del proto.graph.value_info[:]
        inputs = {value.name: (name, value.dtype.numpy()) for value, name in self.inputs.items() if value.name in read}
        halves = {value.name for value, precision in self.types.items() if precision == "f16"}
        return program(proto, inputs, [value.name for value in ends], OPTIMIZATIONS, halves)

    def _restore_operators(self) -> None:
        """Give each layer that was not rewired its integer operator back."""
        values = self.values[self.first]
        for operator, nodes in self.replaced:
            if self.rewired.isdisjoint(values[node.output[0]].producer() for node in nodes):
                old, attributes = values[operator.output[0]], map(ir.serde.deserialize_attribute, operator.attribute)
                inputs = [values.get(name) for name in operator.input]
                node = ir.Node(
                    operator.domain, operator.op_type, inputs, attributes, name=operator.name, graph=self.graph
                )
                node.outputs[0].name, node.outputs[0].type, node.outputs[0].shape = old.name, old.type, old.shape
                ir.convenience.replace_all_uses_with(old, node.outputs[0], replace_graph_outputs=True)
                values[operator.output[0]] = node.outputs[0]
                self.own_nodes.add(node)

    def _keep_float_layers_float(self) -> None:
        """Spell a dequantizer before a float layer as arithmetic, or ONNX Runtime quantizes that layer anew."""
        for node in self.rewired - self.own_nodes:
            for at, value in enumerate(node.inputs):
                maker = value and value.producer()
                if maker not in self.own_nodes or maker.op_type != ops.DEQUANTIZE:
                    continue
                integers, scale, *zero_point = filter(None, maker.inputs)
                if scale.const_value is not None and scale.const_value.size == 1:
                    wide = self._add("Cast", integers, to=int(scale.const_value.dtype))
                    for offset in zero_point:
                        wide = self._add("Sub", wide, self._add("Cast", offset, to=int(scale.const_value.dtype)))
                    node.replace_input_with(at, self._add("Mul", wide, scale))

    def _quantized_for_bodies(self) -> list[Value]:
        """Return the unread results of quantizers whose input a body reads.

        Without them, ONNX Runtime's optimizer puts a quantizer of its own before that body, and aborts the process.
        """
        values = []
        for node in self.own_nodes:
            if node.op_type == "QuantizeLinear" and any(
                use.node.graph is not self.graph for use in node.inputs[0].uses()
            ):
                values += [reader.outputs[0] for reader in node.outputs[0].consumers() if not reader.outputs[0].uses()]
        return values

    def finished(self) -> Model:
        for at, old in enumerate(self.graph.outputs):
            if (new := self.results.get((self.first, old.name), old)) is not old:
                if new.is_graph_output() or new.producer() is None:
                    new = self._add("Identity", new)
                new.name, new.type, new.shape = old.name, old.type, old.shape
                self.graph.outputs[at] = new
        self._restore_operators()
        self._keep_float_layers_float()
        own = {value.name: value for value in self.own_inputs}
        for value, name in self.inputs.items():
            if value is not own[name]:
                ir.convenience.replace_all_uses_with(value, own[name])
        self.graph.inputs[:] = [value for value in self.own_inputs if not value.is_initializer()]
        count = len(self.graph.outputs)
        self._keep_only([*self.graph.outputs, *self._quantized_for_bodies()])
        while len(self.model.graph.outputs) > count:
            self.model.graph.outputs.pop()
        _make_names_unique(self.model)
        return ir.to_proto(self.model)
