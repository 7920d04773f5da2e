"""What files of older format versions did not record, or recorded wrongly. A diff against one leaves that out."""

from __future__ import annotations

import re
from copy import copy
from dataclasses import replace

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, GraphDesc, NodeDesc, PortDesc, clone, has_weights, rebuilt, source_type
from netron_export.graph.dtypes import narrow_width
from netron_export.graph.file_format import format_version
from netron_export.graph.scheme import LOWERED, Scheme, Status
from netron_export.graph.settings import HALVES
from netron_export.graph.status_notes import set_status
from netron_export.graph.topology import Topology
from netron_export.readers.nncf.weights import mark_narrow_floats

# The layers whose weights version 1 read as today's does.
_READ_ALIKE = frozenset(
    "Convolution GroupConvolution Deconvolution ConvolutionBackpropData GroupConvolutionBackpropData BinaryConvolution "
    "DeformableConvolution FullyConnected MatMul Einsum einsum addmm baddbmm LSTMCell LSTMSequence GRUCell GRUSequence "
    "RNNCell RNNSequence RNNSeq LSTM GRU RNN lstm gru QLinearConv QLinearMatMul QGemm ConvInteger MatMulInteger "
    "MatMulIntegerToFloat MatMulNBits FusedConv FusedGemm FusedMatMul QAttention DynamicQuantizeMatMul "
    "DynamicQuantizeLSTM Gather GatherCompressed EmbeddingBagOffsets EmbeddingBagOffsetsSum EmbeddingBagPacked "
    "EmbeddingBagPackedSum EmbeddingSegmentsSum Embedding embedding_bag".split()
)

_ACCESS = "access_subclass_inner_tensor"
_PYTORCH_MODULE = re.compile(r"(Linear|Embedding|Conv\dd)$")

_Statuses = tuple[Status | None, Status | None]

UNRECORDED_ATTRIBUTES = "variable_type", "variable_shape"


def is_foreign(node: NodeDesc) -> bool:
    """PyTorch and TVM spell their operators in small letters."""
    return source_type(node)[:1].islower()


def is_beyond(node: NodeDesc) -> bool:
    """Whether version 1 could not tell this layer's status and constants."""
    status = node.status
    if status is None or status.weights is None:
        op = ops.op_of(node)
        return op is ops.UNKNOWN or op.takes_integers or node.node_type in ("Attention", _ACCESS)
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


def _origin(node: NodeDesc) -> str:
    return node.status.weights.origin if node.status and node.status.weights else ""


def _is_hidden_nvfp4(node: NodeDesc, other: NodeDesc) -> bool:
    if not (node.status and node.status.is_unknown and "metatype" in node.attrs):
        return False
    return bool(other.status and other.status.weights and other.status.weights.stored_as == "f4e2m1")


def corrected_statuses(old: NodeDesc, new: NodeDesc, was: Status | None, now: Status | None) -> _Statuses:
    """Return two twins' statuses without what versions 1 and 2 got wrong."""
    if _is_hidden_nvfp4(old, new) or _is_hidden_nvfp4(new, old):
        return None, None
    if not (was and now and was.weights and now.weights):
        return was, now
    mine, theirs = was.weights, now.weights
    if LOWERED in (_origin(old), _origin(new)):  # any zero point made it asymmetric
        mine, theirs = replace(mine, symmetric=None), replace(theirs, symmetric=None)
    if any(port.constant and lacks_type(old, port) for port in old.inputs + new.inputs):  # groups follow from a shape
        mine, theirs = replace(mine, group_size=0), replace(theirs, group_size=0)
    return replace(was, weights=mine), replace(now, weights=theirs)


def lacks_type(node: NodeDesc, port: PortDesc) -> bool:
    """Versions 1 and 2 had only those types of a torch.fx graph that it records."""
    return port.shape == UNRANKED and is_foreign(node)


def mistook_storage(old: NodeDesc, new: NodeDesc) -> bool:
    """Whether versions 1 and 2 gave this layer's weight another element type than it is stored in."""
    is_unpacked = "IntxUnpackedToInt8Tensor" in (_origin(old), _origin(new))
    return is_unpacked or _is_hidden_nvfp4(old, new) or _is_hidden_nvfp4(new, old)


def _takes_unreadable_subclass(node: NodeDesc) -> bool:
    if node.node_type == _ACCESS:
        return True
    is_unknown = node.status is not None and node.status.is_unknown and ops.op_of(node) is not ops.UNKNOWN
    is_module = bool(_PYTORCH_MODULE.match(source_type(node)))
    return is_unknown and (is_foreign(node) or is_module)


def mistook_subclass(old: NodeDesc, new: NodeDesc, was: PortDesc, now: PortDesc) -> bool:
    """Versions 1 and 2 gave a tensor subclass that they could not read the float type that its layer sees."""
    is_one_narrow = bool(narrow_width(was.precision)) != bool(narrow_width(now.precision))
    return is_one_narrow and _takes_unreadable_subclass(old) and _takes_unreadable_subclass(new)


def mistook_precision(old: NodeDesc, new: NodeDesc) -> bool:
    """Versions 1 and 2 gave some kernels that compute in float the narrow type of an operand."""
    was, now = (bool(narrow_width(node.notes.get(notes.PRECISION, ""))) for node in (old, new))
    return was != now and old.notes.get(notes.KERNEL) == new.notes.get(notes.KERNEL)


def mistook_half_weights(old: NodeDesc, new: NodeDesc) -> bool:
    """Versions 1 to 3 gave a kernel the type of its 16-bit weights, whatever it computed in."""
    stored = {port.precision for port in new.inputs if port.constant and port.precision in HALVES}
    is_said = any(node.notes.get(notes.PRECISION) in stored for node in (old, new))
    return is_said and old.notes.get(notes.KERNEL) == new.notes.get(notes.KERNEL)


def with_narrow_floats(graph: GraphDesc) -> GraphDesc:
    """Return an older export of an NNCF graph, so that its NF4, FP4 and FP8 weights fold as they do today."""
    if format_version(graph) >= 3 or not any("metatype" in node.attrs for node in graph.nodes):
        return graph
    nodes = [clone(node) for node in graph.nodes]
    for node in nodes:
        node.inputs, node.outputs = list(map(copy, node.inputs)), list(map(copy, node.outputs))
    marked = rebuilt(graph, nodes)
    topology = Topology(marked)
    pending, seen = mark_narrow_floats(topology), set[int]()
    while pending:
        for reader in set(topology.consumers[pending.pop()]) - seen:
            seen.add(reader)
            if has_weights(nodes[reader]):
                set_status(nodes[reader], None)  # version 1 said float
            elif nodes[reader].node_type in ("Convert", "Reshape"):
                pending.append(reader)
    return marked
