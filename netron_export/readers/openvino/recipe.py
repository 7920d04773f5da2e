"""What an OpenVINO model's ``rt_info`` says about how it was compressed and is to be run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

Entry = tuple[tuple[str, ...], str]

_SECTIONS = "nncf", "runtime_options"
# These change with every release or machine. The advanced parameters may also hold a learned codebook.
_LEFT_OUT = "version", "friendly_names_were_updated", "advanced_parameters"
_DEEPEST = 8


def _recipe(entries: Iterable[Entry]) -> dict[str, str]:
    kept = [
        (path, value) for path, value in entries if len(path) > 1 and path[0] in _SECTIONS and path[-1] not in _LEFT_OUT
    ]
    return {"/".join(path).removeprefix("nncf/"): value for path, value in sorted(kept)}


def _element_entries(element: Any, path: tuple[str, ...]) -> Iterator[Entry]:
    for child in element if len(path) < _DEEPEST else ():
        inner = (*path, child.get("name", "") if child.tag == "info" else child.tag)
        if child.get("value") is not None:
            yield inner, child.get("value")
        yield from _element_entries(child, inner)


def _map_entries(values: Any, path: tuple[str, ...]) -> Iterator[Entry]:
    for key, held in values.items():
        value = getattr(held, "value", held)
        if hasattr(value, "items"):
            yield from _map_entries(value, (*path, key))
        else:
            yield (*path, key), str(value.get_type_name() if hasattr(value, "get_type_name") else value)


def recipe_of_file(rt_info: Any) -> dict[str, str]:
    return _recipe(_element_entries(rt_info, ()))


def recipe_of_model(model: Any) -> dict[str, str]:
    return _recipe(_map_entries({key: model.get_rt_info(key) for key in _SECTIONS if model.has_rt_info(key)}, ()))
