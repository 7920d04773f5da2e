"""Small ONNX models, built node by node, and ONNX Runtime's own quantizers to run on them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

MICROSOFT = "com.microsoft"


class Net:
    """Each call adds a node and returns its output's name. An array among the operands becomes an initializer."""

    def __init__(self, shape, seed=0, input_type=onnx.TensorProto.FLOAT):
        self.random, self.nodes, self.stored = np.random.default_rng(seed), [], []
        self.input = helper.make_tensor_value_info("x", input_type, shape)

    def floats(self, *shape):
        return self.random.normal(0, 0.3, shape).astype(np.float32)

    def bytes(self, *shape, dtype=np.uint8):
        return self.random.integers(0, 127, shape).astype(dtype)

    def __call__(self, op_type, *operands, name=None, domain="", **attrs):
        name = name or f"{op_type.lower()}{len(self.nodes)}"
        inputs = []
        for at, operand in enumerate(operands):
            if not isinstance(operand, str):
                self.stored.append(numpy_helper.from_array(np.asarray(operand), f"{name}.in{at}"))
                operand = self.stored[-1].name
            inputs.append(operand)
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, domain=domain, **attrs))
        return f"{name}_out"

    def model(self):
        output = helper.make_tensor_value_info(self.nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "net", [self.input], [output], self.stored)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", 21), *[helper.make_opsetid(domain, 1) for domain in domains]]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def mlp(seed=0):
    net = Net([2, 64], seed)
    net("MatMul", net("Relu", net("MatMul", "x", net.floats(64, 96), name="fc1")), net.floats(96, 8), name="fc2")
    return net.model()


def gemms(seed=0):
    net = Net([2, 8], seed)
    hidden = net("Relu", net("Gemm", "x", net.floats(12, 8), net.floats(12), name="fc1", transB=1))
    net("Gemm", hidden, net.floats(4, 12), net.floats(4), name="fc2", transB=1)
    return net.model()


def residual(seed=0):
    """Three convolutions with 12 + 4, 16 + 4 and 16 + 2 parameters, around an Add and a Concat."""
    net = Net([1, 3, 4, 4], seed)
    first = net("Conv", "x", net.floats(4, 3, 1, 1), net.floats(4), name="first")
    total = net("Add", first, net("Conv", first, net.floats(4, 4, 1, 1), net.floats(4), name="second"), name="sum")
    net("Conv", net("Concat", total, first, name="both", axis=1), net.floats(2, 8, 1, 1), net.floats(2), name="last")
    return net.model()


def samples(model, seed=0, count=8):
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    return [{"x": x} for x in np.random.default_rng(seed).normal(size=(count, *shape)).astype(np.float32)]


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, data):
        self.data = iter(data)

    def get_next(self):
        return next(self.data, None)


def static(model, folder, form="QDQ", data=None, **options):
    onnx.save(model, folder / "float.onnx")
    reader = _Reader(data or samples(model))
    options = {"activation_type": quantization.QuantType.QUInt8, **options}
    quantization.quantize_static(
        folder / "float.onnx", folder / "static.onnx", reader, quantization.QuantFormat[form], **options
    )
    return onnx.load(folder / "static.onnx")


def dynamic(model, folder, **options):
    onnx.save(model, folder / "float.onnx")
    quantization.quantize_dynamic(folder / "float.onnx", folder / "dynamic.onnx", **options)
    return onnx.load(folder / "dynamic.onnx")
