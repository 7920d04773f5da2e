"""ONNX's own operators, where they have no shared name or take their operands in another order."""

from __future__ import annotations

from netron_export.ops.record import ANY, AllBut, Op, Role, at, named, table

QLINEAR_RANGES = at(1, 2, 4, 5, 6, 7)
# OpenVINO has operators of these names, with other operands.
OWN_ORDER = "Slice", "Split", "Pad"

_STANDARD = table(
    ("QuantizeLinear DynamicQuantizeLinear", Op(role=Role.QUANTIZE, ranges=AllBut(at(0)))),
    ("DequantizeLinear", Op(role=Role.DEQUANTIZE, ranges=AllBut(at(0)))),
    ("QLinearConv", Op(float_form="Convolution", weights=at(0, 3, 8), ranges=QLINEAR_RANGES)),
    ("QLinearMatMul", Op(float_form="MatMul", weights=at(0, 3), ranges=QLINEAR_RANGES)),
    ("ConvInteger", Op(float_form="Convolution", weights=at(0, 1), ranges=at(2, 3))),
    ("MatMulInteger", Op(float_form="MatMul", weights=at(0, 1), ranges=at(2, 3))),
    ("LSTM GRU RNN Attention", Op(weights=ANY)),
    ("GlobalMaxPool", Op(keeps_quantization=True)),
    ("Slice", Op(keeps_quantization=True, steering=named("- start stop axes step"))),
    ("Split", Op(keeps_quantization=True, steering=named("- split_lengths"))),
    ("Pad", Op(keeps_quantization=True, steering=named("- pads - axes"))),
    ("Resize", Op(keeps_quantization=True, steering=named("- - - sizes"))),
    ("ConstantOfShape", Op(steering=named("shape"))),
    ("RandomNormalLike RandomUniformLike Bernoulli", Op(changing=True)),
)

DOMAINS = {"onnx": _STANDARD}
