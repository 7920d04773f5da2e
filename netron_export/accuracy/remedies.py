"""Each quantizer's setting for each cause."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from netron_export import ops
from netron_export.accuracy.findings import Setting
from netron_export.graph.desc import NodeDesc
from netron_export.graph.scheme import Scheme

INPUTS, CLIPPING = "inputs", "clipping"


class Clues(NamedTuple):
    """What a quantized model tells of its maker."""

    runtime: str
    producer: str
    recipe: Mapping[str, str]
    advanced_options: str
    types: frozenset[str]
    names: list[str]
    only_halves: bool
    layers: list[NodeDesc]
    """The quantized ones."""
    float_types: list[str]
    """Of the layers with weights, as the float model's framework spells them."""
    has_nameless: bool

    @property
    def is_onnx(self) -> bool:
        return self.runtime == "ONNX Runtime"

    def has_name(self, pattern: str) -> bool:
        return any(map(re.compile(pattern).search, self.names))

    def has_recipe(self, section: str) -> bool:
        return any(key.startswith(f"{section}/") for key in self.recipe)


class Fault(NamedTuple):
    """A cause, as far as its setting depends on it."""

    cause: str
    names: list[str]
    layers: list[NodeDesc]
    mostly: str
    """For ``rounding``: what makes most of the error, if that is the inputs' rounding or their clipping."""
    clues: Clues


Remedy = Callable[[Fault], Setting | None]
"""Gives the toolkit's arguments, or None where they were used already or do not apply."""


def _schemes(layers: list[NodeDesc]) -> list[Scheme]:
    return [node.status.weights for node in layers if node.status and node.status.weights and node.status.weight_bits]


def _always(arguments: str, remark: str = "") -> Remedy:
    return lambda _: Setting(arguments, remark)


def _per_channel(fault: Fault) -> Setting | None:
    computing = [node for node in fault.clues.layers if not ops.op_of(node).looks_up]
    if not all(scheme.per_tensor for scheme in _schemes(computing)):
        return None
    return Setting("per_channel=True", "As QDQ, that needs a float model of opset 13 or later.")


def _dynamic_per_channel(fault: Fault) -> Setting | None:
    if fault.layers[0].node_type == "ConvInteger":
        return Setting("", "quantize_dynamic gives a convolution one scale. quantize_static has per_channel=True.")
    return Setting("per_channel=True") if _per_channel(fault) else None


def _only_layers_with_weights(fault: Fault) -> Setting | None:
    types = sorted({"MatMul", *fault.clues.float_types})
    products = [name for name in types if name in ("MatMul", "Gemm")]
    options = {"OpTypesToExcludeOutputQuantization": products}
    return Setting(f"op_types_to_quantize={types}, extra_options={options}".replace("'", '"'))


def _excluded(fault: Fault) -> Setting | None:
    return None if fault.clues.has_nameless else Setting(f"nodes_to_exclude={fault.names}")


def _ignored(fault: Fault) -> Setting | None:
    return None if fault.clues.has_nameless else Setting(f"ignored_scope=nncf.IgnoredScope(names={fault.names})")


def _wide_inputs(fault: Fault) -> Setting | None:
    if fault.mostly != INPUTS or any(node.status and node.status.activation_bits > 8 for node in fault.clues.layers):
        return None
    arguments = 'activation_type=QuantType.QUInt16, extra_options={"UseQDQContribOps": True}'
    return Setting(arguments, "That needs the QDQ format, and runs slower on a CPU.")


def _as_transformer(fault: Fault) -> Setting | None:
    is_used = fault.clues.recipe.get("quantization/model_type") == "transformer"
    if is_used or fault.clues.has_name("nncf_smooth_quant"):
        return None
    return Setting("model_type=nncf.ModelType.TRANSFORMER")


def _smooth_quant(fault: Fault) -> Setting | None:
    """It moves a scale into a product's weights, so the layer must be one, or a transformer's norm or sum."""
    has_products = {"MatMul", "Gemm"} & set(fault.clues.float_types)
    is_convolution = any("onvolution" in node.node_type for node in fault.layers[:1])
    setting = _as_transformer(fault) if has_products and not is_convolution else None
    return setting and setting._replace(remark="That turns SmoothQuant on, and leaves norms and sums in float.")


def _advanced(argument: str) -> str:
    return f"advanced_parameters=nncf.AdvancedQuantizationParameters({argument})"


def _overflow_fix(fault: Fault) -> Setting | None:
    is_used = "'overflow_fix': 'enable'" in fault.clues.advanced_options
    return None if is_used else Setting(_advanced("overflow_fix=nncf.OverflowFix.ENABLE"))


def _whole_ranges(fault: Fault) -> Setting | None:
    """By default NNCF takes the mean of the samples' extremes."""
    if fault.mostly != CLIPPING or "'aggregator_type': 'max'" in fault.clues.advanced_options:
        return None
    return Setting(
        _advanced("activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX"),
        "RangeEstimatorParametersSet is in nncf.quantization.range_estimator.",
    )


def _finer_weights(smaller_groups: str, more_bits: str) -> Remedy:
    def remedy(fault: Fault) -> Setting | None:
        narrow = [scheme for scheme in _schemes(fault.layers) if scheme.bits < 8]
        if not narrow:
            return None
        if all(not 0 < scheme.group_size <= 32 for scheme in narrow):
            return Setting(smaller_groups, "Smaller groups need more scales, so the model grows a little.")
        return Setting(more_bits, "That about doubles the weights. Leave out the arguments that are for 4 bits.")

    return remedy


_LIKE_THESE = "Calibrate on samples like these, prepared in the same way."
_REDUCE_RANGE = _always("reduce_range=True")
OF_DYNAMIC = {"per_tensor": _dynamic_per_channel, "saturation": _REDUCE_RANGE}
OF_STATIC = {
    "calibration": _always("calibration_data_reader=reader", _LIKE_THESE),
    "per_tensor": _per_channel,
    "mixed_ranges": _excluded,
    "mask": _only_layers_with_weights,
    "saturation": _REDUCE_RANGE,
    "rounding": _wide_inputs,
}
OF_NNCF = {
    "calibration": _always("calibration_dataset=nncf.Dataset(samples)", _LIKE_THESE),
    "per_tensor": _always(
        _advanced("weights_quantization_params=QuantizationParameters(per_channel=True)"),
        "QuantizationParameters is in nncf.quantization.advanced_parameters.",
    ),
    "outliers": _smooth_quant,
    "mixed_ranges": _ignored,
    "mask": lambda fault: _as_transformer(fault) or _ignored(fault),
    "saturation": _overflow_fix,
    "rounding": _whole_ranges,
}
OF_COMPRESS = {"rounding": _finer_weights("group_size=32", "mode=nncf.CompressWeightsMode.INT8_ASYM")}
OF_NBITS = {"rounding": _finer_weights("block_size=32", "bits=8")}
OF_FLOAT16 = {
    "overflow": _always("", "node_block_list leaves casts to f16 between blocked nodes. Take the repaired model.")
}


def _xnnpack_config(arguments: str) -> str:
    return f"set_global(get_symmetric_quantization_config({arguments}))"


def _pt2e_per_channel(fault: Fault) -> Setting | None:
    is_dynamic = any(node.status and node.status.is_dynamic for node in fault.layers)
    return Setting(_xnnpack_config("is_per_channel=True" + ", is_dynamic=True" * is_dynamic))


def _pt2e_dynamic(fault: Fault) -> Setting | None:
    if any(node.status and node.status.is_dynamic for node in fault.clues.layers):
        return None
    remark = "That quantizes only the inputs of layers with weights, each time anew, and runs slower."
    return Setting(_xnnpack_config("is_per_channel=True, is_dynamic=True"), remark)


def _only_weights(fault: Fault) -> Setting | None:
    if not any(node.status and node.status.activation_bits for node in fault.layers):
        return None
    return Setting("Int8WeightOnlyConfig()", "That leaves the inputs in float, and runs slower.")


def _finer_torchao(fault: Fault) -> Setting | None:
    if fault.mostly == INPUTS:
        return _only_weights(fault)
    has_inputs = any(node.status and node.status.activation_bits for node in fault.layers)
    config = "IntxWeightOnlyConfig(weight_dtype=torch.int{}, granularity={})"
    if has_inputs:
        config = "Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int{}, weight_granularity={})"
    bits = min((scheme.bits for scheme in _schemes(fault.layers)), default=8)
    return _finer_weights(config.format(bits, "PerGroup(32)"), config.format(8, "PerAxis(0)"))(fault)


def _torchao_per_row(fault: Fault) -> Setting | None:
    has_inputs = any(node.status and node.status.activation_bits for node in fault.layers)
    config = "Int8DynamicActivationInt8WeightConfig" if has_inputs else "Int8WeightOnlyConfig"
    return Setting(f"{config}(granularity=PerRow())")


OF_PT2E = {
    "calibration": _always("", f"{_LIKE_THESE} They go through the model between prepare_pt2e and convert_pt2e."),
    "per_tensor": _pt2e_per_channel,
    "mixed_ranges": _pt2e_dynamic,
    "mask": _pt2e_dynamic,
    "rounding": lambda fault: _pt2e_dynamic(fault) if fault.mostly == CLIPPING else None,
}
OF_TORCHAO = {"per_tensor": _torchao_per_row, "outliers": _only_weights, "rounding": _finer_torchao}
