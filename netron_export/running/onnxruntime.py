"""A float ONNX model and its quantized twin, for ONNX Runtime to run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from netron_export import ops, readers
from netron_export.errors import require
from netron_export.graph.desc import UNRANKED, NodeDesc
from netron_export.readers.onnx.inference import value_type
from netron_export.running.base import Array, Input, Model, Shortcut, Side
from netron_export.running.onnx_bench import PREFIX, Parts, Workbench, input_dtype
from netron_export.running.onnx_files import copy_of, load_with_weights
from netron_export.running.onnx_session import SHORTCUTS, Program, session
from netron_export.running.onnx_twin import as_quantized_from, name_dynamic_steps, opset_of
from netron_export.running.qoperator import spell_as_qdq

onnx = require("onnx", "running an ONNX model")


def own_copy(source: Model | Path) -> Model:
    """Return a model that is ours to change."""
    if isinstance(source, Path):
        return load_with_weights(source)
    return copy_of(getattr(source, "model_proto", source))


def described_inputs(model: Model) -> list[Input]:
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = []
    for value in model.graph.input:
        if value.name not in stored:
            shape = value_type(value.type).shape
            inputs.append(Input([value.name], input_dtype(value), None if shape == UNRANKED else shape))
    return inputs


def _tensor_names(node: NodeDesc, prefix: str) -> list[str]:
    """An input, an output and an initializer have no node of ONNX's, and are called as their tensor is."""
    names = [node.name] if node.source is None else node.source.output
    return [name and prefix + name for name in names]


class Models:
    name, shortcuts, advanced_options = "ONNX Runtime", SHORTCUTS, ""
    inner_quantizers: Mapping[int, Callable[[Array], Array]] = {}

    def __init__(self, parts: Parts, inputs: list[list[Input]], untouched: Model) -> None:
        self.parts, self.inputs, self.untouched = parts, inputs, untouched
        self.graphs, self.producer = parts.graphs, untouched.producer_name
        self.results = [ops.output_positions(graph.nodes) for graph in parts.graphs]

    def workbench(self) -> Workbench:
        return Workbench(self.parts)

    def deployed(self, without: Collection[Shortcut] = ()) -> Program[int]:
        model = copy_of(self.untouched)
        inputs = {one.names[0]: (one.names[0], one.dtype) for one in self.inputs[Side.QUANTIZED]}
        return Program(session(model, without, self.parts.halves), inputs, range(len(model.graph.output)))


def load(*sources: Model | Path) -> Models:
    original, untouched = map(own_copy, sources)
    protos = original, quantized = as_quantized_from(original, untouched), copy_of(untouched)
    for model in protos:
        name_dynamic_steps(model)
    spell_as_qdq(original, opset_of(original))
    spelled = spell_as_qdq(quantized, opset_of(quantized))
    graphs, inputs = [readers.read(model) for model in protos], [described_inputs(model) for model in protos]
    tensor_names, halves = [], set()
    for graph, prefix in zip(graphs, (PREFIX, ""), strict=True):
        tensor_names.append([_tensor_names(node, prefix) for node in graph.nodes])
        halves |= {prefix + port.name for node in graph.nodes for port in node.outputs if port.precision == "f16"}
    onnx.compose.add_prefix(original, PREFIX, rename_functions=False, inplace=True)
    return Models(Parts(protos, graphs, tensor_names, frozenset(halves - {""}), spelled), inputs, untouched)
