"""One model or many. Each source becomes ``Models`` here, once, and the rest treats both alike."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from netron_export.errors import NoMatchError
from netron_export.readers.folders import Models, is_folder, methods_in, models_in


def _title(source: object) -> str:
    """Optimum calls every model ``openvino_model.xml``, and its folder says which it is."""
    if not isinstance(source, str | os.PathLike) or str(source) == "-":
        return ""
    path = Path(source).absolute()
    return path.parent.name if path.stem == "openvino_model" else path.stem


def models_of(source: Any) -> Models:
    if isinstance(source, Models):
        return source
    if is_folder(source):
        return models_in(Path(source))
    if methods := methods_in(source):
        return Models(_title(source), methods)
    return Models(_title(source), {"": source}, is_several=False)


def each(models: Models, work: Callable[[Any], Any]) -> Models:
    """Return what ``work`` makes of each model. One in which a pattern matches nothing is left out, unless all are."""
    results, misses = {}, []
    for name, model in models.items():
        try:
            results[name] = work(model)
        except NoMatchError as error:
            misses.append(error)
    if not results:
        raise misses[0]
    return Models(models.title, results, models.is_several)


def pair_by_name(first: Models, second: Models) -> bool:
    """Two single models are a pair whatever their names. Several can only be set against a folder."""
    for mine, other in (first, second), (second, first):
        if mine.is_several and not other.is_folder:
            raise mine.refusal("Pass one of them")
    return first.is_several or second.is_several
