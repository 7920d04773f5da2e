"""OpenVINO's operators. Their names are the shared ones, so these records serve the other families too."""

from __future__ import annotations

from netron_export.ops.record import ANY, AllBut, Op, Role, at, named, table


def _rearranging(steering: str = "") -> Op:
    return Op(role=Role.REARRANGE, keeps_quantization=True, steering=named(steering))


def _moving(steering: str = "") -> Op:
    return Op(keeps_quantization=True, steering=named(steering))


def _averaging(steering: str = "") -> Op:
    return Op(keeps_quantization=True, averages=True, steering=named(steering))


def _picking(steering: str = "") -> Op:
    return Op(role=Role.PICK, keeps_quantization=True, steering=named(steering))


def _steered(steering: str) -> Op:
    return Op(steering=named(steering))


_LAYERS = table(
    ("Convolution Deconvolution BinaryConvolution GroupConvolution", Op(weights=at(1), bias=at(2))),
    ("ConvolutionBackpropData GroupConvolutionBackpropData", Op(weights=at(1))),
    ("DeformableConvolution", Op(weights=at(2))),
    ("MatMul GroupedMatMul GatherMatmul", Op(weights=at(0, 1))),
    (
        "Einsum LSTMCell LSTMSequence GRUCell GRUSequence RNNCell RNNSequence RNNSeq AUGRUCell AUGRUSequence",
        Op(weights=ANY),
    ),
    # A compiled model's kernels decompress their weights themselves.
    ("FullyConnected", Op(weights=at(0, 1), bias=at(2), scales=at(3), zero_points=at(4))),
    (
        "FullyConnectedCompressed",
        Op(float_form="FullyConnected", weights=at(1), bias=at(2), scales=at(3), zero_points=at(4)),
    ),
    (
        "FullyConnectedQuantized",
        Op(
            float_form="FullyConnected",
            weights=at(1),
            bias=at(2),
            scales=at(3),
            zero_points=at(4),
            ranges=at(5, 6, 7, 8),
            takes_integers=True,
        ),
    ),
    (
        "FullyConnectedQuantizedLegacy",
        Op(float_form="FullyConnected", weights=at(1), bias=at(2), ranges=at(3, 4), takes_integers=True),
    ),
    (
        "GatherMatmulCompressed",
        Op(float_form="GatherMatmul", weights=at(1), bias=at(3), scales=at(4), zero_points=at(5)),
    ),
    (
        "Gather",
        Op(
            role=Role.PICK,
            weights=at(0),
            scales=at(3),
            zero_points=at(4),
            looks_up=True,
            keeps_quantization=True,
            steering=named("- indices axis"),
        ),
    ),
    ("GatherCompressed", Op(float_form="Gather", weights=at(0), scales=at(3), zero_points=at(4), looks_up=True)),
    ("EmbeddingBagOffsets EmbeddingBagOffsetsSum EmbeddingSegmentsSum", Op(weights=at(0), looks_up=True)),
    ("EmbeddingBagPacked EmbeddingBagPackedSum", Op(weights=at(0), looks_up=True)),
)
_OTHERS = table(
    ("FakeQuantize FakeConvert", Op(role=Role.FAKE_QUANTIZE, ranges=AllBut(at(0)))),
    ("DynamicQuantize", Op(role=Role.QUANTIZE)),
    ("Multiply Divide", Op(role=Role.SCALE)),
    ("Add", Op(role=Role.SHIFT, fuses=True)),
    ("Subtract", Op(role=Role.SHIFT)),
    ("Flatten Permute Identity Dropout Reorder Convert ConvertLike", _rearranging()),
    ("Reshape", _rearranging("- shape")),
    ("Transpose", _rearranging("- order")),
    ("Squeeze Unsqueeze", _rearranging("- axes")),
    ("Broadcast", _rearranging("- target_shape axes_mapping")),
    ("MaxPool AdaptiveMaxPool Crop DepthToSpace SpaceToDepth ShuffleChannels BatchToSpace SpaceToBatch", _moving()),
    ("GatherND GatherElements", _picking()),
    ("AvgPool Pooling", _averaging()),
    ("AdaptiveAvgPool", _averaging("- output_shape")),
    ("ReduceMean", _averaging("- axes")),
    ("ReduceMax", _moving("- axes")),
    ("Pad", _moving("- pads_begin pads_end")),
    ("Tile", _picking("- repeats")),
    ("Roll", _moving("- shift axes")),
    ("Slice", _picking("- start stop step axes")),
    ("StridedSlice", _picking("- begin end stride")),
    ("Split", _moving("- axis")),
    ("VariadicSplit", _moving("- axis split_lengths")),
    ("Interpolate", _averaging("- sizes axes axes")),
    ("Concat", Op(keeps_quantization=True, joins=True)),
    ("ReLU", Op(keeps_quantization=True, fuses=True)),
    ("Clamp", Op(role=Role.CLIP, width_from=at(1, 2), fuses=True)),
    ("PReLU Gelu Swish Sigmoid Tanh HSwish", Op(fuses=True)),
    ("ReadValue Assign RandomUniform Multinomial", Op(changing=True)),
    ("MVN NormalizeL2 LRN ReduceSum ReduceMin ReduceProd ReduceL1 ReduceL2", _steered("- axes")),
    ("ReduceLogicalAnd ReduceLogicalOr", _steered("- axes")),
    ("Range", _steered("start stop step")),
    ("TopK", _steered("- k")),
    ("OneHot", _steered("- depth")),
    ("CumSum", _steered("- axis")),
    ("Loop", _steered("trip_count")),
    ("ScatterUpdate ScatterElementsUpdate", _steered("- - - axis")),
)
# A constant matrix that one of these holds is a mask, a table or a bias, and makes no layer.
_WITHOUT_WEIGHTS = table(
    ("Parameter Result Const ShapeOf If TensorIterator Function Delegate", Op()),
    ("Abs Negative Exp Log Sqrt Power Erf Sin Cos Maximum Minimum Mod FloorMod SquaredDifference", Op()),
    ("Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalXor LogicalNot Select", Op()),
    ("Elu Selu Mish HSigmoid HardSigmoid SoftPlus SoftSign SoftMax LogSoftmax", Op()),
    ("BatchNormalization LayerNormalization GroupNormalization Normalize ScaleShift GRN", Op()),
    ("ScaledDotProductAttention PagedAttentionExtension SparseAttention GroupQueryAttention", Op()),
    ("ScatterNDUpdate SliceScatter ReverseSequence GridSample Bucketize SearchSorted STFT ISTFT DFT IDFT", Op()),
    ("PriorBox PriorBoxClustered DetectionOutput Proposal GenerateProposals ROIAlign ROIPooling", Op()),
    ("NonMaxSuppression MatrixNms MulticlassNms ExperimentalDetectronPriorGridGenerator", Op()),
    ("Eltwise Math Subgraph RMS RoPE Reduce Memory MemoryInput MemoryOutput", Op()),
)

DOMAINS = {"openvino": _LAYERS | _OTHERS | _WITHOUT_WEIGHTS}
