"""What stands beside the graph in the page, as plain data. A report fills it in, and the page draws it."""

from __future__ import annotations

from typing import NamedTuple


class Cell(NamedTuple):
    text: str
    colour: str | None = None
    layer: str | None = None
    """The name of the layer that a click leads to."""
    query: str | None = None
    """What a click searches for."""


class Section(NamedTuple):
    title: str
    rows: list[list[Cell]]
    header: tuple[str, ...] = ()
