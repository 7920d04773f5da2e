"""A report's layout, as plain data. The terminal, Markdown, a notebook and the page all draw the same document."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple


class Cell(NamedTuple):
    """A text that the page may colour, or make a link."""

    text: str
    colour: str | None = None
    layer: str | None = None
    """The name of the layer that a click leads to."""
    query: str | None = None
    """What a click searches for."""


Row = Sequence[str | Cell]


class Text(NamedTuple):
    text: str
    is_aside: bool = False


class Names(NamedTuple):
    """Layers after a few leading words. Only the first are shown, and the others counted."""

    lead: str
    cells: Sequence[Cell]

    def shown(self, most: int = 3) -> list[Cell]:
        more = len(self.cells) - most
        return [*self.cells[:most], Cell(f"and {more:,} more")] if more > 0 else list(self.cells)


class Code(NamedTuple):
    """Source to paste. It follows its lead, and in the page it has a button that copies it."""

    lines: Sequence[str]
    lead: str = ""


class Bar(NamedTuple):
    label: str
    text: str
    share: float


class Bars(NamedTuple):
    bars: Sequence[Bar]
    rest: Sequence[Bar] = ()
    """Those that the last one sums up, and that a click on it shows."""


OWN, TRIAL, REPAIR = "own", "trial", "repair"


class Choice(NamedTuple):
    """One model that the reader can have, with the code that gives it."""

    role: str
    label: str
    bytes: int
    size_text: str
    value: float | None
    """None if there is none to plot."""
    value_text: str
    code: Code
    is_advised: bool = False


class Choices(NamedTuple):
    """Accuracy against size, as a plot and a table in which a click chooses. Only the page can show it."""

    y_title: str
    choices: Sequence[Choice]


class Histogram(NamedTuple):
    """A quantizer's range against the samples. These are calibrated values, which only a document may hold."""

    low: float
    high: float
    samples_low: float
    samples_high: float
    counts: Sequence[int]


class Table(NamedTuple):
    rows: Sequence[Row]
    header: Sequence[str] = ()
    is_obvious: bool = False
    """Whether the columns explain themselves, so that the terminal and the page leave out the header."""
    plot: Bars | None = None
    """The same figures as a picture, which the page shows in the table's place."""
    most: int | None = None
    """The rows after so many are only counted, until the page's reader asks for them."""

    def texts(self) -> list[list[str]]:
        rows = [[cell if isinstance(cell, str) else cell.text for cell in row] for row in self.rows[: self.most]]
        more = len(self.rows) - len(rows)
        return [*rows, [f"and {more:,} more", *[""] * (len(rows[0]) - 1)]] if more else rows


class Finding(NamedTuple):
    """One statement, with the names of all that it is true of."""

    subject: str
    text: str
    names: Sequence[str] = ()
    links: Sequence[Cell] = ()
    """The same layers for the page, one by one."""

    @property
    def title(self) -> str:
        return f"{self.subject}: {self.text}"


class Entry(NamedTuple):
    """A term and what is said of it."""

    term: str
    blocks: Sequence[Block]


class OnPage(NamedTuple):
    """Blocks that need the page, such as links and colours."""

    blocks: Sequence[Block]


class InPrint(NamedTuple):
    """Blocks that the page leaves out, since it tells the same elsewhere."""

    blocks: Sequence[Block]


Shown = Text | Names | Code | Table | Finding | Entry | Choices | Histogram
Block = Shown | OnPage | InPrint


def shown_blocks(blocks: Sequence[Block], on_page: bool) -> Iterator[Shown]:
    """Yield the blocks that one medium draws, without the empty ones."""
    for block in blocks:
        if isinstance(block, OnPage | InPrint):
            if isinstance(block, OnPage) == on_page:
                yield from shown_blocks(block.blocks, on_page)
        elif not ((isinstance(block, Table) and not block.rows) or (isinstance(block, Names) and not block.cells)):
            yield block


class Part(NamedTuple):
    """Blocks under a title. Without any it is left out, unless its title is the answer."""

    title: str
    blocks: Sequence[Block] = ()
    is_answer: bool = False
    is_detail: bool = False
    """The page has little room, and puts details last."""


def listing(title: str, rows: Sequence[Row], *headings: str) -> Part:
    """Return a part with a table whose columns explain themselves. The headings are those after the first column."""
    return Part(title, [Table(rows, ("", *headings) if headings else (), is_obvious=True)])


def opening(blocks: Sequence[Block], rule: str) -> Part:
    """Return what follows the page's headline: the one thing to do, and the rule by which the headline judges."""
    return Part("", [OnPage([*blocks, Text(rule, is_aside=True)])])


class Card(NamedTuple):
    """What the page shows of a layer once it is chosen."""

    label: str
    figures: str
    remark: str
    histogram: Histogram | None = None


class Document(NamedTuple):
    parts: Sequence[Part]
    headline: str = ""
    """The sentence with which the page opens."""
    cards: Mapping[str, Card] = {}
    """By the layer's name."""
    models: Mapping[str, Document] = {}
    """For a folder, the document of each model. They follow the parts."""
    start: str | None = None
    """The layer at which the page's picture opens."""


class Panel(NamedTuple):
    """All that stands beside one graph in the page."""

    subject: str
    verdict: Document | None
    key: Mapping[str, str]
    """The meaning of each short word that the page uses."""
    summary: Sequence[Part]
    lead: Sequence[Part] = ()
    """What stands right under the verdict, before the key."""
    is_wide: bool = False
