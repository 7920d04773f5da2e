"""Runs one TFLite model with LiteRT's interpreter on the CPU.

XNNPACK is always on, as it is by default: the kernels behind it compute a weight in blocks wrongly, and in silence.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from netron_export.backends.base import Program, does_not_run
from netron_export.backends.litert.model import PACKAGE, PURPOSE, Graph, Operator, Tensor, constant, needed, serialize
from netron_export.errors import ExportError, first_line, require
from netron_export.samples.inputs import Array, np
from netron_export.support.output import without_native_stderr

litert = require("ai_edge_litert.interpreter", PURPOSE, PACKAGE)


class Session:
    def __init__(self, data: bytes, graph: Graph) -> None:
        self.data = data
        self.has_resources = any(one.kind == "VAR_HANDLE" for one in graph.operators)
        """Only a new interpreter has them as they were at first."""
        self.interpreter: Any = None
        self.shapes: list[tuple[int, ...]] | None = None

    def _load(self) -> None:
        try:
            self.interpreter = litert.Interpreter(model_content=self.data)
        except (ValueError, RuntimeError) as error:
            raise ExportError(f"LiteRT cannot load the model ({first_line(error)}). Check that it runs.") from error
        self.inputs = [one["index"] for one in self.interpreter.get_input_details()]
        self.outputs = [one["index"] for one in self.interpreter.get_output_details()]
        self.shapes = None

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        shapes = [array.shape for array in arrays]
        with without_native_stderr():
            if self.interpreter is None or self.has_resources:
                self._load()
            try:
                if shapes != self.shapes:
                    for at, shape in zip(self.inputs, shapes, strict=True):
                        self.interpreter.resize_tensor_input(at, shape)
                    self.interpreter.allocate_tensors()
                    self.shapes = shapes
                self.interpreter.reset_all_variables()
                for at, array in zip(self.inputs, arrays, strict=True):
                    self.interpreter.set_tensor(at, array)
                self.interpreter.invoke()
                return [self.interpreter.get_tensor(at) for at in self.outputs]
            except (ValueError, RuntimeError) as error:
                self.interpreter = None
                if "custom op" in str(error):
                    fix = "Pass the model from before that operator was put in"
                    raise ExportError(f"LiteRT cannot run the model ({first_line(error)}). {fix}.") from error
                raise does_not_run(first_line(error)) from error


def fitted(array: Array, tensor: Tensor) -> Array:
    """Return an array in an input's type. Floats for integers with a scale are quantized."""
    array = np.asarray(array)
    if tensor.is_quantized and array.dtype.kind == "f":
        return tensor.quantize(array)
    return np.asarray(array, tensor.type, order="C")


def _with_weights_dequantized(operators: Sequence[Operator]) -> tuple[list[Operator], dict[Tensor, Tensor]]:
    """Return the operators without the dequantizers of constants, and what those give. LiteRT's take no bias."""
    kept, floats = [], {}
    for one in operators:
        stored = one.operands[0] if one.kind == "DEQUANTIZE" else None
        if stored and stored.data is not None and not stored.table.sparsity:
            floats[one.outputs[0]] = constant(one.outputs[0].name, stored.values().astype(np.float32))
        else:
            kept.append(replace(one, inputs=[tensor and floats.get(tensor, tensor) for tensor in one.inputs]))
    return kept, floats


def program(
    operators: Sequence[Operator], inputs: Mapping[Tensor, str], wanted: Sequence[Tensor], kept: Sequence[Operator]
) -> Program:
    """Return a program that gives some tensors, and also runs ``kept``. ``inputs`` has the names in a sample."""
    operators, floats = _with_weights_dequantized(needed(operators, wanted, kept))
    wanted = [floats.get(tensor, tensor) for tensor in wanted]
    constants = {tensor: tensor.values() for tensor in wanted if tensor.data is not None}
    computed = [tensor for tensor in dict.fromkeys(wanted) if tensor not in constants and tensor not in inputs]
    read = {tensor for one in operators for tensor in one.operands}
    graph = Graph([tensor for tensor in inputs if tensor in read], computed, operators)
    session = Session(serialize(graph), graph) if computed else None
    given = [tensor for tensor in inputs if tensor in read or tensor in wanted]

    def run(sample: Mapping[str, Array]) -> list[Array]:
        arrays = constants | {tensor: fitted(sample[inputs[tensor]], tensor) for tensor in given}
        if session:
            arrays.update(zip(computed, session.run([arrays[tensor] for tensor in graph.inputs]), strict=True))
        return [arrays[tensor] for tensor in wanted]

    return run
