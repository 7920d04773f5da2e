"""What a file of format version 1 did not record, or recorded wrongly. A diff against one leaves that out."""

from __future__ import annotations

from dataclasses import replace

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.quantization.scheme import Scheme, Status, has_weights

# The layers whose weights that version read as today's does.
_READ_ALIKE = frozenset(
    "Convolution GroupConvolution Deconvolution ConvolutionBackpropData GroupConvolutionBackpropData BinaryConvolution "
    "DeformableConvolution FullyConnected MatMul Einsum einsum addmm baddbmm LSTMCell LSTMSequence GRUCell GRUSequence "
    "RNNCell RNNSequence RNNSeq LSTM GRU RNN lstm gru QLinearConv QLinearMatMul QGemm ConvInteger MatMulInteger "
    "MatMulIntegerToFloat MatMulNBits FusedConv FusedGemm FusedMatMul QAttention DynamicQuantizeMatMul "
    "DynamicQuantizeLSTM Gather GatherCompressed EmbeddingBagOffsets EmbeddingBagOffsetsSum EmbeddingBagPacked "
    "EmbeddingBagPackedSum EmbeddingSegmentsSum Embedding embedding_bag".split()
)

UNRECORDED_ATTRIBUTES = "variable_type", "variable_shape"


def is_beyond(node: NodeDesc) -> bool:
    """Whether that version could not tell this layer's status and constants."""
    status = node.status
    if status is None or status.weights is None:
        op = ops.op_of(node)
        return op is ops.UNKNOWN or op.takes_integers or node.node_type in ("Attention", "access_subclass_inner_tensor")
    is_fused_kernel = notes.KERNEL in node.notes and bool(status.weights.group_size)
    return status.is_unknown or bool(status.weights.origin) or node.node_type not in _READ_ALIKE or is_fused_kernel


def _comparable(scheme: Scheme, other: Scheme, node: NodeDesc) -> Scheme:
    # It took one scale for each channel for a group, and any zero point of an unsigned type for an asymmetric one.
    sizes = {dim for port in node.inputs if port.constant for dim in port.shape}
    is_per_channel = not other.group_size and scheme.group_size in sizes
    is_sure = not (scheme.stored_as.startswith("u") and other.stored_as.startswith("u"))
    return Scheme(
        bits=scheme.bits,
        stored_as=scheme.stored_as,
        number_format="f8" if scheme.is_fp8 else "int",
        group_size=0 if is_per_channel else scheme.group_size,
        symmetric=scheme.symmetric if is_sure else None,
    )


def recorded_part(node: NodeDesc, other: NodeDesc) -> Status | None:
    """Return as much of a node's status as can be compared with that of its twin."""
    if is_beyond(node) or is_beyond(other):
        return None
    status, theirs = node.status, other.status
    if status is None or theirs is None:
        return status
    if status.activation_bits and theirs.activation_bits:  # the quantizers themselves tell of another width
        status = replace(status, activation_bits=max(status.activation_bits, theirs.activation_bits))
    if has_weights(node) and status.weights and theirs.weights:
        status = replace(status, weights=_comparable(status.weights, theirs.weights, node))
    return status
