"""What a model holds, and what in it was quantized."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from netron_export import ops
from netron_export.display import interface
from netron_export.display.tables import Table, name_rows
from netron_export.display.text import counted, percent, size_text
from netron_export.display.totals import Totals
from netron_export.errors import require
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, GraphDesc, walk
from netron_export.graph.dtypes import stored_bytes, type_text
from netron_export.quantization.scheme import ASSUMED_WIDTHS, Scheme
from netron_export.reports.base import Report
from netron_export.reports.summary.ignored import ignorable_names
from netron_export.reports.summary.layers import Layer, bytes_of, distinct_weights, parameters_of, with_status
from netron_export.reports.summary.precision_map import precision_maps
from netron_export.reports.summary.timing import Timing
from netron_export.selection.patterns import Patterns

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


def _tensor_table(heading: str, tensors: list[interface.Tensor]) -> Table:
    return Table((heading, "Type"), name_rows((name, type_text(port)) for name, port in tensors))


def _name_table(heading: str, layers: Iterable[Layer]) -> Table:
    return Table((heading, "Type"), name_rows((layer.node.name, layer.node.node_type) for layer in layers))


def _scheme_text(scheme: Scheme) -> str:
    symmetry = {True: "symmetric", False: "asymmetric", None: ""}[scheme.symmetric]
    scales = f"{scheme.scale_type} scales" if scheme.scale_type else ""
    reach = "per tensor" if scheme.per_tensor else ""
    return ", ".join(filter(None, (scheme.number_format, symmetry, reach, scales, scheme.formula)))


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
        self._operations = [node for node in walk(graph) if node.node_type not in ops.NOT_OPERATIONS]
        self._totals = Totals(graph.nodes)
        self._weights = [port for port, _ in self._totals.weights.values()]
        marked = list(with_status(graph))
        self._layers = [layer for layer in marked if layer.status.weights is not None]
        self._activations = [layer for layer in marked if layer.status.weights is None]
        self._assumed = [ASSUMED_WIDTHS] if any(layer.status.assumed for layer in marked) else []

    @property
    def layers(self) -> list[dict[str, Any]]:
        """Each layer with weights: its ``name``, ``type``, ``status``, ``module``, widths, scheme and size."""
        return [layer.to_dict() for layer in self._layers]

    def _weight_bytes(self) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for port in self._weights:
            sizes[port.precision] += stored_bytes(port.precision, port.shape)
        return _by_amount(sizes)

    def _scale_bytes(self) -> int:
        return sum(port.constant.overhead for port in self._weights if port.constant)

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
            "statuses": _by_amount(self._totals.statuses),
            "layers": self.layers,
            "float_layers": [layer.node.name for layer in self._layers if layer.status.is_float],
            "unknown_layers": [layer.node.name for layer in self._layers if layer.status.is_unknown],
            "activations": [
                {"name": node.name, "type": node.node_type, "activation_bits": status.activation_bits}
                for node, status, *_ in self._activations
            ],
            "recipe": _nested(graph.recipe),
            "assumed": self._assumed,
            "runtime_precisions": _by_amount(self._precisions()),
            "time_us": self._totals.time or None,
            **Timing(graph).to_dict(),
        }

    def _overview(self) -> Table:
        rows = [
            ["operations", f"{self._totals.operations:,}"],
            ["parameters", f"{self._totals.parameters:,}"],
            ["weights with their scales", size_text(bytes_of(self._weights))],
            *[["assumed", assumption] for assumption in self._assumed],
        ]
        if self._totals.time:
            rows.append(["time", f"{self._totals.time:,} us"])
        return Table(("Model", ""), rows)

    def _status_row(self, status: str) -> list[str]:
        layers = [layer for layer in self._layers if layer.status.text == status]
        weights = distinct_weights(layers)
        schemes = {_scheme_text(scheme) for layer in layers if (scheme := layer.status.weights) and scheme.bits}
        share = f"{percent(parameters_of(weights), self._totals.parameters)} of the parameters"
        return [status, counted(len(layers), "layer"), share, size_text(bytes_of(weights)), "; ".join(sorted(schemes))]

    def _quantization_tables(self) -> list[Table]:
        kinds = Counter(f"{layer.node.node_type} {layer.status.text}" for layer in self._activations)
        return [
            Table(
                ("Layers by status", "Count", "Share", "Size", "Scheme"),
                list(map(self._status_row, _by_amount(self._totals.statuses))),
            ),
            Table(("Without weights, on quantized input", "Count"), _count_rows(kinds)),
            *[found.table() for found in precision_maps(self._layers)],
            _name_table("Left in float", (layer for layer in self._layers if layer.status.is_float)),
            _name_table(
                "Unknown: holds a weight that cannot be read",
                (layer for layer in self._layers if layer.status.is_unknown),
            ),
        ]

    def _tables(self) -> list[Table]:
        graph, sizes = self._graph, {**self._weight_bytes(), "scales and zero points": self._scale_bytes()}
        recipe = [[key, value] for key, value in graph.recipe.items() if value not in _SAYS_NOTHING]
        return [
            self._overview(),
            *(Timing(graph).tables() if self._totals.time else []),
            *self._quantization_tables(),
            _tensor_table("Inputs", interface.inputs(graph)),
            _tensor_table("Outputs", interface.outputs(graph)),
            _tensor_table("States", interface.states(graph)),
            Table(("Recipe and runtime options", "Value"), recipe),
            Table(("Weights by type", "Size"), [[name, size_text(size)] for name, size in sizes.items() if size]),
            Table(("Kernels by precision", "Count"), _count_rows(self._precisions())),
            Table(("Operations by type", "Count"), _count_rows(self._types())),
        ]

    def ignored_scope(self, pattern: Patterns) -> Any:
        """Return an ``nncf.IgnoredScope`` that leaves a group, or the layers that match, in float.

        >>> summarize("model_int8.xml").ignored_scope("blocks.1").names[0]
        'blocks.1.mlp.fc1'
        """
        return require("nncf", "making an IgnoredScope").IgnoredScope(names=ignorable_names(self._graph, pattern))
