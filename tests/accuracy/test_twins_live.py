"""Twins are never refused, however a toolkit has reworked their weights; a model of another checkpoint is."""

import copy
from dataclasses import replace

import nncf
import numpy as np
import openvino as ov
import openvino.opset13 as op
import pytest
from onnx import numpy_helper

from netron_export import ExportError
from tests import onnx_zoo, zoo
from tests.accuracy import apart, drawn, faults, judging

MODES = nncf.CompressWeightsMode


def gated():
    """Its inputs are alike and of uneven size, so that the methods that look at data move the weights far."""
    case = faults.awq()
    random = np.random.default_rng(0)
    mixing = random.normal(size=(4, 32)) * np.exp(random.normal(size=32)) / 4
    inputs = random.normal(size=(faults.SAMPLES, 1, 8, 4)) @ mixing + random.normal(0, 0.02, (faults.SAMPLES, 1, 8, 32))
    return replace(case, samples=[{"x": x} for x in inputs.astype(np.float32)], options={})


def compressed(mode=MODES.INT4_ASYM, group_size=16, **options):
    case = gated()
    if options:
        options["dataset"] = nncf.Dataset(case.samples)
    return replace(case, options={"mode": mode, "group_size": group_size, "all_layers": True, **options})


def convolutions():
    """Grouped, depthwise and transposed ones, before norms with gains of both signs."""
    net, x = onnx_zoo.Net([1, 8, 4, 4]), "x"
    for kind, groups in ("Conv", 2), ("Conv", 8), ("ConvTranspose", 1), ("ConvTranspose", 2), ("Conv", 1):
        x = net(kind, x, faults.filters(net, 8 // groups, 8), group=groups, pads=[1] * 4)
        gain = np.exp(net.floats(8) * 2) * np.float32([1, -1] * 4)
        x = net("Relu", net("BatchNormalization", x, gain, net.floats(8), net.floats(8), np.ones(8, np.float32)))
    model = faults.finished(net, [x])
    return faults.Case(model, faults.normal_samples(model), faults.STATIC)


def from_tensorflow():
    """Channels come last, so a Transpose stands on each side of a convolution, and before its weight."""
    net, x = onnx_zoo.Net([1, 6, 6, 8]), "x"
    for number, (groups, size) in enumerate([(1, 3), (8, 3), (1, 1)]):
        stored = faults.filters(net, 8 // groups, 8, size).transpose(2, 3, 1, 0).copy()
        x, kernel = net("Transpose", x, perm=[0, 3, 1, 2]), net("Transpose", stored, perm=[3, 2, 0, 1])
        x = net("Conv", x, kernel, group=groups, auto_pad="SAME_UPPER", name=f"model/conv{number}/Conv2D:0")
        x = net("Add", net("Transpose", x, perm=[0, 2, 3, 1]), net.floats(8), name=f"model/conv{number}/BiasAdd")
        x = net("Clip", x, np.float32(0), np.float32(6))
    x = net("MatMul", net("ReduceMean", x, axes=[1, 2], keepdims=0), faults.weight(net, 8, 16))
    model = faults.finished(net, [x])
    return faults.Case(model, faults.normal_samples(model), faults.STATIC)


def _old_weight(values, form):
    """Return a weight as the Post-Training Optimization Tool stored it, in one of its releases."""
    high = np.abs(values).max((1, 2, 3), keepdims=True)
    integers = np.round(values / high * 127).astype(np.int8)
    if form == "float":
        return op.fake_quantize(_half(values), _half(-high), _half(high), _half(-high), _half(high), 255)
    if form == "levels":
        return op.fake_quantize(op.convert(op.constant(integers), "f32"), _half(-127), _half(127), -high, high, 255)
    shifted = op.subtract(op.convert(op.constant(integers), "f16"), op.convert(op.constant(np.int8(0)), "f16"))
    return op.convert(op.multiply(shifted, (high / 127).astype(np.float16)), "f32")


def _half(values):
    return op.convert(op.constant(np.asarray(values, np.float16)), "f32")


def _old_detector(form=None):
    """A single-shot detector. With a `form` it is quantized, has other names, and a bias that was corrected into it."""
    random, image = np.random.default_rng(0), zoo.parameter("x", (1, 3, 8, 8))

    def rounded(x, low, high):
        return op.fake_quantize(x, _half(low), _half(high), _half(low), _half(high), 256) if form else x

    def convolution(x, name, inputs, outputs, groups=1):
        values = random.normal(0, (groups / inputs / 9) ** 0.5, (outputs, inputs // groups, 3, 3)).astype(np.float32)
        weight, layer = _old_weight(values, form) if form else _half(values), op.convolution
        if groups > 1:
            weight, layer = op.reshape(weight, np.int64([groups, 1, 1, 3, 3]), False), op.group_convolution
        x = layer(x, weight, [1, 1], [1, 1], [1, 1], [1, 1], name=None if form else f"{name}/WithoutBiases")
        bias = random.normal(0, 0.1, (1, outputs, 1, 1))
        if groups > 1:
            return op.add(x, _half(bias / 100)) if form else x
        return op.add(x, _half(bias), name=None if form else name)

    def flat(x):
        return op.reshape(op.transpose(x, np.int64([0, 2, 3, 1])), np.int64([0, -1]), True)

    def size_of(x):
        return op.strided_slice(op.shape_of(x), np.int64([2]), np.int64([4]), np.int64([1]), [0], [0])

    x = rounded(op.multiply(image, _half(np.full((1, 3, 1, 1), 0.9))), -4, 4)
    x = rounded(op.relu(convolution(x, "stem", 3, 8)), 0, 4)
    boxes, scores, priors = [], [], []
    for level in range(2):
        x = rounded(op.relu(convolution(x, f"depthwise{level}", 8, 8, 8)), 0, 4)
        x = op.max_pool(x, [2, 2], [1, 1], [0, 0], [0, 0], [2, 2]).output(0)
        boxes.append(flat(convolution(x, f"box{level}", 8, 4)))
        scores.append(flat(convolution(x, f"score{level}", 8, 2)))
        attributes = {"min_size": [2.0 + level], "offset": 0.5, "variance": [0.1, 0.1, 0.2, 0.2]}
        priors.append(op.unsqueeze(op.prior_box(size_of(x), size_of(image), attributes), np.int64([0])))
    shares = op.softmax(op.reshape(op.concat(scores, 1), np.int64([1, -1, 2]), False), 2)
    attributes = {"keep_top_k": [8], "nms_threshold": 0.45, "normalized": True, "background_label_id": 0}
    attributes["code_type"] = "caffe.PriorBoxParameter.CENTER_SIZE"
    found = op.detection_output(
        op.concat(boxes, 1), op.reshape(shares, np.int64([1, -1]), False), op.concat(priors, 2), attributes
    )
    found.set_friendly_name("detection_out")
    return judging.read_again(ov.Model([found], [image]))


@pytest.mark.parametrize("form", ["float", "levels", "scaled"])
def test_detector_of_the_old_optimization_tool_is_measured(form):
    inputs = np.random.default_rng(1).normal(size=(faults.SAMPLES, 1, 3, 8, 8)).astype(np.float32)
    toolkit = faults.Toolkit(None, lambda *_: _old_detector(form), "")
    case = faults.Case(_old_detector(), [{"x": x} for x in inputs], toolkit)
    report = judging.blame(case)
    assert report.to_dict()["not_measured"] == []
    own = {layer["name"].removesuffix("/WithoutBiases"): layer["own_db"] for layer in report.layers}
    for name in "stem", "depthwise0", "depthwise1", "box0", "box1", "score0", "score1":
        assert 20 < own[name] < 60
    assert case.output_db(report.repaired(len(report.layers))) > judging.EXACT_DB


def test_square_weight_that_is_also_used_transposed_is_no_harm():
    """OpenVINO's CPU may get the float model wrong, so ONNX Runtime is the judge."""
    net = onnx_zoo.Net([2, 8, 32])
    net.stored.append(numpy_helper.from_array(faults.weight(net, 32, 32), "tied"))
    hidden = net("Tanh", net("MatMul", "x", "tied"))
    model = faults.finished(net, [net("MatMul", hidden, net("Transpose", "tied", perm=[1, 0]))])
    case = faults.for_openvino(faults.Case(model, faults.normal_samples(model), faults.NNCF))
    measured = apart.decibels(apart.run_exactly(model, case.samples), apart.run_exactly(case.quantized, case.samples))
    facts = judging.blame(case).to_dict()
    assert facts["not_measured"] == []
    assert facts["output_db"] == pytest.approx(measured, abs=judging.TOLERANCE_DB)
    assert measured > 20


def clipped():
    """The weights' ranges are a third of what they need."""
    ranges = {"rmin": np.float32(-0.3), "rmax": np.float32(0.3)}
    overrides = {f"fc{number}.in1": [ranges] for number in range(3)}
    return replace(faults.sound(), options={"extra_options": {"TensorQuantOverrides": overrides}})


TWINS = {
    "clipped": clipped,
    "gptq": lambda: compressed(gptq=True),
    "gptq_per_channel": lambda: compressed(MODES.INT4_SYM, -1, gptq=True),
    "awq_and_scale_estimation": lambda: compressed(awq=True, scale_estimation=True),
    "scale_estimation_per_channel": lambda: compressed(MODES.INT4_SYM, -1, scale_estimation=True),
    "lora_correction": lambda: compressed(lora_correction=True),
    "nf4": lambda: compressed(MODES.NF4),
    "fp8": lambda: replace(gated(), toolkit=faults.NNCF, options={"mode": nncf.QuantizationMode.FP8_E4M3}),
    "smooth_quant": lambda: replace(gated(), toolkit=faults.NNCF, options={"model_type": nncf.ModelType.TRANSFORMER}),
    "bias_correction": lambda: faults.for_openvino(convolutions(), fast_bias_correction=False),
    "convolutions_nncf": lambda: replace(convolutions(), toolkit=faults.NNCF),
    "norms_folded": lambda: replace(convolutions(), options={"pre_process": True}),
    "tied_per_channel": lambda: replace(faults.tied(), toolkit=faults.STATIC, options={"per_channel": True}),
    "tensorflow": from_tensorflow,
    "tensorflow_per_channel": lambda: replace(from_tensorflow(), options={"per_channel": True}),
    "tensorflow_openvino": lambda: faults.for_openvino(from_tensorflow()),
}


@pytest.mark.newest
@pytest.mark.parametrize("name", TWINS)
def test_twins_with_reworked_weights_are_measured(name):
    case = TWINS[name]()
    report = judging.blame(case)
    assert report.layers
    judging.assert_figures_are_true(case, report)


@pytest.mark.newest
@pytest.mark.parametrize("recipe", [name for name in drawn.RECIPES if name not in ("nbits", "int4_openvino")])
def test_weights_that_moved_by_a_tenth_are_refused(recipe):
    """Rounding to 4 bits moves them as far, so there they cannot be told from twins."""
    sound, random = faults.sound(), np.random.default_rng(7)
    tuned = copy.deepcopy(sound.original)
    for tensor in tuned.graph.initializer:
        values = numpy_helper.to_array(tensor)
        moved = values + random.normal(0, 0.1 * values.std(), values.shape).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(moved, tensor.name))
    case = drawn.RECIPES[recipe](sound)
    other = faults.Toolkit(None, lambda *_: case.quantized, "")
    with pytest.raises(ExportError, match="not those that were rounded"):
        judging.blame(faults.Case(faults.in_openvino(tuned) if case.is_openvino else tuned, case.samples, other)).layers  # noqa: B018
