"""What passes and reports need to know about operations, by their shared names."""

from __future__ import annotations

from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


INPUT, OUTPUT, CONST = "Parameter", "Result", "Const"
QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
DELEGATE, FUNCTION = "Delegate", "Function"
EMBEDDING = "Embedding"  # torch.nn.functional's, which unlike a Gather takes its table second
NOT_OPERATIONS = frozenset({INPUT, OUTPUT, CONST, FUNCTION})

FAKE_QUANTIZERS = _words("FakeQuantize FakeConvert")
QUANTIZERS = FAKE_QUANTIZERS | {QUANTIZE, DEQUANTIZE, "DynamicQuantizeLinear"}

# Layers that compute on integers inside, whatever their input's type.
SELF_QUANTIZING = _words("DynamicQuantizeMatMul DynamicQuantizeLSTM")
LOOKUPS = _words(
    "Gather GatherBlockQuantized GatherCompressed EmbeddingBagOffsets EmbeddingBagOffsetsSum EmbeddingBagPacked "
    "EmbeddingBagPackedSum EmbeddingSegmentsSum Embedding embedding_bag embedding_byte"
)
WEIGHTED = (
    SELF_QUANTIZING
    | LOOKUPS
    | _words(
        "Convolution GroupConvolution Deconvolution ConvolutionBackpropData GroupConvolutionBackpropData "
        "BinaryConvolution DeformableConvolution FullyConnected MatMul Einsum einsum addmm baddbmm "
        "LSTMCell LSTMSequence GRUCell GRUSequence RNNCell RNNSequence RNNSeq LSTM GRU RNN lstm gru "
        "QLinearConv QLinearMatMul QGemm ConvInteger MatMulInteger MatMulIntegerToFloat MatMulNBits "
        "FusedConv FusedGemm FusedMatMul Attention QAttention"
    )
)

FLOAT_FORMS = {
    **dict.fromkeys(("QLinearConv", "ConvInteger"), "Convolution"),
    **dict.fromkeys(
        "QLinearMatMul MatMulInteger MatMulIntegerToFloat MatMulNBits DynamicQuantizeMatMul".split(), "MatMul"
    ),
    "QGemm": "FullyConnected",
    "GatherBlockQuantized": "Gather",
    "QLinearAdd": "Add",
    "QLinearMul": "Multiply",
}
"""What ONNX Runtime's quantized operators were before."""

# The same numbers come out as went in.
REARRANGING = _words("Reshape Flatten Transpose Permute Squeeze Unsqueeze Identity Dropout Broadcast Reorder Convert")

# A quantizer before one of these still serves the layer after it.
TRANSPARENT = REARRANGING | _words(
    "MaxPool AvgPool Pooling GlobalMaxPool AdaptiveAvgPool AdaptiveMaxPool ReduceMean ReduceMax ReLU Pad Tile Roll "
    "Slice StridedSlice Crop Split VariadicSplit Gather Concat Interpolate DepthToSpace SpaceToDepth "
    "ShuffleChannels getitem __getitem__ stack repeat"
)

# Their output is not constant, even where their inputs are.
CHANGING = _words("ReadValue Assign RandomUniform Multinomial RandomNormalLike RandomUniformLike Bernoulli")

ACTIVATIONS = _words("ReLU Clamp PReLU Gelu Swish Sigmoid Tanh HSwish")

_QLINEAR = _words("1 2 4 5 6 7")
_ALL_BUT_FIRST = _words("1 2 3 4 5 6 7")
RANGE_PORTS: dict[str, frozenset[str]] = {
    **dict.fromkeys(QUANTIZERS | {"QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearSigmoid"}, _ALL_BUT_FIRST),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), _QLINEAR),
    **dict.fromkeys(("ConvInteger", "MatMulInteger", "MatMulNBits", "DynamicQuantizeMatMul"), _words("2 3")),
    "GatherBlockQuantized": _words("2 3"),
    "MatMulIntegerToFloat": _words("2 3 4 5"),
    "QGemm": _words("1 2 4 5 7 8"),
}
"""The inputs that hold ranges, scales and zero points."""

_STEERING = {
    "Reshape": "- shape",
    "Transpose": "- order",
    "Gather": "- indices axis",
    "Slice": "- start stop step axes",
    "StridedSlice": "- begin end stride",
    "Split": "- axis",
    "VariadicSplit": "- axis split_lengths",
    "Broadcast": "- target_shape axes_mapping",
    "Tile": "- repeats",
    "Pad": "- pads_begin pads_end",
    "Range": "start stop step",
    "TopK": "- k",
    "OneHot": "- depth",
    "CumSum": "- axis",
    "Roll": "- shift axes",
    "Interpolate": "- sizes axes axes",
    "Loop": "trip_count",
    "ConstantOfShape": "shape",
    "AdaptiveAvgPool": "- output_shape",
    "ScatterUpdate": "- - - axis",
    "ScatterElementsUpdate": "- - - axis",
    **dict.fromkeys(("Squeeze", "Unsqueeze", "MVN", "NormalizeL2", "LRN"), "- axes"),
    **{f"Reduce{kind}": "- axes" for kind in "Mean Sum Max Min Prod L1 L2 LogicalAnd LogicalOr".split()},
    # ONNX orders the operands of these differently. They are keyed by the source's spelling.
    "onnx::Slice": "- start stop axes step",
    "onnx::Split": "- split_lengths",
    "onnx::Pad": "- pads - axes",
    "Resize": "- - - sizes",
}
_ROLES = {
    operation: {str(port): role for port, role in enumerate(roles.split()) if role != "-"}
    for operation, roles in _STEERING.items()
}

MAX_SHOWN_VALUES = 16


def steering_role(node: NodeDesc, port_id: str) -> str | None:
    """Name the operand if an integer constant there is a setting of the operation, and so never learned."""
    if node.node_type == "Concat":
        return f"input_{port_id}"
    roles = _ROLES.get(node.notes.get(notes.SOURCE_TYPE, "")) or _ROLES.get(node.node_type)
    return roles.get(port_id) if roles else None
