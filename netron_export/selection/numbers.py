"""Puts the user's own numbers on the layers that they name."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from netron_export.display.metrics import USERS, with_numbers
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.quantization.scheme import has_weights
from netron_export.selection.patterns import Finder, path_text


def _number(name: str, given: Any) -> float:
    try:
        number = math.nan if isinstance(given, str | bytes) else float(given)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise ExportError(f"the metric of {name!r} is {given!r:.40}. Give a finite number.")
    return number


def _index(finder: Finder, metrics: Mapping[str, Any]) -> dict[str, list[int]]:
    """Return the positions under each layer's name, and under each module's if those are needed."""
    found: dict[str, list[int]] = {}
    for at, node in enumerate(finder.nodes):
        found.setdefault(node.name, []).append(at)
    modules: dict[str, list[int]] = {}
    for at, path in enumerate(finder.modules if metrics.keys() - found.keys() else ()):
        modules.setdefault(path_text(path), []).append(at)
    return modules | found


def with_metrics(graph: GraphDesc, metrics: Mapping[str, Any]) -> GraphDesc:
    """A key that is no layer's name is a pattern, and means the layers with weights that match, if there are any."""
    finder = Finder(graph)
    index = _index(finder, metrics)
    numbers: dict[int, float] = {}
    for name, given in metrics.items():
        nodes = [finder.nodes[at] for at in index.get(name) or finder.find(name)]
        numbers |= dict.fromkeys(map(id, list(filter(has_weights, nodes)) or nodes), _number(name, given))
    return with_numbers(graph, USERS, numbers)
