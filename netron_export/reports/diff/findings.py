"""Turns a comparison into entries, one for each layer, and those into findings, one for each kind of change."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netron_export import ops
from netron_export.display.document import Cell, Finding
from netron_export.display.labels import without_counter
from netron_export.display.repeats import collapse
from netron_export.graph import notes
from netron_export.graph.desc import RELU_LOST, GraphDesc, NodeDesc, walk
from netron_export.graph.limits import FORMAT_VERSION
from netron_export.grouping.modules import Placement
from netron_export.matching.interface import OPTIONS, stand_in
from netron_export.matching.skeleton import Skeleton
from netron_export.quantization.faults import Fault
from netron_export.reports.diff.changes import OF_STATUS, Comparison
from netron_export.reports.diff.pair import Change
from netron_export.reports.diff.picture import change_text
from netron_export.reports.gate import Gap
from netron_export.selection.patterns import Finder, path_text
from netron_export.support.text import clipped, counted, first_few, times

_NAMES_PER_FINDING = 16
_LONGEST_LINE = 600
_FLOATS = {"f16", "bf16", "f32"}
_LOST, _STATUS, _OTHER, _RECAST = range(4)  # in the order of a report


class Entry(NamedTuple):
    kind: str
    node: NodeDesc
    module: str
    changes: list[Change]
    fate: str = ""
    """Of a Relu that only one side has: whether a range replaces it on the other, or it is lost."""


class _Sides(NamedTuple):
    old: Finder
    new: Finder

    def label(self, entry: Entry, with_counter: bool) -> str:
        finder = self.old if entry.kind == "removed" else self.new
        label = finder.label_of(entry.node)
        is_behind_module = label.endswith(f"/{entry.node.name}")
        return without_counter(label) if is_behind_module and not with_counter else label

    def link(self, entry: Entry) -> Cell:
        finder = self.old if entry.kind == "removed" else self.new
        return Cell(without_counter(finder.short_label_of(entry.node)), layer=entry.node.name)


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
    for at in comparison.added:
        yield Entry(
            "added", comparison.new.nodes[at], (prefix + new[at]).rstrip("."), [], comparison.added_relus.get(at, "")
        )
    for at in comparison.removed:
        yield Entry(
            "removed",
            comparison.old.nodes[at],
            (prefix + old[at]).rstrip("."),
            [],
            comparison.removed_relus.get(at, ""),
        )
    for at, changes in comparison.changed.items():
        yield Entry("changed", comparison.new.nodes[at], (prefix + new[at]).rstrip("."), changes)
    for at, bodies in comparison.bodies.items():
        for label, inner in bodies.items():
            yield from layer_entries(inner, f"{prefix}{comparison.new.nodes[at].name}.{label}.")


def option_entries(comparison: Comparison) -> list[Entry]:
    return [Entry("changed", stand_in(OPTIONS), "", comparison.options)] if comparison.options else []


def not_compared(comparison: Comparison) -> list[str]:
    """Say what the two sources do not both tell, so that "No difference" is not taken for more than it is."""
    gaps = []
    if comparison.version < FORMAT_VERSION:
        gaps.append(f"what an export of format version {comparison.version} does not record. Export the model again.")
    elif comparison.untold_settings:
        settings = counted(comparison.untold_settings, "setting")
        gaps.append(f"{settings} whose numbers only one side tells.")
    if comparison.version == FORMAT_VERSION and comparison.untold_bits:
        layers = counted(comparison.untold_bits, "layer")
        gaps.append(f"whether the weights of {layers} use 7 or 8 bits, which only one side tells. Pass both models.")
    if comparison.kinds:
        first, second = comparison.kinds
        gaps.append(f"operations, their attributes and their wiring, which {first} and {second} spell in other ways.")
    elif comparison.is_of_layers_alone:
        gaps.append("operations without weights, which lowering rewrites.")
    return gaps


def fault_findings(before: Sequence[Fault], after: Sequence[Fault]) -> Iterator[Finding]:
    for side, faults in ("second", after), ("first", before):
        for found in dict.fromkeys(fault.found for fault in faults):
            names = [clipped(fault.name, _LONGEST_LINE) for fault in faults if fault.found == found]
            subject = f"{counted(len(names), 'constant')} of the {side} model"
            yield Finding(subject, found, first_few(names, _NAMES_PER_FINDING))


def _following(comparison: Comparison) -> int:
    count = comparison.following
    for bodies in comparison.bodies.values():
        for body in bodies.values():
            count += _following(body)
    return count


def _is_recast(change: Change) -> bool:
    """Whether a constant is only stored in another float type, as after saving with ``compress_to_fp16``."""
    is_of_constant = change.what == notes.SCALE_TYPE or re.fullmatch(r"input \d+ element type", change.what)
    return bool(is_of_constant) and {change.before, change.after} <= _FLOATS


def _statements(entry: Entry) -> Iterator[tuple[int, str, str]]:
    """Yield what is to be said of a layer: its rank, what it has in common with others of its kind, and its text."""
    if not entry.changes:
        text = f"{entry.kind} {entry.node.node_type}"
        if entry.fate:
            text += f", which {'was' if entry.kind == 'added' else 'is'} {entry.fate}"
        if entry.fate == RELU_LOST:
            yield _LOST, text, f"{text}: the range in its place lets negative numbers pass"
        else:
            yield _OTHER, text, text
    recasts, of_status, others = set(), [], []
    for change in entry.changes:
        if _is_recast(change):
            recasts.add(f"constants {change.before} → {change.after}")
        elif change.what in OF_STATUS:
            of_status.append(change)
        else:
            others.append(change)
    for text in recasts:
        yield _RECAST, text, text
    if scheme := ", ".join(map(change_text, of_status)):
        yield _STATUS, scheme, scheme
    for change in others:
        text = change_text(change)
        if re.fullmatch(r"input \d+", change.what):
            # The names in a change of wiring differ from layer to layer.
            yield _OTHER, re.sub(r"\d+", "", text), text
        else:
            yield _OTHER, text, text


def _names(entries: list[Entry], sides: _Sides) -> list[str]:
    """Among many layers, counters would keep those of like modules from being said as one."""
    labels = [sides.label(entry, with_counter=len(entries) <= _NAMES_PER_FINDING) for entry in entries]
    names = [clipped(times(name, count), _LONGEST_LINE) for name, count in collapse(labels)]
    if len(names) > _NAMES_PER_FINDING:
        names[_NAMES_PER_FINDING - 1 :] = [f"and {len(names) - _NAMES_PER_FINDING + 1:,} more; the JSON has all"]
    return names


def _layer_finding(said: list[tuple[Entry, str]], sides: _Sides, with_names: bool, more: str, noun: str) -> Finding:
    text = " | ".join(text for text, _ in collapse((text for _, text in said), exact=False)[:2])
    entries = list({id(entry): entry for entry, _ in said}.values())
    names = _names(entries, sides) if with_names else []
    return Finding(
        counted(len(entries), noun), clipped(text + more, _LONGEST_LINE), names, list(map(sides.link, entries))
    )


def findings(comparison: Comparison, entries: list[Entry], noun: str = "layer") -> list[Finding]:
    """Return each finding once, with the layers that it is true of. A lost Relu comes first, then quantization."""
    groups: dict[tuple[int, str], list[tuple[Entry, str]]] = {}
    for entry in entries:
        for rank, key, text in _statements(entry):
            groups.setdefault((rank, key), []).append((entry, text))
    floats = sum(1 for node in walk(comparison.new.graph) if node.status and node.status.is_float)
    listed: list[Finding] = []
    sides = _Sides(Finder(comparison.old.graph), Finder(comparison.new.graph))
    ordered = sorted(groups.items(), key=lambda group: (group[0][0], -len(group[1]), group[0][1]))
    for (rank, _), said in ordered:
        more = ""
        if rank == _STATUS and floats:
            more, floats = f"; {floats:,} left in float", 0
        listed.append(_layer_finding(said, sides, rank != _RECAST, more, noun))
    if entries and (following := _following(comparison)):
        listed.append(Finding(counted(following, f"later {noun}"), "only the shape or element type follows", []))
    for option in comparison.options:
        listed.append(Finding("Runtime option", clipped(change_text(option), _LONGEST_LINE), []))
    return listed


def _has_settings(node: NodeDesc) -> bool:
    if any(key in node.notes for key in ops.op_of(node).settings.values()):
        return True
    return any(port.constant and port.constant.value is not None for port in node.inputs)


def unread_settings(read: GraphDesc, other: GraphDesc, only_quantization: bool) -> list[Gap]:
    """Return a gap if a graph as it was read lacks the numbers that the other one, folded, has."""
    if read.store is None or not read.store.lacks:
        return []
    for node in walk(other):
        if notes.USED_BITS in node.notes or (not only_quantization and _has_settings(node)):
            reason = f"{read.store.lacks}, so the settings of the other side were not compared"
            return [Gap("", reason, "Put its .bin beside it")]
    return []
