"""How two topologies differ, as text, Markdown and JSON."""

from __future__ import annotations

from typing import Any

from netron_export.display.tables import Table
from netron_export.display.text import clipped, code_span, counted, visible
from netron_export.graph.desc import GraphDesc
from netron_export.reports.base import Report, short_repr
from netron_export.reports.diff.findings import Finding, findings, layer_entries, option_entries
from netron_export.reports.diff.kernels import compare
from netron_export.reports.diff.picture import marked_graph

# GitHub takes 65,536 characters in a comment. The rest is for what a workflow puts around it.
COMMENT_BYTES = 60_000
KINDS = "added", "removed", "changed"


class Diff(Report):
    """The differences between two models. It is false when there are none, and ``str`` gives the report.

    >>> changes = diff("model.xml", "model_int8.xml")
    >>> bool(changes), changes.added, changes.changed[0]["changes"]
    (True, [], [{'what': 'quantization', 'before': 'float', 'after': 'W8A8'}])
    """

    def __init__(self, before: GraphDesc, after: GraphDesc, only_quantization: bool = False) -> None:
        self._comparison = compare(before, after)
        if only_quantization:
            self._comparison.keep_only_quantization()
        self._layers = list(layer_entries(self._comparison))

    def __bool__(self) -> bool:
        return bool(self._layers or self._comparison.options)

    def _listed(self, kind: str) -> list[dict[str, Any]]:
        return [
            {"name": entry.node.name, "type": entry.node.node_type, "module": entry.module}
            | ({"changes": [change._asdict() for change in entry.changes]} if entry.changes else {})
            for entry in (*self._layers, *option_entries(self._comparison))
            if entry.kind == kind
        ]

    @property
    def added(self) -> list[dict[str, Any]]:
        """The layers that only the second model has: ``name``, ``type`` and ``module``."""
        return self._listed("added")

    @property
    def removed(self) -> list[dict[str, Any]]:
        """The layers that only the first model has."""
        return self._listed("removed")

    @property
    def changed(self) -> list[dict[str, Any]]:
        """The layers that differ, each with its ``changes``: ``what``, ``before`` and ``after``."""
        return self._listed("changed")

    def to_dict(self) -> dict[str, Any]:
        """Return what ``to_json`` prints."""
        return {"added": self.added, "removed": self.removed, "changed": self.changed}

    def to_graph(self) -> GraphDesc:
        """Return a graph for ``save`` or ``show``, with each change marked, and each module that holds one."""
        return marked_graph(self._comparison)

    def _headline(self) -> str:
        kinds = [entry.kind for entry in self._layers]
        if counts := [f"{kinds.count(kind):,} {kind}" for kind in KINDS if kind in kinds]:
            return f"Layers: {', '.join(counts)}"
        return "The same layers, with other options" if self else "No difference"

    def _findings(self) -> list[Finding]:
        return findings(self._comparison, self._layers)

    def _tables(self) -> list[Table]:
        rows = [[one.subject, one.text, ", ".join(one.names)] for one in self._findings()]
        return [Table((self._headline(), "Change", "Where"), rows or [["", "", ""]])]

    def _markdown(self, most_bytes: int) -> str:
        parts, found, size = [f"### {self._headline()}\n"], self._findings(), 0
        for at, (subject, text, names) in enumerate(found):
            part = "\n".join([f"- **{subject}**: {code_span(text)}", *[f"  - {code_span(name)}" for name in names]])
            size += len(part.encode()) + 1
            if size > most_bytes:
                parts.append(f"\n{counted(len(found) - at, 'more finding')} did not fit. The JSON has all.")
                break
            parts.append(part)
        return "\n".join(parts).rstrip()

    def to_markdown(self) -> str:
        """Return the report for a pull request, short enough for one comment on GitHub."""
        return self._markdown(COMMENT_BYTES)

    def __str__(self) -> str:
        lines = [line for one in self._findings() for line in (one.title, *[f"    {name}" for name in one.names])]
        return "\n".join(map(visible, [self._headline(), *lines]))

    def __repr__(self) -> str:
        def where(names: list[str]) -> str:
            return f", in {clipped(names[0], 70)}" + (" and others" if names[1:] else "") if names else ""

        return short_repr([self._headline(), *[one.title + where(one.names) for one in self._findings()[:3]]])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
