"""Whether ONNX's inference may follow values, such as a computed target shape, as well as types."""

from __future__ import annotations

from typing import TYPE_CHECKING

from netron_export.readers.onnx.weightless import onnx

if TYPE_CHECKING:
    from onnx import ModelProto

# Older releases keep a record of 140 bytes for each element of a vector, although they know none of its values.
_FRUGAL_RELEASE = (1, 24)
_LONGEST_VECTOR = 1_000_000


def is_affordable(light: ModelProto) -> bool:
    major, minor = onnx.__version__.split(".")[:2]
    if (int(major), int(minor)) >= _FRUGAL_RELEASE:
        return True
    graph = onnx.shape_inference.infer_shapes(light).graph
    for value in (*graph.input, *graph.value_info):
        sizes = value.type.tensor_type.shape.dim
        if len(sizes) == 1 and sizes[0].dim_value > _LONGEST_VECTOR:
            return False
    return True
