"""How two topologies differ, as text, Markdown and JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from netron_export.display.repeats import collapse
from netron_export.display.text import clipped, code_span, counted, times, visible
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, walk
from netron_export.graph.scopes import stated_scope
from netron_export.grouping.modules import Placement
from netron_export.reports.diff.changes import Comparison
from netron_export.reports.diff.kernels import compare
from netron_export.reports.diff.pair import Change
from netron_export.reports.diff.picture import change_text, marked_graph
from netron_export.reports.diff.skeleton import Skeleton
from netron_export.selection.patterns import path_text

_NAMES_PER_FINDING = 8
_LONGEST_LINE = 400
# GitHub takes 65,536 characters in a comment. The rest is for what a workflow puts around it.
_COMMENT_BYTES = 60_000
# pytest cuts a longer repr in the middle.
_REPR_LENGTH = 230


class _Entry(NamedTuple):
    kind: str
    node: NodeDesc
    module: str
    changes: list[Change]

    @property
    def label(self) -> str:
        """Return the name, behind its module if the name does not show that."""
        is_scoped = notes.MODULE not in self.node.notes and stated_scope(self.node) is not None
        is_flat = not is_scoped and self.module not in self.node.name.replace("/", ".")
        return f"{self.module}: {self.node.name}" if self.module and is_flat else self.node.name


def _modules(side: Skeleton, wanted: bool) -> list[str]:
    if not wanted:
        return []
    placement = Placement(side.topology)
    placement.place_the_rest(gather_plumbing=False)
    texts = {path: path_text(path) for path in set(placement.paths)}
    return [texts[path] for path in placement.paths]


def _entries(comparison: Comparison, prefix: str = "") -> Iterator[_Entry]:
    old = _modules(comparison.old, bool(comparison.removed))
    new = _modules(comparison.new, bool(comparison.added or comparison.changed))
    for kind, side, modules, positions in (
        ("added", comparison.new, new, comparison.added),
        ("removed", comparison.old, old, comparison.removed),
        ("changed", comparison.new, new, list(comparison.changed)),
    ):
        for at in positions:
            changes = comparison.changed[at] if kind == "changed" else []
            yield _Entry(kind, side.nodes[at], (prefix + modules[at]).rstrip("."), changes)
    for at, bodies in comparison.bodies.items():
        for label, inner in bodies.items():
            yield from _entries(inner, f"{prefix}{comparison.new.nodes[at].name}.{label}.")


def _following(comparison: Comparison) -> int:
    return comparison.following + sum(_following(c) for bodies in comparison.bodies.values() for c in bodies.values())


class Diff:
    """The differences between two models. It is false when there are none, and ``str`` gives the report.

    >>> changes = diff("model.xml", "model_int8.xml")
    >>> bool(changes), changes.added, changes.changed[0]["changes"]
    (True, [], [{'what': 'quantization', 'before': 'float', 'after': 'W8A8'}])
    """

    def __init__(self, before: GraphDesc, after: GraphDesc) -> None:
        self._comparison = compare(before, after)
        self._entries = list(_entries(self._comparison))

    def __bool__(self) -> bool:
        return bool(self._entries)

    def _listed(self, kind: str) -> list[dict[str, Any]]:
        return [
            {"name": entry.node.name, "type": entry.node.node_type, "module": entry.module}
            | ({"changes": [change._asdict() for change in entry.changes]} if entry.changes else {})
            for entry in self._entries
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

    def to_json(self) -> str:
        """Return the three lists as JSON."""
        return json.dumps(self.to_dict(), indent=2)

    def to_graph(self) -> GraphDesc:
        """Return a graph for ``save`` or ``show``, with each change marked, and each module that holds one."""
        return marked_graph(self._comparison)

    def _headline(self) -> str:
        kinds = [entry.kind for entry in self._entries]
        counts = [f"{kinds.count(kind):,} {kind}" for kind in ("added", "removed", "changed") if kind in kinds]
        return f"Layers: {', '.join(counts)}" if counts else "No difference"

    def _findings(self) -> list[tuple[str, list[str]]]:
        """Return each finding once, with the layers that it is true of. Quantization comes first."""
        groups: dict[tuple[bool, str], list[_Entry]] = {}
        for entry in self._entries:
            for change in entry.changes or (None,):
                text = change_text(change) if change else f"{entry.kind} {entry.node.node_type}"
                # The names in a change of wiring differ from layer to layer.
                key = (
                    re.sub(r"\d+", "", text) + change.what
                    if change and re.fullmatch(r"input \d+", change.what)
                    else text
                )
                groups.setdefault((not change or change.what != notes.STATUS, key), []).append(
                    entry._replace(kind=text)
                )
        floats = sum(1 for node in walk(self._comparison.new.graph) if node.status and node.status.is_float)
        findings: list[tuple[str, list[str]]] = []
        for (is_other, _), entries in sorted(groups.items(), key=lambda group: (group[0][0], -len(group[1]))):
            title = f"{counted(len(entries), 'layer')}: " + " | ".join(
                text for text, _ in collapse(e.kind for e in entries)[:2]
            )
            if not is_other and floats and not findings:
                title += f"; {floats:,} left in float"
            names = [times(name, count) for name, count in collapse(entry.label for entry in entries)]
            if len(names) > _NAMES_PER_FINDING:
                names[_NAMES_PER_FINDING - 1 :] = [f"and {len(names) - _NAMES_PER_FINDING + 1} more"]
            findings.append((clipped(title, _LONGEST_LINE), [clipped(name, _LONGEST_LINE) for name in names]))
        if following := _following(self._comparison) if self else 0:
            findings.append((f"{counted(following, 'later layer')}: only the shape or element type follows", []))
        return findings

    def to_markdown(self) -> str:
        """Return the report for a pull request, short enough for one comment on GitHub."""
        parts, findings = [f"### {self._headline()}\n"], self._findings()
        size = 0
        for at, (title, names) in enumerate(findings):
            count, _, text = title.partition(": ")
            part = "\n".join([f"- **{count}**: {code_span(text)}", *[f"  - {code_span(name)}" for name in names]])
            size += len(part.encode()) + 1
            if size > _COMMENT_BYTES:
                parts.append(f"\n{counted(len(findings) - at, 'more finding')} did not fit. The JSON has all.")
                break
            parts.append(part)
        return "\n".join(parts).rstrip()

    def __str__(self) -> str:
        lines = [line for title, names in self._findings() for line in (title, *[f"    {name}" for name in names])]
        return "\n".join(map(visible, [self._headline(), *lines]))

    def __repr__(self) -> str:
        findings = [
            f"{title}, in {clipped(names[0], 70)}" + (" and others" if names[1:] else "")
            for title, names in self._findings()[:3]
            if names
        ]
        text = visible(". ".join([self._headline(), *findings]))
        return f"<{text[:_REPR_LENGTH]}...>" if len(text) > _REPR_LENGTH else f"<{text}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
