"""What a model holds, and what in it was quantized."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from netron_export import ops
from netron_export.display.repeats import collapse
from netron_export.display.tables import Table
from netron_export.display.text import counted, size_text, times
from netron_export.display.totals import Totals
from netron_export.errors import require
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, GraphDesc, NodeDesc, PortDesc, walk
from netron_export.graph.dtypes import stored_bytes, type_text
from netron_export.graph.topology import Topology
from netron_export.reports.summary.ignored import ignorable_names

_LISTED = 25


def _ends(graph: GraphDesc) -> tuple[list[tuple[str, PortDesc]], list[tuple[str, PortDesc]]]:
    """Return the inputs and the outputs. A Result's own name is often a counter, so its tensor's comes first."""
    if graph.nodes and all(node.node_type == ops.FUNCTION for node in graph.nodes):
        inner = [(node.name, _ends(body)) for node in graph.nodes for body in node.bodies.values()]
        inputs, outputs = (
            [(f"{owner}: {name}", port) for owner, ends in inner for name, port in ends[side]] for side in (0, 1)
        )
        return inputs, outputs
    topology = Topology(graph)
    inputs = [(node.name, node.outputs[0]) for node in graph.nodes if node.node_type == ops.INPUT and node.outputs]
    outputs = [
        (next((topology.tensor(edge).name for edge in edges), "") or node.name, node.inputs[0])
        for node, edges in zip(graph.nodes, topology.incoming, strict=True)
        if node.node_type == ops.OUTPUT and node.inputs
    ]
    return inputs, outputs


def _bits(node: NodeDesc) -> tuple[int | None, int | None]:
    status = node.status
    return (status.weights.bits or None, status.activation_bits or None) if status else (None, None)


def _by_amount(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _name_rows(named: Iterable[tuple[str, str]]) -> list[list[str]]:
    """Return rows of a name and a fact. Among many, those that differ only in numbers are one row."""
    pairs = list(named)
    if len(pairs) <= _LISTED:
        return [list(pair) for pair in pairs]
    by_fact: dict[str, list[str]] = {}
    for name, fact in pairs:
        by_fact.setdefault(fact, []).append(name)
    rows = [[name, times(fact, count)] for fact, names in by_fact.items() for name, count in collapse(names)]
    return (
        rows if len(rows) <= _LISTED else [*rows[:_LISTED], [f"and {len(rows) - _LISTED} more; the JSON has all", ""]]
    )


class Summary:
    """The facts about one model. ``str`` gives text, and a notebook shows tables.

    >>> summary = summarize("model_int8.xml")
    >>> summary.layers[0]["weight_bits"], summary.to_dict()["float_layers"]
    (8, [])
    """

    def __init__(self, graph: GraphDesc) -> None:
        self._graph = graph
        nodes = list(walk(graph))
        self._layers = [node for node in nodes if node.status]
        self._inputs, self._outputs = _ends(graph)
        self._totals = Totals(graph.nodes)
        self._types = Counter(node.node_type for node in nodes if node.node_type not in ops.NOT_OPERATIONS)
        self._precisions = Counter(
            node.notes[notes.PRECISION]
            for node in nodes
            if notes.PRECISION in node.notes and node.node_type in self._types
        )

    @property
    def layers(self) -> list[dict[str, Any]]:
        """Each layer with weights: ``name``, ``type``, ``weight_bits`` and ``activation_bits``, ``None`` for float."""
        keys = "name", "type", "weight_bits", "activation_bits"
        return [dict(zip(keys, (node.name, node.node_type, *_bits(node)), strict=True)) for node in self._layers]

    def to_dict(self) -> dict[str, Any]:
        """Return what ``to_json`` prints."""
        weight_bytes: Counter[str] = Counter()
        for port, _ in self._totals.weights.values():
            weight_bytes[port.precision] += stored_bytes(port.precision, port.shape)
        inputs, outputs = (
            [
                {"name": name, "type": p.precision, "shape": None if p.shape == UNRANKED else list(p.shape)}
                for name, p in ends
            ]
            for ends in (self._inputs, self._outputs)
        )
        return {
            "name": self._graph.name,
            "inputs": inputs,
            "outputs": outputs,
            "operations": _by_amount(self._types),
            "parameters": self._totals.parameters,
            "weight_bytes": _by_amount(weight_bytes),
            "scale_bytes": sum(port.constant.overhead for port, _ in self._totals.weights.values() if port.constant),
            "statuses": _by_amount(Counter(self._totals.statuses)),
            "layers": self.layers,
            "float_layers": [node.name for node in self._layers if node.status and node.status.is_float],
            "assumed": sorted({node.notes[notes.ASSUMED] for node in self._layers if notes.ASSUMED in node.notes}),
            "runtime_precisions": _by_amount(self._precisions),
            "time_us": self._totals.time or None,
        }

    def _tables(self) -> list[Table]:
        facts = self.to_dict()
        sizes = [[name, size_text(size)] for name, size in facts["weight_bytes"].items()]
        if facts["scale_bytes"]:
            sizes.append(["scales and zero points", size_text(facts["scale_bytes"])])
        overview = [
            ["operations", f"{self._totals.operations:,}"],
            ["parameters", f"{facts['parameters']:,}"],
            *[["assumed", assumption] for assumption in facts["assumed"]],
            *([["time", f"{facts['time_us']:,} us"]] if facts["time_us"] else []),
        ]
        left = [(node.name, node.node_type) for node in self._layers if node.status and node.status.is_float]
        tables = [
            Table(("Model", ""), overview),
            Table(("Inputs", "Type"), _name_rows((name, type_text(port)) for name, port in self._inputs)),
            Table(("Outputs", "Type"), _name_rows((name, type_text(port)) for name, port in self._outputs)),
            Table(
                ("Layers by status", "Count"),
                [[name, counted(count, "layer")] for name, count in facts["statuses"].items()],
            ),
            Table(("Left in float", "Type"), _name_rows(left)),
            Table(
                ("Weights by type", "Size"),
                sizes,
            ),
            Table(
                ("Kernels by precision", "Count"),
                [[name, f"{count:,}"] for name, count in facts["runtime_precisions"].items()],
            ),
            Table(
                ("Operations by type", "Count"), [[name, f"{count:,}"] for name, count in facts["operations"].items()]
            ),
        ]
        return [table for table in tables if table.rows]

    def to_json(self) -> str:
        """Return the facts as JSON."""
        return json.dumps(self.to_dict(), indent=2)

    def to_markdown(self) -> str:
        """Return the facts as Markdown tables."""
        return "\n\n".join(table.markdown() for table in self._tables())

    def ignored_scope(self, pattern: str) -> Any:
        """Return an ``nncf.IgnoredScope`` that leaves a group, or the layers that match, in float.

        >>> summarize("model_int8.xml").ignored_scope("blocks.1").names[0]
        'blocks.1.mlp.fc1'
        """
        return require("nncf", "making an IgnoredScope").IgnoredScope(names=ignorable_names(self._graph, pattern))

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self._tables())

    def _repr_html_(self) -> str:
        tables = "".join(f"<div>{table.html()}</div>" for table in self._tables())
        return f'<div style="display:flex;flex-wrap:wrap;gap:1em;align-items:flex-start">{tables}</div>'
