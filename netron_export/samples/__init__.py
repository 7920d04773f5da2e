"""Turns the user's data into one checked set of arrays after another."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from operator import length_hint
from typing import Any

from netron_export.errors import ExportError, first_line, require
from netron_export.samples.files import Stored, opened, sample_files
from netron_export.samples.filling import filled
from netron_export.samples.inputs import Array, Input, Sample, checked, fits, refusal, wanted
from netron_export.samples.raw import RawSamples
from netron_export.support.text import first_few

np = require("numpy", "running a model")

_BEAMS = "beam_idx"  # of a stateful LLM; without a beam search it only counts the batch
_UNNAMED = re.compile(r"arr_[0-9]+")  # what numpy.savez calls an array without a name
_LISTED, _EXAMPLES = 12, 4
NO_SAMPLES = "the data has no samples. Give at least one; a few dozen real ones are best."


class NamedSample(Sample):
    place = ""
    """Its file, or its number."""
    name = ""
    """What a report calls it."""


def _needed(inputs: Sequence[Input]) -> list[Input]:
    return [one for one in inputs if _BEAMS not in one.names]


def _keyed(sample: Any, inputs: Sequence[Input]) -> Any:
    """Return a sample as a mapping. Values without names go by their positions."""
    if hasattr(sample, "keys"):
        return sample
    if isinstance(sample, list | tuple):
        holds_one_array = len(sample) == 1 and hasattr(sample[0], "shape")
        # As a DataLoader gives them: the batch, and then its labels.
        has_labels = bool(sample and inputs) and hasattr(sample[0], "detach") and fits(sample[0].shape, inputs[0])
        if holds_one_array or has_labels or len(_needed(inputs)) > 1:
            return dict(enumerate(sample))
    return {0: sample}


def _keys(sample: Any, inputs: Sequence[Input], place: str) -> dict[str, Any]:
    """Return, for each input's first name, the key that the sample has it under."""
    offered = {getattr(key, "any_name", key): key for key in sample.keys()}  # noqa: SIM118 - not always iterable
    keys = {}
    for at, one in enumerate(inputs):
        matches = [name for name in (*one.names, at, f"arr_{at}") if name in offered]
        if matches:
            keys[one.names[0]] = offered[matches[0]]
        elif _BEAMS not in one.names:
            has = ", ".join(first_few([str(name) for name in offered], _LISTED)) or "nothing"
            raise ExportError(
                f"{place}: it lacks the input {one.names[0]}; it has {has}. The model takes {wanted(_needed(inputs))}."
            )
    return keys


def _array(value: Any) -> Array:
    """Take the numbers out of PyTorch's or OpenVINO's tensor. Those of a file stay there until they are split."""
    if isinstance(value, Stored):
        return value
    if hasattr(value, "detach"):
        return np.asarray(value.detach().float() if str(value.dtype) == "torch.bfloat16" else value.detach())
    return np.asarray(value.data if hasattr(value, "element_type") else value)


def _arrays(sample: Any, inputs: Sequence[Input], place: str) -> Sample:
    """Take what the model needs out of a sample, and touch nothing else."""
    keyed = _keyed(sample, inputs)
    keys = _keys(keyed, inputs, place)
    arrays = {}
    for one in inputs:
        name = one.names[0]
        if name not in keys:
            continue
        try:
            arrays[name] = _array(keyed[keys[name]])
        except (TypeError, ValueError, RuntimeError) as error:
            raise refusal(place, one, f"is no array ({first_line(error)})") from error
    return arrays


def _finished(arrays: Sample, inputs: Sequence[Input], place: str) -> NamedSample:
    sample = NamedSample()
    sample.place, sample.name = place, os.path.basename(place)
    for one in inputs:
        if one.names[0] in arrays:
            sample[one.names[0]] = checked(np.asarray(arrays[one.names[0]]), one, place, is_first=not sample)
    for one in inputs:
        if one.names[0] not in sample:
            beams = np.arange(len(next(iter(sample.values()))))
            sample[one.names[0]] = checked(beams, one, place, is_first=False)
    return sample


def _is_stack(array: Array, one: Input) -> bool:
    return array.ndim > 0 and one.shape is not None and fits(array.shape[1:], one)


def _is_batch(array: Array, one: Input) -> bool:
    return array.ndim > 1 and fits((1, *array.shape[1:]), one)


def _lacks_batch(array: Array, one: Input) -> bool:
    return array.ndim > 0 and one.shape is not None and fits((1, *array.shape), one)


def _one_by_one(whole: Any, inputs: Sequence[Input], place: str) -> Iterator[Sample]:
    """Arrays that hold several samples have them along their first axis: as a new one, or as the batch."""
    arrays = _arrays(whole, inputs, place)
    given = [(arrays[one.names[0]], one) for one in _needed(inputs)]
    is_stack = all(_is_stack(array, one) for array, one in given)
    are_batches = [not is_stack and _is_batch(array, one) for array, one in given]
    # Beside such arrays, a vector may hold one number for each sample.
    are_numbers = [any(are_batches) and array.ndim == 1 and fits((1,), one) for array, one in given]
    keep_axis = [is_batch or is_number for is_batch, is_number in zip(are_batches, are_numbers, strict=True)]
    are_several = all(keeps or _is_stack(*pair) for keeps, pair in zip(keep_axis, given, strict=True))
    counts = {len(array) for array, _ in given} if are_several else set()
    if len(counts) != 1 or counts == {0}:
        if all(_lacks_batch(array, one) for array, one in given):
            arrays = {one.names[0]: np.asarray(array)[None] for array, one in given}
        yield _finished(arrays, inputs, place)
        return
    count = counts.pop()
    for at in range(count):
        part = {}
        for (array, one), keeps in zip(given, keep_axis, strict=True):
            part[one.names[0]] = array[slice(at, at + 1) if keeps else at]
        yield _finished(part, inputs, f"{place}, sample {at + 1}" if count > 1 else place)


def _is_another_sample(whole: Any, key: str, first: Array, one: Input) -> bool:
    """Tell the second array of ``savez(path, *samples)`` from that of ``savez(path, images, labels)``."""
    try:
        array = _array(whole[key])
    except (ExportError, TypeError, ValueError, RuntimeError):
        return False
    if array.ndim != first.ndim or array.dtype.kind != first.dtype.kind:
        return False
    return fits(array.shape, one) or _is_stack(array, one) or _is_batch(array, one) or _lacks_batch(array, one)


def _unnamed_samples(whole: Any, inputs: Sequence[Input], place: str) -> list[str]:
    """Return the keys of all unnamed arrays, if there are more samples among them than the inputs would take."""
    if not hasattr(whole, "keys"):
        return []
    used = _keys(whole, inputs, place)
    readers_of_first = [one for one in inputs if used.get(one.names[0]) == "arr_0"]
    if not readers_of_first:
        return []
    unnamed = [key for key in whole.keys() if _UNNAMED.fullmatch(str(key))]  # noqa: SIM118 - not always iterable
    unused = [key for key in unnamed if key not in used.values()]
    if not unused:
        return []
    first = _arrays(whole, inputs, place)[readers_of_first[0].names[0]]
    if any(_is_another_sample(whole, key, first, readers_of_first[0]) for key in unused):
        return unnamed
    return []


def _from_whole(whole: Any, inputs: Sequence[Input], place: str) -> Iterator[Sample]:
    """Yield the samples of one array, or of one set of named arrays."""
    needed = _needed(inputs)
    unnamed = _unnamed_samples(whole, inputs, place)
    is_bare = not hasattr(whole, "keys")
    if len(needed) > 1 and (unnamed or is_bare):
        holds = "one array" if is_bare else f"{len(unnamed)} arrays without names"
        raise ExportError(
            f"{place}: it holds {holds}, but the model takes {wanted(needed)}. "
            "Stack each input's samples, and write them with numpy.savez(path, NAME=array, ...)."
        )
    if not unnamed:
        yield from _one_by_one(whole, inputs, place)
    for key in unnamed:
        yield from _one_by_one(whole[key], inputs, f"{place}, {key}")


def _from_files(path: str | os.PathLike[str], inputs: Sequence[Input]) -> Iterator[Sample]:
    files = sample_files(path)
    if not files:
        raise ExportError(
            f"{os.fspath(path)}: this folder has no samples. Put .npz or .npy files, pictures or sound into it."
        )
    for file in files:
        with opened(file) as whole:
            yield from _from_whole(whole, inputs, str(file))


def _from_raw(raw: RawSamples, inputs: Sequence[Input]) -> Iterator[Sample]:
    for item in raw.items(inputs):
        prepared = raw.sample(item, inputs)
        if prepared is None:
            raise ExportError(f"{item.place}: {raw.prepared_by} returns None. Let it return the sample.")
        arrays = {}
        for key, value in dict(_keyed(prepared, inputs)).items():
            name = inputs[key].names[0] if isinstance(key, int) and key < len(inputs) else key
            with suppress(TypeError, ValueError, RuntimeError):  # then the sample lacks it, if the model takes it
                arrays[name] = _array(value)
        sample = _finished(_arrays(filled(arrays, inputs, raw.config), inputs, item.place), inputs, item.place)
        sample.name = item.name
        yield sample


def _read_out(reader: Any) -> Iterator[Any]:
    """Go through ONNX Runtime's ``CalibrationDataReader``, which the quantizer has often used up."""
    item = reader.get_next()
    if item is None and hasattr(reader, "rewind"):
        reader.rewind()
        item = reader.get_next()
    if item is None:
        raise ExportError(f"the {type(reader).__name__} has no samples left. Pass a new one.")
    while item is not None:
        yield item
        item = reader.get_next()


def _items(data: Any, inputs: Sequence[Input]) -> Any:
    if hasattr(data, "get_inference_data"):
        return data.get_inference_data()
    if hasattr(data, "get_next"):
        return _read_out(data)
    if isinstance(data, Iterable) or hasattr(data, "__getitem__"):
        return data
    raise ExportError(f"a {type(data).__name__} holds no samples. Pass an nncf.Dataset, or a list of {wanted(inputs)}.")


def sample_count(data: Any, inputs: Sequence[Input]) -> int:
    """Return how many samples there are, or 0 if only going through them would tell, and that can be done but once."""
    if isinstance(data, RawSamples):
        return len(data.items(inputs))
    if isinstance(data, str | os.PathLike) or hasattr(data, "keys") or hasattr(data, "shape"):
        return sum(1 for _ in samples(data, inputs))
    if hasattr(data, "get_length"):
        return data.get_length() or 0
    return length_hint(data)


def samples(data: Any, inputs: Sequence[Input]) -> Iterator[Sample]:
    """Yield each sample under the inputs' first names. ``data`` is gone through once."""
    if isinstance(data, str | os.PathLike):
        yield from _from_files(data, inputs)
    elif isinstance(data, RawSamples):
        yield from _from_raw(data, inputs)
    elif hasattr(data, "keys") or hasattr(data, "shape"):
        yield from _from_whole(data, inputs, "the data")
    else:
        for number, item in enumerate(_items(data, inputs), start=1):
            place = f"sample {number}"
            yield _finished(_arrays(item, inputs, place), inputs, place)


def _axes_of_one(item: Any) -> int:
    values = item.values() if hasattr(item, "values") and hasattr(item, "keys") else item
    if hasattr(item, "shape") or not isinstance(values, Iterable):
        values = [item]
    return sum(list(getattr(value, "shape", ())).count(1) for value in values)


@dataclass
class Data:
    """The user's data, of which one sample can be looked at before all are gone through."""

    source: Any

    @property
    def prepared_by(self) -> str | None:
        """The processor or the function that prepares raw samples."""
        return self.source.prepared_by if isinstance(self.source, RawSamples) else None

    @contextmanager
    def example(self) -> Iterator[tuple[Any, bool]]:
        """Give an item as it is, and whether it may hold several samples. A trace takes a size of 1 for fixed."""
        source = self.source
        if isinstance(source, str | os.PathLike):
            for file in sample_files(source)[:1]:
                with opened(file) as whole:
                    yield whole, True
                return
        elif hasattr(source, "keys") or hasattr(source, "shape"):
            yield source, True
            return
        elif isinstance(source, RawSamples):
            yield min((source.sample(item, []) for item in source.items([])[:_EXAMPLES]), key=_axes_of_one), False
            return
        elif isinstance(source, list | tuple) and source:
            yield min(source, key=_axes_of_one), False
            return
        else:
            items = iter(_items(source, []))
            for first in items:
                self.source = chain([first], items)
                yield first, False
                return
        raise ExportError(NO_SAMPLES)

    def example_for(self, inputs: Sequence[Input]) -> Sample:
        if isinstance(self.source, RawSamples):
            return next(samples(self.source, inputs))
        with self.example() as (item, is_whole):
            return next(samples(self.source if is_whole else [item], inputs))
