"""ONNX models and files. External data is never opened."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from netron_export import ops
from netron_export.display.text import attribute_text
from netron_export.errors import ExportError, first_line
from netron_export.graph import notes
from netron_export.graph.desc import Constant, GraphDesc, NodeDesc
from netron_export.graph.dtypes import dimension, onnx_element_type, onnx_type_number
from netron_export.graph.limits import check_depth, check_operations
from netron_export.ops.onnx import OWN_ORDER
from netron_export.ops.record import Ports
from netron_export.ops.spelling import spell
from netron_export.readers import bodies
from netron_export.readers.builder import Builder, Tensor, TensorType, tensor_type, worth_reading
from netron_export.readers.onnx import operands
from netron_export.readers.onnx.checks import VALUE_FIELDS, check_model, check_names, damaged
from netron_export.readers.onnx.inference import Inference, value_type
from netron_export.readers.onnx.weightless import is_weight, onnx

_BODY_LABELS = {"then_branch": "then", "else_branch": "else"}
_LITERALS = {"value_int": "i", "value_ints": "ints", "value_float": "f", "value_floats": "floats"}
_LIST_FIELDS = "floats", "ints", "strings", "tensors", "graphs", "sparse_tensors", "type_protos"
_NOT_REAL = onnx.TensorProto.STRING, onnx.TensorProto.COMPLEX64, onnx.TensorProto.COMPLEX128
_LONGEST_LIST = 16


def _attribute_text(node: Any, attribute: Any) -> str:
    field = VALUE_FIELDS[attribute.type]
    value = getattr(attribute, field)
    if attribute.HasField("t"):
        return f"{onnx_element_type(value.data_type)}{list(value.dims)}"
    # The classical machine-learning operators keep what they have learned in attributes.
    if field in _LIST_FIELDS and (len(value) > _LONGEST_LIST or node.domain == "ai.onnx.ml"):
        return f"{len(value)} values"
    if attribute.floats or isinstance(value, float):
        return ",".join(f"{number:.7g}" for number in attribute.floats or [value])
    if field in ("ints", "strings"):
        return attribute_text(list(value))
    return attribute_text(value) if field in ("i", "s") else ""


def _literal(attribute: Any, owner: str) -> Any:
    """Return a Constant's number or list as a tensor. A weight gets only its header."""
    field = _LITERALS[attribute.name]
    if field != VALUE_FIELDS[attribute.type]:
        raise damaged(f"the attribute {attribute.name!r} of {owner!r} has the wrong type")
    value, is_float = getattr(attribute, field), field.startswith("f")
    dims, numbers = ([len(value)], value) if field in _LIST_FIELDS else ([], [value])
    tensor = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT if is_float else onnx.TensorProto.INT64, dims=dims)
    if not is_weight(tensor):
        (tensor.float_data if is_float else tensor.int64_data).extend(numbers)
    return tensor


def _module(node: Any) -> str | None:
    """The dynamo exporter lists the modules around a node, and then the node: ``['', 'mlp', 'mlp.0', 'linear']``."""
    for entry in getattr(node, "metadata_props", ()):
        if entry.key == "pkg.torch.onnx.name_scopes":
            check_names(entry.value)
            scopes: list[str] = re.findall(r"'([^']*)'", entry.value)
            return scopes[-2] if len(scopes) > 1 else ""
    return None


def _operation(node: Any) -> str:
    """An operator may happen to have the name of a graph's inputs or outputs."""
    return f"{node.domain or 'onnx'}::{node.op_type}" if spell(node.op_type) in ops.ENDS else node.op_type or "Unknown"


def _check_outputs(node: NodeDesc) -> None:
    """Only an operator of somebody's own domain may be there for its effect alone."""
    is_custom = notes.DOMAIN in node.notes and ops.op_of(node) is ops.op_named(node.node_type) is ops.UNKNOWN
    if not node.outputs and (not is_custom or node.node_type in (ops.CONST, "ReadValue")):
        raise damaged(f"the node {node.name!r} has no output")


def _at_hand(tensor: Any) -> Any:
    """Return a tensor's numbers, or ``None`` if they are in another file or damaged."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL or tensor.data_type in _NOT_REAL:
        return None
    if math.prod(tensor.dims) > 8 * tensor.ByteSize():  # ONNX would fill up a packed tensor to this size
        return None
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        return None


class _Scope:
    """One graph. A name that a body takes from outside becomes an input of it, and of the node that runs it."""

    def __init__(
        self, inference: Inference, name: str, parent: _Scope | None = None, given: dict[str, Any] | None = None
    ) -> None:
        self.inference, self.builder = inference, Builder(name)
        self.depth: int = parent.depth + 1 if parent else 0
        check_depth(self.depth)
        self.count: list[int] = parent.count if parent else [0]  # functions that call functions multiply
        self.functions: dict[tuple[str, ...], Any] = parent.functions if parent else {
            (f.domain, f.name, getattr(f, "overload", "")): f for f in inference.model.functions
        }  # fmt: skip
        self.given: dict[str, Any] = given if given is not None else parent.given if parent else {}
        self.parent = parent
        self.tensors: dict[str, Tensor] = {}
        self.stored: dict[str, Any] = {}
        self.captured: dict[str, NodeDesc] = {}
        self.parameters: list[NodeDesc] = []
        self.results: list[NodeDesc] = []

    def find(self, name: str, user: str) -> Tensor:
        if name not in self.tensors:
            if self.parent is None:
                raise ExportError(
                    f"{user!r} reads the tensor {name!r}, which nothing produces. Export the model again."
                )
            self.captured[name] = self._add_input(name, tensor_type(self.parent.find(name, user)[1]))
        return self.tensors[name]

    def _add_input(self, name: str, kind: TensorType) -> NodeDesc:
        node = self.builder.add(name, ops.INPUT, [kind._replace(name=name)])
        self.tensors[name] = node, node.outputs[0]
        return node

    def _add_constant(self, name: str, output: str, tensor: Any, operation: str, source: Any = None) -> None:
        kind = TensorType(onnx_element_type(tensor.data_type), tuple(map(dimension, tensor.dims)))
        node = self.builder.add(name, operation, [kind], source=source)
        if worth_reading(kind.precision, kind.shape) and (numbers := _at_hand(tensor)) is not None:
            node.outputs[0].constant = Constant(name, node.node_id, tuple(numbers.reshape(-1).tolist()))
        self.tensors[output], self.stored[output] = (node, node.outputs[0]), tensor

    def _add_constant_node(self, proto: Any, name: str, attribute: Any) -> bool:
        if attribute.name in _LITERALS:
            tensor = _literal(attribute, name)
        elif attribute.HasField("t"):
            tensor = attribute.t
        else:
            return False
        self._add_constant(name, proto.output[0], tensor, proto.op_type, proto)
        return True

    def read(
        self, nodes: Iterable[Any], typed: Any, inputs: Iterable[Any], outputs: Iterable[str], graph: Any = None
    ) -> GraphDesc:
        """``typed`` is the same graph with inferred types. ``graph`` holds the initializers, if there are any."""
        types = {value.name: value_type(value.type) for value in (*typed.input, *typed.output, *typed.value_info)}
        constants = [] if graph is None else list(graph.initializer)
        constant_names = {tensor.name for tensor in constants}
        for value in inputs:
            if value.name not in constant_names:
                self.parameters.append(self._add_input(value.name, types.get(value.name, TensorType())))
        for tensor in constants:
            self._add_constant(tensor.name, tensor.name, tensor, ops.CONST)
        for sparse in () if graph is None else graph.sparse_initializer:
            header = onnx.TensorProto(data_type=sparse.values.data_type, dims=sparse.dims)
            self._add_constant(sparse.values.name, sparse.values.name, header, ops.CONST)
        # Nodes first and edges after, since not every file is in topological order.
        added = [(proto, twin, self._add_node(proto, types)) for proto, twin in zip(nodes, typed.node, strict=True)]
        for proto, twin, node in added:
            if node is not None:
                self._connect(proto, twin, node)
        self.results = [self.builder.add_result(name, self.find(name, "an output")) for name in outputs]
        return self.builder.graph

    def _attributes(self, proto: Any) -> dict[str, Any]:
        """Inside a function, an attribute may stand for one of the call's."""
        found = {a.name: self.given.get(a.ref_attr_name) if a.ref_attr_name else a for a in proto.attribute}
        return {name: attribute for name, attribute in found.items() if attribute is not None}

    def _add_node(self, proto: Any, types: dict[str, TensorType]) -> NodeDesc | None:
        self.count[0] += 1
        check_operations(self.count[0])
        name, attributes = proto.name or next(iter(proto.output), "") or proto.op_type, self._attributes(proto)
        if (
            proto.op_type == "Constant"
            and proto.output
            and any(self._add_constant_node(proto, name, a) for a in attributes.values())
        ):
            return None
        attrs = {key: _attribute_text(proto, a) for key, a in attributes.items() if not a.HasField("g")}
        outputs = [types.get(output, TensorType())._replace(name=output) for output in proto.output]
        # Room for the tensors that its bodies take from outside is made when they are known.
        node = self.builder.add(name, _operation(proto), outputs, operands=len(proto.input), attrs=attrs, source=proto)
        if proto.op_type in OWN_ORDER and not proto.domain:
            node.notes[notes.SOURCE_TYPE] = f"onnx::{proto.op_type}"
        if proto.domain not in ("", "ai.onnx"):
            node.notes[notes.DOMAIN] = proto.domain
        if (module := _module(proto)) is not None:
            node.notes[notes.MODULE] = module
        _check_outputs(node)
        self.tensors.update(
            (output, (node, port)) for output, port in zip(proto.output, node.outputs, strict=True) if output
        )
        return node

    def _stored_operands(self, proto: Any, ports: Ports) -> dict[str, Any]:
        """Return the numbers of the constants at these ports, by their names, as far as they are at hand."""
        names = [name for at, name in enumerate(proto.input) if str(at) in ports and name in self.stored]
        return {name: numbers for name in names if (numbers := _at_hand(self.stored[name])) is not None}

    def _describe_weights(self, proto: Any, node: NodeDesc) -> None:
        op = ops.op_of(node)
        if proto.op_type == "MatMulNBits" and len(proto.input) > 1 and proto.input[1] in self.stored:
            sizes = {attribute.name: attribute.i for attribute in proto.attribute}
            packed = self.tensors[proto.input[1]][1]
            packed.precision, packed.shape = (
                f"u{sizes.get('bits', 4)}",
                (dimension(sizes.get("N")), dimension(sizes.get("K"))),
            )
        for name, numbers in self._stored_operands(proto, op.zero_points).items():
            holder, port = self.tensors[name]
            is_centred = False if op.packing else operands.is_centred(numbers, port.precision)
            port.constant = Constant(holder.name, holder.node_id, zero=is_centred)
        if op.width_from and (
            bits := operands.stated_width(op, list(self._stored_operands(proto, op.width_from).values()))
        ):
            node.notes[notes.BITS] = str(bits)

    def _connect(self, proto: Any, twin: Any, node: NodeDesc) -> None:
        self._describe_weights(proto, node)
        for at, name in enumerate(proto.input):
            if name:
                self.builder.connect(self.find(name, node.name), node, at)
        typed = {attribute.name: attribute.g for attribute in twin.attribute if attribute.HasField("g")}
        extra: dict[str, int] = {}
        for key, attribute in sorted(self._attributes(proto).items(), key=lambda item: item[0] != "then_branch"):
            if attribute.HasField("g"):
                inner, body = _Scope(self.inference, node.name, self), attribute.g
                outputs = [value.name for value in body.output]
                node.bodies[_BODY_LABELS.get(key, key)] = inner.read(
                    body.node, typed.get(key, body), body.input, outputs, body
                )
                _bind(proto, inner)
                for name, parameter in inner.captured.items():
                    bodies.bind_input(parameter, extra.setdefault(name, len(proto.input) + len(extra)))
        for name, at in extra.items():
            self.builder.connect(self.find(name, node.name), node, at)
        if function := self.functions.get((proto.domain, proto.op_type, getattr(proto, "overload", ""))):
            self._add_function_body(function, proto, node)
        if extra:
            self.builder.make_room(node)

    def _add_function_body(self, function: Any, call: Any, node: NodeDesc) -> None:
        given = {**{attribute.name: attribute for attribute in function.attribute_proto}, **self._attributes(call)}
        inputs = [onnx.ValueInfoProto(name=name) for name in function.input]
        for port in node.inputs:
            number = onnx_type_number(port.precision)
            if number and int(port.port_id) < len(inputs):
                shape = None if "..." in port.shape else [None if dim == -1 else dim for dim in port.shape]
                inputs[int(port.port_id)].type.CopyFrom(onnx.helper.make_tensor_type_proto(number, shape))
        inner = _Scope(self.inference, node.name, self, given)
        typed = self.inference.of_function(function, inputs)
        node.bodies["body"] = inner.read(function.node, typed, inputs, function.output)
        _bind(call, inner)


def _bind(proto: Any, inner: _Scope) -> None:
    """Tie a body's inputs and outputs to those of its node, by the rules of each operator."""
    parameters, results = inner.parameters, inner.results
    settings = {attribute.name: attribute for attribute in proto.attribute}
    carried, sliced, input_axes, output_axes = 0, 0, [], []
    if proto.op_type == "Loop" and len(parameters) > 1 and results:
        parameters[0].notes[notes.PURPOSE] = "current iteration"
        results[0].notes[notes.PURPOSE] = "execution condition"
        bodies.bind_back_edge(results[0], parameters[1])
        carried, results = len(parameters) - 2, results[1:]
    elif proto.op_type == "Scan" and "num_scan_inputs" in settings:
        sliced = settings["num_scan_inputs"].i
        if not 0 <= sliced <= len(parameters):
            raise damaged(f"a Scan slices {sliced} inputs and its body has {len(parameters)}")
        carried = len(parameters) - sliced
        input_axes, output_axes = (
            list(settings[k].ints) if k in settings else [] for k in ("scan_input_axes", "scan_output_axes")
        )
    first_sliced = len(parameters) - sliced
    for at, parameter in enumerate(parameters):
        if notes.PURPOSE not in parameter.notes:
            bodies.bind_input(parameter, at, _along(input_axes, at - first_sliced))
    for at, result in enumerate(results):
        is_joined = proto.op_type in ("Loop", "Scan")
        bodies.bind_output(result, at, _along(output_axes, at - carried) if is_joined else None)
        if at < carried:
            bodies.bind_back_edge(result, parameters[first_sliced - carried + at])


def _along(axes: list[int], at: int) -> dict[str, int] | None:
    return None if at < 0 else {"axis": axes[at] if at < len(axes) else 0}


def read(model: Any) -> GraphDesc:
    model = getattr(model, "model_proto", model)  # the dynamo exporter's ONNXProgram
    check_model(model)
    graph, inference = model.graph, Inference(model)
    outputs = [value.name for value in graph.output]
    return _Scope(inference, graph.name).read(graph.node, inference.of_graph(), graph.input, outputs, graph)


def read_file(path: Path) -> GraphDesc:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except (DecodeError, UnicodeDecodeError) as error:
        raise ExportError(f"not an ONNX model, or cut short ({first_line(error)}). Export it again.") from error
    return read(model)
