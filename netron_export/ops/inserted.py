"""The names of the operations that quantizers insert, which the float model does not have."""

from __future__ import annotations

import re

from netron_export.graph.desc import NodeDesc

# NNCF's SmoothQuant and AWQ name these after the layer before them, but insert them for the layers after them.
_INPUT_SCALES = "nncf_smooth_quant", "/awq_mul"
# ONNX Runtime's dynamic quantizer.
_OUTPUT_SCALES = "_output_quantized_cast", "_quant_scales_mul", "_quant_output_scale_mul"
# NNCF's quantizers, decompressors and adapters.
_OTHERS = re.compile(r"nncf_|(?:pre|post)_hook__|/fq_(?:input|output|weights)|/awq_mul|_lora_")


def scales_input(node: NodeDesc) -> bool:
    return node.name.endswith(_INPUT_SCALES)


def rescales(node: NodeDesc) -> bool:
    return node.name.endswith(_INPUT_SCALES + _OUTPUT_SCALES)


def is_inserted(node: NodeDesc) -> bool:
    return rescales(node) or bool(_OTHERS.search(node.name))
