"""What a box is headed by, the same in every viewer: ``q_proj W4 g64``, ``layers[3] W4+W8``, ``* fc1 W8→float``."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from netron_export.display.metrics import metric_of
from netron_export.display.text import clipped
from netron_export.display.totals import Totals
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc, Path
from netron_export.graph.scopes import apparent_scope, module_path, stated_scope
from netron_export.quantization.scheme import FLOAT, has_weights

MARKS = {"added": "+", "removed": "-", "changed": "*"}
NO_LIMIT = 10_000

_SHORTEST_NAME = 6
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
    return module_path(node.name) if "." in node.name and "/" not in node.name else apparent_scope(node) or ()


def _status_endings(statuses: Mapping[str, int], room: int) -> list[str]:
    """Whatever is left out, a layer in float or of unknown status is not."""
    plain = without_group_sizes(statuses)
    exceptions = [text for text in plain if text[0].islower()]
    whole = [text for text in statuses if len(statuses) == 1 and len(text) <= room]
    return [*whole, joined_statuses(plain), "+".join(["mix", *sorted(exceptions)]), "+".join(sorted(exceptions))]


class Titles:
    """The titles for one model, given all its nodes. Where nothing is quantized, they are plain types and names."""

    def __init__(self, nodes: Iterable[NodeDesc]) -> None:
        noted = [node for node in nodes if node.notes]
        self.metric = metric_of(noted)
        marked = [node for node in noted if node.status]
        layers = [node for node in marked if has_weights(node)]
        self.tells_statuses = any(node.notes[notes.STATUS] != FLOAT for node in marked)
        statuses = Counter(node.notes[notes.STATUS] for node in layers)
        self.commonest = max(sorted(statuses), key=statuses.__getitem__, default=None)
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
        last = "".join(module_path(node.name.rpartition("/")[2])[-1:])
        says_nothing = re.fullmatch(r"[A-Z][A-Za-z]*(?:_[0-9]+)?", last) or last.lower() == node.node_type.lower()
        return self.short_name(node) or (None if says_nothing else last)

    def _changed_name(self, node: NodeDesc) -> str:
        last = node.name.rpartition("/")[2]
        return self.short_name(node) or "".join(module_path(last)[-1:]) or node.node_type

    def layer(self, node: NodeDesc, width: int = NO_LIMIT) -> str:
        found = node.notes
        if mark := MARKS.get(found.get(notes.CHANGE, "")):
            name, brief = self._changed_name(node), found.get(notes.CHANGE_BRIEF, node.node_type)
            return _fitted(
                mark, name, [] if name.lower().startswith(brief.lower()) else [brief, clipped(brief, 12)], width
            )
        status = found.get(notes.STATUS, "") if self.tells_statuses else ""
        number = self.number_text(node)
        if not status and not number:
            return node.node_type
        name, both = self.short_name(node) or node.node_type, f"{status} {number}".strip()
        return _fitted("", name, [both, f"{status.partition(' ')[0]} {number}".strip(), number], width)

    def number_text(self, node: NodeDesc, space: str = "") -> str:
        number = self.metric.of(node) if self.metric else None
        return "" if self.metric is None or number is None else self.metric.text(number, space)

    def group(self, name: str, totals: Totals, width: int = NO_LIMIT) -> str:
        if totals.changes:
            count = sum(totals.changes.values())
            is_whole = len(totals.changes) == 1 and count >= totals.operations
            mark = MARKS.get(next(iter(totals.changes)), "*") if is_whole else "*"
            commonest = max(totals.briefs, key=totals.briefs.__getitem__) + ("" if len(totals.briefs) == 1 else ",…")
            briefs = [commonest] if len(name) + len(commonest) + 3 <= width else []
            return _fitted(mark, name, [*briefs, f"({count})"], width)
        statuses = totals.statuses or totals.activations
        if number := totals.number_text(self.metric):
            both = f"{joined_statuses(without_group_sizes(statuses))} {number}".strip()
            return _fitted("", name, [both if self.tells_statuses and len(name) + len(both) < width else number], width)
        if not statuses or not self.tells_statuses:
            return name
        return _fitted("", name, _status_endings(statuses, width - len(name) - 1), width)
