"""TFLite twins from the real quantizer, and a judge that uses the interpreter alone."""

import functools
import re

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import Quantizer
from ai_edge_quantizer.utils.qsv_utils import min_max_update

from tests import tflite_zoo as zoo

SAMPLES = zoo.samples(12)


def quantized(content, config="static", *, in_float=(), float_ends=False, widen=None, averaged=False, **arguments):
    """`widen` names a tensor whose range is made 60 times too wide. `averaged` calibrates as by default."""
    quantizer = Quantizer(content)
    defaults = {"activation_num_bits": 8, "weight_num_bits": 8} if config == "static" else {"num_bits": 8}
    getattr(quantizer, f"add_{config}_config")(".*", "*", **{**defaults, **arguments})
    for name in in_float:
        quantizer.update_quantization_recipe(f"^{name};$", "*", algorithm_key="no_quantize")
    for end in ("INPUT", "OUTPUT") if float_ends else ():
        quantizer.update_quantization_recipe("", end, algorithm_key="no_quantize")
    batches = [SAMPLES] if averaged else [[sample] for sample in SAMPLES]
    each = [quantizer.calibrate({"serving_default": batch}, num_threads=1) for batch in batches]
    ranges = {name: functools.reduce(min_max_update, [one[name] for one in each]) for name in each[0]}
    if widen:
        ranges[widen] = {key: 60 * bound for key, bound in ranges[widen].items()}
    return bytes(quantizer.quantize(ranges or None, enable_progress_report=False).quantized_model)


@functools.cache
def twin(config="static", **options):
    return quantized(zoo.cnn(), config, **options)


def as_from_a_converter(content, suffix=b""):
    """Return it without a signature, with only the old field of each code, and with other names at its ends."""
    model = zoo.unpacked(content)
    graph, model.signatureDefs, model.description = model.subgraphs[0], None, b"TOCO Converted." + suffix
    for code in model.operatorCodes:
        code.deprecatedBuiltinCode, code.builtinCode = max(code.deprecatedBuiltinCode, code.builtinCode), 0
    for at in *graph.inputs, *graph.outputs:
        graph.tensors[at].name += suffix
    return zoo.packed(model)


def run(content, sample, name=None):
    """Return the first output in floats, or the tensor of this name."""
    interpreter = Interpreter(model_content=content, experimental_preserve_all_tensors=name is not None)
    for detail, array in zip(interpreter.get_input_details(), sample.values(), strict=True):
        interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), sample.values(), strict=True):
        scale, zero = detail["quantization"]
        if scale:
            bounds = np.iinfo(detail["dtype"])
            array = np.clip(np.round(array / scale) + zero, bounds.min, bounds.max)
        interpreter.set_tensor(detail["index"], array.astype(detail["dtype"]))
    interpreter.invoke()
    details = [one for one in interpreter.get_tensor_details() if one["name"] == name]
    detail = (details or interpreter.get_output_details())[0]
    (scale, zero), values = detail["quantization"], interpreter.get_tensor(detail["index"]).astype(np.float64)
    return (values - zero) * scale if scale else values


def db(original, other, samples=SAMPLES, name=None):
    """Return the output's signal to noise, in which each sample counts alike; or a tensor's, over all samples."""
    plain, rounded = (np.array([run(one, sample, name).ravel() for sample in samples]) for one in (original, other))
    noise, signal = np.square(plain - rounded).sum(1), np.square(plain).sum(1)
    return -10 * np.log10(noise.sum() / signal.sum() if name else np.mean(noise / signal))


def kernels(content):
    """Return the type of each layer's weight, by the layer's output."""
    graph = zoo.unpacked(content).subgraphs[0]
    layers = [one for one in graph.operators if len(one.inputs) == 3]
    names = [re.sub(r"(_dequant|#2)$", "", graph.tensors[one.outputs[0]].name.decode()) for one in layers]
    return {name: graph.tensors[one.inputs[1]].type for name, one in zip(names, layers, strict=True)}


@functools.cache
def branching():
    """Return a float model with an open batch, whose values are also pooled, joined, reshaped and normalized."""
    random, net = np.random.default_rng(3), zoo.Net()

    def batched(*shape):
        return {"shape": (1, *shape), "shapeSignature": [-1, *shape]}

    def weights(name, *shape):
        weight = random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        return net.constant(f"{name}/w", weight), net.constant(f"{name}/b", np.full(shape[0], 0.1, np.float32))

    image, steps = net.input("image", **batched(8, 8, 3)), {"strideW": 2, "strideH": 2}
    options = zoo.filled("Conv2DOptions", **steps)
    left = net.add("CONV_2D", [image, *weights("left", 5, 3, 3, 3)], "left", options=options, **batched(4, 4, 5))
    options = zoo.filled("Pool2DOptions", filterWidth=2, filterHeight=2, **steps)
    right = net.add("MAX_POOL_2D", [image], "right", options=options, **batched(4, 4, 3))
    options = zoo.filled("ConcatenationOptions", axis=3)
    x = net.add("CONCATENATION", [left, right], "joined", options=options, **batched(4, 4, 8))
    x = net.add("RESHAPE", [x, net.constant("shape", np.array([-1, 128], np.int32))], "flat", **batched(128))
    options = zoo.filled("FullyConnectedOptions")
    x = net.add("FULLY_CONNECTED", [x, *weights("dense", 6, 128)], "dense;bias", options=options, **batched(6))
    x = net.add("SOFTMAX", [x], "scores", options=zoo.filled("SoftmaxOptions", beta=1.0), **batched(6))
    return net.finish(x, signature="serving_default").content()


def with_uneven_channels(layer):
    """Return the CNN in which one output channel of a layer is 100 times larger, and nearly unused after it."""
    model = zoo.unpacked(zoo.cnn())
    tensors = {tensor.name.decode(): tensor for tensor in model.subgraphs[0].tensors}
    following = zoo.LAYERS[zoo.LAYERS.index(layer) + 1]
    for name, axis, factor in (layer, -1 if "depthwise" in layer else 0, 100), (following, -1, 0.01):
        tensor = tensors[f"{name}/weight"]
        values = model.buffers[tensor.buffer].data.view(np.float32).reshape(tensor.shape).copy()
        np.moveaxis(values, axis, 0)[0] *= factor
        model.buffers[tensor.buffer].data = values.ravel().view(np.uint8)
    return zoo.packed(model)
