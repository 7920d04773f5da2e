"""A file's subgraphs as graphs. The numbers of fields are those of TFLite's ``schema.fbs``."""

from __future__ import annotations

import mmap
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from netron_export import ops
from netron_export.errors import ExportError
from netron_export.graph import notes
from netron_export.graph.desc import Constant, GraphDesc, NodeDesc
from netron_export.graph.dtypes import UNKNOWN, is_float, stored_bytes
from netron_export.graph.limits import check_depth, check_operations
from netron_export.graph.scheme import UNKNOWN_STATUS, Scheme, Status
from netron_export.graph.status_notes import set_status
from netron_export.ops import tflite
from netron_export.readers import bodies
from netron_export.readers.builder import Builder, Tensor, TensorType, functions_graph, note_names, worth_reading
from netron_export.readers.flatbuffer import Allowance, Table, damaged, item, part
from netron_export.readers.settings import note_settings
from netron_export.readers.tflite.schema import OPERATORS, custom_settings, options_of
from netron_export.readers.tflite.tensors import Buffers, computed_type, declared_tensors, has_bad_scale, scheme_of

_QUANTIZERS = "QUANTIZE", "DEQUANTIZE"
_READS_NO_NUMBERS = "ShapeOf", "Rank", "Assign", "ReadValue"
_LOOPS = "WHILE", "STABLEHLO_WHILE"
# For the operators whose operands are their bodies' inputs: the first of those.
_FIRST_ARGUMENT = {"IF": 1, "STABLEHLO_CASE": 1, "CALL": 0, "STABLEHLO_COMPOSITE": 0, **dict.fromkeys(_LOOPS, 0)}
_NAMES_SUBGRAPHS = re.compile(r"(?:(\w+)_)?subgraph(?:_index|_indices)?|(called)_computations")
# PyTorch's converter writes each module as its class and its field: `torch.nn.modules.conv.Conv2d_conv1`.
_CLASS_AND_FIELD = re.compile(r"(?:\w+\.)+([A-Z][A-Za-z0-9]*)(?:_(\w+))?")


class Source(NamedTuple):
    """Where a node is in the file."""

    subgraph: int
    operator: int | None
    """``None`` for an input, a constant, a state or a result."""
    tensors: tuple[int, ...]
    """The index of each output's tensor."""


class _Operator(NamedTuple):
    table: Table
    builtin: str
    custom: str
    inputs: list[int]
    """With -1 for an operand that is left out."""
    outputs: list[int]


def _module(name: str) -> str:
    """Return the dotted module in a tensor's name. That of fused operations has each of theirs, joined by ``;``."""
    *scopes, last = name.partition(";")[0].split("/")
    if _CLASS_AND_FIELD.fullmatch(last):
        scopes.append(last)
    for at, scope in enumerate(scopes):
        if match := _CLASS_AND_FIELD.fullmatch(scope):
            scopes[at] = match[2] or match[1]
    return ".".join(filter(None, scopes))


def _custom_options(operator: Table) -> memoryview:
    """Large ones lie behind the FlatBuffer."""
    return operator.blob(5) or part(operator.data, operator.number(9, "Q"), operator.number(10, "Q"))


class _Model:
    def __init__(self, content: mmap.mmap | bytes, path: Path | None) -> None:
        self.root = Table.root(memoryview(content), Allowance(content))
        self.buffers, self.subgraphs = Buffers(self.root, path), self.root.tables(2)
        self.codes = []
        for code in self.root.tables(1):
            number = max(code.number(0, "b"), code.number(3, "i"))  # old files have only the first
            self.codes.append((OPERATORS.get(number, f"OPERATOR_{number}"), code.text(1)))
        self.signatures: dict[int, Table] = {}
        for signature in self.root.tables(7):
            self.signatures.setdefault(signature.number(4), signature)
        # TFLite Micro may store a weight as indices into a table, and says so only here.
        self.is_compressed = any(entry.text(0) == "COMPRESSION_METADATA" for entry in self.root.tables(6))
        self.node_count = 0


class _Subgraph:
    """One use of a subgraph. ``handed_in`` has the schemes of the weights among its inputs, by position."""

    def __init__(self, model: _Model, index: int, depth: int, handed_in: dict[int, Scheme]) -> None:
        check_depth(depth)
        self.model, self.index, self.depth = model, index, depth
        self.table = item(model.subgraphs, index, "subgraph")
        self.tensors, self.builder = declared_tensors(self.table), Builder(self.table.text(4))
        self.inputs, self.outputs = self._indices(self.table, 1), self._indices(self.table, 2)
        self.operators = []
        for table in self.table.tables(3):
            builtin, custom = item(model.codes, table.number(0), "operator code")
            outputs = [index for index in self._indices(table, 2) if index >= 0]
            self.operators.append(_Operator(table, builtin, custom, self._indices(table, 1), outputs))
        self.states_ranks = any(tensor.has_rank for tensor in self.tensors)
        self.written = {index for operator in self.operators for index in operator.outputs}
        self.has_modules = any("/" in self.tensors[index].type.name for index in self.written)
        self.schemes = {index: handed_in[at] for at, index in enumerate(self.inputs) if at in handed_in}
        self.produced: dict[int, Tensor] = {}
        self.name_counts: Counter[str] = Counter()
        self.buffer_uses: Counter[int] = Counter()

    def _indices(self, table: Table, field: int) -> list[int]:
        indices = table.numbers(field)
        for index in indices:
            if index != -1:
                item(self.tensors, index, "tensor")
        return indices

    def _new_name(self, wanted: str) -> str:
        name = wanted
        while self.name_counts[name]:
            self.name_counts[wanted] += 1
            name = f"{wanted}#{self.name_counts[wanted]}"
        self.name_counts[name] = 1
        return name

    def _operator_names(self) -> dict[int, str]:
        """Layers choose before quantizers do, so that a repeated name stays theirs in a quantized twin."""
        rounded = {}
        for operator in self.operators:
            if operator.builtin == "QUANTIZE" and operator.inputs and operator.outputs:
                rounded[operator.inputs[0]] = self.tensors[operator.outputs[0]].type.name
        names = {}
        for at, operator in sorted(enumerate(self.operators), key=lambda entry: entry[1].builtin in _QUANTIZERS):
            given = [self.tensors[index].type.name or rounded.get(index, "") for index in operator.outputs]
            names[at] = self._new_name(next(filter(None, given), (operator.custom or operator.builtin).lower()))
        return names

    def _add_source(self, index: int, node_type: str, kind: TensorType) -> NodeDesc:
        name = self._new_name(kind.name or f"tensor_{index}")
        node = self.builder.add(name, node_type, [kind], source=Source(self.index, None, (index,)))
        self.produced[index] = node, node.outputs[0]
        return node

    def _add_constant(self, index: int) -> None:
        tensor, buffers = self.tensors[index], self.model.buffers
        node = self._add_source(index, ops.CONST, tensor.type)
        precision, shape, _ = tensor.type
        constant = node.outputs[0].constant = Constant(node.name, node.node_id, opaque=precision == UNKNOWN)
        if described := scheme_of(tensor, self.tensors):
            constant.scheme, constant.overhead = described
            constant.is_bad_scale = bool(tensor.bits) and has_bad_scale(tensor)
            self.schemes[index] = described[0]
        elif tensor.quantization:
            constant.opaque = True
        start, size = item(buffers.spans, tensor.buffer, "buffer") if tensor.buffer else (0, 0)
        needed = stored_bytes(precision, shape)
        if size:
            # Signatures share their weights. Within one, a converter also joins tensors that are equal by chance.
            self.buffer_uses[tensor.buffer] += 1
            constant.key = f"buffer {tensor.buffer} use {self.buffer_uses[tensor.buffer]} as {precision}{shape}"
            constant.is_shared = True
        if not size or tensor.is_sparse:
            return
        if size < needed:
            if not self.model.is_compressed:
                raise damaged(f"the tensor {index} has {size:,} of its {needed:,} bytes")
            constant.opaque = True
            self.schemes.pop(index, None)
            return
        buffers.hold(node, start, needed)
        if worth_reading(precision, shape) and not tensor.quantization:
            constant.value = tuple(map(int, buffers.numbers_of(node) or ()))

    def _tensor(self, index: int) -> Tensor:
        if index not in self.produced:
            tensor = item(self.tensors, index, "tensor")
            if tensor.is_variable:
                state = self._add_source(index, "ReadValue", tensor.type)
                state.attrs["variable_id"] = state.name
            elif index in self.written:
                raise damaged(f"the tensor {index} is read before it is computed")
            else:
                self._add_constant(index)
        return self.produced[index]

    def _spelling(self, operator: _Operator, attrs: dict[str, str]) -> tuple[str, str]:
        """Return the source's own type, and the shared one."""
        builtin, custom = operator.builtin, operator.custom
        if builtin == "CUSTOM":
            is_free = custom and ops.op_named(custom) is ops.UNKNOWN
            node_type = ops.DELEGATE if custom in tflite.COMPILED else custom if is_free else f"Custom{custom}"
            return f"{tflite.CUSTOM}.{custom}", node_type
        node_type = tflite.node_type(builtin)
        if builtin == "DEQUANTIZE" and operator.inputs and is_float(self.tensors[operator.inputs[0]].type.precision):
            node_type = "Convert"  # it widens halves too
        if attrs.get("kernel_type") == "BASIC":
            builtin = "BASIC_LSTM"
        return f"{tflite.BUILTIN}.{builtin}", node_type

    def _add_operator(self, at: int, operator: _Operator, name: str) -> None:
        operands = {position: self._tensor(index) for position, index in enumerate(operator.inputs) if index >= 0}
        attrs, is_custom = options_of(operator.table), operator.builtin == "CUSTOM"
        operation, node_type = self._spelling(operator, attrs)
        types = [computed_type(self.tensors[index], self.states_ranks or is_custom) for index in operator.outputs]
        source = Source(self.index, at, tuple(operator.outputs))
        node = self.builder.add(
            name, operation, types, operands=len(operator.inputs), node_type=node_type, attrs=attrs, source=source
        )
        for position, tensor in operands.items():
            self.builder.connect(tensor, node, position)
        for index, port in zip(operator.outputs, node.outputs, strict=True):
            self.produced[index] = node, port
        if operator.builtin == "DENSIFY" and operator.inputs and operator.inputs[0] in self.schemes:
            self.schemes.update(dict.fromkeys(operator.outputs, self.schemes[operator.inputs[0]]))
        if (module := _module(name)) or (self.has_modules and ops.op_of(node).weights):
            node.notes[notes.MODULE] = module
        if node_type == "FullyConnected":
            attrs["transpose_b"] = "true"  # its weight always has a row for each output
        elif node_type == "FakeQuantize" and "num_bits" in attrs:
            node.notes[notes.BITS] = attrs["num_bits"]
        elif node_type in ("ReadValue", "Assign") and 0 in operands:
            handle, _ = operands[0]
            attrs["variable_id"] = handle.attrs.get("shared_name", handle.name)
        elif node_type == ops.DELEGATE:
            node.notes[notes.BACKEND] = operator.custom
            attrs["bytes"] = str(len(_custom_options(operator.table)))
        elif is_custom and ops.op_of(node) is not ops.UNKNOWN:  # those of any other may hold weights
            attrs.update(custom_settings(_custom_options(operator.table)))
        self._add_bodies(node, operator)
        if status := self._stated_status(node, operator):
            set_status(node, status)

    def _stated_status(self, node: NodeDesc, operator: _Operator) -> Status | None:
        """Return what no quantizer in the graph shows. All other statuses are found as in any model."""
        op = ops.op_of(node)
        is_foreign = operator.builtin in ("CUSTOM", "DELEGATE") or operator.builtin.startswith("OPERATOR_")
        # A Flex operator is one of TensorFlow's, whose weights are its operands.
        if node.node_type == ops.DELEGATE or (is_foreign and op is ops.UNKNOWN and operator.custom[:4] != "Flex"):
            return UNKNOWN_STATUS
        if op.looks_up or op.only_moves or op.is_quantizer or node.bodies or node.node_type in _READS_NO_NUMBERS:
            return None
        weights, data = [], []
        for port in node.inputs:
            index = operator.inputs[int(port.port_id)]
            producer, _ = self.produced[index]
            is_stored = producer.node_type == ops.CONST or index in self.schemes
            if port.port_id in op.weights and is_stored:
                weights.append(index)
            elif port.port_id in op.weights and producer.node_type == "ReadValue" and node.node_type != "MatMul":
                return UNKNOWN_STATUS  # a model that can be trained keeps its weights in variables
            elif not is_stored and port.port_id not in op.bias:
                data.append(self.tensors[index])
        if not weights:
            bits = max((tensor.bits for tensor in data), default=0)
            return Status(None, bits) if bits else None
        # A kernel that gets integer weights and floats rounds those to 8 bits, by their range in each run.
        schemes = [self.schemes.get(index) for index in weights]
        if (scheme := schemes[0]) and not scheme.is_fp8 and any(is_float(tensor.type.precision) for tensor in data):
            is_uniform = all(other and other.bits == scheme.bits for other in schemes)
            return Status(scheme, 8, is_dynamic=True) if is_uniform else UNKNOWN_STATUS
        return None

    def _add_bodies(self, node: NodeDesc, operator: _Operator) -> None:
        first, is_loop = _FIRST_ARGUMENT.get(operator.builtin), operator.builtin in _LOOPS
        arguments = [] if first is None else operator.inputs[first:]
        handed_in = {at: self.schemes[index] for at, index in enumerate(arguments) if index in self.schemes}
        for key in list(node.attrs):
            if not (match := _NAMES_SUBGRAPHS.fullmatch(key)):
                continue
            indices = node.attrs.pop(key).split(",")
            for number, index in enumerate(indices):
                label = (match[1] or match[2] or "body") + (f"_{number}" if len(indices) > 1 else "")
                body = _Subgraph(self.model, int(index), self.depth + 1, handed_in)
                parameters, results = body.read()
                node.bodies[label] = body.builder.graph
                if first is None:
                    continue
                for at, parameter in enumerate(parameters, first):
                    bodies.bind_input(parameter, at)
                for at, result in enumerate(results):
                    if label != "cond":
                        bodies.bind_output(result, at)
                    if is_loop and label == "body" and at < len(parameters):
                        bodies.bind_back_edge(result, parameters[at])

    def _name_by_signature(self, ends: list[NodeDesc], indices: list[int], field: int) -> None:
        """A program may call an input or an output by its tensor's name, or by the signature's."""
        signature = None if self.depth else self.model.signatures.get(self.index)
        if signature is None:
            return
        aliases = {entry.number(1): entry.text(0) for entry in signature.tables(field)}
        for end, index in zip(ends, indices, strict=True):
            if index in aliases:
                end.attrs["signature"] = signature.text(2)
                note_names(end, {aliases[index], self.tensors[index].type.name})

    def read(self) -> tuple[list[NodeDesc], list[NodeDesc]]:
        """Fill the builder, and return the inputs and the results."""
        self.model.node_count += len(self.operators) + len(self.inputs) + len(self.outputs) + 1
        check_operations(self.model.node_count)
        parameters, results = [], []
        for index in self.inputs:
            kind = computed_type(item(self.tensors, index, "tensor"), self.states_ranks)
            parameters.append(self._add_source(index, ops.INPUT, kind))
        names = self._operator_names()
        for at, operator in enumerate(self.operators):
            self._add_operator(at, operator, names[at])
        for at, index in enumerate(self.outputs):
            tensor = self._tensor(index)
            name = self.tensors[index].type.name or f"output_{at}"
            results.append(self.builder.add_result(name, tensor, Source(self.index, None, ())))
        self._name_by_signature(parameters, self.inputs, 0)
        self._name_by_signature(results, self.outputs, 1)
        return parameters, results


def _read(content: mmap.mmap | bytes, path: Path | None, name: str, subgraph: int | None) -> GraphDesc:
    model = _Model(content, path)

    def numbers_of(constant: NodeDesc) -> Sequence[float] | None:
        held = constant.outputs[0].constant
        return None if held and (held.scheme or held.opaque) else model.buffers.numbers_of(constant)

    functions: dict[str, GraphDesc] = {}
    for index in sorted({0, *model.signatures}) if subgraph is None else [subgraph]:
        reader = _Subgraph(model, index, 0, {})
        reader.read()
        note_settings(reader.builder.graph, numbers_of)
        key = model.signatures[index].text(2) if index in model.signatures else ""
        functions[key if key and key not in functions else f"{key or 'subgraph'}#{index}"] = reader.builder.graph
    graph = functions_graph(functions)
    graph.name, graph.store = name, model.buffers
    return graph


def _check_identifier(head: bytes) -> None:
    if head[4:8] != b"TFL3":
        raise ExportError("this is no TFLite model, since it does not start as one. Download or write it again.")


def read(data: bytes, name: str = "model", subgraph: int | None = None) -> GraphDesc:
    """Return a model's graph, unfolded. Without ``subgraph``, several signatures are one box each."""
    _check_identifier(data[:8])
    return _read(data, None, name, subgraph)


def read_file(path: Path) -> GraphDesc:
    """The file is mapped, so that its weights stay on the disk."""
    with path.open("rb") as file:
        _check_identifier(file.read(8))
        return _read(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), path, path.stem, None)
