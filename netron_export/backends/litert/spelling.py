"""Spells integer operators as float ones between quantizers, so that every layer takes and gives floats."""

from __future__ import annotations

from dataclasses import replace

from netron_export.backends.litert.model import Graph, Operator, Tensor, operator

_WITH_BIAS = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "CONV_3D"
# On floats these would compute something else, or nothing.
_KEPT = "CUSTOM", "CAST", "BITCAST", "DEQUANTIZE", "DENSIFY", "READ_VARIABLE", "ASSIGN_VARIABLE"


def _can_be_spelled(one: Operator) -> bool:
    if one.kind in _KEPT or one.bodies or one.intermediates:
        return False
    if one.kind == "QUANTIZE":
        return one.operands[0].is_quantized
    if any(tensor.table.isVariable or tensor.table.sparsity for tensor in one.operands):
        return False
    return any(tensor.is_quantized and tensor.data is None for tensor in (*one.operands, *one.outputs))


class Spelling:
    """A graph that also takes and gives floats. It shares its integer tensors with the original."""

    def __init__(self, original: Graph) -> None:
        self.original = original
        self.operators: list[Operator] = []
        self.rounded: dict[Tensor, Tensor] = {}
        """For a float tensor that the original does not have, the integers that it computes or takes instead."""
        self.replaced: dict[Operator, list[Operator]] = {}
        """By integer operator, those that compute the same. The quantizers of its outputs come last."""
        self._dequantized: dict[Tensor, Tensor] = {}

        inputs = [self._unrounded(tensor) for tensor in original.inputs]
        self.operators += self._quantizers(inputs)
        for one in original.operators:
            if _can_be_spelled(one):
                self._spell(one)
            else:
                self.operators.append(one)
        outputs = [self._as_float(tensor) if tensor.is_quantized else tensor for tensor in original.outputs]
        self.graph = Graph(inputs, outputs, self.operators, original.name)

    def _unrounded(self, tensor: Tensor) -> Tensor:
        if not tensor.is_quantized:
            return tensor
        plain = tensor.like(tensor.name, "float32")
        self.rounded[plain] = tensor
        return plain

    def _quantizers(self, tensors: list[Tensor]) -> list[Operator]:
        return [operator("QUANTIZE", [one], self.rounded[one]) for one in tensors if one in self.rounded]

    def _as_float(self, tensor: Tensor) -> Tensor:
        if tensor not in self._dequantized:
            self._dequantized[tensor] = tensor.like(f"{tensor.name}/dequantized", "float32")
            self.operators.append(operator("DEQUANTIZE", [tensor], self._dequantized[tensor]))
        return self._dequantized[tensor]

    def _spell(self, one: Operator) -> None:
        inputs: list[Tensor | None] = []
        for tensor in one.inputs:
            if tensor and (tensor.is_quantized or (tensor.has_scale and one.kind in _WITH_BIAS)):
                tensor = self._as_float(tensor)
            inputs.append(tensor)
        if one.kind == "QUANTIZE":
            self.replaced[one] = [replace(one, inputs=inputs)]
        else:
            outputs = [self._unrounded(tensor) for tensor in one.outputs]
            self.replaced[one] = [replace(one, inputs=inputs, outputs=outputs), *self._quantizers(outputs)]
        self.operators += self.replaced[one]
