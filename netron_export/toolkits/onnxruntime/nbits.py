"""ONNX Runtime's ``MatMulNBitsQuantizer``."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from netron_export.backends.base import Backend
from netron_export.ops import inserted
from netron_export.toolkits.base import ANY_CAUSE, NARROWED, Fault, Quantization, Setting
from netron_export.toolkits.onnxruntime.base import QDQ, QOPERATOR, QUANTIZATION, OnnxRuntimeToolkit, facts_of
from netron_export.toolkits.onnxruntime.protos import F16, F32, Proto, Protos, attribute_of, is_onnx, name_of
from netron_export.toolkits.recipe import DROPPED, Call, Excluded, Name, Recipe

_MODULE = f"{QUANTIZATION}.matmul_nbits_quantizer"
_HQQ, _RTN = Name("HQQWeightOnlyQuantConfig", _MODULE), Name("RTNWeightOnlyQuantConfig", _MODULE)
_PACKED = re.compile(rf"{inserted.N_BITS}(G\d+)?$")
_WEIGHT_INPUT = {"MatMulNBits": 1, "GatherBlockQuantized": 0, "DequantizeLinear": 0}
_BITS, _BLOCK_SIZE = 4, 128  # its defaults
_OPSET_OF_INT4 = 21
_LARGE_TABLES, _MOST_WEIGHTS = 0.05, 0.8  # of all weights


def _packed_nodes(candidate: Protos) -> list[Proto]:
    """Return the nodes that read a weight which this quantizer packed."""
    nodes = []
    for node in candidate.nodes:
        if node.op_type in _WEIGHT_INPUT and _PACKED.search(node.input[_WEIGHT_INPUT[node.op_type]]):
            nodes.append(node)
    return nodes


def _left_in_float(model: Protos, types: list[str]) -> dict[str, Any]:
    """Return the argument for the nodes of these types that still read an initializer which it would take."""
    names = []
    for node in model.nodes:
        if node.op_type == "Gather" and "Gather" in types and node.input[0] in model.initializers:
            names.append(name_of(node))
        elif node.op_type == "MatMul" and (weight := model.float_weight(node)) is not None and len(weight.dims) == 2:
            names += [name_of(node)] if "MatMul" in types else []
    return {"nodes_to_exclude": Excluded(names)} if names else {}


class NBits(OnnxRuntimeToolkit):
    name, may_calibrate = "MatMulNBitsQuantizer", False

    def made(self, models: Quantization) -> bool:
        return is_onnx(models.candidate) and bool(_packed_nodes(Protos(models.candidate.model)))

    def recipe(self, models: Quantization) -> Recipe:
        candidate = Protos(models.candidate.model)
        nodes = _packed_nodes(candidate)
        first = min(nodes, key=lambda node: node.op_type == "GatherBlockQuantized")
        zero_point = "".join(first.input[2 if first.op_type == "DequantizeLinear" else 3 :][:1])
        recipe = facts_of(Protos(models.reference.model), candidate)
        sizes: dict[str, Any] = {}
        for key, default in ("bits", _BITS), ("block_size", _BLOCK_SIZE):
            if attribute_of(first, key, default) != default:
                sizes[key] = attribute_of(first, key)
        if candidate.types.get(zero_point) in (F32, F16):  # only HQQ has such zero points, and it has its own sizes
            recipe["algo_config"] = Call(_HQQ, sizes)
        else:
            recipe.update(sizes)
        if re.search(r"G\d+$", first.input[1]):  # GPTQ and k_quant name their weights alike, and leave no other trace
            recipe["algo_config"] = Call(_RTN)
        if not zero_point:
            recipe["is_symmetric"] = True
        if level := attribute_of(first, "accuracy_level"):
            recipe["accuracy_level"] = level
        if first.op_type == "DequantizeLinear":
            recipe["quant_format"] = QDQ
            if len({attribute_of(node, "block_size") for node in nodes}) > 1:
                recipe.pop("block_size", None)
                recipe["channel_wised_quantize"] = True
        types = sorted({"Gather" if node.op_type == "GatherBlockQuantized" else "MatMul" for node in nodes})
        if "Gather" in types:
            recipe["op_types_to_quantize"] = types
        return {**recipe, **_left_in_float(candidate, types)}

    def code(self, recipe: Recipe) -> str:
        body = """
            quantizer = MatMulNBitsQuantizer(
                model,
                ARGUMENTS
            )
            quantizer.process()
            return quantizer.model.model
            """
        # The quantizer would only relabel the model, which breaks the operators that have changed since.
        has_int4 = recipe.get("quant_format") == QDQ or "Gather" in recipe.get("op_types_to_quantize", ())
        needed = f"from {_MODULE} import MatMulNBitsQuantizer"
        return self.source(recipe, body, needed, opset=_OPSET_OF_INT4 * has_int4, changes_model=True)

    def starts(self, reference: Backend) -> Iterator[Setting]:
        """Yield nothing if so many weights would stay in float that 8 bits are as small."""
        if not is_onnx(reference):
            return
        model = Protos(reference.model)
        parameters = model.parameters()
        recipe, taken = {**facts_of(model), "block_size": 32, "accuracy_level": 4}, parameters["MatMul"]
        if parameters["Gather"] > _LARGE_TABLES * parameters.total():
            recipe["op_types_to_quantize"], taken = ["Gather", "MatMul"], taken + parameters["Gather"]
            others = []  # it takes any stored tensor for a table
            for node in model.nodes:
                if node.op_type == "Gather" and (table := model.initializers.get(node.input[0])) is not None:
                    others += [] if len(table.dims) == 2 and table.data_type in (F32, F16) else [name_of(node)]
            if others:
                recipe[self.keyword] = Excluded(others)
        if taken > _MOST_WEIGHTS * parameters.total():
            yield Setting(recipe, words="with 4 bits in blocks of 32", bits=4)

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        config, is_qdq = recipe.get("algo_config"), recipe.get("quant_format") == QDQ
        is_hqq = config is not None and config.function == _HQQ
        sizes = config.keywords if config and is_hqq else recipe
        # As QDQ it has neither 8 bits nor an accuracy level: the runtime chooses that when it fuses the two nodes.
        as_operator: dict[str, Any] = {"quant_format": QOPERATOR, "channel_wised_quantize": DROPPED} if is_qdq else {}
        narrows_inputs = is_qdq or recipe.get("accuracy_level", 0) > 1
        if narrows_inputs and (fault.mostly == NARROWED or fault.cause == ANY_CAUSE):
            yield Setting({**as_operator, "accuracy_level": 0}, "That leaves the inputs in float, and runs slower.")
        if fault.mostly == NARROWED or fault.cause not in ("rounding", "per_tensor", ANY_CAUSE):
            return
        # The last block is padded, so a size need not divide the rows.
        smaller = next((size for size in (32, 16) if size < sizes.get("block_size", _BLOCK_SIZE)), 0)
        if smaller and sizes.get("bits", _BITS) < 8:
            change: Recipe = {"block_size": smaller, "channel_wised_quantize": DROPPED}
            if is_hqq:
                change = {"algo_config": Call(_HQQ, {"block_size": smaller})}
            yield Setting(change, "Smaller blocks need more scales, so the model grows a little.")
        if recipe.get("is_symmetric"):
            yield Setting({"is_symmetric": False})
        if sizes.get("bits", _BITS) < 8 and fault.cause != ANY_CAUSE:
            remark = "That about doubles the weights." + " Leave out algo_config, which overrides it." * bool(config)
            if "Gather" in recipe.get("op_types_to_quantize", ()):
                remark += " Tables stay in float, since it has only 4 bits for them."
            block_size = {"block_size": sizes["block_size"]} if is_hqq and "block_size" in sizes else {}
            yield Setting({**as_operator, **block_size, "algo_config": DROPPED, "bits": 8}, remark)
