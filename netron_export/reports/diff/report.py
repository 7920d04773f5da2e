"""How two topologies differ, as text, Markdown and JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

from netron_export import ops
from netron_export.display.colours import CHANGES
from netron_export.display.document import (
    Block,
    Cell,
    Document,
    Finding,
    InPrint,
    OnPage,
    Part,
    Table,
    Text,
    opening,
)
from netron_export.display.render import as_markdown
from netron_export.display.totals import Totals
from netron_export.graph.desc import GraphDesc
from netron_export.quantization.faults import Fault
from netron_export.reports.base import Report, short_repr
from netron_export.reports.diff.findings import (
    fault_findings,
    findings,
    layer_entries,
    not_compared,
    option_entries,
)
from netron_export.reports.diff.kernels import compare, is_compiled
from netron_export.reports.diff.kinds import compare_kinds
from netron_export.reports.diff.lowered import compare_statuses, is_across_lowering
from netron_export.reports.diff.picture import marked_graph
from netron_export.reports.diff.times import Times, times_of
from netron_export.reports.gate import Coverage, Gap
from netron_export.selection.delegation import has_closed_delegate
from netron_export.selection.layers import bytes_of
from netron_export.support.text import clipped, counted, first_few, size_text

# GitHub takes 65,536 characters in a comment. The rest is for what a workflow puts around it.
COMMENT_BYTES = 60_000
NO_DIFFERENCE = "No difference in the graph"
KINDS = "added", "removed", "changed"
_FINDINGS_AFTER_TIMES, _NAMES_AFTER_TIMES = 5, 2
_IF_CHANGED = "Check that each change below is meant. If so, export the new model as the expected one."
_RULE = (
    "The rule: operations, their settings, wiring and quantization count. Learned values and counters in names do not."
)


class _Printer(Protocol):
    """What IPython hands to ``_repr_pretty_``."""

    def text(self, text: str, /) -> None: ...


class Diff(Report):
    """The differences between two models. It is false when there are none, and ``str`` gives the report.

    >>> changes = diff("model.xml", "model_int8.xml")
    >>> bool(changes), changes.added, changes.changed[0]["changes"]
    (True, [], [{'what': 'quantization', 'before': 'float', 'after': 'W8A8'}])
    """

    _kinds: tuple[str, ...] = ()  # the two frameworks, where they differ

    def __init__(
        self,
        before: GraphDesc,
        after: GraphDesc,
        only_quantization: bool = False,
        in_turns: bool = False,
        faults: tuple[Sequence[Fault], Sequence[Fault]] = ((), ()),
        gaps: Sequence[Gap] = (),
        kinds: tuple[str, ...] = (),
    ) -> None:
        self._faults, self._gaps, self._only_quantization = faults, gaps, only_quantization
        self._kinds = kinds
        if kinds:
            self._comparison = compare_kinds(before, after, kinds)
        elif only_quantization and is_across_lowering(before, after):
            self._comparison = compare_statuses(before, after)
        else:
            self._comparison = compare(before, after)
        if only_quantization:
            self._comparison.keep_only_quantization()
        self._layers = list(layer_entries(self._comparison))
        self._graphs_compared, self._in_turns = (before, after), in_turns

    @cached_property
    def _times(self) -> Times | None:
        if not all(map(is_compiled, self._graphs_compared)):
            return None
        return times_of(*self._graphs_compared, self._in_turns)

    def __bool__(self) -> bool:
        return bool(self._layers or self._comparison.options or any(self._faults))

    def _listed(self, kind: str) -> list[dict[str, Any]]:
        listed = []
        for entry in (*self._layers, *option_entries(self._comparison)):
            if entry.kind != kind:
                continue
            facts: dict[str, object] = {"name": entry.node.name, "type": entry.node.node_type, "module": entry.module}
            if entry.changes:
                facts["changes"] = [change._asdict() for change in entry.changes]
            if entry.fate:
                facts["fate"] = entry.fate
            listed.append(facts)
        if kind == "changed":
            before, after = map(dict, self._faults)
            for name in before | after:
                change = {"what": "numbers", "before": before.get(name, "usable"), "after": after.get(name, "usable")}
                listed.append({"name": name, "type": ops.CONST, "module": "", "changes": [change]})
        return listed

    @property
    def added(self) -> list[dict[str, Any]]:
        """The layers that only the second model has: ``name``, ``type`` and ``module``."""
        return self._listed("added")

    @property
    def removed(self) -> list[dict[str, Any]]:
        """The layers that only the first model has. A Relu has a ``fate``, where a zero point tells it."""
        return self._listed("removed")

    @property
    def changed(self) -> list[dict[str, Any]]:
        """The layers that differ, each with its ``changes``: ``what``, ``before`` and ``after``."""
        return self._listed("changed")

    def to_dict(self) -> dict[str, Any]:
        """Return what ``to_json`` prints."""
        facts = self._time_facts() | {"added": self.added, "removed": self.removed, "changed": self.changed}
        if self._kinds:
            facts["kinds"] = list(self._kinds)
        if gaps := self._not_compared():
            facts["not_compared"] = gaps
        return facts

    def _time_facts(self) -> dict[str, Any]:
        return self._times.to_dict() if self._times else {}

    def _coverage(self) -> Coverage:
        gaps = not_compared(self._comparison)
        if any(map(has_closed_delegate, self._graphs_compared)):
            gaps.append("what is inside a delegate that does not unfold.")
        mentioned = [Gap("", text, is_asked=False) for text in gaps]
        return Coverage([counted(len(self._comparison.forth), "layer")], [*self._gaps, *mentioned])

    def _not_compared(self) -> list[str]:
        return [gap.text for gap in self._coverage().not_judged]

    def to_graph(self) -> GraphDesc:
        """Return a graph for ``save`` or ``show``, with each change marked, and each module that holds one."""
        return marked_graph(self._comparison)

    def _picture(self) -> Any:
        return self.to_graph()

    def _counts(self) -> dict[str, int]:
        kinds = Counter(entry.kind for entry in self._layers)
        return {kind: kinds[kind] for kind in KINDS if kind in kinds}

    def _headline(self) -> str:
        if not self._kinds:
            return self._verdict()
        compared = "statuses" if self._only_quantization else "statuses and interface"
        return f"{self._verdict()} ({' against '.join(self._kinds)}: {compared} alone)"

    def _verdict(self) -> str:
        if counts := [f"{count:,} {kind}" for kind, count in self._counts().items()]:
            return f"{'Kernels' if self._times else 'Layers'}: {', '.join(counts)}"
        if any(self._faults):
            return "Unusable numbers" if self._kinds else "The same layers, but with unusable numbers"
        if self._comparison.is_of_layers_alone:
            return f"No difference in the status of {counted(len(self._comparison.forth), 'layer')} with weights"
        if self:
            return "The same layers, with other options"
        return "No difference in the kernels" if self._times else NO_DIFFERENCE

    @cached_property
    def _all_findings(self) -> list[Finding]:
        noun = "kernel" if self._times else "layer"
        return [*fault_findings(*self._faults), *findings(self._comparison, self._layers, noun)]

    def _findings(self) -> list[Finding]:
        """Nearly all kernels of two timed models differ, and that list is not to drown the times."""
        listed = self._all_findings
        if not self._times:
            return listed
        first = [one._replace(names=first_few(one.names, _NAMES_AFTER_TIMES)) for one in listed[:_FINDINGS_AFTER_TIMES]]
        if len(listed) > len(first):
            first.append(Finding(counted(len(listed) - len(first), "more finding"), "the JSON has all", []))
        return first

    def _document(self) -> Document:
        counts = [Cell(f"{count:,} {kind}", CHANGES[kind]) for kind, count in self._counts().items()]
        gaps = [Text(f"Not compared: {gap}") for gap in self._not_compared()]
        on_page = OnPage([*gaps, Table([counts] if counts else []), *self._sizes(), *self._all_findings])
        changes = Part(self._headline(), [on_page, InPrint([*self._findings(), *gaps])], is_answer=True)
        if self._times:
            return Document([self._times.opening(), *self._times.parts(), changes], self._times.headline())
        action = _IF_CHANGED if self else "There is nothing to do. To compare the weights' values too, run blame."
        return Document([opening([Text(action)], _RULE), changes], self._headline())

    def _sizes(self) -> list[Block]:
        before, after = (
            bytes_of(port for port, _ in Totals(one.nodes).weights.values()) for one in self._graphs_compared
        )
        if self._times or not (before or after):
            return []
        return [Text(f"Weights: {size_text(before)} before, and {size_text(after)} after.")]

    def to_markdown(self) -> str:
        """Return the report for a pull request, short enough for one comment on GitHub."""
        return as_markdown(self._document(), COMMENT_BYTES)

    def __repr__(self) -> str:
        sentences = [self._headline()]
        if self._times:
            sentences.insert(0, self._times.headline())
        for finding in self._findings()[:3]:
            sentence = finding.title
            if finding.names:
                sentence += f", in {clipped(finding.names[0], 70)}"
            if len(finding.names) > 1:
                sentence += " and others"
            sentences.append(sentence)
        return short_repr(sentences)

    def _repr_pretty_(self, printer: _Printer, cycle: bool) -> None:
        printer.text(str(self))
