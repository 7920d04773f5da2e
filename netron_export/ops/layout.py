"""How a layer's weight is laid out."""

from __future__ import annotations

from collections.abc import Mapping


def output_channel_axes(node_type: str, attrs: Mapping[str, str], port_id: str) -> tuple[int, ...]:
    """Return the axes of the weight at a port that count a layer's output channels. PyTorch's linear is ``Linear``."""
    if node_type in ("MatMul", "FullyConnected"):
        keys = ("transpose_a", "transA", "adj_x") if port_id == "0" else ("transpose_b", "transB", "adj_y")
        is_transposed = any(attrs.get(key) in ("true", "1") for key in keys)
        return (-1,) if is_transposed == (port_id == "0") else (-2,)
    if "stride_d" in attrs:  # TFLite's, in three dimensions
        return (3,) if node_type == "Deconvolution" else (4,)
    if "stride_w" in attrs or node_type == "Convolution2DTransposeBias":  # and in two
        return (3,) if node_type == "GroupConvolution" else (0,)
    if node_type == "GroupConvolution":
        return 0, 1
    is_transposed = "Backprop" in node_type or "Transpose" in node_type or node_type == "Deconvolution"
    return (1,) if is_transposed or attrs.get("transposed", "").lower() == "true" else (0,)
