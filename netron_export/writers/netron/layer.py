"""The parts of one ``<layer>``: its type, its attributes, and the constants that Netron shows as its rows."""

from __future__ import annotations

from functools import lru_cache
from typing import Protocol

from netron_export import ops
from netron_export.display.titles import Titles
from netron_export.display.totals import Totals
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, Constant, Dim, NodeDesc, Path, PortDesc
from netron_export.graph.dtypes import type_text
from netron_export.graph.file_format import STATUS_ATTRIBUTE
from netron_export.support.text import unique
from netron_export.writers.netron import safe

STATUS_KEY = {notes.STATUS: STATUS_ATTRIBUTE}
TAG = "_box"
NESTING_TYPE = "TensorIterator"  # the only type whose body Netron unfolds


def header(node: NodeDesc, titles: Titles) -> str:
    """Return a layer's ``type`` in the file, which is all that Netron shows of it by default.

    Netron colours only a bare type. But a bare ``Convolution`` reads as float, so the status comes first.
    """
    if node.bodies:
        return NESTING_TYPE
    title = titles.layer(node, safe.HEADER_WIDTH) if node.notes else node.node_type
    # Netron shows only what follows the last dot, and makes a pill of an input even if something feeds it.
    name = title.replace(".", "_") if title == node.node_type else safe.without_dots(title)
    return f"{name}_" if node.inputs and name == ops.INPUT else name


class Tags(Protocol):
    """Our own page finds its facts about a box by a tag, since Netron's loader drops the ids."""

    def for_layer(self, node: NodeDesc) -> str | None: ...

    def for_group(self, path: Path, totals: Totals) -> str: ...


class Attributes:
    """The ``<data>`` of a layer, and what it takes to read it back exactly."""

    __slots__ = ("layer_type", "printed", "restore", "taken")

    def __init__(self, layer_type: str) -> None:
        self.layer_type = layer_type
        self.printed = self.restore = ""
        self.taken: dict[str, int] = {}

    def add(self, key: str, value: str) -> str:
        """Add an attribute under a name that Netron takes, and return that name."""
        name = safe.attribute_key(self.layer_type, key, value)
        if name in self.taken:
            name = unique(name, self.taken, "{}_{}")
        self.taken[name] = 1
        written = safe.text(value)
        self.printed += f' {name}="{written}"'
        if name != key:
            self.restore += safe.exact("key", name, key)
        if written is not value and safe.is_altered(value):
            self.restore += safe.exact("value", name, value)
        return name

    def add_notes(self, node_notes: dict[str, str]) -> str:
        """Add our notes, the status first, and return the layer's attribute that lists them."""
        keys = sorted(node_notes, key=notes.STATUS.__ne__)
        return f' notes="{" ".join([self.add(STATUS_KEY.get(key, key), node_notes[key]) for key in keys])}"'

    def tell_true_type(self, side: str, position: object, port: PortDesc) -> None:
        if not safe.is_showable(port.precision, port.shape):
            self.printed += f' {side}_{position}_type="{safe.text(type_text(port))}"'


def port_element(port_id: str, port: PortDesc, more: str = "") -> str:
    return f'<port id="{port_id}"{more}{safe.port_tail(port.precision, tuple(port.shape))}'


def ports_element(tag: str, ports: list[str]) -> str:
    return f"<{tag}>{''.join(ports)}</{tag}>" if ports else ""


def layer_head(layer_id: str, name: str, written_type: str, more: str = "") -> tuple[str, str]:
    """Return the start tag, and the element that restores a name that XML cannot hold."""
    written = safe.text(name)
    restore = safe.exact("of", "name", name) if written is not name and safe.is_altered(name) else ""
    return f'<layer id="{layer_id}" name="{written}" type="{safe.text(written_type)}"{more}>', restore


def weight_facts(constant: Constant, shared: int | None) -> str:
    facts = f' bits="{constant.bits}"' if constant.bits else ""
    facts += f' scale_bytes="{constant.overhead}"' if constant.overhead else ""
    return facts if shared is None else f'{facts} shared="{shared}"'


@lru_cache(maxsize=1024)
def _row_type(precision: str, shape: tuple[Dim, ...], lean: bool) -> tuple[str, str]:
    """Return the attributes of a row's ``<data>``, and the end of its port."""
    dims = "" if shape == UNRANKED else ",".join([str(dim) if type(dim) is int else "-1" for dim in shape])
    # Netron takes a row's type from <data>, so its port may be bare.
    tail = (
        "/>" if lean and shape != UNRANKED and safe.is_showable(precision, shape) else safe.port_tail(precision, shape)
    )
    return f'element_type="{safe.PRECISIONS.get(precision, "UNSPECIFIED")}" shape="{dims}" {safe.NO_DATA}', tail


def row_layer(layer_id: str, port: PortDesc, constant: Constant, shared: int | None, lean: bool) -> str:
    """Return a Const that Netron folds into its one consumer, as a row with the stored type and shape."""
    data, tail = _row_type(port.precision, tuple(port.shape), lean)
    written = safe.text(constant.name)
    is_altered = written is not constant.name and safe.is_altered(constant.name)
    restore = safe.exact("of", "name", constant.name) if is_altered else ""
    name = "" if written == layer_id else f' name="{written}"'
    head = f'<layer type="{ops.CONST}" id="{layer_id}"{name}>'
    facts = weight_facts(constant, shared)
    return f'{head}<data {data}{facts}/>{restore}<output><port id="0"{tail}</output></layer>\n'
