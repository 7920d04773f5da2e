"""What an operator does where an attribute or an operand is left out, and what changed with ONNX's opsets.

The table is our own, since two exports are compared without ONNX. A test holds it against ONNX's schemas.
"""

from __future__ import annotations

from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, NodeDesc, source_type
from netron_export.graph.numbers import whole_number

_REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)
_CONVOLUTIONS = "Conv ConvInteger ConvTranspose QLinearConv DeformConv"
_WINDOWED = f"{_CONVOLUTIONS} AveragePool MaxPool LpPool MaxUnpool Col2Im"

# By the source's own spelling. An operator may stand in several lines.
_ONNX = (
    ("Add And Div Equal Greater Less Mul Or Pow Sub Xor Gemm", "broadcast=0"),
    (_REDUCTIONS, "keepdims=1 noop_with_empty_axes=0"),
    (_WINDOWED, "auto_pad=NOTSET"),
    (_CONVOLUTIONS, "group=1"),
    ("AveragePool MaxPool LpPool", "ceil_mode=0"),
    ("AffineGrid GridSample", "align_corners=0"),
    ("ArgMax ArgMin", "keepdims=1 axis=0 select_last_index=0"),
    ("Attention", "qk_matmul_output_mode=0 softcap=0 is_causal=0 right_window_size=-1 left_window_size=-1"),
    ("AveragePool", "count_include_pad=0"),
    ("BatchNormalization", "momentum=0.9 is_test=0 spatial=1 training_mode=0"),
    ("BatchNormalization InstanceNormalization GroupNormalization", "epsilon=1e-05"),
    ("BlackmanWindow HammingWindow HannWindow", "periodic=1 output_datatype=1"),
    ("Cast CastLike", "saturate=1 round_mode=up"),
    ("CausalConvWithState", "activation=none dilation=1"),
    ("Celu Elu SwiGLU Swish ThresholdedRelu", "alpha=1"),
    ("Clip", "min=-3.402823e+38 max=3.402823e+38"),
    ("ConcatFromSequence", "new_axis=0"),
    ("CumProd CumSum", "reverse=0 exclusive=0"),
    ("DFT", "inverse=0 onesided=0"),
    ("DeformConv", "offset_group=1"),
    ("DepthToSpace SpaceToDepth", "mode=DCR"),
    ("DequantizeLinear QuantizeLinear", "axis=1 block_size=0 output_dtype=0"),
    ("DequantizePacked", "output_dtype=1"),
    ("Dropout", "is_test=0 ratio=0.5 training_mode=0"),
    ("EyeLike Trilu", "k=0"),
    ("Flatten", "axis=1"),
    ("GRU LSTM RNN", "output_sequence=0 direction=forward layout=0"),
    ("GRU", "linear_before_reset=0"),
    ("Gather GatherElements LogCumSumExp Scatter ScatterElements Split SplitToSequence", "axis=0"),
    ("GatherND", "batch_dims=0"),
    ("GeGLU Gelu", "approximate=none"),
    ("Gemm", "alpha=1 beta=1 transA=0 transB=0"),
    ("GlobalLpPool LpNormalization LpPool", "p=2"),
    ("GridSample", "padding_mode=zeros mode=linear"),
    ("GroupNormalization Range", "stash_type=1"),
    ("GroupedMatMul", "transB=0"),
    ("HammingWindow", "alpha=0.54 beta=0.46"),
    ("HardSigmoid", "alpha=0.2 beta=0.5"),
    ("ImageDecoder", "pixel_format=RGB"),
    ("IsInf", "detect_negative=1 detect_positive=1"),
    ("LRN", "alpha=0.0001 beta=0.75 bias=1"),
    ("LSTM", "input_forget=0"),
    ("LayerNormalization RMSNormalization", "stash_type=1 epsilon=1e-05 axis=-1"),
    ("LeakyRelu", "alpha=0.01"),
    ("LinearAttention", "chunk_size=64 scale=0 update_rule=gated_delta v_num_heads=0"),
    ("LpNormalization OneHot Pack TopK Unpack", "axis=-1"),
    ("MaxPool", "storage_order=0"),
    ("MaxRoiPool RoiAlign", "spatial_scale=1"),
    ("MeanVarianceNormalization", "axes=0,2,3 epsilon=1e-09"),
    ("MelWeightMatrix", "output_datatype=1"),
    ("Mod", "fmod=0"),
    ("Multinomial", "dtype=6 sample_size=1"),
    ("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "reduction=mean"),
    ("NonMaxSuppression", "center_point_box=0 max_boxes=0 iou_threshold=0"),
    ("Pack", "output_type=2"),
    ("Pad", "value=0 mode=constant"),
    ("QuantizeLinear", "saturate=1 precision=0"),
    ("RandomNormal RandomUniform", "dtype=1"),
    ("RandomNormal RandomNormalLike", "scale=1 mean=0"),
    ("RandomUniform RandomUniformLike", "low=0 high=1"),
    ("Reshape", "allowzero=0"),
    ("Resize Upsample", "mode=nearest"),
    ("Resize", "extrapolation_value=0 exclude_outside=0 cubic_coeff_a=-0.75 antialias=0"),
    ("Resize", "keep_aspect_ratio_policy=stretch"),
    ("ReverseSequence", "batch_axis=1 time_axis=0"),
    ("RoiAlign", "mode=avg output_height=1 output_width=1 sampling_ratio=0"),
    ("RotaryEmbedding", "rotary_embedding_dim=0 interleaved=0"),
    ("STFT", "onesided=1"),
    ("ScatterElements ScatterND", "reduction=none"),
    ("Selu", "alpha=1.673263 gamma=1.050701"),
    ("Shape", "start=0"),
    ("Shrink", "bias=0 lambd=0.5"),
    ("SplitToSequence", "keepdims=1"),
    ("StringNormalizer", "is_case_sensitive=0 case_change_action=NONE"),
    ("TensorScatter", "mode=linear axis=-2"),
    ("TopK", "largest=1"),
    ("TopK Unique", "sorted=1"),
    ("Trilu", "upper=1"),
)
# What a later version of an operator added, with the value that does as the earlier one did.
_OPENVINO = (
    ("Gather", "batch_dims=0"),
    ("Gelu", "approximation_mode=ERF"),
    ("ShapeOf", "output_type=i64"),
    ("Broadcast", "mode=numpy"),
    ("ROIAlign", "aligned_mode=asymmetric"),
    ("TopK", "stable=false"),
    ("ScatterElementsUpdate ScatterNDUpdate", "reduction=none use_init_val=true"),
    ("Swish", "beta=1"),
)
_FOR_EACH_AXIS = {"strides": "1", "dilations": "1", "pads": "0", "output_padding": "0"}

SOFTMAXES = frozenset({"Softmax", "LogSoftmax", "Hardmax"})
ALONG_ONE_AXIS = 13
"""Before this opset, those three work on their axis and all the later ones together."""

# The opset that changed a default, with the defaults before it and since.
_CHANGED = {
    **dict.fromkeys(SOFTMAXES, (ALONG_ONE_AXIS, "axis=1", "axis=-1")),
    "DFT": (20, "axis=1", "axis=-2"),
    "RoiAlign": (16, "coordinate_transformation_mode=output_half_pixel", "coordinate_transformation_mode=half_pixel"),
    "Resize": (
        11,
        "coordinate_transformation_mode=asymmetric nearest_mode=floor",
        "coordinate_transformation_mode=half_pixel nearest_mode=round_prefer_floor",
    ),
}
DEPEND_ON_OPSET = frozenset(_CHANGED)


def _parsed(settings: str) -> dict[str, str]:
    return dict(setting.split("=") for setting in settings.split())


def _by_operator() -> dict[str, dict[str, str]]:
    operators: dict[str, dict[str, str]] = {}
    for names, settings in (*_ONNX, *_OPENVINO):
        for name in names.split():
            operators.setdefault(name, {}).update(_parsed(settings))
    return operators


FIXED = _by_operator()


def own_name(node: NodeDesc) -> str:
    """Return the source's spelling of a standard operator, and nothing for one of another domain."""
    if notes.DOMAIN in node.notes:
        return ""
    return source_type(node).removeprefix("onnx::")


def _from_shapes(node: NodeDesc, name: str, key: str) -> list[object] | None:
    shapes = {port.port_id: port.shape for port in node.inputs if port.shape != UNRANKED}
    weight = "3" if name == "QLinearConv" else "1"
    if key == "kernel_shape" and name in _CONVOLUTIONS.split() and weight in shapes:
        return list(shapes[weight][2:])
    if key == "num_outputs" and name == "Split":
        return [len(node.outputs)]
    if "0" not in shapes:
        return None
    axes: list[object] = list(range(len(shapes["0"])))
    if key == "perm" and name == "Transpose":
        return axes[::-1]
    if key == "axes" and name in _REDUCTIONS.split() and node.attrs.get("noop_with_empty_axes", "0") == "0":
        return axes
    return None


def default(node: NodeDesc, key: str, length: int = 1) -> str | None:
    """Return what holds where a setting is left out. A list that has one entry for each axis gets that ``length``."""
    name = own_name(node)
    if key in FIXED.get(name, ()):
        return FIXED[name][key]
    if name in _CHANGED and notes.OPSET in node.notes:
        opset, before, since = _CHANGED[name]
        return _parsed(before if whole_number(node.notes[notes.OPSET]) < opset else since).get(key)
    if key in _FOR_EACH_AXIS and name in _WINDOWED.split():
        return ",".join([_FOR_EACH_AXIS[key]] * length)
    if name == "Slice" and key in ("step", "axes"):
        return ",".join(["1" if key == "step" else str(axis) for axis in range(length)])
    numbers = _from_shapes(node, name, key)
    return None if numbers is None else ",".join(map(str, numbers))


def changed_defaults(node: NodeDesc) -> list[str]:
    """Return the attributes whose default depends on the opset."""
    name = own_name(node)
    return list(_parsed(_CHANGED[name][1])) if name in _CHANGED else []
