"""An ONNX model as ONNX Runtime's quantizers see it: nodes and tensors by their names."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

from netron_export.backends.base import Backend, Model
from netron_export.errors import require

if TYPE_CHECKING:
    from netron_export.backends.onnx.backend import OnnxBackend

Proto = Any
F32, F16 = 1, 10  # TensorProto's numbers
PRODUCTS = "MatMul", "Gemm"
CONVOLUTIONS = "Conv", "ConvTranspose"


def is_onnx(backend: Backend) -> bool:
    return backend.runtime == "ONNX Runtime"


def name_of(node: Proto) -> str:
    """Return a node's name, or the one that the reader and the printed code give a nameless one."""
    return str(node.name or node.output[0])


def attribute_of(node: Proto, name: str, default: int = 0) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


def _graphs(graph: Proto) -> Iterator[Proto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


class Protos:
    """An index of a model, with the bodies of its If and Loop nodes."""

    def __init__(self, model: Model) -> None:
        self.model = model
        graphs = list(_graphs(model.graph))
        self.outer_nodes = [node for node in model.graph.node if node.output]
        self.inner_nodes = [node for graph in graphs[1:] for node in graph.node if node.output]
        self.nodes = self.outer_nodes + self.inner_nodes
        self.initializers = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self.stored = dict(self.initializers)
        """With the values of Constant nodes."""
        self.producers: dict[str, Proto] = {}
        self.readers: dict[str, list[Proto]] = {}
        for node in self.nodes:
            self.producers.update(dict.fromkeys(node.output, node))
            for name in node.input:
                self.readers.setdefault(name, []).append(node)
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                self.stored[node.output[0]] = node.attribute[0].t
        self.types = {name: tensor.data_type for name, tensor in self.stored.items()}
        for graph in graphs:
            for value in (*graph.value_info, *graph.input, *graph.output):
                self.types.setdefault(value.name, value.type.tensor_type.elem_type)

    @classmethod
    def as_quantized(cls, reference: Backend) -> Protos:
        """Return the index of a float model after the pre-processing that its candidate had."""
        return cls(cast("OnnxBackend", reference).spelling.model)

    @property
    def opset(self) -> int:
        return int(max((one.version for one in self.model.opset_import if one.domain in ("", "ai.onnx")), default=0))

    @property
    def is_pre_processed(self) -> bool:
        return any(entry.key == "onnx.quant.pre_process" for entry in self.model.metadata_props)

    def values(self, node: Proto, at: int) -> Any:
        """Return the array that is stored for an input of a node, or None."""
        tensor = self.stored.get(node.input[at]) if at < len(node.input) else None
        return None if tensor is None else require("onnx", "reading an ONNX model").numpy_helper.to_array(tensor)

    def producer(self, tensor: str, op_type: str) -> Proto | None:
        node = self.producers.get(tensor)
        return node if node is not None and node.op_type == op_type else None

    def float_weight(self, node: Proto) -> Proto | None:
        """Return the initializer that a node multiplies by or looks up in, if that is in float."""
        at = {"Gather": 0, "EmbedLayerNormalization": 2}.get(node.op_type, 1)
        tensor = self.initializers.get(node.input[at]) if at < len(node.input) else None
        return tensor if tensor is not None and tensor.data_type in (F32, F16) else None

    def parameters(self) -> Counter[str]:
        """Return how many weights the layers of each type have, without vectors such as biases."""
        counts: Counter[str] = Counter()
        for node in self.nodes:
            if (weight := self.float_weight(node)) is not None and len(weight.dims) > 1:
                counts[node.op_type] += math.prod(weight.dims)
        return counts
