"""Why a model is slow, as far as its kernels show it. Each reason is one record."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, walk
from netron_export.graph.dtypes import is_float
from netron_export.graph.numbers import whole_number
from netron_export.graph.topology import Topology
from netron_export.support.text import counted, percent

_AT_THE_ENDS = 2
_CONVERTING = "goes to quantizing, dequantizing and reordering, in {kernels} beside {layers}"
_LONGEST_CONVERSION = 8
_SCALING_OF_A_LAYER = re.compile(r"(.+_quant)_(?:output_scale|scales)_mul")
_CONVERTERS = "Reorder", "ReorderInput", "ReorderOutput", "Convert"
# OpenVINO runs a quantizer as a `Subgraph`, and a dynamic quantizer scales back with plain products.
_QUANTIZER_NAME = re.compile(r"/fq_(in|out)put_[0-9]+|FakeQuantize|[qQ]uantizeLinear|_(output_scale|scales)_mul$")


def time_of(kernel: NodeDesc) -> int:
    return whole_number(kernel.notes.get(notes.TIME))


def _origins(kernel: NodeDesc) -> list[str]:
    return kernel.notes.get(notes.FUSED, kernel.name).split(",")


def _quantizes(kernel: NodeDesc) -> bool:
    if ops.op_of(kernel).is_quantizer:
        return True
    return kernel.node_type in ("Subgraph", "Eltwise", "Multiply") and all(
        map(_QUANTIZER_NAME.search, _origins(kernel))
    )


def _converts(kernel: NodeDesc) -> bool:
    """Whether a kernel only quantizes, dequantizes or reorders. The model's own Transpose is work."""
    is_added_transpose = kernel.node_type == "Transpose" and notes.FUSED not in kernel.notes
    return _quantizes(kernel) or kernel.node_type in _CONVERTERS or is_added_transpose


def _unpacking_time(kernel: NodeDesc) -> int:
    return whole_number(kernel.notes.get(notes.UNPACKING_TIME))


def conversion_time(kernel: NodeDesc) -> int:
    """Return what a kernel spends on converting tensors, its weights too."""
    return time_of(kernel) if _converts(kernel) else _unpacking_time(kernel)


def _takes_time_to_convert(kernel: NodeDesc) -> bool:
    return _converts(kernel) and time_of(kernel) > 0


def _layers_of(kernel: NodeDesc) -> list[str]:
    """Return the model's layers that a kernel stands for. One that only converts names none of its own."""
    if notes.IN_FLOAT in kernel.notes:
        return kernel.notes[notes.IN_FLOAT].split(",")
    if scaling := _SCALING_OF_A_LAYER.fullmatch(kernel.name):
        return [scaling[1]]
    if _converts(kernel) or _ends_a_layer(kernel) or kernel.node_type in ops.NOT_OPERATIONS:
        return []
    if notes.FUSED not in kernel.notes and not ops.op_of(kernel).weights:
        return []
    return [name for name in _origins(kernel) if not _QUANTIZER_NAME.search(name)][:1]


def _nearest_layers(topology: Topology, at: int, links: Sequence[Sequence[int]]) -> list[str]:
    layers: list[str] = []
    reached = [at]
    for _ in range(_LONGEST_CONVERSION):
        further: dict[int, None] = {}
        for near in reached:
            if own := _layers_of(topology.nodes[near]):
                layers += own
            else:
                further.update(dict.fromkeys(links[near]))
        reached = list(further)
    return list(dict.fromkeys(layers))


def _ends_a_layer(kernel: NodeDesc) -> bool:
    """Dynamic quantization follows an integer operator with a cast, a product, and the sum with the bias."""
    return kernel.name.endswith(("_output_quantized_cast", "_bias_add"))


def layers_served(graph: GraphDesc) -> dict[int, list[str]]:
    """Return the layers by each kernel's ``id``. A conversion serves those after it, unless it ends a layer's work."""
    topology, served = Topology(graph), {}
    for at, kernel in enumerate(topology.nodes):
        layers = _layers_of(kernel)
        if not layers and (_converts(kernel) or _ends_a_layer(kernel)):
            after = [] if _ends_a_layer(kernel) else _nearest_layers(topology, at, topology.consumers)
            layers = after or _nearest_layers(topology, at, topology.producers)
        served[id(kernel)] = layers
        for body in kernel.bodies.values():
            served |= layers_served(body)
    return served


def _ran_in_float(kernel: NodeDesc) -> bool:
    """Of an OpenVINO model that the user compiled, only the kernel's own status says that it was quantized."""
    status = kernel.status if notes.EXEC_ORDER in kernel.notes else None
    is_quantized = status is not None and status.weight_bits > 0 and status.activation_bits > 0
    return notes.IN_FLOAT in kernel.notes or (is_quantized and is_float(kernel.notes.get(notes.PRECISION, "")))


def _is_conv_integer(kernel: NodeDesc) -> bool:
    return kernel.notes.get(notes.KERNEL) == "ConvInteger"


def _dequantizes_weights(kernel: NodeDesc) -> bool:
    is_quantized = kernel.status is not None and kernel.status.weight_bits > 0
    return is_quantized and _unpacking_time(kernel) > 0 and not _ran_in_float(kernel)


def _has_unsigned_weights(kernel: NodeDesc) -> bool:
    weights = kernel.status.weights if kernel.status else None
    return kernel.notes.get(notes.KERNEL) == "QLinearConv" and weights is not None and weights.stored_as == "u8"


def _is_n_bits_in_float(kernel: NodeDesc) -> bool:
    return kernel.notes.get(notes.KERNEL) == "MatMulNBits" and is_float(kernel.notes.get(notes.PRECISION, ""))


def _measures_ranges(kernels: Sequence[NodeDesc]) -> bool:
    return any(kernel.notes.get(notes.KERNEL) == "DynamicQuantizeLinear" for kernel in kernels)


def _has_inner_quantizers(kernels: Sequence[NodeDesc]) -> bool:
    """One at the input and one at the output are what any quantized model pays."""
    quantizers = [kernel for kernel in kernels if _quantizes(kernel)]
    return len(quantizers) > _AT_THE_ENDS and not _measures_ranges(kernels)


class _Record(NamedTuple):
    reason: str
    picks: Callable[[NodeDesc], bool]
    words: str
    """They follow the share of the time."""
    advice: str
    time: Callable[[NodeDesc], int] = time_of
    least_share: float = 0.0
    applies: Callable[[Sequence[NodeDesc]], bool] = bool
    """Whether the advice fits the kernels that take that time."""


_RECORDS = (
    _Record(
        "conv_integer",
        _is_conv_integer,
        "goes to {layers} that dynamic quantization made ConvInteger, which fuses with nothing",
        "Use quantize_static, which gives QLinearConv; or keep convolutions in float, with "
        'quantize_dynamic(op_types_to_quantize=["MatMul"]).',
    ),
    _Record(
        "ran_in_float",
        _ran_in_float,
        "goes to {layers} that ran in float, though quantized",
        "The runtime chose no integer kernel there, so quantizing gains no time. Leave those layers in float: "
        "nodes_to_exclude in ONNX Runtime, ignored_scope in NNCF.",
    ),
    _Record(
        "weights_dequantized",
        _dequantizes_weights,
        "goes to dequantizing the weights of {layers} on every run",
        "No kernel reads these weights as they are stored. Quantize the float model with quantize_static; or, for "
        "MatMul and Gemm, with quantize_dynamic.",
        time=_unpacking_time,
    ),
    _Record(
        "unsigned_weights",
        _has_unsigned_weights,
        "goes to {layers} whose unsigned weights miss the fast convolution kernel",
        "That kernel takes signed, symmetric weights. Use quantize_static(weight_type=QuantType.QInt8); check its "
        "accuracy with blame.",
    ),
    _Record(
        "accuracy_level",
        _is_n_bits_in_float,
        "goes to {layers} that MatMulNBits computes in float, for want of accuracy_level=4",
        "Use MatMulNBitsQuantizer(accuracy_level=4), which computes in int8. That rounds each layer's input, so check "
        "its accuracy with blame.",
    ),
    _Record(
        "conversions",
        _takes_time_to_convert,
        _CONVERTING,
        "Conversions stand where float and integer kernels meet. Quantize the layers between integer ones too "
        "(shorten nodes_to_exclude or ignored_scope), or leave a whole stretch of small layers in float.",
        least_share=0.1,
        applies=_has_inner_quantizers,
    ),
    _Record(
        "conversions",
        _takes_time_to_convert,
        _CONVERTING,
        "Dynamic quantization measures and converts each layer's input in each run. With quantize_static, integer "
        "kernels pass integers on; check its accuracy with blame.",
        least_share=0.1,
        applies=_measures_ranges,
    ),
)


class Reason(NamedTuple):
    reason: str
    time_us: int
    share: float
    kernels: list[str]
    layers: list[str]
    """The model's own names, for a toolkit."""
    evidence: str
    advice: str

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()


def _reason(record: _Record, kernels: Sequence[NodeDesc], total: int, served: dict[int, list[str]]) -> Reason | None:
    guilty = sorted(filter(record.picks, kernels), key=record.time, reverse=True)
    time = sum(map(record.time, guilty))
    if not guilty or time < record.least_share * total:
        return None
    if not record.applies(guilty):
        return None
    layers: dict[str, None] = {}
    for kernel in guilty:
        layers.update(dict.fromkeys(served[id(kernel)]))
    words = record.words.format(layers=counted(len(layers), "layer"), kernels=counted(len(guilty), "kernel"))
    evidence = f"{percent(time, total)} of the time {words}"
    kernel_names = [kernel.name for kernel in guilty]
    return Reason(record.reason, time, round(time / total, 3), kernel_names, list(layers), evidence, record.advice)


def reasons_of(graph: GraphDesc) -> list[Reason]:
    """The costliest comes first."""
    kernels = list(walk(graph))
    total = sum(map(time_of, kernels))
    if not total:
        return []
    reasons, served = [], layers_served(graph)
    for record in _RECORDS:
        if reason := _reason(record, kernels, total, served):
            reasons.append(reason)
    return sorted(reasons, key=lambda reason: reason.time_us, reverse=True)
