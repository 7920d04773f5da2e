"""Runs one ONNX model with ONNX Runtime on the CPU, with or without each of its shortcuts."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any, Generic

from netron_export.errors import ExportError, first_line, require
from netron_export.running.base import Array, Key, Model, Shortcut, does_not_run
from netron_export.running.onnx_files import loadable
from netron_export.running.onnx_half import round_halves
from netron_export.running.qoperator import op_of_proto

onnx = require("onnx", "running an ONNX model")
runtime = require("onnxruntime", "running an ONNX model")

SATURATES = Shortcut(
    "uses integer kernels that overflow on this processor",
    'SessionOptions.add_session_config_entry("session.x64quantprecision", "1")',
    in_kernels=True,
)
REQUANTIZES = Shortcut(
    "quantizes float layers that stand between two quantizers",
    'InferenceSession(..., disabled_optimizers=["WeightBiasQuantization"])',
)
NARROWS_INPUTS = Shortcut("narrows the inputs of MatMulNBits", "MatMulNBitsQuantizer(..., accuracy_level=0)")
WIDENS = Shortcut("computes f16 tensors in f32, which a GPU does not", "")
OPTIMIZES = Shortcut("fuses operations", "SessionOptions.graph_optimization_level = ORT_DISABLE_ALL")
SHORTCUTS = SATURATES, REQUANTIZES, NARROWS_INPUTS, WIDENS, OPTIMIZES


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


def session(model: Model, without: Collection[Shortcut], halves: Container[str]) -> Any:
    """Load a model, which is used up, with the changes that ``without`` needs. ``halves`` names its f16 tensors."""
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if SATURATES in without:
        options.add_session_config_entry("session.x64quantprecision", "1")
        _make_weights_unsigned(model.graph, {})
    if NARROWS_INPUTS in without:
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        _keep_inputs_wide(model.graph)
    if WIDENS in without:
        round_halves(model.graph, halves)
    if OPTIMIZES in without:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    disabled = ["WeightBiasQuantization"] if REQUANTIZES in without else []
    with loadable(model) as source:
        try:
            return runtime.InferenceSession(source, options, ["CPUExecutionProvider"], disabled_optimizers=disabled)
        except Exception as error:  # its errors have no common base
            cause = first_line(error)
            raise ExportError(f"ONNX Runtime cannot load the model ({cause}). Check that it runs.") from error


class Program(Generic[Key]):
    def __init__(self, loaded: Any, inputs: Mapping[str, tuple[str, Any]], keys: Sequence[Key]) -> None:
        """``inputs`` has for each input of the session the name of its array in a sample, and its type."""
        self.session, self.inputs, self.keys = loaded, inputs, keys

    def __call__(self, inputs: Mapping[str, Array]) -> dict[Key, Array]:
        arrays = {own: inputs[name].astype(dtype, copy=False) for own, (name, dtype) in self.inputs.items()}
        try:
            return dict(zip(self.keys, self.session.run(None, arrays), strict=True))
        except Exception as error:
            raise does_not_run(first_line(error)) from error
