"""A call of a kernel: an operator that no back end took."""

from __future__ import annotations

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import Constant, NodeDesc, PortDesc
from netron_export.graph.dtypes import elements, narrow_width
from netron_export.graph.scheme import UNKNOWN_STATUS
from netron_export.graph.status_notes import set_status
from netron_export.readers.builder import Builder
from netron_export.readers.executorch.program import scalar_type
from netron_export.readers.executorch.signatures import argument_names
from netron_export.readers.executorch.values import Values
from netron_export.readers.flatbuffer import Table, damaged
from netron_export.readers.torch import calls

# Their plain numbers are settings. Those of any other operator may be scales, under names that we do not know.
_FLOAT_DOMAINS = "aten", "executorch_prim", "dim_order_ops"
_NODE_TYPES = {"executorch_prim.et_view.default": "Reshape"}
_COPY_INTO_ROW = "executorch_prim.et_copy_index.tensor"
_WRITE_BACK = "aten.copy_.default"


def operation_of(operator: Table) -> str:
    """Return ``aten.add.out``."""
    domain, _, name = operator.text(0).rpartition("::")
    return f"{domain or 'custom'}.{name}.{operator.text(1) or 'default'}"


def _inputs_and_outputs(operation: str, indices: list[int], values: Values) -> tuple[list[int], list[int]]:
    """A call lists its arguments, the tensors to write to, and what it returns, which is those tensors again."""
    if not indices:
        raise damaged("a call has no arguments")
    if operation == _COPY_INTO_ROW:
        return indices[1:], indices[:1]
    *inputs, returned = indices
    outputs = values.members(returned)
    if calls.short_name(operation).endswith("_") or operation.startswith("executorch_prim."):
        return inputs, outputs
    unlisted = set(outputs)
    while inputs and (members := values.members(inputs[-1])) and unlisted.issuperset(members):
        unlisted.difference_update(members)
        inputs.pop()
    return inputs, outputs


def _without_numbers(name: str, value: object) -> object:
    is_list = isinstance(value, list)
    items = value if isinstance(value, list) else [value]
    if not any(type(item) in (int, float) for item in items):
        return value
    if operands := [item for item in items if isinstance(item, calls.Operand)]:
        return operands
    precision = "f64" if isinstance(items[0], float) else "i64"
    return PortDesc("", precision, (len(items),) if is_list else (), constant=Constant(name, name))


def _arguments(name: str, operation: str, indices: list[int], values: Values) -> dict[str, object]:
    keys = argument_names(operation)
    has_only_settings = operation.partition(".")[0] in _FLOAT_DOMAINS and "quant" not in operation
    arguments = {}
    for at, index in enumerate(indices):
        key, value = keys[at] if at < len(keys) else f"arg{at}", values.read(index)
        if key.endswith("dtype") and isinstance(value, int):
            value = scalar_type(value)
        elif at >= len(keys) and not has_only_settings:
            value = _without_numbers(f"{name}.{key}", value)
        arguments[key] = value
    return arguments


def _holds_packed_weight(indices: list[int], values: Values) -> bool:
    for index in indices:
        for tensor in map(values.tensor, values.members(index)):
            is_stored = tensor is not None and tensor.stored_at is not None
            if tensor and is_stored and narrow_width(tensor.precision) and elements(tensor.sizes) > 1:
                return True
    return False


def _note_what_is_unknown(node: NodeDesc, domain: str, inputs: list[int], values: Values) -> None:
    if domain in _FLOAT_DOMAINS:
        return
    if domain not in ops.DOMAINS:  # a user's `linear` need not be PyTorch's
        node.notes[notes.DOMAIN] = domain
    if ops.op_of(node) is ops.UNKNOWN and _holds_packed_weight(inputs, values):
        set_status(node, UNKNOWN_STATUS)


def add_kernel_call(builder: Builder, values: Values, operation: str, indices: list[int]) -> None:
    if calls.is_check(operation):
        return
    inputs, outputs = _inputs_and_outputs(operation, indices, values)
    name = values.new_name(calls.short_name(operation).strip("_") or "call")
    arguments = _arguments(name, operation, inputs, values)
    if operation == _WRITE_BACK and len(inputs) > 1 and values.is_state(inputs[0]):
        new_value = values.operand(inputs[1])
        for index in inputs[0], *outputs:
            values.write(index, new_value)
        return
    types = [values.type_of(index) for index in outputs]
    node = calls.add_call(builder, name, operation, arguments, types, node_type=_NODE_TYPES.get(operation))
    _note_what_is_unknown(node, operation.partition(".")[0], inputs, values)
    values.write_outputs(outputs, node)
