"""Turns the user's data into one checked set of arrays after another. Nothing is unpickled."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from netron_export.errors import ExportError, first_line, require
from netron_export.graph.dtypes import shape_text
from netron_export.running.base import Array, Input

np = require("numpy", "running a model")

Sample = dict[str, Array]
_BEAMS = "beam_idx"  # of a stateful LLM; without a beam search it only counts the batch


def _wanted(inputs: Sequence[Input]) -> str:
    shapes = ["of any shape" if one.shape is None else shape_text(one.shape) for one in inputs]
    return ", ".join(
        f"{one.names[0]} ({np.dtype(one.dtype).name} {shape})" for one, shape in zip(inputs, shapes, strict=True)
    )


def _by_name(sample: Any, inputs: Sequence[Input]) -> dict[str, Any]:
    needed = [one for one in inputs if _BEAMS not in one.names]
    if not hasattr(sample, "keys"):
        is_list = isinstance(sample, list | tuple) and (
            len(needed) > 1 or (len(sample) == 1 and hasattr(sample[0], "shape"))
        )
        sample = dict(enumerate(sample if is_list else [sample]))
    given = {getattr(key, "any_name", key): sample[key] for key in sample.keys()}  # noqa: SIM118 - not always iterable
    found = {}
    for at, one in enumerate(inputs):
        key = next((key for key in (*one.names, at, f"arr_{at}") if key in given), None)
        if key is not None:
            found[one.names[0]] = given[key]
        elif one in needed:
            has = ", ".join(map(str, given)) or "nothing"
            raise ExportError(
                f"a sample lacks the input {one.names[0]}; it has {has}. The model takes {_wanted(needed)}."
            )
    return found


def _unwrapped(value: Any) -> Any:
    """Take the numbers out of PyTorch's or OpenVINO's tensor."""
    if hasattr(value, "detach"):
        return value.detach()
    return value.data if hasattr(value, "element_type") else value


def _array(value: Any, one: Input) -> Array:
    try:
        array = np.asarray(_unwrapped(value))
    except (TypeError, ValueError, RuntimeError) as error:
        raise ExportError(
            f"the input {one.names[0]} is no array ({first_line(error)}). Give {_wanted([one])}."
        ) from error
    if array.dtype.kind not in "biuf" or (array.dtype.kind == "f" and np.dtype(one.dtype).kind != "f"):
        raise ExportError(f"the input {one.names[0]} holds {array.dtype.name}. Give {_wanted([one])}.")
    return array.astype(one.dtype, copy=False)


def _fits(shape: Sequence[int], one: Input) -> bool:
    if one.shape is None:
        return True
    pairs = zip(shape, one.shape, strict=False)
    return len(shape) == len(one.shape) and all(
        size == dim or not isinstance(dim, int) or dim < 0 for size, dim in pairs
    )


def _checked(arrays: Sample, inputs: Sequence[Input]) -> Sample:
    for one in inputs:
        if one.names[0] not in arrays:
            arrays[one.names[0]] = np.arange(len(next(iter(arrays.values()))), dtype=one.dtype)
        if not _fits(shape := arrays[one.names[0]].shape, one):
            raise ExportError(f"the input {one.names[0]} has the shape {shape_text(shape)}. Give {_wanted([one])}.")
    return arrays


def _arrays(sample: Any, inputs: Sequence[Input]) -> Sample:
    given = _by_name(sample, inputs)
    return {one.names[0]: _array(given[one.names[0]], one) for one in inputs if one.names[0] in given}


def _one_by_one(arrays: Sample, inputs: Sequence[Input]) -> Iterator[Sample]:
    """Arrays that hold several samples have them along their first axis: as a new one, or as the batch."""
    given = [(arrays[one.names[0]], one) for one in inputs if one.names[0] in arrays]
    counts = {array.shape[:1] for array, _ in given}
    is_stack = all(one.shape is not None and _fits(array.shape[1:], one) for array, one in given)
    is_batch = all(array.ndim > 1 and _fits((1, *array.shape[1:]), one) for array, one in given)
    if len(counts) != 1 or counts == {()} or not (is_stack or is_batch):
        yield arrays
        return
    for at in range(len(given[0][0])):
        yield {name: np.asarray(array[at] if is_stack else array[at : at + 1]) for name, array in arrays.items()}


def _files(path: Path) -> Iterator[Mapping[str, Array]]:
    if not path.exists():
        raise ExportError(f"{path}: no such file. Check the path.")
    for file in sorted(path.glob("*.npz")) if path.is_dir() else [path]:
        try:
            with np.load(file, allow_pickle=False) as archive:
                arrays = dict(archive)
        except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ExportError(
                f"{file}: not an .npz of plain arrays. Write one with numpy.savez(path, NAME=array)."
            ) from error
        yield arrays


def samples(data: Any, inputs: Sequence[Input]) -> Iterator[Sample]:
    """Yield each sample under the inputs' first names. ``data`` is gone through once."""
    is_path = isinstance(data, str | os.PathLike)
    if is_path or hasattr(data, "keys") or hasattr(data, "shape"):
        for whole in _files(Path(data)) if is_path else [data]:
            yield from (_checked(arrays, inputs) for arrays in _one_by_one(_arrays(whole, inputs), inputs))
        return
    items = data.get_inference_data() if hasattr(data, "get_inference_data") else data
    if not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
        raise ExportError(
            f"a {type(data).__name__} holds no samples. Pass an nncf.Dataset, or a list of {_wanted(inputs)}."
        )
    for item in items:
        yield _checked(_arrays(item, inputs), inputs)
