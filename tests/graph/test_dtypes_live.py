"""The tables of other projects' type numbers, held against those projects."""

import onnx
from torch._export.serde.serialize import _SERIALIZE_TO_TORCH_DTYPE

from netron_export.graph.dtypes import element_type, onnx_element_type
from netron_export.readers.torch.pt2 import _DTYPES


def test_onnx_type_numbers():
    for name, number in onnx.TensorProto.DataType.items():
        assert onnx_element_type(number) == element_type(name), name


def test_pt2_type_numbers():
    for number, dtype in _SERIALIZE_TO_TORCH_DTYPE.items():
        assert f"torch.{_DTYPES[number]}" == str(dtype)
