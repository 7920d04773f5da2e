"""ONNX files, changed field by field."""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from google.protobuf.message import DecodeError

from netron_export import ops
from tests import onnx_zoo
from tests.strategies import ODD_TEXTS

SUFFIX = ".onnx"
NOT_UTF8 = "<not UTF-8>"  # protobuf takes no such text, so it is put into the bytes
NUMBERS = [*range(-2, 27), 64, 65, 2**31 - 1, 2**40, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 8.0, 1e38, float("inf"), float("nan")]
WORDS = [*ODD_TEXTS, *[NOT_UTF8] * 4, "ai.onnx.ml", onnx_zoo.MICROSOFT, "value_int", "value_floats", "bits", "axis"]
OPERATORS = sorted(
    {schema.name for schema in onnx.defs.get_all_schemas()}.union(ops.DOMAINS[onnx_zoo.MICROSOFT], ops.DOMAINS["qonnx"])
)

NESTED = """<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
g (int64 n, bool flag, float[batch,2] x, float[5,2] xs) => (float[batch,2] y, float[2] total, float[5,2] sums) {
    w = Constant <value = float[2,2] {1, 2, 3, 4}> ()
    shape = Constant <value_ints = [-1, 2]> ()
    flat = Reshape (x, shape)
    dense = local.Dense <slope = 0.25> (flat, w)
    y = Loop (n, flag, dense) <body = b (int64 i, bool c, float[batch,2] h) => (bool c2, float[batch,2] h2) {
        c2 = Identity (c)
        h2 = If (c) <then_branch = t () => (float[batch,2] a) <float[2] k = {1, 2}> { a = Add (h, k) },
                     else_branch = e () => (float[batch,2] b) { b = MatMul (h, w) }>
    }>
    start = Constant <value_floats = [0.0, 1.0]> ()
    total, sums = Scan (start, xs) <num_scan_inputs = 1, body = s (float[2] acc, float[2] item) => (float[2] acc2, float[2] out) {
        acc2 = Add (acc, item)
        out = Identity (acc2)
    }>
}
<domain: "local", opset_import: ["" : 21]>
Dense <slope> (a, b) => (c) { p = MatMul (a, b)  c = LeakyRelu <alpha: float = @slope> (p) }"""


def narrow():
    net = onnx_zoo.Net([2, 16])
    rounded = net("Quant", "x", np.float32(1), np.float32(0), np.float32(4), domain="qonnx.custom_op.general")
    clipped = net("Clip", net("QuantizeLinear", rounded, np.float32(1), np.int8(0)), np.int8(-8), np.int8(7))
    data = net("DequantizeLinear", clipped, np.float32(1), np.int8(0))
    sizes = {"K": 16, "N": 4, "bits": 4, "block_size": 16}
    net("MatMulNBits", data, net.bytes(4, 1, 8), net.floats(4), net.bytes(4), domain=onnx_zoo.MICROSOFT, **sizes)
    return net.model()


def write_seeds(corpus):
    with tempfile.TemporaryDirectory() as scratch:
        models = [
            onnx_zoo.residual(),
            onnx_zoo.static(onnx_zoo.residual(), Path(scratch)),
            onnx_zoo.static(onnx_zoo.residual(), Path(scratch), "QOperator"),
            onnx_zoo.dynamic(onnx_zoo.gemms(), Path(scratch)),
            onnx.parser.parse_model(NESTED),
            narrow(),
        ]
    for number, model in enumerate(models):
        onnx.save(model, corpus / f"{number}{SUFFIX}")


def is_list(value):
    return hasattr(value, "extend")


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if is_list(value) else [value]:
                yield from messages(inner)


def new_value(field, everything, pick):
    """Take what the same field holds elsewhere in the model, or something odd."""
    if field.message_type:
        return pick.choice([message for message in everything if message.DESCRIPTOR is field.message_type])
    if pick.random() < 0.4:
        value = getattr(pick.choice([m for m in everything if m.DESCRIPTOR is field.containing_type]), field.name)
        return pick.choice(value) if is_list(value) else value
    if field.type == field.TYPE_STRING:
        return pick.choice(OPERATORS if field.name == "op_type" else WORDS)
    if field.type == field.TYPE_BYTES:
        return pick.randbytes(pick.choice([0, 1, 4, 8, 16]))
    return pick.choice(REALS if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE) else NUMBERS)


def change(message, field, everything, pick):
    held = getattr(message, field.name)
    if pick.random() < 0.15:
        message.ClearField(field.name)
    elif is_list(held) and pick.random() < 0.3:
        del held[pick.randrange(len(held))]
    elif is_list(held) and not field.message_type and pick.random() < 0.6:
        held[pick.randrange(len(held))] = new_value(field, everything, pick)
    elif field.message_type:
        copy = new_value(field, everything, pick).SerializeToString()
        (held.add() if is_list(held) else held).ParseFromString(copy)
    elif is_list(held):
        held.append(new_value(field, everything, pick))
    else:
        setattr(message, field.name, new_value(field, everything, pick))


def insert_operator(graph, pick):
    """Put any operator, with any operands, behind a node. Changes of single fields would seldom get this far."""
    before = pick.choice(graph.node)
    known = ["", *[tensor.name for tensor in graph.initializer], *before.input]
    outputs = pick.choice([before.output[:1], before.output[:1], [before.output[0], ""], []])
    if outputs:
        before.output[0] = f"tensor{pick.getrandbits(32)}"
    operands = [before.output[0], *pick.choices(known, k=pick.choice([0, 1, 2, 3, 8]))]
    domain = pick.choice(["", "", onnx_zoo.MICROSOFT, "custom"])
    position = list(graph.node).index(before) + 1
    graph.node.insert(position, onnx.helper.make_node(pick.choice(OPERATORS), operands, outputs, domain=domain))


def change_any_field(model, pick):
    everything = list(messages(model))
    nodes = [message for message in everything if isinstance(message, onnx.NodeProto | onnx.AttributeProto)]
    message = pick.choice(pick.choice([everything, nodes]))
    present = [field for field, _ in message.ListFields()]
    change(message, pick.choice(pick.choice([present, present, message.DESCRIPTOR.fields])), everything, pick)


def mutate(data, pick):
    with suppress(DecodeError, ValueError, TypeError, IndexError):  # no model, or a change that protobuf does not allow
        model = onnx.load_from_string(data)
        if pick.random() < 0.2:
            insert_operator(model.graph, pick)
        else:
            change_any_field(model, pick)
        return model.SerializeToString().replace(NOT_UTF8.encode(), b"\xff" * len(NOT_UTF8))
    return None


def as_file(data):
    return data
