"""What a model holds, and what in it was quantized."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from netron_export import ops
from netron_export.display import interface
from netron_export.display.document import (
    Document,
    Part,
    listing,
)
from netron_export.display.repeats import name_rows
from netron_export.display.totals import Totals, why_no_times
from netron_export.errors import require
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, GraphDesc, NodeDesc, PortDesc, walk
from netron_export.graph.dtypes import stored_bytes, type_text
from netron_export.graph.file_format import format_version
from netron_export.graph.run import own_recipe, run_of
from netron_export.graph.scheme import Scheme
from netron_export.graph.status_notes import ASSUMED_WIDTHS
from netron_export.ops import is_checkpoint
from netron_export.reports.base import Report
from netron_export.reports.summary.ignored import ignorable_names
from netron_export.reports.summary.precision_map import precision_maps
from netron_export.reports.summary.timing import Timing, timing_of
from netron_export.selection.delegation import Delegation, delegation_of
from netron_export.selection.layers import (
    Layer,
    bits_per_weight,
    bytes_of,
    distinct_weights,
    parameters_of,
    with_status,
)
from netron_export.selection.patterns import Finder, Patterns
from netron_export.support.text import counted, percent, size_text

_SAYS_NOTHING = "False", "None", "[]", ""


def _by_amount(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _count_rows(counts: Mapping[str, int]) -> list[list[str]]:
    return [[name, f"{count:,}"] for name, count in _by_amount(counts).items()]


def _tensor_dicts(tensors: list[interface.Tensor]) -> list[dict[str, Any]]:
    return [
        {"name": name, "type": port.precision, "shape": None if port.shape == UNRANKED else list(port.shape)}
        for name, port in tensors
    ]


def _tensor_table(heading: str, tensors: list[interface.Tensor]) -> Part:
    return listing(heading, name_rows((name, type_text(port)) for name, port in tensors), "Type")


def _activation_dict(layer: Layer) -> dict[str, Any]:
    facts = layer.to_dict()
    return {key: facts[key] for key in ("name", "type", "activation_bits", "module")}


def _scheme_text(scheme: Scheme, input_range: str | None) -> str:
    if scheme.tensor_type:
        return scheme.tensor_type
    parts = [scheme.number_format]
    if scheme.symmetric is not None:
        parts.append("symmetric" if scheme.symmetric else "asymmetric")
    if scheme.per_tensor:
        parts.append("per tensor")
    if scheme.scale_type:
        parts.append(f"{scheme.scale_type} scales")
    parts.append(scheme.formula)
    if input_range:
        parts.append(f"{input_range} input range")
    return ", ".join(filter(None, parts))


def _nested(recipe: Mapping[str, str]) -> dict[str, dict[str, str]]:
    sections: dict[str, dict[str, str]] = {}
    for path, value in recipe.items():
        section, _, key = path.rpartition("/")
        sections.setdefault(section or "nncf", {})[key] = value
    return sections


class Summary(Report):
    """The facts about one model. ``str`` gives text, and a notebook shows tables.

    >>> summary = summarize("model_int8.xml")
    >>> summary.layers[0]["weight_bits"], summary.to_dict()["float_layers"]
    (8, [])
    """

    def __init__(self, graph: GraphDesc) -> None:
        self._graph = graph

    @cached_property
    def _operations(self) -> list[NodeDesc]:
        return [node for node in walk(self._graph) if node.node_type not in ops.NOT_OPERATIONS]

    @cached_property
    def _finder(self) -> Finder:
        return Finder(self._graph)

    @cached_property
    def _delegation(self) -> Delegation | None:
        return delegation_of(self._graph)

    @cached_property
    def _totals(self) -> Totals:
        return Totals(self._graph.nodes)

    @cached_property
    def _timing(self) -> Timing:
        return timing_of(self._graph)

    @cached_property
    def _weights(self) -> list[PortDesc]:
        return [port for port, _ in self._totals.weights.values()]

    @cached_property
    def _with_status(self) -> list[Layer]:
        return list(with_status(self._graph))

    @cached_property
    def _layers(self) -> list[Layer]:
        return [layer for layer in self._with_status if layer.status.weights is not None]

    @cached_property
    def _activations(self) -> list[Layer]:
        return [layer for layer in self._with_status if layer.status.weights is None]

    @cached_property
    def _assumed(self) -> list[str]:
        if any(layer.status.assumed for layer in self._with_status):
            return [ASSUMED_WIDTHS]
        return []

    @property
    def layers(self) -> list[dict[str, Any]]:
        """Each layer with weights: its ``name``, ``type``, ``status``, ``module``, widths, scheme and size."""
        return [{**layer.to_dict(), "input_range": self._input_range(layer)} for layer in self._layers]

    def _input_range(self, layer: Layer) -> str | None:
        """Older exports do not record it."""
        if format_version(self._graph) < 3:
            return None
        return layer.status.input_range or None

    def _weight_bytes(self) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for port in self._weights:
            sizes[port.precision] += stored_bytes(port.precision, port.shape)
        return _by_amount(sizes)

    def _scale_bytes(self) -> int:
        return sum(port.constant.overhead for port in self._weights if port.constant)

    def _bits_per_weight(self) -> float | None:
        """A weight that cannot be read may be packed, and then its count is not known."""
        return None if any(layer.status.is_unknown for layer in self._layers) else bits_per_weight(self._weights)

    def _tensor_types(self) -> Part:
        by_type: dict[str, list[Layer]] = {}
        for layer in self._layers:
            if layer.status.weights and layer.status.weights.tensor_type:
                by_type.setdefault(layer.status.weights.tensor_type, []).append(layer)
        rows = []
        for name, layers in sorted(by_type.items(), key=lambda item: (-len(item[1]), item[0])):
            weights = distinct_weights(layers)
            bits = f"{bits_per_weight(weights) or 0:g} bits for each weight"
            rows.append([name, counted(len(layers), "tensor"), size_text(bytes_of(weights)), bits])
        return listing("Tensors by type", rows, "Count", "Size", "With the scales")

    def _types(self) -> Counter[str]:
        return Counter(node.node_type for node in self._operations)

    def _precisions(self) -> Counter[str]:
        return Counter(node.notes[notes.PRECISION] for node in self._operations if notes.PRECISION in node.notes)

    def to_dict(self) -> dict[str, Any]:
        """Return what ``to_json`` prints."""
        graph = self._graph
        return {
            "name": graph.name,
            "inputs": _tensor_dicts(interface.inputs(graph)),
            "outputs": _tensor_dicts(interface.outputs(graph)),
            "states": _tensor_dicts(interface.states(graph)),
            "operations": _by_amount(self._types()),
            "parameters": self._totals.parameters,
            "weight_bytes": self._weight_bytes(),
            "scale_bytes": self._scale_bytes(),
            "total_bytes": bytes_of(self._weights),
            "bits_per_weight": self._bits_per_weight(),
            "statuses": _by_amount(self._totals.statuses),
            "layers": self.layers,
            "float_layers": [layer.node.name for layer in self._layers if layer.status.is_float],
            "unknown_layers": [layer.node.name for layer in self._layers if layer.status.is_unknown],
            "not_delegated": [node.name for node in self._delegation.left] if self._delegation else None,
            "activations": list(map(_activation_dict, self._activations)),
            "recipe": _nested(own_recipe(graph)),
            "assumed": self._assumed,
            "runtime_precisions": _by_amount(self._precisions()),
            "time_us": self._totals.time or None,
            **self._timing.to_dict(),
        }

    def _picture(self) -> Any:
        return self._graph

    def _verdicts(self) -> Mapping[str, Document]:
        """A summary is drawn as its model."""
        return {}

    def _overview(self) -> Part:
        rows = [
            ["operations", f"{self._totals.operations:,}"],
            ["parameters", f"{self._totals.parameters:,}"],
            ["weights with their scales", size_text(bytes_of(self._weights))],
            *[["assumed", assumption] for assumption in self._assumed],
        ]
        if is_checkpoint(self._graph):
            rows[0] = ["modules", f"{sum(node.node_type != ops.ARCHITECTURE for node in self._operations):,}"]
            if bits := self._bits_per_weight():
                rows.append(["bits for each weight", f"{bits:.2f}"])
        if self._delegation:
            taken, left = map(len, self._delegation)
            rows.append(["not delegated", f"{left:,} of {counted(taken + left, 'operation')}"])
        if self._totals.time or run_of(self._graph):
            rows += map(list, self._timing.facts().items())
        if advice := why_no_times(self._graph):
            rows.append(["time", advice])
        return listing("Model", rows)

    def _name_table(self, heading: str, nodes: Iterable[NodeDesc]) -> Part:
        return listing(heading, name_rows((self._finder.label_of(node), node.node_type) for node in nodes), "Type")

    def _status_row(self, status: str) -> list[str]:
        layers = [layer for layer in self._layers if layer.status.text == status]
        weights = distinct_weights(layers)
        schemes = set()
        for layer in layers:
            if layer.status.weights and layer.status.weight_bits:
                schemes.add(_scheme_text(layer.status.weights, self._input_range(layer)))
        share = f"{percent(parameters_of(weights), self._totals.parameters)} of the parameters"
        return [status, counted(len(layers), "layer"), share, size_text(bytes_of(weights)), "; ".join(sorted(schemes))]

    def _quantization_tables(self) -> list[Part]:
        statuses = list(map(self._status_row, _by_amount(self._totals.statuses)))
        kinds = Counter(f"{layer.node.node_type} {layer.status.text}" for layer in self._activations)
        return [
            listing("Layers by status", statuses, "Count", "Share", "Size", "Scheme"),
            self._tensor_types(),
            listing("Without weights, on quantized input", _count_rows(kinds), "Count"),
            *[precision_map.part() for precision_map in precision_maps(self._layers)],
            self._name_table("Left in float", (layer.node for layer in self._layers if layer.status.is_float)),
            self._name_table(
                "Unknown: holds a weight that cannot be read",
                (layer.node for layer in self._layers if layer.status.is_unknown),
            ),
        ]

    def _document(self) -> Document:
        graph, sizes = self._graph, {**self._weight_bytes(), "scales and zero points": self._scale_bytes()}
        recipe = [[key, value] for key, value in own_recipe(graph).items() if value not in _SAYS_NOTHING]
        parts = [
            self._overview(),
            *(self._timing.parts() if self._totals.time else []),
            *self._quantization_tables(),
            self._name_table("Not delegated", self._delegation.left if self._delegation else ()),
            _tensor_table("Inputs", interface.inputs(graph)),
            _tensor_table("Outputs", interface.outputs(graph)),
            _tensor_table("States", interface.states(graph)),
            listing("Recipe and runtime options", recipe, "Value"),
            listing("Weights by type", [[name, size_text(size)] for name, size in sizes.items() if size], "Size"),
            listing("Kernels by precision", _count_rows(self._precisions()), "Count"),
            listing("Operations by type", [] if is_checkpoint(graph) else _count_rows(self._types()), "Count"),
        ]
        return Document(parts)

    def ignored_scope(self, pattern: Patterns) -> Any:
        """Return an ``nncf.IgnoredScope`` that leaves a group, or the layers that match, in float.

        >>> summarize("model_int8.xml").ignored_scope("blocks.1").names[0]
        'blocks.1.mlp.fc1'
        """
        return require("nncf", "making an IgnoredScope").IgnoredScope(names=ignorable_names(self._graph, pattern))
