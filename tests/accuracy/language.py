"""A tiny language model whose layers differ in how much their rounding hurts, and its twins of 4 and 8 bits."""

from functools import cache
from typing import NamedTuple

import nncf
import numpy as np
import onnx
import openvino as ov
from onnx import numpy_helper
from openvino import opset13 as op

from tests import onnx_zoo
from tests.accuracy import apart, faults

WORDS, WIDTH, BLOCKS, TOKENS = 96, 32, 8, 12
LOUD_BLOCKS = 2, 5
SAMPLES = [{"x": row} for row in np.random.default_rng(1).integers(0, WORDS, (12, 1, TOKENS))]
UNSEEN = [{"x": row} for row in np.random.default_rng(2).integers(0, WORDS, (24, 1, TOKENS))]


def model(tied=False):
    """Gated residual blocks, of which two add far more to the stream than the others."""
    net = onnx_zoo.Net([1, TOKENS], input_type=onnx.TensorProto.INT64)
    net.stored.append(numpy_helper.from_array(net.floats(WORDS, WIDTH), "table"))
    x = net("Gather", "table", "x", name="/embed/Gather")
    for block in range(BLOCKS):
        stem, sizes = f"/layers.{block}", np.exp(net.random.normal(size=2 * WIDTH) / 2).astype(np.float32)
        up = net("MatMul", x, faults.weight(net, WIDTH, 2 * WIDTH) * sizes, name=f"{stem}/up/MatMul")
        gate = net("MatMul", x, faults.weight(net, WIDTH, 2 * WIDTH), name=f"{stem}/gate/MatMul")
        product = net("Mul", up, net("Tanh", gate, name=f"{stem}/Tanh"), name=f"{stem}/Mul")
        down = faults.weight(net, 2 * WIDTH, WIDTH) * (0.9 if block in LOUD_BLOCKS else 0.08)
        x = net("Add", x, net("MatMul", product, down, name=f"{stem}/down/MatMul"), name=f"{stem}/Add")
    head = net("Transpose", "table", name="/head/Transpose") if tied else faults.weight(net, WIDTH, WORDS)
    return faults.finished(net, [net("MatMul", x, head, name="/head/MatMul")], opset=21)


def in_openvino(tied=False):
    """Each weight is stored as [outputs, inputs], as a model from PyTorch has it."""
    converted = faults.in_openvino(model(tied))
    for node in converted.get_ops():
        if node.get_type_name() == "MatMul":
            source = node.input_value(1).get_node()
            is_turned = source.get_type_name() == "Transpose"
            stored = source.input_value(0) if is_turned else op.constant(source.get_data().T.copy()).output(0)
            node.input(1).replace_source_output(stored)
            node.set_transpose_b(True)
    converted.validate_nodes_and_infer_types()
    return converted


def stateful():
    """The stream after a loud block is added to what earlier calls left."""
    converted = in_openvino()
    [stream] = [node for node in converted.get_ops() if node.get_friendly_name() == f"/layers.{LOUD_BLOCKS[0]}/Add"]
    readers = stream.output(0).get_target_inputs()
    total = op.add(stream, op.read_value(op.constant(np.zeros((1, TOKENS, WIDTH), np.float32)), "memory"), name="total")
    for reader in readers:
        reader.replace_source_output(total.output(0))
    return ov.Model(converted.get_results(), [op.assign(total, "memory")], converted.get_parameters())


class Twins(NamedTuple):
    original: object
    quantized: object
    fallback: object


def _compressed(original, **options):
    int4 = nncf.compress_weights(original.clone(), **{**faults.INT4, "group_size": 16, **options})
    return Twins(original, int4, nncf.compress_weights(original.clone()))


def _nbits(bits):
    from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig

    return faults.NBITS.run(model(), SAMPLES, algo_config=DefaultWeightOnlyQuantConfig(block_size=32, bits=bits))


_TWINS = {
    "openvino": lambda: _compressed(in_openvino()),
    "awq": lambda: _compressed(in_openvino(), awq=True),
    "stateful": lambda: _compressed(stateful()),
    "tied": lambda: _compressed(in_openvino(tied=True)),
    "nbits": lambda: Twins(model(), _nbits(4), _nbits(8)),
    "dynamic": lambda: Twins(model(), _nbits(4), faults.DYNAMIC.run(model(), SAMPLES, per_channel=True)),
}
KINDS = tuple(_TWINS)
NEWEST = "nbits", "dynamic", "awq"


@cache
def twins(kind):
    return _TWINS[kind]()


def logits(network, samples):
    return np.concatenate([outputs[0] for outputs in apart.run_exactly(network, samples)]).astype(np.float64)


def _logarithms(scores):
    return scores - np.log(np.exp(scores).sum(-1, keepdims=True))


def kl(expected, actual):
    wanted, given = _logarithms(expected), _logarithms(actual)
    return (np.exp(wanted) * (wanted - given)).sum(-1).mean()


def top1(expected, actual):
    return (expected.argmax(-1) == actual.argmax(-1)).mean()


def cosine(expected, actual):
    lengths = np.linalg.norm(expected, axis=-1) * np.linalg.norm(actual, axis=-1)
    return ((expected * actual).sum(-1) / lengths).mean()


def db(expected, actual):
    return apart.decibels([[one] for one in expected], [[one] for one in actual])
