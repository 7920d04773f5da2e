"""A TFLite model as objects that point to one another, so that parts of several can be written as one file."""

from __future__ import annotations

import io
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from netron_export.errors import require
from netron_export.samples.inputs import Array, np

PURPOSE, PACKAGE = "running a TFLite model", "ai-edge-litert"
schema = require("ai_edge_litert.schema_py_generated", PURPOSE, PACKAGE)
flatbuffer_utils = require("ai_edge_litert.tools.flatbuffer_utils", PURPOSE, PACKAGE)

TYPE_NAMES = {number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()}
_KINDS = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
_PACKED_BITS = {"int2": 2, "int4": 4, "uint4": 4}
_OPTIONS = "builtinOptions", "builtinOptions2"
_LARGEST_OLD_CODE = 127
# They count tensors or operators, and so are wrong for any other graph.
_OF_ONE_GRAPH = b"OfflineMemoryAllocation", b"model_control_dependencies", b"debug_metadata"


@dataclass(eq=False)
class Tensor:
    table: Any
    """The schema's ``TensorT``. Its indices are not used."""
    data: Array | None = None
    """The bytes of a constant."""
    blocks: dict[str, Tensor] = field(default_factory=dict)
    """The ``scales`` and ``zeroPoints`` of a weight that is quantized in blocks."""

    @property
    def name(self) -> str:
        return str((self.table.name or b"").decode(errors="replace"))

    @property
    def type(self) -> str:
        return str(TYPE_NAMES[self.table.type])

    @property
    def shape(self) -> list[int]:
        return list(self.table.shape or ())

    @property
    def has_scale(self) -> bool:
        scale = getattr(self.table.quantization, "scale", None)
        return "int" in self.type and bool(self.blocks or (scale is not None and len(scale) and np.any(scale)))

    @property
    def is_quantized(self) -> bool:
        """Whether it stands for floats. Wider integers have a scale only as biases."""
        return self.has_scale and self.type not in ("int32", "int64")

    def like(self, name: str, type_name: str = "") -> Tensor:
        """Return a new activation of this shape; with a type, it has no scale."""
        table = copy(self.table)
        table.name, table.sparsity, table.isVariable = name.encode(), None, False
        if type_name:
            table.type, table.quantization = getattr(schema.TensorType, type_name.upper()), None
        return Tensor(table)

    def _scale_and_zero(self) -> tuple[Array, Array]:
        """Return both so that they broadcast against the tensor."""
        quantization = self.table.quantization
        if self.blocks:
            size, rows = quantization.details.blockSize, self.shape[:-1]
            spread = {key: np.repeat(one.values().reshape(*rows, -1), size, -1) for key, one in self.blocks.items()}
            return spread["scales"].astype(np.float32), spread.get("zeroPoints", np.zeros((), np.int64))
        scale = np.asarray(quantization.scale, np.float32)
        zero = np.asarray(quantization.zeroPoint if quantization.zeroPoint is not None else (), np.int64)
        # Old converters give a bias the axis of its weight.
        after = [1] * max(len(self.shape) - 1 - quantization.quantizedDimension, 0)
        scale, zero = (
            one.reshape(-1, *after) if one.size > 1 else one.sum(dtype=one.dtype) for one in (scale, zero)
        )  # fmt: skip
        return scale, zero

    def is_quantized_like(self, other: Tensor) -> bool:
        if self.type != other.type or not (self.is_quantized and other.is_quantized):
            return False
        return all(map(np.array_equal, self._scale_and_zero(), other._scale_and_zero()))

    def dequantize(self, integers: Array) -> Array:
        scale, zero = self._scale_and_zero()
        return np.asarray((integers.astype(np.int64) - zero).astype(np.float32) * scale)

    def quantize(self, values: Array) -> Array:
        (scale, zero), bounds = self._scale_and_zero(), np.iinfo(self.type)
        return np.asarray(np.clip(np.round(values / scale) + zero, bounds.min, bounds.max)).astype(self.type)

    def values(self) -> Array:
        """Return the numbers that a dense constant stands for."""
        assert self.data is not None
        if bits := _PACKED_BITS.get(self.type):
            at_the_top = (self.data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.int8).view(np.uint8)).ravel()
            stored = at_the_top.view(np.uint8 if self.type[0] == "u" else np.int8) >> (8 - bits)
        else:
            stored = np.frombuffer(self.data, self.type)
        stored = stored[: int(np.prod(self.shape))].reshape(self.shape)
        return self.dequantize(stored) if self.has_scale else stored


def constant(name: str, values: Array) -> Tensor:
    table = schema.TensorT()
    table.name, table.shape = name.encode(), list(values.shape)
    table.type = getattr(schema.TensorType, values.dtype.name.upper())
    return Tensor(table, np.frombuffer(values.tobytes(), np.uint8))


@dataclass(eq=False)
class Operator:
    code: Any
    table: Any
    """The schema's ``OperatorCodeT`` and ``OperatorT``."""
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    intermediates: list[Tensor] = field(default_factory=list)
    bodies: dict[tuple[str, str], Graph] = field(default_factory=dict)
    """By the options and their field that hold the subgraph's index."""

    @property
    def kind(self) -> str:
        return str(_KINDS.get(max(self.code.builtinCode, self.code.deprecatedBuiltinCode), ""))

    @property
    def operands(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor]


def operator(kind: str, inputs: Sequence[Tensor], output: Tensor) -> Operator:
    """Return a builtin operator with its default options."""
    code = schema.OperatorCodeT()
    code.builtinCode = getattr(schema.BuiltinOperator, kind)
    code.deprecatedBuiltinCode = min(code.builtinCode, _LARGEST_OLD_CODE)
    return Operator(code, schema.OperatorT(), list(inputs), [output])


@dataclass(eq=False)
class Graph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    name: bytes | None = None

    @property
    def tensors(self) -> list[Tensor]:
        """In the order in which they are written."""
        found = list(self.inputs)
        for one in self.operators:
            found += [*one.operands, *one.outputs, *one.intermediates]
        found += self.outputs
        return list(dict.fromkeys([*found, *[part for tensor in found for part in tensor.blocks.values()]]))


def needed(operators: Sequence[Operator], outputs: Iterable[Tensor], kept: Iterable[Operator] = ()) -> list[Operator]:
    """Return the operators that these outputs and operators need, each after its producers and else in their order."""
    producers = {tensor: one for one in operators for tensor in one.outputs}

    def before(one: Operator) -> list[Operator]:
        return [producers[tensor] for tensor in one.operands if tensor in producers]

    wanted, queue = set(), [*kept, *[producers[tensor] for tensor in outputs if tensor in producers]]
    while queue:
        if (last := queue.pop()) not in wanted:
            wanted.add(last)
            queue += before(last)
    ordered: dict[Operator, None] = {}
    entered, stack = set(), [one for one in reversed(operators) if one in wanted]
    while stack:
        if stack[-1] in entered:
            ordered[stack.pop()] = None
        else:
            entered.add(stack[-1])
            stack += [one for one in before(stack[-1]) if one not in entered]
    return list(ordered)


class File(NamedTuple):
    data: bytes
    table: Any
    """The schema's ``ModelT``."""
    graph: Graph

    @property
    def signature(self) -> Any:
        """That of the main graph, or None."""
        return next((one for one in self.table.signatureDefs or () if not one.subgraphIndex), None)

    @property
    def metadata(self) -> dict[bytes, bytes]:
        buffers = {one.name: self.table.buffers[one.buffer].data for one in self.table.metadata or ()}
        return {name: b"" if data is None else bytes(data) for name, data in buffers.items()}


def parse(data: bytes) -> File:
    model = flatbuffer_utils.read_model_from_bytearray(data)
    buffers = [None if one.data is None else np.frombuffer(one.data, np.uint8) for one in model.buffers]
    graphs = [Graph([], [], [], subgraph.name) for subgraph in model.subgraphs]
    for graph, subgraph in zip(graphs, model.subgraphs, strict=True):
        tensors = [Tensor(table, buffers[table.buffer]) for table in subgraph.tensors or ()]
        for tensor in tensors:
            if tensor.data is not None and not tensor.data.size:
                tensor.data = None
            details = getattr(tensor.table.quantization, "details", None)
            if isinstance(details, schema.BlockwiseQuantizationT):
                places = {"scales": details.scales, "zeroPoints": details.zeroPoints}
                tensor.blocks = {key: tensors[at] for key, at in places.items() if at > 0}
        graph.inputs, graph.outputs = (
            [tensors[at] for at in ends or ()] for ends in (subgraph.inputs, subgraph.outputs)
        )
        for table in subgraph.operators or ():
            inputs = [tensors[at] if at >= 0 else None for at in table.inputs or ()]
            outputs, inner = ([tensors[at] for at in some or ()] for some in (table.outputs, table.intermediates))
            graph.operators.append(Operator(model.operatorCodes[table.opcodeIndex], table, inputs, outputs, inner))
            for options in _OPTIONS:
                for key, at in getattr(getattr(table, options), "__dict__", {}).items():
                    if key.endswith("SubgraphIndex"):
                        graph.operators[-1].bodies[options, key] = graphs[at]
    return File(data, model, graphs[0])


class _Writer:
    def __init__(self, main: Graph) -> None:
        self.model = schema.ModelT()
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.buffers: dict[int, int] = {}
        self.codes: dict[tuple[object, ...], int] = {}
        self.graphs = [main]
        for graph in self.graphs:  # it grows by the bodies
            self.model.subgraphs.append(self._subgraph(graph))

    def buffer(self, data: Array | None) -> int:
        if data is not None and id(data) not in self.buffers:
            self.buffers[id(data)] = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = data
        return self.buffers.get(id(data), 0)

    def _operator(self, one: Operator, places: dict[Tensor, int]) -> Any:
        table, code = copy(one.table), tuple(vars(one.code).values())
        if code not in self.codes:
            self.codes[code] = len(self.codes)
            self.model.operatorCodes.append(one.code)
        table.opcodeIndex, table.debugMetadataIndex = self.codes[code], -1
        table.inputs = [places[tensor] if tensor else -1 for tensor in one.inputs]
        table.outputs = [places[tensor] for tensor in one.outputs]
        table.intermediates = [places[tensor] for tensor in one.intermediates] or None
        for (options, key), body in one.bodies.items():
            if body not in self.graphs:
                self.graphs.append(body)
            setattr(table, options, copy(getattr(table, options)))
            setattr(getattr(table, options), key, self.graphs.index(body))
        return table

    def _subgraph(self, graph: Graph) -> Any:
        subgraph, places = schema.SubGraphT(), {tensor: at for at, tensor in enumerate(graph.tensors)}
        subgraph.name, subgraph.tensors = graph.name, []
        uses = Counter(tensor.table.name for tensor in graph.outputs)
        for tensor in places:
            table = copy(tensor.table)
            table.buffer = self.buffer(tensor.data)
            if tensor.blocks:
                table.quantization = copy(table.quantization)
                table.quantization.details = copy(table.quantization.details)
                vars(table.quantization.details).update({key: places[one] for key, one in tensor.blocks.items()})
            if table.name and tensor not in graph.outputs:
                uses[table.name] += 1
                table.name += b"#%d" % uses[table.name] if uses[table.name] > 1 else b""
            subgraph.tensors.append(table)
        subgraph.inputs, subgraph.outputs = ([places[one] for one in ends] for ends in (graph.inputs, graph.outputs))
        subgraph.operators = [self._operator(one, places) for one in graph.operators]
        return subgraph


def serialize(graph: Graph, like: File | None = None) -> bytes:
    """Return a graph's file. With ``like``, it has that file's signature, metadata and packed files, such as labels."""
    writer = _Writer(graph)
    model, main = writer.model, writer.model.subgraphs[0]
    if like is None:
        return bytes(flatbuffer_utils.convert_object_to_bytearray(model))

    model.description, model.metadata = like.table.description, []
    for name, content in like.metadata.items():
        if name not in _OF_ONE_GRAPH:
            model.metadata.append(schema.MetadataT())
            model.metadata[-1].name, model.metadata[-1].buffer = name, writer.buffer(np.frombuffer(content, np.uint8))
    if like.signature:
        model.signatureDefs = [copy(like.signature)]
        for side in "inputs", "outputs":
            places = dict(zip(getattr(like.table.subgraphs[0], side), getattr(main, side), strict=True))
            entries = [copy(entry) for entry in getattr(like.signature, side) or ()]
            for entry in entries:
                entry.tensorIndex = places[entry.tensorIndex]
            setattr(model.signatureDefs[0], side, entries)
    stream = io.BytesIO(flatbuffer_utils.convert_object_to_bytearray(model))
    if zipfile.is_zipfile(io.BytesIO(like.data)):
        with zipfile.ZipFile(io.BytesIO(like.data)) as old, zipfile.ZipFile(stream, "a") as new:
            for packed in old.namelist():
                new.writestr(old.getinfo(packed), old.read(packed))
    return stream.getvalue()
