"""Brings a float ONNX model into the form that its quantizer was given."""

from __future__ import annotations

from pathlib import Path

from netron_export.backends.base import Model
from netron_export.backends.onnx.files import copy_of, loadable, saved_in, with_weights
from netron_export.errors import ExportError, first_line, require
from netron_export.support import output

onnx = require("onnx", "running an ONNX model")
runtime = require("onnxruntime", "running an ONNX model")

_PRE_PROCESSED = "onnx.quant.pre_process"


def opset_of(model: Model) -> int:
    return int(max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0))


def _in_opset(model: Model, version: int) -> Model:
    """A quantizer may raise the opset, and the two models must be able to share one graph."""
    if opset_of(model) >= version:
        return model
    try:
        with loadable(model) as source:
            converted = onnx.version_converter.convert_version(model, version)
            return with_weights(converted, Path(source)) if isinstance(source, str) else converted
    except (RuntimeError, ValueError, onnx.version_converter.ConvertError) as error:
        raise ExportError(
            f"the float model does not convert to opset {version} ({first_line(error)}). Export it in that."
        ) from error


def _is_pre_processed(model: Model) -> bool:
    return any(entry.key == _PRE_PROCESSED for entry in model.metadata_props)


def _fused(model: Model) -> Model:
    """Fold norms into convolutions and biases into Gemm, by the optimizations that ``quant_pre_process`` runs."""
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "fused.data")
    with output.scratch_folder() as folder:
        source, fused = saved_in(folder, copy_of(model)), folder / "fused.onnx"
        options.optimized_model_filepath = str(fused)
        try:
            runtime.InferenceSession(str(source), options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common base
            raise ExportError(
                f"ONNX Runtime cannot load the float model ({first_line(error)}). "
                f"Check that it runs, and that {folder.parent} has room for it."
            ) from error
        return with_weights(onnx.load(fused, load_external_data=False), fused)


def _lost_tensors(model: Model, quantized: Model) -> int:
    """Count the tensors of a float model that the quantized one does not have."""
    kept = {name.removesuffix("_quantized") for node in quantized.graph.node for name in node.output}
    return sum(1 for node in model.graph.node if node.op_type != "Constant" and kept.isdisjoint(node.output))


def name_dynamic_steps(model: Model) -> None:
    """The steps that ``quantize_dynamic`` adds are known by their names, which it leaves out for a nameless layer."""
    makers = {node.output[0]: node for node in model.graph.node if node.output}
    for node in model.graph.node:
        if node.name or len(node.input) < 2:
            continue
        if node.op_type in ("MatMulInteger", "ConvInteger"):
            node.name = node.output[0].removesuffix("_output_quantized") + "_quant"
        elif node.op_type == "Mul" and node.input[0].endswith("_output_quantized_cast_output"):
            node.name = f"{node.output[0]}_quant_output_scale_mul"
            if node.input[1] in makers:
                makers[node.input[1]].name = f"{node.output[0]}_quant_scales_mul"
        elif node.op_type == "Add" and node.input[0] == f"{node.output[0]}_MatMul":
            node.name = f"{node.output[0]}_Add"


def as_quantized_from(original: Model, quantized: Model) -> Model:
    if _is_pre_processed(quantized) and not _is_pre_processed(original):
        # The fusing can be turned off, and nothing records that.
        original = min(original, _fused(original), key=lambda model: _lost_tensors(model, quantized))
    return _in_opset(original, opset_of(quantized))
