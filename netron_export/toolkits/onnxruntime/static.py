"""ONNX Runtime's ``quantize_static``, which also stands in for whatever else wrote a QDQ or QOperator model."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

from netron_export.backends.base import Backend
from netron_export.toolkits.base import ANY_CAUSE, CLIPPING, INPUTS, LIKE_THESE, Fault, Quantization, Setting, Sharing
from netron_export.toolkits.onnxruntime.base import (
    FACTS,
    QDQ,
    QOPERATOR,
    QUANT_TYPES,
    QUANTIZATION,
    SIGNED,
    UNSIGNED,
    OnnxRuntimeToolkit,
    facts_of,
    integer_recipe,
    left_out,
    through_files,
    with_files,
)
from netron_export.toolkits.onnxruntime.protos import CONVOLUTIONS, F16, F32, PRODUCTS, Proto, Protos, is_onnx
from netron_export.toolkits.recipe import Name, Recipe, merged

_NORMS = "InstanceNormalization", "LayerNormalization", "BatchNormalization"
_WITH_BIAS = "Gemm", *CONVOLUTIONS, *_NORMS
_REMOVABLE = "Relu", "Clip"
# The operators that it quantizes wherever they stand, and those that only hand on a quantized input.
_STARTING = {*_WITH_BIAS, *"MatMul Add Mul LeakyRelu Sigmoid GlobalAveragePool Concat Softmax Split CumSum".split()}
_FOLLOWING = {*_REMOVABLE, *"Reshape Transpose Squeeze Unsqueeze Flatten Resize MaxPool AveragePool".split()}
_FOLLOWING |= {"Slice", "Pad", "Gather", "GatherElements", "TopK", "Where"}
_ONLY_AS_QDQ = {*_NORMS, "ConvTranspose", "CumSum", "Slice", "GatherElements", "TopK"}
_OUTPUT_ZERO_POINT = {"QuantizeLinear": 2, "QLinearConv": 7, "QLinearMatMul": 7, "QGemm": 8}
_CENTERS = {"int8": (-1, 0), "uint8": (127, 128), "int16": (-1, 0), "uint16": (32767, 32768)}
_FLOAT_OUTPUTS = "OpTypesToExcludeOutputQuantization"
_OPSET_BY_CHANNEL = 13

_READER = """
class Reader(CalibrationDataReader):
    remaining = iter(samples)

    def get_next(self):
        return next(self.remaining, None)

"""


def _is_qoperator(candidate: Protos) -> bool:
    return any(node.op_type.startswith("QLinear") or node.op_type == "QGemm" for node in candidate.nodes)


class _Choices:
    """Which of the float model's nodes the quantizer took, found by going through them in its own order."""

    def __init__(self, reference: Protos, candidate: Protos) -> None:
        self.reference, self.candidate, self.is_qoperator = reference, candidate, _is_qoperator(candidate)
        self.floats = {name for name, kind in {**candidate.types, **reference.types}.items() if kind in (F32, F16)}
        self.dequantizers: dict[str, Proto] = {}
        """By the float model's tensor, after which they are named."""
        for node in candidate.nodes:
            if node.op_type == "DequantizeLinear":
                self.dequantizers[re.sub(r"_DequantizeLinear(_\d+)?$", "", node.name)] = node
        self.removed: set[str] = set()
        """The inputs of the activations that it folded into a range."""
        for node in reference.outer_nodes:
            is_gone = node.input and node.input[0] not in candidate.readers and node.input[0] not in self.dequantizers
            if node.op_type in _REMOVABLE and is_gone:
                self.removed.add(node.input[0])
        self.quantized = self.removed | set(self.dequantizers)
        self.float_outputs = set()
        """The types whose weights were quantized, but not their outputs."""
        for node in reference.outer_nodes:
            has_weight = node.op_type in PRODUCTS + CONVOLUTIONS and reference.float_weight(node) is not None
            if has_weight and node.input[1] in self.quantized and len(reference.readers[node.input[1]]) == 1:
                self.float_outputs |= set() if node.output[0] in self.quantized else {node.op_type}

        self.taken: list[Proto] = []
        self.in_float: list[Proto] = []
        reached: set[str] = set()
        for node in reference.outer_nodes:
            data = node.input[1:] if node.op_type == "Where" else node.input[:1]
            is_table = node.op_type == "Gather" and reference.float_weight(node) is not None
            starts = is_table or (node.op_type in _STARTING and not self.floats.isdisjoint(node.input))
            follows = node.op_type in _FOLLOWING and reached.issuperset(data)
            if not (starts or follows) or (self.is_qoperator and node.op_type in _ONLY_AS_QDQ):
                continue
            if not self._was_taken(node, starts):
                self.in_float.append(node)
                continue
            self.taken.append(node)
            reached.update(() if self.is_qoperator else node.input)
            reached.update(() if node.op_type in self.float_outputs else node.output)

    def _was_taken(self, node: Proto, starts: bool) -> bool:
        if self.is_qoperator:
            return self.candidate.producer(node.output[0], node.op_type) is None
        if starts:
            inputs = node.input[:2] if node.op_type in _WITH_BIAS else node.input
            outputs = () if node.op_type in self.float_outputs else node.output
            return self.quantized.issuperset(self.floats.intersection([*inputs, *outputs]))
        if node.output[0] not in self.quantized:
            return False
        ends = [self.dequantizers.get(name) for name in (node.input[0], node.output[0])]
        has_own_range = node.op_type in _REMOVABLE and len(self.reference.readers[node.input[0]]) > 1
        if None in ends or has_own_range or node.op_type in ("Where", "Pad"):
            return True
        first, second = (self.candidate.values(end, 1) for end in ends)
        return first is not None and second is not None and first.tolist() == second.tolist()

    def arguments(self) -> dict[str, Any]:
        options: dict[str, Any] = {}
        if self.float_outputs:
            options[_FLOAT_OUTPUTS] = sorted(self.float_outputs)
        for node in () if self.is_qoperator or self.removed else self.taken:
            is_inner = node.input[0] in self.reference.producers
            if node.op_type in _REMOVABLE and is_inner and len(self.reference.readers[node.input[0]]) == 1:
                options["QDQKeepRemovableActivations"] = True
        for name, dequantizer in self.dequantizers.items():
            if name in self.reference.initializers and dequantizer.input[0] not in self.candidate.stored:
                options["AddQDQPairToWeight"] = True
            if dequantizer.name != f"{name}_DequantizeLinear" and not self.is_qoperator:
                options["DedicatedQDQPair"] = True
            if dequantizer.domain == "com.microsoft":
                options["UseQDQContribOps"] = True
        biased = [node for node in self.taken if node.op_type in _WITH_BIAS and len(node.input) > 2]
        biases = {node.input[2] for node in biased} & self.reference.initializers.keys()
        if biases and not self.is_qoperator and biases <= self.candidate.initializers.keys():
            options["QuantizeBias"] = False
        return {**left_out({node.op_type for node in self.taken}, self.in_float), "extra_options": options}


def _activation_arguments(candidate: Protos, has_removed: bool) -> dict[str, Any]:
    """Return the activations' type, and the option that puts zero in the middle of their ranges."""
    zero_points = []
    for node in candidate.nodes:
        if node.op_type in _OUTPUT_ZERO_POINT and node.input[0] not in candidate.stored:
            zero_point = candidate.values(node, _OUTPUT_ZERO_POINT[node.op_type])
            if zero_point is not None and zero_point.size == 1 and not candidate.producer(node.input[0], "Softmax"):
                zero_points.append(zero_point)
    types = [one.dtype.name for one in zero_points]
    stored_as = max(types, key=types.count, default="uint8")
    recipe: dict[str, Any] = {"activation_type": QUANT_TYPES[stored_as]} if stored_as in QUANT_TYPES else {}
    if len(zero_points) > 1 and all(one.item() in _CENTERS.get(stored_as, ()) for one in zero_points):
        recipe["extra_options"] = {"CalibTensorRangeSymmetric" if has_removed else "ActivationSymmetric": True}
    return recipe


def _only_weighted_layers(types: Collection[str]) -> dict[str, Any]:
    """Return the arguments that leave norms, sums, masks and the outputs of products in float."""
    chosen = {"MatMul", *types} & {"Gather", *PRODUCTS, *CONVOLUTIONS}
    if not chosen.isdisjoint(CONVOLUTIONS):  # an integer convolution needs its output quantized, after the activation
        chosen.update(_REMOVABLE)
    return {"op_types_to_quantize": sorted(chosen), "extra_options": {_FLOAT_OUTPUTS: sorted(chosen & set(PRODUCTS))}}


def _like_a_stranger(models: Quantization, reference: Protos, candidate: Protos) -> dict[str, Any]:
    """Return the choice of layers that is nearest to that of another quantizer, whose names tell nothing."""
    names = {node.name for node in models.float_layers}
    in_float = [node for node in reference.outer_nodes if node.name in names and node.op_type in _STARTING]
    has_others = any(layer.scheme is None and layer.input_bits for layer in models.layers)
    recipe = {} if has_others or _is_qoperator(candidate) else _only_weighted_layers(models.weighted_types)
    return {**recipe, **left_out((), in_float)}


class Static(OnnxRuntimeToolkit):
    name, sharing = "quantize_static", Sharing.NEIGHBOURS

    def made(self, models: Quantization) -> bool:
        return is_onnx(models.candidate) and models.candidate.model.producer_name == "onnx.quantize"

    def could_make(self, models: Quantization) -> bool:
        is_calibrated = any(layer.scheme and layer.input_bits and not layer.is_dynamic for layer in models.layers)
        return is_onnx(models.candidate) and is_calibrated

    def recipe(self, models: Quantization) -> Recipe:
        reference, candidate = Protos(models.reference.model), Protos(models.candidate.model)
        recipe = integer_recipe(models, reference, candidate)
        if _is_qoperator(candidate):
            recipe["quant_format"] = QOPERATOR
        if self.made(models):
            choices = _Choices(Protos.as_quantized(models.reference), candidate)
            recipe = merged(recipe, choices.arguments())
            recipe = merged(recipe, _activation_arguments(candidate, bool(choices.removed)))
        else:
            recipe = merged(recipe, _like_a_stranger(models, reference, candidate))
            recipe = merged(recipe, _activation_arguments(candidate, False))
        if recipe["extra_options"].get("ActivationSymmetric"):  # that keeps the activations anyway
            recipe["extra_options"].pop("QDQKeepRemovableActivations", None)
        if any(node.op_type in _OUTPUT_ZERO_POINT for node in candidate.inner_nodes):
            recipe["extra_options"]["EnableSubgraph"] = True
        return recipe

    def code(self, recipe: Recipe) -> str:
        needed = "import onnx", "import tempfile", f"from {QUANTIZATION} import CalibrationDataReader"
        by_channel = recipe.get("per_channel") and recipe.get("quant_format") != QOPERATOR
        return self.source(
            recipe,
            _READER + through_files(recipe, "quantize_static", "Reader(),"),
            *needed,
            f"from {QUANTIZATION} import quantize_static",
            opset=_OPSET_BY_CHANNEL if by_channel else 0,
            changes_model="use_external_data_format" in recipe,
        )

    def starts(self, reference: Backend) -> Iterator[Setting]:
        if not is_onnx(reference):
            return
        model = Protos(reference.model)
        recipe = {**facts_of(model), **with_files(model), "per_channel": True, "activation_type": UNSIGNED}
        parameters = model.parameters()
        if 2 * sum(parameters[kind] for kind in CONVOLUTIONS) < parameters.total():
            recipe.update(_only_weighted_layers(parameters))
        elif any(node.op_type == "BatchNormalization" for node in model.outer_nodes):
            recipe[FACTS]["pre_process"] = True
        yield Setting(recipe, words="by channel", bits=8)

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        cause, options = fault.cause, recipe.get("extra_options", {})
        as_qdq = {"quant_format": QDQ} if recipe.get("quant_format") == QOPERATOR else {}
        # Only for signed weights does the quantizer widen a scale until the bias fits.
        signed = {"weight_type": SIGNED} if recipe.get("weight_type") == UNSIGNED else {}
        is_coarse = cause == "outliers" or fault.mostly == INPUTS
        if cause == "calibration" or fault.mostly == CLIPPING:
            yield Setting({}, LIKE_THESE)
        if cause in ("per_tensor", "rounding", ANY_CAUSE) and not recipe.get("per_channel"):
            is_old = not as_qdq and recipe.get(FACTS, {}).get("opset", _OPSET_BY_CHANNEL) < _OPSET_BY_CHANNEL
            yield Setting({"per_channel": True, **signed}, "The model is converted to opset 13 first." * is_old)
        if cause == "bias":
            if signed or as_qdq:
                yield Setting({**signed, **as_qdq}, "The quantizer then widens a scale until the bias fits.")
            yield Setting({**as_qdq, "extra_options": {"QuantizeBias": False}}, words="biases in float")
        if cause == "lost_activation":
            yield Setting({**as_qdq, "extra_options": {"QDQKeepRemovableActivations": True}})
        if cause == "saturation":
            yield Setting({"reduce_range": True})
            if recipe.get("activation_type", SIGNED) in (SIGNED, UNSIGNED):
                remark = "Unsigned weights cannot saturate, but miss the fastest kernels."
                yield Setting({"activation_type": UNSIGNED, "weight_type": UNSIGNED}, remark, "unsigned weights")
        if cause == "mixed_ranges":
            yield from self.leaving_out(fault.names, recipe, models)
        if cause in ("lost_activation", ANY_CAUSE) or is_coarse:
            symmetric = [key for key in ("CalibTensorRangeSymmetric", "ActivationSymmetric") if options.get(key)]
            if symmetric:
                yield Setting({"extra_options": dict.fromkeys(symmetric, False)}, words="asymmetric ranges")
        if cause in ("mask", "mixed_ranges") or (
            (is_coarse or cause == ANY_CAUSE) and models.weighted_types & {*PRODUCTS}
        ):
            change = {**as_qdq, **_only_weighted_layers(models.weighted_types)}
            yield Setting(change, words="only products and layers with weights")
        if cause == "mask":
            yield from self.leaving_out(fault.names, recipe, models)
        if is_coarse and all(layer.input_bits <= 8 for layer in models.layers):
            if cause == "outliers":
                method = Name("CalibrationMethod.Percentile", QUANTIZATION)
                change = {"calibrate_method": method, "extra_options": {"CalibTensorRangeSymmetric": False}}
                yield Setting(change, "That clips the rarest values.", "ranges by percentile")
            change = {**as_qdq, "activation_type": QUANT_TYPES["uint16"], "extra_options": {"UseQDQContribOps": True}}
            yield Setting(change, "A CPU has no integer kernels for them, and runs slower.", "16-bit activations")
