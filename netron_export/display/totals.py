"""What a set of nodes holds: operations, parameters, weight types, statuses and time."""

from __future__ import annotations

from collections.abc import Iterable

from netron_export import ops
from netron_export.display.metrics import METRICS, OWN_ERROR, SHARE, USERS, Metric
from netron_export.graph import notes
from netron_export.graph.desc import Constant, GraphDesc, NodeDesc, Path, PortDesc, walk
from netron_export.graph.dtypes import INDEX_TYPES, elements, narrow_width
from netron_export.graph.numbers import whole_number

_NOT_WEIGHTS = INDEX_TYPES | {"boolean", "string"}


def _tally(counts: dict[str, int]) -> str:
    return ", ".join([f"{count} {name}" for name, count in sorted(counts.items(), key=lambda c: (-c[1], c[0]))])


class Totals:
    __slots__ = ("activations", "backends", "briefs", "changes", "numbers", "operations", "statuses", "time", "weights")

    def __init__(self, nodes: Iterable[NodeDesc] = ()) -> None:
        self.operations = self.time = 0
        self.weights: dict[str, tuple[PortDesc, int]] = {}  # with the number of elements
        self.statuses: dict[str, int] = {}  # of the layers with weights
        self.activations: dict[str, int] = {}  # and of those without
        self.changes: dict[str, int] = {}
        self.briefs: dict[str, int] = {}
        self.numbers: dict[Metric, list[float]] = {}
        self.backends: dict[str, int] = {}
        for node in nodes:
            self.add(node)

    def add(self, node: NodeDesc) -> None:
        if node.node_type not in ops.NOT_OPERATIONS:
            self.operations += 1
        ports = node.outputs if node.node_type == ops.CONST else node.inputs
        for port in ports:
            if port.constant is not None:
                self._add_constant(node, port, port.constant)
        if node.notes:
            self._add_notes(node)
        for body in node.bodies.values():
            for inner in body.nodes:
                self.add(inner)

    def _add_constant(self, node: NodeDesc, port: PortDesc, constant: Constant) -> None:
        if port.precision in _NOT_WEIGHTS and not constant.bits:
            return
        # A lone number is an epsilon or an exponent, not a parameter.
        count = elements(port.shape)
        if count > 1 and port.port_id not in ops.op_of(node).ranges:
            self.weights[constant.key] = port, count

    def _add_notes(self, node: NodeDesc) -> None:
        noted = node.notes
        statuses = self.activations if node.status and node.status.weights is None else self.statuses
        for key, counts in (notes.STATUS, statuses), (notes.CHANGE, self.changes), (notes.BACKEND, self.backends):
            if key in noted:
                counts[noted[key]] = counts.get(noted[key], 0) + 1
        if notes.CHANGE in noted:
            brief = noted.get(notes.CHANGE_BRIEF, noted[notes.CHANGE])
            self.briefs[brief] = self.briefs.get(brief, 0) + 1
        for metric in METRICS:
            if metric.key in noted and (number := metric.of(node)) is not None:
                self.numbers.setdefault(metric, []).append(number)
        if notes.TIME in noted:
            self.time += whole_number(noted[notes.TIME])

    def merge(self, other: Totals) -> None:
        self.operations += other.operations
        self.time += other.time
        self.weights.update(other.weights)
        for metric, numbers in other.numbers.items():
            self.numbers.setdefault(metric, []).extend(numbers)
        for mine, theirs in (
            (self.statuses, other.statuses),
            (self.activations, other.activations),
            (self.changes, other.changes),
            (self.briefs, other.briefs),
            (self.backends, other.backends),
        ):
            if theirs:
                for key, count in theirs.items():
                    mine[key] = mine.get(key, 0) + count

    @property
    def parameters(self) -> int:
        return sum([count for _, count in self.weights.values()])

    def number_text(self, metric: Metric | None, space: str = "") -> str:
        """Return the group's worst number, or its sum."""
        if metric is None or not self.numbers.get(metric):
            return ""
        return metric.text(metric.of_group(self.numbers[metric]), space)

    def attributes(self) -> dict[str, str]:
        """Return what a group says about itself, the status first."""
        shown = {}
        if self.statuses:
            shown[notes.STATUS] = _tally(self.statuses)
        if self.activations:
            shown["without_weights"] = _tally(self.activations)
        shown["operations"] = str(self.operations)
        if self.weights:
            shown["parameters"] = str(self.parameters)
            types = {port.precision for port, _ in self.weights.values()}
            shown["weight_types"] = ",".join(sorted(types, key=lambda name: (narrow_width(name) or 99, name)))
        if self.time:
            shown[notes.TIME] = str(self.time)
        for metric in USERS, OWN_ERROR, SHARE:
            if metric in self.numbers:
                shown[metric.key] = self.number_text(metric)
        if self.backends:
            shown[notes.BACKEND] = ",".join(sorted(self.backends))
        if self.changes:
            shown[notes.CHANGE] = _tally(self.changes)
        return shown


def group_totals(nodes: Iterable[NodeDesc]) -> dict[Path, Totals]:
    """Return the totals of every group, inner groups included, and under ``()`` those of the whole graph."""
    totals: dict[Path, Totals] = {(): Totals()}
    for node in nodes:
        path = node.group
        if path not in totals:
            for depth in range(1, len(path) + 1):
                if path[:depth] not in totals:
                    totals[path[:depth]] = Totals()
        totals[path].add(node)
    # A group is entered after its parent, so this goes from the inside out.
    for path in reversed(totals):
        if path:
            totals[path[:-1]].merge(totals[path])
    return totals


def why_no_times(graph: GraphDesc) -> str | None:
    """Return how to get times for a compiled model that has none, and otherwise None."""
    if not any(notes.KERNEL in node.notes for node in graph.nodes):
        return None
    if any(notes.TIME in node.notes for node in walk(graph)):
        return None
    if notes.NEVER_RAN in graph.view:
        return "none: it has counters, but never ran. Run it first, or use profile(model) or --profile"
    return "none recorded. Use profile(model) or --profile, or compile with PERF_COUNT and run it"
