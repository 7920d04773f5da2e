"""The operators that ONNX Runtime adds."""

from __future__ import annotations

from netron_export.graph.desc import NodeDesc, PortDesc
from netron_export.graph.numbers import whole_number
from netron_export.ops.onnx import qlinear_layer
from netron_export.ops.record import AllBut, Op, Packing, Ports, Role, at, table, unpacked_rows

RESHAPED_DOMAINS = "com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc"
"""These also have ONNX's own operators, for other layouts or types."""

_SAME = "Identity", (0,)
_PRODUCT = "MatMul", (0, 1)
_AFTER_DATA = AllBut(at(0))
# The output's scale and zero point, and then each input with its own.
_CONCAT_RANGES = frozenset(str(port) for port in range(3000) if port % 3 != 2)


def _number(node: NodeDesc, key: str, default: int = 0) -> int:
    return whole_number(node.attrs.get(key)) or default


def _n_bits(node: NodeDesc, port: PortDesc) -> Packing:
    shape = port.shape[0] if port.shape else -1, _number(node, "K", -1)
    return Packing(f"u{_number(node, 'bits', 4)}", shape, _number(node, "block_size"))


def _bitsandbytes(node: NodeDesc, port: PortDesc) -> Packing:
    stored_as = "nf4" if _number(node, "quant_type") == 1 else "f4e2m1"
    return Packing(stored_as, (_number(node, "N", -1), _number(node, "K", -1)), _number(node, "block_size"))


def _table(node: NodeDesc, port: PortDesc) -> Packing:
    return unpacked_rows(port, _number(node, "bits", 4), _number(node, "block_size", 128))


def _experts(node: NodeDesc, port: PortDesc) -> Packing | None:
    own_key = {"2": "fc1", "5": "fc2", "8": "fc3"}[port.port_id] + "_expert_weight_bits"
    bits = _number(node, own_key) or _number(node, "expert_weight_bits", 4)
    rows, kind = unpacked_rows(port, bits, _number(node, "block_size")), node.attrs.get("quant_type", "int")
    if kind in ("fp4", "nvfp4", "wfp4afp8"):
        return Packing("f4e2m1", rows.shape, 16 if kind == "nvfp4" else 32)
    if kind == "fp8":
        return Packing("f8e4m3", port.shape, rows.group_size)
    return rows if kind == "int" else None


def _fp4_blocks(node: NodeDesc, port: PortDesc) -> Packing:
    return Packing("f4e2m1", unpacked_rows(port, 4).shape, _number(node, "block_size", 16))


def _fp8_blocks(node: NodeDesc, port: PortDesc) -> Packing:
    return Packing(port.precision, port.shape, _number(node, "block_size"))


def _unread(node: NodeDesc, port: PortDesc) -> None:
    """The scales lie among the weights, in blocks whose layout we do not read."""


def _qlinear(float_form: str, infers_as: tuple[str, tuple[int, ...]] = _SAME, ranges: Ports = _AFTER_DATA) -> Op:
    return Op(float_form=float_form, ranges=ranges, takes_integers=True, gives_integers=True, infers_as=infers_as)


_QUANTIZED_LAYERS = table(
    ("QLinearConv", qlinear_layer("Convolution")),
    ("QLinearConvTranspose", qlinear_layer("Deconvolution")),
    (
        "QGemm",
        Op(
            float_form="FullyConnected",
            weights=at(0, 3),
            bias=at(6),
            ranges=at(1, 2, 7, 8),
            scales=at(4),
            zero_points=at(5),
            takes_integers=True,
            infers_as=("Gemm", (0, 3)),
        ),
    ),
    (
        "MatMulIntegerToFloat",
        Op(
            float_form="MatMul",
            weights=at(0, 1),
            bias=at(6),
            ranges=at(2, 4),
            scales=at(3),
            zero_points=at(5),
            takes_integers=True,
        ),
    ),
    ("MatMulInteger16", Op(float_form="MatMul", weights=at(0, 1), takes_integers=True)),
    ("GemmFloat8", Op(float_form="FullyConnected", weights=at(0, 1), bias=at(2), ranges=at(3, 5), scales=at(4))),
    (
        "DynamicQuantizeMatMul",
        Op(
            float_form="MatMul",
            weights=at(1),
            bias=at(4),
            scales=at(2),
            zero_points=at(3),
            quantizes_input=True,
            infers_as=_PRODUCT,
        ),
    ),
    (
        "DynamicQuantizeLSTM",
        Op(
            float_form="LSTM",
            weights=at(1, 2),
            bias=at(3),
            scales=at(8, 10),
            zero_points=at(9, 11),
            quantizes_input=True,
        ),
    ),
    (
        "QAttention",
        Op(
            float_form="Attention",
            weights=at(1),
            bias=at(2),
            ranges=at(3, 6),
            scales=at(4),
            zero_points=at(7),
            takes_integers=True,
        ),
    ),
    (
        "MatMulNBits",
        Op(float_form="MatMul", weights=at(1), bias=at(5), scales=at(2), zero_points=at(3), packing=_n_bits),
    ),
    ("MatMulNBitsMlp", Op(weights=at(3, 6), scales=at(4, 7), packing=_n_bits)),
    ("MatMulNBitsQkv", Op(weights=at(3, 6, 9), scales=at(4, 7, 10), packing=_n_bits)),
    ("MatMulNBitsQLoRA", Op(float_form="MatMul", weights=at(1), scales=at(2, 4, 6), packing=_n_bits)),
    ("MatMulBnb4", Op(float_form="MatMul", weights=at(1), scales=at(2), packing=_bitsandbytes)),
    (
        "MatMulBlockQuantizedFp4Weight",
        Op(float_form="MatMul", weights=at(1), bias=at(5), ranges=at(4), scales=at(2, 3), packing=_fp4_blocks),
    ),
    (
        "MatMulBlockQuantizedFp8Weight",
        Op(float_form="MatMul", weights=at(1), bias=at(4), ranges=at(3), scales=at(2), packing=_fp8_blocks),
    ),
    ("MatMulFpQ4 MatMulPacked", Op(float_form="MatMul", weights=at(1), packing=_unread)),
    ("MoEPacked", Op(float_form="MoE", weights=at(2, 3, 4), packing=_unread)),
    ("GatherPacked", Op(float_form="Gather", weights=at(0), looks_up=True, packing=_unread)),
    (
        "GatherBlockQuantized",
        Op(float_form="Gather", weights=at(0), scales=at(2), zero_points=at(3), looks_up=True, packing=_table),
    ),
    (
        "QMoE",
        Op(
            float_form="MoE",
            weights=at(2, 5, 8),
            ranges=at(17, 18, 19, 20),
            scales=at(3, 6, 9, 15, 16),
            zero_points=at(11, 12, 13),
            packing=_experts,
        ),
    ),
    (
        "QEmbedLayerNormalization",
        Op(
            float_form="EmbedLayerNormalization",
            weights=at(2, 3, 4),
            ranges=at(11, 12, 16, 17),
            scales=at(8, 9, 10),
            zero_points=at(13, 14, 15),
            looks_up=True,
        ),
    ),
    (
        "QOrderedMatMul",
        Op(
            float_form="MatMul",
            weights=at(2),
            bias=at(5),
            ranges=at(1, 4, 7),
            scales=at(3),
            takes_integers=True,
            gives_integers=True,
        ),
    ),
    (
        "QOrderedAttention",
        Op(
            float_form="Attention",
            weights=at(5, 6, 7),
            ranges=at(1, 2, 3, 4, 14, 15, 16),
            scales=at(8, 9, 10),
            takes_integers=True,
            gives_integers=True,
        ),
    ),
    (
        "QOrderedLongformerAttention",
        Op(
            float_form="LongformerAttention",
            weights=at(2, 8),
            ranges=at(1, 5, 6, 11, 13),
            scales=at(3, 9),
            takes_integers=True,
            gives_integers=True,
        ),
    ),
)
_QUANTIZED_OTHERS = table(
    ("QuantizeLinear", Op(role=Role.QUANTIZE, ranges=_AFTER_DATA, infers_as=("QuantizeLinear", (0, 1, 2)))),
    (
        "DequantizeLinear",
        Op(role=Role.DEQUANTIZE, ranges=_AFTER_DATA, zero_points=at(2), infers_as=("DequantizeLinear", (0, 1, 2))),
    ),
    ("QuantizeWithOrder", Op(role=Role.QUANTIZE, ranges=_AFTER_DATA)),
    ("DequantizeWithOrder", Op(role=Role.DEQUANTIZE, ranges=_AFTER_DATA)),
    ("QLinearAdd", _qlinear("Add", ("Add", (0, 3)), at(1, 2, 4, 5, 6, 7))),
    ("QLinearMul", _qlinear("Multiply", ("Add", (0, 3)), at(1, 2, 4, 5, 6, 7))),
    ("QLinearWhere", _qlinear("Select", ("Where", (0, 1, 4)), at(2, 3, 5, 6, 7, 8))),
    ("QLinearAveragePool", _qlinear("AvgPool", ("AveragePool", (0,)))),
    ("QLinearGlobalAveragePool", _qlinear("AvgPool", ("GlobalAveragePool", (0,)))),
    ("QLinearReduceMean", Op(float_form="ReduceMean", ranges=_AFTER_DATA, takes_integers=True, gives_integers=True)),
    ("QLinearSigmoid", _qlinear("Sigmoid")),
    ("QLinearLeakyRelu", _qlinear("LeakyRelu")),
    ("QLinearSoftmax", _qlinear("SoftMax")),
    ("QOrderedGelu", _qlinear("Gelu")),
    ("QOrderedLayerNormalization", _qlinear("LayerNormalization", ranges=at(1, 4))),
    (
        "QLinearConcat",
        Op(float_form="Concat", ranges=_CONCAT_RANGES, keeps_quantization=True, joins=True, gives_integers=True),
    ),
    ("MulInteger", Op(float_form="Multiply", ranges=at(1, 3), takes_integers=True)),
    ("ReduceSumInteger", Op(float_form="ReduceSum", takes_integers=True)),
)
_FLOAT = table(
    ("FusedConv", Op(weights=at(1), bias=at(2), infers_as=("Conv", (0, 1)))),
    ("FusedMatMul", Op(weights=at(0, 1), infers_as=_PRODUCT)),
    (
        "FusedGemm FusedMatMulActivation TransposeMatMul SparseToDenseMatMul GemmFastGelu",
        Op(weights=at(0, 1), bias=at(2)),
    ),
    (
        "NhwcConv NhwcFusedConv ConvTransposeWithDynamicPads VarlenCausalConvWithState RouterGateUpProj",
        Op(weights=at(1)),
    ),
    ("Attention PackedAttention DecoderMaskedSelfAttention", Op(weights=at(1), bias=at(2))),
    ("LongformerAttention", Op(weights=at(1, 4))),
    ("DecoderAttention", Op(weights=at(2, 3), bias=at(4))),
    ("GatedRelativePositionBias", Op(weights=at(3), bias=at(4))),
    ("AttnLSTM", Op(weights=at(1, 2), bias=at(3))),
    ("MoE", Op(weights=at(2, 4, 6))),
    ("EmbedLayerNormalization", Op(weights=at(2, 3, 4), looks_up=True)),
    ("TorchEmbedding RelativePositionBias", Op(weights=at(0), looks_up=True)),
    ("WordConvEmbedding", Op(weights=at(1, 3), looks_up=True)),
    ("NhwcMaxPool ReorderInput ReorderOutput", Op(keeps_quantization=True)),
    ("Gelu", Op(fuses=True, infers_as=_SAME)),
    ("FastGelu BiasGelu QuickGelu SkipLayerNormalization", Op(infers_as=_SAME)),
    ("SkipSimplifiedLayerNormalization MRotaryEmbedding BiasSoftmax BiasAdd BiasDropout", Op()),
    ("MultiHeadAttention PackedMultiHeadAttention DecoderMaskedMultiHeadAttention GroupQueryAttention", Op()),
    ("PagedAttention SparsePagedAttention SparseAttention DynamicSparseAttention", Op()),
)

DOMAINS = {"com.microsoft": _QUANTIZED_LAYERS | _QUANTIZED_OTHERS | _FLOAT}

UNREAD = frozenset({"QuantizeBFP", "DequantizeBFP"})
"""Quantized operators whose layouts we do not read. A layer whose weight passes through one is ``unknown``."""
