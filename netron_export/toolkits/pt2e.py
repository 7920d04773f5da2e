"""PyTorch's ``prepare_pt2e`` and ``convert_pt2e``."""

from __future__ import annotations

from collections.abc import Iterator

from netron_export.toolkits.base import CLIPPING, LIKE_THESE, Fault, FilteringToolkit, Quantization, Setting, Sharing
from netron_export.toolkits.recipe import Recipe, arguments_source


class Pt2e(FilteringToolkit):
    name, keyword, sharing = "XNNPACKQuantizer", "set_filter_function", Sharing.PRODUCERS
    filter_parameters, filter_test, filter_use = "node", "node.name not in", "quantizer.set_filter_function({})"
    filtered_types = "FullyConnected", "Convolution", "Deconvolution"

    def made(self, models: Quantization) -> bool:
        return models.candidate.runtime == "PyTorch" and models.has_type("DequantizeLinear")

    def settings(self, fault: Fault, recipe: Recipe, models: Quantization) -> Iterator[Setting]:
        if fault.cause == "calibration":
            yield Setting({}, f"{LIKE_THESE} They go through the model between prepare_pt2e and convert_pt2e.")
        if fault.cause == "per_tensor":
            is_dynamic = any(layer.is_dynamic for layer in fault.layers)
            yield Setting({"is_per_channel": True, **({"is_dynamic": True} if is_dynamic else {})})
        lies_in_ranges = fault.cause in ("mixed_ranges", "mask") or fault.mostly == CLIPPING
        if lies_in_ranges and not any(layer.is_dynamic for layer in models.layers):
            remark = "That quantizes only the inputs of layers with weights, each time anew, and runs slower."
            yield Setting({"is_per_channel": True, "is_dynamic": True}, remark)

    def setting_source(self, arguments: Recipe) -> str:
        return f"{self.name}().set_global(get_symmetric_quantization_config({arguments_source(arguments)}))"
