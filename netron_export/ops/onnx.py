"""ONNX's own operators, where they have no shared name or take their operands in another order; and QONNX's."""

from __future__ import annotations

from netron_export.ops.record import AllBut, Op, Role, at, named, table

# Another family has operators of these names, with other operands.
OWN_ORDER = "Slice", "Split", "Pad", "Attention", "DFT", "STFT"
ALIASES = {
    **dict.fromkeys(("ai.onnx", "ai.onnx.preview"), "onnx"),
    **dict.fromkeys(("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas"), "qonnx"),
}


def qlinear_layer(float_form: str, infers_as: str | None = None) -> Op:
    return Op(
        float_form=float_form, weights=at(0, 3), bias=at(8), ranges=at(1, 2, 6, 7), scales=at(4), zero_points=at(5),
        takes_integers=True, gives_integers=True, infers_as=(infers_as, (0, 3)) if infers_as else None,
    )  # fmt: skip


def _integer_layer(float_form: str) -> Op:
    return Op(float_form=float_form, weights=at(0, 1), ranges=at(2), zero_points=at(3), takes_integers=True)


_STANDARD = table(
    ("QuantizeLinear DynamicQuantizeLinear", Op(role=Role.QUANTIZE, ranges=AllBut(at(0)))),
    ("DequantizeLinear", Op(role=Role.DEQUANTIZE, ranges=AllBut(at(0)), zero_points=at(2))),
    ("QLinearConv", qlinear_layer("Convolution")),
    ("QLinearMatMul", qlinear_layer("MatMul")),
    ("ConvInteger", _integer_layer("Convolution")),
    ("MatMulInteger", _integer_layer("MatMul")),
    ("LSTM GRU RNN", Op(weights=at(1, 2), bias=at(3))),
    ("DeformConv GroupedMatMul", Op(weights=at(1), bias=at(3))),
    ("CausalConvWithState", Op(weights=at(1), bias=at(2))),
    ("GlobalMaxPool", Op(keeps_quantization=True)),
    ("CastLike", Op(role=Role.REARRANGE, keeps_quantization=True)),
    ("Slice", Op(role=Role.PICK, keeps_quantization=True, steering=named("- start stop axes step"))),
    ("Split", Op(keeps_quantization=True, steering=named("- split_lengths"))),
    ("Pad", Op(keeps_quantization=True, steering=named("- pads - axes"), settings=named("- - value"))),
    (
        "Resize",
        Op(keeps_quantization=True, averages=True, steering=named("- - - sizes"), settings=named("- roi scales")),
    ),
    ("ConstantOfShape", Op(steering=named("shape"))),
    ("RandomNormalLike RandomUniformLike Bernoulli", Op(changing=True)),
    ("Attention FlexAttention LinearAttention RotaryEmbedding Scan Size RoiAlign", Op()),
    ("Trilu", Op(settings=named("- k"))),
    ("ReduceSumSquare ReduceLogSum ReduceLogSumExp", Op(settings=named("- axes"))),
    ("CumProd", Op(settings=named("- axis"))),
    ("CenterCropPad AffineGrid", Op(settings=named("- target_shape"))),
    ("MaxUnpool", Op(settings=named("- - output_shape"))),
    ("SplitToSequence", Op(settings=named("- split"))),
    ("SequenceAt SequenceErase", Op(settings=named("- position"))),
    ("SequenceInsert", Op(settings=named("- - position"))),
    ("BlackmanWindow HammingWindow HannWindow", Op(settings=named("length"))),
    ("MelWeightMatrix", Op(settings=named("mel_bins dft_length sample_rate lower_edge upper_edge"))),
    ("DFT", Op(settings=named("- dft_length axis"))),
    ("STFT", Op(settings=named("- frame_step - frame_length"))),
    ("Max Min LessOrEqual GreaterOrEqual", Op(settings=named("left right"), may_learn=True)),
    ("ScatterND ScatterElements TensorScatter Sum Mean Neg Reciprocal And Or Xor Not", Op()),
    ("LeakyRelu InstanceNormalization RMSNormalization SimplifiedLayerNormalization", Op()),
)
_QONNX = table(
    (
        "Quant IntQuant",
        Op(role=Role.FAKE_QUANTIZE, ranges=AllBut(at(0)), width_from=at(3), infers_as=("Identity", (0,))),
    ),
    ("BipolarQuant FloatQuant", Op(role=Role.FAKE_QUANTIZE, ranges=AllBut(at(0)), infers_as=("Identity", (0,)))),
    ("Trunc", Op(role=Role.FAKE_QUANTIZE, ranges=AllBut(at(0)), infers_as=("Identity", (0,)))),
)

DOMAINS = {"onnx": _STANDARD, "qonnx": _QONNX}

UNREAD = frozenset({"DequantizePacked", "Pack", "Unpack"})
"""Quantized operators whose layouts we do not read. A layer whose weight passes through one is ``unknown``."""
