"""The figures of `blame` on small random networks, each made from a seed and quantized by a real toolkit."""

import itertools
from dataclasses import replace

import nncf
import numpy as np
import pytest
from onnxruntime.quantization import QuantType

from tests import onnx_zoo
from tests.accuracy import apart, faults, judging

WIDTHS = (32, 64)
CHANNELS = (4, 8, 12)


def _uneven(net, weights, axis):
    """Give the channels along `axis` sizes that differ a little, or now and then a lot."""
    sizes = np.exp(net.random.normal(0, net.random.choice([0.1, 0.1, 0.8]), weights.shape[axis]))
    shape = [-1 if at == axis else 1 for at in range(weights.ndim)]
    return (weights * (sizes / np.sqrt(np.mean(sizes**2))).reshape(shape)).astype(np.float32)


def _activation(net, x):
    return net(str(net.random.choice(["Relu", "Relu", "Tanh", "LeakyRelu"])), x)


def _linear(net, x, inputs, outputs, forms=("MatMul", "MatMul+Add", "Gemm")):
    matrix, bias = _uneven(net, faults.weight(net, inputs, outputs), 1), net.floats(outputs)
    form = net.random.choice(forms)
    if form == "Gemm":
        return net("Gemm", x, matrix.T.copy(), bias, transB=1)
    product = net("MatMul", x, matrix)
    return product if form == "MatMul" else net("Add", product, bias)


def _trunk(seed):
    """Return a net of two to four dense layers, their output and its width."""
    net = onnx_zoo.Net([faults.ROWS, 32], seed)
    width = int(net.random.choice(WIDTHS))
    x = _activation(net, _linear(net, "x", 32, width, ["MatMul"]))  # the one form that every toolkit takes
    for _ in range(net.random.integers(1, 4)):
        inputs, width = width, int(net.random.choice(WIDTHS))
        x = _activation(net, _linear(net, x, inputs, width))
    return net, x, width


def _case(net, outputs, parts=apart.whole):
    model = faults.finished(net, outputs)
    return faults.Case(model, faults.normal_samples(model, net.random.integers(1000)), faults.STATIC, parts=parts)


def dense(seed):
    net, x, width = _trunk(seed)
    return _case(net, [_linear(net, x, width, 16)])


def conv(seed):
    net, x, channels = onnx_zoo.Net([1, 3, 8, 8], seed), "x", 3
    for number in range(net.random.integers(2, 5)):
        inputs, channels, size = channels, int(net.random.choice(CHANNELS)), int(net.random.choice([1, 3]))
        kernel = _uneven(net, faults.filters(net, inputs, channels, size), 0)
        x = _activation(net, net("Conv", x, kernel, net.floats(channels), pads=[size // 2] * 4))
        if number == 0:
            x = net(str(net.random.choice(["MaxPool", "AveragePool"])), x, kernel_shape=[2, 2], strides=[2, 2])
    return _case(net, [_linear(net, net("Flatten", x), channels * 16, 64, ["MatMul"])])


def residual(seed):
    net, x, width = _trunk(seed)
    for _ in range(net.random.integers(1, 3)):
        x = net("Add", x, _linear(net, _activation(net, _linear(net, x, width, 32)), 32, width))
    return _case(net, [_linear(net, x, width, 16)])  # OpenVINO's compiler can crash on a model that ends in the sum


def _heads(net, x, width):
    """Return two or three outputs, each 16 wide, of very different sizes."""
    sizes = net.random.permutation(np.float32([0.2, 1, 10]))[: net.random.integers(2, 4)]
    return [net("MatMul", x, faults.weight(net, width, 16) * size) for size in sizes]


def several_outputs(seed):
    net, x, width = _trunk(seed)
    return _case(net, _heads(net, x, width))


def final_concat(seed):
    net, x, width = _trunk(seed)
    heads = _heads(net, x, width)
    return _case(net, [net("Concat", *heads, axis=1)], lambda outputs: np.split(outputs[0], len(heads), axis=1))


def _in_onnx(toolkit, **options):
    return lambda case: replace(case, toolkit=toolkit, options=options)


def _in_openvino(toolkit, **options):
    return lambda case: faults.for_openvino(case, toolkit, **options)


NETWORKS = (dense, conv, residual, several_outputs, final_concat)
RECIPES = {
    "qdq": _in_onnx(faults.STATIC),
    "qdq_signed_per_channel": _in_onnx(faults.STATIC, per_channel=True, activation_type=QuantType.QInt8),
    "qoperator": _in_onnx(faults.STATIC, form="QOperator"),
    "dynamic": _in_onnx(faults.DYNAMIC, weight_type=QuantType.QUInt8),
    "nbits": _in_onnx(faults.NBITS),
    "int8_openvino": _in_openvino(faults.NNCF),
    "int4_openvino": _in_openvino(faults.COMPRESS, **{**faults.INT4, "group_size": 16}),
    "weights_int8_openvino": _in_openvino(faults.COMPRESS, mode=nncf.CompressWeightsMode.INT8_ASYM),
}
DRAWS = [
    pytest.param(
        network,
        recipe,
        seed,
        id=f"{network.__name__}-{recipe}-{seed}",
        marks=[pytest.mark.newest] * (recipe == "nbits"),
    )
    for seed, (network, recipe) in enumerate(itertools.product(NETWORKS, RECIPES))
]


@pytest.mark.parametrize(("network", "recipe", "seed"), DRAWS)
def test_figures_and_the_repaired_model_are_those_of_the_runtime(network, recipe, seed):
    case = RECIPES[recipe](network(seed))
    found = judging.blame(case)
    counts = judging.telling_counts(found)
    assert found.layers
    judging.assert_figures_are_true(case, found)
    judging.assert_forecasts_are_kept(case, found, counts)
    if not case.is_openvino:
        for count in counts:
            judging.assert_onnx_runtime_takes_it_as_it_is(found.repaired(count))
