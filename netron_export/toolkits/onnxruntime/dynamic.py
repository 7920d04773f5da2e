"""ONNX Runtime's ``quantize_dynamic``."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from netron_export.backends.base import Backend
from netron_export.graph.desc import NodeDesc
from netron_export.toolkits.base import ANY_CAUSE, Fault, Quantization, Setting
from netron_export.toolkits.onnxruntime.base import (
    QUANTIZATION,
    UNSIGNED,
    OnnxRuntimeToolkit,
    facts_of,
    integer_recipe,
    left_out,
    through_files,
    with_files,
)
from netron_export.toolkits.onnxruntime.protos import CONVOLUTIONS, PRODUCTS, Protos, is_onnx
from netron_export.toolkits.recipe import Recipe

_FLOAT_TYPES = {
    "MatMulInteger": "MatMul",
    "ConvInteger": "Conv",
    "QAttention": "Attention",
    "DynamicQuantizeLSTM": "LSTM",
    "QEmbedLayerNormalization": "EmbedLayerNormalization",
}
_TYPES = "Gather", *_FLOAT_TYPES.values()


class Dynamic(OnnxRuntimeToolkit):
    name, may_calibrate = "quantize_dynamic", False

    def made(self, models: Quantization) -> bool:
        return is_onnx(models.candidate) and models.has_type("DynamicQuantizeLinear", "DynamicQuantizeLSTM")

    def recipe(self, models: Quantization) -> Recipe:
        candidate = Protos(models.candidate.model)
        recipe = integer_recipe(models, Protos(models.reference.model), candidate)
        nodes = candidate.outer_nodes
        if any(node.op_type in _FLOAT_TYPES for node in candidate.inner_nodes):
            recipe["extra_options"]["EnableSubgraph"], nodes = True, candidate.nodes
        quantized_types, in_float = set(), []
        for node in nodes:
            if node.op_type in _FLOAT_TYPES:
                quantized_types.add(_FLOAT_TYPES[node.op_type])
            elif node.op_type == "Gather" and node.output[0].endswith("_quantized"):
                quantized_types.add("Gather")
            elif node.op_type in _TYPES and candidate.float_weight(node) is not None:
                in_float.append(node)
            if node.op_type == "MatMulInteger" and candidate.producer(node.input[1], "DynamicQuantizeLinear"):
                recipe["extra_options"]["MatMulConstBOnly"] = False
        return {**recipe, **left_out(quantized_types, in_float)}

    def code(self, recipe: Recipe) -> str:
        needed = "import onnx", "import tempfile", f"from {QUANTIZATION} import quantize_dynamic"
        body = through_files(recipe, "quantize_dynamic")
        return self.source(recipe, body, *needed, changes_model="use_external_data_format" in recipe)

    def starts(self, reference: Backend) -> Iterator[Setting]:
        """Yield nothing for a CNN, since ConvInteger has one scale for a weight, and is slower than float."""
        if not is_onnx(reference):
            return
        model = Protos(reference.model)
        parameters = model.parameters()
        if 2 * sum(parameters[kind] for kind in CONVOLUTIONS) >= parameters.total():
            return
        recipe: dict[str, Any] = {**facts_of(model), **with_files(model), "per_channel": True}
        if parameters["Conv"]:
            recipe["op_types_to_quantize"] = sorted({"MatMul", *parameters} & set(_TYPES) - {"Conv"})
        if any(node.op_type in PRODUCTS for node in model.inner_nodes):
            recipe["extra_options"] = {"EnableSubgraph": True}
        yield Setting(recipe, words="by channel", bits=8)

    def layer_name(self, node: NodeDesc) -> str:
        """Return a layer's name. It turns a Gemm into a MatMul and an Add first, and hears only that MatMul's."""
        is_plain = all(float(node.attrs.get(key, 1)) == 1 for key in ("alpha", "beta"))
        is_split = node.node_type == "FullyConnected" and is_plain and node.attrs.get("transA", "0") == "0"
        return f"{node.name}_MatMul" if is_split else node.name

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        if fault.cause == "per_tensor" and fault.layers[0].candidate.node_type == "ConvInteger":
            yield Setting({}, "quantize_dynamic gives a convolution one scale. quantize_static has per_channel=True.")
        elif fault.cause in ("per_tensor", "rounding", ANY_CAUSE) and models.weighted_types - {"Conv", "Gather"}:
            yield Setting({"per_channel": True})
        if fault.cause == "saturation":
            yield Setting({"reduce_range": True})
            yield Setting({"weight_type": UNSIGNED}, "Unsigned weights cannot saturate, but miss the fastest kernels.")
        if recipe.get("extra_options", {}).get("MatMulConstBOnly") is False:
            yield Setting({"extra_options": {"MatMulConstBOnly": True}}, "Products of two inputs stay in float.")
