"""ONNX Runtime's kernels: the graph that it optimized, with what its profile says of each node."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import TYPE_CHECKING, Any

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, walk
from netron_export.graph.dtypes import is_float, onnx_element_type
from netron_export.ops.record import Role
from netron_export.readers.onnx.model import read
from netron_export.readers.onnx.weightless import onnx

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, NodeProto

Event = Mapping[str, Any]

_SUFFIX = "_kernel_time"
_WITH_BODIES = "If", "Loop", "Scan", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"
_ADDED_TO_NAMES = re.compile(r"(_nchwc|_bn_nchwc|_mul_nchwc)?(_token_[0-9]+)?$")
_LAYOUT_CHANGES = "Transpose", "ReorderInput", "ReorderOutput"
_LAYER_WORDS = "Conv", "MatMul", "Gemm"
_LONGEST_FUSION = 6
_INT8_ACCURACY = "4"


def nodes_of(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_of(attribute.g)


def _is_kernel(event: Event) -> bool:
    return bool(event.get("cat") == "Node" and event["name"].endswith(_SUFFIX))


def _times_by_run(events: Sequence[Event]) -> list[Counter[str]]:
    """An event is written when it ends, so those of a body stand just before their owner's, which includes them."""
    runs = []
    times: Counter[str] = Counter()
    finished: list[Event] = []
    for event in events:
        if event["name"] == "model_run":
            runs.append(times)
            times, finished = Counter(), []
        elif _is_kernel(event):
            own = event["dur"]
            while event["args"]["op_name"] in _WITH_BODIES and finished and finished[-1]["ts"] >= event["ts"]:
                own -= finished.pop()["dur"]
            times[event["name"].removesuffix(_SUFFIX)] += max(own, 0)
            finished.append(event)
    return runs


def _tensors(event: Event, side: str) -> list[tuple[int, list[int]]]:
    """Return the number of each tensor's element type, and its shape."""
    tensors = []
    for entry in event["args"].get(f"{side}_type_shape", ()):
        for name, shape in entry.items():
            tensors.append((getattr(onnx.TensorProto, name.upper(), 0), shape))
    return tensors


def _has_static_inputs(model: ModelProto) -> bool:
    for value in model.graph.input:
        tensor = value.type.tensor_type
        if not tensor.HasField("shape") or not all(dim.HasField("dim_value") for dim in tensor.shape.dim):
            return False
    return True


def _state_types(model: ModelProto, by_name: Mapping[str, Event]) -> None:
    """ONNX cannot infer what the runtime's own operators give. A shape that follows the sample is not the model's."""
    graph, has_shapes = model.graph, _has_static_inputs(model)
    typed = {value.name for value in (*graph.value_info, *graph.output)}
    for node in graph.node:
        outputs = [name for name in node.output if name]
        tensors = _tensors(by_name[node.name], "output") if node.name in by_name else []
        if len(tensors) != len(outputs):
            continue
        for name, (number, shape) in zip(outputs, tensors, strict=True):
            if number and name not in typed:
                graph.value_info.append(onnx.helper.make_tensor_value_info(name, number, shape if has_shapes else None))


def _precision(node: NodeDesc, event: Event) -> str:
    op = ops.op_of(node)
    inputs = [onnx_element_type(number) for number, _ in _tensors(event, "input")]
    outputs = [onnx_element_type(number) for number, _ in _tensors(event, "output")]
    if op.quantizes_input:
        return "u8"
    if node.attrs.get("accuracy_level") == _INT8_ACCURACY:
        return "i8"
    if op.looks_up or op.role is Role.DEQUANTIZE:
        candidates = outputs
    elif op.takes_integers or op.gives_integers:
        candidates = [name for name in inputs if not is_float(name)]
    else:
        candidates = [*filter(is_float, inputs), *inputs, *outputs]
    return candidates[0] if candidates else ""


class _Origins:
    """Finds the model's own node behind a kernel, which keeps that node's name, or the name of a tensor of it."""

    def __init__(self, model: ModelProto) -> None:
        self.by_name = {node.name: node for node in nodes_of(model.graph)}
        self.by_output = {name: node for node in self.by_name.values() for name in node.output if name}

    def _layer_before(self, last: NodeProto, kernel: NodeProto) -> NodeProto:
        """A fused kernel gives the tensor of its last step, such as the activation after a convolution."""
        if not any(word in kernel.op_type for word in _LAYER_WORDS):
            return last
        candidates = [last]
        for _ in range(_LONGEST_FUSION):
            for node in candidates:
                if any(word in node.op_type for word in _LAYER_WORDS):
                    return node
            inputs = [name for node in candidates for name in node.input[:2]]
            candidates = [self.by_output[name] for name in inputs if name in self.by_output]
        return last

    def of(self, kernel: NodeProto) -> NodeProto | None:
        stem = _ADDED_TO_NAMES.sub("", kernel.name, count=1)
        if "_nchwc" in kernel.name and stem in self.by_output:
            return self._layer_before(self.by_output[stem], kernel)
        for name in kernel.name, stem, stem.removesuffix("/duplicated"):
            if name in self.by_name:
                return self.by_name[name]
        if kernel.op_type in _LAYOUT_CHANGES:
            return None
        # A fusion appends its own name: `fc/MatMul/MatMulAddFusion`.
        prefix = stem.rstrip("/")
        while prefix := prefix.rpartition("/")[0]:
            if prefix in self.by_name:
                return self._layer_before(self.by_name[prefix], kernel)
        for name in kernel.output:
            if name in self.by_output:
                return self._layer_before(self.by_output[name], kernel)
        return None


def read_kernels(optimized: ModelProto, source: ModelProto, events: Sequence[Event], warm_ups: int) -> GraphDesc:
    by_name = {event["name"].removesuffix(_SUFFIX): event for event in events if _is_kernel(event)}
    runs, origins = _times_by_run(events)[warm_ups:], _Origins(source)
    _state_types(optimized, by_name)
    graph = read(optimized)
    for node in walk(graph):
        if node.source is None or node.node_type == ops.CONST:
            continue
        node.notes[notes.KERNEL] = node.source.op_type
        if (origin := origins.of(node.source)) is not None:
            node.notes[notes.FUSED] = origin.name
        # Kernels of different bodies may share a name, and their time is to count once.
        if runs and (event := by_name.pop(node.name, None)):
            node.notes[notes.TIME] = str(round(median(times[node.name] for times in runs)))
            if precision := _precision(node, event):
                node.notes[notes.PRECISION] = precision
    return graph
