"""Runs OpenVINO models on the CPU."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic

from netron_export import readers
from netron_export.errors import ExportError, first_line, require
from netron_export.graph.desc import GraphDesc, walk
from netron_export.graph.dtypes import dimension
from netron_export.running.base import Array, Input, Key, Model, Shortcut, Side, Tensor, Value, does_not_run
from netron_export.running.openvino_exact import round_halves, spell_quantizers

ov = require("openvino", "running an OpenVINO model")
op = require("openvino.opset13", "running an OpenVINO model")

_POSITION = "netron_export_position"
_WIDENS = Shortcut("computes f16 tensors in f32, which a GPU does not", "")
_FUSES_QUANTIZERS = Shortcut("fuses quantizers wrongly", "")


def _option(words: str, key: str, value: object, in_kernels: bool = False) -> tuple[Shortcut, dict[str, object]]:
    return Shortcut(words, f"compile_model(..., config={ {key: value}!r})", in_kernels), {key: value}


_CONFIGS = dict(
    [
        _option("computes in 16 bits on this processor", "INFERENCE_PRECISION_HINT", "f32"),
        _option("quantizes the inputs of compressed layers", "DYNAMIC_QUANTIZATION_GROUP_SIZE", 0),
        _option("quantizes the attention's cache", "KV_CACHE_PRECISION", "f32"),
        _option("uses integer kernels that go wrong on this processor", "LP_TRANSFORMS_MODE", "NO", in_kernels=True),
        _option("fuses operations", "SNIPPETS_MODE", "DISABLE"),
        (_WIDENS, {}),
        (_FUSES_QUANTIZERS, {}),
    ]
)


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return b"netron_export=" in file.read(4096)


def opened(core: Any, path: Path) -> Any:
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
            f"{path}: OpenVINO cannot read it ({reason_of(error)}). Is the .bin whole, and its own?"
        ) from error


def reason_of(error: Exception) -> str:
    """OpenVINO lists the files that an error passed through first."""
    return first_line(RuntimeError(str(error).strip().rpartition("\n")[2]))


def described_inputs(model: Any) -> list[Input]:
    inputs = []
    for port in model.inputs:
        shape, own = port.get_partial_shape(), port.get_node().get_friendly_name()
        names = sorted(port.get_names(), key=lambda name: (name[0].isdigit(), name != own, len(name), name))
        dims = None if shape.rank.is_dynamic else [dimension(dim.to_string()) for dim in shape]
        inputs.append(Input([*names, own], port.get_element_type().to_dtype(), dims))
    return inputs


class _Program(Generic[Key]):
    def __init__(self, compiled: Any, names: Sequence[str], keys: Sequence[Key]) -> None:
        self.request, self.names, self.keys = compiled.create_infer_request(), names, keys
        self.dtypes = [port.get_element_type().to_dtype() for port in compiled.inputs]

    def __call__(self, inputs: Mapping[str, Array]) -> dict[Key, Array]:
        try:
            self.request.reset_state()
            for at, name in enumerate(self.names):
                self.request.set_input_tensor(at, ov.Tensor(inputs[name].astype(self.dtypes[at], order="C")))
            self.request.infer(share_outputs=True)
        except RuntimeError as error:
            raise does_not_run(reason_of(error)) from error
        return {key: tensor.data for key, tensor in zip(self.keys, self.request.output_tensors, strict=True)}


def _readable(value: Value) -> Value:
    """NumPy has no bf16."""
    return op.convert(value, "f32").output(0) if value.get_element_type() == ov.Type.bf16 else value


def _position(node: Any) -> int:
    return int(node.get_rt_info()[_POSITION].astype(str))


class _Workbench:
    def __init__(self, models: Models, copies: Sequence[Model]) -> None:
        self.models, self.copies = models, copies
        self.ops = [{_position(node): node for node in model.get_ops()} for model in copies]
        self.added: dict[str, Any] = {}

    def output(self, side: Side, tensor: Tensor) -> Value:
        return self.ops[side][tensor.node].output(tensor.output)

    def source(self, side: Side, node: int, port_id: str) -> Value:
        return self.ops[side][node].input_value(int(port_id))

    def feed(self, side: Side, node: int, port_id: str, value: Value) -> None:
        self.ops[side][node].input(int(port_id)).replace_source_output(value)

    def new_input(self, name: str, side: Side, like: Tensor) -> Value:
        value = self.output(side, like)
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

    def compile(self, side: Side | None, outputs: Mapping[Key, Value]) -> _Program[Key]:
        parameters, sinks = dict(self.added), []
        if side is not None:
            parameters |= zip(self.models.input_names(side), self.copies[side].get_parameters(), strict=True)
            sinks = self.copies[side].get_sinks()
        results = [op.result(_readable(value)) for value in outputs.values()]
        model = ov.Model(results, sinks, list(parameters.values()))
        return _Program(self.models.compiled(model, _CONFIGS), list(parameters), list(outputs))

    def finished(self) -> Model:
        self.copies[Side.QUANTIZED].validate_nodes_and_infer_types()
        model = self.copies[Side.QUANTIZED].clone()  # it leaves behind what no output needs
        for node in model.get_ops():
            if _POSITION in node.get_rt_info():
                del node.get_rt_info()[_POSITION]
        for port, before in zip(model.outputs, self.models.tagged[Side.QUANTIZED].outputs, strict=True):
            port.get_tensor().set_names(before.get_names())
        return model


def _tagged(model: Model) -> tuple[Model, GraphDesc]:
    """Return a copy in which each operation knows its node, as all later copies then do. They share the weights."""
    copy = model.clone()
    graph = readers.read(copy)
    for at, node in enumerate(graph.nodes):
        node.source.get_rt_info()[_POSITION] = str(at)
    return copy, graph


class Models:
    name, producer = "OpenVINO", ""
    shortcuts = tuple(_CONFIGS)
    inner_quantizers: Mapping[int, Any] = {}

    def __init__(self, core: Any, models: Sequence[Model]) -> None:
        self.core = core
        self.tagged, self.graphs = zip(*map(_tagged, models), strict=True)
        self.inputs = tuple(map(described_inputs, models))
        self.results = tuple(list(map(_position, model.get_results())) for model in self.tagged)

    @property
    def advanced_options(self) -> str:
        model, path = self.tagged[Side.QUANTIZED], ["nncf", "quantization", "advanced_parameters"]
        return str(model.get_rt_info(path).astype(str)) if model.has_rt_info(path) else ""

    def input_names(self, side: Side) -> list[str]:
        return [described.names[0] for described in self.inputs[side]]

    def workbench(self) -> _Workbench:
        return _Workbench(self, [model.clone() for model in self.tagged])

    def compiled(self, model: Model, without: Collection[Shortcut]) -> Any:
        config: dict[str, object] = {}
        for shortcut in without:
            config |= _CONFIGS[shortcut]
        model = model.clone()
        if _FUSES_QUANTIZERS in without:
            spell_quantizers(model)
        if _WIDENS in without:
            round_halves(model)
        try:
            return self.core.compile_model(model, "CPU", config)
        except RuntimeError as error:
            raise ExportError(
                f"OpenVINO cannot compile the model ({reason_of(error)}). Check that it runs on the CPU."
            ) from error

    def deployed(self, without: Collection[Shortcut] = ()) -> _Program[int]:
        model = self.tagged[Side.QUANTIZED]
        return _Program(self.compiled(model, without), self.input_names(Side.QUANTIZED), range(len(model.outputs)))


def load(*sources: Model | Path) -> Models:
    core = ov.Core()
    return Models(core, [opened(core, source) if isinstance(source, Path) else source for source in sources])
