"""NNCF's ``quantize`` and ``compress_weights``, for OpenVINO and ONNX models."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from netron_export.toolkits.base import CLIPPING, LIKE_THESE, Fault, Quantization, Setting, Toolkit, finer_weights
from netron_export.toolkits.recipe import Call, Excluded, Name, Recipe

_TRANSFORMER = {"model_type": Name("nncf.ModelType.TRANSFORMER")}
_PER_CHANNEL = Call(Name("QuantizationParameters", "nncf.quantization.advanced_parameters"), {"per_channel": True})
_MIN_MAX = Name("RangeEstimatorParametersSet.MINMAX", "nncf.quantization.range_estimator")


def _advanced(**keywords: Any) -> Recipe:
    return {"advanced_parameters": Call(Name("nncf.AdvancedQuantizationParameters"), keywords)}


def _has_record(models: Quantization, section: str) -> bool:
    return any(key.startswith(f"{section}/") for key in models.candidate.graph.recipe)


def _advanced_record(models: Quantization) -> str:
    model, path = models.candidate.model, ["nncf", "quantization", "advanced_parameters"]
    return str(model.get_rt_info(path).astype(str)) if hasattr(model, "has_rt_info") and model.has_rt_info(path) else ""


class Quantize(Toolkit):
    name = "nncf.quantize"

    def made(self, models: Quantization) -> bool:
        return _has_record(models, "quantization") or models.has_name(r"^QuantizeLinear_.*_\d+$|/fq_(input|output)")

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        cause, advanced = fault.cause, _advanced_record(models)
        is_transformer = models.candidate.graph.recipe.get("quantization/model_type") == "transformer"
        is_transformer = is_transformer or models.has_name("nncf_smooth_quant")
        if cause == "calibration":
            yield Setting({"calibration_dataset": Name("nncf.Dataset(samples)")}, LIKE_THESE)
        if cause == "per_tensor":
            remark = "QuantizationParameters is in nncf.quantization.advanced_parameters."
            yield Setting(_advanced(weights_quantization_params=_PER_CHANNEL), remark)
        # SmoothQuant moves a scale into a product's weights, so the layer must be one, or a transformer's norm or sum.
        is_convolution = any("onvolution" in layer.candidate.node_type for layer in fault.layers[:1])
        if (
            cause == "outliers"
            and not is_transformer
            and not is_convolution
            and models.weighted_types & {"MatMul", "Gemm"}
        ):
            yield Setting(_TRANSFORMER, "That turns SmoothQuant on, and leaves norms and sums in float.")
        if cause == "mask" and not is_transformer:
            yield Setting(_TRANSFORMER)
        if cause in ("mask", "mixed_ranges") and not models.has_nameless:
            yield Setting({"ignored_scope": Call(Name("nncf.IgnoredScope"), {"names": Excluded(fault.names)})})
        if cause == "saturation" and "'overflow_fix': 'enable'" not in advanced:
            yield Setting(_advanced(overflow_fix=Name("nncf.OverflowFix.ENABLE")))
        # By default NNCF takes the mean of the samples' extremes.
        if fault.mostly == CLIPPING and "'aggregator_type': 'max'" not in advanced:
            remark = "RangeEstimatorParametersSet is in nncf.quantization.range_estimator."
            yield Setting(_advanced(activations_range_estimator_params=_MIN_MAX), remark)


class CompressWeights(Toolkit):
    name = "nncf.compress_weights"

    def made(self, models: Quantization) -> bool:
        is_onnx = getattr(models.candidate.model, "producer_name", "onnx.quantize") != "onnx.quantize"
        in_onnx = is_onnx and models.has_name("_compressed_matmul$|_DequantizeLinear$")
        return in_onnx or _has_record(models, "weight_compression")

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        if fault.cause == "rounding":
            yield from finer_weights(fault, {"group_size": 32}, {"mode": Name("nncf.CompressWeightsMode.INT8_ASYM")})
