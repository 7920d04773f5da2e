"""Loads an ONNX file with the weights that it keeps in other files.

``onnx.load`` refuses weights behind a symbolic or a hard link, which is how Hugging Face's cache keeps every file.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from netron_export import readers
from netron_export.errors import ExportError, first_line, require
from netron_export.graph.dtypes import onnx_element_type, stored_bytes

onnx = require("onnx", "running an ONNX model")


def _dense_parts(sparse_tensors: Iterable[Any]) -> Iterator[Any]:
    for sparse in sparse_tensors:
        yield sparse.values
        yield sparse.indices


def _tensors_of_attribute(attribute: Any) -> Iterator[Any]:
    if attribute.HasField("t"):
        yield attribute.t
    yield from attribute.tensors
    if attribute.HasField("sparse_tensor"):
        yield from _dense_parts([attribute.sparse_tensor])
    yield from _dense_parts(attribute.sparse_tensors)
    if attribute.HasField("g"):
        yield from _tensors_of_graph(attribute.g)
    for body in attribute.graphs:
        yield from _tensors_of_graph(body)


def _tensors_of_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        for attribute in node.attribute:
            yield from _tensors_of_attribute(attribute)


def _tensors_of_graph(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    yield from _dense_parts(graph.sparse_initializer)
    yield from _tensors_of_nodes(graph.node)


def _external_tensors(model: Any) -> list[Any]:
    tensors = list(_tensors_of_graph(model.graph))
    for function in model.functions:
        tensors.extend(_tensors_of_nodes(function.node))
    return [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]


def _entry(tensor: Any, key: str) -> str:
    for entry in tensor.external_data:
        if entry.key == key:
            return str(entry.value)
    return ""


def _file_of(tensor: Any, path: Path) -> Path:
    """The user's links may lead anywhere, but the model itself may only name a place in its own folder."""
    location = _entry(tensor, "location")
    # Windows' rules know both kinds of slash, and drives.
    place = PureWindowsPath(location)
    if not place.parts or place.anchor or ".." in place.parts or "\0" in location:
        raise ExportError(
            f"{path}: it keeps weights in {location!r}, which is no file in its folder. "
            "Save the model again, with its weights beside it."
        )
    return path.parent / location


def _byte_count(tensor: Any, key: str, path: Path) -> int | None:
    text = _entry(tensor, key)
    if not text:
        return None
    if not text.isdecimal() or len(text) > len(str(2**64)):
        raise ExportError(f"{path}: the {key} of the weight {tensor.name!r} is damaged. Save the model again.")
    return int(text)


def _unreadable(path: Path, cause: str) -> ExportError:
    return ExportError(f"{path}: its weights cannot be read ({cause}). Put their file beside it.")


def _read_bytes(tensor: Any, path: Path) -> bytes:
    file = _file_of(tensor, path)
    offset = _byte_count(tensor, "offset", path) or 0
    length = _byte_count(tensor, "length", path) or stored_bytes(onnx_element_type(tensor.data_type), tensor.dims)
    if not os.path.isfile(file):
        raise _unreadable(path, f"there is no file {_entry(tensor, 'location')!r}")
    try:
        if file.stat().st_size < offset + length:
            raise _unreadable(path, f"{file.name!r} is cut short")
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)
    except OSError as error:
        raise _unreadable(path, first_line(error)) from error


def _without_weights(path: Path) -> Any:
    readers.read(path)  # it names what is wrong with a file
    return onnx.load(path, format="protobuf", load_external_data=False)


def weight_files(path: Path) -> list[Path]:
    """Return the other files that a model keeps weights in, whether or not they are there."""
    files = [_file_of(tensor, path) for tensor in _external_tensors(_without_weights(path))]
    return list(dict.fromkeys(files))


def load_with_weights(path: Path) -> Any:
    """Return a ``ModelProto`` that holds all its weights itself."""
    model = _without_weights(path)
    for tensor in _external_tensors(model):
        tensor.raw_data = _read_bytes(tensor, path)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return model
