"""An operation's own attributes, as far as an NNCF node's ``layer_attributes`` keep them."""

from __future__ import annotations

from typing import Any

from netron_export.display.text import attribute_text

# PyTorch's built-in functions have no signature to ask.
_CONVOLUTION = "- - - stride padding dilation groups"
_POOLING = "- kernel_size stride padding"
_ARGUMENT_NAMES = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _CONVOLUTION),
    **dict.fromkeys(("max_pool1d", "max_pool2d", "max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d"), _POOLING),
    **dict.fromkeys(("symmetric_quantize", "asymmetric_quantize"), "- levels level_low level_high - eps"),
    **dict.fromkeys(("softmax", "cat", "stack", "squeeze", "unsqueeze", "mean", "sum"), "- dim"),
    "transpose": "- dim0 dim1",
    "flatten": "- start_dim end_dim",
    "layer_norm": "- normalized_shape - - eps",
    "batch_norm": "- - - - - training momentum eps",
}
_CONVOLUTION_FIELDS = {"stride": "strides", "dilations": "dilations", "padding_values": "pads", "groups": "groups"}


def _is_setting(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) <= 16 and all(item is None or _is_setting(item) for item in value)
    return value is not None and not hasattr(value, "shape") and not callable(value)


def _torch_arguments(operation: str, details: Any) -> dict[str, Any]:
    # The built-in fake quantizers take their calibrated scale as a plain number.
    if operation.startswith("fake_quantize"):
        return {}
    names = _ARGUMENT_NAMES.get(operation, "").split()
    found = {
        names[at] if at < len(names) and names[at] != "-" else f"arg{at}": value
        for at, value in enumerate(details.op_args)
    }
    return {**found, **getattr(details, "op_kwargs", {})}


def own_attributes(operation: str, details: Any) -> dict[str, str]:
    if details is None:
        return {}
    if hasattr(details, "op_args"):
        found = _torch_arguments(operation, details)
    else:
        inner = getattr(details, "layer_attributes", None) or details
        found = {name: getattr(inner, field, None) for field, name in _CONVOLUTION_FIELDS.items()}
        found.update(getattr(details, "node_attrs", None) or {})
    return {str(name): attribute_text(value) for name, value in found.items() if _is_setting(value)}
