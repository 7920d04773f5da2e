"""The view options, and the passes that carry them out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc, callback_arguments, clone, rebuilt
from netron_export.graph.file_format import is_from_format_1
from netron_export.grouping.modes import MODES, GroupFunction, group_nodes
from netron_export.quantization.activations import mark_quantized_inputs, without_input_statuses
from netron_export.quantization.fold import fold_weights, unfolded
from netron_export.quantization.ranges import drop_ranges
from netron_export.quantization.used_bits import note_used_bits
from netron_export.selection.cut import select
from netron_export.selection.numbers import with_metrics
from netron_export.selection.patterns import Patterns
from netron_export.support import progress
from netron_export.support.text import as_texts

GET_ATTRIBUTES_FN_TYPE = Callable[[Any], Mapping[str, Any] | None]
"""A function from a source's node to the attributes to show for it, or to ``None`` to keep the usual ones.

>>> def only_metatype(node) -> dict[str, str]:
...     return {"metatype": node.metatype.name}
"""


def analysed(graph: GraphDesc) -> GraphDesc:
    """Return the graph folded, with the status of each layer. An export of format 1 is gone over by today's rules."""
    if graph.view.get("fold") and not is_from_format_1(graph):
        return graph
    progress.report("folding")
    if is_from_format_1(graph):
        graph = without_input_statuses(graph)
    return mark_quantized_inputs(fold_weights(graph))


def relabelled(graph: GraphDesc, function: GET_ATTRIBUTES_FN_TYPE, as_text: bool = True) -> GraphDesc:
    nodes = [clone(node) for node in graph.nodes]
    for node, argument in zip(nodes, callback_arguments(graph), strict=True):
        attrs = None if argument is None else function(argument)
        if isinstance(attrs, Mapping):
            node.attrs = as_texts(attrs) if as_text else dict(attrs)
        elif attrs is not None:
            raise ExportError(
                f"get_attributes_fn returned a {type(attrs).__name__} for {node.name!r}. Return a dict or None."
            )
        node.bodies = {label: relabelled(body, function, as_text) for label, body in node.bodies.items()}
    return rebuilt(graph, nodes)


@dataclass(frozen=True)
class View:
    group: str | GroupFunction = "auto"
    fold: bool = True
    include_fq_params: bool = False
    only: Patterns | None = None
    around: str | None = None
    hops: int = 2
    get_attributes_fn: GET_ATTRIBUTES_FN_TYPE | None = None
    metrics: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        if not callable(self.group) and self.group not in MODES:
            raise ExportError(f"unknown group mode {self.group!r}. Use a function, or one of {', '.join(MODES)}.")
        if not isinstance(self.hops, int) or self.hops < 0:
            raise ExportError(f"hops is {self.hops!r}. Give a whole number, 0 or more.")
        if self.get_attributes_fn is not None and not callable(self.get_attributes_fn):
            raise ExportError("get_attributes_fn is not a function. Pass one that takes a node and returns a dict.")
        if self.metrics is not None and not isinstance(self.metrics, Mapping):
            raise ExportError(f"metrics is a {type(self.metrics).__name__}. Pass a dict from layers' names to numbers.")

    def apply(self, graph: GraphDesc, groups_above: int | None = None) -> GraphDesc:
        """With ``groups_above``, the mode ``auto`` groups any graph that has more boxes."""
        # A status needs the ranges, and the quantizers outside a cut, so it comes first.
        folded = analysed(graph)
        note_used_bits(graph, folded, is_for_export=True)
        graph = folded if self.fold or graph.view.get("fold") else unfolded(graph, folded)
        if self.metrics:
            graph = with_metrics(graph, self.metrics)
        if not self.include_fq_params:
            graph = drop_ranges(graph)
        progress.report("grouping")
        graph = select(graph, self.only, self.around, self.hops)
        graph = group_nodes(graph, self.group, groups_above is not None and len(graph.nodes) > groups_above)
        progress.report("writing")
        return graph if self.get_attributes_fn is None else relabelled(graph, self.get_attributes_fn)
