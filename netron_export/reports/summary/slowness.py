"""Why a model is slow, as far as its kernels show it. Each reason is one record."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.graph.dtypes import is_float
from netron_export.graph.numbers import whole_number
from netron_export.support.text import counted, percent

_AT_THE_ENDS = 2
_CONVERTING = "goes to quantizing, dequantizing and reordering, in {kernels}"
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


def conversion_time(kernel: NodeDesc) -> int:
    """Return what a kernel spends on quantizing, dequantizing and reordering. The model's own Transpose is work."""
    is_added_transpose = kernel.node_type == "Transpose" and notes.FUSED not in kernel.notes
    if _quantizes(kernel) or kernel.node_type in _CONVERTERS or is_added_transpose:
        return time_of(kernel)
    return whole_number(kernel.notes.get(notes.UNPACKING_TIME))


def _converts(kernel: NodeDesc) -> bool:
    return conversion_time(kernel) > 0


def _ran_in_float(kernel: NodeDesc) -> bool:
    """Of an OpenVINO model that the user compiled, only the kernel's own status says that it was quantized."""
    status = kernel.status if notes.EXEC_ORDER in kernel.notes else None
    is_quantized = status is not None and status.weight_bits > 0 and status.activation_bits > 0
    return notes.IN_FLOAT in kernel.notes or (is_quantized and is_float(kernel.notes.get(notes.PRECISION, "")))


def _is_conv_integer(kernel: NodeDesc) -> bool:
    return kernel.notes.get(notes.KERNEL) == "ConvInteger"


def _measures_ranges(kernels: Sequence[NodeDesc]) -> bool:
    return any(kernel.notes.get(notes.KERNEL) == "DynamicQuantizeLinear" for kernel in kernels)


def _has_inner_quantizers(kernels: Sequence[NodeDesc]) -> bool:
    """One at the input and one at the output are what any quantized model pays."""
    quantizers = [kernel for kernel in kernels if _quantizes(kernel) or notes.UNPACKING_TIME in kernel.notes]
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
        "conversions",
        _converts,
        _CONVERTING,
        "Conversions stand where float and integer kernels meet. Quantize the layers between integer ones too "
        "(shorten nodes_to_exclude or ignored_scope), or leave a whole stretch of small layers in float.",
        time=conversion_time,
        least_share=0.1,
        applies=_has_inner_quantizers,
    ),
    _Record(
        "conversions",
        _converts,
        _CONVERTING,
        "Dynamic quantization measures and converts each layer's input in each run. With quantize_static, integer "
        "kernels pass integers on; check its accuracy with blame.",
        time=conversion_time,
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


def _reason(record: _Record, kernels: Sequence[NodeDesc], total: int) -> Reason | None:
    guilty = sorted(filter(record.picks, kernels), key=record.time, reverse=True)
    time = sum(map(record.time, guilty))
    if not guilty or time < record.least_share * total:
        return None
    if not record.applies(guilty):
        return None
    layers: dict[str, None] = {}
    for kernel in guilty:
        names = kernel.notes[notes.IN_FLOAT].split(",") if notes.IN_FLOAT in kernel.notes else _origins(kernel)[:1]
        layers.update(dict.fromkeys(names))
    words = record.words.format(layers=counted(len(layers), "layer"), kernels=counted(len(guilty), "kernel"))
    evidence = f"{percent(time, total)} of the time {words}"
    kernel_names = [kernel.name for kernel in guilty]
    return Reason(record.reason, time, round(time / total, 3), kernel_names, list(layers), evidence, record.advice)


def reasons_of(kernels: Sequence[NodeDesc]) -> list[Reason]:
    """The costliest comes first."""
    total = sum(map(time_of, kernels))
    if not total:
        return []
    reasons = []
    for record in _RECORDS:
        if reason := _reason(record, kernels, total):
            reasons.append(reason)
    return sorted(reasons, key=lambda reason: reason.time_us, reverse=True)
