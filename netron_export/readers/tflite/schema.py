"""The numbers that TFLite's schema gives to types, operators and options. Each list only grows at its end."""

from __future__ import annotations

from netron_export.errors import require
from netron_export.readers.flatbuffer import Table

_flexbuffers = require("flatbuffers.flexbuffers", "reading a .tflite file")
_MOST_SETTINGS, _LARGEST_SETTINGS = 64, 2048

TYPES = dict(
    enumerate(
        "f32 f16 i32 u8 i64 string boolean i16 complex64 i8 f64 complex128 u64 resource variant u32 u16 i4 bf16 i2 u4 "
        "f8e4m3 f8e5m2".split()
    )
)
_OPERATORS = (
    "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR "
    "FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC "
    "LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH "
    "SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER "
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE "
    "BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM "
    "ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE "
    "TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK "
    "LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL "
    "FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL "
    "REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND "
    "HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM "
    "BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS "
    "HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE "
    "ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU "
    "DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 "
    "UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE "
    "STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE "
    "STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE "
    "STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG "
    "STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT "
    "STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT "
    "STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL "
    "STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE "
    "STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE"
)
OPERATORS = dict(enumerate(_OPERATORS.split()))

_ENUMS = {
    "padding": "SAME VALID",
    "activation": "NONE RELU RELU_N1_TO_1 RELU6 TANH SIGN_BIT",
    "format": "DEFAULT SHUFFLED4x16INT8",
    "kernel": "FULL BASIC",
    "combiner": "SUM MEAN SQRTN",
    "mirror": "REFLECT SYMMETRIC",
    "projection": "UNKNOWN SPARSE DENSE",
    "algorithm": "DEFAULT PHILOX THREEFRY",
    "direction": "EQ NE GE GT LE LT",
    "comparison": "NOTYPE FLOAT FLOAT_TOTAL_ORDER SIGNED UNSIGNED",
    "reduction": "UNSUPPORTED ADD MUL MINIMUM MAXIMUM ALL ANY",
    "type": " ".join(TYPES.values()),
}
# The fields of each kind of options, in their order, as `name:kind=default`. A kind is an enum, `text`, or a letter of
# `struct` with `[]` after a list; without one it is `i`. A `-` passes over a field that may hold calibrated values,
# or that repeats the type of a tensor.
_OPTIONS = {
    1: "padding:padding stride_w stride_h fused_activation_function:activation dilation_w_factor=1 dilation_h_factor=1",
    2: "padding:padding stride_w stride_h depth_multiplier fused_activation_function:activation dilation_w_factor=1 "
    "dilation_h_factor=1",
    3: "num_channels num_columns_per_channel:i[] embedding_dim_per_channel:i[]",
    4: "type:projection",
    5: "padding:padding stride_w stride_h filter_width filter_height fused_activation_function:activation",
    6: "rank fused_activation_function:activation asymmetric_quantize_inputs:?",
    7: "fused_activation_function:activation asymmetric_quantize_inputs:?",
    8: "fused_activation_function:activation weights_format:format keep_num_dims:? asymmetric_quantize_inputs:?",
    9: "beta:f",
    10: "axis fused_activation_function:activation",
    11: "fused_activation_function:activation pot_scale_int16:?=1",
    12: "fused_activation_function:activation",
    13: "radius bias:f alpha:f beta:f",
    14: "fused_activation_function:activation cell_clip:f proj_clip:f kernel_type:kernel asymmetric_quantize_inputs:?",
    15: "- - align_corners:? half_pixel_centers:?",
    16: "subgraph",
    17: "new_shape:i[]",
    18: "ngram_size max_skip_size include_all_ngrams:?",
    19: "block_size",
    20: "combiner:combiner",
    21: "fused_activation_function:activation",
    23: "axis batch_dims",
    27: "keep_dims:?",
    28: "fused_activation_function:activation pot_scale_int16:?=1",
    29: "fused_activation_function:activation",
    30: "squeeze_dims:i[]",
    31: "time_major:? fused_activation_function:activation asymmetric_quantize_inputs:?",
    32: "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset:?",
    35: "num_splits",
    49: "padding:padding stride_w stride_h fused_activation_function:activation",
    50: "validate_indices:?",
    58: "- - num_bits narrow_range:?",
    59: "values_count axis",
    61: "axis",
    64: "num axis",
    69: "fused_activation_function:activation cell_clip:f proj_clip:f merge_outputs:? time_major:?=1 "
    "asymmetric_quantize_inputs:?",
    70: "time_major:? fused_activation_function:activation merge_outputs:? asymmetric_quantize_inputs:?",
    71: "fused_activation_function:activation cell_clip:f proj_clip:f time_major:? asymmetric_quantize_inputs:? "
    "diagonal_recurrent_tensors:?",
    74: "align_corners:? half_pixel_centers:?",
    75: "alpha:f",
    77: "mode:mirror",
    79: "num_splits",
    87: "seq_dim batch_dim",
    92: "then_subgraph_index else_subgraph_index",
    93: "cond_subgraph_index body_subgraph_index",
    94: "block_size",
    101: "adj_x:? adj_y:? asymmetric_quantize_inputs:?",
    102: "exclusive:? reverse:?",
    103: "init_subgraph_index",
    106: "padding:padding stride_d stride_w stride_h fused_activation_function:activation dilation_d_factor=1 "
    "dilation_w_factor=1 dilation_h_factor=1",
    107: "table_id key_dtype:type value_dtype:type",
    111: "container:text shared_name:text",
    114: "seed:q seed2:q",
    116: "approximate:?",
}
_STABLEHLO_OPTIONS = {
    1: "dimension:q",
    2: "broadcast_dimensions:q[]",
    3: "start_indices:q[] limit_indices:q[] strides:q[]",
    4: "window_strides:q[] padding:q[] lhs_dilation:q[] rhs_dilation:q[] window_reversal:B[] input_batch_dimension:q "
    "input_feature_dimension:q input_spatial_dimensions:q[] kernel_input_feature_dimension:q "
    "kernel_output_feature_dimension:q kernel_spatial_dimensions:q[] output_batch_dimension:q "
    "output_feature_dimension:q output_spatial_dimensions:q[] feature_group_count:q batch_group_count:q "
    "precision_config:i[]",
    5: "call_target_name:text has_side_effect:? - api_version called_computations:i[]",
    6: "dimensions:q[] body_subgraph_index",
    7: "indices_are_sorted:? update_window_dims:q[] inserted_window_dims:q[] scatter_dims_to_operand_dims:q[] "
    "index_vector_dim:q unique_indices:? update_computation_subgraph_index",
    8: "comparison_direction:direction compare_type:comparison",
    9: "slice_sizes:q[]",
    10: "edge_padding_low:q[] edge_padding_high:q[] interior_padding:q[]",
    11: "iota_dimension:q",
    12: "lhs_batching_dimensions:q[] rhs_batching_dimensions:q[] lhs_contracting_dimensions:q[] "
    "rhs_contracting_dimensions:q[] precision_config:i[]",
    13: "window_dimensions:q[] window_strides:q[] base_dilations:q[] window_dilations:q[] padding:q[] "
    "body_subgraph_index",
    14: "dimension:q is_stable:? comparator_subgraph_index",
    15: "cond_subgraph_index body_subgraph_index",
    16: "offset_dims:q[] collapsed_slice_dims:q[] start_index_map:q[] index_vector_dim:q slice_sizes:q[] "
    "indices_are_sorted:?",
    17: "permutation:q[]",
    19: "algorithm:algorithm",
    20: "reduce_function:reduction",
    21: "name:text decomposition_subgraph_index - - version",
    23: "branch_subgraph_indices:i[]",
}
_UNIONS = {3: _OPTIONS, 11: _STABLEHLO_OPTIONS}  # by their fields in an operator


def _option(table: Table, field: int, kind: str, default: int) -> str:
    """Return nothing for one that is empty or switched off."""
    if kind == "text":
        return table.text(field)
    if kind.endswith("[]"):
        return ",".join(map(str, table.numbers(field, kind[0])))
    if kind == "f":
        return f"{table.real(field):g}"
    if kind == "?":
        is_set = table.number(field, "?", default)
        return "" if is_set == default else str(bool(is_set)).lower()
    if kind in _ENUMS:
        number, words = table.number(field, "B"), _ENUMS[kind].split()
        word = words[number] if number < len(words) else str(number)
        return "" if word in ("NONE", "DEFAULT") else word
    return str(table.number(field, kind or "i", default))


def options_of(operator: Table) -> dict[str, str]:
    """Return an operator's options under the schema's names."""
    options = {}
    for union, layouts in _UNIONS.items():
        layout = layouts.get(operator.number(union, "B"))
        if layout is None or (table := operator.optional(union + 1)) is None:
            continue
        for field, word in enumerate(layout.split()):
            declared, _, default = word.partition("=")
            name, _, kind = declared.partition(":")
            if name != "-" and (text := _option(table, field, kind, int(default or 0))):
                options[name] = text
    return options


def custom_settings(options: memoryview) -> dict[str, str]:
    """Return the single numbers in a custom operator's options, if those are a FlexBuffer's map, as most are."""
    if len(options) > _LARGEST_SETTINGS:
        return {}
    settings = {}
    try:
        entries = _flexbuffers.GetRoot(bytes(options)).AsMap
        for at in range(min(len(entries), _MOST_SETTINGS)):
            key, value = entries.Keys[at].AsKey, entries.Values[at]
            if value.IsBool or value.IsInt:
                settings[key] = str(value.Value).lower()
            elif value.IsFloat:
                settings[key] = f"{value.AsFloat:g}"
    except Exception:  # the library checks nothing, so other bytes make it fail in any way
        return {}
    return settings
