"""Runs ONNX models with ONNX Runtime on the CPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from netron_export import ops, readers
from netron_export.errors import ExportError, first_line, require
from netron_export.graph.desc import UNRANKED, NodeDesc
from netron_export.graph.dtypes import onnx_type_number
from netron_export.readers.onnx.inference import value_type
from netron_export.running.base import Array, Input, Side, Value
from netron_export.running.qoperator import spell_as_qdq

onnx = require("onnx", "running an ONNX model")
runtime = require("onnxruntime", "running an ONNX model")

_PREFIXES = {Side.ORIGINAL: "original/", Side.QUANTIZED: ""}
_LARGEST_MODEL = 2**31 - 1  # bytes that protobuf can hold


def _loaded(source: Any) -> Any:
    """Return a model that is ours to change."""
    if not isinstance(source, Path):
        model = onnx.ModelProto()
        model.CopyFrom(getattr(source, "model_proto", source))
        return model
    readers.read(source)  # it names what is wrong with a file
    try:
        return onnx.load(source)
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ExportError(
            f"{source}: its weights cannot be read ({first_line(error)}). Put their file beside it."
        ) from error


def _opset(model: Any) -> int:
    return int(max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0))


def _in_opset(model: Any, version: int) -> Any:
    """A quantizer may raise the opset, and the two models must be able to share one graph."""
    try:
        return model if _opset(model) >= version else onnx.version_converter.convert_version(model, version)
    except (RuntimeError, ValueError, onnx.version_converter.ConvertError) as error:
        raise ExportError(
            f"the float model does not convert to opset {version} ({first_line(error)}). Export it in that."
        ) from error


def _described_inputs(model: Any) -> list[Input]:
    stored = {tensor.name for tensor in model.graph.initializer}
    found = []
    for value in model.graph.input:
        if value.name not in stored:
            shape = value_type(value.type).shape
            dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type or onnx.TensorProto.FLOAT)
            found.append(Input([value.name], dtype, None if shape == UNRANKED else shape))
    return found


def _read_names(node: Any) -> Iterator[str]:
    """A body may read tensors from outside."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read_names(inner)


class _Program:
    def __init__(self, model: Any, names: Mapping[str, str], is_fused: bool = False) -> None:
        """``names`` are the program's names of the model's inputs."""
        self.names = names
        options = runtime.SessionOptions()
        if not is_fused:  # a fused layer has no float result to look at
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self.session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common base
            raise ExportError(
                f"ONNX Runtime cannot load the model ({first_line(error)}). Check that it runs."
            ) from error

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        try:
            return list(self.session.run(None, {own: inputs[name] for own, name in self.names.items()}))
        except Exception as error:
            raise ExportError(
                f"the model does not run on a sample ({first_line(error)}). Check the samples' shapes."
            ) from error


class _Workbench:
    """A value is a tensor's name. Only the nodes are copied, and only the weights that a program needs."""

    def __init__(self, models: Models) -> None:
        self.models = models
        graphs = [model.graph for model in models.protos]
        nodes = onnx.GraphProto(node=[node for graph in graphs for node in graph.node]).node
        self.makers = {name: node for node in nodes for name in node.output if name}
        self.stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self.inputs = {value.name: value for graph in graphs for value in graph.input}
        self.results: dict[tuple[Side, str], str] = {}

    def _node(self, side: Side, node: NodeDesc) -> Any:
        return self.makers[_PREFIXES[side] + next(port.name for port in node.outputs if port.name)]

    def _add(self, op_type: str, *inputs: str) -> str:
        name = f"added/{len(self.makers)}"
        self.makers[name] = onnx.helper.make_node(op_type, inputs, [name])
        return name

    def output(self, side: Side, node: NodeDesc, position: int = 0) -> Value:
        return _PREFIXES[side] + node.outputs[position].name

    def source(self, side: Side, node: NodeDesc, port_id: str) -> Value:
        if node.node_type == ops.OUTPUT:
            return self.results.get((side, node.node_id), _PREFIXES[side] + node.name)
        return self._node(side, node).input[int(port_id)]

    def feed(self, side: Side, node: NodeDesc, port_id: str, value: Value) -> None:
        if node.node_type == ops.OUTPUT:
            self.results[side, node.node_id] = value
        elif int(port_id) < len(self._node(side, node).input):  # else one that only its body reads
            self._node(side, node).input[int(port_id)] = value

    def new_input(self, name: str, side: Side, node: NodeDesc, position: int) -> Value:
        number = onnx_type_number(node.outputs[position].precision) or onnx.TensorProto.FLOAT
        self.inputs[name] = onnx.helper.make_tensor_value_info(name, number, None)
        return name

    def switch(self, name: str, on: Value, off: Value) -> Value:
        self.inputs[name] = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.BOOL, [1])
        return self._add("Where", name, on, off)

    def scaled(self, value: Value, factors: Array) -> Value:
        name = f"factors/{len(self.stored)}"
        self.stored[name] = onnx.numpy_helper.from_array(factors, name)
        return self._add("Mul", value, name)

    def _needed(self, outputs: Sequence[str]) -> list[str]:
        names, seen = list(outputs), set(outputs)
        for name in names:
            if name in self.makers:
                fresh = dict.fromkeys(other for other in _read_names(self.makers[name]) if other not in seen)
                seen.update(fresh)
                names += fresh
        return names

    def compile(self, side: Side | None, outputs: Sequence[Value]) -> _Program:
        ends = [self._add("Identity", value) for value in outputs]
        needed, first, second = self._needed(ends), *self.models.protos
        opsets = {entry.domain: entry for model in (first, second) for entry in model.opset_import}
        functions = {
            (function.domain, function.name): function for model in (first, second) for function in model.functions
        }
        model = onnx.ModelProto(
            ir_version=max(first.ir_version, second.ir_version),
            opset_import=opsets.values(),
            functions=functions.values(),
        )
        graph = model.graph
        graph.name = "blame"
        # ONNX Runtime sorts the nodes itself.
        graph.node.extend({id(node): node for name in reversed(needed) if (node := self.makers.get(name))}.values())
        graph.initializer.extend(self.stored[name] for name in needed if name in self.stored)
        graph.input.extend(self.inputs[name] for name in needed if name in self.inputs and name not in self.stored)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in ends)
        return _Program(model, {value.name: value.name.removeprefix(_PREFIXES[Side.ORIGINAL]) for value in graph.input})


class Models:
    uses_integer_kernels = False

    def __init__(self, *sources: Any) -> None:
        original, quantized = map(_loaded, sources)
        if (
            sum(len(tensor.raw_data) for model in (original, quantized) for tensor in model.graph.initializer)
            > _LARGEST_MODEL
        ):
            raise ExportError(
                "the two models hold over 2 GiB, which is ONNX's limit. Convert both with openvino.convert_model."
            )
        original = _in_opset(original, _opset(quantized))
        self.is_from_onnx_runtime = quantized.producer_name == "onnx.quantize"
        self.shares_quantizers = self.is_from_onnx_runtime and not any(
            node.op_type == "DynamicQuantizeLinear" for node in quantized.graph.node
        )
        self._deployed = _Program(quantized, {one.names[0]: one.names[0] for one in _described_inputs(quantized)}, True)
        for model in original, quantized:
            spell_as_qdq(model)
        self.graphs = readers.read(original), readers.read(quantized)
        self.inputs = _described_inputs(original), _described_inputs(quantized)
        self.protos = (
            onnx.compose.add_prefix(original, _PREFIXES[Side.ORIGINAL], rename_functions=False, inplace=True),
            quantized,
        )

    def workbench(self) -> _Workbench:
        return _Workbench(self)

    def emulate(self) -> None:
        """A workbench always does."""

    def as_deployed(self) -> _Program:
        return self._deployed
