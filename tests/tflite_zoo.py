"""TFLite models, built with the schema's own generated code."""

import functools

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

TYPES, CODES = schema.TensorType, schema.BuiltinOperator
RELU, RELU6 = schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.RELU6
LAYERS = ["stem/conv", "block/depthwise", "block/pointwise", "head/hidden", "logits"]
"""Those of `cnn` that have weights."""


def filled(kind, **fields):
    """Return a table of the object API: `filled("Conv2DOptions", strideW=1)`."""
    table = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


def scales(scale, zero_point=0, axis=0):
    scale = np.atleast_1d(scale).astype(np.float32)
    zero_points = np.full(len(scale), zero_point, np.int64)
    return filled("QuantizationParameters", scale=scale, zeroPoint=zero_points, quantizedDimension=axis)


class Net:
    """One subgraph. `Net(parent)` adds another to the same model. A tensor is its index."""

    def __init__(self, parent=None, name="main"):
        empty = {"operatorCodes": [], "subgraphs": [], "signatureDefs": [], "buffers": [schema.BufferT()]}
        self.model = parent.model if parent else filled("Model", version=3, **empty)
        self.graph = filled("SubGraph", name=name, tensors=[], inputs=[], outputs=[], operators=[])
        self.index = len(self.model.subgraphs)
        self.model.subgraphs.append(self.graph)

    def tensor(self, name, shape, kind="FLOAT32", **fields):
        self.graph.tensors.append(filled("Tensor", name=name, shape=list(shape), type=getattr(TYPES, kind), **fields))
        return len(self.graph.tensors) - 1

    def input(self, name, shape, kind="FLOAT32", **fields):
        self.graph.inputs.append(self.tensor(name, shape, kind, **fields))
        return self.graph.inputs[-1]

    def constant(self, name, values, kind=None, shape=None, **fields):
        """`kind` and `shape` are for packed or sparse values."""
        self.model.buffers.append(filled("Buffer", data=np.frombuffer(values.tobytes(), np.uint8)))
        kind, shape = kind or values.dtype.name.upper(), values.shape if shape is None else shape
        return self.tensor(name, shape, kind, buffer=len(self.model.buffers) - 1, **fields)

    def operator(self, builtin, inputs, outputs, options=None, custom=None, **fields):
        number = getattr(CODES, builtin)
        codes = self.model.operatorCodes
        if (number, custom) not in [(code.builtinCode, code.customCode) for code in codes]:
            old = min(number, CODES.PLACEHOLDER_FOR_GREATER_OP_CODES)
            codes.append(filled("OperatorCode", builtinCode=number, deprecatedBuiltinCode=old, customCode=custom))
        index = [(code.builtinCode, code.customCode) for code in codes].index((number, custom))
        operator = filled("Operator", opcodeIndex=index, inputs=list(inputs), outputs=list(outputs), **fields)
        if options is not None:
            kind = type(options).__name__.removesuffix("T")
            if hasattr(schema.BuiltinOptions, kind):
                operator.builtinOptionsType, operator.builtinOptions = getattr(schema.BuiltinOptions, kind), options
            else:
                operator.builtinOptions2Type, operator.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), options
        self.graph.operators.append(operator)

    def add(self, builtin, inputs, name, shape, options=None, kind="FLOAT32", custom=None, **fields):
        """Add an operator with one output, and return that. `fields` are the tensor's."""
        output = self.tensor(name, shape, kind, **fields)
        self.operator(builtin, inputs, [output], options, custom)
        return output

    def finish(self, *outputs, signature=None):
        """The signature calls each end by its tensor's name."""
        self.graph.outputs = list(outputs)
        if signature:
            inputs, results = (
                [filled("TensorMap", name=self.graph.tensors[index].name, tensorIndex=index) for index in ends]
                for ends in (self.graph.inputs, outputs)
            )
            self.model.signatureDefs.append(
                filled("SignatureDef", signatureKey=signature, subgraphIndex=self.index, inputs=inputs, outputs=results)
            )
        return self

    def content(self):
        return packed(self.model)


def packed(model):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def unpacked(content):
    return schema.ModelT.InitFromPackedBuf(content, 0)


@functools.cache
def cnn(seed=0):
    """Return a float CNN with a signature, from `image` [1,8,8,3] to `logits` [1,10]."""
    random, net = np.random.default_rng(seed), Net()

    def layer(builtin, data, name, weight_shape, shape, options):
        fan_in = np.prod(weight_shape) // shape[-1]
        weight = net.constant(f"{name}/weight", random.normal(0, (2 / fan_in) ** 0.5, weight_shape).astype(np.float32))
        bias = net.constant(f"{name}/bias", random.normal(0, 0.1, shape[-1]).astype(np.float32))
        return net.add(builtin, [data, weight, bias], name, shape, options)

    maps, steps = (1, 8, 8, 32), {"strideW": 1, "strideH": 1}
    image = net.input("image", (1, 8, 8, 3))
    options = filled("Conv2DOptions", fusedActivationFunction=RELU, **steps)
    stem = layer("CONV_2D", image, "stem/conv", (32, 3, 3, 3), maps, options)
    options = filled("DepthwiseConv2DOptions", depthMultiplier=1, fusedActivationFunction=RELU6, **steps)
    x = layer("DEPTHWISE_CONV_2D", stem, "block/depthwise", (1, 3, 3, 32), maps, options)
    x = layer("CONV_2D", x, "block/pointwise", (32, 1, 1, 32), maps, filled("Conv2DOptions", **steps))
    x = net.add("ADD", [stem, x], "block/add", maps, filled("AddOptions"))
    axes = net.constant("pool/axes", np.array([1, 2], np.int32))
    x = net.add("MEAN", [x, axes], "pool/mean", (1, 32), filled("ReducerOptions"))
    options = filled("FullyConnectedOptions", fusedActivationFunction=RELU)
    x = layer("FULLY_CONNECTED", x, "head/hidden", (64, 32), (1, 64), options)
    x = layer("FULLY_CONNECTED", x, "logits", (10, 64), (1, 10), filled("FullyConnectedOptions"))
    return net.finish(x, signature="serving_default").content()


def samples(count=8, seed=1):
    """Return inputs for `cnn`."""
    random = np.random.default_rng(seed)
    return [{"image": random.normal(size=(1, 8, 8, 3)).astype(np.float32)} for _ in range(count)]
