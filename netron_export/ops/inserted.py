"""The names of the operations that quantizers insert, which the float model does not have."""

from __future__ import annotations

import re

from netron_export.graph.desc import NodeDesc

# NNCF's SmoothQuant and AWQ name these after the layer before them, but insert them for the layers after them.
_INPUT_SCALES = "nncf_smooth_quant", "/awq_mul"
# ONNX Runtime's dynamic quantizer.
_OUTPUT_SCALES = "_output_quantized_cast", "_quant_scales_mul", "_quant_output_scale_mul"
# NNCF's quantizers and decompressors.
_OTHERS = "nncf_", "pre_hook__", "post_hook__", "/fq_input", "/fq_output", "/fq_weights", "/awq_mul"
# Its adapters have counters for names, and are known by their weights.
_ADAPTER_WEIGHTS = "_lora_A", "_lora_B"
N_BITS = "_Q[248]"
"""What ONNX Runtime's MatMulNBitsQuantizer appends to the name of a layer, and of its weight."""
_APPENDED = re.compile(f"(?:(?:_MatMul)?_quant|{N_BITS}|_Bnb4|_compressed_matmul)$")
_APPENDED_TO_WEIGHT = re.compile(f"(?:(?:_Transposed)?_quantized|{N_BITS})$")


def scales_input(node: NodeDesc) -> bool:
    return node.name.endswith(_INPUT_SCALES)


def rescales(node: NodeDesc) -> bool:
    return node.name.endswith(_INPUT_SCALES + _OUTPUT_SCALES)


def is_inserted(node: NodeDesc) -> bool:
    for port in node.inputs:
        if port.constant and port.constant.name.endswith(_ADAPTER_WEIGHTS):
            return True
    for mark in _OTHERS:  # several times faster than one pattern
        if mark in node.name:
            return True
    return rescales(node)


def float_name(name: str) -> str:
    """Return a layer's name without what ONNX Runtime or NNCF appended when it replaced the operator."""
    return _APPENDED.sub("", name)


def float_weight_name(name: str) -> str:
    return _APPENDED_TO_WEIGHT.sub("", name)


def unfused_name(name: str) -> str:
    """Return the name of the MatMul that ``quant_pre_process`` made a Gemm of."""
    return name.partition("/MatMulAddFusion")[0]
