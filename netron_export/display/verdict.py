"""The answer with which a page opens, as plain data. A report fills it in, and the page only draws it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netron_export.display.panel import Cell, Section


class Text(NamedTuple):
    text: str
    is_aside: bool = False


class Names(NamedTuple):
    """Layers, one after the other."""

    cells: Sequence[Cell]


class Rows(NamedTuple):
    rows: Sequence[Sequence[Cell]]
    header: Sequence[str] = ()


class Code(NamedTuple):
    """The reader can copy it."""

    lines: Sequence[str]


class Bar(NamedTuple):
    label: str
    text: str
    share: float


class Bars(NamedTuple):
    bars: Sequence[Bar]


class Point(NamedTuple):
    x: float
    y: float
    x_text: str
    y_text: str
    remark: str
    is_advised: bool


class Curve(NamedTuple):
    x_title: str
    y_title: str
    points: Sequence[Point]


Block = Text | Names | Rows | Code | Bars | Curve


class Part(NamedTuple):
    title: str
    blocks: Sequence[Block]


class Histogram(NamedTuple):
    """A quantizer's range against the samples. These are calibrated values, which only a verdict may hold."""

    low: float
    high: float
    samples_low: float
    samples_high: float
    counts: Sequence[int]


class Detail(NamedTuple):
    """What is shown of a layer once it is chosen."""

    label: str
    figures: str
    remark: str
    histogram: Histogram | None = None


class Verdict(NamedTuple):
    headline: str
    parts: Sequence[Part]
    details: Mapping[str, Detail] | None = None
    """By the layer's name."""
    subject: str = ""


class Panel(NamedTuple):
    """All that stands beside one graph."""

    verdict: Verdict | None
    key: Mapping[str, str]
    """The meaning of each short word that the page uses."""
    sections: Sequence[Section]


def plain_rows(rows: Sequence[Sequence[str]], header: Sequence[str] = ()) -> Rows:
    return Rows([list(map(Cell, row)) for row in rows], header)
