"""Loads and saves an ONNX model with the weights that it keeps in other files.

``onnx.load`` refuses weights behind a symbolic or a hard link, which is how Hugging Face's cache keeps every file.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

from netron_export import readers
from netron_export.errors import ExportError, first_line, require
from netron_export.graph.dtypes import onnx_element_type, stored_bytes
from netron_export.readers.onnx.weightless import is_weight
from netron_export.support import output

onnx = require("onnx", "running an ONNX model")

LARGEST_MESSAGE = 2**31 - 2**26  # bytes of weights that protobuf can hold, with room for the graph
_SMALLEST_EXTERNAL = 1024  # bytes; shape inference reads the values of smaller tensors
_PAGE = 4096  # ONNX Runtime maps a weight into memory if it starts at a page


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


def _tensors(model: Any) -> Iterator[Any]:
    yield from _tensors_of_graph(model.graph)
    for function in model.functions:
        yield from _tensors_of_nodes(function.node)


def _external_tensors(model: Any) -> list[Any]:
    return [tensor for tensor in _tensors(model) if tensor.data_location == onnx.TensorProto.EXTERNAL]


def _size(tensor: Any) -> int:
    return stored_bytes(onnx_element_type(tensor.data_type), tensor.dims)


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
    length = _byte_count(tensor, "length", path) or _size(tensor)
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


def with_weights(model: Any, path: Path) -> Any:
    """Return the model, into which the weights have been read that it keeps beside ``path``."""
    for tensor in _external_tensors(model):
        tensor.raw_data = _read_bytes(tensor, path)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return model


def load_with_weights(path: Path) -> Any:
    """Return a ``ModelProto`` that holds all its weights itself."""
    model = _without_weights(path)
    for tensor in _external_tensors(model):
        if _size(tensor) > LARGEST_MESSAGE:
            raise ExportError(
                f"{path}: the weight {tensor.name!r} alone is past the limit of {LARGEST_MESSAGE:,} bytes. "
                "Convert both models with openvino.convert_model."
            )
    return with_weights(model, path)


def copy_of(model: Any) -> Any:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _is_large(model: Any) -> bool:
    return sum(map(_size, _tensors(model))) > LARGEST_MESSAGE


def _moved_weights(model: Any, location: str) -> Iterator[bytes]:
    """Yield the content of a file of weights, and leave only their places in the model."""
    offset = 0
    for tensor in _tensors(model):
        if not is_weight(tensor) or _size(tensor) < _SMALLEST_EXTERNAL:
            continue
        if not tensor.HasField("raw_data"):
            if not tensor.float_data:
                continue
            tensor.raw_data = onnx.numpy_helper.to_array(tensor).tobytes()
            tensor.ClearField("float_data")
        content, padding = tensor.raw_data, -offset % _PAGE
        onnx.external_data_helper.set_external_data(tensor, location, offset + padding, len(content))
        tensor.ClearField("raw_data")
        offset += padding + len(content)
        yield bytes(padding)
        yield content


def file_contents(model: Any, path: Path, side: Path) -> dict[Path, Iterable[bytes]]:
    """Return the chunks of a model's files, to be taken in order. A large model loses its weights to ``side``."""
    graph = (one.SerializeToString() for one in [model])  # not before the weights have left
    return {side: _moved_weights(model, side.name), path: graph} if _is_large(model) else {path: graph}


def saved_in(folder: Path, model: Any) -> Path:
    """Write a model into a scratch folder, and return its file. A large one is left without its weights."""
    path = folder / "model.onnx"
    for file, chunks in file_contents(model, path, folder / "model.data").items():
        with file.open("wb") as stream:
            stream.writelines(chunks)
    return path


@contextmanager
def loadable(model: Any) -> Iterator[bytes | str]:
    """Give what ONNX Runtime loads a model from. A large one goes through files, and is left without its weights."""
    if _is_large(model):
        with output.scratch_folder() as folder:
            yield str(saved_in(folder, model))
    else:
        yield model.SerializeToString()
