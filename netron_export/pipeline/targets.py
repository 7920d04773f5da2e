"""The one place that decides what may be written. Each check is cheap enough to come before the work.

Nothing that was read is replaced. An export replaces only an export, and a side file goes only with its own model.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from netron_export import writers
from netron_export.backends import side_file_for
from netron_export.errors import ExportError
from netron_export.readers import hub
from netron_export.readers.files import SUFFIXES, method_file, without_shard
from netron_export.readers.folders import file_on_hub, is_checkpoint, kind_of_file, models_of
from netron_export.support import output

_HEAD_BYTES = 1 << 20  # a page has its styles before its mark
# How the files of each writer begin, in every release.
_MARKS = (
    rb'(<\?xml[^>]*>\s*)?<net\s[^>]*\snetron_export="',
    rb'(?is)<!doctype html>.*<script type="application/json" id="models">[^<]*</script><script [^>]* id="graph-0">',
    rb"digraph model \{\ngraph \[.* labelloc=t fontname=Helvetica fontsize=14 labeljust=l ",
    rb'(?s)<\?xml.{,400}<!-- Title: model Pages: 1 -->.{,600}<g id="a_graph0">',
    rb"(?s)\x89PNG.{33}" + re.escape(writers.PNG_MARK),
    rb'\{"label":"([^"\\]|\\.)*","graphs":\[\{"id":"([^"\\]|\\.)*","nodes":\[',
    r".*  [\d,]+ operations?\b.*\n(├─ |└─ |\nDataflow of |\Z)".encode(),
)
_OF_MODELS = *SUFFIXES, ".bin", ".ptd", ".data", ".onnx_data", ".npz", ".npy", ".pt", ".pth", ".py"
_IR_WEIGHT = re.compile(rb'<data\s(?=[^>]*\boffset="(\d{1,20})")(?=[^>]*\bsize="(\d{1,20})")')


def files_read(*sources: Any, data: Any = None) -> list[Path]:
    """Return the files behind models, folders of them and samples. Whatever is in memory has none."""
    files = []
    for source in sources:
        for model in models_of(source).values():
            if address := hub.address_of(model):
                if cached := hub.cached(file_on_hub(address) or address):
                    files.append(cached)
            elif isinstance(model, str | os.PathLike):
                files.append(method_file(Path(model)))
    for samples in data.values() if isinstance(data, dict) else [data]:
        if isinstance(samples, str | os.PathLike):
            from netron_export.samples.files import raw_files, sample_files

            files += sample_files(samples) or raw_files(Path(samples))
    return [file if str(file) == "-" else file.absolute() for file in files]


def _side_files(model: Path) -> list[Path]:
    """Return the files that hold a model's weights. Those of a damaged model are unknown; reading it says why."""
    suffix = model.suffix.lower()
    if is_checkpoint(model):
        return [file for file in model.parent.glob("*") if without_shard(file.name) == without_shard(model.name)]
    if suffix == ".pte":
        return list(model.parent.glob("*.ptd"))  # the program does not name them
    if suffix != ".onnx":
        return [model.with_suffix(".bin")] if suffix == ".xml" else []
    try:
        from netron_export.backends.onnx.files import weight_files

        return weight_files(model)
    except ExportError:
        return []


def _with_side_files(files: Iterable[Path]) -> Iterator[Path]:
    for file in files:
        yield file
        yield from _side_files(file)


def refuse_input(target: str | Path, inputs: Iterable[Path]) -> None:
    if target in output.STANDARD_OUTPUT or not os.path.isfile(target):
        return
    there = os.stat(target)
    for file in inputs:
        with suppress(OSError, ValueError):
            if os.path.samestat(there, os.fstat(0) if str(file) == "-" else file.stat()):
                raise ExportError(f"{target} is an input, which is never overwritten. Choose another output name.")


def _head(target: str | Path) -> bytes:
    with output.writing(target), open(target, "rb") as file:
        return file.read(_HEAD_BYTES)


def _not_ours(target: str | Path, cause: str) -> ExportError:
    return ExportError(f"{target} exists, and {cause}. Choose another name, or delete it first.")


def check_export(target: str, file_format: str, inputs: Sequence[Path]) -> None:
    """Refuse a picture that cannot be written, or that would take the place of anything but a picture of ours."""
    if target in output.STANDARD_OUTPUT:
        return
    refuse_input(target, inputs)
    if file_format != "tensorboard":
        output.check_writable(target)
    if not os.path.isfile(target):
        return
    head = _head(target)
    if any(re.match(mark, head) for mark in _MARKS):
        return  # no side file has a mark, and finding them would read each model twice
    refuse_input(target, _with_side_files(inputs))
    # A plug-in's files have no mark, so only what may be a model or a sample is told from them.
    suffix = Path(os.path.realpath(target)).suffix.lower()
    may_be_data = suffix in _OF_MODELS or (b"\0" in head and suffix != f".{file_format}")
    if head and (file_format in writers.FORMATS or may_be_data):
        raise _not_ours(target, "netron-export did not write it")


def _is_side_file_of(side: Path, model: Path) -> bool:
    if not os.path.isfile(model):
        return False
    if model.suffix.lower() != ".xml":
        return any(file.exists() and file.samefile(side) for file in _side_files(model))
    # An IR does not name its .bin, but it says how long that is.
    ends = [int(offset) + int(size) for offset, size in _IR_WEIGHT.findall(model.read_bytes())]
    return kind_of_file(model) != "export" and max(ends, default=0) == side.stat().st_size


def check_type_list(target: Path, inputs: Sequence[Path]) -> None:
    """Refuse a name for the list of a GGUF file's types, if that is anything else already."""
    output.check_writable(target)
    refuse_input(target, inputs)
    if os.path.isfile(target) and not re.fullmatch(rb"(\^\S+\$=\w+\n)*", _head(target)):
        raise _not_ours(target, "is no list of tensor types")


def check_model(target: Path, like: Path, inputs: Sequence[Path], pictures: Iterable[str] = ()) -> None:
    """Refuse a name for a new model of the same kind as ``like``. ``pictures`` are the same command's other outputs."""
    suffix = like.suffix.lower()
    if target.suffix.lower() != suffix:
        raise ExportError(f"{target}: the new model is of the same kind as {like.name}. End its name in {suffix}.")
    side = side_file_for(target)
    for file in [target] if side is None else [target, side]:
        output.check_writable(file)
        if os.path.realpath(file) in map(os.path.realpath, pictures):
            raise ExportError(f"{file} is named for both the picture and the model. Give each its own name.")
        refuse_input(file, _with_side_files(inputs))
    with output.writing(target):
        if suffix == ".xml" and os.path.isfile(target) and (head := _head(target)) and not re.search(rb"<net\s", head):
            raise _not_ours(target, "is no model")
        if side is not None and os.path.isfile(side) and side.stat().st_size and not _is_side_file_of(side, target):
            raise _not_ours(side, f"does not hold the weights of {target.name}")
