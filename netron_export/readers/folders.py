"""Finds the models of a source: one model, the methods of a program, or all that a folder holds."""

from __future__ import annotations

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from netron_export.errors import ExportError, NoMatchError
from netron_export.readers import hub
from netron_export.readers.files import SUFFIXES, method_file, without_shard
from netron_export.support.text import first_few

_PLACES = "*", "*/*", "*/*/*"
_LISTED = 12
_QUANTIZED_MARK = "_quantized"
EXPORT_MARK = ".netron"
_TOKENIZER = r"openvino_(de)?tokenizer"
# Transformers and Diffusers keep these beside an IR.
_OTHERS_BIN = re.compile(r"pytorch_|training_args|adapter_model|optimizer|scheduler|openvino_(de)?tokenizer")
_ZIP_OR_PICKLE = b"PK\x03\x04", b"\x80\x02\x8a\x0a"


T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Models(Mapping[str, T]):
    """Models that belong together, or what was made of each, by name. A lone model has the name ``""``."""

    title: str
    by_name: Mapping[str, T]
    is_several: bool = True
    folder: Path | hub.Address | None = None

    def __getitem__(self, name: str) -> T:
        return self.by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)

    @property
    def first(self) -> T:
        return next(iter(self.values()))

    def map(self, work: Callable[[T], R]) -> Models[R]:
        """Return what ``work`` makes of each. One in which a pattern matches nothing is left out, unless all are."""
        results, misses = {}, []
        for name, model in self.items():
            try:
                results[name] = work(model)
            except NoMatchError as error:
                misses.append(error)
        if not results:
            raise misses[0]
        return Models(self.title, results, self.is_several)

    def refusal(self, fix: str) -> ExportError:
        labels = []
        for name, source in self.items():
            labels.append(str(source) if isinstance(source, Path) or hub.address_of(source) else name)
        listed = ", ".join(first_few(labels, _LISTED))
        return ExportError(f"{self.title} has {len(self)} models. {fix}: {listed}")


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _unreadable(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}. Check the path and its permissions."


def is_checkpoint(source: object) -> bool:
    """Return whether a source names a file that has weights and no graph."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    return SUFFIXES.get(posixpath.splitext(name)[1].lower()) == "checkpoint"


def kind_of_file(path: Path) -> str | None:
    """Return ``model``, ``export``, ``checkpoint``, or ``tokenizer``, which Optimum saves as an IR too."""
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return None
    if path.suffix.lower() != ".xml":
        return "checkpoint" if is_checkpoint(path.name) else "model"
    head = _head(path).replace(b"\0", b"")
    if re.search(rb"<net\s[^>]*netron_export=", head):
        return "export"
    # A model's file that a download spoiled is to be reported, not passed over.
    is_meant_as_ir = path.stem.startswith("openvino_") or path.with_suffix(".bin").is_file()
    if not (is_meant_as_ir or re.search(rb"<net[\s>]|^version https://git-lfs", head)):
        return None
    return "tokenizer" if re.fullmatch(_TOKENIZER, path.stem) else "model"


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") for part in name.split("/"))


def _source_in(folder: Path | hub.Address, name: str) -> Path | str:
    return folder / name if isinstance(folder, Path) else str(folder.at(posixpath.join(folder.path, name)))


def _kinds_on_hub(folder: hub.Address) -> dict[str, str | None]:
    """Return the kind of each file by its path in the folder. Only an ``.xml`` without a ``.bin`` is fetched."""
    kinds: dict[str, str | None] = dict.fromkeys(name for name in hub.files_below(folder) if not _is_hidden(name))
    for name in kinds:
        stem, suffix = posixpath.splitext(name)
        if re.fullmatch(_TOKENIZER, posixpath.basename(stem)) and suffix == ".xml":
            kinds[name] = "tokenizer"
        elif suffix.lower() == ".xml" and f"{stem}.bin" not in kinds:
            kinds[name] = kind_of_file(model_file(_source_in(folder, name), with_weights=False))
        elif suffix.lower() in SUFFIXES:
            kinds[name] = "checkpoint" if is_checkpoint(name) else "model"
    return kinds


def _levels(folder: Path | hub.Address) -> Iterator[dict[str, str | None]]:
    """Yield the files of each of the top levels, with their kinds."""
    if isinstance(folder, Path):
        for place in _PLACES:
            names = [path.relative_to(folder).as_posix() for path in sorted(folder.glob(place))]
            yield {name: kind_of_file(folder / name) for name in names if not _is_hidden(name)}
    else:
        kinds = _kinds_on_hub(folder)
        for depth in range(len(_PLACES)):
            yield {name: kind for name, kind in kinds.items() if name.count("/") == depth}


def _files(folder: Path | hub.Address) -> list[str]:
    """A model that is alone nearest the top is what the folder is about. The other kinds count only without any."""
    by_kind: dict[str | None, list[str]] = {}
    for level in _levels(folder):
        for name, kind in level.items():
            by_kind.setdefault(kind, []).append(name)
        if len(by_kind.get("model", ())) == 1:
            break
    return by_kind.get("model") or by_kind.get("export") or by_kind.get("checkpoint") or by_kind.get("tokenizer", [])


def is_folder(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and str(source) != "-" and os.path.isdir(source)


def _methods_in(source: object) -> dict[str, Any]:
    """Return the methods of a ``.pte`` file that has several. Each is a model, as in a folder."""
    if not isinstance(source, str | os.PathLike):
        return {}
    path, address = Path(source), hub.address_of(source)
    if address and address.path.lower().endswith(".pte"):
        return {name: f"{address}/{name}" for name in _methods_in(hub.fetch(address))}
    if path.suffix.lower() != ".pte" or not os.path.isfile(path):
        return {}
    from netron_export.readers.executorch.method import method_names

    try:
        names = method_names(path)
    except (ExportError, OSError):
        return {}  # reading it says why
    return {name: path / name for name in names} if len(names) > 1 else {}


def models_in(folder: Path | hub.Address) -> Models[Any]:
    try:
        files = _files(folder)
    except OSError as error:
        raise ExportError(_unreadable(error)) from error
    if not files:
        raise ExportError(f"{folder}: this folder has no model. Pass a file that ends in {', '.join(SUFFIXES)}.")
    return _named_models(folder, files)


def _named_models(folder: Path | hub.Address, files: list[str]) -> Models[Any]:
    """Return the models by their paths in the folder, without the suffix unless that alone tells two apart."""
    first_shards: dict[str, str] = {}
    for file in files:
        first_shards.setdefault(without_shard(file), file)
    files = list(first_shards.values())
    names = [posixpath.splitext(file)[0].removesuffix(EXPORT_MARK) for file in first_shards]
    uses = Counter(names)
    named = {}
    for name, file in zip(names, files, strict=True):
        label = name + posixpath.splitext(file)[1] if uses[name] > 1 else name
        methods = _methods_in(_source_in(folder, file))
        for method, path in methods.items():
            named[f"{label}/{method}"] = path
        if not methods:
            named[label] = _source_in(folder, file)
    title = folder.resolve().name if isinstance(folder, Path) else folder.name
    return Models(title, named, is_several=len(named) > 1, folder=folder)


def file_on_hub(address: hub.Address) -> hub.Address | None:
    """Return the file that an address names, itself or by one of its methods. Anything else is a folder."""
    parent = posixpath.dirname(address.path)
    if parent.lower().endswith(".pte"):
        return address.at(parent)
    return address if posixpath.splitext(address.path)[1].lower() in SUFFIXES else None


def models_of(source: Any) -> Models[Any]:
    """Return the models of any source, so that later steps treat one and many alike."""
    if isinstance(source, Models):
        return source
    if is_folder(source):
        return models_in(Path(source))
    title = ""
    if address := hub.address_of(source):
        if not file_on_hub(address):
            return models_in(address)
        source, path = str(address), Path(address.repo, address.path)
        title = path.parent.name if path.stem == "openvino_model" else path.stem
    elif isinstance(source, str | os.PathLike) and str(source) != "-":
        path = Path(source).absolute()
        title = path.parent.name if path.stem == "openvino_model" else path.stem  # Optimum's name for every model
    if methods := _methods_in(source):
        return Models(title, methods)
    return Models(title, {"": source}, is_several=False)


def checkpoint_of(source: Any) -> Any:
    """Return the one checkpoint at the top of a folder, whatever exports of it lie there too; or else the source."""
    address = hub.address_of(source)
    if file_on_hub(address) if address else not is_folder(source):
        return source
    folder = address or Path(source)
    names = [name for name, kind in next(_levels(folder)).items() if kind == "checkpoint"]
    return _source_in(folder, names[0]) if len(set(map(without_shard, names))) == 1 else source


def pair_by_name(first: Models[Any], second: Models[Any]) -> bool:
    """Return whether names decide the pairs. Two lone models are a pair whatever their names."""
    for mine, other in (first, second), (second, first):
        if mine.is_several and "" in other:
            raise mine.refusal("Pass one of them")
    return first.is_several or second.is_several


def _is_same_file(first: Path, second: Path) -> bool:
    if hub.address_of(first) or hub.address_of(second):
        return first == second
    return os.path.samefile(method_file(first), method_file(second))


def quantized_twins(plain: Models[Path], rounded: Models[Path]) -> dict[str, str]:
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


def one_model(source: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Return the source itself, or for a folder the one model in it."""
    address = hub.address_of(source)
    if file_on_hub(address) if address else not is_folder(source):
        return source
    models: Models[Path | str] = models_in(address or Path(source))
    if models.is_several:
        raise models.refusal("Pass one of them")
    return models.first


def model_file(source: str | os.PathLike[str], with_weights: bool = True) -> Path:
    """Return the file of a source's one model. One on the hub is fetched, with or without the files of its weights."""
    model = one_model(source)
    if (address := hub.address_of(model)) and (file := file_on_hub(address)):
        path = hub.fetch(file, with_weights)
        return path if file == address else path / address.name
    return Path(model)


class LeftOut(NamedTuple):
    """What else lies in a folder: models that were not taken, and what may have been a model."""

    models: list[str]
    troubles: list[str]

    @property
    def remarks(self) -> list[str]:
        if not self.models:
            return self.troubles
        return [f"Not read, since they lie deeper: {', '.join(self.models)}", *self.troubles]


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


def _left_out_on_hub(models: Models[Any], folder: hub.Address) -> LeftOut:
    left_out, kinds = LeftOut([], []), _kinds_on_hub(folder)
    taken = {str(file_on_hub(address)) for address in map(hub.address_of, models.values()) if address}
    wanted = {"model", *(kind for name, kind in kinds.items() if _source_in(folder, name) in taken)}
    for name, kind in kinds.items():
        source = str(_source_in(folder, name))
        is_of_an_ir = re.fullmatch(r"openvino_.*\.bin", posixpath.basename(name)) and not _OTHERS_BIN.search(name)
        if is_of_an_ir and f"{name.removesuffix('.bin')}.xml" not in kinds:
            left_out.troubles.append(f"{source}: these weights have no .xml. Pass the models themselves.")
        elif kind in wanted and without_shard(source) not in map(without_shard, taken):
            left_out.models.append(source)
    return left_out


def left_out_of(models: Models[Any]) -> LeftOut:
    """Return what a folder holds besides these models. It looks at the whole tree, which only a report is worth."""
    left_out = LeftOut([], [])
    if models.folder is None:
        return left_out
    if isinstance(models.folder, hub.Address):
        return _left_out_on_hub(models, models.folder)
    taken = {os.path.realpath(method_file(path)) for path in models.values()}
    whole = {without_shard(str(path)) for path in models.values()}
    kinds = "model", kind_of_file(method_file(models.first))
    for path in _files_below(models.folder, left_out.troubles):
        if os.path.realpath(path) in taken or without_shard(str(path)) in whole:
            continue
        try:
            if trouble := _trouble(path):
                left_out.troubles.append(trouble)
            elif kind_of_file(path) in kinds:
                left_out.models.append(str(path))
        except OSError as error:
            left_out.troubles.append(_unreadable(error))
    return left_out


def with_all_models(models: Models[Any]) -> Models[Any]:
    """Return every model of a folder, however deep it lies, as a gate must judge them."""
    left_out = left_out_of(models)
    if left_out.troubles:  # a gate cannot answer for a folder of which a part is lost
        raise ExportError(left_out.troubles[0])
    if models.folder is None or not left_out.models:
        return models
    files = []
    for source in [*models.values(), *left_out.models]:
        if isinstance(models.folder, Path):
            files.append(method_file(Path(source)).relative_to(models.folder).as_posix())
        elif (address := hub.address_of(source)) and (file := file_on_hub(address)):
            files.append(file.path.removeprefix(f"{models.folder.path}/"))
    return _named_models(models.folder, list(dict.fromkeys(files)))
