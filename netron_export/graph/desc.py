"""The descriptions of ports, nodes, edges and graphs. ``invariants.py`` has the rules that they keep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from netron_export.graph.notes import SOURCE_TYPE, STUB
from netron_export.graph.scheme import Scheme, Status

Dim = int | str
"""A size, -1 where it is unknown, or text: a symbol such as ``batch``, or a range such as ``1..512``."""

Path = tuple[str, ...]

UNRANKED: tuple[Dim, ...] = ("...",)
RELU_REPLACED, RELU_LOST = "replaced by a range", "lost"


class OutputRange(Enum):
    """Where the range lies that quantizes a layer's output."""

    FROM_ZERO = "from 0"
    AROUND_ZERO = "around 0"
    SYMMETRIC = "symmetric"
    """As all ranges of its graph are, so by a setting and not by chance."""

    @property
    def fate_of_relu(self) -> str:
        """What became of a Relu after that layer, if the graph does not have it."""
        return RELU_REPLACED if self is OutputRange.FROM_ZERO else RELU_LOST


class Tags:
    """The element names of an IR file.

    >>> Tags.NODE
    'layer'
    """

    NET, NODES, EDGES = "net", "layers", "edges"
    NODE, EDGE, DATA = "layer", "edge", "data"
    INPUT, OUTPUT, PORT, DIM = "input", "output", "port", "dim"


@dataclass(slots=True)
class Constant:
    """What is known of a constant tensor beyond its type. Never its learned values."""

    name: str
    key: str = field(compare=False)
    """Equal for every use of one stored tensor, so that a shared weight is counted once."""
    value: tuple[int, ...] | None = None
    """The numbers of a small integer constant."""
    bits: int = 0
    """The width that it was quantized to; 0 if it was not."""
    overhead: int = 0
    """The bytes of its scales and zero points."""
    zero: bool | None = field(default=None, compare=False)
    """Whether a zero point lies in the middle of its type's range, where the reader could look."""
    scheme: Scheme | None = field(default=None, compare=False)
    """Where the source states it, as a tensor subclass does. Otherwise the chain tells."""
    input_bits: int = field(default=0, compare=False)
    """The width to which a layer that has this weight quantizes its input, with no operation for it in the graph."""
    opaque: bool = field(default=False, compare=False)
    """It is stored in a way that the reader cannot describe."""
    has_input_scale: bool = field(default=False, compare=False)
    """It holds the calibrated scale of the input that ``input_bits`` speaks of."""
    is_bad_scale: bool = field(default=False, compare=False)
    """It is, or has, a scale that is given as a plain number, and that is zero or not finite."""
    is_shared: bool = field(default=False, compare=False)
    """It is a Const's, and its key is the same in every body that holds this stored tensor."""


@dataclass(slots=True, init=False)
class PortDesc:
    """One input or output of a node, with the type of its tensor.

    >>> port = PortDesc("0", "f32", [1, 3]).as_xml_element()
    >>> port.get("precision"), [dim.text for dim in port]
    ('f32', ['1', '3'])
    """

    port_id: str
    precision: str
    shape: Sequence[Dim]
    _: KW_ONLY
    name: str
    constant: Constant | None

    def __init__(
        self,
        port_id: str,
        precision: str,
        shape: Sequence[Dim] | None = None,
        *,
        name: str = "",
        constant: Constant | None = None,
    ) -> None:
        self.port_id = port_id
        self.precision = precision
        self.shape = [] if shape is None else shape
        self.name = name
        self.constant = constant

    def as_xml_element(self) -> Element:
        """Return the ``<port>`` element, with every value as it was given."""
        element = Element(Tags.PORT, {"id": self.port_id, "precision": self.precision})
        for dim in self.shape:
            SubElement(element, Tags.DIM).text = str(dim)
        return element


@dataclass(slots=True, init=False)
class NodeDesc:
    """One operation.

    ``attrs`` are the operation's own attributes and ``notes`` what we found out about it. ``group`` is
    the path of the group that it is drawn in, ``bodies`` are the graphs that it runs, by label, and
    ``source`` is the framework's own node.

    >>> node = NodeDesc("7", "act", "ReLU", inputs=[PortDesc("0", "f32")])
    >>> [child.tag for child in node.as_xml_element()]
    ['data', 'input']
    """

    node_id: str
    name: str
    node_type: str
    attrs: dict[str, str]
    inputs: list[PortDesc]
    outputs: list[PortDesc]
    _: KW_ONLY
    notes: dict[str, str]
    group: Path
    bodies: dict[str, GraphDesc]
    source: Any = field(compare=False, repr=False)
    status: Status | None = field(compare=False, repr=False)
    """For the package's own use: what the notes say about quantization, as a typed value."""
    output_range: OutputRange | None = field(compare=False, repr=False)
    """For the package's own use, where the zero point is at hand. It follows from calibration, so no file has it."""

    def __init__(
        self,
        node_id: str,
        name: str,
        node_type: str,
        attrs: dict[str, str] | None = None,
        inputs: list[PortDesc] | None = None,
        outputs: list[PortDesc] | None = None,
        *,
        notes: dict[str, str] | None = None,
        group: Path = (),
        bodies: dict[str, GraphDesc] | None = None,
        source: Any = None,
    ) -> None:
        self.node_id = node_id
        self.name = name
        self.node_type = node_type
        self.attrs = {} if attrs is None else attrs
        self.inputs = [] if inputs is None else inputs
        self.outputs = [] if outputs is None else outputs
        self.notes = {} if notes is None else notes
        self.group = group
        self.bodies = {} if bodies is None else bodies
        self.source = source
        self.status = None
        self.output_range = None

    @property
    def type(self) -> str:
        """Another name for ``node_type``."""
        return self.node_type

    @type.setter
    def type(self, value: str) -> None:
        self.node_type = value

    def as_xml_element(self) -> Element:
        """Return the ``<layer>`` element, with every value as it was given."""
        element = Element(Tags.NODE, {"id": self.node_id, "name": self.name, "type": self.node_type})
        SubElement(element, Tags.DATA, self.attrs)
        for tag, ports in (Tags.INPUT, self.inputs), (Tags.OUTPUT, self.outputs):
            if ports:
                SubElement(element, tag).extend([port.as_xml_element() for port in ports])
        return element


@dataclass(slots=True)
class EdgeDesc:
    """A tensor's way from an output port to an input port.

    >>> EdgeDesc("0", "1", "2", "0").as_xml_element().get("to-layer")
    '2'
    """

    from_node: str
    from_port: str
    to_node: str
    to_port: str

    def as_xml_element(self) -> Element:
        """Return the ``<edge>`` element, with every value as it was given."""
        ends = self.from_node, self.from_port, self.to_node, self.to_port
        return Element(Tags.EDGE, dict(zip(("from-layer", "from-port", "to-layer", "to-port"), ends, strict=True)))


@dataclass(slots=True)
class GraphDesc:
    """Nodes and the edges between them. ``view`` records the view options that were already applied.

    >>> x = NodeDesc("0", "x", "Parameter", outputs=[PortDesc("0", "f32", [8])])
    >>> y = NodeDesc("1", "y", "Result", inputs=[PortDesc("0", "f32", [8])])
    >>> GraphDesc([x, y], [EdgeDesc("0", "0", "1", "0")], name="copy")
    <GraphDesc 'copy': 2 nodes, 1 edges>
    """

    nodes: list[NodeDesc]
    edges: list[EdgeDesc]
    _: KW_ONLY
    name: str = "Graph"
    view: dict[str, str] = field(default_factory=dict)
    recipe: dict[str, str] = field(default_factory=dict, init=False)
    """For the package's own use: the model's record of how it was compressed and is to be run, by slashed keys."""
    store: Any = field(default=None, init=False, compare=False)
    """For the package's own use: the ``Store`` of its constants' numbers, if any. No pass hands it on."""

    def __repr__(self) -> str:
        return f"<GraphDesc {self.name!r}: {len(self.nodes)} nodes, {len(self.edges)} edges>"


def clone(node: NodeDesc) -> NodeDesc:
    """Return a shallow copy, whose fields a pass may rebind. Several times faster than ``copy.copy``."""
    new = object.__new__(NodeDesc)
    new.node_id, new.name, new.node_type = node.node_id, node.name, node.node_type
    new.attrs, new.inputs, new.outputs = node.attrs, node.inputs, node.outputs
    new.notes, new.group, new.bodies = node.notes, node.group, node.bodies
    new.source, new.status, new.output_range = node.source, node.status, node.output_range
    return new


def rebuilt(graph: GraphDesc, nodes: list[NodeDesc], edges: list[EdgeDesc] | None = None, **view: str) -> GraphDesc:
    """Return ``graph`` with other nodes, and with ``view`` added to its record."""
    new = GraphDesc(nodes, graph.edges if edges is None else edges, name=graph.name, view={**graph.view, **view})
    new.recipe = graph.recipe
    return new


def walk(graph: GraphDesc) -> Iterator[NodeDesc]:
    """Yield every node, each followed by the nodes of its bodies."""
    for node in graph.nodes:
        yield node
        if node.bodies:
            for body in node.bodies.values():
                yield from walk(body)


def source_type(node: NodeDesc) -> str:
    """Return a node's type as its framework spells it."""
    return node.notes.get(SOURCE_TYPE, node.node_type)


def has_weights(node: NodeDesc) -> bool:
    return node.status is not None and node.status.weights is not None


def output_index(node: NodeDesc, port_id: str) -> int:
    """Return the position of an output port."""
    return int(port_id) - int(node.outputs[0].port_id) if len(node.outputs) > 1 else 0


def callback_arguments(graph: GraphDesc) -> list[Any]:
    """Return what a user's function gets for each node: the source's own node, or for a file the description.

    It is ``None`` for a node that we added, such as a stub, which the function would not expect.
    """
    has_sources = any(node.source is not None for node in graph.nodes)
    return [node.source if has_sources or STUB in node.notes else node for node in graph.nodes]


def common_path(first: Path, second: Path) -> Path:
    if first is second or first == second:
        return first
    depth = 0
    for mine, theirs in zip(first, second, strict=False):
        if mine != theirs:
            break
        depth += 1
    return first[:depth]
