"""A quick way through an IR file that is laid out as OpenVINO writes it, and whose layers repeat.

Such layers differ only in their id, name, offset and tensor names. The general reader reads each form once, and the
rest are copies. Nothing here names a fault: at anything unexpected, the general reader starts from the top.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from lxml import etree

from netron_export.errors import ExportError
from netron_export.graph.desc import UNRANKED, EdgeDesc, GraphDesc, NodeDesc, PortDesc
from netron_export.graph.dtypes import UNKNOWN
from netron_export.graph.limits import check_operations
from netron_export.readers import xmlfile
from netron_export.readers.openvino import ir
from netron_export.readers.openvino.ir_weights import Bin

_PLAIN = '[^"&<\x00-\x1f\ufffe\uffff]*'  # a value that a parser would return as it stands
_IS_PLAIN = re.compile(_PLAIN).fullmatch
_FILE_START = b'<?xml version="1.0"?>\n<net '
_HEAD = re.compile(f'(<\\?xml version="1\\.0"\\?>\n<net name="{_PLAIN}" version="1[01]">)\n\t<layers>')
_LAYER_START, _LAYERS_END = '\n\t\t<layer id="', "\n\t</layers>\n\t<edges>"
_LAYER = re.compile(f'{_LAYER_START}([0-9]+)" name="({_PLAIN})"')
_EDGE_START, _EDGES_END = "\n\t\t<edge ", "\n\t</edges>"
_EDGE = re.compile(_EDGE_START + 'from-layer="([0-9]+)" from-port="([0-9]+)" to-layer="([0-9]+)" to-port="([0-9]+)" />')

_BLANK = "\ue000"  # stands in a form for the value that each layer has of its own
_USUAL_PARTS = frozenset({"data", "input", "output", "rt_info"})
_FREE_PARSES = 400  # beyond these, parsing more than every fourth layer on its own is slower than the general reader
_LONGEST_PIECE = 1 << 21


class _UnusualError(Exception):
    """The file is one for the general reader."""


class _Text:
    """The file's text from the point that has been reached."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = codecs.iterdecode(chunks, "utf-8")
        self._pending = ""

    def _extend(self) -> bool:
        if len(self._pending) > _LONGEST_PIECE:
            raise _UnusualError
        chunk = next(self._chunks, "")
        self._pending += chunk
        return bool(chunk)

    def head(self) -> str:
        """Return the declaration and the root's start tag."""
        self._extend()
        if (match := _HEAD.match(self._pending)) is None:
            raise _UnusualError
        self._pending = self._pending[match.end() :]
        return match[1]

    def runs(self, start: str, end: str) -> Iterator[str]:
        """Yield the text up to ``end``, cut only in front of a ``start``."""
        while end not in self._pending:
            cut = max(self._pending.rfind(start), 0)
            yield self._pending[:cut]
            self._pending = self._pending[cut:]
            if not self._extend():
                raise _UnusualError
        run, _, self._pending = self._pending.partition(end)
        yield run

    def rest(self) -> str:
        while self._extend():
            pass
        return self._pending


class _Places(Bin):
    """Only records what it is told."""

    def __init__(self) -> None:
        super().__init__()
        self.told: list[tuple[str | None, str | None]] = []

    def place(self, node: NodeDesc, offset_text: str | None, size_text: str | None) -> None:
        self.told.append((offset_text, size_text))


class _Form(NamedTuple):
    """What the general reader makes of a layer with blanks. Each port comes with its id in the file."""

    node: NodeDesc
    inputs: list[tuple[str, PortDesc]]
    outputs: list[tuple[str, PortDesc]]
    size: str | None
    """That of a Const with a place in the ``.bin``."""


def _blanked(text: str, opening: str) -> tuple[str, str]:
    """Return the text with a blank for the first value that follows ``opening``, and that value."""
    before, _, after = text.partition(opening)
    value, quote, after = after.partition('"')
    if not (value.isdecimal() or _IS_PLAIN(value)):
        return text, ""
    return f"{before}{opening}{_BLANK}{quote}{after}", value


class _Reader:
    def __init__(self) -> None:
        self.level = ir.Level(Bin(), 0)
        self._forms: dict[str, _Form | None] = {}
        self._parses = 0

    def _element(self, layer_id: str, name: str, text: str) -> xmlfile.Element:
        self._parses += 1
        if self._parses > _FREE_PARSES + len(self.level.nodes) // 4 or not text.endswith(">"):
            raise _UnusualError
        return xmlfile.parsed(f'<layer id="{layer_id}" name="{name}"{text}')

    def _new_form(self, text: str) -> _Form | None:
        """Return ``None`` unless copying is enough, and each blank turns up as the value that it was taken for."""
        layer, places = self._element("0", "", text), _Places()
        if "execOrder" in text or any(child.tag not in _USUAL_PARTS for child in layer):
            return None
        level = ir.Level(places, 0)
        level.shapes = self.level.shapes
        level.add_layers([layer])
        (node,) = level.graph.nodes
        offsets = [offset for offset, _ in places.told]
        values = offsets + [port.name for port in node.outputs if port.name == _BLANK]
        size = (places.told[0][1] or "") if offsets else None
        if level.tensor_names or values != [_BLANK] * text.count(_BLANK):
            return None
        inputs = [(port_id, port) for (_, port_id), port in level.inputs.items()]
        outputs = [(port_id, port) for (_, port_id), port in level.outputs.items()]
        return _Form(node, inputs, outputs, size)

    def _add_layer(self, layer_id: str, name: str, text: str) -> None:
        level, key, offset, names = self.level, text, None, ""
        if ' offset="' in key:
            key, offset = _blanked(key, ' offset="')
        if ' names="' in key:
            key, names = _blanked(key, ' names="')
        if (form := self._forms.get(key)) is None and key not in self._forms:
            form = self._forms[key] = self._new_form(key)
        if form is None or layer_id in level.nodes:
            level.add_layers([self._element(layer_id, name, text)])
            return
        model, inputs, outputs, size = form
        node = level.nodes[layer_id] = NodeDesc(layer_id, name, model.node_type, model.attrs.copy())
        level.graph.nodes.append(node)
        if model.notes:
            node.notes.update(model.notes)
        for port_id, port in inputs:
            level.inputs[layer_id, port_id] = new = PortDesc(port.port_id, UNKNOWN, UNRANKED)
            node.inputs.append(new)
        for port_id, port in outputs:
            level.outputs[layer_id, port_id] = new = PortDesc(port.port_id, port.precision, port.shape)
            node.outputs.append(new)
            if port.name != _BLANK:
                new.name = port.name
            elif names:
                level.name_tensor(new, layer_id, names)
        if size is not None:
            level.weights.place(node, offset, size)

    def add_layers(self, run: str) -> None:
        stray, *parts = _LAYER.split(run)
        if stray or _BLANK in run or ("&" in run and "&#" in run):  # one character is searched for much faster
            raise _UnusualError
        for layer_id, name, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            self._add_layer(layer_id, name, text)
        check_operations(len(self.level.nodes))

    def add_edges(self, run: str) -> None:
        inputs, outputs, edges = self.level.inputs, self.level.outputs, self.level.graph.edges
        parts = _EDGE.split(run)
        if any(parts[::5]):
            raise _UnusualError
        for from_layer, from_port, to_layer, to_port in zip(*(parts[at::5] for at in range(1, 5)), strict=True):
            source, target = outputs.get((from_layer, from_port)), inputs.pop((to_layer, to_port), None)
            if source is None or target is None:
                raise _UnusualError
            target.precision, target.shape = source.precision, source.shape
            edges.append(EdgeDesc(from_layer, source.port_id, to_layer, target.port_id))


def read(stream: IO[bytes], path: Path | None) -> GraphDesc | None:
    """Return the graph that the general reader would, or ``None``."""
    stream.seek(0)
    if stream.read(len(_FILE_START)) != _FILE_START:
        return None
    size = xmlfile.checked_size(stream, "utf-8")
    text, reader = _Text(xmlfile.utf8_chunks(stream, size)), _Reader()
    try:
        head = text.head()
        for run in text.runs(_LAYER_START, _LAYERS_END):
            reader.add_layers(run)
        for run in text.runs(_EDGE_START, _EDGES_END):
            reader.add_edges(run)
        root = xmlfile.parsed(f"{head}<layers/>{text.rest()}")
        if any(section.tag in ("layers", "edges") for section in root[1:]):
            return None
        return ir.read([(root, True)], path, reader.level)
    except (_UnusualError, ExportError, UnicodeError, etree.XMLSyntaxError):
        return None
