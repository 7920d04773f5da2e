"""ONNX Runtime's ``convert_float_to_float16``."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from netron_export.backends.base import Backend
from netron_export.errors import require
from netron_export.graph.settings import HALVES
from netron_export.toolkits.base import Fault, Quantization, Setting, left_out_words
from netron_export.toolkits.onnxruntime.base import FACTS, OnnxRuntimeToolkit, facts_of
from netron_export.toolkits.onnxruntime.protos import F16, F32, Protos, attribute_of, is_onnx, name_of
from netron_export.toolkits.recipe import Excluded, Recipe

_MODULE = "onnxruntime.transformers.float16"
_LARGEST, _SMALLEST_NORMAL, _SMALLEST = 65504.0, 6.104e-05, 5.96e-08

_CONVERSION = """
model = convert_float_to_float16(
    model,
    ARGUMENTS
)
converted = onnx_ir.from_proto(model)
"""
_WITHOUT_ROUND_TRIPS = """
# Between two nodes in f32 it casts to f16 and back, which overflows all the same.
for cast in list(converted.graph.all_nodes()):
    if cast.op_type == "Cast" and cast.inputs[0].dtype == onnx_ir.DataType.FLOAT:
        if cast.attributes["to"].value == onnx_ir.DataType.FLOAT16:
            for reader in cast.outputs[0].consumers():
                if reader.op_type == "Cast" and reader.attributes["to"].value == onnx_ir.DataType.FLOAT:
                    reader.replace_input_with(0, cast.inputs[0])
            if not cast.outputs[0].uses() and not cast.outputs[0].is_graph_output():
                cast.graph.remove(cast, safe=True)
"""
_SORTING = """
converted.graph.sort()  # it puts its casts last
return onnx_ir.to_proto(converted)
"""


def _clamps(reference: Protos, candidate: Protos) -> dict[str, float]:
    """Return the limits that cut the constants, where those are narrower than f16."""
    to_array = require("onnx", "reading an ONNX model").numpy_helper.to_array
    limits = {}
    for name, tensor in candidate.stored.items():
        original = reference.stored.get(name)
        if tensor.data_type != F16 or original is None or original.dims != tensor.dims:
            continue
        before, after = abs(to_array(original)), abs(to_array(tensor).astype("float32"))
        if (raised := after[(after > 1.5 * _SMALLEST) & (before < after / 2)]).size:
            limits["min_positive_val"] = float(f"{raised.max():.3g}")
        if (lowered := after[(after > _SMALLEST_NORMAL) & (after < _LARGEST) & (before > 1.01 * after)]).size:
            limits["max_finite_val"] = float(lowered.min())
    return limits


def _has_round_trip(candidate: Protos) -> bool:
    for node in candidate.nodes:
        if node.op_type == "Cast" and attribute_of(node, "to") == F32:
            before = candidate.producer(node.input[0], "Cast")
            if before and attribute_of(before, "to") == F16 and candidate.types.get(before.input[0]) == F32:
                return True
    return False


class Float16(OnnxRuntimeToolkit):
    name, keyword, may_calibrate = "convert_float_to_float16", "node_block_list", False

    def made(self, models: Quantization) -> bool:
        is_half = bool(models.layers) and all(layer.status in HALVES for layer in models.layers)
        return is_onnx(models.candidate) and is_half

    def recipe(self, models: Quantization) -> Recipe:
        reference, candidate = Protos(models.reference.model), Protos(models.candidate.model)
        recipe: dict[str, Any] = {**facts_of(reference, candidate), **_clamps(reference, candidate)}
        recipe[FACTS]["round_trips"] = _has_round_trip(candidate)
        graph = candidate.model.graph
        ends = [value.name for value in (*graph.input, *graph.output) if value.name not in candidate.stored]
        if kept := [name for name in ends if candidate.types[name] == F32]:
            recipe["keep_io_types"] = kept if any(candidate.types[name] == F16 for name in ends) else True

        by_default = require(_MODULE, "trying a conversion to f16").DEFAULT_OP_BLOCK_LIST
        unblocked = {node.op_type for node in candidate.nodes if candidate.types.get(node.output[0]) == F16}
        if unblocked.intersection(by_default):
            by_default = sorted({node.op_type for node in candidate.nodes}.intersection(by_default) - unblocked)
            recipe["op_block_list"] = by_default
        names = []
        for node in candidate.nodes:
            if candidate.types.get(node.output[0]) == F32 and node.op_type not in ("Cast", *by_default):
                names.append(name_of(node).removesuffix("_cast_to_fp16"))
        return {**recipe, self.keyword: Excluded(names)} if names else recipe

    def code(self, recipe: Recipe) -> str:
        is_joined = recipe.get(self.keyword) and not recipe.get(FACTS, {}).get("round_trips")
        steps = [_CONVERSION, _WITHOUT_ROUND_TRIPS, _SORTING] if is_joined else [_CONVERSION, _SORTING]
        body = "\n".join(textwrap.dedent(step).strip() for step in steps)
        return self.source(recipe, body, "import onnx_ir", f"from {_MODULE} import convert_float_to_float16")

    def starts(self, reference: Backend) -> Iterator[Setting]:
        if is_onnx(reference):
            recipe = {**facts_of(Protos(reference.model)), "keep_io_types": True}
            yield Setting(recipe, words="with inputs and outputs in f32", bits=16)

    def leaving_out(self, names: Sequence[str], recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        remark = "The converter leaves casts to f16 between blocked nodes, which must be taken out too."
        yield Setting({self.keyword: Excluded(names), FACTS: {"round_trips": False}}, remark, left_out_words(names))

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        if fault.cause == "clamped":
            limits = {"max_finite_val": _LARGEST, "min_positive_val": _SMALLEST}
            if widened := {key: limit for key, limit in limits.items() if key in recipe}:
                yield Setting(widened)
        if fault.cause in ("clamped", "overflow") and fault.names:
            yield from self.leaving_out(fault.names, recipe, models)
