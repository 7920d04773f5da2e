"""The facts of a profiled run. They lie in the graph's ``recipe``, and so go wherever the graph goes."""

from __future__ import annotations

from typing import NamedTuple

from netron_export.graph.desc import GraphDesc
from netron_export.graph.numbers import whole_number

_SECTION = "profile/"


class Run(NamedTuple):
    model: str
    """The name of its file, if it had one."""
    runtime: str
    device: str
    precision: str
    """That of the kernels which compute in float."""
    inputs: str
    remark: str
    runs: int
    wall_us: int
    """The median time of a run that was not profiled."""
    wall_low_us: int
    wall_high_us: int
    """The middle half of the rounds' own medians lies between these two."""


def record_run(graph: GraphDesc, run: Run) -> None:
    entries = {_SECTION + key: str(value) for key, value in run._asdict().items()}
    graph.recipe = {**graph.recipe, **entries}


def run_of(graph: GraphDesc) -> Run | None:
    def text(key: str) -> str:
        return graph.recipe.get(_SECTION + key, "")

    def number(key: str) -> int:
        return whole_number(text(key))

    if not number("wall_us"):
        return None
    return Run(
        text("model"), text("runtime"), text("device"), text("precision"), text("inputs"), text("remark"),
        number("runs"), number("wall_us"), number("wall_low_us"), number("wall_high_us"),
    )  # fmt: skip


def own_recipe(graph: GraphDesc) -> dict[str, str]:
    """Return what the model itself records."""
    return {key: value for key, value in graph.recipe.items() if not key.startswith(_SECTION)}
