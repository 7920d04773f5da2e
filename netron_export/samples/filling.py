"""Fits what a processor gives to a model's inputs: by their names and layout, with masks, positions and a cache."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from netron_export.samples.inputs import Array, Input, Sample, fits, np

_USUAL_NAMES = {"input_mask": "attention_mask", "mask": "attention_mask", "segment_ids": "token_type_ids"}
_FILLED = re.compile(r"attention_mask|token_type_ids|position_ids|cache_position|use_cache_branch|beam_idx")
_CACHE = re.compile(r"past(_|\.|\d|$)")
_COUNT_FROM_PADDING = "roberta", "xlm-roberta", "camembert", "mpnet"


def _usual_name(one: Input) -> str:
    names = [_USUAL_NAMES.get(name, name) for name in one.names]
    return next((name for name in names if _FILLED.fullmatch(name) or _CACHE.match(name)), names[0])


def main_input(inputs: Sequence[Input], name: str) -> Input | None:
    """Return the input for a processor's main array: the one of its name, or the only one that is not filled in."""
    named = [one for one in inputs if name in one.names]
    others = [one for one in inputs if not (_FILLED.fullmatch(_usual_name(one)) or _CACHE.match(_usual_name(one)))]
    candidates = named or others
    return candidates[0] if len(candidates) == 1 else None


def fixed_size(one: Input | None, axis: int) -> int | None:
    size = one.shape[axis] if one and one.shape and len(one.shape) > axis else None
    return size if isinstance(size, int) and size > 0 else None


def takes_cache(inputs: Sequence[Input]) -> bool:
    return any(_CACHE.match(name) or name == "beam_idx" for name in map(_usual_name, inputs))


def _empty_cache(one: Input) -> Array | None:
    """Return a cache of no tokens, if its length is the one size beside the batch that is open."""
    sizes = [size if isinstance(size, int) and size >= 0 else 0 for size in (one.shape or ())[1:]]
    return np.zeros([fixed_size(one, 0) or 1, *sizes], one.dtype) if sizes.count(0) == 1 else None


def _made_up(one: Input, main: Array, config: Mapping[str, Any]) -> Array | None:
    """Return what an input holds at the start of a sequence, or None for an input that only the user can give."""
    name = _usual_name(one)
    if _CACHE.match(name):
        return _empty_cache(one)
    if name == "use_cache_branch":
        return np.zeros([1] * len(one.shape or ()), bool)
    if main.ndim != 2:
        return None
    first = config.get("pad_token_id", 1) + 1 if config.get("model_type") in _COUNT_FROM_PADDING else 0
    positions = np.arange(main.shape[1])
    return {
        "attention_mask": np.ones(main.shape, np.int64),
        "token_type_ids": np.zeros(main.shape, np.int64),
        "position_ids": np.broadcast_to(first + positions, main.shape).copy(),
        "cache_position": positions,
    }.get(name)


def _laid_out(array: Array, one: Input) -> Array:
    """Give an array the batch axis, the fixed batch and the place of the channels that its input has."""
    if one.shape is None or fits(array.shape, one):
        return array
    batch = array[None] if array.ndim == len(one.shape) - 1 else array
    if batch.ndim > 1 and len(batch) == 1:
        batch = batch.repeat(fixed_size(one, 0) or 1, axis=0)
    forms = [batch, np.ascontiguousarray(batch.transpose(0, 2, 3, 1))] if batch.ndim == 4 else [batch]
    return next((form for form in forms if fits(form.shape, one)), array)


def filled(arrays: Sample, inputs: Sequence[Input], config: Mapping[str, Any]) -> Sample:
    """Return the arrays under the inputs' names. The first array is the main one, such as the tokens."""
    if not arrays:
        return arrays
    main_name = next(iter(arrays))
    main, taker = arrays[main_name], main_input(inputs, main_name)
    if taker is not None:
        main = _laid_out(main, taker)
    sample = {}
    for one in inputs:
        given = [arrays[name] for name in (*one.names, _usual_name(one)) if name in arrays]
        array = main if one is taker else given[0] if given else _made_up(one, main, config)
        if array is not None:
            sample[one.names[0]] = _laid_out(array, one)
    return sample if len(sample) == len(inputs) else arrays | sample
