"""Measures models with their runtimes alone. It is the judge of `blame`, so it imports nothing of the package."""

import copy
import math
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino as ov
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

NO_ERROR_DB = 200.0
NOT_A_NUMBER_DB = -200.0

_EXACT_OPENVINO = {
    "INFERENCE_PRECISION_HINT": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    "KV_CACHE_PRECISION": "f32",
    "LP_TRANSFORMS_MODE": "NO",
    "SNIPPETS_MODE": "DISABLE",  # their compiler can crash on a sound float model
    "INFERENCE_NUM_THREADS": 1,
}
# Where each integer kernel of ONNX Runtime takes its weight, and that weight's zero point.
_WEIGHT_OPERANDS = {
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
    "QGemm": (3, 5),
    "MatMulInteger": (1, 3),
    "ConvInteger": (1, 3),
}
_CORE = ov.Core()


def whole(outputs):
    """Take each output as one part."""
    return outputs


def decibels(expected, actual, parts=whole):
    """Return the signal to noise of two runs. `parts` cuts one sample's outputs into what counts on its own."""
    return _in_decibels(np.mean(_noise_ratios(expected, actual, parts)))


def part_decibels(expected, actual, parts=whole):
    return [_in_decibels(ratio) for ratio in _noise_ratios(expected, actual, parts)]


def _noise_ratios(expected, actual, parts):
    """Return one for each part: the mean over the samples, which count alike."""
    ratios = []
    for signal, rounded in zip(_by_part(expected, parts), _by_part(actual, parts), strict=True):
        with np.errstate(all="ignore"):
            energies = np.array([np.square(one).sum() for one in signal])
            noises = np.array([np.square(one - other).sum() for one, other in zip(signal, rounded, strict=True)])
            pooled = noises / energies.mean()
            ratios.append(np.mean(pooled if signal[0].size < 8 else np.minimum(noises / energies, pooled.clip(1))))
    return ratios


def _by_part(runs, parts):
    by_part = zip(*(parts(outputs) for outputs in runs), strict=True)
    return [[np.asarray(array, np.float64) for array in arrays] for arrays in by_part]


def _in_decibels(ratio):
    if not math.isfinite(ratio):
        return NOT_A_NUMBER_DB
    if ratio == 0:
        return NO_ERROR_DB
    return min(-10 * math.log10(ratio), NO_ERROR_DB)


def run_with_defaults(model, samples):
    """Return each sample's list of outputs, or None if the model does not run."""
    if isinstance(model, onnx.ModelProto):
        return _run_session(model, samples, onnxruntime.SessionOptions())
    try:
        return _run_program(_CORE.compile_model(model, "CPU"), samples)
    except RuntimeError:
        return None


def run_exactly(model, samples):
    """Return each sample's list of outputs, with no error but the rounding that the model spells out."""
    if isinstance(model, ov.Model):
        if _openvino_computes_in_f16(model):
            return [_evaluate(model, sample) for sample in samples]
        return _run_program(_CORE.compile_model(model, "CPU", _EXACT_OPENVINO), samples)
    if _onnx_computes_in_f16(model):
        evaluator = ReferenceEvaluator(model)
        with np.errstate(all="ignore"):
            return [evaluator.run(None, sample) for sample in samples]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return _run_session(_with_unsigned_weights(model), samples, options)


def weights_quantized_on_loading(model):
    """Return how many float weights of an ONNX model ONNX Runtime's default optimizations turn into integers."""
    return _float_weights_once_loaded(model, ["WeightBiasQuantization"]) - _float_weights_once_loaded(model, [])


def _float_weights_once_loaded(model, disabled):
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # The level above this one only changes layouts, and pads the weights for them.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(Path(folder) / "optimized.onnx")
        onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"], disabled_optimizers=disabled
        )
        graph = onnx.load(options.optimized_model_filepath).graph
    quantized = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    floats = [one for one in graph.initializer if one.data_type == onnx.TensorProto.FLOAT and one.name not in quantized]
    return sum(math.prod(tensor.dims) for tensor in floats if len(tensor.dims) > 1)


def _run_session(model, samples, options):
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return [session.run(None, sample) for sample in samples]


def _run_program(program, samples):
    request, runs = program.create_infer_request(), []
    for sample in samples:
        request.reset_state()
        runs.append([array.copy() for array in request.infer(sample).to_tuple()])
    return runs


def _evaluate(model, sample):
    """Run OpenVINO's reference operations, which keep f16 where the CPU plugin widens it."""
    inputs = [ov.Tensor(sample[port.any_name]) for port in model.inputs]
    outputs = [ov.Tensor(port.element_type, port.shape) for port in model.outputs]
    assert model.evaluate(outputs, inputs)
    return [tensor.data.copy() for tensor in outputs]


def _openvino_computes_in_f16(model):
    """Weights are often decompressed in f16, so only the layers tell."""
    layers = [node for node in model.get_ops() if node.get_type_name() in ("MatMul", "Convolution")]
    return any(layer.get_output_element_type(0) == ov.Type.f16 for layer in layers)


def _onnx_computes_in_f16(model):
    return any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer)


def _with_unsigned_weights(model):
    """Add 128 to signed weights and their zero points. The sums stay the same, and u8 by u8 never saturates."""
    model = copy.deepcopy(model)
    signed = {tensor.name: tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.INT8}
    shifted = {}
    for node in model.graph.node:
        for at in _WEIGHT_OPERANDS.get(node.op_type, ()):
            if node.input[at] in signed:
                values = numpy_helper.to_array(signed[node.input[at]]).astype(np.int16) + 128
                node.input[at] += ".unsigned"
                shifted[node.input[at]] = numpy_helper.from_array(values.astype(np.uint8), node.input[at])
    model.graph.initializer.extend(shifted.values())
    return model
