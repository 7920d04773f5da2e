"""What a torch.fx graph and a ``.pt2`` file have in common: how a call of a PyTorch operator becomes a node."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import Constant, GraphDesc, NodeDesc, PortDesc
from netron_export.graph.dtypes import element_type
from netron_export.ops.spelling import spell
from netron_export.readers import bodies
from netron_export.readers.builder import Builder, Tensor, TensorType
from netron_export.support.text import attribute_text

# Checks that export adds. They compute nothing, and nothing reads them.
_CHECKS = re.compile(r"_assert_|sym_constrain_range|_guards_fn")
_QUANTIZING = re.compile(r"quant|fbgemm|^(?:onednn|sparse|torchao)\.")
_CALIBRATED = re.compile(r"scale|zero_point|_zp$|multiplier|shift|^arg\d")
_BODY_LABELS = {"cond": ("then", "else"), "while_loop": ("condition", "body")}


class Operand(NamedTuple):
    """An argument that is another node's output."""

    node: NodeDesc
    port: PortDesc


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple) and not isinstance(value, Operand):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _setting(value: object) -> object:
    """Return an argument with ``?`` for each size in it that is computed."""
    if isinstance(value, Operand):
        return "?"
    if isinstance(value, list | tuple):
        return [_setting(item) for item in value]
    return value


def short_name(operation: str) -> str:
    """Return ``conv2d`` for ``aten.conv2d.default``."""
    parts = operation.split(".")
    return parts[1] if len(parts) > 1 else operation


def is_check(operation: str) -> bool:
    return bool(_CHECKS.match(short_name(operation)))


def _bind(node: NodeDesc, body: GraphDesc, label: str) -> None:
    """A body's inputs are the last operands of its call."""
    parameters = [inner for inner in body.nodes if inner.node_type == ops.INPUT]
    results = [inner for inner in body.nodes if inner.node_type == ops.OUTPUT]
    for parameter, port in zip(reversed(parameters), reversed(node.inputs), strict=False):
        bodies.bind_input(parameter, int(port.port_id))
    if label == "condition":
        for result in results:
            result.notes[notes.PURPOSE] = "execution condition"
        return
    for at, result in enumerate(results):
        bodies.bind_output(result, at)
        if "condition" in node.bodies and at < len(parameters):
            bodies.bind_back_edge(result, parameters[at])


def is_quantizing(operation: str, node_type: str) -> bool:
    """Whether some of an operator's plain numbers may come from a calibration."""
    return ops.op_named(node_type).is_quantizer or bool(_QUANTIZING.search(operation))


def is_calibrated(key: str, value: object) -> bool:
    return bool(_CALIBRATED.search(key)) and isinstance(value, int | float) and not isinstance(value, bool)


def _calibrated_port(name: str, value: float) -> PortDesc:
    """The number never enters the file. Whether it is zero tells symmetric from not."""
    constant = Constant(name, name, zero=value == 0)
    constant.is_bad_scale = name.endswith("scale") and (value == 0 or not math.isfinite(value))
    return PortDesc("", "f32" if isinstance(value, float) else "i64", (), constant=constant)


class _Arguments(NamedTuple):
    operands: list[Tensor | PortDesc]
    graphs: list[GraphDesc]
    attrs: dict[str, str]


def _sorted_arguments(name: str, arguments: Mapping[str, Any], may_be_calibrated: bool) -> _Arguments:
    operands: list[Tensor | PortDesc] = []
    graphs: list[GraphDesc] = []
    attrs: dict[str, str] = {}
    for key, value in arguments.items():
        is_setting = False
        for leaf in _leaves(value):
            if isinstance(leaf, Operand | PortDesc):
                operands.append(leaf)
            elif isinstance(leaf, GraphDesc):
                graphs.append(leaf)
            elif leaf is not None:
                is_setting = True
        if may_be_calibrated and is_calibrated(key, value):
            operands.append(_calibrated_port(f"{name}.{key}", value))
        elif is_setting:
            attrs[key] = attribute_text(_setting(value))
    return _Arguments(operands, graphs, attrs)


def _true_outputs(node_type: str, attrs: Mapping[str, str], outputs: Sequence[TensorType]) -> Sequence[TensorType]:
    """NNCF leaves the float type on the quantizers that it inserts."""
    if node_type == ops.QUANTIZE and outputs and (dtype := attrs.get("dtype") or attrs.get("output_dtype")):
        return [outputs[0]._replace(precision=element_type(dtype))]
    return outputs


def _connect(builder: Builder, node: NodeDesc, operands: Sequence[Tensor | PortDesc]) -> None:
    for at, operand in enumerate(operands):
        if isinstance(operand, PortDesc):
            node.inputs.append(PortDesc(str(at), operand.precision, operand.shape, constant=operand.constant))
        else:
            builder.connect(operand, node, at)


def _add_bodies(node: NodeDesc, operation: str, graphs: Sequence[GraphDesc]) -> None:
    labels = _BODY_LABELS.get(short_name(operation), ("body",))
    for at, body in enumerate(graphs):
        label = labels[at] if at < len(labels) else f"body {at}"
        body.name = node.name
        node.bodies[label] = body
        _bind(node, body, label)


def add_call(
    builder: Builder,
    name: str,
    operation: str,
    arguments: Mapping[str, Any],
    outputs: Sequence[TensorType],
    *,
    node_type: str | None = None,
    source: object = None,
) -> NodeDesc:
    """Add a call. An ``Operand`` among the arguments becomes an edge, a ``PortDesc`` a weight, a graph a body."""
    if not node_type:
        node_type = ops.EMBEDDING if operation == "embedding" else spell(short_name(operation))
    operands, graphs, attrs = _sorted_arguments(name, arguments, is_quantizing(operation, node_type))
    if node_type == "Convolution" and attrs.get("transposed") == "true":
        node_type = "Deconvolution"
    outputs = _true_outputs(node_type, attrs, outputs)
    node = builder.add(
        name, operation, outputs, operands=len(operands), node_type=node_type, attrs=attrs, source=source
    )
    _connect(builder, node, operands)
    _add_bodies(node, operation, graphs)
    return node


def add_outputs(builder: Builder, values: object, states: Mapping[int, str], source: object = None) -> None:
    """Add a Result for each returned tensor, and an Assign for each that is a buffer's new value."""
    results = []
    for at, value in enumerate(_leaves(values)):
        if not isinstance(value, Operand):
            continue
        if at in states:
            node = builder.add(
                f"{states[at]} (new value)", "Assign", (), attrs={"variable_id": states[at]}, source=source
            )
            builder.connect(value, node, 0)
        else:
            results.append(value)
    for at, value in enumerate(results):
        builder.add_result("output" if len(results) == 1 else f"output_{at}", value, source)


def add_placeholder(
    builder: Builder, name: str, kind: TensorType, stored_as: str | None, is_state: bool, source: object = None
) -> NodeDesc:
    """Add an input of an exported program, which is a weight or a state if the program stores it."""
    if stored_as is None:
        return builder.add(name, ops.INPUT, [kind], source=source)
    if is_state:
        return builder.add(stored_as, "ReadValue", [kind], attrs={"variable_id": stored_as}, source=source)
    return builder.add(stored_as, ops.CONST, [kind], source=source)


def note_origin(node: NodeDesc, module: str | None, meta: Mapping[str, Any]) -> None:
    if module is not None:
        node.notes[notes.MODULE] = re.sub(r"^L\['self'\]\.?|@\d+", "", module)
    custom = meta.get("custom")
    if not isinstance(custom, dict):
        custom = {}
    for key, note in ("delegation_tag", notes.PARTITION), ("cluster", notes.CLUSTER):
        value = meta.get(key, custom.get(key))
        if value is not None:
            node.notes[note] = attribute_text(value)
