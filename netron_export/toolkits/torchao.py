"""torchao's ``quantize_``."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.readers.torch.stated import is_subclass
from netron_export.toolkits.base import INPUTS, Fault, FilteringToolkit, Quantization, Setting, finer_weights
from netron_export.toolkits.recipe import Call, Name, Recipe, source

_MODULE = "torchao.quantization"


def _config(name: str, **keywords: Any) -> Recipe:
    return {"config": Call(Name(name, _MODULE), keywords)}


def _intx(bits: int, granularity: str, has_inputs: bool) -> Recipe:
    dtype, groups = Name(f"torch.int{bits}"), Name(granularity, _MODULE)
    if has_inputs:
        return _config("Int8DynamicActivationIntxWeightConfig", weight_dtype=dtype, weight_granularity=groups)
    return _config("IntxWeightOnlyConfig", weight_dtype=dtype, granularity=groups)


class Quantize(FilteringToolkit):
    name, keyword = "quantize_", "filter_fn"
    filter_parameters, filter_use = "module, name", "quantize_(model, config, filter_fn={})"
    # quantize_ itself passes over the subclass of Linear that MultiheadAttention holds.
    filter_test = 'isinstance(module, torch.nn.Linear) and "NonDynamic" not in type(module).__name__ and name not in'
    filtered_types = ("FullyConnected",)

    def made(self, models: Quantization) -> bool:
        return models.candidate.runtime == "PyTorch" and any(map(is_subclass, models.candidate.model.parameters()))

    def layer_name(self, node: NodeDesc) -> str:
        return node.notes.get(notes.MODULE, "")

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        has_inputs = any(layer.input_bits for layer in fault.layers)
        if fault.cause == "per_tensor":
            config = "Int8DynamicActivationInt8WeightConfig" if has_inputs else "Int8WeightOnlyConfig"
            yield Setting(_config(config, granularity=Name("PerRow()", _MODULE)))
        if has_inputs and (fault.cause == "outliers" or fault.mostly == INPUTS):
            yield Setting(_config("Int8WeightOnlyConfig"), "That leaves the inputs in float, and runs slower.")
        elif fault.cause == "rounding":
            bits = min((layer.scheme.bits for layer in fault.layers if layer.scheme), default=8)
            yield from finer_weights(fault, _intx(bits, "PerGroup(32)", has_inputs), _intx(8, "PerAxis(0)", has_inputs))

    def setting_source(self, arguments: Recipe) -> str:
        return f"{self.name}(..., {source(arguments['config'])})"
