"""ONNX Runtime's quantizers: static, dynamic, ``MatMulNBits`` and the conversion to f16."""

from __future__ import annotations

from collections.abc import Iterator

from netron_export import ops
from netron_export.backends.base import Backend
from netron_export.graph.desc import NodeDesc
from netron_export.graph.settings import HALVES
from netron_export.ops import inserted
from netron_export.toolkits.base import (
    INPUTS,
    LIKE_THESE,
    Fault,
    Quantization,
    Setting,
    Sharing,
    Toolkit,
    finer_weights,
)
from netron_export.toolkits.recipe import Excluded, Name, Recipe, function_source


def _is_onnx(models: Quantization) -> bool:
    return models.candidate.runtime == "ONNX Runtime"


def _is_per_tensor(models: Quantization) -> bool:
    computing = [layer for layer in models.layers if not ops.op_of(layer.candidate).looks_up]
    return all(layer.scheme.per_tensor for layer in computing if layer.scheme)


class Static(Toolkit):
    name, keyword, sharing = "quantize_static", "nodes_to_exclude", Sharing.NEIGHBOURS

    def made(self, models: Quantization) -> bool:
        return _is_onnx(models) and models.candidate.model.producer_name == "onnx.quantize"

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        if fault.cause == "calibration":
            yield Setting({"calibration_data_reader": Name("reader")}, LIKE_THESE)
        if fault.cause == "per_tensor" and _is_per_tensor(models):
            yield Setting({"per_channel": True}, "As QDQ, that needs a float model of opset 13 or later.")
        if fault.cause == "mixed_ranges" and not models.has_nameless:
            yield Setting({"nodes_to_exclude": Excluded(fault.names)})
        if fault.cause == "mask":
            types = sorted({"MatMul", *models.weighted_types})
            options = {"OpTypesToExcludeOutputQuantization": [name for name in types if name in ("MatMul", "Gemm")]}
            yield Setting({"op_types_to_quantize": types, "extra_options": options})
        if fault.cause == "saturation":
            yield Setting({"reduce_range": True})
        if fault.cause == "bias":
            signed = Name("QuantType.QInt8", "onnxruntime.quantization")
            yield Setting(
                {"weight_type": signed}, "For signed weights, the quantizer widens a scale until the bias fits."
            )
        if fault.cause == "lost_activation":
            yield Setting({"extra_options": {"QDQKeepRemovableActivations": True}})
        if fault.mostly == INPUTS and all(layer.input_bits <= 8 for layer in models.layers):
            wide = Name("QuantType.QUInt16", "onnxruntime.quantization")
            remark = "That needs the QDQ format, and runs slower on a CPU."
            yield Setting({"activation_type": wide, "extra_options": {"UseQDQContribOps": True}}, remark)


class Dynamic(Toolkit):
    name, keyword = "quantize_dynamic", "nodes_to_exclude"
    package, may_calibrate = "onnxruntime", False

    def made(self, models: Quantization) -> bool:
        return _is_onnx(models) and models.has_type("DynamicQuantizeLinear", "DynamicQuantizeLSTM")

    def code(self, recipe: Recipe) -> str:
        body = """
            with tempfile.TemporaryDirectory() as folder:
                quantize_dynamic(
                    copy.deepcopy(model),
                    f"{folder}/model.onnx",
                    ARGUMENTS
                )
                return onnx.load(f"{folder}/model.onnx")
            """
        needed = (
            "import copy",
            "import onnx",
            "import tempfile",
            "from onnxruntime.quantization import quantize_dynamic",
        )
        return function_source(body, recipe, *needed)

    def starts(self, reference: Backend) -> Iterator[Setting]:
        if reference.runtime == "ONNX Runtime":
            yield Setting({"per_channel": True}, bits=8)

    def layer_name(self, node: NodeDesc) -> str:
        """Return a layer's name. It turns a Gemm into a MatMul and an Add first, and hears only that MatMul's."""
        is_plain = all(float(node.attrs.get(key, 1)) == 1 for key in ("alpha", "beta"))
        is_split = node.node_type == "FullyConnected" and is_plain and node.attrs.get("transA", "0") == "0"
        return f"{node.name}_MatMul" if is_split else node.name

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        if fault.cause == "per_tensor" and fault.layers[0].candidate.node_type == "ConvInteger":
            yield Setting({}, "quantize_dynamic gives a convolution one scale. quantize_static has per_channel=True.")
        elif fault.cause == "per_tensor" and _is_per_tensor(models):
            yield Setting({"per_channel": True})
        if fault.cause == "saturation":
            yield Setting({"reduce_range": True})


class NBits(Toolkit):
    name, keyword = "MatMulNBitsQuantizer", "nodes_to_exclude"

    def made(self, models: Quantization) -> bool:
        return _is_onnx(models) and models.has_name(f"{inserted.N_BITS}$")

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        if fault.cause == "rounding":
            yield from finer_weights(fault, {"block_size": 32}, {"bits": 8})


class Float16(Toolkit):
    name, keyword = "convert_float_to_float16", "node_block_list"

    def made(self, models: Quantization) -> bool:
        return _is_onnx(models) and bool(models.layers) and all(layer.status in HALVES for layer in models.layers)

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        if fault.cause == "clamped":
            yield Setting({"max_finite_val": 65504.0, "min_positive_val": 5.96e-08})
        if fault.cause == "overflow":
            yield Setting({}, "node_block_list leaves casts to f16 between blocked nodes. Take the repaired model.")
