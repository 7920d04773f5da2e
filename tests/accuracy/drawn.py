"""Draws a small ONNX graph and a real toolkit from a seed, and holds `blame` against the runtime on them.

A graph is a chain of blocks. Each takes and gives [batch, 8, 32], so any block can read any earlier result.
"""

from dataclasses import replace

import nncf
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType

from tests import onnx_zoo
from tests.accuracy import apart, faults, judging

ROWS, WIDTH = 8, 32
_UNARY = "Relu", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign", "HardSigmoid"
_UNARY += "HardSwish", "Erf", "Abs", "Neg", "Sin", "Identity", "Dropout"


def _ints(*values):
    return np.array(values, np.int64)


class Drawing(onnx_zoo.Net):
    def __init__(self, seed):
        super().__init__([1, ROWS, WIDTH], seed)
        self.results, self.shared = ["x"], []

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def happens(self, chance):
        return self.random.random() < chance

    def earlier(self):
        return self.pick(*self.results)

    def held(self, array):
        """Return the name of a weight, which an initializer or a Constant node holds."""
        if self.happens(0.2):
            return self("Constant", value=numpy_helper.from_array(array))
        self.stored.append(numpy_helper.from_array(array, f"weight{len(self.stored)}"))
        return self.stored[-1].name

    def square(self):
        """Return a matrix whose channels differ in size, and that other layers may use too."""
        if not self.shared or self.happens(0.7):
            sizes = np.exp(self.random.normal(0, self.pick(0.1, 0.1, 0.6), WIDTH)).astype(np.float32)
            self.shared.append(self.held(faults.weight(self, WIDTH, WIDTH) * sizes / sizes.mean() * np.float32(0.7)))
        return self.pick(self.shared[-1], self.shared[-1], *self.shared)

    def several(self, count, *operands, **attrs):
        first = self(*operands, **attrs)
        self.nodes[-1].output.extend(f"{first}{number}" for number in range(1, count))
        return list(self.nodes[-1].output)

    def restored(self, x):
        """Return the tensor in the common shape, which may be computed from the input's."""
        if self.happens(0.6):
            return self("Reshape", x, _ints(-1, ROWS, WIDTH))
        batch = self("Unsqueeze", self("Gather", self("Shape", self.earlier()), np.int64(0)), _ints(0))
        return self("Reshape", x, self("Concat", batch, _ints(ROWS, WIDTH), axis=0))

    def picture(self, x):
        return self("Reshape", x, _ints(-1, ROWS, 4, 8))


def dense(net, x):
    product = net("MatMul", x, net.square())
    return net("Add", product, net.floats(WIDTH)) if net.happens(0.5) else product


def gemm(net, x):
    bias = [net.floats(WIDTH)] * net.happens(0.7)
    return net.restored(net("Gemm", net("Flatten", x, axis=2), net.square(), *bias, transB=net.pick(0, 1)))


def activation(net, x):
    if net.happens(0.3):
        operands = net.pick(("Clip", x, np.float32(0), np.float32(6)), ("PRelu", x, net.floats(WIDTH)))
        return net(*operands)
    return net(net.pick(*_UNARY), x)


def convolution(net, x):
    groups, size = net.pick(1, 1, 2, ROWS), net.pick(1, 3)
    kernel, bias = net.held(faults.filters(net, ROWS // groups, ROWS, size)), [net.floats(ROWS)] * net.happens(0.6)
    x = net(
        net.pick("Conv", "Conv", "ConvTranspose"), net.picture(x), kernel, *bias, group=groups, pads=[size // 2] * 4
    )
    if net.happens(0.4):
        gain, variance = net.random.uniform(0.5, 1.5, (2, ROWS)).astype(np.float32)
        x = net("BatchNormalization", x, gain, net.floats(ROWS), net.floats(ROWS), variance)
    return net.restored(net("Relu", x) if net.happens(0.5) else x)


def pooling(net, x):
    x = net(net.pick("MaxPool", "AveragePool"), net.picture(x), kernel_shape=[2, 2], strides=[2, 2])
    if net.happens(0.3):
        return net.restored(net("Tile", x, _ints(1, 1, 2, 2)))
    return net.restored(net("Resize", x, "", np.float32([1, 1, 2, 2]), mode=net.pick("nearest", "linear")))


def excitation(net, x):
    x = net.picture(x)
    gate = net("Conv", net("GlobalAveragePool", x), faults.filters(net, ROWS, ROWS, 1), net.floats(ROWS))
    return net.restored(net("Mul", x, net("Sigmoid", gate)))


def joined(net, x):
    if net.happens(0.2):
        return net("MatMul", net("Concat", x, net.earlier(), axis=2), faults.weight(net, 2 * WIDTH, WIDTH))
    return net(net.pick("Add", "Add", "Sum", "Mul", "Max", "Min"), x, net.earlier())


def norm(net, x):
    if net.happens(0.3):
        return net("LayerNormalization", x, 1 + net.floats(WIDTH), net.floats(WIDTH))
    if net.happens(0.3):
        return net("InstanceNormalization", x, 1 + net.floats(ROWS), net.floats(ROWS))
    centred = net("Sub", x, net("ReduceMean", x, axes=[-1]))
    variance = net("ReduceMean", net("Pow", centred, np.float32(2)), axes=[-1])
    return net("Div", centred, net("Sqrt", net("Add", variance, np.float32(0.5))))


def attention(net, x):
    scores = net("MatMul", dense(net, x), net("Transpose", net.earlier(), perm=[0, 2, 1]))
    width = net("Cast", net("Gather", net("Shape", x), np.int64(2)), to=TensorProto.FLOAT)
    return net("MatMul", net("Softmax", net("Div", scores, width), axis=-1), x)


def split(net, x):
    wide = net("MatMul", x, faults.weight(net, WIDTH, 3 * WIDTH))
    first, second, third = net.several(3, "Split", wide, _ints(WIDTH, WIDTH, WIDTH), axis=2)
    net.results.append(third)
    return net("Mul", dense(net, first) if net.happens(0.5) else first, net("Tanh", second))


def shifted(net, x):
    padded = net("Pad", x, _ints(0, 1, 0, 0, 0, 0))
    return net("Squeeze", net("Unsqueeze", net("Slice", padded, _ints(0), _ints(ROWS), _ints(1)), _ints(1)), _ints(1))


def masked(net, x):
    """Booleans choose between two tensors that are equal at the border, so a tipped comparison changes little."""
    other = net.earlier()
    is_larger = net("Greater", x, other) if net.happens(0.5) else net("Not", net("Less", x, other))
    if net.happens(0.5):
        return net("Where", net("And", is_larger, np.ones(WIDTH, bool)), x, other)
    return net("Add", other, net("Mul", net("Sub", x, other), net("Cast", is_larger, to=TensorProto.FLOAT)))


def positions(net, x):
    places = net("Range", np.int64(0), net("Gather", net("Shape", x), np.int64(1)), np.int64(1))
    table = net.square() if net.happens(0.5) else net.floats(ROWS, WIDTH)
    return net("Add", x, net("Expand", net("Gather", table, places), net("Shape", x)))


def tied(net, x):
    return net("MatMul", x, net("Transpose", net.square(), perm=[1, 0]))


def _value(name, element_type=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element_type, [None, ROWS, WIDTH] if element_type == 1 else [])


def _body(net, build):
    """Return the nodes that `build` adds, and its result. They may read all that the graph has so far."""
    start, shared = len(net.nodes), list(net.shared)
    result = build()
    nodes, net.shared = net.nodes[start:], shared
    net.nodes[start:] = [None] * len(nodes)  # so that no later node takes their names
    return nodes, result


def branches(net, x):
    bodies = {}
    for name in "then_branch", "else_branch":
        nodes, result = _body(net, lambda: net.pick(dense, activation)(net, net.pick(x, x, net.earlier())))
        bodies[name] = helper.make_graph(nodes, name, [], [_value(result)])
    return net("If", net("Greater", net("ReduceMax", "x", keepdims=0), np.float32(net.pick(-99, 99))), **bodies)


def loop(net, x):
    count, going, state = (f"{name}{len(net.nodes)}" for name in ("count", "going", "state"))
    nodes, results = _body(net, lambda: (net("Identity", going), net("Tanh", net("Add", dense(net, state), x))))
    inputs = [_value(count, TensorProto.INT64), _value(going, TensorProto.BOOL), _value(state)]
    body = helper.make_graph(nodes, "step", inputs, [_value(results[0], TensorProto.BOOL), _value(results[1])])
    return net.restored(net("Loop", np.int64(2), np.True_, net.earlier(), body=body))


BLOCKS = (dense, gemm, activation, activation, convolution, convolution, pooling, excitation, joined, joined, norm)
BLOCKS += (attention, split, shifted, masked, positions, tied, branches, loop)


def graph(seed):
    """Return a float model, and samples for it."""
    net = Drawing(seed)
    for block in [dense, *[net.pick(*BLOCKS) for _ in range(net.random.integers(2, 6))]]:
        net.results.append(block(net, net.results[-1]))
    outputs = [dense(net, net.results[-1]) if net.happens(0.5) else net.results[-1]]
    outputs += [net.earlier()] * net.happens(0.4) + ["x"] * net.happens(0.1)
    nodes, naming = list(filter(None, net.nodes)), net.pick("own", "own", "own", "none", "some", "same")
    for node in nodes:
        if naming == "none" or (naming == "some" and net.happens(0.5)):
            node.name = ""
        elif naming == "same" and node.op_type == "Constant":  # ONNX Runtime refuses other nodes of one name
            node.name = "constant"
    batch = net.pick(1, 2, "batch")
    x, *ends = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, ROWS, WIDTH])
        for name in ["x", *dict.fromkeys(outputs)]
    )
    whole = helper.make_graph(nodes, "drawn", [x], ends, net.stored)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model)
    inputs = net.random.normal(size=(faults.SAMPLES, 1 if batch == 1 else 2, ROWS, WIDTH)).astype(np.float32)
    return model, [{"x": one} for one in inputs]


def _in_onnx(toolkit, **options):
    return lambda case: replace(case, toolkit=toolkit, options=options)


def _in_openvino(toolkit, **options):
    def recipe(case):
        case = faults.for_openvino(case, toolkit, **options)
        if len(case.original.get_ops()) % 5 == 0:
            for node in case.original.get_ops():
                if node.get_type_name() == "Reshape":  # unlike ONNX Runtime, OpenVINO takes nodes of one name
                    node.set_friendly_name("reshape")
        return case

    return recipe


RECIPES = {
    "qdq": _in_onnx(faults.STATIC),
    "qdq_signed_per_channel": _in_onnx(faults.STATIC, per_channel=True, activation_type=QuantType.QInt8),
    "qdq_pre_processed": _in_onnx(faults.STATIC, pre_process=True),
    "qoperator": _in_onnx(faults.STATIC, form="QOperator"),
    "dynamic": _in_onnx(faults.DYNAMIC, weight_type=QuantType.QUInt8),
    "dynamic_in_bodies": _in_onnx(faults.DYNAMIC, op_types_to_quantize=["MatMul"], extra_options={"EnableSubgraph": 1}),
    "nbits": _in_onnx(faults.NBITS),
    "float16": _in_onnx(faults.FLOAT16),
    "nncf_int8": _in_onnx(faults.NNCF),
    "nncf_weights": _in_onnx(faults.COMPRESS),
    "int8_openvino": _in_openvino(faults.NNCF),
    "int4_openvino": _in_openvino(faults.COMPRESS, **{**faults.INT4, "group_size": 16}),
    "weights_int8_openvino": _in_openvino(faults.COMPRESS, mode=nncf.CompressWeightsMode.INT8_ASYM),
}


def recipe_of(seed):
    return list(RECIPES)[seed % len(RECIPES)]


def case_of(seed):
    """Return a seed's case; or None if the toolkit fails, its model does not run, or OpenVINO gets the float one wrong."""
    model, samples = graph(seed)
    expected = apart.run_exactly(model, samples)
    try:
        case = RECIPES[recipe_of(seed)](faults.Case(model, samples, faults.STATIC))
        runs = case.deployed_db(case.quantized) is not None and case.output_db(case.quantized) is not None
        runs = runs and apart.decibels(expected, case.expected) > judging.EXACT_DB
    except Exception:  # the toolkits' and the runtimes' errors have no common base
        return None
    return case if runs else None


def assert_blame_answers(case):
    found = judging.blame(case)
    counts = judging.telling_counts(found)
    judging.assert_figures_are_true(case, found)
    judging.assert_forecasts_are_kept(case, found, counts)
    for count in () if case.is_openvino else counts:
        judging.assert_onnx_runtime_takes_it_as_it_is(found.repaired(count))
