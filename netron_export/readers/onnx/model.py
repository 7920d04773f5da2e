"""ONNX models and files. Reading one opens no external data."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from netron_export import ops
from netron_export.errors import ExportError, first_line
from netron_export.graph import notes
from netron_export.graph.desc import Constant, GraphDesc, NodeDesc
from netron_export.graph.dtypes import dimension, elements, onnx_element_type, onnx_type_number
from netron_export.graph.limits import check_depth, check_operations
from netron_export.graph.settings import setting_text
from netron_export.ops.defaults import DEPEND_ON_OPSET
from netron_export.ops.onnx import OWN_ORDER
from netron_export.ops.record import Ports
from netron_export.ops.spelling import spell
from netron_export.readers import bodies
from netron_export.readers.builder import Builder, Tensor, TensorType, tensor_type, worth_reading
from netron_export.readers.onnx import values
from netron_export.readers.onnx.checks import check_model, check_names, damaged
from netron_export.readers.onnx.inference import Inference, value_type
from netron_export.readers.onnx.output_ranges import note_output_ranges
from netron_export.readers.onnx.store import Tensors, are_centred, stated_width
from netron_export.readers.onnx.weightless import onnx
from netron_export.readers.settings import note_settings

if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

_BODY_LABELS = {"then_branch": "then", "else_branch": "else"}
if TYPE_CHECKING:
    from onnx import NodeProto


def bind(proto: NodeProto, parameters: list[NodeDesc], results: list[NodeDesc]) -> None:
    """Tie a body's inputs and outputs to those of its node, by the rules of each operator."""
    settings = {attribute.name: attribute for attribute in proto.attribute}
    states, sliced, input_axes, output_axes = 0, 0, [], []
    if proto.op_type == "Loop" and len(parameters) > 1 and results:
        parameters[0].notes[notes.PURPOSE] = "current iteration"
        results[0].notes[notes.PURPOSE] = "execution condition"
        bodies.bind_back_edge(results[0], parameters[1])
        states, results = len(parameters) - 2, results[1:]
    elif proto.op_type == "Scan" and "num_scan_inputs" in settings:
        sliced = settings["num_scan_inputs"].i
        if not 0 <= sliced <= len(parameters):
            raise damaged(f"a Scan slices {sliced} inputs and its body has {len(parameters)}")
        states = len(parameters) - sliced
        if "scan_input_axes" in settings:
            input_axes = list(settings["scan_input_axes"].ints)
        if "scan_output_axes" in settings:
            output_axes = list(settings["scan_output_axes"].ints)
    first_sliced = len(parameters) - sliced
    for at, parameter in enumerate(parameters):
        if notes.PURPOSE not in parameter.notes:
            bodies.bind_input(parameter, at, _along(input_axes, at - first_sliced))
    for at, result in enumerate(results):
        is_joined = proto.op_type in ("Loop", "Scan")
        bodies.bind_output(result, at, _along(output_axes, at - states) if is_joined else None)
        if at < states:
            bodies.bind_back_edge(result, parameters[first_sliced - states + at])


def _along(axes: list[int], at: int) -> dict[str, int] | None:
    if at < 0:
        return None
    return {"axis": axes[at] if at < len(axes) else 0}


def _module(node: NodeProto) -> str | None:
    """The dynamo exporter lists the modules around a node, and then the node: ``['', 'mlp', 'mlp.0', 'linear']``."""
    for entry in getattr(node, "metadata_props", ()):
        if entry.key == "pkg.torch.onnx.name_scopes":
            check_names(entry.value)
            scopes: list[str] = re.findall(r"'([^']*)'", entry.value)
            return scopes[-2] if len(scopes) > 1 else ""
    return None


def _operation(node: NodeProto) -> str:
    """An operator may happen to have the name of a graph's inputs or outputs."""
    if spell(node.op_type) in ops.ENDS:
        return f"{node.domain or 'onnx'}::{node.op_type}"
    return node.op_type or "Unknown"


def _check_outputs(node: NodeDesc) -> None:
    """Only an operator of somebody's own domain may be there for its effect alone."""
    is_custom = notes.DOMAIN in node.notes and ops.op_of(node) is ops.op_named(node.node_type) is ops.UNKNOWN
    if not node.outputs and (not is_custom or node.node_type in (ops.CONST, "ReadValue")):
        raise damaged(f"the node {node.name!r} has no output")


def _note_fill(node: NodeDesc, tensor: TensorProto) -> None:
    """The attribute shows only a tensor's type, which for any other operator may be a weight's."""
    if elements(tensor.dims) == 1 and (numbers := values.numbers_of(tensor)):
        node.notes[notes.FILL] = setting_text(numbers, onnx_element_type(tensor.data_type), True, may_be_learned=True)


@dataclass
class _Shared:
    """What all the graphs of one model have in common."""

    inference: Inference
    functions: dict[tuple[str, ...], FunctionProto]
    opset: int
    stored: dict[int, TensorProto] = field(default_factory=dict)  # by the id of its Const
    operations: int = 0  # functions that call functions multiply


class _Scope:
    """One graph. A name that a body takes from outside becomes an input of it, and of the node that runs it."""

    def __init__(
        self, shared: _Shared, name: str, given: dict[str, AttributeProto], parent: _Scope | None = None
    ) -> None:
        self.shared, self.given, self.parent = shared, given, parent
        self.builder = Builder(name)
        self.depth: int = parent.depth + 1 if parent else 0
        self.tensors: dict[str, Tensor] = {}
        self.stored: dict[str, TensorProto] = {}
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

    def _add_constant(self, name: str, output: str, tensor: TensorProto, operation: str, source: Any = None) -> None:
        kind = TensorType(onnx_element_type(tensor.data_type), tuple(map(dimension, tensor.dims)))
        node = self.builder.add(name, operation, [kind], source=source)
        if worth_reading(kind.precision, kind.shape) and (numbers := values.at_hand(tensor)) is not None:
            node.outputs[0].constant = Constant(name, node.node_id, tuple(numbers.reshape(-1).tolist()))
        self.tensors[output], self.stored[output] = (node, node.outputs[0]), tensor
        self.shared.stored[id(node)] = tensor

    def _add_constant_node(self, proto: NodeProto, name: str, attribute: AttributeProto) -> bool:
        if attribute.name in values.LITERALS:
            tensor = values.literal(attribute, name)
        elif attribute.HasField("t"):
            tensor = attribute.t
        else:
            return False
        self._add_constant(name, proto.output[0], tensor, proto.op_type, proto)
        return True

    def read(
        self,
        nodes: Iterable[NodeProto],
        typed: GraphProto,
        inputs: Iterable[ValueInfoProto],
        outputs: Iterable[str],
        graph: GraphProto | None = None,
    ) -> GraphDesc:
        """``typed`` is the same graph with inferred types. ``graph`` holds the initializers, if there are any."""
        check_depth(self.depth)
        types = {value.name: value_type(value.type) for value in (*typed.input, *typed.output, *typed.value_info)}
        constants, sparse_constants = [], []
        if graph is not None:
            constants, sparse_constants = list(graph.initializer), list(graph.sparse_initializer)
        constant_names = {tensor.name for tensor in constants}
        for value in inputs:
            if value.name not in constant_names:
                self.parameters.append(self._add_input(value.name, types.get(value.name, TensorType())))
        for tensor in constants:
            self._add_constant(tensor.name, tensor.name, tensor, ops.CONST)
        for sparse in sparse_constants:
            header = onnx.TensorProto(data_type=sparse.values.data_type, dims=sparse.dims)
            self._add_constant(sparse.values.name, sparse.values.name, header, ops.CONST)
        # Nodes first and edges after, since not every file is in topological order.
        added = []
        for proto, inferred in zip(nodes, typed.node, strict=True):
            added.append((proto, inferred, self._add_node(proto, types)))
        for proto, inferred, node in added:
            if node is not None:
                self._connect(proto, inferred, node)
        for name in outputs:
            self.results.append(self.builder.add_result(name, self.find(name, "an output")))
        return self.builder.graph

    def _attributes(self, proto: NodeProto) -> dict[str, AttributeProto]:
        """Inside a function, an attribute may stand for one of the call's."""
        attributes: dict[str, AttributeProto | None] = {}
        for attribute in proto.attribute:
            if not attribute.ref_attr_name:
                attributes[attribute.name] = attribute
            else:
                attributes[attribute.name] = self.given.get(attribute.ref_attr_name)
        return {name: attribute for name, attribute in attributes.items() if attribute is not None}

    def _add_node(self, proto: NodeProto, types: dict[str, TensorType]) -> NodeDesc | None:
        self.shared.operations += 1
        check_operations(self.shared.operations)
        name = proto.name or next(iter(proto.output), "") or proto.op_type
        attributes = self._attributes(proto)
        if proto.op_type == "Constant" and proto.output:
            for attribute in attributes.values():
                if self._add_constant_node(proto, name, attribute):
                    return None
        attrs = {}
        for key, attribute in attributes.items():
            if not attribute.HasField("g"):
                attrs[key] = values.text_of(proto, attribute)
        outputs = [types.get(output, TensorType())._replace(name=output) for output in proto.output]
        # Room for the tensors that its bodies take from outside is made when they are known.
        node = self.builder.add(name, _operation(proto), outputs, operands=len(proto.input), attrs=attrs, source=proto)
        if proto.op_type in OWN_ORDER and not proto.domain:
            node.notes[notes.SOURCE_TYPE] = f"onnx::{proto.op_type}"
        if proto.domain not in ("", "ai.onnx"):
            node.notes[notes.DOMAIN] = proto.domain
        elif proto.op_type in DEPEND_ON_OPSET and self.shared.opset:
            node.notes[notes.OPSET] = str(self.shared.opset)
        if proto.op_type == "ConstantOfShape" and "value" in attributes:
            _note_fill(node, attributes["value"].t)
        if (module := _module(proto)) is not None:
            node.notes[notes.MODULE] = module
        _check_outputs(node)
        for output, port in zip(proto.output, node.outputs, strict=True):
            if output:
                self.tensors[output] = node, port
        return node

    def _stored_operands(self, proto: NodeProto, ports: Ports) -> dict[str, Any]:
        """Return the numbers of the constants at these ports, by their names, as far as they are at hand."""
        arrays = {}
        for at, name in enumerate(proto.input):
            if str(at) in ports and name in self.stored:
                numbers = values.at_hand(self.stored[name])
                if numbers is not None:
                    arrays[name] = numbers
        return arrays

    def _describe_weights(self, proto: NodeProto, node: NodeDesc) -> None:
        op = ops.op_of(node)
        if proto.op_type == "MatMulNBits" and len(proto.input) > 1 and proto.input[1] in self.stored:
            sizes = {attribute.name: attribute.i for attribute in proto.attribute}
            packed = self.tensors[proto.input[1]][1]
            packed.precision = f"u{sizes.get('bits', 4)}"
            packed.shape = dimension(sizes.get("N")), dimension(sizes.get("K"))
        for name, numbers in self._stored_operands(proto, op.zero_points).items():
            holder, port = self.tensors[name]
            is_centred = False if op.packing else are_centred(numbers, port.precision)
            port.constant = Constant(holder.name, holder.node_id, zero=is_centred)
        if op.width_from:
            arrays = self._stored_operands(proto, op.width_from)
            if bits := stated_width(op, list(arrays.values())):
                node.notes[notes.BITS] = str(bits)

    def _connect(self, proto: NodeProto, inferred: NodeProto, node: NodeDesc) -> None:
        self._describe_weights(proto, node)
        for at, name in enumerate(proto.input):
            if name:
                self.builder.connect(self.find(name, node.name), node, at)
        typed = {attribute.name: attribute.g for attribute in inferred.attribute if attribute.HasField("g")}
        extra: dict[str, int] = {}
        then_first = sorted(self._attributes(proto).items(), key=lambda item: item[0] != "then_branch")
        for key, attribute in then_first:
            if attribute.HasField("g"):
                inner, body = _Scope(self.shared, node.name, self.given, self), attribute.g
                outputs = [value.name for value in body.output]
                node.bodies[_BODY_LABELS.get(key, key)] = inner.read(
                    body.node, typed.get(key, body), body.input, outputs, body
                )
                bind(proto, inner.parameters, inner.results)
                for name, parameter in inner.captured.items():
                    bodies.bind_input(parameter, extra.setdefault(name, len(proto.input) + len(extra)))
        for name, at in extra.items():
            self.builder.connect(self.find(name, node.name), node, at)
        if function := self.shared.functions.get((proto.domain, proto.op_type, getattr(proto, "overload", ""))):
            self._add_function_body(function, proto, node)
        if extra:
            self.builder.make_room(node)

    def _add_function_body(self, function: FunctionProto, call: NodeProto, node: NodeDesc) -> None:
        given = {default.name: default for default in function.attribute_proto}
        given.update(self._attributes(call))
        inputs = [onnx.ValueInfoProto(name=name) for name in function.input]
        for port in node.inputs:
            number = onnx_type_number(port.precision)
            if number and int(port.port_id) < len(inputs):
                shape = None
                if "..." not in port.shape:
                    shape = [None if dim == -1 else dim for dim in port.shape]
                inputs[int(port.port_id)].type.CopyFrom(onnx.helper.make_tensor_type_proto(number, shape))
        inner = _Scope(self.shared, node.name, given, self)
        typed = self.shared.inference.of_function(function, inputs)
        node.bodies["body"] = inner.read(function.node, typed, inputs, function.output)
        bind(call, inner.parameters, inner.results)


def read(model: ModelProto, path: Path | None = None) -> GraphDesc:
    model = cast("ModelProto", getattr(model, "model_proto", model))  # the dynamo exporter's ONNXProgram
    check_model(model)
    graph, inference = model.graph, Inference(model)
    outputs = [value.name for value in graph.output]
    functions: dict[tuple[str, ...], FunctionProto] = {}
    for function in model.functions:
        functions[function.domain, function.name, getattr(function, "overload", "")] = function
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    shared = _Shared(inference, functions, opset)
    described = _Scope(shared, graph.name, {}).read(graph.node, inference.of_graph(), graph.input, outputs, graph)
    for note in note_settings, note_output_ranges:
        note(described, lambda constant: values.numbers_of(shared.stored.get(id(constant))))
    described.store = Tensors(shared.stored, path)
    return described


def read_file(path: Path) -> GraphDesc:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except (DecodeError, UnicodeDecodeError) as error:
        raise ExportError(f"not an ONNX model, or cut short ({first_line(error)}). Export it again.") from error
    return read(model, path)
