"""The topology-only OpenVINO IR that Netron opens. ``docs/format.md`` describes it.

It prints text directly: building elements with ``as_xml_element`` takes several times as long. A test holds
the two equal for a plain graph.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from netron_export import ops
from netron_export.display import labels
from netron_export.display.side_edges import Box, Tensor, side_edges
from netron_export.display.titles import Titles
from netron_export.display.totals import Totals, group_totals
from netron_export.graph.desc import Constant, EdgeDesc, GraphDesc, NodeDesc, PortDesc, output_index, walk
from netron_export.graph.dtypes import elements, value_text
from netron_export.graph.file_format import VIEW_KEYS
from netron_export.graph.limits import FORMAT_VERSION
from netron_export.graph.topology import Topology
from netron_export.writers.netron import safe
from netron_export.writers.netron.bodies import bound_input, bound_outputs, nested, port_words, print_bodies
from netron_export.writers.netron.layer import (
    NESTING_TYPE,
    STATUS_KEY,
    TAG,
    Attributes,
    Tags,
    header,
    layer_head,
    port_element,
    ports_element,
    row_layer,
    weight_facts,
)
from netron_export.writers.netron.levels import Level, Levels, edge, exit_map

# Netron's time to load follows the file's size. Above this many nodes, a type that an edge brings is not repeated.
_LEAN_ABOVE = 1000


class _Form(NamedTuple):
    """What layers of one kind have in common, as the like layers of all blocks do. It is printed once."""

    about: str
    data: str
    restore: str
    inputs: str
    rows: list[tuple[str, int]]
    """The word and the position of each input that is a row."""


class _File(NamedTuple):
    """What all the graphs of one file share."""

    lean: bool
    titles: Titles
    tags: Tags | None
    shared: dict[str, int]
    """A number for each weight that is used more than once, by its key."""
    forms: dict[Hashable, _Form]


def _file_for(graph: GraphDesc, tags: Tags | None) -> _File:
    nodes = list(walk(graph))
    uses = Counter(p.constant.key for node in nodes for p in node.inputs if p.constant and p.constant.value is None)
    uses.update(p.constant.key for node in nodes if node.node_type == ops.CONST for p in node.outputs if p.constant)
    shared = [key for key, count in uses.items() if count > 1]
    return _File(len(nodes) > _LEAN_ABOVE, Titles(nodes), tags, {key: number for number, key in enumerate(shared)}, {})


def _first_row(inputs: list[PortDesc]) -> int:
    """Return where the run of weights at the end of the inputs begins. Netron makes rows only of those."""
    start = len(inputs)
    while start and (constant := inputs[start - 1].constant) and constant.value is None:
        start -= 1
        if start and int(inputs[start].port_id) != int(inputs[start - 1].port_id) + 1:
            break
    return start


def _operand(link: EdgeDesc) -> int:
    return int(link.to_port)


class _Layer:
    """One ``<layer>`` that is being put together."""

    __slots__ = (
        "data", "fed", "file", "inputs", "layer_id", "lean", "level", "node", "outputs", "rows", "title", "words",
    )  # fmt: skip

    # Only a layer that has a new form needs these.
    data: Attributes
    lean: bool
    rows: list[tuple[str, int]]

    def __init__(
        self, file: _File, node: NodeDesc, layer_id: str, level: Level, words: dict[str, str] | None, title: str
    ) -> None:
        self.file, self.node, self.layer_id, self.level, self.words = file, node, layer_id, level, words
        self.title = title
        self.fed: dict[str, bool] = {}  # for each port with an edge, whether that comes from a pill
        self.inputs: list[str] = []
        self.outputs: list[str] = []

    def word(self, port_id: str) -> str:
        return self.words[port_id] if self.words else port_id

    def _fed_port(self, word: str, port: PortDesc) -> str:
        return f'<port id="{word}"/>' if self.lean else port_element(word, port)

    def _value_port(self, port: PortDesc, value: str) -> str:
        word, more = self.word(port.port_id), f' value="{self.data.add(labels.value_key(self.node, port), value)}"'
        if self.lean and port.precision in safe.PRECISIONS:
            return f'<port id="{word}"{more} precision="{port.precision}"/>'
        return port_element(word, port, more)

    def _row_port(self, word: str, at: int) -> str:
        self.rows.append((word, at))
        return self._fed_port(word, self.node.inputs[at])

    def _add_row(self, word: str, port: PortDesc, constant: Constant) -> None:
        is_weight = bool(constant.name) and elements(port.shape) != 1
        row_id = self.level.row_id(constant.name) if is_weight else f"{self.layer_id}c{port.port_id}"
        self.level.layers.append(row_layer(row_id, port, constant, self.file.shared.get(constant.key), self.file.lean))
        self.level.edges.append(edge((row_id, "0"), self.layer_id, word))

    def _input_port(self, at: int, port: PortDesc, can_be_row: bool, late_rows: list[str]) -> str:
        """A weight that cannot be a row in its place leaves a filler there, and joins ``late_rows``."""
        port_id, word = port.port_id, self.word(port.port_id)
        if port_id in self.fed:
            if self.fed[port_id]:  # a pill has no attributes
                self.data.tell_true_type("input", port_id, port)
            return self._fed_port(word, port)
        if (value := value_text(port)) is not None:
            return self._value_port(port, value)
        self.data.tell_true_type("input", port_id, port)
        if port.constant is None:
            return port_element(word, port)
        if can_be_row:
            return self._row_port(word, at)
        self.data.printed += f' input_{port_id}_row="{int(self.node.inputs[-1].port_id) + 1 + len(late_rows)}"'
        late_rows.append(self._row_port(f"{port_id}_row", at))
        return port_element(word, port, ' absent="true"')

    def _add_inputs(self) -> None:
        first_row, expected = _first_row(self.node.inputs), 0
        late_rows: list[str] = []
        for at, port in enumerate(self.node.inputs):
            number = int(port.port_id)
            if number > expected:  # Netron names the inputs by position, so a gap needs fillers
                self.inputs += [
                    f'<port id="{gap}" precision="UNSPECIFIED" absent="true"/>' for gap in range(expected, number)
                ]
            self.inputs.append(self._input_port(at, port, at >= first_row, late_rows))
            expected = number + 1
        self.inputs += late_rows

    def _add_outputs(self) -> None:
        for port in self.node.outputs:
            more = f' names="{safe.text(port.name)}"' if port.name else ""
            if port.constant and self.node.node_type == ops.CONST:
                more += f' weight="true"{weight_facts(port.constant, self.file.shared.get(port.constant.key))}'
            self.outputs.append(port_element(self.word(port.port_id), port, more))

    def _add_bodies(self) -> tuple[str, str]:
        """Return what the start tag says about the bodies, and their elements."""
        node, data = self.node, self.data
        held = Totals(inner for body in node.bodies.values() for inner in body.nodes).attributes()
        derived = [data.add(STATUS_KEY.get(key, key), value) for key, value in held.items() if key not in node.notes]
        # `kind="group"` would dissolve an operation that happens to be called so.
        derived.append(data.add("kind", "group_" if node.node_type == "group" else node.node_type))
        label, bodies = print_bodies(node, lambda owner, body: _Graph(self.file, body, owner).as_body())
        return f' derived="{" ".join(derived)}"{label}', bodies

    def _new_form(self) -> tuple[_Form, str]:
        """Return it with the elements of the bodies."""
        node, data = self.node, Attributes(self.title)
        self.data, self.rows = data, []
        self.lean = self.file.lean and node.node_type != NESTING_TYPE and not self.words
        about_notes = data.add_notes(node.notes) if node.notes else ""
        about_bodies, bodies = self._add_bodies() if node.bodies else ("", "")
        if " " in data.layer_type and data.layer_type != node.node_type:  # for the side bar
            about_bodies = f' derived="{data.add("type", node.node_type)}"'
        if data.layer_type != node.node_type or safe.is_altered(data.layer_type):
            data.restore += safe.exact("of", "type", node.node_type)
        if self.file.tags and (tag := self.file.tags.for_layer(node)):
            data.add(TAG, tag)
        self._add_inputs()
        for key, value in node.attrs.items():
            data.add(key, value)
        for at, port in enumerate(node.outputs):
            data.tell_true_type("output", at, port)
        inputs = ports_element("input", self.inputs)
        return _Form(about_notes + about_bodies, data.printed, data.restore, inputs, self.rows), bodies

    def _kind(self) -> Hashable:
        """Return all that the form depends on."""
        node, fed = self.node, self.fed
        kind: list[Hashable] = [self.title, node.node_type, len(node.inputs), len(node.notes), len(node.attrs)]
        kind += node.notes.items()
        kind += node.attrs.items()
        for port in node.inputs + node.outputs:
            value = port.constant and (port.constant.value,)
            kind += port.port_id, port.precision, tuple(port.shape), fed.get(port.port_id), value
        return tuple(kind)

    def _form(self) -> tuple[_Form, str]:
        if self.file.tags or self.node.bodies or self.inputs:
            return self._new_form()
        if (form := self.file.forms.get(kind := self._kind())) is None:
            form = self.file.forms[kind] = self._new_form()[0]
        return form, ""

    def text(self) -> str:
        node, (form, bodies) = self.node, self._form()
        for word, at in form.rows:
            if constant := node.inputs[at].constant:
                self._add_row(word, node.inputs[at], constant)
        self._add_outputs()
        head, restore = layer_head(self.layer_id, node.name, self.title, form.about)
        outputs = ports_element("output", self.outputs)
        return f"{head}<data{form.data}/>{restore}{form.restore}{form.inputs}{outputs}{bodies}</layer>\n"


class _Graph:
    """The top of the file, or the body of ``owner``."""

    def __init__(self, file: _File, graph: GraphDesc, owner: NodeDesc | None = None) -> None:
        self.file, self.nodes, self.owner, self.topology = file, graph.nodes, owner, Topology(graph)
        self.levels = Levels()
        self.homes = [self.levels.at(node.group) for node in graph.nodes]
        self.words = {node.node_id: port_words(node) for node in graph.nodes if node.bodies}
        self.outer_words = port_words(owner) if owner else {}
        self.outer_inputs = {port.port_id for port in owner.inputs} if owner else set()
        self.is_grouped = any(node.group for node in graph.nodes)
        self.aside = self._side_edges() if self.is_grouped else {}
        self.exits: dict[int, str] = {}  # the port map entry of each of the owner's outputs

    def _side_edges(self) -> dict[Tensor, set[Box]]:
        homes, producers = self.homes, self.topology.producers
        # What stays inside a group that has no groups of its own plays no part.
        outer = {level for home in set(homes) for level in home.line[:-1]}
        links = []
        for at, home in enumerate(homes):
            for producer in producers[at]:
                if home in outer or homes[producer] is not home:
                    links += self.topology.links_into(at)
                    break
        aside: dict[Tensor, set[Box]] = {}
        for tensor, target in side_edges(self.nodes, links):
            aside.setdefault(tensor, set()).add(target)
        return aside

    def _add_edges(self, at: int, layer: _Layer) -> None:
        links = self.topology.incoming[at]
        for link in sorted(links, key=_operand) if len(links) > 1 else links:
            origin = self.topology.position[link.from_node]
            producer = self.nodes[origin]
            source = str(origin), self.words[link.from_node][link.from_port] if producer.bodies else link.from_port
            if self.homes[origin] is not layer.level:
                output = output_index(producer, link.from_port)
                tensor, aside = producer.outputs[output], self.aside.get((origin, output), ())
                source = layer.level.reach(source, self.homes[origin], tensor, tensor.name or producer.name, aside)
                if at in aside:
                    layer.level.side_edges.append(edge(source, layer.layer_id, layer.word(link.to_port)))
                    continue
            layer.level.edges.append(edge(source, layer.layer_id, layer.word(link.to_port)))
            layer.fed[link.to_port] = producer.node_type == ops.INPUT

    def _tie_to_owner(self, layer: _Layer, owner: NodeDesc) -> None:
        node = layer.node
        if (operand := bound_input(node)) in self.outer_inputs:
            layer.inputs.append(port_element("outer", node.outputs[0]))
            layer.level.edges.append(edge(("", self.outer_words[operand]), layer.layer_id, "outer"))
        for output in bound_outputs(node, owner):
            layer.outputs = [port_element("outer", node.inputs[0])]
            self.exits[output] = exit_map(self.outer_words[owner.outputs[output].port_id], (layer.layer_id, "outer"))

    def content(self) -> list[str]:
        for at, node in enumerate(self.nodes):
            title = header(node, self.file.titles)
            layer = _Layer(self.file, node, str(at), self.homes[at], self.words.get(node.node_id), title)
            self._add_edges(at, layer)
            if self.owner is not None:
                self._tie_to_owner(layer, self.owner)
            layer.level.layers.append(layer.text())
        if self.is_grouped:
            self.levels.describe(group_totals(self.nodes), self.file.titles, self.file.tags)
        out: list[str] = []
        self.levels.top.print_content(out)
        return out

    def as_body(self) -> str:
        content = self.content()
        return nested(list(self.exits.values()), content)


def render(graph: GraphDesc, tags: Tags | None = None) -> bytes:
    view = "".join(f' {key}="{safe.text(graph.view[key])}"' for key in VIEW_KEYS if key in graph.view)
    head = (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<net name="{safe.text(graph.name)}" version="11" netron_export="{FORMAT_VERSION}"{view}>\n'
    )
    entries = [f'<entry key="{safe.text(key)}" value="{safe.text(value)}"/>\n' for key, value in graph.recipe.items()]
    recipe = f"\n<recipe>\n{''.join(entries)}</recipe>" if entries else ""
    return "".join([head, *_Graph(_file_for(graph, tags), graph).content(), recipe, "\n</net>\n"]).encode()
