"""Sources that are files: which reader takes each, or why none can."""

from __future__ import annotations

import os
import re
import sys
from collections import deque
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import IO

from netron_export.errors import ExportError
from netron_export.graph import limits
from netron_export.graph.desc import GraphDesc

SUFFIXES = {
    ".xml": None,
    ".onnx": "onnx.model",
    ".pt2": "torch.pt2",
    ".pte": "executorch.method",
    ".tflite": "tflite",
    ".gguf": "checkpoint",
    ".safetensors": "checkpoint",
}
SHARD = re.compile(r"-([0-9]{5,6})-of-([0-9]{5,6})(?=\.(?:gguf|safetensors)$)", re.IGNORECASE)

_UNSUPPORTED = {
    ".bin": "this is the .bin with the weights. Pass the .xml file beside it.",
    ".ptd": "this is the .ptd with an ExecuTorch program's weights. Pass the .pte file beside it.",
    ".ort": "this is ONNX Runtime's own .ort format. Pass the .onnx file that it was converted from.",
    **dict.fromkeys(
        (".pt", ".pth"),
        "this is a checkpoint, not a graph. Pass the nn.Module with example_input=, or a .pt2 file.",
    ),
}
# For such a file under another name, or on standard input.
_SIGNATURES = {".ort": rb"....ORTM", ".ptd": rb"....FT01"}


def _refuse_stand_in(head: bytes) -> None:
    """Name other formats, and the things that a failed download leaves in a model's place."""
    for suffix, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            raise ExportError(_UNSUPPORTED[suffix])
    if head.startswith(b"version https://git-lfs"):
        raise ExportError("this is a Git LFS pointer, not the model. Run `git lfs pull` to fetch the real file.")
    if re.match(rb"(?is)[\s\xef\xbb\xbf]*(?:<\?xml[^>]*>\s*)?(?:<!--.*?-->\s*)?<(?:!doctype html|html[\s>])", head):
        raise ExportError("this is a web page (HTML), not a model. Download the raw file instead.")


def without_shard(name: str) -> str:
    """Return the file name that all shards of one checkpoint have in common."""
    return SHARD.sub("", name)


def method_file(path: Path) -> Path:
    """``model.pte/encode`` names one method of a file. Return that file, or else the path itself."""
    return path.parent if path.parent.suffix.lower() == ".pte" and os.path.isfile(path.parent) else path


def _read_xml(stream: IO[bytes], path: Path | None) -> GraphDesc:
    from netron_export.readers import xmlfile
    from netron_export.readers.openvino import ir, ir_repeats

    if not stream.seekable() or stream.tell():
        from tempfile import TemporaryFile

        # A pipe is kept on disk first, so that its size can be checked like a file's.
        with TemporaryFile() as copy:
            while copy.tell() <= limits.MAX_FILE_BYTES and (chunk := stream.read(1 << 20)):
                copy.write(chunk)
            copy.seek(0)
            return _read_xml(copy, None)
    head = stream.read(4096)
    if re.match(rb"....ET[0-9]{2}", head, re.DOTALL):
        raise ExportError("this is an ExecuTorch program. Pass it as a file whose name ends in .pte.")
    if head.startswith(b"GGUF"):
        raise ExportError("this is a GGUF file. Pass it as a file whose name ends in .gguf.")
    if head[8:10] == b'{"' and head[4:8] == bytes(4):
        raise ExportError("this is a safetensors file. Pass it as a file whose name ends in .safetensors.")
    if head[4:8] == b"TFL3":
        raise ExportError("this is a TensorFlow Lite model. Pass it as a file whose name ends in .tflite.")
    _refuse_stand_in(head)
    if (graph := ir_repeats.read(stream, path)) is not None:
        return graph
    tree = xmlfile.growing_tree(stream)
    first = next(tree)
    if first[0].get("netron_export") is None:
        return ir.read(chain([first], tree), path)
    from netron_export.readers import netron_file

    netron_file.check_version(first[0])
    deque(tree, 0)
    return netron_file.read(first[0])


def read(path: Path, name: str = "", with_bin: bool = True) -> GraphDesc:
    """``name`` is what errors call a file in a cache. Without ``with_bin``, what else is cached changes nothing."""
    suffix = path.suffix.lower()
    label = "standard input" if str(path) == "-" else name or str(path)
    try:
        if str(path) == "-":
            if sys.stdin is None:
                raise ExportError("it is closed. Pipe a model into it, or name a file.")
            return _read_xml(sys.stdin.buffer, None)
        if method_file(path) != path:
            from netron_export.readers.executorch.method import read_file

            return read_file(path.parent, path.name)
        with path.open("rb") as file:
            if suffix in _UNSUPPORTED:
                raise ExportError(_UNSUPPORTED[suffix])
            if (reader := SUFFIXES.get(suffix)) is None:
                return _read_xml(file, path if with_bin else Path(label))
            _refuse_stand_in(file.read(4096))
        graph: GraphDesc = import_module(f"{__package__}.{reader}").read_file(path)
        return graph
    except FileNotFoundError as error:
        raise ExportError(f"{label}: no such file. Check the path.") from error
    except OSError as error:
        raise ExportError(f"{label}: {error.strerror or error}. Check the path and its permissions.") from error
    except ExportError as error:
        line = re.match(r"line (\d+)(?=:)", str(error))
        raise ExportError(f"{label}:{line[1]}{str(error)[line.end() :]}" if line else f"{label}: {error}") from error
