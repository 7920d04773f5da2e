"""OpenVINO's operators. Their names are the shared ones, so these records serve the other families too."""

from __future__ import annotations

from netron_export.ops.record import ANY, AllBut, Op, Role, at, named, table


def _rearranging(steering: str = "") -> Op:
    return Op(role=Role.REARRANGE, keeps_quantization=True, steering=named(steering))


def _moving(steering: str = "") -> Op:
    return Op(keeps_quantization=True, steering=named(steering))


def _steered(steering: str) -> Op:
    return Op(steering=named(steering))


_LAYERS = table(
    ("Convolution Deconvolution FullyConnected", Op(weights=AllBut(at(2)), bias=at(2))),
    ("GroupConvolution ConvolutionBackpropData GroupConvolutionBackpropData", Op(weights=ANY)),
    ("BinaryConvolution DeformableConvolution MatMul Einsum", Op(weights=ANY)),
    ("LSTMCell LSTMSequence GRUCell GRUSequence RNNCell RNNSequence RNNSeq", Op(weights=ANY)),
    (
        "Gather",
        Op(role=Role.PICK, weights=at(0), looks_up=True, keeps_quantization=True, steering=named("- indices axis")),
    ),
    ("GatherCompressed", Op(weights=at(0), looks_up=True)),
    ("EmbeddingBagOffsets EmbeddingBagOffsetsSum EmbeddingSegmentsSum", Op(weights=at(0, 1), looks_up=True)),
    ("EmbeddingBagPacked EmbeddingBagPackedSum", Op(weights=at(0, 1), looks_up=True)),
)
_OTHERS = table(
    ("FakeQuantize FakeConvert", Op(role=Role.FAKE_QUANTIZE, ranges=AllBut(at(0)))),
    ("Multiply Divide", Op(role=Role.SCALE)),
    ("Add", Op(role=Role.SHIFT, fuses=True)),
    ("Subtract", Op(role=Role.SHIFT)),
    ("Flatten Permute Identity Dropout Reorder Convert", _rearranging()),
    ("Reshape", _rearranging("- shape")),
    ("Transpose", _rearranging("- order")),
    ("Squeeze Unsqueeze", _rearranging("- axes")),
    ("Broadcast", _rearranging("- target_shape axes_mapping")),
    ("MaxPool AvgPool Pooling AdaptiveMaxPool Crop DepthToSpace SpaceToDepth ShuffleChannels", _moving()),
    ("AdaptiveAvgPool", _moving("- output_shape")),
    ("ReduceMean ReduceMax", _moving("- axes")),
    ("Pad", _moving("- pads_begin pads_end")),
    ("Tile", _moving("- repeats")),
    ("Roll", _moving("- shift axes")),
    ("Slice", _moving("- start stop step axes")),
    ("StridedSlice", _moving("- begin end stride")),
    ("Split", _moving("- axis")),
    ("VariadicSplit", _moving("- axis split_lengths")),
    ("Interpolate", _moving("- sizes axes axes")),
    ("Concat", Op(keeps_quantization=True, joins=True)),
    ("ReLU", Op(keeps_quantization=True, fuses=True)),
    ("Clamp PReLU Gelu Swish Sigmoid Tanh HSwish", Op(fuses=True)),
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

DOMAINS = {"openvino": _LAYERS | _OTHERS}
