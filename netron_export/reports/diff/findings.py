"""Turns a comparison into entries, one for each layer, and those into findings, one for each kind of change."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from netron_export.display.repeats import collapse
from netron_export.display.text import clipped, counted, times
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc, walk
from netron_export.graph.scopes import stated_scope
from netron_export.grouping.modules import Placement
from netron_export.reports.diff.changes import OF_STATUS, Comparison
from netron_export.reports.diff.interface import OPTIONS, stand_in
from netron_export.reports.diff.pair import Change
from netron_export.reports.diff.picture import change_text
from netron_export.reports.diff.skeleton import Skeleton, stem
from netron_export.selection.patterns import path_text

_NAMES_PER_FINDING = 16
_LONGEST_LINE = 600
_FLOATS = {"f16", "bf16", "f32"}
_STATUS, _OTHER, _RECAST = range(3)  # in the order of a report


class Entry(NamedTuple):
    kind: str
    node: NodeDesc
    module: str
    changes: list[Change]

    def label(self, with_counter: bool) -> str:
        """Return the name, behind its module if the name does not show that."""
        is_scoped = notes.MODULE not in self.node.notes and stated_scope(self.node) is not None
        if is_scoped or not self.module or self.module in self.node.name.replace("/", "."):
            return self.node.name
        return f"{self.module}: {self.node.name if with_counter else stem(self.node.name)}"


class Finding(NamedTuple):
    subject: str
    text: str
    names: list[str]

    @property
    def title(self) -> str:
        return f"{self.subject}: {self.text}"


def _modules(side: Skeleton, wanted: bool) -> list[str]:
    if not wanted:
        return []
    placement = Placement(side.topology)
    placement.place_the_rest(gather_plumbing=False)
    texts = {path: path_text(path) for path in set(placement.paths)}
    return [texts[path] for path in placement.paths]


def layer_entries(comparison: Comparison, prefix: str = "") -> Iterator[Entry]:
    old = _modules(comparison.old, bool(comparison.removed))
    new = _modules(comparison.new, bool(comparison.added or comparison.changed))
    for kind, side, modules, positions in (
        ("added", comparison.new, new, comparison.added),
        ("removed", comparison.old, old, comparison.removed),
        ("changed", comparison.new, new, list(comparison.changed)),
    ):
        for at in positions:
            changes = comparison.changed[at] if kind == "changed" else []
            yield Entry(kind, side.nodes[at], (prefix + modules[at]).rstrip("."), changes)
    for at, bodies in comparison.bodies.items():
        for label, inner in bodies.items():
            yield from layer_entries(inner, f"{prefix}{comparison.new.nodes[at].name}.{label}.")


def option_entries(comparison: Comparison) -> list[Entry]:
    return [Entry("changed", stand_in(OPTIONS), "", comparison.options)] if comparison.options else []


def _following(comparison: Comparison) -> int:
    return comparison.following + sum(_following(c) for bodies in comparison.bodies.values() for c in bodies.values())


def _is_recast(change: Change) -> bool:
    """Whether a constant is only stored in another float type, as after saving with ``compress_to_fp16``."""
    is_of_constant = change.what == notes.SCALE_TYPE or re.fullmatch(r"input \d+ element type", change.what)
    return bool(is_of_constant) and {change.before, change.after} <= _FLOATS


def _statements(entry: Entry) -> Iterator[tuple[int, str, str]]:
    """Yield what is to be said of a layer: its rank, what it has in common with others of its kind, and its text."""
    if not entry.changes:
        yield _OTHER, f"{entry.kind} {entry.node.node_type}", f"{entry.kind} {entry.node.node_type}"
    for text in {f"constants {change.before} → {change.after}" for change in entry.changes if _is_recast(change)}:
        yield _RECAST, text, text
    changes = [change for change in entry.changes if not _is_recast(change)]
    if scheme := ", ".join(change_text(change) for change in changes if change.what in OF_STATUS):
        yield _STATUS, scheme, scheme
    for change in (change for change in changes if change.what not in OF_STATUS):
        text = change_text(change)
        # The names in a change of wiring differ from layer to layer.
        yield _OTHER, re.sub(r"\d+", "", text) if re.fullmatch(r"input \d+", change.what) else text, text


def _names(entries: list[Entry]) -> list[str]:
    """Among many layers, counters would keep those of like modules from being said as one."""
    labels = [entry.label(with_counter=len(entries) <= _NAMES_PER_FINDING) for entry in entries]
    names = [clipped(times(name, count), _LONGEST_LINE) for name, count in collapse(labels)]
    if len(names) > _NAMES_PER_FINDING:
        names[_NAMES_PER_FINDING - 1 :] = [f"and {len(names) - _NAMES_PER_FINDING + 1:,} more; the JSON has all"]
    return names


def _layer_finding(said: list[tuple[Entry, str]], with_names: bool, more: str) -> Finding:
    text = " | ".join(text for text, _ in collapse((text for _, text in said), exact=False)[:2])
    entries = list({id(entry): entry for entry, _ in said}.values())
    return Finding(
        counted(len(entries), "layer"), clipped(text + more, _LONGEST_LINE), _names(entries) if with_names else []
    )


def findings(comparison: Comparison, entries: list[Entry]) -> list[Finding]:
    """Return each finding once, with the layers that it is true of. Quantization comes first."""
    groups: dict[tuple[int, str], list[tuple[Entry, str]]] = {}
    for entry in entries:
        for rank, key, text in _statements(entry):
            groups.setdefault((rank, key), []).append((entry, text))
    floats = sum(1 for node in walk(comparison.new.graph) if node.status and node.status.is_float)
    found: list[Finding] = []
    for (rank, _), said in sorted(groups.items(), key=lambda group: (group[0][0], -len(group[1]), group[0][1])):
        more = f"; {floats:,} left in float" if rank == _STATUS and floats and not found else ""
        found.append(_layer_finding(said, rank != _RECAST, more))
    if entries and (following := _following(comparison)):
        found.append(Finding(counted(following, "later layer"), "only the shape or element type follows", []))
    return found + [
        Finding("Runtime option", clipped(change_text(one), _LONGEST_LINE), []) for one in comparison.options
    ]
