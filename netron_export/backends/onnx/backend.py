"""An ONNX model, loaded in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from netron_export import readers
from netron_export.backends.base import Backend, Editor, Model, Optimization, Program, Timer
from netron_export.backends.network import Node, Tensor
from netron_export.backends.onnx import files
from netron_export.backends.onnx.alignment import as_quantized_from, name_dynamic_steps, opset_of
from netron_export.backends.onnx.editor import OnnxEditor, Spelling, name_of
from netron_export.backends.onnx.qoperator import spell_as_qdq
from netron_export.backends.onnx.session import OPTIMIZATIONS, input_dtype, program
from netron_export.backends.onnx.timer import OnnxTimer
from netron_export.errors import ExportError, require
from netron_export.graph.desc import UNRANKED, GraphDesc
from netron_export.readers.onnx.inference import value_type
from netron_export.samples.inputs import Input
from netron_export.support import output

onnx = require("onnx", "running an ONNX model")


class OnnxBackend:
    runtime = "ONNX Runtime"
    optimizations: Sequence[Optimization] = OPTIMIZATIONS

    def __init__(self, source: Model | Path) -> None:
        if isinstance(source, Path):
            self.model = files.load_with_weights(source)
        else:
            self.model = files.copy_of(getattr(source, "model_proto", source))
        if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in self.model.graph.initializer):
            raise ExportError("the ModelProto was loaded without its weights. Pass the path of its file.")
        self._candidate: Model = None

    @property
    def inputs(self) -> list[Input]:
        stored = {tensor.name for tensor in self.model.graph.initializer}
        inputs = []
        for value in self.model.graph.input:
            if value.name not in stored:
                shape = value_type(value.type).shape
                inputs.append(Input([value.name], input_dtype(value), None if shape == UNRANKED else shape))
        return inputs

    @property
    def outputs(self) -> list[list[str]]:
        return [[value.name] for value in self.model.graph.output]

    def align_with(self, candidate: Backend) -> None:
        self._candidate = candidate.model

    @cached_property
    def spelling(self) -> Spelling:
        """The model in the form that is measured and edited, in which every layer takes and gives floats."""
        model = files.copy_of(self.model)
        if self._candidate is not None:
            model = as_quantized_from(model, self._candidate)
        name_dynamic_steps(model)
        replaced = spell_as_qdq(model, opset_of(model))
        graph = readers.read(model)
        types = {port.name: port.precision for node in graph.nodes for port in node.outputs if port.name}
        return Spelling(model, graph, types, replaced)

    @property
    def graph(self) -> GraphDesc:
        return self.spelling.graph

    def compile(self, tensors: Sequence[Tensor] = (), disabled: Collection[Optimization] = ()) -> Program:
        model = files.copy_of(self.spelling.model if tensors else self.model)
        names = list(map(name_of, tensors)) or [value.name for value in model.graph.output]
        given = {value.name for value in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name not in given)
        inputs = {one.names[0]: (one.names[0], one.dtype) for one in self.inputs}
        return program(model, inputs, names, disabled, self.spelling.halves if disabled else ())

    def editor(self, *others: Backend) -> Editor:
        return OnnxEditor({one: one.spelling for one in (self, *others) if isinstance(one, OnnxBackend)})

    def input_quantizer(self, node: Node) -> None:
        return None

    def timer(self, scratch_folder: Path) -> Timer:
        return OnnxTimer(self.model, scratch_folder)

    def save(self, path: Path) -> None:
        """Write the model. A large one is used up: its weights move into the side file."""
        output.write_together(files.file_contents(self.model, path, path.with_name(f"{path.name}.data")))
