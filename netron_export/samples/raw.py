"""Pictures, sound and text as samples. Each is read and prepared when its turn comes."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from netron_export.errors import ExportError, first_line, require
from netron_export.readers.hub import address_of
from netron_export.samples import processors
from netron_export.samples.files import PICTURE_SUFFIXES, SOUND_SUFFIXES, holds_arrays, raw_files
from netron_export.samples.filling import fixed_size, main_input, takes_cache
from netron_export.samples.inputs import Array, Input, Sample, np
from netron_export.samples.processors import PICTURES, SOUND, TEXT, Processor
from netron_export.support.plugins import function_named

_TEXT_SUFFIXES = ".txt", ".text", ".md", ".raw", ".tokens", ""
_PASSAGE_TOKENS = 128
_NO_LIMIT = 10**9  # a tokenizer that knows no limit states a huge one
_LANGUAGE_MODEL = re.compile(r"ForCausalLM|LMHeadModel")


class Item(NamedTuple):
    """One sample before it is prepared."""

    place: str
    """For an error: the path, with the line."""
    name: str
    """For a report: the same without the data's folder."""
    content: Any


class RawSamples:
    """Files or lines that the user's function turns into samples. They can be gone through again and again."""

    def __init__(self, items: list[Item], prepare: Callable[[Any], Any], prepared_by: str) -> None:
        self._items, self._prepare, self.prepared_by = items, prepare, prepared_by
        self.config: dict[str, Any] = {}

    def items(self, inputs: Sequence[Input]) -> list[Item]:
        return self._items

    def _sample(self, item: Item, inputs: Sequence[Input]) -> Any:
        return self._prepare(item.content)

    def sample(self, item: Item, inputs: Sequence[Input]) -> Any:
        """Return what the preparer makes of an item. ``inputs`` are empty while the model's are not known."""
        try:
            return self._sample(item, inputs)
        except ExportError:
            raise
        except (Exception, SystemExit) as error:  # the user's function may raise anything
            raise ExportError(
                f"{item.place}: {self.prepared_by} fails on it ({type(error).__name__}: {first_line(error)}). "
                "Mend that sample, or leave it out."
            ) from error


class _Processed(RawSamples):
    """Samples that the model's own processor prepares."""

    def __init__(self, items: list[Item], processor: Processor) -> None:
        super().__init__(items, processor.call, processor.title)
        self._processor, self.config = processor.call, processor.config

    def _arrays(self, content: Any, inputs: Sequence[Input]) -> Sample:
        raise NotImplementedError

    def _sample(self, item: Item, inputs: Sequence[Input]) -> Sample:
        arrays = self._arrays(item.content, inputs)
        main = self._processor.model_input_names[0]
        sample = {main: arrays[main], **arrays}
        if (start := self.config.get("decoder_start_token_id")) is not None:
            sample["decoder_input_ids"] = np.array([[start]])
        return sample

    def _fixed_length(self, inputs: Sequence[Input]) -> int | None:
        return fixed_size(main_input(inputs, self._processor.model_input_names[0]), 1)


def _unreadable(file: Path, what: str, error: Exception) -> ExportError:
    cause = getattr(error, "strerror", None) or getattr(error, "error_string", "").rstrip(".") or first_line(error)
    return ExportError(f"{file}: it cannot be read as {what} ({cause}). Save it again, or remove it.")


def _picture(file: Path) -> Any:
    """Return a picture upright and in RGB, as ``transformers`` loads one."""
    images, operations = (require(f"PIL.{name}", "reading pictures", "pillow") for name in ("Image", "ImageOps"))
    try:
        with images.open(file) as stored:
            picture = operations.exif_transpose(stored)
            if picture.mode.startswith("I;16"):  # a conversion would clip it to white
                picture = images.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            if picture.mode in ("I", "F"):
                raise ValueError("its 32-bit values have no known range")
            return picture.convert("RGB")
    except Exception as error:  # each of Pillow's formats has errors of its own
        raise _unreadable(file, "a picture", error) from error


def _sound(file: Path, rate: int) -> Array:
    """Return the mean of a sound's channels, at a sampling rate."""
    soundfile, soxr = require("soundfile", "reading sound"), require("soxr", "reading sound")
    try:
        with file.open("rb") as stream:
            channels, own_rate = soundfile.read(stream, dtype="float32", always_2d=True)
        if not len(channels):
            raise ValueError("it is empty")
    except (OSError, RuntimeError, ValueError) as error:
        raise _unreadable(file, "sound", error) from error
    wave = channels.mean(axis=1)
    return wave if own_rate == rate else soxr.resample(wave, own_rate, rate)


class _Pictures(_Processed):
    def _arrays(self, content: Path, inputs: Sequence[Input]) -> Sample:
        return dict(self._processor(_picture(content), return_tensors="np"))


class _Sounds(_Processed):
    def _arrays(self, content: Path, inputs: Sequence[Input]) -> Sample:
        rate, options = self._processor.sampling_rate, dict[str, Any]()
        taker = main_input(inputs, "input_values")
        takes_wave = self._processor.model_input_names[0] == "input_values" and taker and len(taker.shape or ()) == 2
        if takes_wave and (length := self._fixed_length(inputs)):
            options = {"padding": "max_length", "max_length": length, "truncation": True}
        if any("attention_mask" in one.names for one in inputs):
            options["return_attention_mask"] = True
        return dict(self._processor(_sound(content, rate), sampling_rate=rate, return_tensors="np", **options))


class _Texts(_Processed):
    """A line is a sample, but a language model gets running text in passages."""

    def __init__(self, items: list[Item], processor: Processor, text: str = "") -> None:
        super().__init__(items, processor)
        self._text, self._title = text, processor.title
        self._by_length: dict[int, list[Item]] = {}
        limits = [self.config.get(key) for key in ("max_position_embeddings", "n_positions")]
        self._limit: int = min(filter(None, [*limits, self._processor.model_max_length, _NO_LIMIT]))
        if self._processor.pad_token is None:
            self._processor.pad_token = self._processor.eos_token

    def _is_running_text(self, length: int) -> bool:
        """Whether a line is longer than a passage, or sentences often go on in the next line."""
        lines = [item.content.strip() for item in self._items]
        runs_on = sum(line[-1] not in ".!?" and after[0].islower() for line, after in pairwise(lines))
        is_wrapped = runs_on > len(lines) / 4 and any(". " in line for line in lines)
        return is_wrapped or len(self._processor(max(lines, key=len), verbose=False)["input_ids"]) > length

    def _passages(self, length: int, is_fixed: bool) -> list[Item]:
        tokenizer, first = self._processor, self._items[0]
        start = [token for token in tokenizer("a")["input_ids"][:1] if token == tokenizer.bos_token_id]
        encoded = tokenizer(self._text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        line_ends = list(accumulate(len(line) + 1 for line in self._text.split("\n")))
        passages, step = list[Item](), length - len(start)
        for at in range(0, len(encoded["input_ids"]), step):
            tokens = encoded["input_ids"][at : at + step]
            if passages and len(tokens) < (step if is_fixed else 2):
                break
            line = bisect_right(line_ends, encoded["offset_mapping"][at][0]) + 1
            words = f"passage {len(passages) + 1} from line {line}"
            place, name = (f"{text.rpartition(', ')[0]}, {words}" for text in (first.place, first.name))
            passages.append(Item(place, name, start + tokens))
        return passages

    def items(self, inputs: Sequence[Input]) -> list[Item]:
        is_language_model = takes_cache(inputs) or _LANGUAGE_MODEL.search(str(self.config.get("architectures")))
        if not (self._text and is_language_model and self._processor.is_fast):
            return self._items
        fixed = self._fixed_length(inputs)
        length = fixed or min(_PASSAGE_TOKENS, self._limit)
        if length not in self._by_length:
            is_running = self._is_running_text(length)
            self._by_length[length] = self._passages(length, bool(fixed)) if is_running else self._items
        items = self._by_length[length]
        self.prepared_by = self._title + ("" if items is self._items else f", in passages of {length} tokens")
        return items

    def _arrays(self, content: str | list[int], inputs: Sequence[Input]) -> Sample:
        fixed = self._fixed_length(inputs)
        if isinstance(content, str):
            encoded = self._processor(content, truncation=True, max_length=fixed or self._limit)
        else:
            encoded = {"input_ids": content, "attention_mask": [1] * len(content)}
        if fixed:
            encoded = self._processor.pad(
                dict(encoded), "max_length", fixed, padding_side="right", return_attention_mask=True, verbose=False
            )
        return {name: np.array([values], np.int64) for name, values in encoded.items()}


def _text_of(file: Path) -> str:
    try:
        text = file.read_text("utf-8-sig")
    except OSError as error:
        raise ExportError(f"{file}: {error.strerror}. Check the path and its permissions.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ExportError(f"{file}, line {line}: not text in UTF-8. Save it as that.") from error
    if "\0" in text:
        raise ExportError(f"{file}: not text in UTF-8. Save it as that.")
    if not text.strip():
        raise ExportError(f"{file}: it has no samples. Write one in each line.")
    return text


def _lines(file: Path, text: str) -> Iterator[Item]:
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            yield Item(f"{file}, line {number}", f"{file.name}, line {number}", line)


def _function_of(preprocess: Any) -> Callable[[Any], Any] | None:
    if isinstance(preprocess, str):
        is_function = ":" in preprocess and not address_of(preprocess) and not os.path.isdir(preprocess)
        return function_named(preprocess, "--preprocess") if is_function else None
    if preprocess is None or isinstance(preprocess, os.PathLike):
        return None
    if not callable(preprocess) or hasattr(preprocess, "save_pretrained"):
        raise ExportError(
            f"preprocess is a {type(preprocess).__name__}. "
            "Give a folder, a hub name, or a function from a path or a line to a sample."
        )
    function: Callable[[Any], Any] = preprocess
    return function


def _raw_items(data: Any, has_function: bool) -> tuple[list[Item], str]:
    """Return the files or the lines, with the whole text of a text file. Arrays are neither."""
    if not isinstance(data, str | os.PathLike) or not os.path.exists(data):
        return [], ""
    path = Path(data)
    if path.is_dir():
        files = [] if holds_arrays(path) and not has_function else raw_files(path, of_any_kind=has_function)
        return [Item(str(file), file.relative_to(path).as_posix(), file) for file in files], ""
    if path.suffix.lower() in (*PICTURE_SUFFIXES, *SOUND_SUFFIXES):
        return [Item(str(path), path.name, path)], ""
    if holds_arrays(path) or not (has_function or path.suffix.lower() in _TEXT_SUFFIXES):
        return [], ""
    text = _text_of(path)
    return list(_lines(path, text)), text


def prepared(data: Any, preprocess: Any, *models: Any) -> Any:
    """Return pictures, sound or text as ``RawSamples``, and any other data as it is.

    ``models`` are the sources as the user gave them. Unless ``preprocess`` names one, the processor is beside them.
    """
    function = _function_of(preprocess)
    items, text = _raw_items(data, function is not None)
    if not items:
        is_missing = isinstance(data, str | os.PathLike) and not os.path.exists(data)
        if preprocess is None or is_missing:
            return data
        raise ExportError(
            "there is nothing to preprocess. Give as data the path of a text file, or of a folder of pictures or sound."
        )
    if function is not None:
        return RawSamples(items, function, f"the function {getattr(function, '__name__', type(function).__name__)}")

    kind = TEXT if text else PICTURES if items[0].content.suffix.lower() in PICTURE_SUFFIXES else SOUND
    if preprocess is None:
        origin = processors.origin_beside([model for model in models if model is not None], kind, os.fspath(data))
    else:
        origin = processors.named_origin(preprocess)
    processor = processors.load(origin, kind)
    if kind is TEXT:
        return _Texts(items, processor, text)
    return _Pictures(items, processor) if kind is PICTURES else _Sounds(items, processor)
