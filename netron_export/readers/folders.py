"""Which models a folder holds."""

from __future__ import annotations

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from netron_export.errors import ExportError
from netron_export.readers.files import SUFFIXES, method_file
from netron_export.support.text import first_few

_PLACES = "*", "*/*", "*/*/*"
_LISTED = 12
_QUANTIZED_MARK = "_quantized"
EXPORT_MARK = ".netron"


class Models(dict[str, Any]):
    """Sources that belong together, by name. A source that is no folder has the one name ``""``."""

    def __init__(
        self, title: str, sources: dict[str, Any], is_several: bool = True, folder: Path | None = None
    ) -> None:
        super().__init__(sources)
        self.title, self.is_several, self.folder = title, is_several, folder

    @property
    def first(self) -> Any:
        return next(iter(self.values()))

    @property
    def is_folder(self) -> bool:
        return "" not in self

    def refusal(self, fix: str) -> ExportError:
        labels = []
        for name, source in self.items():
            labels.append(str(source) if isinstance(source, Path) else name)
        listed = ", ".join(first_few(labels, _LISTED))
        return ExportError(f"{self.title} has {len(self)} models. {fix}: {listed}")


def kind_of_file(path: Path) -> str | None:
    """Return ``model``, ``export``, or ``tokenizer``, which Optimum saves as an IR too."""
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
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
    by_kind: dict[str | None, list[Path]] = {}
    for place in _PLACES:
        for path in sorted(folder.glob(place)):
            if not any(part.startswith(".") for part in path.relative_to(folder).parts):
                by_kind.setdefault(kind_of_file(path), []).append(path)
        if len(by_kind.get("model", ())) == 1:
            break
    return by_kind.get("model") or by_kind.get("export") or by_kind.get("tokenizer", [])


def is_folder(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and str(source) != "-" and os.path.isdir(source)


def methods_in(source: object) -> dict[str, Path]:
    """Return the methods of a ``.pte`` file that has several. Each is a model, as in a folder."""
    if not isinstance(source, str | os.PathLike):
        return {}
    path = Path(source)
    if path.suffix.lower() != ".pte" or not os.path.isfile(path):
        return {}
    from netron_export.readers.executorch.method import method_names

    try:
        names = method_names(path)
    except (ExportError, OSError):
        return {}  # reading it says why
    return {name: path / name for name in names} if len(names) > 1 else {}


def models_in(folder: Path) -> Models:
    try:
        files = _files(folder)
    except OSError as error:
        raise ExportError(f"{error.filename}: {error.strerror}. Check the path and its permissions.") from error
    if not files:
        raise ExportError(f"{folder}: this folder has no model. Pass an .xml, .onnx, .pt2 or .pte file.")
    return named_models(folder, files)


def named_models(folder: Path, files: list[Path]) -> Models:
    """Each is named by its path in the folder, without the suffix unless that alone tells it from another."""
    names = [file.relative_to(folder).with_suffix("").as_posix().removesuffix(EXPORT_MARK) for file in files]
    uses = Counter(names)
    named = {}
    for name, file in zip(names, files, strict=True):
        label = name + file.suffix if uses[name] > 1 else name
        methods = methods_in(file)
        for method, path in methods.items():
            named[f"{label}/{method}"] = path
        if not methods:
            named[label] = file
    return Models(folder.resolve().name, named, is_several=len(named) > 1, folder=folder)


def _is_same_file(first: Path, second: Path) -> bool:
    return os.path.samefile(method_file(first), method_file(second))


def quantized_twins(plain: Models, rounded: Models) -> dict[str, str]:
    """Return, for the name of each float model that has one, the name of its quantized twin.

    Optimum saves ``NAME_quantized``, often beside the float ``NAME``, so that name goes before the same one.
    """
    twins: dict[str, str] = {}
    for name in sorted(plain):
        if name + _QUANTIZED_MARK in rounded:
            twins[name] = name + _QUANTIZED_MARK
        elif name in rounded and name not in twins.values() and not _is_same_file(plain[name], rounded[name]):
            twins[name] = name
    return twins


def model_file(path: Path) -> Path:
    """Return the path itself, or for a folder the one model in it."""
    if not is_folder(path):
        return path
    models = models_in(path)
    if models.is_several:
        raise models.refusal("Pass one of them")
    return Path(models.first)
