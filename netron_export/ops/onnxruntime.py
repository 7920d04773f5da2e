"""The operators that ONNX Runtime adds."""

from __future__ import annotations

from netron_export.ops.onnx import QLINEAR_RANGES
from netron_export.ops.record import ANY, AllBut, Op, Role, at, table

_SAME = "Identity", (0,)
_PRODUCT = "MatMul", (0, 1)
_AFTER_DATA = AllBut(at(0))

_MICROSOFT = table(
    ("QuantizeLinear", Op(role=Role.QUANTIZE, ranges=_AFTER_DATA, infers_as=("QuantizeLinear", (0, 1, 2)))),
    ("DequantizeLinear", Op(role=Role.DEQUANTIZE, ranges=_AFTER_DATA, infers_as=("DequantizeLinear", (0, 1, 2)))),
    (
        "QGemm",
        Op(float_form="FullyConnected", weights=at(0, 3, 6), ranges=at(1, 2, 4, 5, 7, 8), infers_as=("Gemm", (0, 3))),
    ),
    ("MatMulIntegerToFloat", Op(float_form="MatMul", weights=at(0, 1, 6), ranges=at(2, 3, 4, 5))),
    ("MatMulNBits", Op(float_form="MatMul", weights=AllBut(at(2, 3)), ranges=at(2, 3))),
    (
        "DynamicQuantizeMatMul",
        Op(float_form="MatMul", weights=at(0, 1, 4), ranges=at(2, 3), quantizes_input=True, infers_as=_PRODUCT),
    ),
    ("DynamicQuantizeLSTM", Op(weights=ANY, quantizes_input=True)),
    ("GatherBlockQuantized", Op(float_form="Gather", weights=at(0), ranges=at(2, 3), looks_up=True)),
    ("FusedConv", Op(weights=ANY, infers_as=("Conv", (0, 1)))),
    ("FusedMatMul", Op(weights=ANY, infers_as=_PRODUCT)),
    ("FusedGemm Attention QAttention", Op(weights=ANY)),
    ("QLinearAdd", Op(float_form="Add", ranges=QLINEAR_RANGES, infers_as=("Add", (0, 3)))),
    ("QLinearMul", Op(float_form="Multiply", ranges=QLINEAR_RANGES, infers_as=("Add", (0, 3)))),
    ("QLinearAveragePool", Op(ranges=_AFTER_DATA, infers_as=("AveragePool", (0,)))),
    ("QLinearGlobalAveragePool", Op(ranges=_AFTER_DATA, infers_as=("GlobalAveragePool", (0,)))),
    ("QLinearSigmoid", Op(ranges=_AFTER_DATA, infers_as=_SAME)),
    ("Gelu", Op(fuses=True, infers_as=_SAME)),
    ("QLinearLeakyRelu QLinearSoftmax FastGelu BiasGelu QuickGelu SkipLayerNormalization", Op(infers_as=_SAME)),
)

DOMAINS = {"com.microsoft": _MICROSOFT}
