"""A method's instructions as a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from netron_export import ops
from netron_export.errors import ExportError
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.dtypes import stored_bytes
from netron_export.graph.file_format import BY_OPERATION, DELEGATION
from netron_export.graph.scheme import UNKNOWN_STATUS
from netron_export.graph.status_notes import set_status
from netron_export.graph.store import unpacked
from netron_export.readers.builder import Builder, functions_graph
from netron_export.readers.executorch import xnnpack
from netron_export.readers.executorch.kernels import add_kernel_call, operation_of
from netron_export.readers.executorch.program import Program, Step, instructions, is_constant_method, open_program
from netron_export.readers.executorch.values import Values
from netron_export.readers.flatbuffer import Table, damaged, item, part
from netron_export.readers.settings import note_settings
from netron_export.readers.torch.calls import Operand
from netron_export.support.text import first_few

_LISTED = 12


class _Method:
    """Jumps are not followed: each instruction is drawn once, and a Merge joins the results of two branches."""

    def __init__(self, program: Program, plan: Table) -> None:
        self.program, self.plan = program, plan
        self.builder = Builder()
        self.values = Values(plan.tables(2), self.builder)
        self.mentions: Counter[int] = Counter()
        self.moved_to: set[int] = set()
        self.weight_keys: dict[str, str] = {}

    def _count_mentions(self, steps: list[tuple[int, Table]]) -> None:
        self.mentions.update(self.plan.numbers(4))
        for kind, step in steps:
            if kind in (Step.KERNEL, Step.DELEGATE):
                for index in step.numbers(1):
                    self.mentions.update(self.values.members(index))
            elif kind in (Step.MOVE, Step.JUMP):
                self.mentions[step.number(0, "i")] += 1

    def _is_new_tensor(self, index: int) -> bool:
        tensor = self.values.tensor(index)
        if tensor is None or tensor.stored_at is not None or self.values.is_written(index):
            return False
        is_view = self.values.must_be_view(tensor) or (self.values.may_be_view(tensor) and self.mentions[index] == 1)
        return not is_view

    def _count_outputs(self, indices: list[int]) -> int:
        """A call does not say where its inputs end. Its outputs are new values, which are numbered in a row."""
        count = 1
        while count < len(indices):
            before = indices[-count - 1]
            if before + 1 != indices[-count] or not self._is_new_tensor(before):
                break
            count += 1
        return count

    def _add_delegate_call(self, entry: Table, indices: list[int]) -> None:
        backend, blob = self.program.delegate(entry)
        name = self.values.new_name("delegate")
        inner = xnnpack.open_graph(blob, entry.allowance) if backend == xnnpack.BACKEND else None
        body = None
        if inner is not None:
            body = xnnpack.read(inner, name, self.values.new_name, self.weight_keys, self.program, blob)
        count = sum(node.node_type == ops.OUTPUT for node in body.nodes) if body else self._count_outputs(indices)
        if not 0 < count <= len(indices):
            raise damaged("a delegate and its call have other outputs")
        operands, outputs = [self.values.operand(index) for index in indices[:-count]], indices[-count:]
        types = [self.values.type_of(index) for index in outputs]
        node = self.builder.add(name, ops.DELEGATE, types, operands=len(operands))
        node.notes[notes.BACKEND] = backend
        for at, operand in enumerate(operands):
            self.builder.connect(operand, node, at)
        if body is None:
            node.attrs["bytes"] = str(len(blob))
            set_status(node, UNKNOWN_STATUS)
        else:
            node.bodies["body"] = body
            if any(tensor and tensor.is_dynamic for tensor in map(self.values.tensor, indices)):
                node.attrs["inner_shapes"] = "of one example"
        self.values.write_outputs(outputs, node)

    def _add_move(self, origin: int, target: int) -> None:
        moved = self.values.operand(origin)
        if target in self.moved_to:
            branches = self.values.operand(target), moved
            node = self.builder.add(self.values.new_name("merge"), "Merge", [self.values.type_of(target)], operands=2)
            for at, branch in enumerate(branches):
                self.builder.connect(branch, node, at)
            moved = Operand(node, node.outputs[0])
        self.moved_to.add(target)
        self.values.write(target, moved)

    def _add_jump(self, condition: object) -> None:
        """One that is always taken only ends a branch."""
        if isinstance(condition, Operand):
            node = self.builder.add(self.values.new_name("jump"), "JumpFalse", (), operands=1)
            self.builder.connect(condition, node, 0)

    def _add_outputs(self) -> None:
        results = [self.values.operand(index) for index in self.plan.numbers(4)]
        for state, new_value in self.values.changed_states():
            node = self.builder.add(f"{state} (new value)", "Assign", (), attrs={"variable_id": state})
            self.builder.connect(new_value, node, 0)
        for at, result in enumerate(results):
            self.builder.add_result("output" if len(results) == 1 else f"output_{at}", result)

    def read(self) -> GraphDesc:
        steps = [instruction.union(0) for instruction in instructions(self.plan)]
        operators, delegates = self.plan.tables(6), self.plan.tables(7)
        if delegates:
            self._count_mentions(steps)
        indices = self.plan.numbers(3)
        for at, index in enumerate(indices):
            name = self.values.new_name("input" if len(indices) == 1 else f"input_{at}")
            self.values.write_outputs([index], self.builder.add(name, ops.INPUT, [self.values.type_of(index)]))
        for kind, step in steps:
            first = step.number(0, "i")
            if kind == Step.KERNEL:
                operation = operation_of(item(operators, first, "operator"))
                add_kernel_call(self.builder, self.values, operation, step.numbers(1))
            elif kind == Step.DELEGATE:
                self._add_delegate_call(item(delegates, first, "delegate"), step.numbers(1))
            elif kind == Step.MOVE:
                self._add_move(first, step.number(1, "i"))
            elif kind == Step.JUMP:
                self._add_jump(self.values.read(first))
            elif kind != Step.FREE:
                raise damaged(f"an instruction is of the unknown kind {kind}")
        self._add_outputs()
        note_settings(self.builder.graph, self._numbers)
        return self.builder.graph

    def _numbers(self, constant: NodeDesc) -> Sequence[float] | None:
        port, stored_at = constant.outputs[0], self.values.stored_at.get(constant.name)
        view = None if stored_at is None else self.program.constant(stored_at)
        if view is None:
            return None
        return unpacked(bytes(part(view, 0, stored_bytes(port.precision, port.shape))), port.precision)


def _computing_methods(program: Program) -> list[str]:
    return [name for name, plan in program.methods.items() if not is_constant_method(plan)]


def method_names(path: Path) -> list[str]:
    """Those that only return a constant are no models."""
    return _computing_methods(open_program(path))


def read_file(path: Path, method: str | None = None) -> GraphDesc:
    """Without ``method``, several methods are one box each."""
    program = open_program(path)
    if method is not None and method not in program.methods:
        listed = ", ".join(first_few(list(program.methods), _LISTED))
        raise ExportError(f"the file has no such method. Pass one of these: {listed}")
    names = [method] if method else _computing_methods(program) or list(program.methods)
    graph = functions_graph({name: _Method(program, program.methods[name]).read() for name in names})
    graph.view[DELEGATION] = BY_OPERATION
    return graph
