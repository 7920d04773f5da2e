"""What ONNX Runtime's quantizers share: the steps before them, and the arguments for integer weights."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from netron_export import ops
from netron_export.toolkits.base import Quantization, Toolkit
from netron_export.toolkits.onnxruntime.protos import CONVOLUTIONS, PRODUCTS, Proto, Protos, name_of
from netron_export.toolkits.recipe import DROPPED, Excluded, Name, Recipe, function_source

FACTS = "facts"
"""A recipe's key that is no argument. It tells what of the float model may call for a step around the quantizer."""
QUANTIZATION = "onnxruntime.quantization"
QDQ, QOPERATOR = Name("QuantFormat.QDQ", QUANTIZATION), Name("QuantFormat.QOperator", QUANTIZATION)
SIGNED, UNSIGNED = Name("QuantType.QInt8", QUANTIZATION), Name("QuantType.QUInt8", QUANTIZATION)
QUANT_TYPES = {
    "uint8": UNSIGNED,
    "int16": Name("QuantType.QInt16", QUANTIZATION),
    "uint16": Name("QuantType.QUInt16", QUANTIZATION),
    "int4": Name("QuantType.QInt4", QUANTIZATION),
    "uint4": Name("QuantType.QUInt4", QUANTIZATION),
}
"""By NumPy's name, without the default."""
_WEIGHT_AND_ZERO_POINT = {
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
    "QGemm": (3, 5),
    "MatMulInteger": (1, 3),
    "ConvInteger": (1, 3),
    "QAttention": (1, 7),
    "DynamicQuantizeLSTM": (1, 9),
}
_MOST_PARAMETERS_IN_ONE_FILE = 400_000_000  # a protobuf holds 2 GB

_PRE_PROCESSING = """
with tempfile.TemporaryDirectory() as folder:
    onnx.save(model, f"{folder}/float.onnx")
    quant_pre_process(f"{folder}/float.onnx", f"{folder}/prepared.onnx", skip_symbolic_shape=True)
    model = onnx.load(f"{folder}/prepared.onnx")
"""
_NAMING = """
graphs = [model.graph]
for graph in graphs:  # only a node with a name can be left out
    for node in graph.node:
        node.name = node.name or node.output[0]
        graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
"""


class OnnxRuntimeToolkit(Toolkit):
    package, keyword = "onnxruntime", "nodes_to_exclude"

    def setting_source(self, arguments: Recipe) -> str:
        return super().setting_source(_without_facts(arguments))

    def source(self, recipe: Recipe, body: str, *needed: str, opset: int = 0, changes_model: bool = False) -> str:
        """Return ``quantize(model, samples)``: the steps that the recipe needs, then a body that needs ``opset``."""
        facts, steps, imports = recipe.get(FACTS, {}), [], list(needed)
        if facts.get("pre_process"):
            steps.append(_PRE_PROCESSING)
            imports += ["import onnx", "import tempfile", f"from {QUANTIZATION} import quant_pre_process"]
        if facts.get("opset", opset) < (opset := max(opset, facts.get("raised_opset", 0))):
            steps.append(f"model = onnx.version_converter.convert_version(model, {opset})")
            imports.append("import onnx")
        needs_names = facts.get("nameless") and recipe.get(self.keyword)
        if not steps and (changes_model or needs_names):
            steps.append("model = copy.deepcopy(model)")
            imports.append("import copy")
        if needs_names:
            steps.append(_NAMING)
        text = "\n".join(textwrap.dedent(step).strip() for step in [*steps, body])
        return function_source(text, _without_facts(recipe), *imports)


def _without_facts(recipe: Recipe) -> Recipe:
    return {key: value for key, value in recipe.items() if key != FACTS and value is not DROPPED and value != {}}


def facts_of(reference: Protos, candidate: Protos | None = None) -> dict[str, Any]:
    """Return the part of a recipe that describes the float model, and what was done to it before the quantizer."""
    facts: dict[str, Any] = {"opset": reference.opset, "nameless": not all(node.name for node in reference.nodes)}
    if candidate and candidate.opset > reference.opset:
        facts["raised_opset"] = candidate.opset
    return {FACTS: facts}


def with_files(reference: Protos) -> dict[str, Any]:
    """Return the argument that a model needs if it is too large for one file."""
    parameters = sum(math.prod(tensor.dims) for tensor in reference.initializers.values())
    return {"use_external_data_format": True} if parameters > _MOST_PARAMETERS_IN_ONE_FILE else {}


def through_files(recipe: Recipe, function: str, *more: str) -> str:
    """Return the source that calls a quantizer which reads and writes files."""
    saved = 'model, f"{folder}/float.onnx"'
    if recipe.get("use_external_data_format"):
        saved += ", save_as_external_data=True"
    arguments = ['f"{folder}/float.onnx",', 'f"{folder}/quantized.onnx",', *more, "ARGUMENTS"]
    lines = [f"onnx.save({saved})", f"{function}(", *[f"    {argument}" for argument in arguments], ")"]
    lines.append('return onnx.load(f"{folder}/quantized.onnx")')
    return "with tempfile.TemporaryDirectory() as folder:\n" + textwrap.indent("\n".join(lines), "    ")


def _integer_weights(candidate: Protos) -> Iterator[tuple[Any, Any]]:
    """Yield each layer's integers and zero points. Either is None if it is not stored."""
    for node in candidate.nodes:
        if node.op_type in _WEIGHT_AND_ZERO_POINT:
            weight, zero_point = (candidate.values(node, at) for at in _WEIGHT_AND_ZERO_POINT[node.op_type])
            if weight is not None:
                yield weight, zero_point
        elif node.op_type in PRODUCTS + CONVOLUTIONS:
            turned = candidate.producer(node.input[1], "Transpose")
            if dequantizer := candidate.producer(turned.input[0] if turned else node.input[1], "DequantizeLinear"):
                quantizer = candidate.producer(dequantizer.input[0], "QuantizeLinear")
                if (quantizer or dequantizer).input[0] in candidate.stored:
                    yield candidate.values(dequantizer, 0), candidate.values(dequantizer, 2)


def integer_recipe(models: Quantization, reference: Protos, candidate: Protos) -> dict[str, Any]:
    """Return the part of a recipe that ``quantize_static`` and ``quantize_dynamic`` have in common."""
    recipe = {**facts_of(reference, candidate), **with_files(reference), "extra_options": {}}
    if candidate.is_pre_processed and not reference.is_pre_processed:
        # Its fusing can be turned off, and then it changes nothing that matters here.
        fused = Protos.as_quantized(models.reference)
        recipe[FACTS]["pre_process"] = fused.producers.keys() != reference.producers.keys()

    types, peaks, zero_points = [], [], []
    for integers, zero_point in _integer_weights(candidate):
        types += [array.dtype.name for array in (integers, zero_point) if array is not None]
        if integers is not None and integers.size:
            peaks.append(max(int(integers.max()), -int(integers.min())))
        if zero_point is not None:
            zero_points.append(zero_point)
    schemes = [layer.scheme for layer in models.layers if layer.scheme and not ops.op_of(layer.candidate).looks_up]
    if any(one.size > 1 for one in zero_points) or not all(scheme.per_tensor for scheme in schemes):
        recipe["per_channel"] = True
    stored_as = max(types, key=types.count, default="int8")
    if stored_as in QUANT_TYPES:
        recipe["weight_type"] = QUANT_TYPES[stored_as]
    if peaks and max(peaks) <= {"int8": 64, "uint8": 127}.get(stored_as, 0):
        recipe["reduce_range"] = True
    centers = {int(value) for one in zero_points for value in one.flat}
    if stored_as == "int8" and centers - {0}:
        recipe["extra_options"]["WeightSymmetric"] = False
    elif stored_as == "uint8" and centers == {128} and len(zero_points) > 2 and not recipe.get("per_channel"):
        recipe["extra_options"]["WeightSymmetric"] = True
    return recipe


def left_out(quantized_types: Collection[str], in_float: Sequence[Proto]) -> dict[str, Any]:
    """Return the arguments that leave these nodes in float: by their type if that covers several, or else by name."""
    recipe: dict[str, Any] = {}
    if quantized_types and sum(node.op_type not in quantized_types for node in in_float) > 1:
        recipe["op_types_to_quantize"] = sorted(quantized_types)
        in_float = [node for node in in_float if node.op_type in quantized_types]
    if in_float:
        recipe["nodes_to_exclude"] = Excluded(dict.fromkeys(map(name_of, in_float)))
    return recipe
