"""Everything that Netron refuses or misreads, and what to write in its place. Found with Netron 9.3."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from functools import lru_cache

from netron_export.graph.desc import UNRANKED, Dim
from netron_export.graph.file_format import ABOUT_PORTS
from netron_export.support.text import MAX_TEXT, clipped, escape_character

# Netron throws on any other precision. It would show `u1` as boolean.
PRECISIONS = {
    **{
        name: name
        for name in "f4e2m1 f8e4m3 f8e5m2 f8e8m0 f16 f32 f64 bf16 nf4 i2 i4 i8 i16 i32 i64 u2 u4 u8 u16 u32 u64 "
        "boolean string dynamic".split()
    },
    "u1": "BIN",
    "unspecified": "UNSPECIFIED",
}

HEADER_WIDTH = 21  # characters; Netron cuts the middle out of a longer header or title

# Netron shows the bytes of any .bin with the same stem; an offset past its end prevents that.
NO_DATA = 'offset="9007199254740991" size="0"'

# Netron converts these attributes: it throws on a boolean that is none, and cuts 0.5 to 0 in an integer.
_BOOLEANS = {
    "GRUCell": "linear_before_reset",
    "Pooling": "exclude-pad",
    "PriorBox": "flip clip",
    "PriorBoxClustered": "flip clip",
    "Reshape": "special_zero",
}
_WINDOW = "stride stride-x stride-y strides pad pad-x pad-y pad-r pad-b pads_begin pads_end kernel kernel-x kernel-y"
_FILTER = f"{_WINDOW} output group dilation dilation-x dilation-y dilations"
_INTEGERS = {
    **dict.fromkeys(("Concat", "SoftMax", "Split"), "axis"),
    **dict.fromkeys(("Convolution", "Deconvolution"), _FILTER),
    "ArgMax": "top_k axis",
    "CTCGreadyDecoder": "ctc_merge_repeated",
    "Clamp": "min max",
    "Crop": "axis offset",
    "DetectionOutput": "num_classes background_label_id top_k keep_top_k num_orient_classes code_type "
    "interpolate_orientation",
    "Flatten": "axis end_axis",
    "FullyConnected": "out-size",
    "GRUCell": "hidden_size",
    "MVN": "across_channels normalize_variance",
    "Memory": "id index size",
    "Norm": "local-size",
    "PReLU": "channel_shared filler_value mean",
    "PSROIPooling": "output_dim group_size",
    "Pad": "pads_begin pads_end",
    "Permute": "order",
    "Pooling": _WINDOW,
    "PriorBox": "scale_all_sizes",
    "Proposal": "feat_stride min_size",
    "ROIPooling": "pooled_h pooled_w",
    "RegionYolo": "coords classes num do_softmax mask axis end_axis",
    "ReorgYolo": "stride",
    "Reshape": "axis dim num_axes",
    "SimplerNMS": "feat_stride min_bbox_size scale",
    "Tile": "axis tiles",
}
_TRUTH_VALUES = frozenset({"0", "1", "true", "false", "True", "False"})
_WHOLE = re.compile(r"\s*-?[0-9]{1,15}(\.0*)?\s*")
_NUMBER = re.compile(r"[\s\ufeff]*[-+]?\.?[0-9]")
_OTHER_BASE = re.compile(r"(?:^|,)[\s\ufeff]*0[xXoObB]")

_NEEDS_CARE = re.compile('[&<>"\x00-\x1f\x7f-\x9f\u2028\ud800-\udfff\ufffe\uffff]')
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
_KEPT_EXACTLY = 2000


def text(value: str) -> str:
    """Return an attribute's value, escaped. A character that XML forbids is spelled out, as in ``\\x1b``."""
    if len(value) <= MAX_TEXT and not _NEEDS_CARE.search(value):
        return value
    legal = clipped(_FORBIDDEN.sub(escape_character, value))
    return _NEEDS_CARE.sub(lambda match: _ENTITIES.get(match[0]) or f"&#{ord(match[0])};", legal)


def is_altered(value: str) -> bool:
    """Whether ``text`` changes the value, and it is short enough to be kept beside that."""
    return not value.isprintable() and len(value) <= _KEPT_EXACTLY and bool(_FORBIDDEN.search(value))


def exact(field: str, key: str, value: str) -> str:
    """Return an element, which Netron ignores, that restores a text when the file is read back."""
    return f'<exact {field}="{key}" json="{text(json.dumps(value))}"/>' if len(value) <= _KEPT_EXACTLY else ""


def _is_misread(layer_type: str, key: str, value: str) -> bool:
    if key in _BOOLEANS.get(layer_type, "").split():
        return value not in _TRUTH_VALUES
    if key in _INTEGERS.get(layer_type, "").split():
        return any(_NUMBER.match(item) and not _WHOLE.fullmatch(item) for item in value.split(","))
    # With an offset, a Const box would count as a weight. In a number, Netron takes 0x10 for 0.
    return (layer_type == "Const" and key == "offset") or bool(_OTHER_BASE.search(value))


@lru_cache(maxsize=8192)
def attribute_key(layer_type: str, key: str, value: str) -> str:
    """Return a name under which Netron shows this value as it is."""
    safe = re.sub(r"[^A-Za-z0-9_.-]", "_", key[:200])
    if not re.match(r"(?!(?i:xml)|__proto__$)[A-Za-z_]", safe):
        safe = f"_{safe}"
    if _is_misread(layer_type, safe, value) or ABOUT_PORTS.fullmatch(safe):
        safe += "_value"
    return safe


def port_label(name: str) -> str:
    """Return a word for a port id, which labels a pill inside a group. A colon in it would miswire."""
    end = _FORBIDDEN.sub(escape_character, name[name.rfind("/") + 1 :][-32:])
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", end[-32:]) or "tensor"


def without_dots(title: str) -> str:
    """Netron shows only what follows the last dot. A decimal point gets one that looks the same."""
    return re.sub(r"(?<=[0-9])\.(?=[0-9])", "\u2024", title).replace(".", "_")


def group_title(name: str) -> str:
    """Netron shows only what follows the last dot, so ``layers.0`` would read ``0``."""
    return re.sub(r"\.([0-9]+)$", r"[\1]", name)


def is_showable(precision: str, shape: Sequence[Dim]) -> bool:
    return precision in PRECISIONS and (
        (precision == "unspecified" and shape == UNRANKED) or all(type(dim) is int for dim in shape)
    )


@lru_cache(maxsize=8192)
def port_tail(precision: str, shape: tuple[Dim, ...]) -> str:
    """Return a ``<port>`` from its precision on. What Netron cannot show is in attributes that it ignores."""
    head = (
        f' precision="{PRECISIONS[precision]}"'
        if precision in PRECISIONS
        else f' precision="UNSPECIFIED" type="{text(precision)}"'
    )
    if shape == UNRANKED:
        return f'{head} rank="unknown"/>'
    dims = "".join(
        [f'<dim is="{text(dim)}">-1</dim>' if isinstance(dim, str) else f"<dim>{dim}</dim>" for dim in shape]
    )
    return f"{head}>{dims}</port>" if dims else f"{head}/>"
