"""``nncf.quantize``: weights and activations in 8 bits, with calibration."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from netron_export.backends.base import Backend
from netron_export.backends.network import Network
from netron_export.toolkits.base import ANY_CAUSE, CLIPPING, INPUTS, LIKE_THESE, Fault, Quantization, Setting
from netron_export.toolkits.nncf.common import ONNX, OPENVINO, PRODUCTS, Nncf, hooks_of
from netron_export.toolkits.nncf.record import ADVANCED, ALPHAS, MIN_MAX, QUANTIZE, QUANTIZER, recorded
from netron_export.toolkits.recipe import DROPPED, Call, Name, Recipe, function_source, merged

_SEVEN_BITS = bytes([*range(65), *range(192, 256)])


def _advanced(**keywords: Any) -> Recipe:
    return {"advanced_parameters": Call(ADVANCED.function, keywords)}


def _per_channel(is_on: bool) -> Recipe:
    return _advanced(weights_quantization_params=Call(QUANTIZER.function, {"per_channel": is_on}))


_TRANSFORMER = Setting(
    {"model_type": Name("nncf.ModelType.TRANSFORMER")},
    "That turns SmoothQuant on, and leaves norms and sums in float.",
    "model_type=TRANSFORMER",
)
_MIXED = Setting({"preset": Name("nncf.QuantizationPreset.MIXED")}, words="preset=MIXED")
_MIN_MAX = Setting(
    _advanced(activations_range_estimator_params=MIN_MAX),
    "By default NNCF takes the mean of the samples' extremes, which clips the largest.",
    "MINMAX ranges",
)
_OVERFLOW_FIX = Setting(_advanced(overflow_fix=Name("nncf.OverflowFix.ENABLE")), words="overflow_fix=ENABLE")


def _has_attention(reference: Backend) -> bool:
    nodes = Network(reference).nodes
    types = {node.type.lower() for node in nodes}
    multiplies_inputs = any(node.type in ("MatMul", "Einsum") and len(node.data_inputs) > 1 for node in nodes)
    return any("attention" in name for name in types) or ("softmax" in types and multiplies_inputs)


def _has_one_scale_only(reference: Backend) -> bool:
    """Return whether it is an ONNX model of an opset for which NNCF has no scales by channel."""
    return reference.runtime == ONNX and reference.model.opset_import[0].version < 13


def _shown_by_onnx(model: Any) -> Iterator[Recipe]:
    """Yield the arguments that an ONNX model's zero points and weights show."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    operands = {name for node in model.graph.node if node.op_type in ("Conv", "MatMul", "Gemm") for name in node.input}
    is_asymmetric, weights = False, []
    for node in model.graph.node:
        if node.op_type == "QuantizeLinear" and (zero_point := stored.get(node.input[-1])) and len(node.input) == 3:
            is_asymmetric = is_asymmetric or any(zero_point.raw_data) or any(zero_point.int32_data)
        if node.op_type == "DequantizeLinear" and node.output[0] in operands and node.input[0] in stored:
            weights.append(stored[node.input[0]].raw_data)
    if is_asymmetric:
        yield _MIXED.arguments
    if weights and all(weight and not weight.translate(None, _SEVEN_BITS) for weight in weights):
        yield _OVERFLOW_FIX.arguments


def _shown_by_graph(models: Quantization) -> Recipe:
    """Return the arguments that a model without a record shows."""
    recipe: Recipe = {}
    for change in _shown_by_onnx(models.candidate.model) if models.candidate.runtime == ONNX else ():
        recipe = merged(recipe, change)
    if models.has_name("nncf_smooth_quant") or "SQMultiply" in hooks_of(models):
        recipe = merged(recipe, {**_TRANSFORMER.arguments, "preset": DROPPED})
    schemes = [layer.scheme for layer in models.layers if layer.scheme]
    if schemes and all(scheme.per_tensor for scheme in schemes) and not _has_one_scale_only(models.reference):
        recipe = merged(recipe, _per_channel(False))
    return recipe


def _smoothing(recipe: Recipe, kind: str, *alphas: float) -> Iterator[Setting]:
    """Yield SmoothQuant with these alphas for a kind of layer. NNCF runs it only for a transformer."""
    older = "smooth_quant_alpha" in getattr(recipe.get("advanced_parameters"), "keywords", ())  # it would prevail
    for alpha in alphas:
        keywords = {"smooth_quant_alpha": DROPPED} if older else {}
        change = _advanced(smooth_quant_alphas=Call(ALPHAS.function, {kind: alpha}), **keywords)
        words = f"SmoothQuant's alpha {alpha}" + " for convolutions" * (kind == "convolution")
        yield Setting({**_TRANSFORMER.arguments, **change}, words=words)


class Quantize(Nncf):
    name = "nncf.quantize"

    def made(self, models: Quantization) -> bool:
        if recorded(models.candidate, "quantization") or models.has_name(r"^QuantizeLinear_.*_\d+$|/fq_(input|output)"):
            return True
        return bool(hooks_of(models) & {"SymmetricQuantizer", "AsymmetricQuantizer"})

    def could_make(self, models: Quantization) -> bool:
        return models.reference.runtime == OPENVINO and any(layer.input_bits for layer in models.layers)

    def recipe(self, models: Quantization) -> Recipe:
        record = recorded(models.candidate, "quantization")
        recipe = dict(QUANTIZE.keywords(record) if record else _shown_by_graph(models))
        for layer in models.layers:  # the mode is not recorded
            if layer.scheme and layer.scheme.is_fp8:
                is_wide = "e5m2" in layer.scheme.number_format
                recipe["mode"] = Name("nncf.QuantizationMode." + ("FP8_E5M2" if is_wide else "FP8_E4M3"))
        return {**recipe, **self._scope_of(record, models)}

    def starts(self, reference: Backend) -> Iterator[Setting]:
        if reference.runtime == OPENVINO and _has_attention(reference):
            yield Setting(_TRANSFORMER.arguments, words=_TRANSFORMER.words, bits=8)
        elif reference.runtime == OPENVINO:
            yield Setting({}, words="with its defaults", bits=8)

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        cause, is_transformer, is_fp8 = fault.cause, "model_type" in recipe, "mode" in recipe
        has_products = any(layer.scheme and layer.reference.node_type in PRODUCTS for layer in models.layers)
        # A transformer's preset is MIXED unless another is given.
        asymmetric = [] if is_fp8 or (is_transformer and "preset" not in recipe) else [_MIXED]
        if cause == "calibration":
            yield Setting({}, f"{LIKE_THESE} If you did, take RangeEstimatorParametersSet.MINMAX for the activations.")
        if cause == "calibration" or fault.mostly == CLIPPING:
            yield _MIN_MAX
        if cause == "per_tensor" and _has_one_scale_only(models.reference):
            yield Setting({}, "NNCF gives each channel a scale from opset 13 on. Export the float model with that.")
        elif cause == "per_tensor":
            yield Setting(_per_channel(True), words="weights with per_channel=True")
        if cause == "outliers":
            if any("Convolution" in layer.reference.node_type for layer in fault.layers[:1]):
                yield from _smoothing(recipe, "convolution", 0.5)
            elif has_products:
                yield _TRANSFORMER
                yield from _smoothing(recipe, "matmul", 0.5, 0.75)
            yield from asymmetric
        if cause == "mask":
            yield _TRANSFORMER
        if cause in ("mask", "mixed_ranges"):
            yield from self.leaving_out(fault.names, recipe, models)
        if cause == "saturation" and not is_fp8:
            yield _OVERFLOW_FIX
        if fault.mostly == INPUTS:
            yield from asymmetric
        if cause == ANY_CAUSE:
            yield _MIN_MAX
            if has_products and (is_transformer or _has_attention(models.reference)):
                yield _TRANSFORMER
                yield from _smoothing(recipe, "matmul", 0.5, 0.75)
            yield from asymmetric

    def code(self, recipe: Recipe) -> str:
        body = """
            return nncf.quantize(
                copy.deepcopy(model),
                nncf.Dataset(samples),
                ARGUMENTS
            )
            """
        return function_source(body, recipe, "import copy", "import nncf")
