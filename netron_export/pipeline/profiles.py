"""From models to their timed kernels, each with what only its model can tell of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, walk
from netron_export.graph.numbers import whole_number
from netron_export.graph.scopes import apparent_scope, stated_scope
from netron_export.graph.topology import Topology
from netron_export.pipeline.options import analysed
from netron_export.quantization.ranges import drop_ranges
from netron_export.readers.folders import Models, models_of
from netron_export.reports.diff.kernels import float_kernels
from netron_export.selection.patterns import Finder, path_text


def _note_modules(kernels: GraphDesc, source: GraphDesc) -> None:
    """ONNX Runtime names a kernel after a tensor or a fusion, and so its own name would mislead."""
    finder = Finder(source)
    layers = {node.name: node for node in finder.nodes}
    for kernel in walk(kernels):
        layer = layers.get(kernel.notes.get(notes.FUSED, ""))
        if layer is None or notes.EXEC_ORDER in kernel.notes:
            continue
        module = finder.module_of(layer) or path_text(stated_scope(layer) or apparent_scope(layer) or ())
        if module:
            kernel.notes[notes.MODULE] = module


def _add_time(node: NodeDesc, key: str, time: int) -> None:
    node.notes[key] = str(whole_number(node.notes.get(key)) + time)


def _keep_folded_times(kernels: GraphDesc, folded: GraphDesc) -> None:
    """A weight may be dequantized in each run. Folding makes that kernel a row, so its layer takes its time."""
    topology, kept = Topology(kernels), {node.node_id: node for node in folded.nodes}
    for at in topology.order:
        node = topology.nodes[at]
        if node.node_id in kept:
            for label, body in node.bodies.items():
                _keep_folded_times(body, kept[node.node_id].bodies[label])
        elif topology.consumers[at] and (time := whole_number(node.notes.pop(notes.TIME, None))):
            consumer = topology.nodes[topology.consumers[at][0]]
            _add_time(consumer, notes.TIME, time)
            _add_time(consumer, notes.UNPACKING_TIME, time)


def _completed(kernels: GraphDesc, source: GraphDesc) -> GraphDesc:
    folded, folded_source = drop_ranges(analysed(kernels)), drop_ranges(analysed(source))
    in_float = float_kernels(folded_source, folded)
    for node in kernels.nodes:
        if node.node_id in in_float:
            node.notes[notes.IN_FLOAT] = ",".join(in_float[node.node_id])
    _note_modules(kernels, source)
    _keep_folded_times(kernels, folded)
    return kernels


def profiles_of(sources: Sequence[Any], data: Any) -> list[GraphDesc]:
    from netron_export.backends.profiling import time_in_turns

    singles = []
    for models in map(models_of, sources):
        if models.is_several:
            raise models.refusal("Profile one of them")
        singles.append(models.first)
    return [_completed(profile.kernels, profile.source) for profile in time_in_turns(singles, data)]


def profiled(models: Models[Any], data: Any) -> Models[Any]:
    return Models(models.title, {"": profiles_of([models], data)[0]}, is_several=False)
