"""Sources that are paths: which file is meant, and which reader takes it."""

from __future__ import annotations

import re
import sys
from collections import deque
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import IO

from netron_export.display.text import first_few
from netron_export.errors import ExportError
from netron_export.graph import limits
from netron_export.graph.desc import GraphDesc

SUFFIXES = {".xml": None, ".onnx": "onnx.model", ".pt2": "torch.pt2"}

_LISTED = 12
_UNSUPPORTED = {
    ".bin": "this is the .bin with the weights. Pass the .xml file beside it.",
    ".pte": "a .pte file keeps no graph of its delegates. Pass the lowered ExecuTorch program from Python.",
    **dict.fromkeys(
        (".pt", ".pth", ".safetensors"),
        "this is a checkpoint, not a graph. Pass the nn.Module with example_input=, or a .pt2 file.",
    ),
}


def _refuse_stand_in(head: bytes) -> None:
    """Name the things that a failed download leaves in a model's place."""
    if head.startswith(b"version https://git-lfs"):
        raise ExportError("this is a Git LFS pointer, not the model. Run `git lfs pull` to fetch the real file.")
    if re.match(rb"(?is)[\s\xef\xbb\xbf]*(?:<\?xml[^>]*>\s*)?(?:<!--.*?-->\s*)?<(?:!doctype html|html[\s>])", head):
        raise ExportError("this is a web page (HTML), not a model. Download the raw file instead.")


def _is_model(path: Path) -> bool:
    if path.name.startswith(".") or path.suffix.lower() not in SUFFIXES or not path.is_file():
        return False
    if path.suffix.lower() != ".xml":
        return True
    with path.open("rb") as file:
        head = file.read(4096).replace(b"\0", b"")
    return head.startswith(b"version https://git-lfs") or bool(re.search(rb"<net[\s>](?![^>]*netron_export=)", head))


def model_file(path: Path) -> Path:
    """Return the path itself, or for a folder the one model in it."""
    try:
        if str(path) == "-" or not path.is_dir():
            return path
        found = sorted(filter(_is_model, path.iterdir())) or sorted(filter(_is_model, path.glob("*/*")))
    except OSError as error:
        raise ExportError(f"{path}: {error.strerror}. Check the path and its permissions.") from error
    # Optimum puts the tokenizer beside the model, as IR files too.
    models = [file for file in found if not re.fullmatch(r"openvino_(de)?tokenizer", file.stem)] or found
    if not models:
        raise ExportError(f"{path}: this folder has no model. Pass an .xml, .onnx or .pt2 file.")
    if len(models) > 1:
        listed = ", ".join(first_few([str(file.relative_to(path)) for file in models], _LISTED))
        raise ExportError(f"{path}: this folder has {len(models)} models. Pass one of them: {listed}")
    return models[0]


def _read_xml(stream: IO[bytes], path: Path | None) -> GraphDesc:
    from netron_export.readers import xmlfile
    from netron_export.readers.openvino import ir

    if not stream.seekable() or stream.tell():
        from tempfile import TemporaryFile

        # A pipe is kept on disk first, so that its size can be checked like a file's.
        with TemporaryFile() as copy:
            while copy.tell() <= limits.MAX_FILE_BYTES and (chunk := stream.read(1 << 20)):
                copy.write(chunk)
            copy.seek(0)
            return _read_xml(copy, None)
    _refuse_stand_in(stream.read(4096))
    tree = xmlfile.growing_tree(stream)
    first = next(tree)
    if first[0].get("netron_export") is None:
        return ir.read(chain([first], tree), path)
    from netron_export.readers import netron_file

    netron_file.check_version(first[0])
    deque(tree, 0)
    return netron_file.read(first[0])


def read(path: Path) -> GraphDesc:
    suffix = path.suffix.lower()
    label = "standard input" if str(path) == "-" else str(path)
    try:
        if str(path) == "-":
            return _read_xml(sys.stdin.buffer, None)
        with path.open("rb") as file:
            if suffix in _UNSUPPORTED:
                raise ExportError(_UNSUPPORTED[suffix])
            if (reader := SUFFIXES.get(suffix)) is None:
                return _read_xml(file, path)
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
