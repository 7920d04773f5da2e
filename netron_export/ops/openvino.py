"""OpenVINO's operators. Their names are the shared ones, so these records serve the other families too."""

from __future__ import annotations

from dataclasses import replace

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


def _set_by(settings: str, may_learn: bool = False) -> Op:
    return Op(settings=named(settings), may_learn=may_learn)


_LAYERS = table(
    ("Convolution Deconvolution BinaryConvolution GroupConvolution", Op(weights=at(1), bias=at(2))),
    ("ConvolutionBackpropData GroupConvolutionBackpropData", Op(weights=at(1), settings=named("- - output_shape"))),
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
    ("Multiply Divide", Op(role=Role.SCALE, settings=named("left right"), may_learn=True)),
    ("Add", Op(role=Role.SHIFT, fuses=True, settings=named("left right"), may_learn=True)),
    ("Subtract", Op(role=Role.SHIFT, settings=named("left right"), may_learn=True)),
    ("Flatten Permute Identity Reorder Convert ConvertLike", _rearranging()),
    ("Dropout", replace(_rearranging(), settings=named("- ratio training_mode"))),
    ("Reshape", _rearranging("- shape")),
    ("Transpose", _rearranging("- order")),
    ("Squeeze Unsqueeze", _rearranging("- axes")),
    ("Broadcast", _rearranging("- target_shape axes_mapping")),
    ("MaxPool Crop DepthToSpace SpaceToDepth ShuffleChannels", _moving()),
    ("AdaptiveMaxPool", replace(_moving(), settings=named("- output_shape"))),
    ("BatchToSpace", replace(_moving(), settings=named("- block_shape crops_begin crops_end"))),
    ("SpaceToBatch", replace(_moving(), settings=named("- block_shape pads_begin pads_end"))),
    ("GatherND GatherElements", _picking()),
    ("AvgPool Pooling", _averaging()),
    ("AdaptiveAvgPool", _averaging("- output_shape")),
    ("ReduceMean", _averaging("- axes")),
    ("ReduceMax", _moving("- axes")),
    ("Pad", replace(_moving("- pads_begin pads_end"), settings=named("- - - value"))),
    ("Tile", _picking("- repeats")),
    ("Roll", _moving("- shift axes")),
    ("Slice", _picking("- start stop step axes")),
    ("StridedSlice", _picking("- begin end stride")),
    ("Split", _moving("- axis")),
    ("VariadicSplit", _moving("- axis split_lengths")),
    ("Interpolate", replace(_averaging("- sizes axes axes"), settings=named("- scales scales"))),
    ("Concat", Op(keeps_quantization=True, joins=True)),
    ("ReLU", Op(keeps_quantization=True, fuses=True)),
    ("Clamp", Op(role=Role.CLIP, width_from=at(1, 2), fuses=True, settings=named("- min max"), may_learn=True)),
    ("Gelu Sigmoid Tanh HSwish", Op(fuses=True)),
    ("PReLU", Op(fuses=True, settings=named("- slope"), may_learn=True)),
    ("Swish", Op(fuses=True, settings=named("- beta"), may_learn=True)),
    ("ReadValue Assign", Op(changing=True)),
    ("RandomUniform", Op(changing=True, settings=named("target_shape low high"))),
    ("Multinomial", Op(changing=True, settings=named("- num_samples"))),
    ("MVN NormalizeL2 LRN ReduceSum ReduceMin ReduceProd ReduceL1 ReduceL2", _steered("- axes")),
    ("ReduceLogicalAnd ReduceLogicalOr", _steered("- axes")),
    ("Range", Op(steering=named("start stop step"), settings=named("start stop step"))),
    ("TopK", _steered("- k")),
    ("OneHot", Op(steering=named("- depth"), settings=named("- depth on_value off_value"))),
    ("CumSum", _steered("- axis")),
    ("Loop", _steered("trip_count")),
    ("ScatterUpdate ScatterElementsUpdate", _steered("- - - axis")),
)
# A constant matrix that one of these holds is a mask, a table or a bias, and makes no layer.
_WITHOUT_WEIGHTS = table(
    ("Parameter Result Const ShapeOf If TensorIterator Function Delegate", Op()),
    ("Abs Negative Exp Log Sqrt Erf Sin Cos SquaredDifference", Op()),
    ("Power", _set_by("base exponent", may_learn=True)),
    ("Mod FloorMod", _set_by("- divisor", may_learn=True)),
    ("Maximum Minimum Equal NotEqual Less LessEqual Greater GreaterEqual", _set_by("left right", may_learn=True)),
    ("Select", _set_by("- if_true if_false", may_learn=True)),
    ("LogicalAnd LogicalOr LogicalXor LogicalNot", Op()),
    ("Selu", _set_by("- alpha lambda")),
    ("HardSigmoid", _set_by("- alpha beta")),
    ("Elu Mish HSigmoid SoftPlus SoftSign SoftMax LogSoftmax", Op()),
    ("BatchNormalization LayerNormalization GroupNormalization Normalize ScaleShift GRN", Op()),
    ("ScaledDotProductAttention", _set_by("- - - - scale")),
    ("PagedAttentionExtension SparseAttention GroupQueryAttention", Op()),
    ("ScatterNDUpdate ReverseSequence GridSample Bucketize SearchSorted", Op()),
    ("SliceScatter", _set_by("- - start stop step axes")),
    ("STFT ISTFT", _set_by("- - frame_size frame_step signal_length")),
    ("DFT IDFT RDFT IRDFT", _set_by("- signal_axes signal_size")),
    ("Eye", _set_by("rows columns diagonal batch_shape")),
    ("Reverse Unique", _set_by("- axes")),
    ("Col2Im", _set_by("- output_size kernel_size")),
    ("NMSRotated", _set_by("- - max_boxes iou_threshold score_threshold")),
    ("NonMaxSuppression", _set_by("- - max_boxes iou_threshold score_threshold soft_nms_sigma")),
    ("PriorBox PriorBoxClustered DetectionOutput Proposal GenerateProposals ROIAlign ROIPooling", Op()),
    ("MatrixNms MulticlassNms ExperimentalDetectronPriorGridGenerator", Op()),
    ("Eltwise Math Subgraph RMS RoPE Reduce Memory MemoryInput MemoryOutput", Op()),
)

DOMAINS = {"openvino": _LAYERS | _OTHERS | _WITHOUT_WEIGHTS}
