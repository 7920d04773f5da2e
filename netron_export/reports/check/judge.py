"""Holds one model against the rules."""

from __future__ import annotations

import json
from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from netron_export import ops
from netron_export.display import interface
from netron_export.display.text import size_text
from netron_export.display.totals import Totals
from netron_export.errors import ExportError, NoMatchError, package_folder
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, GraphDesc, NodeDesc, PortDesc, walk
from netron_export.graph.dtypes import type_text
from netron_export.ops.inserted import is_inserted
from netron_export.ops.spelling import spell
from netron_export.quantization.scheme import FLOAT, has_weights
from netron_export.reports.check.rules import Rules
from netron_export.reports.summary.layers import bytes_of
from netron_export.selection.patterns import Finder
from netron_export.selection.syntax import has_status

_A_SLIP_APART = 0.8


class Failure(NamedTuple):
    rule: str
    name: str
    found: str
    wanted: str


def _status_text(node: NodeDesc) -> str:
    return node.status.text if node.status else FLOAT


def _computes(node: NodeDesc) -> bool:
    op = ops.op_of(node)
    return node.node_type not in ops.NOT_OPERATIONS and not (op.is_quantizer or op.only_moves or is_inserted(node))


def _spellings(node: NodeDesc) -> set[str]:
    """``aten.linear.default`` is also ``aten.linear`` and ``linear``, and ``onnx::Slice`` is ``Slice``."""
    own = node.notes.get(notes.SOURCE_TYPE, node.node_type)
    parts = own.replace("::", ".").split(".")
    return {name.lower() for name in (node.node_type, own, ".".join(parts[:2]), *parts[1:2])}


def _is_known_type(name: str) -> bool:
    folder = package_folder("netron", "checking a type's name")
    lists = [json.loads((folder / f"{family}-metadata.json").read_bytes()) for family in ("openvino", "onnx")]
    known = {entry["name"] for entries in lists for entry in entries}.union(*ops.DOMAINS.values())
    return name.lower() in map(str.lower, known)


def _is_dynamic(port: PortDesc) -> bool:
    return not all(isinstance(dim, int) and dim >= 0 for dim in port.shape)


class Judge:
    """``graph`` is the model as it was read, which still has the operations that ``folded`` made rows of."""

    def __init__(self, graph: GraphDesc, folded: GraphDesc, rules: Rules) -> None:
        self._graph, self._folded, self._rules, self._finder = graph, folded, rules, Finder(folded)
        self.unmatched: dict[str, NoMatchError] = {}
        self.failures = [
            *self._float_layers(),
            *[failure for pattern, status in rules.expect for failure in self._unexpected(pattern, status)],
            *self._excess_weight(),
            *[failure for name in rules.forbid for failure in self._forbidden(name)],
            *self._dynamic_tensors(),
        ]

    def _matching(self, pattern: str) -> list[NodeDesc]:
        try:
            return [self._finder.nodes[at] for at in sorted(self._finder.find(pattern))]
        except NoMatchError as error:
            self.unmatched[pattern] = error
            return []

    def _float_layers(self) -> Iterator[Failure]:
        allowed = {id(node) for pattern in self._rules.allow for node in self._matching(pattern)}
        for node in self._finder.nodes if self._rules.no_float else ():
            if node.status and (node.status.is_float or node.status.is_unknown) and id(node) not in allowed:
                yield Failure("no_float", node.name, node.status.text, "quantized")

    def _unexpected(self, pattern: str, wanted: str) -> Iterator[Failure]:
        """A status of weights is asked of the layers that have some; ``A8``, of the operations that have none."""
        nodes = self._matching(pattern)
        layers = [] if wanted[0] in "aA" else list(filter(has_weights, nodes))
        if not layers and (wanted[0] in "aA" or wanted.lower() == FLOAT):
            layers = [node for node in nodes if _computes(node) and not has_weights(node)]
        if nodes and not layers:
            self.unmatched[pattern] = NoMatchError(
                f"{pattern!r} matches nothing that could be {wanted}. Name a layer with weights, or its module."
            )
        for node in layers:
            if not (has_status(node, wanted) if node.status else wanted.lower() == FLOAT):
                yield Failure("expect", node.name, _status_text(node), wanted)

    def _excess_weight(self) -> Iterator[Failure]:
        if (limit := self._rules.max_weights) is not None:
            size = bytes_of(port for port, _ in Totals(self._folded.nodes).weights.values())
            if size > limit:
                yield Failure(
                    "max_weights", "weights", f"{size_text(size)} ({size:,} bytes)", f"at most {limit:,} bytes"
                )

    def _forbidden(self, name: str) -> list[Failure]:
        wanted, nodes = {one.lower() for one in (name, spell(name), spell(name.capitalize()))}, list(walk(self._graph))
        found = [Failure("forbid", n.name, n.node_type, f"no {name}") for n in nodes if wanted & _spellings(n)]
        types = {node.node_type.lower(): node.node_type for node in nodes}
        near = [] if found else get_close_matches(name.lower(), types, 1, _A_SLIP_APART)
        if near and not _is_known_type(name):
            raise ExportError(f"{name!r} is no type that we know, but the model has {types[near[0]]}. Is that meant?")
        return found

    def _dynamic_tensors(self) -> list[Failure]:
        """Inside the model, only a layer that makes a dynamic size out of static ones is named."""
        if not self._rules.static_shapes:
            return []
        graph = self._folded
        inner = [
            interface.Tensor(node.name, port)
            for node in graph.nodes
            if node.inputs and not any(map(_is_dynamic, node.inputs))
            for port in node.outputs
            if port.shape != UNRANKED
        ]
        ends = [*interface.inputs(graph), *interface.states(graph), *interface.outputs(graph)]
        tensors = [*ends, *(() if any(_is_dynamic(port) for _, port in interface.inputs(graph)) else inner)]
        return [
            Failure("static_shapes", name, type_text(port), "a static shape")
            for name, port in tensors
            if _is_dynamic(port)
        ]


def refuse_slips(rules: Rules, judges: list[Judge]) -> None:
    """A pattern must mean something in at least one of the models."""
    for pattern in rules.patterns:
        if all(pattern in judge.unmatched for judge in judges):
            raise judges[0].unmatched[pattern]
