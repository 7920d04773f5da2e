"""What each value of a method holds while its instructions are gone through."""

from __future__ import annotations

from collections.abc import Sequence

from netron_export import ops
from netron_export.graph.desc import NodeDesc
from netron_export.graph.dtypes import elements
from netron_export.readers.builder import Builder, TensorType
from netron_export.readers.executorch.program import Declared, Kind, declared_tensor
from netron_export.readers.flatbuffer import Table, damaged, item
from netron_export.readers.torch.calls import Operand
from netron_export.support.text import unique

_SCALAR_TYPES: dict[int, str] = {Kind.INT: "i64", Kind.BOOL: "boolean", Kind.DOUBLE: "f64"}
_ABSENT = -1

Place = tuple[int, ...]


def may_be_shared(sizes: Sequence[int]) -> bool:
    """Equal constants are stored once. Equal matrices are one weight, but biases are often equal by chance."""
    return sum(size != 1 for size in sizes) > 1


class Values:
    """A view and a state have no instruction. Only the memory that was planned for them tells what they are."""

    def __init__(self, entries: list[Table], builder: Builder) -> None:
        self._entries, self._builder = entries, builder
        self._tensors: dict[int, Declared] = {}
        self._held: dict[int, Operand] = {}
        self._in_memory: dict[Place, Operand] = {}
        self._unread: set[Place] = set()
        self._matrices: dict[object, Operand] = {}
        self._states: dict[Place | int, Operand] = {}
        self._names: dict[str, int] = {}
        self.stored_at: dict[str, int | str | None] = {}  # of each Const, by its name

    def new_name(self, stem: str) -> str:
        return unique(stem, self._names, "{}_{}")

    def _entry(self, index: int) -> tuple[int, Table]:
        return item(self._entries, index, "value").union(0)

    def tensor(self, index: int) -> Declared | None:
        if index not in self._tensors:
            kind, table = self._entry(index)
            if kind != Kind.TENSOR:
                return None
            self._tensors[index] = declared_tensor(table)
        return self._tensors[index]

    def type_of(self, index: int) -> TensorType:
        if tensor := self.tensor(index):
            return tensor.type
        kind, _ = self._entry(index)
        return TensorType(_SCALAR_TYPES[kind], ()) if kind in _SCALAR_TYPES else TensorType()

    def members(self, index: int) -> list[int]:
        """Return the tensors of a list, or else the value itself."""
        kind, table = self._entry(index)
        if kind not in (Kind.TENSORS, Kind.OPTIONAL_TENSORS):
            return [index]
        return [member for member in table.numbers(0) if member != _ABSENT]

    def is_written(self, index: int) -> bool:
        return index in self._held

    def may_be_view(self, tensor: Declared) -> bool:
        return tensor.place in self._in_memory

    def must_be_view(self, tensor: Declared) -> bool:
        """Memory is not given away while it holds a result that nothing has read."""
        return tensor.place in self._unread

    def write(self, index: int, operand: Operand) -> None:
        self._held[index] = operand
        tensor = self.tensor(index)
        if tensor and tensor.place:
            self._in_memory[tensor.place] = operand
            self._unread.add(tensor.place)

    def write_outputs(self, indices: Sequence[int], node: NodeDesc) -> None:
        for index, port in zip(indices, node.outputs, strict=False):
            self.write(index, Operand(node, port))

    def _source(self, name: str, node_type: str, kind: TensorType) -> Operand:
        node = self._builder.add(self.new_name(name), node_type, [kind])
        return Operand(node, node.outputs[0])

    def _viewed(self, base: Operand, kind: TensorType) -> Operand:
        if tuple(base.port.shape) == tuple(kind.shape):
            return base
        node = self._builder.add(self.new_name("view"), "Reshape", [kind], operands=1)
        self._builder.connect(base, node, 0)
        return Operand(node, node.outputs[0])

    def _constant(self, tensor: Declared) -> Operand:
        key = tensor.stored_at, tensor.precision, elements(tensor.sizes)
        if key in self._matrices:
            return self._viewed(self._matrices[key], tensor.type)
        constant = self._source(tensor.name or "constant", ops.CONST, tensor.type)
        self.stored_at[constant.node.name] = tensor.stored_at
        if may_be_shared(tensor.sizes):
            self._matrices[key] = constant
        return constant

    def _state(self, index: int, tensor: Declared) -> Operand:
        state = self._states[tensor.place or index] = self._source(tensor.name or "state", "ReadValue", tensor.type)
        state.node.attrs["variable_id"] = state.node.name
        self.write(index, state)
        return state

    def _read_tensor(self, index: int, tensor: Declared) -> Operand | None:
        if tensor.place and tensor.place in self._states:  # a kernel may have changed it in place
            return self._viewed(self._in_memory[tensor.place], tensor.type)
        if index in self._held:
            return self._held[index]
        if tensor.stored_at is not None:
            self._held[index] = self._constant(tensor)
        elif tensor.place and self.may_be_view(tensor):
            self._held[index] = self._viewed(self._in_memory[tensor.place], tensor.type)
        elif 0 in tensor.sizes:  # it stands for None
            return None
        else:
            self._state(index, tensor)
        return self._held[index]

    def _read_single(self, index: int) -> object:
        if tensor := self.tensor(index):
            operand = self._read_tensor(index, tensor)
            self._unread.discard(tensor.place or ())
            return operand
        if index in self._held:
            return self._held[index]
        kind, table = self._entry(index)
        if kind == Kind.INT:
            return table.number(0, "q")
        if kind == Kind.BOOL:
            return bool(table.number(0, "B"))
        if kind == Kind.DOUBLE:
            return table.real(0, "d")
        if kind == Kind.STRING:
            return table.text(0)
        if kind != Kind.NULL:
            raise damaged(f"the value {index} is of no kind that fits its place")
        return None

    def read(self, index: int) -> object:
        """Return an ``Operand``, a plain value, or a list of these."""
        kind, table = self._entry(index)
        if kind == Kind.INTS:  # each is a value of its own, since a size may be computed
            return [self._read_single(member) for member in table.numbers(0, "q")]
        if kind in (Kind.TENSORS, Kind.OPTIONAL_TENSORS):
            return [self._read_single(member) for member in self.members(index)]
        if kind in (Kind.DOUBLES, Kind.BOOLS):
            return table.numbers(0, "d" if kind == Kind.DOUBLES else "?")
        return self._read_single(index)

    def operand(self, index: int) -> Operand:
        """Return a value as a node's output. A plain one becomes a constant that does not show it."""
        value = self.read(index)
        return value if isinstance(value, Operand) else self._source("constant", ops.CONST, self.type_of(index))

    def is_state(self, index: int) -> bool:
        tensor = self.tensor(index)
        return tensor is not None and (tensor.place or index) in self._states

    def changed_states(self) -> list[tuple[str, Operand]]:
        """Return the name and the last value of each state that was written."""
        changed = []
        for key, first in self._states.items():
            last = self._held[key] if isinstance(key, int) else self._in_memory[key]
            if last.node is not first.node:
                changed.append((first.node.name, last))
        return changed
