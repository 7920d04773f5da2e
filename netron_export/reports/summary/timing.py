"""Where the time of a profiled model goes."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, NamedTuple

from netron_export.display.document import (
    Bar,
    Bars,
    Block,
    Cell,
    Document,
    InPrint,
    Names,
    OnPage,
    Part,
    Table,
    Text,
    listing,
    opening,
)
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, has_weights
from netron_export.graph.run import Run, run_of
from netron_export.ops import inserted
from netron_export.reports.summary.slowness import Reason, conversion_time, layers_served, reasons_of, time_of
from netron_export.selection.patterns import Finder
from netron_export.support.text import first_few, percent

_LISTED, _BARS, _NAMED = 10, 6, 3
_RULE = (
    "The rule: the kernels are held against a list of known causes of slowness, each with a least share of the time."
)


class Timing(NamedTuple):
    slowest: list[NodeDesc]
    by_type: Counter[str]
    by_module: Counter[str]
    by_precision: Counter[str]
    conversions: int
    reasons: list[Reason]
    run: Run | None
    finder: Finder

    @property
    def total(self) -> int:
        return self.by_type.total()

    @property
    def is_measured(self) -> bool:
        """A runtime without counters gives the wall time alone."""
        return bool(self.total or self.run)

    def run_dict(self) -> dict[str, Any] | None:
        return self.run._asdict() if self.run else None

    def facts(self) -> dict[str, str]:
        """Say how long it took, and where and how it ran."""
        facts = {"time": f"{self.total:,} us in kernels"} if self.total else {}
        if run := self.run:
            facts["wall time"] = f"{run.wall_us:,} us ({run.wall_low_us:,} to {run.wall_high_us:,})"
            facts |= {"runtime": run.runtime, "device": run.device, "float precision": run.precision}
            facts |= {"inputs": run.inputs, "remark": run.remark}
        shares = [f"{name} {percent(time, self.total)}" for name, time in self.by_precision.most_common(_NAMED)]
        facts["time by precision"] = ", ".join(shares)
        facts["conversions"] = f"{percent(self.conversions, self.total)} of the time" if self.total else ""
        return {key: text for key, text in facts.items() if text}

    def to_dict(self) -> dict[str, Any]:
        slowest = [
            {
                "name": node.name,
                "type": node.node_type,
                "module": self.finder.module_of(node),
                "precision": node.notes.get(notes.PRECISION),
                "time_us": time_of(node),
            }
            for node in self.slowest
        ]
        return {
            "slowest": slowest,
            "time_by_type": dict(self.by_type.most_common()),
            "time_by_module": dict(self.by_module.most_common()),
            "time_by_precision": dict(self.by_precision.most_common()),
            "conversion_us": self.conversions if self.total else None,
            "slow_reasons": [reason.to_dict() for reason in self.reasons],
            "profile": self.run_dict(),
        }

    def _cells(self, time: int) -> list[str]:
        return [f"{time:,} us", percent(time, self.total)]

    def _shares(self, title: str, times: Counter[str]) -> Part:
        rows = [[name, *self._cells(time)] for name, time in times.most_common(_LISTED)]
        drawn, rest = times.most_common(_BARS), times.most_common()[_BARS:]
        if rest:
            drawn.append((f"{len(rest):,} more", sum(time for _, time in rest)))
        bars = Bars(
            *[
                [Bar(name, ", ".join(self._cells(time)), time / self.total) for name, time in some]
                for some in (drawn, rest)
            ]
        )
        return Part(title, [Table(rows, ("", "Time", "Share"), is_obvious=True, plot=bars)])

    def reasons_part(self, title: str, is_drawn: bool = True) -> Part:
        """Return what costs time. Print names the layers, and the page links to their kernels if it draws those."""
        kernels = {node.name: node for node in self.finder.nodes}
        blocks: list[Block] = []
        for reason in self.reasons:
            links = [Cell(self.finder.short_label_of(kernels[name]), layer=name) for name in reason.kernels]
            printed = InPrint([Text(f"{reason.evidence}: {', '.join(first_few(reason.layers, _NAMED))}")])
            names = Names("In", links if is_drawn else list(map(Cell, reason.layers)))
            blocks += [printed, OnPage([Text(f"{reason.evidence}."), names]), Text(f"  What to do: {reason.advice}")]
        return Part(title, blocks)

    def parts(self) -> list[Part]:
        kernels = []
        for node in self.slowest:
            status, precision = node.notes.get(notes.STATUS, ""), node.notes.get(notes.PRECISION, "")
            label = self.finder.short_label_of(node)
            kernels.append([*self._cells(time_of(node)), node.node_type, status, precision, label])
        return [
            self.reasons_part("What costs time"),
            Part(
                "Slowest kernels", [InPrint([Table(kernels, ("time", "share", "type", "status", "runs in", "name"))])]
            ),
            self._shares("Time by type", self.by_type),
            self._shares("Time by module", self.by_module),
        ]

    @property
    def action(self) -> str:
        if self.reasons:
            return self.reasons[0].advice
        if not self.total:
            return "To compare it with another model, run diff with --profile."
        return f"To make it faster, begin with {self.by_type.most_common(1)[0][0]}, which takes the most time."

    def verdict(self, is_cut: bool) -> Document:
        """Return what the page of a profile opens with."""
        facts = self.facts()
        headline = f"Time: {facts.pop('time' if self.total else 'wall time')}"
        if is_cut and not self.total:
            headline += ", of the whole model"
        elif is_cut:
            headline += ", in this part of the model"
            facts = {("wall time of the whole" if name == "wall time" else name): text for name, text in facts.items()}
        if self.reasons and not is_cut:
            headline += f", of which {percent(self.reasons[0].time_us, self.total)} could be mended"
        elif self.total and not is_cut:
            headline += ", and no known cause slows it"
        return Document(
            [opening([Text(self.action)], _RULE), listing("", list(facts.items())), *self.parts()], headline
        )


def _modules_from_twin(graph: GraphDesc, twin: GraphDesc) -> dict[int, str]:
    """Return the modules of the layers that a quantizer replaced, by the ``id`` of each kernel that serves one.

    ONNX Runtime's quantizer drops the metadata that names a layer's module. The twin still has it.
    """
    finder, modules = Finder(twin), {}
    for kernel in finder.nodes:
        if has_weights(kernel) and notes.FUSED in kernel.notes:
            modules[kernel.notes[notes.FUSED]] = finder.module_of(kernel)
    lent = {}
    for kernel_id, layers in layers_served(graph).items():
        found = {None if layer in modules else modules.get(inserted.float_name(layer)) for layer in layers}
        if len(found) == 1 and (module := found.pop()):
            lent[kernel_id] = module
    return lent


def timing_of(graph: GraphDesc, twin: GraphDesc | None = None) -> Timing:
    """``twin`` has the kernels that these are compared with."""
    finder = Finder(graph)
    lent = _modules_from_twin(graph, twin) if twin else {}
    timed = []
    by_type: Counter[str] = Counter()
    by_module: Counter[str] = Counter()
    by_precision: Counter[str] = Counter()
    for node in finder.nodes:
        if notes.TIME not in node.notes or time_of(node) <= 0:
            continue
        timed.append(node)
        by_type[node.node_type] += time_of(node)
        by_precision[node.notes.get(notes.PRECISION, "unknown")] += time_of(node)
        # The same module of all blocks is one entry: it is the kind of layer that one can change.
        module = re.sub(r"\.[0-9]+(?=\.|$)", ".*", lent.get(id(node)) or finder.module_of(node))
        by_module[module or "(no module)"] += time_of(node)
    timed.sort(key=time_of, reverse=True)
    run, conversions = run_of(graph), sum(map(conversion_time, timed))
    reasons = reasons_of(graph) if timed else []
    return Timing(timed[:_LISTED], by_type, by_module, by_precision, conversions, reasons, run, finder)
