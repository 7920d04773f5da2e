"""An operation's own attributes, as far as an NNCF node's ``layer_attributes`` keep them."""

from __future__ import annotations

from typing import Any

from netron_export.readers.torch import calls, stated
from netron_export.support.text import attribute_text

# PyTorch's built-in functions have no signature to ask.
_CONVOLUTION = "- - - stride padding dilation groups"
_POOLING = "- kernel_size stride padding"
_ARGUMENT_NAMES = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _CONVOLUTION),
    **dict.fromkeys(("max_pool1d", "max_pool2d", "max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d"), _POOLING),
    **dict.fromkeys(("symmetric_quantize", "asymmetric_quantize"), "- levels level_low level_high - eps"),
    **dict.fromkeys(("softmax", "cat", "stack", "squeeze", "unsqueeze", "mean", "sum"), "- dim"),
    "symmetric_quantize_lora": "- shape - - - level_low level_high levels eps skip",
    "asymmetric_quantize_lora": "- shape - - - - level_low level_high levels eps skip",
    "fake_quantize_per_tensor_affine": "- scale zero_point quant_min quant_max",
    "fake_quantize_per_channel_affine": "- scale zero_point axis quant_min quant_max",
    "fused_moving_avg_obs_fake_quant": "- - - - - - - averaging_const quant_min quant_max ch_axis",
    **dict.fromkeys(("quantized_lstm", "quantized_gru"), "- - - has_biases num_layers dropout train bidirectional"),
    "transpose": "- dim0 dim1",
    "flatten": "- start_dim end_dim",
    "layer_norm": "- normalized_shape - - eps",
    "batch_norm": "- - - - - training momentum eps",
}
_CONVOLUTION_FIELDS = {"stride": "strides", "dilations": "dilations", "padding_values": "pads", "groups": "groups"}


def _is_setting(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) <= 16 and all(item is None or _is_setting(item) for item in value)
    return not (value is None or stated.is_packed(value) or hasattr(value, "shape") or callable(value))


def qualified_name(operation: str, details: Any) -> str:
    """NNCF gives ``quantized.conv2d`` the name of the float operator."""
    function = getattr(details, "func", None)
    packet = getattr(function, "overloadpacket", function)
    namespace = str(getattr(packet, "_qualified_op_name", "aten")).partition("::")[0]
    return operation if namespace == "aten" else f"{namespace}.{operation}"


def _argument_names(operation: str, details: Any) -> list[str]:
    """Most other namespaces have overloads that order their arguments differently, so these stay unnamed."""
    name = qualified_name(operation, details)
    if name == operation:
        return _ARGUMENT_NAMES.get(operation, "").split()
    if not name.startswith(("quantized_decomposed.", "torchao.")):
        return []
    schema = getattr(getattr(details.func, "default", details.func), "_schema", None)
    return [argument.name for argument in getattr(schema, "arguments", ())]


def _torch_arguments(operation: str, details: Any) -> dict[str, Any]:
    names = _argument_names(operation, details)
    arguments = {}
    for at, value in enumerate(details.op_args):
        if at < len(names) and names[at] != "-":
            arguments[names[at]] = value
        else:
            arguments[f"arg{at}"] = value
    arguments.update(getattr(details, "op_kwargs", {}))
    if operation.endswith("_quantize_lora") and len(arguments.get("shape", ())) == 3:
        arguments["group_size"] = arguments["shape"][2]
    if calls.is_quantizing(qualified_name(operation, details), operation):
        return {key: value for key, value in arguments.items() if not calls.is_calibrated(key, value)}
    return arguments


def own_attributes(operation: str, details: Any) -> dict[str, str]:
    if details is None:
        return {}
    if hasattr(details, "op_args"):
        arguments = _torch_arguments(operation, details)
    else:
        inner = getattr(details, "layer_attributes", None) or details
        arguments = {name: getattr(inner, field, None) for field, name in _CONVOLUTION_FIELDS.items()}
        arguments.update(getattr(details, "node_attrs", None) or {})
    return {str(name): attribute_text(value) for name, value in arguments.items() if _is_setting(value)}
