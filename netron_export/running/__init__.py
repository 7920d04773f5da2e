"""The one place that runs a model: in OpenVINO, ONNX Runtime or PyTorch, always on a scratch copy."""

from __future__ import annotations

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netron_export import readers
from netron_export.errors import ExportError
from netron_export.readers.folders import model_file
from netron_export.running.base import Runtime

if TYPE_CHECKING:
    from netron_export.running.samples import Data

_MAKERS = {"openvino": "OpenVINO's", "onnxruntime": "ONNX", "torch": "PyTorch's"}
_KINDS = "OpenVINO, ONNX and PyTorch models"
_BY_SUFFIX = {".xml": "openvino", ".onnx": "onnxruntime", ".pt2": "torch"}
_BY_READER = {"openvino.model": "openvino", "onnx.model": "onnxruntime", "torch.objects": "torch"}


def _runnable(source: Any) -> tuple[str, Any]:
    """Return the runtime of a source, and the source as a model or the path of its file."""
    if isinstance(source, str | os.PathLike):
        path = model_file(Path(source))
        if not path.is_file():
            raise ExportError(f"{path}: no such file. Check the path.")
        if path.suffix.lower() == ".pte":
            raise ExportError(f"{path}: a lowered model cannot be taken apart. Pass the .pt2 from before to_edge.")
        if path.suffix.lower() not in _BY_SUFFIX:
            raise ExportError(f"{path}: only {_KINDS} can be run. Pass an .xml, an .onnx or a .pt2.")
        return _BY_SUFFIX[path.suffix.lower()], path
    if hasattr(source, "get_runtime_model"):
        raise ExportError("a compiled model cannot be taken apart. Pass the ov.Model that it was compiled from.")
    if (name := _BY_READER.get(readers.framework_reader(source) or "")) is None:
        raise ExportError(f"a {type(source).__name__} cannot be run: only {_KINDS} can. Pass the model itself.")
    return name, source


def runtime_for(original: Any, quantized: Any, data: Data | None = None) -> Runtime:
    """``data`` is for a model that has no graph until it runs."""
    (name, first), (other_name, second) = _runnable(original), _runnable(quantized)
    if name != other_name:
        one, other = (maker for key, maker in _MAKERS.items() if key in (name, other_name))
        raise ExportError(f"one model is {one} and the other {other}. Pass the float model that was quantized.")
    load = import_module(f"{__name__}.{name}").load
    runtime: Runtime = load(first, second, data) if name == "torch" else load(first, second)
    return runtime
