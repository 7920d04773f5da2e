"""What a box is headed by, the same in every viewer: ``q_proj W4 g64``, ``layers[3] W4+W8``, ``* fc1 W8→float``."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from netron_export.display import labels
from netron_export.display.metrics import metric_of
from netron_export.display.totals import Totals
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc, Path, has_weights
from netron_export.graph.scheme import FLOAT
from netron_export.graph.scopes import REORDERS, apparent_scope, has_counter_name, module_path, stated_scope
from netron_export.support.text import clipped, counted

MARKS = {"added": "+", "removed": "-", "changed": "*"}
NO_LIMIT = 10_000

_SHORTEST_NAME = 6
_SHORTEST_INDEX = len(" [0]")
_INDEX = re.compile(r"\[[0-9-]+\]$")


def joined_statuses(counts: Iterable[str]) -> str:
    """Return ``W4+W8``, with the narrowest first, and float and unknown last."""
    return "+".join(sorted(counts, key=lambda text: (text[0].islower(), len(text.partition(" ")[0]), text)))


def without_group_sizes(statuses: Iterable[str]) -> set[str]:
    return {text.partition(" ")[0] for text in statuses}


def _shortened(name: str, room: int) -> str:
    """Keep a block's number, which tells it from its neighbours."""
    index = _INDEX.search(name)
    if len(name) <= room or index is None or len(index[0]) + 2 > room:
        return clipped(name, room)
    return f"{name[: room - len(index[0]) - 1]}…{index[0]}"


def _fitted(mark: str, name: str, endings: list[str], width: int) -> str:
    """``endings`` say the same ever more briefly. Where room is short, the name gives way first."""
    head = f"{mark} " if mark else ""
    for ending in endings:
        room = width - len(head) - len(ending) - 1
        if room >= min(len(name), _SHORTEST_NAME):
            return f"{head}{_shortened(name, room)} {ending}"
    return f"{head}{_shortened(name, width - len(head))}"


def _own_module(node: NodeDesc) -> Path:
    """A layer with a dotted name, such as ``mlp.fc1``, is named after its module."""
    if (stated := stated_scope(node)) is not None:
        return stated
    if "." in node.name and "/" not in node.name:
        return module_path(node.name)
    return apparent_scope(node) or ()


def _status_endings(statuses: Mapping[str, int], room: int) -> list[str]:
    """Whatever is left out, a layer in float or of unknown status is not."""
    plain = without_group_sizes(statuses)
    exceptions = [text for text in plain if text[0].islower()]
    whole = [text for text in statuses if len(statuses) == 1 and len(text) <= room]
    return [*whole, joined_statuses(plain), "+".join(["mix", *sorted(exceptions)]), "+".join(sorted(exceptions))]


def _group_mark(totals: Totals) -> str:
    if len(totals.changes) == 1 and sum(totals.changes.values()) >= totals.operations:
        return MARKS.get(next(iter(totals.changes)), "*")
    return "*"


def _holds_for_all(brief: str, totals: Totals) -> bool:
    """Whether each operation of a group has this change, or each layer with weights this new status."""
    count = totals.briefs[brief]
    if count >= totals.operations:
        return True
    was, _, now = brief.partition("→")
    is_of_weights = not was.startswith("A") and without_group_sizes(totals.statuses) == {now}
    return is_of_weights and count == sum(totals.statuses.values())


def _change_endings(totals: Totals) -> list[str]:
    """Say a group's commonest change, and of how many layers unless it is of all."""
    brief = max(totals.briefs, key=totals.briefs.__getitem__)
    count, others = totals.briefs[brief], ",…" if len(totals.briefs) > 1 else ""
    if _holds_for_all(brief, totals):
        return [brief + others]
    return [f"({counted(count, 'layer')} {brief}{others})", f"{count}\u00d7 {brief}{others}"]


def _index_first(name: str, room: int) -> str:
    """Return ``[12] layers`` if ``layers[12]`` would lose its end."""
    index = _INDEX.search(name)
    if len(name) <= room or index is None:
        return name
    return f"{index[0]} {name[: index.start()]}"


def _spaced(*words: str) -> str:
    return " ".join(filter(None, words))


class Titles:
    """The titles for one model, given all its nodes. Where nothing is quantized, they are plain types and names."""

    def __init__(self, nodes: Iterable[NodeDesc]) -> None:
        noted = [node for node in nodes if node.notes]
        self.metric = metric_of(noted)
        marked = [node for node in noted if node.status]
        layers = [node for node in marked if has_weights(node)]
        self.tells_statuses = any(node.notes[notes.STATUS] != FLOAT for node in marked)
        modules = list(map(_own_module, layers))
        self._layers_within = Counter(module[:depth] for module in modules for depth in range(1, len(module) + 1))

    def short_name(self, node: NodeDesc) -> str | None:
        """Return the name of the node's module, if it is that module's one layer with weights."""
        module = _own_module(node) if has_weights(node) else ()
        if self._layers_within[module] != 1:
            return None
        return node.node_type + module[-1] if module[-1].startswith("[") else module[-1]

    def own_name(self, node: NodeDesc) -> str | None:
        """Return a short name that says more than the type does. A converter's counter does not."""
        if labels.goes_by_module(node) and has_weights(node) and not node.group:  # no group tells the rest
            return node.notes[notes.MODULE]
        last = "".join(module_path(node.name.rpartition("/")[2])[-1:])
        says_nothing = bool(re.fullmatch(r"[A-Z][A-Za-z]*(?:_[0-9]+)?", last)) or last.lower() == node.node_type.lower()
        says_nothing = says_nothing or has_counter_name(node) or node.node_type in REORDERS
        return self.short_name(node) or (None if says_nothing else last)

    def _changed_name(self, node: NodeDesc) -> str:
        last = node.name.rpartition("/")[2]
        return self.short_name(node) or "".join(module_path(last)[-1:]) or node.node_type

    def layer(self, node: NodeDesc, width: int = NO_LIMIT) -> str:
        noted = node.notes
        if mark := MARKS.get(noted.get(notes.CHANGE, "")):
            name, brief = self._changed_name(node), noted.get(notes.CHANGE_BRIEF, node.node_type)
            if name.lower().startswith(brief.lower()):
                return _fitted(mark, name, [], width)
            return _fitted(mark, name, [brief, clipped(brief, 12)], width)
        status = noted.get(notes.STATUS, "") if self.tells_statuses else ""
        number = self.number_text(node)
        if not status and not number:
            return node.node_type
        name, both = self.short_name(node) or node.node_type, f"{status} {number}".strip()
        return _fitted("", name, [both, f"{status.partition(' ')[0]} {number}".strip(), number], width)

    def number_text(self, node: NodeDesc, space: str = "") -> str:
        if self.metric is None or (number := self.metric.of(node)) is None:
            return ""
        return self.metric.text(number, space)

    def group(self, name: str, totals: Totals, width: int = NO_LIMIT) -> str:
        if totals.changes:
            count, mark = sum(totals.changes.values()), _group_mark(totals)
            endings = [text for text in _change_endings(totals) if len(name) + len(text) + 3 <= width]
            return _fitted(mark, name, [*endings, f"({count})"], width)
        statuses = totals.statuses or totals.activations
        if number := totals.number_text(self.metric):
            both = f"{joined_statuses(without_group_sizes(statuses))} {number}".strip()
            if self.tells_statuses and len(name) + len(both) < width:
                return _fitted("", name, [both], width)
            return _fitted("", name, [number], width)
        if not statuses or not self.tells_statuses:
            return name
        return _fitted("", name, _status_endings(statuses, width - len(name) - 1), width)

    def layer_status_first(self, node: NodeDesc) -> str:
        """Return ``W4 q_proj``, for a viewer that cuts the end off."""
        mark = MARKS.get(node.notes.get(notes.CHANGE, ""), "")
        status = node.notes.get(notes.STATUS, "").partition(" ")[0] if self.tells_statuses else ""
        number = self.number_text(node)
        if not (mark or status or number):
            return node.node_type
        name = self._changed_name(node) if mark else self.short_name(node) or node.node_type
        return _spaced(mark, status, name, number)

    def group_status_first(self, name: str, totals: Totals, width: int) -> str:
        """Return ``W4+float [2] layers``, for a viewer that cuts off all after ``width`` characters."""
        mark, status = _group_mark(totals) if totals.changes else "", ""
        statuses = totals.statuses or totals.activations
        if statuses and self.tells_statuses:
            endings = _status_endings(statuses, 0)
            status = next(text for text in endings if len(text) <= width - _SHORTEST_INDEX or text == endings[-1])
        lead = _spaced(mark, status)
        if lead:
            name = _index_first(name, width - len(lead) - 1)
        return _spaced(lead, name, totals.number_text(self.metric))
