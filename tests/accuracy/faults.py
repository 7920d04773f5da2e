"""Small float models with a planted fault, each with the real toolkit that quantizes it, and with samples.

`case(name)` builds one of `CASES`, once. A name ends in `openvino` if its models are OpenVINO's.
"""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path

import nncf
import numpy as np
import onnx
import openvino as ov
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers import float16

from tests import onnx_zoo
from tests.accuracy import apart

SAMPLES = 12
LAYERS = 6
ROWS = 8
ANCHORS = 64


@dataclass(frozen=True)
class Toolkit:
    name: str | None
    """As the advice spells it. None if the model has changed hands since, so that no one toolkit is right."""
    run: Callable
    """Takes a float model that it may change, the samples, and the toolkit's own options."""
    leaves_out_by: str


@dataclass(frozen=True)
class Case:
    original: onnx.ModelProto | ov.Model
    samples: list[dict]
    toolkit: Toolkit
    options: dict = field(default_factory=dict)
    guilty: tuple[str, ...] = ()
    """The layers of the float model that may fairly be named as the worst."""
    parts: Callable = apart.whole

    @cached_property
    def quantized(self):
        return self.quantize()

    def quantize(self, **extra):
        """Quantize the float model anew, with further options of the toolkit."""
        model = self.original.clone() if self.is_openvino else copy.deepcopy(self.original)
        return self.toolkit.run(model, self.samples, **{**self.options, **extra})

    def quantize_without(self, names):
        keyword = self.toolkit.leaves_out_by
        value = nncf.IgnoredScope(names=list(names)) if keyword == "ignored_scope" else list(names)
        return self.quantize(**{keyword: value})

    @property
    def is_openvino(self):
        return isinstance(self.original, ov.Model)

    @cached_property
    def expected(self):
        return apart.run_exactly(self.original, self.samples)

    def output_db(self, model, places=None):
        """Return what the model's own rounding does, on the samples at `places` or on all."""
        places = places or range(len(self.samples))
        actual = apart.run_exactly(model, [self.samples[at] for at in places])
        return apart.decibels([self.expected[at] for at in places], actual, self.parts)

    def part_dbs(self, model):
        return apart.part_decibels(self.expected, apart.run_exactly(model, self.samples), self.parts)

    def deployed_db(self, model):
        """Return what a user gets from the runtime's defaults on this processor, or None if they do not compile."""
        actual = apart.run_with_defaults(model, self.samples)
        return None if actual is None else apart.decibels(self.expected, actual, self.parts)


# The toolkits


def _quantize_static(model, samples, form="QDQ", pre_process=False, **options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if pre_process:
            onnx.save(model, folder / "raw.onnx")
            quantization.quant_pre_process(folder / "raw.onnx", folder / "fused.onnx", skip_symbolic_shape=True)
            model = onnx.load(folder / "fused.onnx")
        return onnx_zoo.static(model, folder, form, samples, **options)


def _quantize_dynamic(model, samples, **options):
    with tempfile.TemporaryDirectory() as name:
        return onnx_zoo.dynamic(model, Path(name), **options)


def _matmul_nbits(model, samples, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer  # older releases lack it

    quantizer = MatMulNBitsQuantizer(model, **{"block_size": 32, **options})
    quantizer.process()
    return quantizer.model.model


def _to_float16(model, samples, **options):
    converted = float16.convert_float_to_float16(model, keep_io_types=True, **options)
    converted = quantization.onnx_model.ONNXModel(converted)
    converted.topological_sort()  # the toolkit appends its casts
    return converted.model


def _nncf_quantize(model, samples, **options):
    return nncf.quantize(model, nncf.Dataset(samples), subset_size=len(samples), **options)


def _compress_weights(model, samples, **options):
    return nncf.compress_weights(model, **options)


STATIC = Toolkit("quantize_static", _quantize_static, "nodes_to_exclude")
DYNAMIC = Toolkit("quantize_dynamic", _quantize_dynamic, "nodes_to_exclude")
NBITS = Toolkit("MatMulNBitsQuantizer", _matmul_nbits, "nodes_to_exclude")
FLOAT16 = Toolkit("convert_float_to_float16", _to_float16, "node_block_list")
NNCF = Toolkit("nncf.quantize", _nncf_quantize, "ignored_scope")
COMPRESS = Toolkit("nncf.compress_weights", _compress_weights, "ignored_scope")

INT4 = {"mode": nncf.CompressWeightsMode.INT4_ASYM, "group_size": 32, "all_layers": True}


def in_openvino(model):
    return ov.Core().read_model(model.SerializeToString())


def for_openvino(case, toolkit=NNCF, **options):
    """Read the float model into OpenVINO, and quantize it there."""
    return replace(case, original=in_openvino(case.original), toolkit=toolkit, options=options)


def read_into_openvino(case):
    """Quantize the ONNX model, and then read both into OpenVINO."""

    def run(model, samples, **options):
        return in_openvino(case.quantize(**options))

    toolkit = Toolkit(None, run, case.toolkit.leaves_out_by)
    return replace(case, original=in_openvino(case.original), toolkit=toolkit)


# The pieces


def finished(net, outputs, opset=17, more_inputs=()):
    """Return the net as a model whose outputs have their types and shapes."""
    graph = helper.make_graph(net.nodes, "net", [net.input, *more_inputs], [], net.stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    inferred = {value.name: value for value in onnx.shape_inference.infer_shapes(model).graph.value_info}
    model.graph.output.extend(inferred[name] for name in outputs)
    onnx.checker.check_model(model)
    return model


def weight(net, inputs, outputs):
    """Return a matrix that keeps the size of what passes through it and a Relu."""
    return net.random.normal(0, (2 / inputs) ** 0.5, (inputs, outputs)).astype(np.float32)


def filters(net, inputs, outputs, size=3):
    return weight(net, inputs * size * size, outputs).T.reshape(outputs, inputs, size, size).copy()


def normal_samples(model, seed=1):
    return onnx_zoo.samples(model, seed, SAMPLES)


def _integers(*values):
    return np.array(values, np.int64)


def _dense(net, x, matrix, name, form, **attrs):
    bias = net.floats(matrix.shape[1]) / 4
    if form.startswith("Gemm"):
        return net("Gemm", x, matrix.T.copy(), *[bias] * (form == "Gemm"), name=name, transB=1, **attrs)
    product = net("MatMul", x, matrix, name=name)
    return product if form == "MatMul" else net("Add", product, bias, name=f"{name}_bias")


def _stack(net, matrices, form="MatMul", x="x", **attrs):
    """Add the layers `fc0`, `fc1` and so on, with a Relu between each two."""
    for number, matrix in enumerate(matrices):
        x = net("Relu", x, name=f"act{number - 1}") if number else x
        x = _dense(net, x, matrix, f"fc{number}", form, **attrs)
    return x


def _square_matrices(net, width):
    return [weight(net, width, width) for _ in range(LAYERS)]


def _uneven_matrices(net, width):
    """One output channel of the fourth is huge and negative, so it takes a common scale and never passes the Relu."""
    matrices = _square_matrices(net, width)
    matrices[3][:, 0] = -60 * np.abs(matrices[3][:, 0])
    return matrices


def _matrices_with_huge_rows(net, width):
    """Each group of 32 inputs of the fourth has one that is always zero, and whose huge weights take the scale."""
    matrices = _square_matrices(net, width)
    matrices[2][:, ::32] = -np.abs(matrices[2][:, ::32])
    matrices[3][::32] *= 20
    return matrices


# The faults


def sound():
    net = onnx_zoo.Net([ROWS, 32])
    model = finished(net, [_stack(net, _square_matrices(net, 32)[:3])])
    return Case(model, normal_samples(model), STATIC)


def uneven(toolkit=STATIC, layer="Gemm", opset=17, shape=(ROWS, 32), attrs=None, **options):
    net = onnx_zoo.Net(list(shape))
    model = finished(net, [_stack(net, _uneven_matrices(net, 32), layer, **(attrs or {}))], opset)
    guilty = ("fc3", "fc3_bias") if layer == "MatMul+Add" else ("fc3",)
    return Case(model, normal_samples(model), toolkit, options, guilty)


def unnamed(toolkit, **options):
    named = uneven(toolkit, **options)
    for node in named.original.graph.node:
        node.ClearField("name")
    return replace(named, guilty=())


def uneven_before_batch_norm(**options):
    """`quant_pre_process` folds each norm into its convolution, whose weights are then no longer the float model's."""
    net, x, channels = onnx_zoo.Net([1, 8, 6, 6]), "x", 8
    for number in range(LAYERS):
        kernel = filters(net, channels, channels)
        if number == 3:
            kernel[0] = -60 * np.abs(kernel[0])
        gain, variance = net.random.uniform(0.5, 1.5, (2, channels)).astype(np.float32)
        x = net("Conv", x, kernel, name=f"conv{number}", pads=[1] * 4)
        x = net("BatchNormalization", x, gain, net.floats(channels), net.floats(channels), variance, name=f"bn{number}")
        x = net("Relu", x, name=f"act{number}")
    model = finished(net, [x])
    return Case(model, normal_samples(model), STATIC, {"pre_process": True, **options}, guilty=("conv3", "bn3"))


def outlier_channel():
    """`fc1` gives one huge channel, which `fc2` ignores, but which leaves its other inputs few levels."""
    net, x = onnx_zoo.Net([ROWS, 32]), "x"
    matrices = _square_matrices(net, 32)
    matrices[1][:, 0] *= 100
    matrices[2][0] = 0
    for number, matrix in enumerate(matrices):
        x = net("MatMul", x, matrix, name=f"fc{number}")
        x = x if number in (1, LAYERS - 1) else net("Relu", x, name=f"act{number}")
    model = finished(net, [x])
    return Case(model, normal_samples(model), STATIC, {"per_channel": True}, guilty=("fc1", "fc2"))


def huge_rows():
    net = onnx_zoo.Net([ROWS, 64])
    model = finished(net, [_stack(net, _matrices_with_huge_rows(net, 64))])
    return Case(model, normal_samples(model), NBITS, guilty=("fc3",))


def mixed_ratio():
    """The ratio gives 4 bits to `fc3` alone, and to another layer once that is ignored."""
    return for_openvino(huge_rows(), COMPRESS, **INT4, ratio=0.3)


def outlier_inputs():
    """Sound 4-bit weights. A runtime that quantizes their inputs on its own meets one huge channel in each group."""
    net = onnx_zoo.Net([ROWS, 64])
    matrices = _square_matrices(net, 64)[:2]
    matrices[0][::32] = 0
    model = finished(net, [_stack(net, matrices)])
    samples = normal_samples(model)
    for sample in samples:
        sample["x"][:, ::32] = 500
    return for_openvino(Case(model, samples, NBITS), COMPRESS, **INT4)


def large_negative():
    """A log-likelihood, whose every value lies below -9,000 and is no mask."""
    net = onnx_zoo.Net([ROWS, 64])
    distance = net("Abs", _stack(net, _matrices_with_huge_rows(net, 64)), name="distance")
    scaled = net("Mul", distance, np.float32(-30_000), name="scaled")
    model = finished(net, [net("Add", scaled, np.float32(-9_500), name="likelihood")])
    return Case(model, normal_samples(model), DYNAMIC, guilty=("fc3",))


def saturating(**options):
    """Large weights of one sign meet large inputs, so two products overflow 16 bits on a processor without VNNI."""
    net = onnx_zoo.Net([ROWS, 64])
    matrices = [net.random.uniform(0.7, 1, (64, 64)).astype(np.float32), weight(net, 64, 64)]
    model = finished(net, [_stack(net, matrices)])
    inputs = np.random.default_rng(1).uniform(0, 1, (SAMPLES, ROWS, 64)).astype(np.float32)
    return Case(model, [{"x": x} for x in inputs], STATIC, options)


def tied():
    """One table is looked up by `embed` and multiplied by `head`. A huge column that no layer uses takes its scales."""
    net, tokens, width = onnx_zoo.Net([ROWS], input_type=TensorProto.INT64), 32, 32
    table = net.floats(tokens, width)
    table[:, 0] = 40
    net.stored.append(numpy_helper.from_array(table, "table"))
    matrices = _square_matrices(net, width)
    matrices[0][0] = 0
    matrices[-1][:, 0] = 0
    hidden = _stack(net, matrices, x=net("Gather", "table", "x", name="embed"))
    logits = net("MatMul", hidden, net("Transpose", "table", name="turned", perm=[1, 0]), name="head")
    rows = np.random.default_rng(1).integers(0, tokens, (SAMPLES, ROWS))
    return Case(finished(net, [logits]), [{"x": row} for row in rows], DYNAMIC)


def shared_weight(toolkit):
    """`fc3` and `fc4` multiply by one and the same uneven weight."""
    net, x = onnx_zoo.Net([ROWS, 32]), "x"
    matrices = _uneven_matrices(net, 32)
    net.stored.append(numpy_helper.from_array(matrices[3], "shared"))
    for number, matrix in enumerate(matrices):
        x = net("MatMul", x, "shared" if number in (3, 4) else matrix, name=f"fc{number}")
        x = net("Relu", x, name=f"act{number}")
    model = finished(net, [x])
    return Case(model, normal_samples(model), toolkit, guilty=("fc3", "fc4"))


def awq():
    """Gated blocks with channels of very different sizes, so that AWQ moves a scale from each `down` to its `up`."""
    net, x = onnx_zoo.Net([1, ROWS, 32]), "x"
    for block in range(2):
        sizes = np.exp(net.random.normal(size=64)).astype(np.float32)
        up = net("MatMul", x, weight(net, 32, 64) * sizes, name=f"up{block}")
        gate = net("Tanh", net("MatMul", x, weight(net, 32, 64), name=f"gate{block}"), name=f"tanh{block}")
        down = weight(net, 64, 32) * np.exp(net.random.normal(size=(64, 1))).astype(np.float32) / 4
        x = net("MatMul", net("Mul", up, gate, name=f"product{block}"), down, name=f"down{block}")
    model = finished(net, [net("Relu", x, name="last")])
    case = for_openvino(Case(model, normal_samples(model), NBITS), COMPRESS, **{**INT4, "group_size": 16}, awq=True)
    return replace(case, original=_with_transposed_weights(case.original))


def _with_transposed_weights(model):
    """Store each weight as [outputs, inputs], as a model from PyTorch has it."""
    for node in model.get_ops():
        if node.get_type_name() == "MatMul":
            stored = ov.opset13.constant(node.input_value(1).get_node().get_data().T.copy())
            node.input(1).replace_source_output(stored.output(0))
            node.set_transpose_b(True)
    model.validate_nodes_and_infer_types()
    return model


def overflowing(gain=40_000):
    """Residual blocks behind norms. From `wo1` on the stream passes 65,504, the largest f16."""
    net, x = onnx_zoo.Net([ROWS, 32]), "x"

    def normed(x, name):
        mean = net("ReduceMean", net("Mul", x, x, name=f"{name}_square"), name=f"{name}_mean", axes=[-1])
        return net("Div", x, net("Sqrt", mean, name=f"{name}_root"), name=name)

    for block in range(3):
        widening, narrowing = weight(net, 32, 32), weight(net, 32, 32)
        if block == 1:  # shared between the two, so that each weight fits in f16
            widening, narrowing = widening * gain**0.5, narrowing * gain**0.5
        hidden = net("Relu", net("MatMul", normed(x, f"norm{block}"), widening, name=f"wi{block}"), name=f"act{block}")
        x = net("Add", x, net("MatMul", hidden, narrowing, name=f"wo{block}"), name=f"sum{block}")
    model = finished(net, [net("MatMul", normed(x, "norm"), weight(net, 32, 16), name="head")])
    return Case(model, normal_samples(model), FLOAT16)


def attention(masked, **options):
    """One head, whose scores get `masked` added for the padding at the end of each sample."""
    net, width = onnx_zoo.Net([1, ROWS, 32]), 32
    query, key, value = (net("MatMul", "x", weight(net, width, width), name=name) for name in ("query", "key", "value"))
    scores = net("MatMul", query, net("Transpose", key, name="turned", perm=[0, 2, 1]), name="scores")
    scaled = net("Mul", scores, np.float32(width**-0.5), name="scaled")
    mask = net("Mul", net("Sub", np.float32(1), "keep", name="padding"), np.float32(masked), name="mask")
    shares = net("Softmax", net("Add", scaled, mask, name="masked"), name="softmax", axis=-1)
    output = net("MatMul", net("MatMul", shares, value, name="mixed"), weight(net, width, width), name="project")
    keep = helper.make_tensor_value_info("keep", TensorProto.FLOAT, [1, 1, ROWS])
    model = finished(net, [output], more_inputs=[keep])
    samples = normal_samples(model)
    for number, sample in enumerate(samples):
        length = ROWS - 1 - number % 4
        sample["keep"] = (np.arange(ROWS) < length).astype(np.float32).reshape(1, 1, ROWS)
    return Case(model, samples, STATIC, options)


def boxes_and_scores(ending="concat"):
    """Pixels up to 640 and probabilities meet in a Concat, whose one scale rounds every probability to zero."""
    net, x = onnx_zoo.Net([1, 3, 8, 8]), "x"
    for number, inputs in enumerate((3, 16, 16)):
        x = net("Conv", x, filters(net, inputs, 16), name=f"conv{number}", pads=[1] * 4)
        x = net("Relu", x, name=f"act{number}")

    def head(name, channels):
        logits = net("Conv", x, filters(net, 16, channels, 1) / 2, name=f"{name}_conv")
        return net("Sigmoid", net("Reshape", logits, _integers(1, channels, ANCHORS), name=f"{name}_flat"), name=name)

    pieces, borders = [net("Mul", head("box", 4), np.float32(640), name="pixels"), head("scores", 3)], [4]
    if ending == "nested":
        pieces, borders = [net("Concat", *pieces, name="inner", axis=1), head("angles", 2)], [4, 7]
    output, axis = net("Concat", *pieces, name="concat", axis=1), 1
    if ending == "transpose":
        output, axis = net("Transpose", output, name="rows", perm=[0, 2, 1]), 2
    model = finished(net, [output])
    return Case(model, normal_samples(model), STATIC, parts=lambda outputs: np.split(outputs[0], borders, axis))


def detector(ending, broken=None):
    """Gives the scores and boxes of the best anchors: by "topk", by "threshold", or for None of all of them.

    `broken` is "score" or "box": the branch that has a huge channel, which its last layer ignores.
    """
    net = onnx_zoo.Net([ANCHORS, 32])
    features = net("Relu", net("MatMul", "x", weight(net, 32, 64), name="stem"), name="features")

    def branch(name, channels):
        first, last = weight(net, 64, 32), weight(net, 32, channels)
        if name == broken:
            first[:, 0] *= 300
            last[0] = 0
        hidden = net("Relu", net("MatMul", features, first, name=f"{name}_hidden"), name=f"{name}_act")
        return net("MatMul", hidden, last, name=f"{name}_head")

    scores = net("Sigmoid", net("Reshape", branch("score", 1), _integers(ANCHORS), name="flat"), name="scores")
    boxes = branch("box", 4)
    if ending == "topk":
        scores = net("TopK", scores, _integers(16), name="best")
        net.nodes[-1].output.append("chosen")
        boxes = net("Gather", boxes, "chosen", name="best_boxes")
    if ending == "threshold":
        places = net("NonZero", net("Greater", scores, np.float32(0.5), name="above"), name="places")
        chosen = net("Squeeze", places, _integers(0), name="chosen")
        scores, boxes = net("Gather", scores, chosen, name="best"), net("Gather", boxes, chosen, name="best_boxes")
    model = finished(net, [scores, boxes])
    guilty = (f"{broken}_hidden", f"{broken}_head") if broken else ()
    return Case(model, normal_samples(model), STATIC, {"op_types_to_quantize": ["MatMul"]}, guilty)


def _overflow_fix(setting):
    return nncf.AdvancedQuantizationParameters(overflow_fix=setting)


MASKS = {"10000": -10_000, "lowest": np.finfo(np.float32).min, "100": -100}
ENDINGS = ("concat", "transpose", "nested")

CASES = {
    "sound": sound,
    "sound_openvino": lambda: for_openvino(sound()),
    "outlier_channel": outlier_channel,
    "outlier_channel_nncf": lambda: replace(outlier_channel(), toolkit=NNCF, options={}),
    "outlier_channel_openvino": lambda: for_openvino(outlier_channel()),
    "outlier_inputs_openvino": outlier_inputs,
    "saturating": partial(saturating, form="QOperator"),
    "saturating_openvino": lambda: for_openvino(
        saturating(), advanced_parameters=_overflow_fix(nncf.OverflowFix.DISABLE)
    ),
    "large_negative": large_negative,
    "large_negative_openvino": lambda: for_openvino(large_negative(), COMPRESS, **INT4),
    "overflow": overflowing,
    "overflow_openvino": lambda: read_into_openvino(overflowing()),
    "fitting_f16": partial(overflowing, gain=1),
    "fitting_f16_openvino": lambda: read_into_openvino(overflowing(gain=1)),
    "gemm_dynamic": partial(uneven, DYNAMIC),
    "gemm_qdq": uneven,
    "gemm_qdq_openvino": lambda: read_into_openvino(uneven()),
    "opset_11": partial(uneven, layer="MatMul", opset=11, form="QOperator"),
    "opset_11_per_channel": lambda: replace(
        uneven(layer="MatMul", opset=11, form="QOperator", per_channel=True), guilty=()
    ),
    "qgemm_alpha": partial(uneven, layer="Gemm without bias", attrs={"alpha": 0.5}, form="QOperator"),
    # The toolkit forgets that QGemm multiplies its bias by alpha too, so every layer is at fault.
    "qgemm_alpha_bias": lambda: replace(uneven(attrs={"alpha": 0.5}, form="QOperator"), guilty=()),
    "unnamed_qdq": partial(unnamed, STATIC),
    "unnamed_qoperator": partial(unnamed, STATIC, layer="MatMul", form="QOperator"),
    "unnamed_dynamic": partial(unnamed, DYNAMIC),
    "pre_processed_2d": partial(uneven, layer="MatMul+Add", pre_process=True),
    # A Reshape parts the Relu from its layer, so the huge channel also takes the range of the next one's input.
    "pre_processed_3d": lambda: replace(
        uneven(layer="MatMul+Add", shape=(2, 4, 32), pre_process=True), guilty=("fc3", "fc4")
    ),
    "pre_processed_batch_norm": uneven_before_batch_norm,
    "nbits": huge_rows,
    "int4_openvino": lambda: for_openvino(huge_rows(), COMPRESS, **INT4),
    "mixed_ratio_openvino": mixed_ratio,
    "tied": tied,
    "tied_openvino": lambda: for_openvino(tied(), COMPRESS),
    "shared_weight_dynamic": partial(shared_weight, DYNAMIC),
    "shared_weight_qdq": partial(shared_weight, STATIC),
    "awq_openvino": awq,
}
for _ending in ENDINGS:
    CASES[f"boxes_{_ending}"] = partial(boxes_and_scores, _ending)
    CASES[f"boxes_{_ending}_openvino"] = lambda ending=_ending: read_into_openvino(boxes_and_scores(ending))
for _name, _masked in MASKS.items():
    CASES[f"mask_{_name}"] = partial(attention, _masked)
    CASES[f"mask_{_name}_in_float"] = partial(attention, _masked, op_types_to_quantize=["MatMul"])
    CASES[f"mask_{_name}_openvino"] = lambda masked=_masked: for_openvino(attention(masked))

COMPARABLE = tuple(CASES)
"""The cases whose outputs can be compared place by place, unlike the detectors'."""

for _ending in ("topk", "threshold"):
    for _broken in (None, "score", "box"):
        _build, _name = partial(detector, _ending, _broken), f"{_ending}_{_broken or 'sound'}"
        CASES[_name] = _build
        CASES[f"{_name}_openvino"] = lambda build=_build: for_openvino(build())

# ONNX Runtime 1.20 does not fuse a MatMul of three dimensions with its bias, which is what the last case is about.
NEWEST = ("nbits", "outlier_channel_nncf", "pre_processed_3d")
"""The oldest releases lack MatMulNBitsQuantizer, and NNCF 2 leaves the weights of an ONNX model in float."""


@cache
def case(name):
    return CASES[name]()
