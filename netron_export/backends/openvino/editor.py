"""Rewires clones of OpenVINO models, which share their weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netron_export.backends.base import Backend, Model, Program, Value
from netron_export.backends.network import Edge, Node, Tensor
from netron_export.errors import require
from netron_export.samples.inputs import Array

ov = require("openvino", "running an OpenVINO model")
op = require("openvino.opset13", "running an OpenVINO model")

POSITION = "netron_export_position"
"""The key under which each operation knows its node in the backend's graph, as its clones then do."""


def _readable(value: Value) -> Value:
    """Return a tensor in a type that NumPy has."""
    return op.convert(value, "f32").output(0) if value.get_element_type() == ov.Type.bf16 else value


class OpenVinoEditor:
    def __init__(self, models: Mapping[Backend, Model], compile: Callable[[Model, list[str]], Program]) -> None:
        self.copies = [model.clone() for model in models.values()]
        self.first, self._compile = next(iter(models)), compile
        self.ops = {}
        for backend, copy in zip(models, self.copies, strict=True):
            self.ops[backend] = {int(node.get_rt_info()[POSITION].astype(str)): node for node in copy.get_ops()}
        self.added: dict[str, Any] = {}

    def _op(self, node: Node) -> Any:
        return self.ops[node.backend][node.position]

    def value(self, tensor: Tensor) -> Value:
        return self._op(tensor.producer).output(tensor.output)

    def source(self, edge: Edge) -> Value:
        return self._op(edge.reader).input_value(int(edge.port_id))

    def feed(self, edge: Edge, value: Value) -> None:
        self._op(edge.reader).input(int(edge.port_id)).replace_source_output(value)

    def new_input(self, name: str, like: Tensor) -> Value:
        value = self.value(like)
        if name not in self.added:
            self.added[name] = op.parameter(value.get_partial_shape(), _readable(value).get_element_type())
        return self.cast(self.added[name].output(0), value.get_element_type().get_type_name())

    def switch(self, name: str, on: Value, off: Value) -> Value:
        return op.select(self.added.setdefault(name, op.parameter([], ov.Type.boolean)), on, off).output(0)

    def sum(self, first: Value, second: Value) -> Value:
        return op.add(first, second).output(0)

    def scaled(self, value: Value, factors: Array, precision: str) -> Value:
        name = f"{value.get_node().get_friendly_name()}/moved_scale"
        return op.multiply(value, op.constant(factors, value.get_element_type()), name=name).output(0)

    def cast(self, value: Value, precision: str) -> Value:
        if value.get_element_type().get_type_name() == precision:
            return value
        return op.convert(value, precision).output(0)

    def compile(self, values: Sequence[Value], *, is_whole: bool) -> Program:
        parameters, sinks = dict(self.added), []
        if is_whole:
            parameters |= zip([one.names[0] for one in self.first.inputs], self.copies[0].get_parameters(), strict=True)
            sinks = self.copies[0].get_sinks()
        results = [op.result(_readable(value)) for value in values]
        return self._compile(ov.Model(results, sinks, list(parameters.values())), list(parameters))

    def finished(self) -> Model:
        self.copies[0].validate_nodes_and_infer_types()
        model = self.copies[0].clone()  # it leaves behind what no output needs
        for node in model.get_ops():
            if POSITION in node.get_rt_info():
                del node.get_rt_info()[POSITION]
        for port, before in zip(model.outputs, self.first.model.outputs, strict=True):
            port.get_tensor().set_names(before.get_names())
        return model
