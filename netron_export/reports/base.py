"""The forms that every report has."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from netron_export.display.document import (
    Document,
)
from netron_export.display.render import as_html, as_markdown, as_text
from netron_export.errors import ExportError
from netron_export.support.text import printable, visible

_REPR_LENGTH = 230  # pytest cuts a longer repr in the middle


def short_repr(sentences: Iterable[str]) -> str:
    """Return what a failed assertion is to print."""
    text = printable(visible(". ".join(sentences)))
    return f"<{text[:_REPR_LENGTH]}...>" if len(text) > _REPR_LENGTH else f"<{text}>"


class Report:
    _inputs: Sequence[Path] = ()
    """The files that it was made from, which saving it must not replace."""

    def to_dict(self) -> dict[str, Any]:
        """Return what ``to_json`` prints."""
        raise NotImplementedError

    def _document(self) -> Document:
        """Return the layout from which the text, the Markdown, a notebook's cell and the page are drawn."""
        raise NotImplementedError

    def _picture(self) -> Any:
        """Return the graph that ``save`` and ``show`` draw, or for several models ``Models`` of them."""
        raise ExportError("a check has no picture. Print it, write its to_markdown(), or pass the model itself.")

    def _verdicts(self) -> Mapping[str, Document]:
        """Return what the page of each model opens with. A single model has the name ``""``."""
        return {"": self._document()}

    def to_json(self) -> str:
        """Return the facts as JSON."""
        return json.dumps(self.to_dict(), indent=2)

    def to_markdown(self) -> str:
        """Return the facts as Markdown."""
        return as_markdown(self._document())

    def __str__(self) -> str:
        return printable(as_text(self._document()))

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return as_html(self._document())
