"""TFLite's operators: their shared names, and records for those that take their operands in an order of their own."""

from __future__ import annotations

from netron_export.ops.record import Op, Role, at, named, table

BUILTIN, CUSTOM = "tflite", "tflite_custom"

_SPELLINGS = {
    "Convolution": "CONV_2D CONV_3D STABLEHLO_CONVOLUTION", "GroupConvolution": "DEPTHWISE_CONV_2D",
    "Deconvolution": "TRANSPOSE_CONV CONV_3D_TRANSPOSE", "MatMul": "BATCH_MATMUL STABLEHLO_DOT_GENERAL",
    "Gather": "EMBEDDING_LOOKUP", "GatherND": "GATHER_ND", "LSTMCell": "LSTM", "RNNCell": "RNN", "SVDF": "SVDF",
    "LSTMSequence": "UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM",
    "RNNSequence": "UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN",
    "QuantizeLinear": "QUANTIZE", "DequantizeLinear": "DEQUANTIZE", "FakeQuantize": "FAKE_QUANT", "Convert": "CAST",
    "AvgPool": "AVERAGE_POOL_2D", "MaxPool": "MAX_POOL_2D", "L2Pool": "L2_POOL_2D", "NormalizeL2": "L2_NORMALIZATION",
    "LRN": "LOCAL_RESPONSE_NORMALIZATION", "Sigmoid": "LOGISTIC", "ReLU": "RELU", "PReLU": "PRELU",
    "Clamp": "RELU6 RELU_N1_TO_1 RELU_0_TO_1", "HSwish": "HARD_SWISH", "SoftMax": "SOFTMAX",
    "Multiply": "MUL", "Subtract": "SUB", "Divide": "DIV", "Power": "POW", "Negative": "NEG", "Ceiling": "CEIL",
    "ReduceMean": "MEAN", "ReduceSum": "SUM", "ReduceLogicalOr": "REDUCE_ANY", "ReduceLogicalAnd": "REDUCE_ALL",
    "Concat": "CONCATENATION", "VariadicSplit": "SPLIT_V", "Unsqueeze": "EXPAND_DIMS", "Broadcast": "BROADCAST_TO",
    "Stack": "PACK", "Unstack": "UNPACK", "Pad": "PADV2 MIRROR_PAD", "Reverse": "REVERSE_V2", "ShapeOf": "SHAPE",
    "Interpolate": "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "Select": "SELECT_V2", "NonZero": "WHERE",
    "BatchToSpace": "BATCH_TO_SPACE_ND", "SpaceToBatch": "SPACE_TO_BATCH_ND", "TopK": "TOPK_V2", "CumSum": "CUMSUM",
    "NonMaxSuppression": "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5", "ScatterND": "SCATTER_ND", "RDFT": "RFFT2D",
    "Loop": "WHILE STABLEHLO_WHILE", "Composite": "STABLEHLO_COMPOSITE", "DelegateCall": "DELEGATE",
    "ReadValue": "READ_VARIABLE", "Assign": "ASSIGN_VARIABLE",
}  # fmt: skip
_SHARED = {word: shared for shared, words in _SPELLINGS.items() for word in words.split()}


def node_type(builtin: str) -> str:
    """Return the shared name of a builtin operator. Most differ only in case: ``FULLY_CONNECTED``."""
    return _SHARED.get(builtin) or builtin.title().replace("_", "")


def _moving(steering: str = "", settings: str = "") -> Op:
    return Op(keeps_quantization=True, steering=named(steering), settings=named(settings))


_GATES = *range(1, 9), 16  # the peepholes between them are vectors, and wider

_BUILTIN = table(
    ("FULLY_CONNECTED", Op(weights=at(1), bias=at(2))),
    ("TRANSPOSE_CONV", Op(weights=at(1), bias=at(3), steering=named("output_shape"))),
    ("CONV_3D_TRANSPOSE", Op(weights=at(1), bias=at(3), steering=named("output_shape"))),
    ("EMBEDDING_LOOKUP", Op(weights=at(1), looks_up=True)),
    ("EMBEDDING_LOOKUP_SPARSE", Op(weights=at(4), looks_up=True)),
    ("HASHTABLE_LOOKUP", Op(weights=at(2), looks_up=True)),
    ("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", Op(weights=at(*_GATES), bias=at(12, 13, 14, 15, 17))),
    ("BASIC_LSTM", Op(weights=at(2), bias=at(3))),
    ("BIDIRECTIONAL_SEQUENCE_LSTM", Op(weights=at(*_GATES, *(17 + gate for gate in _GATES), *range(40, 48)))),
    ("RNN UNIDIRECTIONAL_SEQUENCE_RNN", Op(weights=at(1, 2), bias=at(3))),
    ("BIDIRECTIONAL_SEQUENCE_RNN", Op(weights=at(1, 2, 5, 6, 10, 11), bias=at(3, 7))),
    ("SVDF", Op(weights=at(1), bias=at(3))),  # beside 8-bit weights, those over time always have 16 bits
    ("DENSIFY", Op(role=Role.REARRANGE, keeps_quantization=True)),
    ("PAD PADV2 MIRROR_PAD", _moving(settings="- pads value")),
    ("SLICE", Op(role=Role.PICK, keeps_quantization=True, steering=named("- begin size"))),
    ("SPLIT", _moving("axis")),
    ("SPLIT_V", _moving("- split_lengths axis")),
    ("BATCH_TO_SPACE_ND", _moving(settings="- block_shape crops")),
    ("SPACE_TO_BATCH_ND", _moving(settings="- block_shape pads")),
    ("UNPACK", _moving()),
    ("PACK", Op(keeps_quantization=True, joins=True)),
    ("DYNAMIC_UPDATE_SLICE", _moving("- - start")),
    ("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", Op(keeps_quantization=True, averages=True, steering=named("- sizes"))),
    ("ARG_MAX ARG_MIN", Op(steering=named("- axis"))),
    ("FILL", Op(steering=named("shape"), settings=named("- value"), may_learn=True)),
    ("FLOOR_DIV", Op(settings=named("- divisor"), may_learn=True)),
    ("RFFT2D", Op(steering=named("- signal_size"))),
    ("SCATTER_ND", Op(steering=named("- - shape"))),
    ("SPARSE_TO_DENSE", Op(steering=named("- shape"))),
    ("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", Op(changing=True, steering=named("shape"))),
    ("VAR_HANDLE HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE", Op(changing=True)),
    ("WHILE STABLEHLO_WHILE ADD_N ATAN2 SQUARE RSQRT FLOOR CEIL ROUND SIGN ZEROS_LIKE MATRIX_SET_DIAG", Op()),
    ("STABLEHLO_ADD STABLEHLO_SUBTRACT STABLEHLO_MULTIPLY STABLEHLO_DIVIDE STABLEHLO_MAXIMUM STABLEHLO_MINIMUM", Op()),
)
# Those of LiteRT, MediaPipe and TFLite Micro, of which it is known that no layer is hidden in them.
_CUSTOM = table(
    ("Convolution2DTransposeBias", Op(weights=at(1), bias=at(2))),
    ("TFLite_Detection_PostProcess AudioSpectrogram Mfcc AudioMicrofrontend", Op()),
    ("MaxPoolingWithArgmax2D MaxUnpooling2D MaxPoolWithArgmax AveragePool3D MaxPool3D Resampler", Op()),
    ("Landmarks2TransformMatrix TransformLandmarks TransformTensorBilinear RoIToTransformMatrix", Op()),
    ("SignalWindow SignalFftAutoScale SignalRfft SignalIrfft SignalEnergy SignalPCAN SignalFilterBank", Op()),
    ("SignalFilterBankSquareRoot SignalFilterBankSpectralSubtraction SignalFilterBankLog", Op()),
    ("CIRCULAR_BUFFER SignalFramer SignalDelay SignalStacker SignalOverlapAdd", Op(changing=True)),
)
COMPILED = frozenset({"edgetpu-custom-op", "ethos-u", "DISPATCH_OP"})
"""The custom operators that hold a part of the model, compiled for an accelerator."""

DOMAINS = {BUILTIN: _BUILTIN, CUSTOM: _CUSTOM}
