"""Finds and loads a model's own tokenizer, image processor or feature extractor. No repository's code is run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from netron_export.errors import ExportError, first_line, require
from netron_export.readers.files import SHARD
from netron_export.readers.folders import is_checkpoint, model_file, models_of
from netron_export.readers.hub import address_of

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FIX = "Name a folder, a hub name or FILE.py:NAME with --preprocess, or preprocess="


class Kind(NamedTuple):
    """A kind of raw sample, and what prepares it."""

    samples: str
    processor: str
    auto_class: str
    files: Sequence[str]
    """A folder with one of these has such a processor."""


_SETTINGS = "preprocessor_config.json", "processor_config.json"
TEXT = Kind(
    "text", "tokenizer", "AutoTokenizer", ("tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json")
)
PICTURES = Kind("pictures", "image processor", "AutoImageProcessor", _SETTINGS)
SOUND = Kind("sound", "feature extractor", "AutoFeatureExtractor", _SETTINGS)


class Origin(NamedTuple):
    """A folder or a repository that holds a processor."""

    name: str
    title: str
    options: dict[str, Any]


class Processor(NamedTuple):
    call: Any
    config: dict[str, Any]
    """The model's ``config.json``, if that is there too."""
    title: str


def _folder(path: Path) -> Origin:
    """The title goes into reports, which are passed on, so it is the folder's name and not its path."""
    path = Path(os.path.abspath(path))
    is_cached = path.parent.name == "snapshots" and path.parent.parent.name.startswith("models--")
    title = "/".join(path.parent.parent.name.split("--")[1:]) if is_cached else path.name
    return Origin(str(path), title, {"local_files_only": True})


def named_origin(preprocess: str | os.PathLike[str]) -> Origin:
    name = os.fspath(preprocess)
    if address := address_of(name):
        return Origin(address.repo, address.repo, {"revision": address.revision, "subfolder": address.path})
    if os.path.isdir(name):
        return _folder(Path(name))
    is_meant_as_path = os.path.exists(name) or os.path.isdir(os.path.dirname(name)) or name.endswith(".py")
    if isinstance(preprocess, str) and _HUB_NAME.fullmatch(name) and not is_meant_as_path:
        return Origin(name, name, {})
    raise ExportError(f"{name}: no such folder. {_FIX}.")


def _folders_of(model: Any) -> Iterator[Path]:
    """Yield the folders in which a local model may have its processor, the nearest first."""
    for one in models_of(model).values():
        if isinstance(one, str | os.PathLike):
            yield from Path(os.path.abspath(one)).parents[:2]
        elif name := getattr(one, "name_or_path", ""):
            if os.path.isdir(name):
                yield Path(name)
            elif _HUB_NAME.fullmatch(name):
                hub = require("huggingface_hub", "finding a model's processor")
                if isinstance(cached := hub.try_to_load_from_cache(name, "config.json"), str):
                    yield Path(cached).parent
    if isinstance(model, str | os.PathLike) and os.path.isdir(model):
        yield Path(model)


def origin_beside(models: Sequence[Any], kind: Kind, place: str) -> Origin:
    """Return where the first model that has a processor has it. Only a model from the hub leads to the hub."""
    for model in models:
        first = models_of(model).first if kind is TEXT and not address_of(model) else model
        if kind is TEXT and is_checkpoint(first) and str(first).lower().endswith(".gguf"):
            path = model_file(first)
            path = path.with_name(SHARD.sub(lambda found: f"-{1:0{len(found[1])}}-of-{found[2]}", path.name))
            return Origin(str(path.parent), path.name, {"gguf_file": path.name, "local_files_only": True})
        if address := address_of(model):
            return Origin(address.repo, address.repo, {"revision": address.revision})
        for folder in _folders_of(model):
            if any(os.path.isfile(folder / name) for name in kind.files):
                return _folder(folder)
    raise ExportError(f"{place}: it holds {kind.samples}, but no {kind.processor} is beside the model. {_FIX}.")


def load(origin: Origin, kind: Kind) -> Processor:
    transformers = require("transformers", f"preparing {kind.samples}")
    if kind is PICTURES:
        require("PIL", "reading pictures", "pillow")
    if "gguf_file" in origin.options:
        require("gguf", "reading a GGUF file's tokenizer")
    refusal = f"{origin.name}: no {kind.processor} loads from there"
    try:
        auto_class = getattr(transformers, kind.auto_class)
        call = auto_class.from_pretrained(origin.name, trust_remote_code=False, **origin.options)
        config = {"architectures": ["ForCausalLM"]}
        if "gguf_file" not in origin.options:  # whose vocabulary would be parsed once more
            config = transformers.PretrainedConfig.get_config_dict(origin.name, **origin.options)[0]
    except Exception as error:  # each processor has errors of its own
        cause = "it needs the repository's own code, which is never run" if "trust_remote_code" in str(error) else ""
        raise ExportError(f"{refusal} ({cause or first_line(error)}). {_FIX}.") from error
    # Without its files, a tokenizer is made up from the model's type, and knows no word.
    if kind is TEXT and len(call) <= len(call.added_tokens_decoder) + 1:
        raise ExportError(f"{refusal} (its vocabulary is missing). {_FIX}.")
    return Processor(call, config, f"{type(call).__name__} of {origin.title}")
