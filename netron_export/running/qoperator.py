"""Spells ONNX's QOperator form as QDQ, in which every layer takes and gives floats, as its float twin does."""

from __future__ import annotations

from typing import Any

from netron_export import ops
from netron_export.errors import ExportError, require
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.ops.record import Op

onnx = require("onnx", "running an ONNX model")

_NOT_STANDARD = "channels_last", "opset"


class _Spelling:
    def __init__(self, node: Any, op: Op) -> None:
        self.node, self.op = node, op
        self.operands = list(node.input)
        self.nodes: list[Any] = []

    def _add(self, op_type: str, inputs: list[str], **attributes: Any) -> str:
        output = f"{self.node.output[0]}/{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op_type, inputs, [output], output, **attributes))
        return output

    def _channel_axis(self) -> int:
        is_transposed = any(attribute.name == "transB" and attribute.i for attribute in self.node.attribute)
        return 0 if is_transposed or self.op.float_form == "Convolution" else -1

    def _float_operand(self, at: int) -> str:
        operands = self.operands
        if str(at) in self.op.bias:
            return self._add("DequantizeLinear", [operands[at], self._add("Mul", [operands[1], operands[4]])], axis=0)
        if str(at + 1) not in self.op.ranges:  # a condition
            return str(operands[at])
        return self._add("DequantizeLinear", operands[at : at + 3], axis=self._channel_axis())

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
        self.nodes[-1].name = node.name.removesuffix("_quant") or result
        self.nodes[-1].attribute.extend(
            attribute for attribute in node.attribute if attribute.name not in _NOT_STANDARD
        )
        if output_range:
            self._add("QuantizeLinear", [result, *output_range])
        self.nodes[-1].output[0] = node.output[0]
        return self.nodes


def spell_as_qdq(model: Any) -> None:
    """Change the model. The numbers that it computes stay the same."""
    nodes = []
    for node in model.graph.node:
        op = ops.op_of(NodeDesc("", "", node.op_type, notes={notes.DOMAIN: node.domain or "ai.onnx"}))
        is_qoperator = op.float_form and (node.op_type.startswith("QLinear") or node.op_type == "QGemm")
        nodes += _Spelling(node, op).spelled() if is_qoperator else [node]
    if len(nodes) > len(model.graph.node):
        spelled = onnx.GraphProto(node=nodes)
        del model.graph.node[:]
        model.graph.node.extend(spelled.node)
