"""Runs one ONNX model with ONNX Runtime on the CPU, with or without each of its optimizations."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any

from netron_export.backends.base import Model, Optimization, Program, does_not_run
from netron_export.backends.onnx.files import loadable
from netron_export.backends.onnx.qoperator import op_of_proto
from netron_export.errors import ExportError, first_line, require
from netron_export.samples.inputs import Array, np

onnx = require("onnx", "running an ONNX model")
runtime = require("onnxruntime", "running an ONNX model")

SATURATES = Optimization(
    "uses integer kernels that overflow on this processor",
    'SessionOptions.add_session_config_entry("session.x64quantprecision", "1")',
    in_kernels=True,
)
REQUANTIZES = Optimization(
    "quantizes float layers that stand between two quantizers",
    'InferenceSession(..., disabled_optimizers=["WeightBiasQuantization"])',
)
NARROWS_INPUTS = Optimization(
    "narrows the inputs of MatMulNBits", "MatMulNBitsQuantizer(..., accuracy_level=0)", input_group=32
)
WIDENS = Optimization("computes f16 tensors in f32, which a GPU does not", "")
OPTIMIZES = Optimization("fuses operations", "SessionOptions.graph_optimization_level = ORT_DISABLE_ALL")
OPTIMIZATIONS = SATURATES, REQUANTIZES, NARROWS_INPUTS, WIDENS, OPTIMIZES


def _add_unsigned(graph: Any, signed: Any) -> str:
    name = f"{signed.name}/unsigned/{len(graph.initializer)}"
    shifted = (onnx.numpy_helper.to_array(signed).astype("int16") + 128).astype("uint8")
    graph.initializer.append(onnx.numpy_helper.from_array(shifted, name))
    return name


def _make_weights_unsigned(graph: Any, outer: Mapping[str, Any]) -> None:
    """Add 128 to signed weights and their zero points. The sums stay the same, and u8 by u8 never overflows."""
    signed = {**outer, **{one.name: one for one in graph.initializer if one.data_type == onnx.TensorProto.INT8}}
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _make_weights_unsigned(attribute.g, signed)
        op = op_of_proto(node)
        if not (op.takes_integers or op.quantizes_input):
            continue
        ports = [str(at) for at, name in enumerate(node.input) if name in signed]
        weights = [port for port in ports if port in op.weights]
        zero_points = [port for port in ports if port in op.zero_points]
        unused = [
            at for at in range(len(node.input) + 3) if str(at) in op.zero_points and not any(node.input[at : at + 1])
        ]
        if len(weights) == len(ports) == len(unused) == 1:  # a zero point of 0 is left out
            zero = onnx.helper.make_tensor(f"{node.output[0]}/zero_point", onnx.TensorProto.INT8, [], [0])
            node.input.extend([""] * (unused[0] + 1 - len(node.input)))
            node.input[unused[0]], signed[zero.name] = zero.name, zero
            zero_points, ports = [str(unused[0])], [*ports, str(unused[0])]
        # Any other signed operand is the input's zero point, and s8 by s8 is exact.
        if len(weights) == len(zero_points) and len(ports) == 2 * len(weights):
            for at in map(int, ports):
                node.input[at] = _add_unsigned(graph, signed[node.input[at]])


def _keep_inputs_wide(graph: Any) -> None:
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _keep_inputs_wide(attribute.g)
            elif attribute.name == "accuracy_level":
                attribute.i = 1  # f32


_NUMBERS = {
    "splitter": 2.0**13 + 1,  # Veltkamp's, which leaves 11 of the 24 bits
    "smallest_normal": 2.0**-14,
    "subnormal_step": 0.75,  # around it, f32 has the steps that f16 has around zero
    "overflows_from": 65_520.0,
    "infinity": math.inf,
}


def _rounding(source: str, target: str) -> list[Any]:
    """The CPU drops a cast to f16 and back, so the rounding is spelled out in arithmetic."""
    nodes: list[Any] = []

    def add(op_type: str, *inputs: str, **attributes: int) -> str:
        operands = [f"half/{name}" if name in _NUMBERS else name for name in inputs]
        nodes.append(onnx.helper.make_node(op_type, operands, [f"{source}/{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    wide = add("Cast", source, to=onnx.TensorProto.FLOAT)
    size, spread = add("Abs", wide), add("Mul", wide, "splitter")
    normal = add("Sub", spread, add("Sub", spread, wide))
    subnormal = add("Sub", add("Add", wide, "subnormal_step"), "subnormal_step")
    nearest = add("Where", add("Less", size, "smallest_normal"), subnormal, normal)
    rounded = add("Where", add("Less", size, "overflows_from"), nearest, add("Mul", wide, "infinity"))
    add("Cast", rounded, to=onnx.TensorProto.FLOAT16)
    nodes[-1].output[0] = target
    return nodes


def _round_halves(graph: Any, halves: Container[str]) -> None:
    """Make the CPU, which widens f16, round each of these tensors and overflow as a GPU does."""
    added = []
    for node in graph.node:
        for at, name in enumerate(node.output):
            if name in halves and node.op_type != "Constant":
                node.output[at] = f"{name}/unrounded"
                added += _rounding(node.output[at], name)
    graph.node.extend(added)
    for name, number in _NUMBERS.items() if added else ():
        graph.initializer.append(onnx.helper.make_tensor(f"half/{name}", onnx.TensorProto.FLOAT, [], [number]))


def input_dtype(value: Any) -> Any:
    return onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type or onnx.TensorProto.FLOAT)


def _session(model: Model, disabled: Collection[Optimization], halves: Container[str]) -> Any:
    """Load a model, which is used up, with the changes that ``disabled`` needs. ``halves`` names its f16 tensors."""
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if SATURATES in disabled:
        options.add_session_config_entry("session.x64quantprecision", "1")
        _make_weights_unsigned(model.graph, {})
    if NARROWS_INPUTS in disabled:
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        _keep_inputs_wide(model.graph)
    if WIDENS in disabled:
        _round_halves(model.graph, halves)
    if OPTIMIZES in disabled:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    skipped = ["WeightBiasQuantization"] if REQUANTIZES in disabled else []
    with loadable(model) as source:
        try:
            return runtime.InferenceSession(source, options, ["CPUExecutionProvider"], disabled_optimizers=skipped)
        except Exception as error:  # its errors have no common base
            cause = first_line(error)
            raise ExportError(f"ONNX Runtime cannot load the model ({cause}). Check that it runs.") from error


def program(
    model: Model,
    inputs: Mapping[str, tuple[str, Any]],
    outputs: Sequence[str],
    disabled: Collection[Optimization],
    halves: Container[str],
) -> Program:
    """Return a program of a model. ``inputs`` has for each of its inputs the name of the sample's array, and a type."""
    session = _session(model, disabled, halves)

    def run(sample: Mapping[str, Array]) -> list[Array]:
        arrays = {own: np.asarray(sample[name], dtype) for own, (name, dtype) in inputs.items()}
        try:
            return list(session.run(outputs, arrays))
        except Exception as error:  # its errors have no common base
            raise does_not_run(first_line(error)) from error

    return run
