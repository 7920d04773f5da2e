"""The one place that runs a model: in OpenVINO or in ONNX Runtime, always on a scratch copy."""

from __future__ import annotations

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from netron_export import readers
from netron_export.errors import ExportError
from netron_export.readers.folders import model_file
from netron_export.running.base import Runtime

_CONVERT = "Convert it with openvino.convert_model(...) or torch.onnx.export(...), and quantize that."
_BY_SUFFIX = {".xml": "openvino", ".onnx": "onnxruntime"}
_BY_READER = {"openvino.model": "openvino", "onnx.model": "onnxruntime"}


def _runnable(source: Any) -> tuple[str, Any]:
    """Return the runtime of a source, and the source as a model or the path of its file."""
    if isinstance(source, str | os.PathLike):
        path = model_file(Path(source))
        if not path.is_file():
            raise ExportError(f"{path}: no such file. Check the path.")
        if path.suffix.lower() not in _BY_SUFFIX:
            raise ExportError(f"{path}: only OpenVINO and ONNX models can be run. {_CONVERT}")
        return _BY_SUFFIX[path.suffix.lower()], path
    if hasattr(source, "get_runtime_model"):
        raise ExportError("a compiled model cannot be taken apart. Pass the ov.Model that it was compiled from.")
    if (name := _BY_READER.get(readers.framework_reader(source) or "")) is None:
        raise ExportError(f"a {type(source).__name__} cannot be run: only OpenVINO and ONNX models can. {_CONVERT}")
    return name, source


def runtime_for(original: Any, quantized: Any) -> Runtime:
    (name, first), (other_name, second) = _runnable(original), _runnable(quantized)
    if name != other_name:
        raise ExportError("one model is OpenVINO's and the other ONNX. Pass the float model that was quantized.")
    runtime: Runtime = import_module(f"{__name__}.{name}").Models(first, second)
    return runtime
