"""The settings of an operation, whether it has them as attributes, as operands, or by default."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, NodeDesc, PortDesc
from netron_export.graph.dtypes import INDEX_TYPES, value_text
from netron_export.graph.numbers import whole_number
from netron_export.graph.settings import HALVES, NOT_SHOWN, rounded
from netron_export.ops import defaults
from netron_export.support.text import clipped, visible

_DECIMAL = re.compile(r"-?[0-9]+(?:\.[0-9]*(?:e[-+]?[0-9]+)?|e[-+]?[0-9]+)")
_INTEGERS = re.compile(r"-?[0-9]{1,19}(?:,-?[0-9]{1,19})*")
_AXES = frozenset("axis axes dim dims dim0 dim1 start_dim end_dim batch_axis seq_axis time_axis".split())
_UNORDERED_AXES = re.compile(r"Reduce|Squeeze|Unsqueeze|MVN")
# Their axes count those of the output.
_ADD_AXES = frozenset({"Unsqueeze", "OneHot", "stack", "ConcatFromSequence"})
# What an operand was called while it was an attribute.
_AS_ATTRIBUTE = {
    ("Split", "split_lengths"): "split",
    ("Slice", "start"): "starts",
    ("Slice", "stop"): "ends",
}
_RENAMED_MODES = {"bilinear": "linear", "bicubic": "cubic"}


@lru_cache(maxsize=8192)
def _plain(value: str) -> str:
    """A file and a model in memory spell one value differently: ``1, 1`` and ``1,1``; ``0.1`` and ``0.100000001``."""
    return _DECIMAL.sub(lambda number: f"{float(number[0]):.7g}", clipped(visible(value)).replace(", ", ","))


def plain_attributes(node: NodeDesc) -> dict[str, str]:
    """Return the attributes in one spelling, without those that only repeat a fixed default."""
    if not node.attrs:
        return {}
    usual = defaults.FIXED.get(defaults.own_name(node), {})
    attributes = {}
    for key, value in node.attrs.items():
        if (text := _plain(value)) != usual.get(key):
            attributes[key] = text
    return attributes


def _rank(node: NodeDesc) -> int:
    """Return 0 if it is not known."""
    ports = node.outputs if node.node_type in _ADD_AXES else node.inputs
    return len(ports[0].shape) if ports and ports[0].shape != UNRANKED else 0


def _from_the_front(node: NodeDesc, text: str) -> list[int]:
    rank = _rank(node)
    axes = [axis + rank if axis < 0 else axis for axis in map(int, text.split(","))]
    return sorted(axes) if _UNORDERED_AXES.match(node.node_type) else axes


def _same_numbers(was: str, now: str, precision: str) -> bool:
    try:
        before, after = ([rounded(float(number), precision) for number in text.split(",")] for text in (was, now))
    except ValueError:
        return False
    return before == after


def _setting_port(node: NodeDesc, key: str) -> PortDesc | None:
    names = ops.op_of(node).settings
    # Of an Interpolate's two operands that may be its scales, the other one holds integers.
    ports = [port for port in node.inputs if names.get(port.port_id) == key]
    return min(ports, key=lambda port: port.precision in INDEX_TYPES, default=None)


def _key_of_operand(node: NodeDesc, port: PortDesc) -> str:
    op = ops.op_of(node)
    name = op.settings.get(port.port_id, "")
    if name not in node.notes:
        name = op.steering.get(port.port_id, name)
    return _AS_ATTRIBUTE.get((node.node_type, name), name)


def _operand_text(node: NodeDesc, port: PortDesc) -> str | None:
    return value_text(port) or node.notes.get(ops.op_of(node).settings.get(port.port_id, ""))


def _normalized_axes(node: NodeDesc) -> list[int] | None:
    """Return the axes that a softmax works on together, but for those of size 1."""
    text = node.attrs.get("axis") or defaults.default(node, "axis") or ""
    if not _INTEGERS.fullmatch(text):
        return None
    first, rank = _from_the_front(node, text)[0], _rank(node)
    if not rank:
        return [first] if first == -1 else None
    last = first if _is_along_one_axis(node) else rank - 1
    return [axis for axis, size in enumerate(node.inputs[0].shape) if first <= axis <= last and size != 1]


def _is_along_one_axis(node: NodeDesc) -> bool:
    return whole_number(node.notes[notes.OPSET]) >= defaults.ALONG_ONE_AXIS


class Settings:
    """Compares those of two operations of one type. A setting that one side does not tell is not compared."""

    def __init__(self, old: NodeDesc, new: NodeDesc) -> None:
        self.old, self.new = old, new

    def are_same(self, key: str, was: str, now: str) -> bool:
        was, now = was.strip("[]"), now.strip("[]")
        if was == now:
            return True
        if key in _AXES and _INTEGERS.fullmatch(was) and _INTEGERS.fullmatch(now):
            return _from_the_front(self.old, was) == _from_the_front(self.new, now)
        if self.new.node_type == "GridSample" and key == "mode":
            return _RENAMED_MODES.get(was, was) == _RENAMED_MODES.get(now, now)
        ports = [port for node in (self.old, self.new) if (port := _setting_port(node, key))]
        half = next((port.precision for port in ports if port.precision in HALVES), None)
        if NOT_SHOWN in (was, now):
            return half is not None  # rounding makes a number look round, or no longer so
        if not ports or (not half and _INTEGERS.fullmatch(was) and _INTEGERS.fullmatch(now)):
            return False
        return _plain(was) == _plain(now) or _same_numbers(was, now, half or "f32")

    def _elsewhere(self, node: NodeDesc, key: str, other: str) -> str | None:
        """Return the value of an attribute that a node lacks: from an operand, or by default."""
        for port in node.inputs:
            if _key_of_operand(node, port) == key:
                return _operand_text(node, port)
        return defaults.default(node, key, other.count(",") + 1)

    def attribute_change(self, key: str, was: str | None, now: str | None) -> tuple[str | None, str | None] | None:
        """Return the two values if they differ. ``None`` stands for an attribute that is left out."""
        if key == "axis" and self._cross_softmax_change():
            return None
        if was is None:
            was = self._elsewhere(self.old, key, now or "")
        if now is None:
            now = self._elsewhere(self.new, key, was or "")
        if was == now or (was is not None and now is not None and self.are_same(key, was, now)):
            return None
        return was, now

    def is_said_otherwise(self, was: PortDesc | None, now: PortDesc | None) -> bool:
        """Whether an operand that only one side has is the other side's attribute or default."""
        node, port, other = (self.old, was, self.new) if was else (self.new, now, self.old)
        if port is None or not (key := _key_of_operand(node, port)):
            return False
        if port.constant and 0 in port.shape:  # an empty tensor stands for none
            return True
        text = _operand_text(node, port)
        if text is None:
            return False
        stated = other.attrs.get(key) or defaults.default(other, key, text.count(",") + 1)
        if stated is None:
            return False
        if was:
            return self.are_same(key, text, _plain(stated))
        return self.are_same(key, _plain(stated), text)

    def _have_opsets(self) -> bool:
        return notes.OPSET in self.old.notes and notes.OPSET in self.new.notes

    def _cross_softmax_change(self) -> bool:
        if not self._have_opsets() or defaults.own_name(self.new) not in defaults.SOFTMAXES:
            return False
        return _is_along_one_axis(self.old) != _is_along_one_axis(self.new)

    def noted_changes(self) -> Iterator[tuple[str, str, str]]:
        """Yield what differs among the constant operands, and by the opset."""
        old, new = self.old.notes, self.new.notes
        for key in dict.fromkeys((*ops.op_of(self.new).settings.values(), notes.FILL)):
            if key in old and key in new and not self.are_same(key, old[key], new[key]):
                yield key, old[key], new[key]
        if self._have_opsets() and self._opset_matters():
            yield notes.OPSET, old[notes.OPSET], new[notes.OPSET]

    def told_by_one_side(self) -> int:
        """Count the settings whose numbers the other side lacks, as an IR without its .bin does."""
        keys = set(ops.op_of(self.new).settings.values())
        return len(keys & (self.old.notes.keys() ^ self.new.notes.keys()))

    def _opset_matters(self) -> bool:
        if self._cross_softmax_change():
            axes = _normalized_axes(self.old)
            return axes is None or axes != _normalized_axes(self.new)
        for key in defaults.changed_defaults(self.new):
            is_left_out = key not in self.old.attrs and key not in self.new.attrs
            if is_left_out and self.attribute_change(key, None, None):
                return True
        return False
