"""Rewires two ONNX models. A value is a tensor's name. Only nodes are copied, and the weights that are needed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from netron_export import ops
from netron_export.errors import require
from netron_export.graph.desc import GraphDesc
from netron_export.graph.dtypes import onnx_type_number
from netron_export.graph.topology import sorted_positions
from netron_export.running.base import Array, Key, Model, Side, Tensor, Value
from netron_export.running.onnx_session import SHORTCUTS, Program, session
from netron_export.running.qoperator import Spelled
from netron_export.support.text import unique

onnx = require("onnx", "running an ONNX model")

PREFIX = "original/"
"""Of every name in the float model, so that both fit into one graph."""


class Parts(NamedTuple):
    """Each pair is indexed by ``Side``."""

    protos: Sequence[Model]
    graphs: Sequence[GraphDesc]
    tensor_names: Sequence[list[list[str]]]
    """By node and output. A model's output has the name of its tensor."""
    halves: frozenset[str]
    spelled: list[Spelled]


def _read_names(node: Any) -> Iterator[str]:
    """A body may read tensors from outside."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read_names(inner)


def _rename(nodes: Iterable[Any], names: Mapping[str, str]) -> None:
    for node in nodes:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            _rename(attribute.g.node, names)


def input_dtype(value: Any) -> Any:
    return onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type or onnx.TensorProto.FLOAT)


class Workbench:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        graphs = [model.graph for model in parts.protos]
        nodes = onnx.GraphProto(node=[node for graph in graphs for node in graph.node]).node
        self.makers = {name: node for node in nodes for name in node.output if name}
        self.stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self.inputs = {value.name: value for graph in graphs for value in graph.input}
        self.results: dict[tuple[Side, int], str] = {}
        self.halves = set(parts.halves)
        self.flags = {
            PREFIX + port.name
            for node in parts.graphs[Side.ORIGINAL].nodes
            for port in node.outputs
            if port.precision == "boolean"
        }
        """ONNX Runtime's Where does not take them."""

    def _node(self, side: Side, node: int) -> Any:
        return self.makers[next(filter(None, self.parts.tensor_names[side][node]))]

    def _is_result(self, side: Side, node: int) -> bool:
        return self.parts.graphs[side].nodes[node].node_type == ops.OUTPUT

    def _add(self, op_type: str, *inputs: str, **attributes: int) -> str:
        name = f"netron_export/{op_type}_{len(self.makers)}"
        while name in self.makers:  # a model that was repaired before
            name += "_"
        self.makers[name] = onnx.helper.make_node(op_type, inputs, [name], name, **attributes)
        return name

    def output(self, side: Side, tensor: Tensor) -> Value:
        return self.parts.tensor_names[side][tensor.node][tensor.output]

    def source(self, side: Side, node: int, port_id: str) -> Value:
        if self._is_result(side, node):
            return self.results.get((side, node), self.output(side, Tensor(node)))
        return self._node(side, node).input[int(port_id)]

    def feed(self, side: Side, node: int, port_id: str, value: Value) -> None:
        if self._is_result(side, node):
            self.results[side, node] = value
        elif int(port_id) < len(self._node(side, node).input):
            self._node(side, node).input[int(port_id)] = value

    def new_input(self, name: str, side: Side, like: Tensor) -> Value:
        precision = self.parts.graphs[side].nodes[like.node].outputs[like.output].precision
        number = onnx_type_number(precision) or onnx.TensorProto.FLOAT
        self.inputs[name] = onnx.helper.make_tensor_value_info(name, number, None)
        return name

    def switch(self, name: str, on: Value, off: Value) -> Value:
        self.inputs[name] = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.BOOL, [])
        if on not in self.flags:
            return self._add("Where", name, on, off)
        return self._add("Or", self._add("And", name, on), self._add("And", self._add("Not", name), off))

    def sum(self, first: Value, second: Value) -> Value:
        return self._add("Add", first, second)

    def scaled(self, value: Value, factors: Array, precision: str) -> Value:
        name = f"{value}/moved_scale_{len(self.stored)}"
        self.stored[name] = onnx.numpy_helper.from_array(factors.astype("f2" if precision == "f16" else "f4"), name)
        return self._add("Mul", value, name)

    def cast(self, value: Value, precision: str) -> Value:
        name = self._add("Cast", value, to=onnx_type_number(precision))
        if precision == "f16":
            self.halves.add(name)
        return name

    def _needed(self, outputs: Iterable[str]) -> list[str]:
        names = list(dict.fromkeys(outputs))
        seen = set(names)
        for name in names:
            for other in _read_names(self.makers[name]) if name in self.makers else ():
                if other not in seen:
                    seen.add(other)
                    names.append(other)
        return names

    def _nodes_in_order(self, needed: Sequence[str]) -> list[Any]:
        nodes = list({id(node): node for name in reversed(needed) if (node := self.makers.get(name))}.values())
        position = {name: at for at, node in enumerate(nodes) for name in node.output if name}
        producers = [[position[name] for name in _read_names(node) if name in position] for node in nodes]
        return [nodes[at] for at in sorted_positions(producers)]

    def _model_of(self, needed: Sequence[str]) -> Model:
        """Return the nodes and weights of these tensors, as a model without inputs and outputs."""
        protos = self.parts.protos
        opsets = {entry.domain: entry for model in protos for entry in model.opset_import}
        functions = {(one.domain, one.name): one for model in protos for one in model.functions}
        model = onnx.ModelProto(ir_version=max(4, *[model.ir_version for model in protos]))
        model.opset_import.extend(opsets.values())
        model.functions.extend(functions.values())
        model.graph.name = protos[Side.QUANTIZED].graph.name
        model.graph.node.extend(self._nodes_in_order(needed))
        model.graph.initializer.extend(self.stored[name] for name in needed if name in self.stored)
        return model

    def compile(self, side: Side | None, outputs: Mapping[Key, Value]) -> Program[Key]:
        ends = [self._add("Identity", value) for value in outputs.values()]
        needed = self._needed(ends)
        model = self._model_of(needed)
        inputs = [self.inputs[name] for name in needed if name in self.inputs and name not in self.stored]
        model.graph.input.extend(inputs)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ends)
        arrays = {value.name: (value.name.removeprefix(PREFIX), input_dtype(value)) for value in inputs}
        return Program(session(model, SHORTCUTS, self.halves), arrays, list(outputs))

    def _restore_operators(self) -> None:
        """A layer that was not rewired gets its integer operator back."""
        for operator, nodes in self.parts.spelled:
            if all(self.makers[node.output[0]] == node for node in nodes):
                self.makers[operator.output[0]] = operator

    def _in_arithmetic(self, dequantizer: Any) -> str:
        integers, scale, *zero_point = filter(None, dequantizer.input)
        scale_type = self.stored[scale].data_type
        value = self._add("Cast", integers, to=scale_type)
        if zero_point:
            value = self._add("Sub", value, self._add("Cast", zero_point[0], to=scale_type))
        return self._add("Mul", value, scale)

    def _keep_float_layers_float(self, needed: Sequence[str]) -> None:
        """ONNX Runtime quantizes a float layer between two quantizers anew, unless the first is spelled otherwise."""
        for node in [self.makers[name] for name in needed if name.startswith(PREFIX) and name in self.makers]:
            for at, name in enumerate(node.input):
                maker = self.makers.get(name)
                if maker is None or maker.op_type != ops.DEQUANTIZE or name.startswith(PREFIX):
                    continue
                scale = self.stored.get(maker.input[1])
                if scale is not None and all(size == 1 for size in scale.dims):
                    node.input[at] = self._in_arithmetic(maker)

    def _final_names(self, needed: Sequence[str], outputs: Mapping[str, str]) -> dict[str, str]:
        """Give each output's tensor its public name, and the float model's tensors theirs where those are free."""
        names = {value: name for name, value in outputs.items()}
        taken = dict.fromkeys([*outputs, *self.inputs], 1)
        for name in sorted(needed, key=lambda name: name.startswith(PREFIX)):
            if name and name not in names and (name not in self.inputs or name.startswith(PREFIX)):
                names[name] = unique(name.removeprefix(PREFIX), taken, "{}_{}")
        return names

    def finished(self) -> Model:
        quantized = self.parts.protos[Side.QUANTIZED]
        outputs = {value.name: value.name for value in quantized.graph.output}
        for (side, node), value in self.results.items():
            if side is Side.QUANTIZED:
                is_shared = value in outputs.values()
                outputs[self.output(side, Tensor(node))] = self._add("Identity", value) if is_shared else value
        self._restore_operators()
        self._keep_float_layers_float(self._needed(outputs.values()))
        needed = self._needed(outputs.values())
        model = self._model_of(needed)
        graph = model.graph
        unread = [name for node in graph.node for name in node.output]
        names = self._final_names(list(dict.fromkeys([*needed, *unread])), outputs)
        _rename(graph.node, names)
        node_names: dict[str, int] = {}
        for node in graph.node:
            node.name = node.name and unique(node.name.removeprefix(PREFIX), node_names, "{}_{}")
        for tensor in graph.initializer:
            tensor.name = names.get(tensor.name, tensor.name)
        graph.input.extend(value for value in quantized.graph.input if value.name not in self.stored)
        graph.output.extend(quantized.graph.output)
        graph.value_info.extend(one for one in quantized.graph.value_info if names.get(one.name) == one.name)
        for field in "producer_name", "producer_version", "domain", "model_version", "doc_string":
            setattr(model, field, getattr(quantized, field))
        model.metadata_props.extend(quantized.metadata_props)
        return model
