"""Holds one model against the rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from netron_export import ops
from netron_export.display import interface
from netron_export.display.totals import Totals
from netron_export.errors import ExportError, NoMatchError
from netron_export.graph.desc import UNRANKED, GraphDesc, NodeDesc, PortDesc, has_weights
from netron_export.graph.dtypes import type_text
from netron_export.graph.numbers import whole_number
from netron_export.graph.scheme import FLOAT
from netron_export.quantization.faults import faults_of
from netron_export.reports.check.forbidden import forbidden_nodes, may_be_folded
from netron_export.reports.check.rules import FLOAT_TYPES, Rules
from netron_export.reports.gate import Coverage, Gap
from netron_export.selection.delegation import delegation_of
from netron_export.selection.float_model import is_original, spellings
from netron_export.selection.layers import bytes_of, with_status
from netron_export.selection.patterns import Finder
from netron_export.selection.syntax import has_status
from netron_export.support.text import counted, size_text

# The size of their output depends on the values of their input, so it is dynamic also where the file has no shape.
_SIZED_BY_VALUES = {"NonZero", "Unique", "Compress", "NonMaxSuppression", "nonzero", "masked_select"}


def _is_dynamic(port: PortDesc) -> bool:
    return not all(isinstance(dim, int) and dim >= 0 for dim in port.shape)


def _is_unranked(port: PortDesc) -> bool:
    return tuple(port.shape) == UNRANKED


def _made_from_static(graph: GraphDesc, owner: NodeDesc | None = None) -> Iterator[tuple[NodeDesc, PortDesc]]:
    """Inside the model, only a layer that makes a dynamic size out of static ones is named."""
    for node in graph.nodes:
        # A body's input comes from its owner, and may grow with each turn of a loop.
        sources = owner.inputs if owner and node.node_type == ops.INPUT else node.inputs
        is_sized_by_values = not _SIZED_BY_VALUES.isdisjoint(spellings(node))
        starts_static = bool(sources) and not any(map(_is_dynamic, sources))
        for port in node.outputs:
            if is_sized_by_values or (starts_static and not _is_unranked(port)):
                yield node, port
        for body in node.bodies.values():
            yield from _made_from_static(body, node)


def _dynamic_layers(graph: GraphDesc) -> list[tuple[NodeDesc, PortDesc]]:
    """Return the layers at which a dynamic size starts, in a model whose inputs are static."""
    if any(_is_dynamic(port) for _, port in interface.inputs(graph)):
        return []
    return [(node, port) for node, port in _made_from_static(graph) if _is_dynamic(port)]


def _dynamic_ends(graph: GraphDesc) -> list[interface.Tensor]:
    tensors = [*interface.inputs(graph), *interface.states(graph), *interface.outputs(graph)]
    return [tensor for tensor in tensors if _is_dynamic(tensor.port)]


class Failure(NamedTuple):
    rule: str
    name: str
    actual: str
    wanted: str
    label: str
    """What the text calls it."""
    module: str = ""


def _failure(rule: str, finder: Finder, node: NodeDesc, actual: str, wanted: str) -> Failure:
    return Failure(rule, node.name, actual, wanted, finder.label_of(node), finder.module_of(node))


class Seen(NamedTuple):
    """How many things of the kind ``unit`` a rule was held against."""

    rule: str
    argument: str
    amount: int
    unit: str = "layer"

    @property
    def text(self) -> str:
        label = f"{self.rule} {self.argument}".strip()
        return f"{label} saw {counted(self.amount, self.unit)}" if self.amount else f"{label} saw no {self.unit} at all"


def _computes(node: NodeDesc) -> bool:
    return node.node_type not in ops.NOT_OPERATIONS and is_original(node) and not ops.op_of(node).only_moves


class Judge:
    """``graph`` is the model as it was read, which still has the operations that ``folded`` made rows of."""

    def __init__(self, graph: GraphDesc, folded: GraphDesc, rules: Rules) -> None:
        self._graph, self._folded, self._rules, self._finder = graph, folded, rules, Finder(folded)
        self.unmatched: dict[str, NoMatchError] = {}
        self.failures: list[Failure] = []
        self.seen: list[Seen] = []
        self.coverage = Coverage()
        self.idle: set[str] = set()  # the rules that had nothing to look at
        self.lacks_delegation = False
        self._excusable: set[int] = set()  # the ids of the nodes that an exception can spare a rule

    def apply_rules(self) -> None:
        if cut := self._graph.view.get("cut"):
            self._mention(f"This export is a cut ({cut}). The rest of the model was not judged.")
        self._numbers()
        if self._rules.no_float:
            self._no_float()
        if self._rules.delegated:
            self._delegated()
        self._count_exceptions()
        for pattern, status in self._rules.expect:
            self._expect(pattern, status)
        if self._rules.max_weights is not None:
            self._max_weights(self._rules.max_weights)
        for flag, is_asked, rule in (
            ("--forbid", self._rules.forbid, self._forbid),
            ("--static-shapes", self._rules.static_shapes, self._static_shapes),
        ):
            if is_asked and ops.is_checkpoint(self._graph):
                self.coverage.not_judged.append(Gap(flag, "a checkpoint has no graph", "Drop the rule"))
            elif is_asked:
                rule()
        self.coverage.judged = [seen.text for seen in self.seen]

    def _mention(self, text: str) -> None:
        self.coverage.not_judged.append(Gap("", text, is_asked=False))

    def _numbers(self) -> None:
        """No rule is worth anything for a model that its own constants ruin."""
        for name, found in faults_of(self._graph):
            self.failures.append(Failure("sound_weights", name, found, "usable numbers", name))
        if self._graph.store and self._graph.store.lacks:
            self._mention("The IR has no .bin that fits it. The numbers of its weights were not judged.")
        if ops.is_checkpoint(self._graph):
            self._mention("Only the checkpoint's header was read. The numbers of its weights were not judged.")

    def _matching(self, pattern: str, names_first: bool = False) -> list[NodeDesc]:
        try:
            return [self._finder.nodes[at] for at in sorted(self._finder.find(pattern, names_first))]
        except NoMatchError as error:
            self.unmatched[pattern] = error
            return []

    @cached_property
    def _allowed(self) -> dict[str, set[int]]:
        """The ids of the nodes that each exception matches."""
        return {pattern: set(map(id, self._matching(pattern, names_first=True))) for pattern in self._rules.allow}

    def _without_allowed(self, nodes: list[NodeDesc]) -> list[NodeDesc]:
        self._excusable.update(map(id, nodes))
        allowed: set[int] = set().union(*self._allowed.values())
        return [node for node in nodes if id(node) not in allowed]

    def _count_exceptions(self) -> None:
        unit = "operation" if self._rules.delegated else "layer"
        for pattern in self._rules.allow:
            self.seen.append(Seen("allow", pattern, len(self._allowed[pattern] & self._excusable), unit))

    def _delegated(self) -> None:
        if (delegation := delegation_of(self._folded)) is None:
            self.lacks_delegation = True
            return
        if not (delegation.delegated or delegation.left):
            self.idle.add("--delegated")
        left = self._without_allowed(delegation.left)
        self.seen.append(Seen("delegated", "", len(delegation.delegated) + len(left), "operation"))
        for node in left:
            self.failures.append(_failure("delegated", self._finder, node, "not delegated", "delegated"))

    def _no_float(self) -> None:
        layers = list(filter(has_weights, self._finder.nodes))
        if not layers:
            self.idle.add("--no-float")
        layers = self._without_allowed(layers)
        self.seen.append(Seen("no_float", "", len(layers)))
        for node in layers:
            if node.status and (node.status.is_float or node.status.is_unknown):
                self.failures.append(_failure("no_float", self._finder, node, node.status.text, "quantized"))

    @cached_property
    def _stored_types(self) -> dict[int, str]:
        types = {}
        for layer in with_status(self._folded):
            types[id(layer.node)] = ", ".join(sorted({port.precision for port in layer.weights}))
        return types

    def _actual_status(self, node: NodeDesc, wanted: str) -> str:
        """Where a float type is asked for, a float layer answers with that of its weights."""
        if node.status is None:
            return FLOAT
        if wanted.lower() in FLOAT_TYPES and node.status.is_float:
            return self._stored_types[id(node)] or FLOAT
        return node.status.text

    def _expect(self, pattern: str, wanted: str) -> None:
        """A status of weights is asked of the layers that have some; ``A8``, of the operations that have none."""
        nodes = self._matching(pattern)
        is_of_activations = wanted[0] in "aA"
        layers = []
        if not is_of_activations:
            layers = list(filter(has_weights, nodes))
        if not layers and (is_of_activations or wanted.lower() == FLOAT):
            layers = [node for node in nodes if _computes(node) and not has_weights(node)]
        if nodes and not layers:
            self.unmatched[f"{pattern}={wanted}"] = NoMatchError(
                f"{pattern!r} matches nothing that could be {wanted}. Name a layer with weights, or its module."
            )
        elif not nodes:
            self.unmatched[f"{pattern}={wanted}"] = self.unmatched[pattern]
        self.seen.append(Seen("expect", f"{pattern}={wanted}", len(layers)))
        for node in layers:
            actual = self._actual_status(node, wanted)
            if actual != wanted.lower() and not has_status(node, wanted):
                self.failures.append(_failure("expect", self._finder, node, actual, wanted))

    def _max_weights(self, limit: int) -> None:
        weights = Totals(self._folded.nodes).weights
        size = bytes_of(port for port, _ in weights.values())
        self.seen.append(Seen("max_weights", str(limit), len(weights), "weight"))
        closed = [node for node in self._finder.nodes if node.node_type == ops.DELEGATE and not node.bodies]
        hidden = sum(whole_number(node.attrs.get("bytes")) for node in closed)
        if closed:
            self._mention(f"In {counted(len(closed), 'delegate')}, the weights were not counted one by one.")
        elif not weights:
            self.idle.add("--max-weights")
        if size + hidden > limit:
            actual = f"{size_text(size + hidden)} ({size + hidden:,} bytes)"
            if hidden:
                actual = f"up to {actual} with all that the delegates hold"
            self.failures.append(Failure("max_weights", "weights", actual, f"at most {limit:,} bytes", "weights"))

    def _forbid(self) -> None:
        finder = Finder(self._graph)
        nodes = finder.nodes
        for name in self._rules.forbid:
            self.seen.append(Seen("forbid", name, len(nodes), "node"))
            for node in forbidden_nodes(nodes, name):
                self.failures.append(_failure("forbid", finder, node, node.node_type, f"no {name}"))
            if self._graph.view.get("fold") and may_be_folded(name):
                reason = "this export is folded, and has lost such operations on its constants"
                fix = "Pass the model itself, or an export with --no-fold --fq-params"
                self.coverage.not_judged.append(Gap(f"--forbid {name}", reason, fix))

    def _static_shapes(self) -> None:
        for name, port in _dynamic_ends(self._folded):
            self.failures.append(Failure("static_shapes", name, type_text(port), "a static shape", name))
        for node, port in _dynamic_layers(self._folded):
            self.failures.append(_failure("static_shapes", self._finder, node, type_text(port), "a static shape"))
        ports = [port for node in self._finder.nodes for port in node.outputs]
        unranked = sum(map(_is_unranked, ports))
        self.seen.append(Seen("static_shapes", "", len(ports) - unranked, "tensor"))
        if unranked:
            self._mention(f"The model gives no shape for {counted(unranked, 'tensor')}.")


def judged(graph: GraphDesc, folded: GraphDesc, rules: Rules) -> Judge:
    judge = Judge(graph, folded, rules)
    judge.apply_rules()
    return judge


def refuse_slips(rules: Rules, by_model: Mapping[str, Judge]) -> None:
    """Each model must tell what the rules ask, and each ``allow`` and ``expect`` must mean something in one of them."""
    for name, judge in by_model.items():
        if judge.lacks_delegation:
            raise ExportError(
                f"{name or 'the model'} does not say what was delegated. Give a .pte file, a lowered or partitioned "
                "program, or an OpenVINO model with affinities."
            )
    judges = list(by_model.values())
    for pattern in rules.arguments:
        if all(pattern in judge.unmatched for judge in judges):
            raise judges[0].unmatched[pattern]


def coverage_of(by_model: Mapping[str, Judge]) -> Coverage:
    """Return that of all models together. A rule must have had something to look at in one of them."""
    whole = Coverage()
    for name, judge in by_model.items():
        whole.judged += judge.coverage.judged
        for gap in judge.coverage.not_judged:
            whole.not_judged.append(gap._replace(name=f"{name} {gap.name}".strip()))
    for rule in sorted(set.intersection(*[judge.idle for judge in by_model.values()])):
        unit = "operation" if rule == "--delegated" else "layer with weights"
        whole.not_judged.append(Gap(rule, f"it saw no {unit}", "Check that this is the right model, or drop the rule"))
    return whole
