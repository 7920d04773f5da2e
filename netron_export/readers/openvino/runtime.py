"""The facts that OpenVINO records for each kernel of a compiled model."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.dtypes import element_type, narrow_width
from netron_export.graph.settings import HALVES

_NOTE_OF_ATTRIBUTE = {"primitiveType": notes.KERNEL, "originalLayersNames": notes.FUSED, "execOrder": notes.EXEC_ORDER}
_VARYING = "MemoryInput", "MemoryOutput", "ReadValue", "Assign", "RandomUniform"
_FLOAT_OF_SUFFIX = {"f32": "f32", "fp32": "f32", "f16": "f16", "fp16": "f16", "bf16": "bf16"}


def take_kernel_facts(node: NodeDesc) -> None:
    """Move them from the attributes to the notes: they describe one run, not the operation."""
    attrs = node.attrs
    if precision := attrs.pop("runtimePrecision", ""):
        node.notes[notes.PRECISION] = element_type(precision)
    # A node that did not run says `not_executed`.
    if (time := attrs.pop("execTimeMcs", "")).isdecimal():
        node.notes[notes.TIME] = time
    for theirs, ours in _NOTE_OF_ATTRIBUTE.items():
        if value := attrs.pop(theirs, ""):
            node.notes[ours] = value
    attrs.pop("layerType", None)
    attrs.pop("outputPrecisions", None)


def _float_precision(node: NodeDesc) -> str | None:
    """Return the float type that a kernel's data or its implementation, such as ``jit_avx512_bf16``, shows."""
    op, candidates = ops.op_of(node), []
    if op.weights and node.inputs and node.outputs:
        candidates.append((node.outputs[0] if op.looks_up else node.inputs[0]).precision)
    candidates.append(_FLOAT_OF_SUFFIX.get(node.notes.get(notes.KERNEL, "").rpartition("_")[2].lower(), ""))
    return next((precision for precision in candidates if precision in _FLOAT_OF_SUFFIX.values()), None)


def _settle_precisions(graph: GraphDesc) -> None:
    """A kernel reports the type of its narrow or 16-bit weights even where it widens them to compute."""
    for node in graph.nodes:
        reported = node.notes.get(notes.PRECISION, "")
        may_be_of_weights = narrow_width(reported) or (reported in HALVES and ops.op_of(node).weights)
        if may_be_of_weights and (precision := _float_precision(node)):
            node.notes[notes.PRECISION] = precision


def _drop_times_of_constants(graph: GraphDesc) -> None:
    """A kernel on constants alone runs once, while the model is compiled. That is no part of a run's time."""
    producers: dict[str, list[str]] = {}
    for edge in graph.edges:
        producers.setdefault(edge.to_node, []).append(edge.from_node)
    constants = {node.node_id for node in graph.nodes if node.node_type == ops.CONST}
    for node in graph.nodes:
        varies = node.bodies or node.node_type in _VARYING or ops.op_of(node).changing
        if not varies and node.node_id in producers and constants.issuperset(producers[node.node_id]):
            constants.add(node.node_id)
            node.notes.pop(notes.TIME, None)


def settle_kernels(graph: GraphDesc) -> None:
    if graph.nodes and notes.EXEC_ORDER in graph.nodes[0].notes:
        _settle_precisions(graph)
        _drop_times_of_constants(graph)


def note_idle_counters(graph: GraphDesc, compiled: Any) -> None:
    """The kernels look the same without counters and before the first run. Only the compiled model tells which."""
    if any(notes.TIME in node.notes for node in graph.nodes):
        return
    with suppress(RuntimeError):  # a device without the property
        if compiled.get_property("PERF_COUNT") in (True, "YES"):
            graph.view[notes.NEVER_RAN] = "true"
