"""Which models a folder holds."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from netron_export.display.text import first_few
from netron_export.errors import ExportError

_SUFFIXES = ".xml", ".onnx", ".pt2"
_PLACES = "*", "*/*", "*/*/*"
_LISTED = 12
EXPORT_MARK = ".netron"


class Models(dict[str, Any]):
    """Several sources that belong together, by name."""

    def __init__(self, title: str, sources: dict[str, Any]) -> None:
        super().__init__(sources)
        self.title = title

    def refusal(self, fix: str) -> ExportError:
        listed = ", ".join(first_few([str(s) if isinstance(s, Path) else name for name, s in self.items()], _LISTED))
        return ExportError(f"{self.title} has {len(self)} models. {fix}: {listed}")


def _kind(path: Path) -> str | None:
    """Return ``model``, ``export``, or ``tokenizer``, which Optimum saves as an IR too."""
    if path.suffix.lower() not in _SUFFIXES or not path.is_file():
        return None
    if path.suffix.lower() != ".xml":
        return "model"
    with path.open("rb") as file:
        head = file.read(4096).replace(b"\0", b"")
    if re.search(rb"<net\s[^>]*netron_export=", head):
        return "export"
    # A model's file that a download spoiled is to be reported, not passed over.
    is_meant_as_ir = path.stem.startswith("openvino_") or path.with_suffix(".bin").is_file()
    if not (is_meant_as_ir or re.search(rb"<net[\s>]|^version https://git-lfs", head)):
        return None
    return "tokenizer" if re.fullmatch(r"openvino_(de)?tokenizer", path.stem) else "model"


def _files(folder: Path) -> list[Path]:
    """A model that is alone nearest the top is what the folder is about. Exports count only where there is no model."""
    found: dict[str | None, list[Path]] = {}
    for place in _PLACES:
        for path in sorted(folder.glob(place)):
            if not any(part.startswith(".") for part in path.relative_to(folder).parts):
                found.setdefault(_kind(path), []).append(path)
        if len(found.get("model", ())) == 1:
            break
    return found.get("model") or found.get("export") or found.get("tokenizer", [])


def is_folder(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and str(source) != "-" and os.path.isdir(source)


def models_in(folder: Path) -> Models:
    """Each is named by its path in the folder, without the suffix unless that alone tells it from another."""
    try:
        files = _files(folder)
    except OSError as error:
        raise ExportError(f"{error.filename}: {error.strerror}. Check the path and its permissions.") from error
    if not files:
        raise ExportError(f"{folder}: this folder has no model. Pass an .xml, .onnx or .pt2 file.")
    names = [file.relative_to(folder).with_suffix("").as_posix().removesuffix(EXPORT_MARK) for file in files]
    uses = Counter(names)
    named = {name + (file.suffix if uses[name] > 1 else ""): file for name, file in zip(names, files, strict=True)}
    return Models(folder.resolve().name, named)


def several(source: object) -> Models | None:
    """Return a source's models if it has more than one."""
    if isinstance(source, Models):
        return source
    if isinstance(source, str | os.PathLike) and is_folder(source) and len(found := models_in(Path(source))) > 1:
        return found
    return None


def model_file(path: Path) -> Path:
    """Return the path itself, or for a folder the one model in it."""
    if not is_folder(path):
        return path
    found = models_in(path)
    if len(found) > 1:
        raise found.refusal("Pass one of them")
    only: Path = next(iter(found.values()))
    return only
