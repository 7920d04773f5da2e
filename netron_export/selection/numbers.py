"""Puts the user's own numbers on the layers that they name."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import SupportsFloat

from netron_export.display.metrics import USERS, with_numbers
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc, has_weights
from netron_export.selection.patterns import Finder, path_text


def _number(name: str, given: SupportsFloat) -> float:
    try:
        number = math.nan if isinstance(given, str | bytes) else float(given)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise ExportError(f"the metric of {name!r} is {given!r:.40}. Give a finite number.")
    return number


def _index(finder: Finder, metrics: Mapping[str, SupportsFloat]) -> dict[str, list[int]]:
    """Return the positions under each layer's name, and under each module's if those are needed."""
    layers: dict[str, list[int]] = {}
    for at, node in enumerate(finder.nodes):
        layers.setdefault(node.name, []).append(at)
    modules: dict[str, list[int]] = {}
    if metrics.keys() <= layers.keys():
        return layers
    for at, path in enumerate(finder.modules):
        modules.setdefault(path_text(path), []).append(at)
    return modules | layers


def with_metrics(graph: GraphDesc, metrics: Mapping[str, SupportsFloat]) -> GraphDesc:
    """A key that is no layer's name is a pattern, and means the layers with weights that match, if there are any."""
    finder = Finder(graph)
    index = _index(finder, metrics)
    numbers: dict[int, float] = {}
    for name, given in metrics.items():
        positions = index.get(name) or finder.find(name)
        nodes = [finder.nodes[at] for at in positions]
        meant = list(filter(has_weights, nodes)) or nodes
        numbers |= dict.fromkeys(map(id, meant), _number(name, given))
    return with_numbers(graph, USERS, numbers)
