"""XNNPACK's kinds of nodes, in the order of the union in its ``schema.fbs``, which has only ever grown at the end."""

from __future__ import annotations

from typing import NamedTuple


class NodeKind(NamedTuple):
    name: str
    node_type: str
    fields: str
    """In their order: ``<`` takes a value, ``>`` gives one, and ``-`` is passed over. A setting has its name, with
    ``[]`` after a list and ``.`` after a real number. Numbers of one name are joined."""


_UNARY, _BINARY = "<input >", "<input <other >"
_WINDOW = "pad_top pad_right pad_bottom pad_left kernel kernel"
_POOLING = f"{_WINDOW} strides strides dilations dilations <input >"
_CONVOLUTION = (
    f"{_WINDOW} strides strides dilations dilations - - groups output_padding output_padding <input <weight <bias >"
)


def _concatenation(count: int) -> NodeKind:
    """The fifth input was added after the other fields."""
    inputs = [f"<input_{at}" if at < count else "-" for at in range(5)]
    return NodeKind(f"concatenate{count}", "Concat", " ".join(["axis", *inputs[:4], ">", "-", inputs[4]]))


_KINDS = (
    NodeKind("add", "Add", _BINARY),
    NodeKind("fully_connected", "FullyConnected", "<input <weight <bias >"),
    NodeKind("softmax", "SoftMax", _UNARY),
    NodeKind("sigmoid", "Sigmoid", _UNARY),
    NodeKind("static_transpose", "Transpose", "- perm[] <input >"),
    NodeKind("clamp", "Clamp", _UNARY),
    NodeKind("conv2d", "Convolution", _CONVOLUTION),
    NodeKind("div", "Divide", _BINARY),
    NodeKind("static_resize_bilinear2d", "Interpolate", "size size <input > flags"),
    NodeKind("static_constant_pad", "Pad", "pads_begin[] pads_end[] value. <input >"),
    NodeKind("avg_pooling2d", "AvgPool", _POOLING),
    NodeKind("minimum", "Minimum", _BINARY),
    NodeKind("depthwise_conv2d", "Convolution", _CONVOLUTION),
    NodeKind("max_pooling2d", "MaxPool", _POOLING),
    NodeKind("multiply", "Multiply", _BINARY),
    NodeKind("subtract", "Subtract", _BINARY),
    NodeKind("floor", "Floor", _UNARY),
    NodeKind("convert", "Convert", _UNARY),
    NodeKind("global_avg_pooling2d", "AvgPool", _UNARY),
    NodeKind("static_reshape", "Reshape", "- shape[] <input >"),
    NodeKind("argmax_pooling2d", "MaxPool", f"{_WINDOW} <input > >"),
    NodeKind("square_root", "Sqrt", _UNARY),
    NodeKind("ceiling", "Ceiling", _UNARY),
    NodeKind("hardswish", "HSwish", _UNARY),
    NodeKind("leaky_relu", "LeakyRelu", "negative_slope. <input >"),
    NodeKind("maximum", "Maximum", _BINARY),
    NodeKind("negate", "Negative", _UNARY),
    NodeKind("square", "square", _UNARY),
    NodeKind("elu", "Elu", "alpha. <input >"),
    NodeKind("abs", "Abs", _UNARY),
    NodeKind("prelu", "PReLU", "<input <slope >"),
    _concatenation(2),
    _concatenation(3),
    _concatenation(4),
    NodeKind("static_slice", "Slice", "- offsets[] sizes[] <input >"),
    NodeKind("scaled_dot_product_attention", "ScaledDotProductAttention", "<query <key <value <scale <mask >"),
    NodeKind("batch_matrix_multiply", "MatMul", "<input <weight >"),
    _concatenation(5),
    NodeKind("conv_transpose2d", "Deconvolution", _CONVOLUTION),
    NodeKind("reciprocal_square_root", "rsqrt", _UNARY),
    NodeKind("log", "Log", _UNARY),
    NodeKind("gelu", "Gelu", _UNARY),
    NodeKind("tanh", "Tanh", _UNARY),
    NodeKind("exp", "Exp", _UNARY),
    NodeKind("sin", "Sin", _UNARY),
    NodeKind("copy", "Identity", _UNARY),
    NodeKind("cos", "Cos", _UNARY),
    NodeKind("approx_gelu", "Gelu", _UNARY),
)
KINDS = dict(enumerate(_KINDS, 1))
