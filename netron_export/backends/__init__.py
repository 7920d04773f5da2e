"""The runtimes that models run in. A backend is one model in one runtime; ``BACKENDS`` has a line for each runtime."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from netron_export import readers
from netron_export.errors import ExportError
from netron_export.readers.folders import model_file
from netron_export.support import plugins

if TYPE_CHECKING:
    from netron_export.backends.base import Backend
    from netron_export.samples import Data


class Registration(NamedTuple):
    kind: str
    runtime: str
    suffix: str
    reader: str
    """What ``readers.framework_reader`` says of such a model in memory."""
    load: Callable[[Any, Data | None], Backend]
    """It takes a model or the path of its file, and imports the runtime. A model may need a sample to have a graph."""
    side_file: str = ""
    """The name of the file that a saved model's weights may go into, made from ``stem`` or ``name``."""


def _openvino(source: Any, data: Data | None) -> Backend:
    from netron_export.backends.openvino.backend import OpenVinoBackend

    return OpenVinoBackend(source)


def _onnx(source: Any, data: Data | None) -> Backend:
    from netron_export.backends.onnx.backend import OnnxBackend

    return OnnxBackend(source)


def _torch(source: Any, data: Data | None) -> Backend:
    from netron_export.backends.torch.backend import TorchBackend

    return TorchBackend(source, data)


def _litert(source: Any, data: Data | None) -> Backend:
    from netron_export.backends.litert.backend import LiteRtBackend

    return LiteRtBackend(source)


def _transformers(source: Any, data: Data | None) -> Backend:
    from netron_export.backends.transformers.backend import TransformersBackend

    return TransformersBackend(source, data)


BACKENDS = (
    Registration("OpenVINO", "OpenVINO", ".xml", "openvino.model", _openvino, "{stem}.bin"),
    Registration("ONNX", "ONNX Runtime", ".onnx", "onnx.model", _onnx, "{name}.data"),
    Registration("PyTorch", "PyTorch", ".pt2", "torch.objects", _torch),
    Registration("TFLite", "LiteRT", ".tflite", "tflite", _litert),
    Registration("GGUF", "Transformers", ".gguf", "checkpoint", _transformers),
    Registration("safetensors", "Transformers", ".safetensors", "checkpoint", _transformers),
)


def _in_runtime(backend: Backend, runtime: str) -> Backend:
    if runtime.lower() == backend.runtime.lower().replace(" ", ""):
        return backend
    if (backend.runtime, runtime.lower()) != ("ONNX Runtime", "openvino"):
        fix = "Only an ONNX model can run in another runtime, which is openvino"
        raise ExportError(f"a model for {backend.runtime} cannot run in {runtime!r}. {fix}.")
    from netron_export.backends.openvino.backend import from_onnx

    return from_onnx(backend)


def side_file_for(target: Path) -> Path | None:
    """Return the file that a model's weights may go into when it is saved."""
    for one in BACKENDS:
        if one.side_file and one.suffix == target.suffix.lower():
            return target.with_name(one.side_file.format(stem=target.stem, name=target.name))
    return None


def load(source: Any, data: Data | None = None, runtime: str | None = None) -> Backend:
    """Return a model, or the one in a file, loaded in a runtime or else its own. The user's object is never changed."""
    if runtime is not None:
        return _in_runtime(load(source, data), str(runtime))
    if isinstance(source, str | os.PathLike):
        source = model_file(Path(source))
        if not source.is_file():
            raise ExportError(f"{source}: no such file. Check the path.")
        if source.suffix.lower() == ".pte":
            raise ExportError(f"{source}: a lowered model cannot be taken apart. Pass the .pt2 from before to_edge.")
    if hasattr(source, "get_runtime_model"):
        raise ExportError(
            "a compiled model cannot be taken apart, and keeps the counters of all its runs. Pass the ov.Model; or, "
            "for settings of your own, compile with PERF_COUNT, run, and pass the compiled model to summarize or diff."
        )
    is_file = isinstance(source, Path)
    for one in BACKENDS:
        if one.suffix == source.suffix.lower() if is_file else one.reader == readers.framework_reader(source):
            return one.load(source, data)
    for name in plugins.names(plugins.BACKENDS):
        backend: Backend | None = plugins.load(plugins.BACKENDS, name)(source)
        if backend is not None:
            return backend
    kinds = ", ".join(f"{one.kind} ({one.suffix})" for one in BACKENDS)
    label = source if is_file else f"a {type(source).__name__}"
    raise ExportError(f"{label} cannot be run. Pass a model of one of these kinds: {kinds}.")
