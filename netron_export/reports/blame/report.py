"""Which layers cost the accuracy, as a table, as code and on the picture."""

from __future__ import annotations

from typing import Any, NamedTuple

from netron_export.display import labels, metrics
from netron_export.display.tables import Table
from netron_export.display.text import counted
from netron_export.errors import ExportError, require
from netron_export.graph.desc import GraphDesc, NodeDesc, walk
from netron_export.reports.base import Report
from netron_export.reports.summary.ignored import ignored_scope_code
from netron_export.reports.summary.layers import with_status
from netron_export.selection.patterns import path_text

_LISTED = 10
_TWICE_THE_NOISE_DB = 3
_FINE_DB = 40  # an error of one per cent
_PRICE_DB = 1.0  # what a layer must gain to be worth leaving in float


class Blamed(NamedTuple):
    name: str
    """In the float model, which is what a quantizer must be told."""
    node: NodeDesc
    own_db: float
    total_db: float


class Findings(NamedTuple):
    graph: GraphDesc
    layers: list[Blamed]
    output_db: float
    deployed_db: float
    repair: list[tuple[Blamed, float]]
    samples: int
    repair_samples: int
    non_finite: dict[str, str] | None
    is_for_onnx_runtime: bool


def _db(ratio: float) -> str:
    return metrics.OWN_ERROR.text(ratio, " ")


def _label(layer: Blamed) -> str:
    return labels.module_name(NodeDesc("", layer.name, "", notes=layer.node.notes))


class Blame(Report):
    """The layers that cost accuracy. Ratios are of signal to noise, in decibels: 20 is an error of a tenth.

    >>> found = blame("model.xml", "model_int8.xml", "samples.npz")
    >>> found.layers[0]["own_db"] <= found.layers[-1]["own_db"], len(found.names(2))
    (True, 2)
    """

    def __init__(self, findings: Findings) -> None:
        self._found = findings
        self._worst_first = sorted(findings.layers, key=lambda layer: layer.own_db)

    @property
    def layers(self) -> list[dict[str, Any]]:
        """Each quantized operation, worst first: its name, type, module and status, ``own_db`` and ``total_db``."""
        described = {id(layer.node): layer for layer in with_status(self._found.graph)}
        return [
            {
                "name": name,
                "type": node.node_type,
                "module": path_text(described[id(node)].module),
                "status": described[id(node)].status.text,
                "own_db": round(own_db, 2),
                "total_db": round(total_db, 2),
            }
            for name, node, own_db, total_db in self._worst_first
        ]

    @property
    def repair(self) -> list[dict[str, Any]]:
        """The layers to leave in float, most helpful first: ``name``, and ``output_db`` with it and those before it."""
        return [{"name": layer.name, "output_db": round(ratio, 2)} for layer, ratio in self._found.repair]

    def names(self, count: int) -> list[str]:
        """Return the first ``count`` layers of the repair, as for ``nodes_to_exclude``. Then come the worst others."""
        if not isinstance(count, int) or count < 0:
            raise ExportError(f"the count is {count!r}. Give a whole number of layers, 0 or more.")
        ordered = [*(layer for layer, _ in self._found.repair), *self._worst_first]
        return list(dict.fromkeys(layer.name for layer in ordered))[:count]

    def ignored_scope(self, count: int) -> Any:
        """Return an ``nncf.IgnoredScope`` of ``names(count)``."""
        return require("nncf", "making an IgnoredScope").IgnoredScope(names=self.names(count))

    def to_graph(self) -> GraphDesc:
        """Return the quantized model for ``save`` or ``show``, with each layer's own error on it."""
        ratios = {id(layer.node): layer.own_db for layer in self._found.layers}
        return metrics.with_numbers(self._found.graph, metrics.OWN_ERROR, ratios)

    def to_dict(self) -> dict[str, Any]:
        """Return what ``to_json`` prints."""
        found = self._found
        return {
            "output_db": round(found.output_db, 2),
            "deployed_db": round(found.deployed_db, 2),
            "layers": self.layers,
            "repair": self.repair,
            "samples": found.samples,
            "repair_samples": found.repair_samples,
            "non_finite": found.non_finite,
        }

    def _worth_it(self) -> int:
        """Return the count after which further layers gain too little each, or the output is fine."""
        ratios = [self._found.output_db, *[ratio for _, ratio in self._found.repair]]
        return max(range(len(ratios)), key=lambda count: min(ratios[count], _FINE_DB) - _PRICE_DB * count)

    def _kernels_add_error(self) -> bool:
        return self._found.deployed_db < min(self._found.output_db, _FINE_DB) - _TWICE_THE_NOISE_DB

    def _advice(self) -> str:
        found, count = self._found, self._worth_it()
        if found.non_finite and found.non_finite["model"] == "original":
            return "Mend the float model or the samples first: the figures leave out what is no number there."
        if not found.layers:
            return "No layer of the second model was quantized anew, so there is nothing to blame."
        if found.output_db >= _FINE_DB:
            return "The output is within one per cent of the float model's. No layer needs to stay in float."
        if not count:
            return "The error is spread over many layers, and no few of them help. Use more bits or smaller groups."
        call = (
            f"nodes_to_exclude=found.names({count})"
            if found.is_for_onnx_runtime
            else f"ignored_scope=found.ignored_scope({count})"
        )
        gain = f"{_db(found.repair[count - 1][1])} in place of {_db(found.output_db)}"
        leave = f"Leave {counted(count, 'layer')} in float, for {gain}."
        return f"{leave}\nQuantize with {call}, which --ignored-scope {count} prints."

    def _overview(self) -> Table:
        found = self._found
        rows = [["signal to noise", f"{_db(found.output_db)} on {counted(found.samples, 'sample')}"]]
        if self._kernels_add_error():
            rows.append(["with this processor's integer kernels", _db(found.deployed_db)])
        if found.non_finite:
            rows.append(["NaN or infinity", "first in {name} of the {model} model".format(**found.non_finite)])
        if inner := sum(1 for node in walk(found.graph) if node.status) - sum(
            1 for node in found.graph.nodes if node.status
        ):
            rows.append(["not measured", f"{counted(inner, 'layer')} inside loops or branches"])
        return Table(("Output", ""), rows)

    def _tables(self) -> list[Table]:
        found, advice = self._found, self._advice().splitlines()
        if self._kernels_add_error():
            advice.append("Integer kernels add an error here, as they do without VNNI. Try reduce_range=True.")
        worst = [
            [_db(one.own_db), _db(one.total_db), one.node.status.text if one.node.status else "", _label(one)]
            for one in self._worst_first[:_LISTED]
        ]
        steps = found.repair[: max(_LISTED, self._worth_it())]
        judged = "" if found.repair_samples == found.samples else f", on {counted(found.repair_samples, 'sample')}"
        return [
            self._overview(),
            Table(
                ("own", "total", "status", "layer"),
                worst,
                f"Worst of {counted(len(found.layers), 'quantized operation')}",
            ),
            Table(
                ("count", "output", "with this layer in float too"),
                [[str(count), _db(ratio), _label(layer)] for count, (layer, ratio) in enumerate(steps, 1)],
                f"Repair{judged}",
            ),
            Table(("Advice",), [[line] for line in advice]),
        ]


def repair_code(found: Blame, count: int) -> str:
    """Return the argument for the quantizer that made the model, as code to paste."""
    if found._found.is_for_onnx_runtime:
        return "nodes_to_exclude = [\n" + "".join(f"    {name!r},\n" for name in found.names(count)) + "]"
    return ignored_scope_code(found.names(count))
