"""Spells a model's rounding out in arithmetic, where OpenVINO's CPU would not do just what the model says."""

from __future__ import annotations

import math
from typing import Any

from netron_export.backends.base import Model, Value
from netron_export.errors import first_line, require

ov = require("openvino", "running an OpenVINO model")
op = require("openvino.opset13", "running an OpenVINO model")

_FRACTION_BITS, _LOWEST_EXPONENT = 10, -14
_OVERFLOWS_FROM = 65_520


def reason_of(error: Exception) -> str:
    """OpenVINO lists the files that an error passed through first."""
    return first_line(RuntimeError(str(error).strip().rpartition("\n")[2]))


def _number(value: float) -> Value:
    return op.constant(value, ov.Type.f32)


def _rounded(half: Value) -> Value:
    """The CPU drops a Convert to f16, so the rounding is spelled out in arithmetic."""
    wide = op.convert(half, "f32")
    size = op.absolute(wide)
    normal_size = op.clamp(op.multiply(size, _number(2.0**-_LOWEST_EXPONENT)), 1, 2.0**30)
    exponent = op.floor(op.multiply(op.log(normal_size), _number(1 / math.log(2))))
    step = op.power(_number(2.0), op.add(exponent, _number(_LOWEST_EXPONENT - _FRACTION_BITS)))
    nearest = op.multiply(op.round(op.divide(wide, step), "half_to_even"), step)
    infinite = op.divide(wide, op.subtract(step, step))
    return op.convert(op.select(op.less(size, _number(_OVERFLOWS_FROM)), nearest, infinite), "f16").output(0)


def _varying(model: Model) -> list[Any]:
    """Return the operations whose results depend on the inputs."""
    nodes = {}
    for node in model.get_ordered_ops():
        is_start = node.get_type_name() in ("Parameter", "ReadValue")
        if is_start or any(value.get_node().get_name() in nodes for value in node.input_values()):
            nodes[node.get_name()] = node
    return list(nodes.values())


def round_halves(model: Model) -> None:
    """The CPU widens f16. Change the model, so that each f16 tensor rounds and overflows as on a GPU."""
    for node in _varying(model):
        for output in node.outputs():
            if output.get_element_type() == ov.Type.f16 and (readers := output.get_target_inputs()):
                rounded = _rounded(output)
                for reader in readers:
                    reader.replace_source_output(rounded)


def _fake_quantized(node: Any) -> Value:
    data, low, high, out_low, out_high = (op.convert(value, "f32") for value in node.input_values())
    steps = _number(node.get_attributes()["levels"] - 1)
    span = op.maximum(op.subtract(high, low), _number(1e-30))
    inside = op.minimum(op.maximum(data, low), high)
    level = op.round(op.multiply(op.subtract(inside, low), op.divide(steps, span)), "half_to_even")
    value = op.add(op.multiply(level, op.divide(op.subtract(out_high, out_low), steps)), out_low)
    return op.convert(value, node.get_output_element_type(0)).output(0)


def spell_quantizers(model: Model) -> None:
    """The CPU fuses a FakeQuantize with the arithmetic before it, and for some layouts drops a part of that."""
    for node in _varying(model):
        if node.get_type_name() == "FakeQuantize":
            spelled = _fake_quantized(node)
            for reader in node.output(0).get_target_inputs():
                reader.replace_source_output(spelled)


def widen_pointwise_weights(model: Model) -> None:
    """Store the integers of 1x1 convolutions as floats. Without integer kernels, the CPU fails to rewrite them."""
    for node in model.get_ops():
        if node.get_type_name() != "Convolution" or any(size != 1 for size in node.get_input_partial_shape(1)[2:]):
            continue
        source = node.input_value(1).get_node()
        while source.get_type_name() in ("Multiply", "Subtract", "Reshape"):
            source = source.input_value(0).get_node()
        stored = source.input_value(0).get_node() if source.get_type_name() == "Convert" else source
        if stored.get_type_name() == "Constant" and stored.get_element_type() in (ov.Type.i8, ov.Type.u8):
            source.output(0).replace(op.constant(stored.get_data(), source.get_element_type()).output(0))


def untie_square_weights(model: Model) -> None:
    """The CPU knows a packed weight by its address and shape, and so takes a square one for its own transpose."""
    uses: dict[int, bool] = {}
    for node in model.get_ordered_ops():
        if node.get_type_name() != "MatMul":
            continue
        steps, source = [], node.input_value(1).get_node()
        while source.get_type_name() in ("Convert", "Transpose"):
            steps.append(source.get_type_name())
            source = source.input_value(0).get_node()
        if source.get_type_name() != "Constant" or source.get_element_type() not in (ov.Type.f32, ov.Type.f16):
            continue
        stored, turns = source.data, steps.count("Transpose") % 2 == 1
        is_turned = turns != node.get_attributes()["transpose_b"]
        if stored.shape == (len(stored),) * 2 and uses.setdefault(stored.ctypes.data, is_turned) != is_turned:
            own = op.constant((stored.T if turns else stored).copy(), node.get_input_element_type(1))
            node.input(1).replace_source_output(own.output(0))
