"""The graph inside an XNNPACK delegate."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from netron_export import ops
from netron_export.graph import notes, store
from netron_export.graph.desc import GraphDesc, NodeDesc, PortDesc
from netron_export.graph.dtypes import elements, width
from netron_export.graph.scheme import UNKNOWN_STATUS, Status
from netron_export.graph.settings import setting_text
from netron_export.graph.status_notes import set_status
from netron_export.readers import bodies
from netron_export.readers.builder import Builder, Tensor
from netron_export.readers.executorch.program import Program
from netron_export.readers.executorch.values import may_be_shared
from netron_export.readers.executorch.xnnpack_nodes import KINDS, NodeKind
from netron_export.readers.executorch.xnnpack_values import Value, constant_of, read_values
from netron_export.readers.flatbuffer import Allowance, Table, damaged, part, unpacked

BACKEND = "XnnpackBackend"

_NO_VALUE = 0xFFFFFFFF
_MOST_OPERANDS = 5


class _Call(NamedTuple):
    inputs: dict[str, int]
    """The ids of values, by their roles."""
    outputs: list[int]
    attrs: dict[str, str]


def open_graph(blob: memoryview, allowance: Allowance) -> Table | None:
    """Return ``None`` for a format that we do not know."""
    if bytes(blob[4:8]) == b"XH00":
        blob = part(blob, *unpacked("II", blob, 10))
    return Table.root(blob, allowance) if bytes(blob[4:8]) in (b"XN00", b"XN01") else None


def _call_of(kind: NodeKind, table: Table) -> _Call:
    call = _Call({}, [], {})
    for field, word in enumerate(kind.fields.split()):
        if word == ">":
            call.outputs.append(table.number(field))
        elif word.startswith("<"):
            if (value_id := table.number(field)) != _NO_VALUE:
                call.inputs[word[1:]] = value_id
        elif word.endswith("[]"):
            call.attrs[word[:-2]] = ",".join(map(str, table.numbers(field, "I")))
        elif word.endswith("."):
            call.attrs[word[:-1]] = f"{table.real(field):g}"
        elif word in call.attrs:
            call.attrs[word] += f",{table.number(field)}"
        elif word != "-":
            call.attrs[word] = str(table.number(field))
    return call


def _conversion(before: Value, after: Value) -> str:
    """One kind of node quantizes, dequantizes and casts."""
    if after.is_dynamic:
        return "DynamicQuantize"
    if after.bits:
        return ops.QUANTIZE
    return ops.DEQUANTIZE if before.bits else "Convert"


class _Reader:
    def __init__(
        self,
        graph: Table,
        new_name: Callable[[str], str],
        weight_keys: dict[str, str],
        name: str,
        program: Program,
        blob: memoryview,
    ) -> None:
        self.program, self.blob = program, blob
        self.new_name, self.weight_keys, self.name = new_name, weight_keys, name
        self.graph, self.builder = graph, Builder()
        self.values: dict[int, Value] = {}
        self.buffers: list[Table] = []
        self.produced: dict[int, Tensor] = {}
        self.last_unknown: NodeDesc | None = None

    def _value(self, value_id: int) -> Value:
        if value_id not in self.values:
            raise damaged(f"a delegate has no value {value_id}")
        return self.values[value_id]

    def _weight_key(self, value_id: int) -> str:
        """Delegates share a weight by a hash of its numbers, which must stay out of the graph."""
        own, value = f"{self.name}/{value_id}", self.values[value_id]
        if not may_be_shared(value.sizes) or value.buffer >= len(self.buffers):
            return own
        digest = self.buffers[value.buffer].text(2)
        return self.weight_keys.setdefault(f"{digest} {value.type}", own) if digest else own

    def _tensor(self, value_id: int) -> Tensor:
        """A value that nothing has given comes from a node whose fields we could not read."""
        if value_id not in self.produced:
            kind, node = self._value(value_id).type, self.last_unknown
            if node is None:
                raise damaged(f"nothing in a delegate gives its value {value_id}")
            node.outputs.append(PortDesc(str(len(node.inputs) + len(node.outputs)), kind.precision, kind.shape))
            self.produced[value_id] = node, node.outputs[-1]
        return self.produced[value_id]

    def _add(self, operation: str, node_type: str, call: _Call) -> NodeDesc:
        name = self.new_name(operation)
        types = [self._value(value_id).type for value_id in call.outputs]
        node = self.builder.add(
            name, f"xnnpack.{operation}", types, operands=len(call.inputs), node_type=node_type, attrs=call.attrs
        )
        node.notes.update({notes.PARTITION: self.name, notes.BACKEND: BACKEND})
        takes_floats = any(self._value(value_id).is_quantized_by_layer for value_id in call.inputs.values())
        for at, (role, value_id) in enumerate(call.inputs.items()):
            value = self._value(value_id)
            if value.buffer:
                constant = constant_of(value, f"{name}.{role}", self._weight_key(value_id))
                constant.input_bits = 8 if takes_floats else 0
                node.inputs.append(PortDesc(str(at), value.type.precision, value.sizes, constant=constant))
                self._note_scalar(node, str(at), value)
            else:
                self.builder.connect(self._tensor(value_id), node, at)
        for value_id, port in zip(call.outputs, node.outputs, strict=True):
            self.produced[value_id] = node, port
        return node

    def _note_scalar(self, node: NodeDesc, port_id: str, value: Value) -> None:
        """Lowering makes a constant of the plain number in ``x * 0.125``."""
        key, precision = ops.op_of(node).settings.get(port_id), value.type.precision
        if not key or elements(value.sizes) != 1 or value.quantization or value.buffer >= len(self.buffers):
            return
        buffer, view = self.buffers[value.buffer], None
        if buffer.text(2):
            view = self.program.constant(buffer.text(2))
        elif bytes(self.blob[4:8]) == b"XH00":
            view = self.blob[unpacked("I", self.blob, 18)[0] + buffer.number(0, "Q") :]
        if view and (numbers := store.unpacked(bytes(part(view, 0, width(precision) // 8)), precision)):
            node.notes[key] = setting_text(numbers, precision, is_scalar=True, may_be_learned=True)

    def _state_input_width(self, node: NodeDesc, call: _Call) -> None:
        """No quantizer stands between two integer operations. A layer with weights gets its status later."""
        op = ops.op_of(node)
        if (
            op.only_moves
            or op.is_quantizer
            or any(port.constant and port.port_id in op.weights for port in node.inputs)
        ):
            return
        for value in map(self._value, call.inputs.values()):
            if value.bits and not value.buffer:
                set_status(node, Status(None, value.bits, is_dynamic=value.is_dynamic))
                return

    def _add_known(self, kind: NodeKind, table: Table, bounds: Table | None) -> None:
        call, node_type = _call_of(kind, table), kind.node_type
        if not call.inputs:
            raise damaged("a node of a delegate has no input")
        if bounds is not None:
            call.attrs.update(min=f"{bounds.real(0):g}", max=f"{bounds.real(1):g}")
        if node_type == "Convert":
            node_type = _conversion(self._value(call.inputs["input"]), self._value(call.outputs[0]))
        elif node_type == "Clamp" and call.attrs == {"min": "0", "max": "inf"}:
            node_type = "ReLU"
            call.attrs.clear()
        self._state_input_width(self._add(kind.name, node_type, call), call)

    def _guessed_call(self, table: Table) -> _Call:
        """Most kinds list their inputs and then their output. One that does not is left without inputs."""
        inputs: dict[str, int] = {}
        for field in range(_MOST_OPERANDS + 1):
            value_id = table.number(field)
            if value_id not in self.values:
                break
            if value_id not in self.produced and not self.values[value_id].buffer:
                return _Call(inputs, [value_id] if inputs else [], {})
            inputs[f"input_{field}"] = value_id
        return _Call({}, [], {})

    def _add_inputs(self) -> None:
        for value_id, value in self.values.items():
            if value.input_at is not None and not value.buffer:
                node = self.builder.add(f"{self.name}.input_{value.input_at}", ops.INPUT, [value.type])
                bodies.bind_input(node, value.input_at)
                self.produced[value_id] = node, node.outputs[0]

    def _add_outputs(self) -> None:
        by_position = {}
        for value_id, value in self.values.items():
            if value.output_at is not None:
                by_position[value.output_at] = value_id
        for at, position in enumerate(sorted(by_position)):
            result = self.builder.add_result(f"{self.name}.output_{at}", self._tensor(by_position[position]))
            bodies.bind_output(result, at)

    def read(self) -> GraphDesc:
        self.values, self.buffers = read_values(self.graph.tables(2)), self.graph.tables(8)
        self._add_inputs()
        for entry in self.graph.tables(1):
            number, table = entry.union(0)
            if number in KINDS:
                self._add_known(KINDS[number], table, entry.optional(3))
            else:
                self.last_unknown = self._add(f"kind_{number}", f"XNNPACK kind {number}", self._guessed_call(table))
                set_status(self.last_unknown, UNKNOWN_STATUS)
        self._add_outputs()
        self.builder.graph.name = self.name
        return self.builder.graph


def read(
    graph: Table,
    name: str,
    new_name: Callable[[str], str],
    weight_keys: dict[str, str],
    program: Program,
    blob: memoryview,
) -> GraphDesc:
    """``new_name`` and ``weight_keys`` serve all the delegates of a method."""
    return _Reader(graph, new_name, weight_keys, name, program, blob).read()
