"""A TensorBoard event file with the graph, and with the time of each kernel if the graph was profiled."""

from __future__ import annotations

import io
import os
import re
import time
from typing import Any

from netron_export import ops
from netron_export.display import labels
from netron_export.display.titles import Titles
from netron_export.display.totals import group_totals
from netron_export.errors import require
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, GraphDesc, NodeDesc, Path, PortDesc
from netron_export.graph.dtypes import type_text
from netron_export.graph.numbers import whole_number
from netron_export.graph.topology import Link
from netron_export.support import output
from netron_export.support.text import unique, visible
from netron_export.writers.inline import inline_bodies

_PURPOSE = "writing for TensorBoard"
_INT64 = 9  # DT_INT64
# A closed group has 52 pixels for its name, and a longer name gets a smaller font. The smallest shows the most.
_SMALLEST_FONT_AT, _SHOWN = 18, 15  # characters


def _segment(name: str) -> str:
    """A slash makes a scope, ``:1`` names an output, ``^`` a control edge. Nothing draws ``__proto__`` or ``''``."""
    safe = re.sub(r"^\^|:", "_", visible(name)).replace("/", ".")
    return f"{safe}_" if safe in ("", "__proto__", "constructor") else safe


class _Names:
    """Hands out names in which no node is another's scope, and no two scopes fall together."""

    def __init__(self, nodes: list[NodeDesc]) -> None:
        self._titles, self._totals = Titles(nodes), group_totals(nodes)
        self._scopes: dict[Path, str] = {(): ""}
        self._taken: dict[str, int] = {}

    def scope(self, path: Path) -> str:
        if path not in self._scopes:
            title = self._titles.group_status_first(path[-1], self._totals[path], _SHOWN)
            if title != path[-1]:
                title = title.ljust(_SMALLEST_FONT_AT)
            self._scopes[path] = self.name(path[:-1], title) + "/"
        return self._scopes[path]

    def label(self, node: NodeDesc) -> str:
        """TensorBoard shows a name and no type, so a convolution that is called ``Multiply_153`` would mislead."""
        title = self._titles.layer_status_first(node)
        if title == node.node_type and labels.goes_by_module(node):
            return self._titles.short_name(node) or title
        is_counter = re.fullmatch(r"[A-Za-z]+_[0-9]+", node.name) and node.node_type not in ops.ENDS
        return title if title != node.node_type or is_counter else labels.short_name(node)

    def name(self, path: Path, leaf: str) -> str:
        return unique(self.scope(path) + _segment(leaf), self._taken, "{}_{}")


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _set_shape(shape: Any, port: PortDesc) -> None:
    if port.shape == UNRANKED:
        shape.unknown_rank = True
    else:
        for dim in port.shape:
            shape.dim.add(size=dim if isinstance(dim, int) else -1)


def _add_node(graph_def: Any, name: str, operation: str, outputs: list[PortDesc], shown: dict[str, str]) -> Any:
    node = graph_def.node.add(name=name, op=visible(operation))
    attr = node.attr
    for key, value in shown.items():
        attr[visible(key)].s = _encoded(value)
    if outputs:
        attr["output_types"].s = _encoded(", ".join(map(type_text, outputs)))
        shapes = attr["_output_shapes"].list.shape
        for port in outputs:
            _set_shape(shapes.add(), port)
    return node


def _add_constant(graph_def: Any, name: str, port: PortDesc, source_name: str, value: tuple[int, ...] | None) -> None:
    node = _add_node(graph_def, name, "Const", [port], {"name": source_name} if source_name else {})
    if value is not None and all(number < 1 << 63 for number in value):
        tensor = node.attr["value"].tensor
        tensor.dtype = _INT64
        tensor.int64_val.extend(value)
        _set_shape(tensor.tensor_shape, port)


def _graph_def(nodes: list[NodeDesc], links: list[Link], names: list[str], namer: _Names) -> Any:
    graph_def = require("tensorboard.compat.proto.graph_pb2", _PURPOSE).GraphDef()
    inputs: list[list[tuple[int, str]]] = [[] for _ in nodes]
    for link in links:
        inputs[link.target].append((link.operand, names[link.source] + (f":{link.output}" if link.output else "")))
    for node, name, operands in zip(nodes, names, inputs, strict=True):
        for port in node.inputs:
            if port.constant:
                role = "weight" if port.constant.value is None else labels.value_key(node, port)
                operands.append((int(port.port_id), namer.name(node.group, f"{name.rpartition('/')[2]}.{role}")))
                _add_constant(graph_def, operands[-1][1], port, port.constant.name, port.constant.value)
        # TensorBoard sorts attributes by name.
        shown = {f"_{key}" if key == notes.STATUS else key: value for key, value in labels.attributes(node).items()}
        shown = {f"{key}_" if key in ("name", "_output_shapes") else key: value for key, value in shown.items()}
        added = _add_node(graph_def, name, node.node_type, node.outputs, {**shown, "name": node.name})
        added.input.extend([source for _, source in sorted(operands)])
        added.device = visible(node.notes.get(notes.BACKEND, ""))
    return graph_def


def _timings(nodes: list[NodeDesc], names: list[str]) -> bytes:
    metadata = require("tensorboard.compat.proto.config_pb2", _PURPOSE).RunMetadata()
    # TensorBoard counts only devices that are named in TensorFlow's way.
    device, start = metadata.step_stats.dev_stats.add(device="/cpu:0"), 1
    for node, name in zip(nodes, names, strict=True):
        if 0 < (micros := whole_number(node.notes.get(notes.TIME))) < 1 << 40:
            device.node_stats.add(
                node_name=name, all_start_micros=start, op_end_rel_micros=micros, all_end_rel_micros=micros
            )
            start += micros
    return bytes(metadata.SerializeToString()) if device.node_stats else b""


def render(graph: GraphDesc) -> bytes:
    event = require("tensorboard.compat.proto.event_pb2", _PURPOSE).Event
    nodes, links = inline_bodies(graph)
    namer = _Names(nodes)
    for node in nodes:
        namer.scope(node.group)
    names = [namer.name(node.group, namer.label(node)) for node in nodes]
    # With this version, TensorBoard does not take step 0 for a restart and drop the run's scalars.
    events = [event(file_version="brain.Event:2")]
    events.append(event(graph_def=_graph_def(nodes, links, names, namer).SerializeToString(deterministic=True)))
    if timings := _timings(nodes, names):
        events.append(event(tagged_run_metadata={"tag": "profile", "run_metadata": timings}))
    content = io.BytesIO()
    records = require("tensorboard.summary.writer.record_writer", _PURPOSE).RecordWriter(content)
    for each in events:
        records.write(each.SerializeToString())
    return content.getvalue()


def event_file(folder: str) -> str:
    """Make a run's folder, and return a name for a new file in it. The files that it has stay as they are."""
    output.make_folder(folder)
    # TensorBoard reads files in the order of their names, and shows the last graph.
    seconds, rest = divmod(time.time_ns(), 10**9)
    return os.path.join(folder, f"events.out.tfevents.{seconds}.netron-export.{rest:09}")
