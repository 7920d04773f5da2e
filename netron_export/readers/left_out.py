"""What else lies in a folder: models that were not taken, and what may have been a model."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from netron_export.errors import ExportError
from netron_export.readers.files import method_file
from netron_export.readers.folders import Models, kind_of_file, named_models
from netron_export.support.text import first_few

# Transformers and Diffusers keep these beside an IR.
_OTHERS_BIN = re.compile(r"pytorch_|training_args|adapter_model|optimizer|scheduler|openvino_(de)?tokenizer")
_ZIP_OR_PICKLE = b"PK\x03\x04", b"\x80\x02\x8a\x0a"
_LISTED = 5


class LeftOut(NamedTuple):
    models: list[str]
    troubles: list[str]

    def refuse_troubles(self) -> None:
        """A gate cannot answer for a folder of which a part is lost, or was not read."""
        if self.troubles:
            raise ExportError(self.troubles[0])
        if self.models:
            listed = ", ".join(first_few(self.models, _LISTED))
            raise ExportError(f"a model nearer the top of the folder hides {listed}. Pass each file or subfolder.")

    @property
    def remarks(self) -> list[str]:
        if not self.models:
            return self.troubles
        return [f"Not read, since they lie deeper: {', '.join(self.models)}", *self.troubles]


def _unreadable(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}. Check the path and its permissions."


def _files_below(folder: Path, troubles: list[str]) -> Iterator[Path]:
    visited = set()
    for place, folders, files in os.walk(folder, onerror=lambda e: troubles.append(_unreadable(e)), followlinks=True):
        real = os.path.realpath(place)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if not name.startswith("."):
                yield Path(place, name)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _has_lost_its_xml(weights: Path) -> bool:
    if weights.with_suffix(".xml").is_file() and kind_of_file(weights.with_suffix(".xml")):
        return False
    if _OTHERS_BIN.search(weights.stem) or _head(weights).startswith(_ZIP_OR_PICKLE):
        return False
    # An ONNX model may keep its weights in files of any name.
    return weights.stem.startswith("openvino_") or not any(weights.parent.glob("*.onnx"))


def _trouble(path: Path) -> str | None:
    if not os.path.exists(path) and path.is_symlink():
        return f"{path}: the link leads nowhere. Restore its target, or remove it."
    if not path.is_file():
        return None
    suffix = path.suffix.lower()
    if suffix == ".xml" and not re.search(rb"<\w|<!|version https", _head(path).replace(b"\0", b"")):
        return f"{path}: the file is empty, or holds no XML. Save the model again, or remove the file."
    if suffix == ".bin" and _has_lost_its_xml(path):
        return f"{path}: these weights have no .xml. Restore it, remove the file, or pass the models themselves."
    return None


def left_out_of(models: Models) -> LeftOut:
    """This looks at the whole tree, which only a report is worth."""
    left_out = LeftOut([], [])
    if models.folder is None:
        return left_out
    taken = {os.path.realpath(method_file(path)) for path in models.values()}
    kinds = "model", kind_of_file(method_file(models.first))
    for path in _files_below(models.folder, left_out.troubles):
        if os.path.realpath(path) in taken:
            continue
        try:
            if trouble := _trouble(path):
                left_out.troubles.append(trouble)
            elif kind_of_file(path) in kinds:
                left_out.models.append(str(path))
        except OSError as error:
            left_out.troubles.append(_unreadable(error))
    return left_out


def with_all_models(models: Models) -> Models:
    """Return every model of a folder, however deep it lies, as a gate must judge them."""
    left_out = left_out_of(models)
    LeftOut([], left_out.troubles).refuse_troubles()
    if models.folder is None or not left_out.models:
        return models
    taken = dict.fromkeys(map(method_file, models.values()))
    return named_models(models.folder, [*taken, *map(Path, left_out.models)])
