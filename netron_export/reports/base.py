"""The forms that every report has."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from netron_export.display.tables import Table
from netron_export.display.verdict import Verdict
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

    def _tables(self) -> list[Table]:
        raise NotImplementedError

    def _picture(self) -> Any:
        """Return the graph that ``save`` and ``show`` draw, or for several models ``Models`` of them."""
        raise ExportError("a check has no picture. Print it, write its to_markdown(), or pass the model itself.")

    def _verdicts(self) -> Mapping[str, Verdict]:
        """Return what the page of each model opens with. A single model has the name ``""``."""
        return {}

    def to_json(self) -> str:
        """Return the facts as JSON."""
        return json.dumps(self.to_dict(), indent=2)

    def to_markdown(self) -> str:
        """Return the facts as Markdown tables."""
        return "\n\n".join(table.markdown() for table in self._tables() if table.rows)

    def _text(self) -> str:
        return "\n\n".join(table.text() for table in self._tables() if table.rows)

    def __str__(self) -> str:
        return printable(self._text())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        tables = "".join(f"<div>{table.html()}</div>" for table in self._tables() if table.rows)
        return f'<div style="display:flex;flex-wrap:wrap;gap:1em;align-items:flex-start">{tables}</div>'
