"""PyTorch's operators, where they have no shared name or take their operands in another order.

An operand is an argument that holds a tensor or a calibrated number. A packed parameter is two: weight and bias.
"""

from __future__ import annotations

from dataclasses import replace

from netron_export.graph.desc import NodeDesc, PortDesc
from netron_export.graph.dtypes import elements, width
from netron_export.graph.numbers import whole_number
from netron_export.ops.record import ANY, AllBut, Op, Packing, Role, Unpacker, at, table

_AFTER_DATA = AllBut(at(0))
_AFTER_TWO = AllBut(at(0, 1))


def _shape_at(node: NodeDesc, port_id: str) -> tuple[int, ...]:
    return next((tuple(elements([dim]) for dim in port.shape) for port in node.inputs if port.port_id == port_id), ())


def _packed_table(bits: int) -> Unpacker:
    """ExecuTorch fills each row's bytes with numbers, and has a column of scales for each group."""

    def unpack(node: NodeDesc, weight: PortDesc) -> Packing:
        columns = elements(weight.shape[1:]) * 8 // bits
        groups = elements(_shape_at(node, "1")[1:])
        stored_as = weight.precision if bits == 8 else f"i{bits}"
        return Packing(stored_as, (*weight.shape[:1], columns), columns // groups if groups > 1 else 0)

    return unpack


def _rowwise_table(bits: int) -> Unpacker:
    """Each row ends with its scale and offset: two f32 after bytes, and two f16 after narrower numbers."""

    def unpack(node: NodeDesc, weight: PortDesc) -> Packing:
        row_bytes = elements(weight.shape[1:]) - (8 if bits == 8 else 4)
        return Packing(f"u{bits}", (*weight.shape[:1], max(row_bytes, 0) * 8 // bits), 0)

    return unpack


def _tiled_int4(node: NodeDesc, weight: PortDesc) -> Packing:
    """The tiles differ by device, but all of their bits are the weight's."""
    count = elements(weight.shape) * width(weight.precision) // 4
    columns = elements(_shape_at(node, "0")[-1:]) or 1
    return Packing("u4", (count // columns, columns), whole_number(node.attrs.get("qGroupSize")))


def _int4_with_scales(node: NodeDesc, weight: PortDesc) -> Packing:
    rows, columns, block = (whole_number(node.attrs.get(key)) for key in ("out_features", "in_features", "block_size"))
    return Packing("i4", (rows, columns), block if block < columns else 0)


def _low_bit(bits: int) -> Unpacker:
    """torchao's kernels for Arm take one row of bytes, and its sizes as arguments."""

    def unpack(node: NodeDesc, weight: PortDesc) -> Packing | None:
        rows, columns, group = (whole_number(node.attrs.get(key)) for key in ("n", "k", "group_size"))
        return Packing(f"i{bits}", (rows, columns), group if group < columns else 0) if rows and columns else None

    return unpack


def _low_bit_kernels(bits: int) -> dict[str, Op]:
    lookup = Op(float_form="Gather", weights=at(0), looks_up=True, packing=_low_bit(bits))
    product = Op(float_form="FullyConnected", weights=at(1), packing=_low_bit(bits), quantizes_input=True)
    return {
        f"_linear_8bit_act_{bits}bit_weight": product,
        f"_shared_embedding_{bits}bit": lookup,
        f"_embedding_{bits}bit": replace(lookup, scales=at(1), zero_points=at(2)),
    }


LOW_BIT_WIDTHS = range(1, 9)
_LOW_BIT = {name: op for bits in LOW_BIT_WIDTHS for name, op in _low_bit_kernels(bits).items()}
_INT4_PRODUCT = Op(float_form="FullyConnected", weights=at(1), scales=at(2), zero_points=at(3), packing=_tiled_int4)
_TABLE = Op(float_form="Gather", weights=at(0), scales=at(1), zero_points=at(2), looks_up=True)
_PACKED = Op(weights=at(1), bias=at(2), ranges=AllBut(at(0, 1, 2)))
_STATIC = replace(_PACKED, takes_integers=True, gives_integers=True)
_DYNAMIC = replace(_PACKED, quantizes_input=True)
_ON_INTEGERS = Op(takes_integers=True, gives_integers=True)

_ATEN_LAYERS = table(
    ("addmm baddbmm addbmm addmv _addmm_activation", Op(weights=_AFTER_DATA, bias=at(0))),
    ("einsum tensordot mv inner linalg_matmul linalg_multi_dot _trilinear __rmatmul__", Op(weights=ANY)),
    ("bilinear", Op(weights=at(2), bias=at(3))),
    ("conv_tbc mkldnn_convolution mkldnn_linear cudnn_convolution", Op(weights=at(1), bias=at(2))),
    ("_grouped_mm _sparse_semi_structured_linear", Op(weights=at(1))),
    ("lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", Op(weights=ANY)),
    ("mkldnn_rnn_layer _cudnn_rnn miopen_rnn _lstm_mps", Op(weights=ANY)),
    ("_native_multi_head_attention", Op(weights=at(3, 5))),
    ("_transformer_encoder_layer_fwd multi_head_attention_forward", Op(weights=ANY)),
    ("Embedding embedding_bag _embedding_bag _embedding_bag_forward_only", Op(weights=at(0, 1), looks_up=True)),
    ("embedding_byte", Op(weights=at(0, 1), looks_up=True)),
)
_ATEN_QUANTIZED = table(
    ("_int_mm", Op(float_form="MatMul", weights=ANY, takes_integers=True)),
    (
        "_scaled_mm _scaled_mm_v2 _scaled_grouped_mm _scaled_grouped_mm_v2",
        Op(float_form="MatMul", weights=at(1), ranges=at(2), scales=at(3), takes_integers=True),
    ),
    ("_weight_int8pack_mm", Op(float_form="FullyConnected", weights=at(1), scales=at(2))),
    ("_weight_int4pack_mm _weight_int4pack_mm_for_cpu _weight_int4pack_mm_with_scales_and_zeros", _INT4_PRODUCT),
    (
        "_dyn_quant_matmul_4bit",
        Op(float_form="FullyConnected", weights=at(1), packing=_int4_with_scales, quantizes_input=True),
    ),
    (
        "fbgemm_linear_int8_weight fbgemm_linear_int8_weight_fp32_activation",
        Op(float_form="FullyConnected", weights=at(1), ranges=at(2, 3, 4, 5), bias=at(6), quantizes_input=True),
    ),
    ("quantized_lstm quantized_gru", Op(weights=ANY)),
    (
        "quantized_lstm_cell",
        Op(weights=at(3, 4), ranges=AllBut(at(*range(7))), quantizes_input=True),
    ),
    (
        "quantized_gru_cell quantized_rnn_relu_cell quantized_rnn_tanh_cell",
        Op(weights=at(2, 3), ranges=AllBut(at(*range(6))), quantizes_input=True),
    ),
    ("quantized_batch_norm", _ON_INTEGERS),
    ("quantized_max_pool1d quantized_max_pool2d quantized_max_pool3d int_repr", Op(keeps_quantization=True)),
    (
        "quantize_per_tensor_dynamic _make_per_tensor_quantized_tensor _make_per_channel_quantized_tensor",
        Op(role=Role.QUANTIZE, ranges=_AFTER_DATA),
    ),
    (
        "_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine "
        "fake_quantize_per_tensor_affine_cachemask fake_quantize_per_channel_affine_cachemask "
        "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams fused_moving_avg_obs_fake_quant "
        "_fused_moving_avg_obs_fq_helper",
        Op(role=Role.FAKE_QUANTIZE, ranges=_AFTER_DATA),
    ),
    # NNCF's. An adapter is merged into its weight before the model is deployed, so it is no parameter.
    ("symmetric_quantize_lora asymmetric_quantize_lora", Op(role=Role.FAKE_QUANTIZE, ranges=_AFTER_DATA)),
)
_ATEN_OTHERS = table(
    ("bitwise_and bitwise_right_shift __and__ __rshift__", Op(role=Role.UNPACK)),
    ("stack", Op(role=Role.UNPACK, keeps_quantization=True, joins=True)),
    ("getitem", Op(keeps_quantization=True, fuses=True)),
    ("__getitem__ repeat", Op(keeps_quantization=True)),
    # They may hold a table or a mask, or work on a float weight.
    (
        "index index_put index_put_ index_copy index_copy_ index_add index_add_ scatter scatter_ scatter_add "
        "slice_scatter select_scatter __setitem__ __get__ copy copy_ lift_fresh_copy masked_fill masked_fill_ "
        "masked_scatter tril triu flip roll tile repeat_interleave expand_as view_as reshape_as type_as as_strided "
        "movedim swapaxes numpy_T mT diagonal unfold float half bfloat16 double long int bool size dim numel "
        "eq ne lt le gt ge __eq__ __ne__ __lt__ __le__ __gt__ __ge__ __or__ __invert__ __lshift__ logical_not "
        "logical_and logical_or bitwise_not bitwise_or bitwise_left_shift any all neg abs sign exp log log1p sqrt "
        "rsqrt reciprocal square sin cos erf round floor ceil softplus rsub __rsub__ maximum minimum max min amax "
        "amin sum cumsum var std norm linalg_vector_norm normalize _weight_norm _weight_norm_interface addcmul lerp "
        "outer rms_norm group_norm native_group_norm instance_norm native_batch_norm grid_sample grid_sampler "
        "view_as_complex view_as_real zeros_like ones_like full_like empty_like new_zeros new_ones new_full "
        "new_empty _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_efficient_attention",
        Op(),
    ),
)

_QUANTIZED = table(
    ("linear linear_relu linear_leaky_relu linear_tanh", replace(_STATIC, float_form="FullyConnected")),
    ("conv1d conv2d conv3d conv1d_relu conv2d_relu conv3d_relu", replace(_STATIC, float_form="Convolution")),
    ("conv_transpose1d conv_transpose2d conv_transpose3d", replace(_STATIC, float_form="Deconvolution")),
    (
        "conv2d_add conv2d_add_relu",
        replace(_ON_INTEGERS, float_form="Convolution", weights=at(2), bias=at(3), ranges=at(4, 5)),
    ),
    ("linear_dynamic linear_relu_dynamic", replace(_DYNAMIC, float_form="FullyConnected")),
    ("conv1d_dynamic conv2d_dynamic conv3d_dynamic", replace(_DYNAMIC, float_form="Convolution")),
    (
        "conv_transpose1d_dynamic conv_transpose2d_dynamic conv_transpose3d_dynamic",
        replace(_DYNAMIC, float_form="Deconvolution"),
    ),
    (
        "linear_dynamic_fp16 linear_relu_dynamic_fp16 linear_dynamic_fp16_unpacked_weight",
        replace(_PACKED, float_form="FullyConnected"),
    ),
    (
        "linear_with_input_q_dq_qweight_dq_output_fp32 linear_with_input_q_dq_qweight_dq_relu_output_fp32",
        Op(float_form="FullyConnected", weights=at(3), bias=at(4), ranges=at(1, 2), quantizes_input=True),
    ),
    (
        "quantized_lstm_cell_dynamic quantized_gru_cell_dynamic quantized_rnn_relu_cell_dynamic "
        "quantized_rnn_tanh_cell_dynamic",
        Op(weights=ANY),
    ),
    (
        "embedding_byte embedding_4bit embedding_bag_byte embedding_bag_4bit",
        Op(float_form="Embedding", weights=at(0), looks_up=True),
    ),
    ("embedding_bag_byte_rowwise_offsets", Op(weights=at(0), looks_up=True, packing=_rowwise_table(8))),
    ("embedding_bag_4bit_rowwise_offsets", Op(weights=at(0), looks_up=True, packing=_rowwise_table(4))),
    ("embedding_bag_2bit_rowwise_offsets", Op(weights=at(0), looks_up=True, packing=_rowwise_table(2))),
    ("int4mm_packed_weight_cpu", replace(_INT4_PRODUCT, ranges=at(2), scales=at(3), zero_points=at())),
    ("matmul", replace(_ON_INTEGERS, float_form="MatMul", weights=at(0, 1), ranges=_AFTER_TWO)),
    ("add add_relu add_out add_relu_out", replace(_ON_INTEGERS, float_form="Add", ranges=_AFTER_TWO)),
    ("mul mul_relu mul_out mul_relu_out", replace(_ON_INTEGERS, float_form="Multiply", ranges=_AFTER_TWO)),
    (
        "add_scalar add_scalar_relu add_scalar_out add_scalar_relu_out mul_scalar mul_scalar_relu mul_scalar_out "
        "mul_scalar_relu_out batch_norm batch_norm1d batch_norm2d batch_norm3d batch_norm_relu batch_norm1d_relu "
        "batch_norm2d_relu batch_norm3d_relu layer_norm group_norm instance_norm prelu",
        _ON_INTEGERS,
    ),
    ("softmax sigmoid hardswish elu celu leaky_relu", replace(_ON_INTEGERS, ranges=_AFTER_DATA)),
    (
        "cat cat_relu cat_out cat_relu_out relu6 clamp threshold dropout max_pool1d max_pool2d",
        Op(keeps_quantization=True),
    ),
)
_SPARSE = table(
    ("qlinear qlinear_relu", _QUANTIZED["linear"]),
    ("qlinear_dynamic qlinear_relu_dynamic", _QUANTIZED["linear_dynamic"]),
)
_DECOMPOSED = table(
    ("embedding_byte", replace(_TABLE, packing=_packed_table(8))),
    ("embedding_4bit", replace(_TABLE, packing=_packed_table(4))),
    ("embedding_2bit", replace(_TABLE, packing=_packed_table(2))),
    ("mixed_mm", Op(float_form="MatMul", weights=at(1), scales=at(2), zero_points=at(3))),
    (
        "mixed_linear",
        Op(float_form="FullyConnected", weights=at(1), scales=at(2), zero_points=at(3)),
    ),
    ("add add_relu", replace(_ON_INTEGERS, float_form="Add", ranges=AllBut(at(0, 3)))),
    ("fake_quant_per_channel", Op(role=Role.FAKE_QUANTIZE, ranges=_AFTER_DATA)),
    ("convert_element_type", Op(role=Role.REARRANGE, keeps_quantization=True)),
    ("choose_qparams choose_qparams_symmetric choose_qparams_per_token choose_qparams_per_token_asymmetric", Op()),
)

_ONEDNN_LAYER = Op(weights=at(3), ranges=at(1, 2), scales=at(4), zero_points=at(5), takes_integers=True)
_ONEDNN = table(
    ("qlinear_pointwise", replace(_ONEDNN_LAYER, float_form="FullyConnected")),
    (
        "qconv_pointwise qconv1d_pointwise qconv2d_pointwise qconv3d_pointwise",
        replace(_ONEDNN_LAYER, float_form="Convolution"),
    ),
    ("linear_dynamic_fp16 linear_relu_dynamic_fp16", _QUANTIZED["linear_dynamic_fp16"]),
    ("qlinear_prepack qconv_prepack linear_prepack_fp16", Op(role=Role.REARRANGE, ranges=_AFTER_DATA)),
    ("qadd qadd_relu", _DECOMPOSED["add"]),
    ("qmul", replace(_DECOMPOSED["add"], float_form="Multiply")),
    ("qbatch_norm2d", replace(_ON_INTEGERS, ranges=at(1, 2, 7, 8))),
)
_TORCHAO = table(
    ("quantize_affine_float8 quantize_affine_float8_non_decomposed", Op(role=Role.QUANTIZE, ranges=_AFTER_DATA)),
    ("dequantize_affine_float8 dequantize_affine_float8_non_decomposed", Op(role=Role.DEQUANTIZE, ranges=_AFTER_DATA)),
    ("choose_qparams_affine choose_scale_float8", Op()),
    ("qscaled_dot_product", _ON_INTEGERS),
    ("swizzle_mm", Op(weights=ANY)),
    ("swizzle_scaled_mm mx_fp8_bf16", _ATEN_QUANTIZED["_scaled_mm"]),
    (
        "float8_linear_cpu",
        Op(float_form="FullyConnected", weights=at(2), ranges=at(1), scales=at(3), bias=at(4), takes_integers=True),
    ),
    ("_scaled_embedding_bag", Op(weights=at(0), scales=at(3), ranges=at(4), looks_up=True)),
)
_EXPORT = table(("access_subclass_inner_tensor", Op(keeps_quantization=True)))
# NNCF cuts an adapter down to its active rank on the way into the quantizer.
_NNCF = table(("__getitem__", Op(role=Role.REARRANGE)))

# The layers that torch.fx keeps whole, and that have no shared name.
_MODULES = table(
    ("LinearReLU LinearLeakyReLU LinearTanh LinearBn1d", Op(float_form="FullyConnected", weights=ANY)),
    (
        "ConvReLU1d ConvReLU2d ConvReLU3d ConvAdd2d ConvAddReLU2d ConvBn1d ConvBn2d ConvBn3d ConvBnReLU1d "
        "ConvBnReLU2d ConvBnReLU3d",
        Op(float_form="Convolution", weights=ANY),
    ),
    ("LSTM GRU RNN LSTMCell GRUCell RNNCell Bilinear MultiheadAttention", Op(weights=ANY)),
    ("TransformerEncoderLayer TransformerDecoderLayer TransformerEncoder TransformerDecoder", Op(weights=ANY)),
    ("EmbeddingBag", Op(weights=ANY, looks_up=True)),
)

DOMAINS = {
    "aten": _ATEN_LAYERS | _ATEN_QUANTIZED | _ATEN_OTHERS,
    "quantized": _QUANTIZED,
    "_quantized": _QUANTIZED,
    "quantized_decomposed": _DECOMPOSED,
    "sparse": _SPARSE,
    "onednn": _ONEDNN,
    "torchao": _TORCHAO | _LOW_BIT,
    "export": _EXPORT,
    "nncf": _NNCF,
    "nn": _MODULES,
}
