"""One name for each operation, whichever framework it came from.

The shared names are OpenVINO's, in the spelling that Netron colours. An operation that OpenVINO has no word
for keeps its own.
"""

from __future__ import annotations

import re
from functools import lru_cache

# OpenVINO and ONNX capitalize their names; PyTorch and TVM do not. The case tells `Select` (choose by a
# condition) from `select` (take a slice).
_SPELLINGS = {
    "Parameter": "Input input placeholder nncf_model_input Nncf_Model_Input",
    "Result": "Output output nncf_model_output Nncf_Model_Output",
    "Const": "Constant get_attr nncf_model_const Nncf_Model_Const",
    "Convolution": "Conv conv1d conv2d conv3d convolution _convolution",
    "Deconvolution": "ConvTranspose conv_transpose1d conv_transpose2d conv_transpose3d conv2d_transpose",
    "FullyConnected": "Gemm InnerProduct linear dense",
    "MatMul": "Matmul matmul mm bmm batch_matmul",
    "Gather": "embedding index_select take",
    "GatherElements": "gather",
    "ReLU": "Relu relu",
    "PReLU": "PRelu prelu",
    "Gelu": "GELU gelu",
    "Swish": "silu",
    "Sigmoid": "sigmoid",
    "Tanh": "TanH tanh",
    "HSwish": "HardSwish hardswish",
    "Clamp": "Clip clip clamp hardtanh relu6",
    "SoftMax": "Softmax softmax _softmax _safe_softmax",
    "MaxPool": "max_pool1d max_pool2d max_pool3d max_pool2d_with_indices",
    "AvgPool": "AveragePool GlobalAveragePool avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d "
    "adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d global_avg_pool2d",
    "BatchNormalization": "BatchNormInference batch_norm _native_batch_norm_legit_no_training",
    "LayerNormalization": "layer_norm native_layer_norm",
    "Add": "add",
    "Subtract": "Sub sub subtract",
    "Multiply": "Mul mul multiply",
    "Divide": "Div div divide truediv",
    "Power": "Pow pow power",
    "ReduceMean": "mean",
    "Reshape": "reshape view _unsafe_view unflatten",
    "Flatten": "flatten batch_flatten",
    "Transpose": "transpose permute t permute_dims",
    "Squeeze": "squeeze",
    "Unsqueeze": "unsqueeze expand_dims",
    "Concat": "Concatenation cat concat concatenate",
    "Split": "split chunk split_with_sizes unbind",
    "Slice": "slice select narrow",
    "StridedSlice": "strided_slice",
    "Broadcast": "Expand expand broadcast_to",
    "Pad": "pad constant_pad_nd",
    "Interpolate": "Resize Upsample interpolate upsample_nearest2d upsample_bilinear2d",
    "Convert": "Cast cast to _to type astype _to_dim_order",
    "Identity": "contiguous clone detach alias _clone_dim_order",
    "Dropout": "dropout",
    "ShapeOf": "Shape sym_size shape_of",
    "Select": "Where where",
    "ScaledDotProductAttention": "scaled_dot_product_attention",
    "If": "cond",
    "FakeQuantize": "Fakequantize Quantize symmetric_quantize asymmetric_quantize fake_quantize_per_tensor_affine "
    "fake_quantize_per_channel_affine",
    "QuantizeLinear": "quantize quantize_per_tensor quantize_per_channel quantize_per_channel_group "
    "quantize_per_token quantize_affine",
    "DequantizeLinear": "dequantize dequantize_per_tensor dequantize_per_channel dequantize_per_channel_group "
    "dequantize_per_token dequantize_affine",
}
_SHARED = {word: shared for shared, words in _SPELLINGS.items() for word in words.split()}

# In-place, reflected and copying variants: add_, __iadd__, __radd__, view_copy.
_VARIANT = re.compile(r"__(?:i|r(?=add|mul))?([a-z]+)__|([a-z_][a-z0-9_]*?)(?:_copy|_)")


@lru_cache(maxsize=4096)
def spell(operation: str) -> str:
    """Return the shared name of an operation, given without its namespace or overload."""
    if operation in _SHARED:
        return _SHARED[operation]
    variant = _VARIANT.fullmatch(operation) if len(operation) < 64 else None
    return _SHARED.get(variant[1] or variant[2], operation) if variant else operation
