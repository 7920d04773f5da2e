"""``nncf.compress_weights``: the weights alone, in 8 bits or fewer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from netron_export import ops
from netron_export.backends.base import Backend
from netron_export.backends.network import Network
from netron_export.graph.desc import NodeDesc, PortDesc
from netron_export.graph.dtypes import elements
from netron_export.toolkits.base import ANY_CAUSE, NARROWED, Fault, Quantization, QuantizedLayer, Setting
from netron_export.toolkits.nncf.common import ONNX, OPENVINO, PRODUCTS, PYTORCH, Nncf, hooks_of
from netron_export.toolkits.nncf.record import COMPRESS_WEIGHTS, recorded
from netron_export.toolkits.recipe import DROPPED, Name, Recipe, function_source

_DATASET = {"dataset": Name("nncf.Dataset(samples)")}
_NEED_DATA = "scale_estimation", "gptq", "lora_correction"
_NOT_FOR_8_BITS = "group_size", "ratio", "all_layers", "sensitivity_metric", "awq", "backup_mode", *_NEED_DATA
_FIXED_GROUPS = {"MXFP4": 32, "MXFP8_E4M3": 32, "NVFP4": 16}
_GROUPS = {**_FIXED_GROUPS, "CB4": -1, "CODEBOOK": -1, "ADAPTIVE_CODEBOOK": -1}
"""The modes whose default is not 128."""
_BACKUPS = {"MXFP4": "MXFP8_E4M3", "MXFP8_E4M3": "MXFP8_E4M3", "FP4": "FP8_E4M3", "FP8_E4M3": "FP8_E4M3"}
"""The modes whose default is not INT8_ASYM."""


def _mode(member: str) -> Recipe:
    return {"mode": Name(f"nncf.CompressWeightsMode.{member}")}


def _member(recipe: Recipe, key: str, default: str = "INT8_ASYM") -> str:
    return str(recipe[key].text).rpartition(".")[2] if key in recipe else default


def _weight(node: NodeDesc) -> PortDesc | None:
    return next((port for port in node.inputs if port.constant and port.port_id in ops.op_of(node).weights), None)


def _size(layer: QuantizedLayer) -> int:
    weight = _weight(layer.reference)
    return elements(weight.shape) if weight else 0


def _fitting_groups(nodes: Iterable[NodeDesc], *sizes: int) -> list[int]:
    """Return those of the sizes into which the columns of all these layers divide. NNCF refuses any other."""
    columns = []
    for node in nodes:
        if (weight := _weight(node)) and len(weight.shape) > 1:
            is_turned = node.attrs.get("transpose_b", node.attrs.get("transB", "1" * (node.node_type != "MatMul")))
            count = weight.shape[-1 if is_turned.lower() in ("1", "true") else -2]
            columns.append(count if isinstance(count, int) else 1)
    return [size for size in sizes if columns and math.gcd(*columns) % size == 0]


def _is_narrow(layer: QuantizedLayer) -> bool:
    return bool(layer.scheme and layer.scheme.bits < 8)


def _eligible(models: Quantization, all_layers: bool) -> list[QuantizedLayer]:
    """Return the layers among which the ratio chooses. By default the tables and the last product keep 8 bits."""
    layers = [layer for layer in models.layers if layer.scheme]
    if all_layers:
        return [one for one in layers if one.reference.node_type in PRODUCTS or ops.op_of(one.reference).looks_up]
    return [layer for layer in layers if layer.reference.node_type in PRODUCTS][:-1]


def _ratio(layers: Sequence[QuantizedLayer]) -> float:
    """Return the ratio that keeps as many weights narrow. NNCF stops short of it, and takes 0 for 1."""
    share = sum(_size(layer) for layer in layers if _is_narrow(layer)) / (sum(map(_size, layers)) or 1)
    return min((math.floor(share * 1000) + 1) / 1000, 1)


def _shown_by_graph(models: Quantization) -> dict[str, Any]:
    """Return what a model without a record would have recorded."""
    schemes = [layer.scheme for layer in models.layers if layer.scheme]
    if not schemes:
        return {}
    scheme = min(schemes, key=lambda one: one.bits)
    integer = f"int{scheme.bits}_{'sym' if scheme.symmetric else 'asym'}"
    usual = _eligible(models, all_layers=False)
    all_layers = sum(map(_is_narrow, models.layers)) > sum(map(_is_narrow, usual))
    return {
        "mode": {"nf4": "nf4", "f8e4m3": "fp8_e4m3", "f4e2m1": "mxfp4"}.get(scheme.number_format, integer),
        "group_size": scheme.group_size or -1,
        "ratio": _ratio(_eligible(models, all_layers)) if scheme.bits < 8 else 1,
        "all_layers": all_layers,
        "awq": models.has_name("/awq_mul"),
        "backup_mode": "int8_sym" if any(one.bits == 8 and one.symmetric for one in schemes) else None,
    }


class CompressWeights(Nncf):
    name = "nncf.compress_weights"

    def made(self, models: Quantization) -> bool:
        if models.candidate.runtime == ONNX:
            is_of_onnx_runtime = models.candidate.model.producer_name == "onnx.quantize"
            return not is_of_onnx_runtime and models.has_name("_compressed_matmul$|_DequantizeLinear$")
        has_decompressor = any(name.endswith("WeightsDecompressor") for name in hooks_of(models))
        return has_decompressor or bool(recorded(models.candidate, "weight_compression"))

    def could_make(self, models: Quantization) -> bool:
        return models.reference.runtime == OPENVINO and any(layer.scheme for layer in models.layers)

    def recipe(self, models: Quantization) -> Recipe:
        record = recorded(models.candidate, "weight_compression")
        recipe = COMPRESS_WEIGHTS.keywords(record or _shown_by_graph(models))
        mode = _member(recipe, "mode")
        # The dataset is not recorded, but it changes the default of the sensitivity metric.
        metric = _member(recipe, "sensitivity_metric", "WEIGHT_QUANTIZATION_ERROR")
        is_read = metric != "WEIGHT_QUANTIZATION_ERROR" and ("ratio" in recipe or "awq" in recipe)
        has_data = is_read or any(key in recipe for key in _NEED_DATA)
        usual_metric = "MAX_ACTIVATION_VARIANCE" if has_data else "WEIGHT_QUANTIZATION_ERROR"
        is_default = {
            "group_size": recipe.get("group_size") == _GROUPS.get(mode, 128),
            "backup_mode": _member(recipe, "backup_mode") == _BACKUPS.get(mode, "INT8_ASYM"),
            "sensitivity_metric": "ratio" not in recipe or metric == usual_metric,
        }
        for key in _NOT_FOR_8_BITS:
            if mode.startswith("INT8") or is_default.get(key):
                recipe.pop(key, None)
        if (has_data and not mode.startswith("INT8")) or models.reference.runtime == PYTORCH:  # that is traced
            recipe |= _DATASET
        return {**recipe, **self._scope_of(record, models)}

    def starts(self, reference: Backend) -> Iterator[Setting]:
        if reference.runtime != OPENVINO:
            return
        products = [node.view for node in Network(reference).shown if node.has_weights and node.type in PRODUCTS]
        for size in _fitting_groups(products[:-1], 64, 32, 16)[:1]:
            yield Setting({**_mode("INT4_ASYM"), "group_size": size}, words=f"INT4_ASYM in groups of {size}", bits=4)
        yield Setting({}, words="INT8_ASYM", bits=8)

    def calibrates(self, recipe: Recipe) -> bool:
        return "dataset" in recipe and not _member(recipe, "mode").startswith("INT8")

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        if fault.mostly == NARROWED:  # the runtime rounds the inputs of compressed layers only
            yield from self.leaving_out(fault.names, recipe, models)
        if fault.cause not in ("rounding", "per_tensor", ANY_CAUSE):
            return
        mode, is_traced = _member(recipe, "mode"), models.reference.runtime == PYTORCH
        if mode.startswith("INT8"):
            if mode == "INT8_SYM":
                yield Setting(_mode("INT8_ASYM"), words="mode=INT8_ASYM")
            return
        eligible = [layer.reference for layer in _eligible(models, "all_layers" in recipe)]
        present = recipe.get("group_size", _GROUPS.get(mode, 128))
        for size in _fitting_groups(eligible, 32, 16)[: mode not in _FIXED_GROUPS]:
            if not 0 < present <= size:
                yield Setting({"group_size": size}, "Smaller groups need more scales, so the model grows a little.")
        if mode == "INT4_SYM":
            yield Setting(_mode("INT4_ASYM"), words="mode=INT4_ASYM")
        if mode in ("INT4_SYM", "INT4_ASYM", "NF4") and not any(key in recipe for key in _NEED_DATA):
            change = {"awq": True, "scale_estimation": True, **_DATASET}
            yield Setting(change, "That takes longer, and the model keeps its size.", "AWQ and scale estimation")
        if fault.cause != ANY_CAUSE:
            dropped = dict.fromkeys([*_NOT_FOR_8_BITS, "advanced_parameters", *["dataset"] * (not is_traced)], DROPPED)
            remark = "That about doubles the weights. Leave out the arguments that are for 4 bits."
            yield Setting({**_mode("INT8_ASYM"), **dropped}, remark, "mode=INT8_ASYM")

    def leaving_out(self, names: Sequence[str], recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        """Yield the change that leaves layers out. A ratio is adapted, or NNCF would narrow others in their place."""
        eligible = _eligible(models, "all_layers" in recipe)
        for setting in super().leaving_out(names, recipe, models):
            if "ratio" in recipe and not all(map(_is_narrow, eligible)):
                ratio = _ratio([layer for layer in eligible if layer.reference.name not in names])
                yield Setting({**setting.arguments, "ratio": ratio}, words=f"{setting.words}, ratio={ratio}")
            else:
                yield setting

    def code(self, recipe: Recipe) -> str:
        if _member(recipe, "mode").startswith("INT8"):  # a change for 4 bits may follow the one to 8
            recipe = {key: value for key, value in recipe.items() if key not in _NOT_FOR_8_BITS}
        body = """
            return nncf.compress_weights(
                copy.deepcopy(model),
                ARGUMENTS
            )
            """
        return function_source(body, recipe, "import copy", "import nncf")
