"""``ov.Model`` and ``ov.CompiledModel``, read in place."""

from __future__ import annotations

import re
from typing import Any

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, Constant, GraphDesc, NodeDesc
from netron_export.graph.dtypes import dimension, element_type, elements, width
from netron_export.graph.limits import check_depth
from netron_export.graph.store import Data, Store, in_memory
from netron_export.readers import bodies
from netron_export.readers.builder import (
    Builder,
    TensorType,
    best_name,
    drop_usual_variable_type,
    note_names,
    worth_reading,
)
from netron_export.readers.openvino.recipe import recipe_of_model
from netron_export.readers.openvino.runtime import note_idle_counters, settle_kernels, take_kernel_facts
from netron_export.readers.settings import note_settings
from netron_export.support.text import attribute_text

_BODY_LABELS = {"If": ("then", "else"), "Loop": ("body",), "TensorIterator": ("body",)}


def _tensor_type(output: Any, bounds: bool) -> TensorType:
    # One call for the whole shape is several times faster than one for each dimension.
    text = output.get_partial_shape().to_string()[1:-1]
    shape = UNRANKED if text == "..." else tuple([dimension(dim) for dim in text.split(",") if dim])
    if not bounds and shape is not UNRANKED:
        # An IR file has bounds such as 1..512 on its inputs only. A model and its file must read alike.
        shape = tuple([-1 if isinstance(dim, str) else dim for dim in shape])
    return TensorType(element_type(output.get_element_type().get_type_name()), shape, best_name(output.get_names()))


def _value_text(value: Any) -> str:
    """Spell a value as an IR file does."""
    if isinstance(value, list | tuple):
        return ", ".join(map(_value_text, value))
    if isinstance(value, float):
        return f"{value:.17g}"
    if hasattr(value, "get_type_name"):
        return str(value.get_type_name())
    text = attribute_text(value)
    return re.sub(r"^\[|\]$", "", text) if hasattr(value, "is_dynamic") else text


def _attributes(op: Any, operation: str) -> dict[str, str]:
    # A Constant's attributes include its data.
    if operation in ("Constant", "Parameter", "Result", *_BODY_LABELS):
        return {}
    try:
        return {key: _value_text(value) for key, value in op.get_attributes().items()}
    except (RuntimeError, TypeError):  # a custom operation with an attribute that has no Python form
        return {}


def _slicing(description: Any) -> dict[str, object]:
    return {key: getattr(description, key) for key in bodies.SLICING_KEYS if hasattr(description, key)}


def _read_body(op: Any, index: int | None, depth: int) -> GraphDesc:
    which = () if index is None else (index,)
    model = op.get_function(*which)
    graph, nodes = _read_model(model, depth)
    graph.name = op.get_friendly_name()
    parameters = [nodes[parameter.get_name()] for parameter in model.get_parameters()]
    results = [nodes[result.get_name()] for result in model.get_results()]
    for description in op.get_input_descriptions(*which):
        parameter = parameters[description.body_parameter_index]
        bodies.bind_input(parameter, description.input_index, _slicing(description))
        if hasattr(description, "body_value_index"):
            bodies.bind_back_edge(results[description.body_value_index], parameter)
    for description in op.get_output_descriptions(*which):
        bodies.bind_output(results[description.body_value_index], description.output_index, _slicing(description))
    if hasattr(op, "get_special_body_ports"):
        counter, condition = op.get_special_body_ports()
        if counter >= 0:
            parameters[counter].notes[notes.PURPOSE] = "current iteration"
        if condition >= 0:
            results[condition].notes[notes.PURPOSE] = "execution condition"
    return graph


def _add_op(builder: Builder, op: Any, operands: int) -> NodeDesc:
    operation, info = op.get_type_name(), op.get_rt_info()
    has_outputs, is_kernel = operation != "Result", "layerType" in info
    attrs = {key: info[key].astype(str) for key in sorted(info)} if is_kernel else _attributes(op, operation)
    operation = attrs["layerType"] if is_kernel else operation
    outputs = [_tensor_type(out, operation == ops.INPUT) for out in op.outputs() if has_outputs]
    node = builder.add(op.get_friendly_name(), operation, outputs, operands=operands, attrs=attrs, source=op)
    if "affinity" in info:
        node.notes[notes.BACKEND] = info["affinity"].astype(str)
    if is_kernel:
        take_kernel_facts(node)
    elif operation == "ReadValue":
        drop_usual_variable_type(node)
    elif operation == "Constant" and worth_reading(outputs[0].precision, outputs[0].shape):
        node.outputs[0].constant = Constant(node.name, node.node_id, tuple(op.get_data().reshape(-1).tolist()))
    return node


def _read_model(model: Any, depth: int) -> tuple[GraphDesc, dict[str, NodeDesc]]:
    check_depth(depth)
    builder = Builder(model.get_friendly_name())
    # By `get_name`, which is unique; the friendly name is not.
    nodes: dict[str, NodeDesc] = {}
    for op in model.get_ordered_ops():
        operands = op.input_values()
        node = nodes[op.get_name()] = _add_op(builder, op, len(operands))
        for at, value in enumerate(operands):
            producer = nodes[value.get_node().get_name()]
            builder.connect((producer, producer.outputs[value.get_index()]), node, at)
        if hasattr(op, "get_function"):
            for index, label in enumerate(_BODY_LABELS.get(node.node_type, ())):
                node.bodies[label] = _read_body(op, index if node.node_type == "If" else None, depth + 1)
        elif not depth and op.get_type_name() in ops.ENDS:
            note_names(node, (operands[0] if operands else op.output(0)).get_names())
    return builder.graph, nodes


class _Constants(Store):
    kind = "OpenVINO"

    def data_of(self, constant: NodeDesc) -> Data | None:
        if constant.source.get_type_name() != "Constant":  # a compiled model keeps no numbers
            return None
        port = constant.outputs[0]
        if not (width(port.precision) and elements(port.shape)):
            return None
        return in_memory(port.precision, constant.source.data.reshape(-1).view("uint8").data)


def read(source: Any) -> GraphDesc:
    model = source.get_runtime_model() if hasattr(source, "get_runtime_model") else source
    graph, _ = _read_model(model, 0)
    settle_kernels(graph)
    if model is not source:
        note_idle_counters(graph, source)
    graph.recipe, graph.store = recipe_of_model(model), _Constants()
    note_settings(graph, graph.store.numbers_of)
    return graph
