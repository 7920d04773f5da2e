"""The names of kernels' arguments, which a ``.pte`` file does not hold. Those for the outputs are left out."""

from __future__ import annotations

from netron_export.ops.torch import LOW_BIT_WIDTHS

_RANGE = "quant_min quant_max"
_POOL = "self kernel_size stride padding"


def _each_width(pattern: str) -> str:
    return " ".join(pattern.format(bits) for bits in LOW_BIT_WIDTHS)


# An operator stands with its overload only where that changes the names.
_ATEN = {
    "convolution": "input weight bias stride padding dilation transposed output_padding groups",
    "linear": "input weight bias",
    "addmm": "self mat1 mat2 beta alpha",
    "embedding": "weight indices padding_idx scale_grad_by_freq sparse",
    "add sub rsub": "self other alpha",
    "mul div eq ne lt le gt ge remainder fmod bitwise_and bitwise_or": "self other rounding_mode",
    "pow": "self exponent",
    "_softmax _log_softmax": "self dim half_to_float",
    "_native_batch_norm_legit_no_training": "input weight bias running_mean running_var momentum eps",
    "native_layer_norm": "input normalized_shape weight bias eps",
    "native_group_norm": "input weight bias N C HxW group eps",
    "amax amin any argmax argmin max min mean sum prod": "self dim keepdim dtype",
    "mean.dtype_out": "self dtype",
    "var.correction_out": "self dim correction keepdim",
    "cumsum": "self dim dtype",
    "topk": "self k dim largest sorted",
    "avg_pool2d": f"{_POOL} ceil_mode count_include_pad divisor_override",
    "max_pool2d_with_indices": f"{_POOL} dilation ceil_mode",
    "_adaptive_avg_pool2d": "self output_size",
    "upsample_nearest2d.vec_out": "input output_size scale_factors",
    "upsample_bilinear2d.vec_out": "input output_size align_corners scale_factors",
    "constant_pad_nd": "self pad value",
    "reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d": "self padding",
    "clamp": "self min max",
    "hardtanh": "self min_val max_val",
    "leaky_relu": "self negative_slope",
    "elu": "self alpha scale input_scale",
    "gelu": "self approximate",
    "cat stack": "tensors dim",
    "permute_copy flip": "self dims",
    "transpose_copy": "self dim0 dim1",
    "view_copy expand_copy": "self size implicit",
    "squeeze_copy unsqueeze_copy unbind_copy glu sym_size": "self dim",
    "select_copy index_select gather": "self dim index sparse_grad",
    "slice_copy": "self dim start end step",
    "slice_scatter": "self src dim start end step",
    "split_copy": "self split_size dim",
    "split_with_sizes_copy": "self split_sizes dim",
    "repeat": "self repeats",
    "index_put index_put_": "self indices values accumulate",
    "copy copy_": "self src non_blocking",
    "clone": "self memory_format",
    "_to_copy": "self non_blocking memory_format",
    "arange.out": "end",
    "arange.start_out": "start end step",
    "full": "size fill_value",
    "full_like": "self fill_value memory_format",
    "scalar_tensor": "s",
    "masked_fill": "self mask value",
    "tril": "self diagonal",
}
_DECOMPOSED = {
    "quantize_per_tensor dequantize_per_tensor": f"input scale zero_point {_RANGE} dtype out_dtype",
    "quantize_per_channel dequantize_per_channel": f"input scales zero_points axis {_RANGE} dtype out_dtype",
    "quantize_per_token dequantize_per_token": f"input scales zero_points {_RANGE} dtype output_dtype",
    "quantize_per_channel_group dequantize_per_channel_group": f"input scales zero_points {_RANGE} dtype group_size "
    "output_dtype",
    "choose_qparams": f"input {_RANGE} eps dtype",
    "choose_qparams_per_token_asymmetric": "input dtype",
    "embedding_byte embedding_4bit embedding_2bit": "weight weight_scales weight_zero_points weight_quant_min "
    "weight_quant_max indices dtype",
    "mixed_mm mixed_linear": "input weight weight_scales weight_zero_points dtype",
    "add": "a a_scale a_zero_point a_quant_min a_quant_max b b_scale b_zero_point b_quant_min b_quant_max "
    "out_scale out_zero_point out_quant_min out_quant_max",
}
_TORCHAO = {
    "quantize_affine": f"input block_size scale zero_point output_dtype {_RANGE}",
    "dequantize_affine": f"input block_size scale zero_point input_dtype {_RANGE} output_dtype",
    "choose_qparams_affine": f"input mapping_type block_size target_dtype {_RANGE} eps scale_dtype zero_point_dtype",
    _each_width("_linear_8bit_act_{}bit_weight"): "activations packed_weights group_size n k",
    _each_width("_shared_embedding_{}bit"): "packed_weights group_size n k indices",
    _each_width("_embedding_{}bit"): "packed_weight_qvals n k weight_scales weight_zeros indices",
}
_DOMAINS = {
    "aten": _ATEN,
    "quantized_decomposed": _DECOMPOSED,
    "torchao": _TORCHAO,
    "dim_order_ops": {"_to_dim_order_copy _clone_dim_order": "self non_blocking dim_order"},
    "executorch_prim": {"et_view": "self size"},
}


def _by_operation() -> dict[str, list[str]]:
    signatures = {}
    for domain, table in _DOMAINS.items():
        for operators, names in table.items():
            for operator in operators.split():
                signatures[f"{domain}.{operator}"] = names.split()
    return signatures


_SIGNATURES = _by_operation()


def argument_names(operation: str) -> list[str]:
    """``operation`` is spelled ``aten.add.out``. The list is empty for one that we do not know."""
    return _SIGNATURES.get(operation) or _SIGNATURES.get(operation.rpartition(".")[0], [])
