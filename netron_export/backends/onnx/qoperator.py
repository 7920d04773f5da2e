"""Spells ONNX's QOperator form as QDQ, in which every layer takes and gives floats, as its float twin does."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from netron_export import ops
from netron_export.errors import ExportError, require
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.ops.layout import output_channel_axes
from netron_export.ops.record import Op

onnx = require("onnx", "running an ONNX model")

_NOT_STANDARD = "channels_last", "opset"
_AXIS_FROM_OPSET = 13


class Spelled(NamedTuple):
    operator: Any
    nodes: list[Any]
    """They compute the same."""


def op_of_proto(node: Any) -> Op:
    return ops.op_of(NodeDesc("", "", node.op_type, notes={notes.DOMAIN: node.domain or "ai.onnx"}))


class _Spelling:
    def __init__(self, node: Any, op: Op, domain: str) -> None:
        self.node, self.op, self.domain = node, op, domain
        self.operands = list(node.input)
        self.nodes: list[Any] = []

    def _add(self, op_type: str, inputs: list[str], **attributes: Any) -> str:
        output = f"{self.node.output[0]}/{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op_type, inputs, [output], output, **attributes))
        return output

    def _channel_axis(self) -> int:
        attrs = {attribute.name: str(attribute.i) for attribute in self.node.attribute}
        return output_channel_axes(self.op.float_form or "", attrs, "1")[0]

    def _bias_scale(self) -> str:
        """QGemm adds its bias to the integer sums, and so scales it by ``alpha`` too."""
        scale = self._add("Mul", [self.operands[1], self.operands[4]])
        for attribute in self.node.attribute:
            if attribute.name == "alpha":
                alpha = onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, [], [attribute.f])
                scale = self._add("Mul", [scale, self._add("Constant", [], value=alpha)])
        return scale

    def _float_operand(self, at: int) -> str:
        operands = self.operands
        if str(at) in self.op.bias:
            return self._add(ops.DEQUANTIZE, [operands[at], self._bias_scale()], axis=0, domain=self.domain)
        if str(at + 1) not in self.op.ranges:  # a condition
            return str(operands[at])
        return self._add(ops.DEQUANTIZE, operands[at : at + 3], axis=self._channel_axis(), domain=self.domain)

    def spelled(self) -> list[Any]:
        node, op = self.node, self.op
        if any(attribute.name == "channels_last" and attribute.i for attribute in node.attribute):
            raise ExportError(
                "ONNX Runtime's optimizer has rewritten this model. Pass the one that the quantizer wrote."
            )
        data = [at for at, name in enumerate(self.operands) if name and str(at) not in op.ranges]
        own_ranges = {at + step for at in data if str(at) not in op.bias for step in (1, 2)}
        output_range = [name for at, name in enumerate(self.operands) if name and at not in (*data, *own_ranges)]
        result = self._add(
            node.op_type.removeprefix("QLinear").removeprefix("Q"), [self._float_operand(at) for at in data]
        )
        self.nodes[-1].name = node.name.removesuffix("_quant")
        self.nodes[-1].attribute.extend(
            attribute for attribute in node.attribute if attribute.name not in _NOT_STANDARD
        )
        if node.op_type == "QLinearSoftmax" and all(attribute.name != "axis" for attribute in node.attribute):
            self.nodes[-1].attribute.append(onnx.helper.make_attribute("axis", -1))  # also where Softmax takes 1
        if output_range:
            self._add("QuantizeLinear", [result, *output_range])
        self.nodes[-1].output[0] = node.output[0]
        return self.nodes


def _quantized_table(node: Any, stored: set[str]) -> str:
    """Return the float name of the table that a node looks up, if ONNX Runtime has quantized it."""
    if node.op_type != "Gather" or not node.input[0].endswith("_quantized"):
        return ""
    table = str(node.input[0]).removesuffix("_quantized")
    return table if {f"{table}_quantized", f"{table}_scale", f"{table}_zero_point"} <= stored else ""


def _spelled_lookup(node: Any, table: str) -> list[Any]:
    """Rows that go on as integers are scaled back and quantized again, so that the lookup has a float result."""
    rows, scale, zero_point = node.output[0], f"{table}_scale", f"{table}_zero_point"
    lookup = onnx.helper.make_node("Gather", node.input, [f"{rows}/0"], node.name)
    lookup.attribute.extend(node.attribute)
    return [
        lookup,
        onnx.helper.make_node(ops.DEQUANTIZE, [f"{rows}/0", scale, zero_point], [f"{rows}/1"], f"{rows}/1"),
        onnx.helper.make_node(ops.QUANTIZE, [f"{rows}/1", scale, zero_point], [rows], f"{rows}/2"),
    ]


def spell_as_qdq(model: Any, opset: int) -> list[Spelled]:
    """Change the model, and return what was replaced. The numbers that it computes stay the same."""
    # ONNX Runtime's own dequantizer takes a scale for each channel in every opset.
    domain = "" if opset >= _AXIS_FROM_OPSET else "com.microsoft"
    nodes, replaced = [], []
    stored = {tensor.name for tensor in model.graph.initializer}
    readers = defaultdict(list)
    for node in model.graph.node:
        for name in node.input:
            readers[name].append(node.op_type)
    for node in onnx.GraphProto(node=model.graph.node).node:
        op = op_of_proto(node)
        if op.float_form and (node.op_type.startswith("QLinear") or node.op_type == "QGemm"):
            replaced.append(Spelled(node, _Spelling(node, op, domain).spelled()))
            nodes += replaced[-1].nodes
        elif (table := _quantized_table(node, stored)) and readers[node.output[0]] != [ops.DEQUANTIZE]:
            replaced.append(Spelled(node, _spelled_lookup(node, table)))
            nodes += replaced[-1].nodes
        else:
            nodes.append(node)
    if replaced:
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        if domain and all(entry.domain != domain for entry in model.opset_import):
            model.opset_import.append(onnx.helper.make_opsetid(domain, 1))
    return replaced
