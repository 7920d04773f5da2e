"""Chooses the reader that turns a source into a ``GraphDesc``. A framework is imported only if the source needs it."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.readers import files, folders, hub, user_graph
from netron_export.support import plugins


def framework_reader(source: object) -> str | None:
    """Tell by the names of the source's classes, so that no framework is imported to ask."""
    if hasattr(source, "get_all_nodes") and hasattr(source, "get_input_edges"):
        return "nncf.graph"
    if isinstance(source, bytes | bytearray) and source[4:8] == b"TFL3":
        return "tflite"
    classes = {f"{cls.__module__.partition('.')[0]}.{cls.__name__}" for cls in type(source).__mro__}
    if classes & {"openvino.Model", "openvino.CompiledModel"}:
        return "openvino.model"
    if any(name.endswith(".ModelProto") for name in classes) or "torch.ONNXProgram" in classes:
        return "onnx.model"
    if classes & {"torch.Module", "torch.ExportedProgram"} or any(name.startswith("executorch.") for name in classes):
        return "torch.objects"
    return "tvm" if classes & {"tvm.IRModule", "tvm.Function"} else None


def _from_plugin(source: object) -> GraphDesc | None:
    for name in plugins.names(plugins.READERS):
        graph = plugins.load(plugins.READERS, name)(source)
        if isinstance(graph, GraphDesc):
            return user_graph.read(graph)
        if graph is not None:
            raise ExportError(
                f"the reader plug-in {name!r} returned a {type(graph).__name__}. Return a GraphDesc or None."
            )
    return None


def read(source: Any, example_input: Any = None, with_weights: bool = False) -> GraphDesc:
    """Return the graph of any source. Of one on the hub, the files of its weights are read only ``with_weights``."""
    if isinstance(source, GraphDesc):
        return user_graph.read(source)
    if isinstance(source, folders.Models):
        raise source.refusal("Pass one of them")
    if isinstance(source, str | os.PathLike):
        if not os.fspath(source) or "\0" in os.fspath(source):
            raise ExportError(f"{os.fspath(source)!r} is not a path. Name a model's file or folder.")
        source = folders.one_model(source)
        if (address := hub.address_of(source)) and folders.is_checkpoint(address.name):
            return hub.read_checkpoint(address)
        path = folders.model_file(source, with_weights)
        if address := hub.address_of(source):
            return files.read(path, str(address), with_weights)
        is_ours = files.method_file(path).suffix.lower() in files.SUFFIXES or str(path) == "-"
        return (None if is_ours else _from_plugin(path)) or files.read(path)
    if reader := framework_reader(source):
        module = import_module(f"{__name__}.{reader}")
        graph: GraphDesc = module.read(source, example_input) if reader == "torch.objects" else module.read(source)
        return graph
    if (plugin_graph := _from_plugin(source)) is not None:
        return plugin_graph
    raise ExportError(
        f"cannot read a {type(source).__name__}. Pass a model's path, an NNCF graph, or an OpenVINO, ONNX, PyTorch, "
        "ExecuTorch or TVM model."
    )
