"""ONNX Runtime's quantizers: static, dynamic, ``MatMulNBits`` and the conversion to f16."""

from netron_export.toolkits.onnxruntime.dynamic import Dynamic
from netron_export.toolkits.onnxruntime.float16 import Float16
from netron_export.toolkits.onnxruntime.nbits import NBits
from netron_export.toolkits.onnxruntime.static import Static

__all__ = ["Dynamic", "Float16", "NBits", "Static"]
