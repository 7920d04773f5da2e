"""The arguments that NNCF records in an OpenVINO model.

The record is data that anyone may have written. Only the keys and members in the tables here are taken from it, and
none that names a file. Its own text gets into a recipe as a layer's name, a type or a pattern, which are literals.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from netron_export.backends.base import Backend
from netron_export.toolkits.recipe import Call, Excluded, Name

_LONGEST_TEXT = 1_000_000
_PARAMETERS, _ESTIMATORS = "nncf.quantization.advanced_parameters", "nncf.quantization.range_estimator"


@dataclass(frozen=True)
class _Enum:
    name: str
    members: str
    """All but the default. Each is recorded as its name in either case, or as what follows its ``=``."""
    module: str = ""

    def read(self, value: object) -> Name | None:
        for entry in self.members.split():
            member, _, recorded = entry.partition("=")
            if isinstance(value, str) and value.upper() == (recorded or member).upper():
                return Name(f"{self.name}.{member}", self.module)
        return None


@dataclass(frozen=True)
class _Plain:
    """A number or a switch."""

    default: float | None

    def read(self, value: object) -> object:
        return value if type(value) in (bool, int, float) and value != self.default else None


class _Fields:
    """Keyword arguments. A field is given as its default, or as what reads it."""

    def __init__(self, function: str = "", module: str = "", /, **fields: Any) -> None:
        self.function = Name(function, module)
        self.fields = {key: field if hasattr(field, "read") else _Plain(field) for key, field in fields.items()}

    def keywords(self, values: object) -> dict[str, Any]:
        """Return those that differ from their defaults."""
        found = {}
        for key, field in self.fields.items():
            if isinstance(values, Mapping) and (value := field.read(values.get(key))) is not None:
                found[key] = value
        return found

    def read(self, values: object) -> Call | None:
        keywords = self.keywords(values)
        return Call(self.function, keywords) if keywords else None


QUANTIZER = _Fields(
    "QuantizationParameters",
    _PARAMETERS,
    num_bits=None,
    mode=_Enum("QuantizationScheme", "SYMMETRIC ASYMMETRIC", module="nncf.common.quantization.structs"),
    signedness_to_force=None,
    per_channel=None,
    narrow_range=None,
)
_COLLECTOR = _Fields(
    "StatisticsCollectorParameters",
    _ESTIMATORS,
    statistics_type=_Enum("StatisticsType", "MAX MIN ABS_MAX QUANTILE ABS_QUANTILE MEAN RAW", module=_ESTIMATORS),
    aggregator_type=_Enum(
        "AggregatorType", "MEAN MAX MIN MEDIAN MEAN_NO_OUTLIERS MEDIAN_NO_OUTLIERS HISTOGRAM", module=_ESTIMATORS
    ),
    clipping_value=None,
    quantile_outlier_prob=1e-4,
)
MIN_MAX = Name("RangeEstimatorParametersSet.MINMAX", _ESTIMATORS)


class _Estimator(_Fields):
    def read(self, values: object) -> Any:
        extremes = {end: {"statistics_type": end, "aggregator_type": end} for end in ("min", "max")}
        return MIN_MAX if self.keywords(values) == self.keywords(extremes) else super().read(values)


_ESTIMATOR = _Estimator("RangeEstimatorParameters", _ESTIMATORS, min=_COLLECTOR, max=_COLLECTOR)
ALPHAS = _Fields("AdvancedSmoothQuantParameters", _PARAMETERS, convolution=-1, matmul=0.95)
ADVANCED = _Fields(
    "nncf.AdvancedQuantizationParameters",
    overflow_fix=_Enum("nncf.OverflowFix", "ENABLE FIRST_LAYER=first_layer_only DISABLE"),
    quantize_outputs=False,
    disable_channel_alignment=True,
    disable_bias_correction=False,
    activations_quantization_params=QUANTIZER,
    weights_quantization_params=QUANTIZER,
    quantizer_propagation_rule=_Enum(
        "QuantizerPropagationRule",
        "DO_NOT_MERGE_BRANCHES=0 MERGE_IF_ALL_BRANCHES_SAME=1 MERGE_WITH_POTENTIAL_REQUANTIZATION=2",
        module="nncf.common.quantization.quantizer_propagation.structs",
    ),
    activations_range_estimator_params=_ESTIMATOR,
    weights_range_estimator_params=_ESTIMATOR,
    bias_correction_params=_Fields(
        "AdvancedBiasCorrectionParameters", _PARAMETERS, apply_for_all_nodes=False, threshold=None
    ),
    smooth_quant_alphas=ALPHAS,
    smooth_quant_alpha=None,
)
# `subset_size` and `batchwise_statistics` describe the user's dataset, and not the samples at hand.
QUANTIZE = _Fields(
    preset=_Enum("nncf.QuantizationPreset", "PERFORMANCE MIXED"),
    target_device=_Enum("nncf.TargetDevice", "CPU GPU NPU CPU_SPR"),
    fast_bias_correction=True,
    model_type=_Enum("nncf.ModelType", "TRANSFORMER"),
    advanced_parameters=ADVANCED,
)
COMPRESS_WEIGHTS = _Fields(
    mode=_Enum(
        "nncf.CompressWeightsMode",
        "INT8_SYM INT4_SYM INT4_ASYM INT3_SYM INT2_SYM NF4 CB4 MXFP4 MXFP8_E4M3 FP8_E4M3 FP4 NVFP4 E2M1 CODEBOOK "
        "ADAPTIVE_CODEBOOK",
    ),
    group_size=None,
    ratio=1,
    all_layers=False,
    sensitivity_metric=_Enum(
        "nncf.SensitivityMetric",
        "WEIGHT_QUANTIZATION_ERROR HESSIAN_INPUT_ACTIVATION MEAN_ACTIVATION_VARIANCE MAX_ACTIVATION_VARIANCE "
        "MEAN_ACTIVATION_MAGNITUDE",
    ),
    awq=False,
    scale_estimation=False,
    gptq=False,
    lora_correction=False,
    backup_mode=_Enum("nncf.BackupMode", "NONE INT8_SYM INT8_ASYM MXFP8_E4M3 FP8_E4M3"),
    advanced_parameters=_Fields(
        "nncf.AdvancedCompressionParameters",
        group_size_fallback_mode=_Enum("nncf.GroupSizeFallbackMode", "IGNORE ADJUST"),
        min_adjusted_group_size=32,
        awq_params=_Fields(
            "AdvancedAWQParameters",
            _PARAMETERS,
            subset_size=32,
            percent_to_apply=0.002,
            alpha_min=0,
            alpha_max=1,
            steps=100,
            prefer_data_aware_scaling=True,
        ),
        scale_estimation_params=_Fields(
            "AdvancedScaleEstimationParameters",
            _PARAMETERS,
            subset_size=64,
            initial_steps=5,
            scale_steps=5,
            weight_penalty=-1,
        ),
        gptq_params=_Fields("AdvancedGPTQParameters", _PARAMETERS, damp_percent=0.1, block_size=128, subset_size=128),
        lora_correction_params=_Fields(
            "AdvancedLoraCorrectionParameters",
            _PARAMETERS,
            adapter_rank=8,
            num_iterations=3,
            apply_regularization=True,
            subset_size=128,
            use_int8_adapters=True,
        ),
        adaptive_codebook_params=_Fields(
            "AdvancedAdaptiveCodebookParameters", _PARAMETERS, across_blocks=False, num_elements=16
        ),
    ),
)


def _literal(node: ast.expr) -> object:
    """Return a literal's value, or None. A dict keeps its other entries beside one that is none, as a codebook is."""
    if isinstance(node, ast.Dict):
        entries = zip(node.keys, node.values, strict=True)
        return {key.value: _literal(value) for key, value in entries if isinstance(key, ast.Constant)}
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None


def _parsed(text: str) -> object:
    if text.isidentifier() and text not in ("True", "False", "None"):
        return text
    try:
        return _literal(ast.parse(text, mode="eval").body) if len(text) <= _LONGEST_TEXT else None
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return None


def recorded(candidate: Backend, section: str) -> dict[str, object]:
    """Return a section of the record, parsed. It is empty for a model without one."""
    texts = {}
    for path, text in candidate.graph.recipe.items():
        if path.startswith(f"{section}/"):
            texts[path.partition("/")[2]] = text
    if texts and candidate.runtime == "OpenVINO":  # a graph leaves the advanced parameters out
        path_in_model = ["nncf", section, "advanced_parameters"]
        if candidate.model.has_rt_info(path_in_model):
            texts["advanced_parameters"] = str(candidate.model.get_rt_info(path_in_model).value)
    if "advanced_quantization_parameters" in texts:  # of quantize_with_accuracy_control
        texts["advanced_parameters"] = texts["advanced_quantization_parameters"]
    return {key: _parsed(text) for key, text in texts.items()}


def _texts(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list | tuple | set) else []


def ignored_scope(record: Mapping[str, object]) -> dict[str, Any]:
    """Return the keywords of the recorded ``IgnoredScope``."""
    scope: dict[str, Any] = {key: _texts(record.get(f"ignored_scope/{key}")) for key in ("names", "patterns", "types")}
    scope["names"], scope["subgraphs"] = Excluded(scope["names"]), []
    subgraphs = record.get("ignored_scope/subgraphs")
    for subgraph in subgraphs if isinstance(subgraphs, list) else ():
        if isinstance(subgraph, dict):
            ends = {key: _texts(subgraph.get(key)) for key in ("inputs", "outputs")}
            scope["subgraphs"].append(Call(Name("nncf.Subgraph"), ends))
    return {key: value for key, value in scope.items() if value}
