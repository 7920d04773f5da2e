"""Runs OpenVINO models on the CPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from netron_export import readers
from netron_export.errors import ExportError, first_line, require
from netron_export.graph.desc import GraphDesc, NodeDesc, walk
from netron_export.graph.dtypes import dimension
from netron_export.running.base import Array, Input, Side, Value

ov = require("openvino", "running an OpenVINO model")
op = require("openvino.opset13", "running an OpenVINO model")

# Left to itself, the CPU computes in bf16 and quantizes activations and caches, which is not the model's doing.
_EXACT = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0, "KV_CACHE_PRECISION": "f32"}
_EMULATED = {**_EXACT, "LP_TRANSFORMS_MODE": "NO"}
_ID = "netron_export_id"


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return b"netron_export=" in file.read(4096)


def _opened(core: Any, path: Path) -> Any:
    described = readers.read(path)  # it names what is wrong with a file better than OpenVINO does
    if _is_export(path):
        raise ExportError(f"{path}: an export has no weights and cannot run. Pass the model's own .xml, with its .bin.")
    weights = path.with_suffix(".bin")
    if not weights.is_file() and any(node.node_type == "Const" for node in walk(described)):
        raise ExportError(f"{weights}: no such file. Running a model needs the .bin with its weights beside the .xml.")
    try:
        return core.read_model(path)
    except RuntimeError as error:
        raise ExportError(
            f"{path}: OpenVINO cannot read it ({_reason(error)}). Is the .bin whole, and its own?"
        ) from error


def _reason(error: Exception) -> str:
    """OpenVINO lists the files that an error passed through first."""
    return first_line(RuntimeError(str(error).strip().rpartition("\n")[2]))


def _described_inputs(model: Any) -> list[Input]:
    found = []
    for port in model.inputs:
        shape, own = port.get_partial_shape(), port.get_node().get_friendly_name()
        names = sorted(port.get_names(), key=lambda name: (name[0].isdigit(), name != own, len(name), name))
        dims = None if shape.rank.is_dynamic else [dimension(dim.to_string()) for dim in shape]
        found.append(Input([*names, own], port.get_element_type().to_dtype(), dims))
    return found


class _Program:
    def __init__(self, core: Any, model: Any, names: list[str], config: Mapping[str, object]) -> None:
        self.names = names
        try:
            self.request = core.compile_model(model, "CPU", config).create_infer_request()
        except RuntimeError as error:
            raise ExportError(
                f"OpenVINO cannot compile the model ({_reason(error)}). Check that it runs on the CPU."
            ) from error

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        try:
            self.request.reset_state()
            for at, name in enumerate(self.names):
                self.request.set_input_tensor(at, ov.Tensor(inputs[name].copy()))
            self.request.infer(share_outputs=True)
        except RuntimeError as error:
            raise ExportError(
                f"the model does not run on a sample ({_reason(error)}). Check the samples' shapes."
            ) from error
        return [tensor.data for tensor in self.request.output_tensors]


class _Workbench:
    def __init__(self, models: Models) -> None:
        self.models = models
        self.copies = [model.clone() for model in models.tagged]
        self.ops = [{node.get_rt_info()[_ID].astype(str): node for node in model.get_ops()} for model in self.copies]
        self.added: dict[str, Any] = {}

    def output(self, side: Side, node: NodeDesc, position: int = 0) -> Value:
        return self.ops[side][node.node_id].output(position)

    def source(self, side: Side, node: NodeDesc, port_id: str) -> Value:
        return self.ops[side][node.node_id].input_value(int(port_id))

    def feed(self, side: Side, node: NodeDesc, port_id: str, value: Value) -> None:
        self.ops[side][node.node_id].input(int(port_id)).replace_source_output(value)

    def new_input(self, name: str, side: Side, node: NodeDesc, position: int) -> Value:
        like = self.output(side, node, position)
        return self.added.setdefault(name, op.parameter(like.get_partial_shape(), like.get_element_type())).output(0)

    def switch(self, name: str, on: Value, off: Value) -> Value:
        return op.select(self.added.setdefault(name, op.parameter([1], ov.Type.boolean)), on, off).output(0)

    def scaled(self, value: Value, factors: Array) -> Value:
        return op.multiply(value, op.constant(factors, value.get_element_type())).output(0)

    def compile(self, side: Side | None, outputs: Sequence[Value]) -> _Program:
        parameters, sinks = dict(self.added), []
        if side is not None:
            names = [described.names[0] for described in self.models.inputs[side]]
            parameters |= zip(names, self.copies[side].get_parameters(), strict=True)
            sinks = self.copies[side].get_sinks()
        results = [op.result(_readable(value)) for value in outputs]
        model = ov.Model(results, sinks, list(parameters.values()))
        return _Program(self.models.core, model, list(parameters), self.models.config)


def _readable(value: Value) -> Value:
    """NumPy has no bf16."""
    return op.convert(value, "f32") if value.get_element_type() == ov.Type.bf16 else value


def _tagged(model: Any) -> tuple[Any, GraphDesc]:
    """Return a copy in which each operation knows its node, as all later copies then do. They share the weights."""
    copy = model.clone()
    graph = readers.read(copy)
    for node in graph.nodes:
        node.source.get_rt_info()[_ID] = node.node_id
    return copy, graph


class Models:
    shares_quantizers = is_from_onnx_runtime = False

    def __init__(self, *sources: Any) -> None:
        self.core = ov.Core()
        models = [_opened(self.core, source) if isinstance(source, Path) else source for source in sources]
        self.tagged, self.graphs = zip(*map(_tagged, models), strict=True)
        self.inputs = tuple(map(_described_inputs, models))
        self.uses_integer_kernels = any(node.node_type == "FakeQuantize" for node in self.graphs[Side.QUANTIZED].nodes)
        self.config = _EXACT
        self._deployed: _Program | None = None

    def workbench(self) -> _Workbench:
        return _Workbench(self)

    def emulate(self) -> None:
        names = [described.names[0] for described in self.inputs[Side.QUANTIZED]]
        self._deployed = _Program(self.core, self.tagged[Side.QUANTIZED], names, _EXACT)
        self.uses_integer_kernels, self.config = False, _EMULATED

    def as_deployed(self) -> _Program | None:
        return self._deployed
