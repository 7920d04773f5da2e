"""The topology-only OpenVINO IR that Netron opens. ``docs/format.md`` describes it.

It prints text directly: building elements with ``as_xml_element`` takes several times as long. A test holds
the two equal for a plain graph.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from netron_export.graph import labels, notes, ops
from netron_export.graph.desc import EdgeDesc, GraphDesc, NodeDesc, PortDesc, output_index, walk
from netron_export.graph.dtypes import value_text
from netron_export.graph.file_format import VIEW_KEYS
from netron_export.graph.limits import FORMAT_VERSION
from netron_export.graph.totals import Totals, group_totals
from netron_export.writers import netron_safe as safe
from netron_export.writers.netron_layer import STATUS_KEY, Attributes, layer_head, layer_type, row_layer, weight_facts
from netron_export.writers.netron_levels import Level, Levels, edge, exit_map, ports_element

# Netron's time to load follows the file's size. Above this many nodes, a type that an edge brings is not repeated.
_LEAN_ABOVE = 1000
_CONTROLS = {"If": {"0": "condition"}, "Loop": {"0": "trip_count", "1": "condition"}}


def _port(port_id: str, port: PortDesc, more: str = "") -> str:
    return f'<port id="{port_id}"{more}{safe.port_tail(port.precision, tuple(port.shape))}'


def _bound_outputs(node: NodeDesc, owner: NodeDesc) -> list[int]:
    """Return the outputs of a body's owner that this node of the body gives."""
    if node.node_type != ops.OUTPUT or node.outputs or node.group or not node.inputs:
        return []
    positions = node.notes.get(notes.OUTER_OUTPUT, "").split(",")
    return [int(at) for at in positions if at.isdecimal() and len(at) < 9 and int(at) < len(owner.outputs)]


def _port_words(node: NodeDesc) -> dict[str, str]:
    """A port's id labels its pill in the body, so add the name that the body has for it: ``2_state``."""
    words = {port.port_id: port.port_id for port in (*node.inputs, *node.outputs)}
    words.update(
        (port_id, f"{port_id}_{role}")
        for port_id, role in _CONTROLS.get(node.node_type, {}).items()
        if port_id in words
    )
    for inner in reversed(list(node.bodies.values())[-1].nodes):
        bound = [node.outputs[at].port_id for at in _bound_outputs(inner, node)]
        for port_id in [inner.notes.get(notes.OUTER_INPUT, "")] if inner.node_type == ops.INPUT else bound:
            if port_id in words:
                words[port_id] = f"{port_id}_{safe.port_label(inner.name)}"
    return words


class _Printer:
    def __init__(self, graph: GraphDesc) -> None:
        nodes = list(walk(graph))
        self.lean = len(nodes) > _LEAN_ABOVE
        uses = Counter(p.constant.key for node in nodes for p in node.inputs if p.constant and p.constant.value is None)
        uses.update(p.constant.key for node in nodes if node.node_type == ops.CONST for p in node.outputs if p.constant)
        self.shared = {key: number for number, key in enumerate(key for key, count in uses.items() if count > 1)}

    def content(self, graph: GraphDesc, owner: NodeDesc | None = None) -> tuple[list[str], dict[int, str]]:
        """Return the layers and edges of a graph, and for a body the port map entry of each of its owner's outputs."""
        levels, nodes = Levels(), graph.nodes
        position = {node.node_id: at for at, node in enumerate(nodes)}
        words = {node.node_id: _port_words(node) for node in nodes if node.bodies}
        outer = _port_words(owner) if owner else {}
        operands = {port.port_id for port in owner.inputs} if owner else set()
        incoming: list[list[EdgeDesc]] = [[] for _ in nodes]
        for link in graph.edges:
            incoming[position[link.to_node]].append(link)
        homes = [levels.at(node.group) for node in nodes]
        exits: dict[int, str] = {}
        for at, node in enumerate(nodes):
            level, layer_id, own_words = homes[at], str(at), words.get(node.node_id)
            links = incoming[at] if len(incoming[at]) < 2 else sorted(incoming[at], key=lambda link: int(link.to_port))
            fed: dict[str, bool] = {}  # for each port with an edge, whether that comes from a pill
            for link in links:
                origin = position[link.from_node]
                producer = nodes[origin]
                source = str(origin), words[link.from_node][link.from_port] if producer.bodies else link.from_port
                if homes[origin] is not level:
                    tensor = producer.outputs[output_index(producer, link.from_port)]
                    source = level.reach(source, homes[origin], tensor, tensor.name or producer.name)
                level.edges.append(edge(source, layer_id, own_words[link.to_port] if own_words else link.to_port))
                fed[link.to_port] = producer.node_type == ops.INPUT
            inputs, outputs = [], []
            if owner is not None:
                operand = node.notes.get(notes.OUTER_INPUT, "")
                if (
                    node.node_type == ops.INPUT
                    and operand in operands
                    and node.outputs
                    and not (node.inputs or node.group)
                ):
                    inputs.append(_port("outer", node.outputs[0]))
                    level.edges.append(edge(("", outer[operand]), layer_id, "outer"))
                for output in _bound_outputs(node, owner):
                    outputs = [_port("outer", node.inputs[0])]
                    exits[output] = exit_map(outer[owner.outputs[output].port_id], (layer_id, "outer"))
            level.layers.append(self._layer(node, layer_id, level, fed, own_words, inputs, outputs))
        out: list[str] = []
        levels.top.print_content(out, group_totals(nodes) if any(node.group for node in nodes) else {})
        return out, exits

    def _inputs(
        self,
        node: NodeDesc,
        layer_id: str,
        level: Level,
        fed: dict[str, bool],
        words: dict[str, str] | None,
        data: Attributes,
    ) -> Iterator[str]:
        """Yield the input ports. Netron makes rows only of the last ones, so an earlier row is added at the end."""
        inputs, lean = node.inputs, self.lean and node.node_type != "TensorIterator" and not words
        trailing = len(inputs)
        while trailing and (constant := inputs[trailing - 1].constant) and constant.value is None:
            trailing -= 1
            if trailing and int(inputs[trailing].port_id) != int(inputs[trailing - 1].port_id) + 1:
                break
        moved: list[str] = []
        written = 0
        for at, port in enumerate(inputs):
            port_id, constant = port.port_id, port.constant
            # Netron names the inputs by position, so a gap needs a filler.
            while written < int(port_id):
                yield f'<port id="{written}" precision="UNSPECIFIED" absent="true"/>'
                written += 1
            written += 1
            word = words[port_id] if words else port_id
            if port_id in fed:
                if fed[port_id]:  # a pill has no attributes
                    data.tell_true_type("input", port_id, port)
                yield f'<port id="{word}"/>' if lean else _port(word, port)
            elif constant is None:
                data.tell_true_type("input", port_id, port)
                yield _port(word, port)
            elif (value := value_text(port)) is not None:
                more = f' value="{data.add(labels.value_key(node, port), value)}"'
                yield (
                    f'<port id="{word}"{more} precision="{port.precision}"/>'
                    if lean and port.precision in safe.PRECISIONS
                    else _port(word, port, more)
                )
            else:
                data.tell_true_type("input", port_id, port)
                if at < trailing:
                    yield _port(word, port, ' absent="true"')
                    word = f"{port_id}_row"
                    data.printed += f' input_{port_id}_row="{int(inputs[-1].port_id) + 1 + len(moved)}"'
                row_id = f"{layer_id}c{port_id}"
                level.layers.append(row_layer(row_id, port, constant, self.shared.get(constant.key), self.lean))
                level.edges.append(edge((row_id, "0"), layer_id, word))
                text = f'<port id="{word}"/>' if lean else _port(word, port)
                if at < trailing:
                    moved.append(text)
                else:
                    yield text
        yield from moved

    def _layer(
        self, node: NodeDesc, layer_id: str, level: Level, fed: dict[str, bool], words: dict[str, str] | None,
        inputs: list[str], outputs: list[str],
    ) -> str:  # fmt: skip
        written_type = layer_type(node)
        data = Attributes(written_type)
        more = data.add_notes(node.notes) if node.notes else ""
        bodies = ""
        if node.bodies:
            held = Totals(inner for body in node.bodies.values() for inner in body.nodes).attributes()
            derived = [
                data.add(STATUS_KEY.get(key, key), value) for key, value in held.items() if key not in node.notes
            ]
            # `kind="group"` would dissolve an operation that happens to be called so.
            derived.append(data.add("kind", "group_" if node.node_type == "group" else node.node_type))
            more += f' derived="{" ".join(derived)}"'
            label, bodies = self._bodies(node)
            more += label
        if written_type != node.node_type or safe.is_altered(written_type):
            data.restore += safe.exact("of", "type", node.node_type)
        inputs += self._inputs(node, layer_id, level, fed, words, data)
        for key, value in node.attrs.items():
            data.add(key, value)
        for at, port in enumerate(node.outputs):
            data.tell_true_type("output", at, port)
            extra = f' names="{safe.text(port.name)}"' if port.name else ""
            if port.constant and node.node_type == ops.CONST:
                extra += f' weight="true"{weight_facts(port.constant, self.shared.get(port.constant.key))}'
            outputs.append(_port(words[port.port_id] if words else port.port_id, port, extra))
        head, restore = layer_head(layer_id, node.name, written_type, more)
        return (
            f"{head}<data{data.printed}/>{restore}{data.restore}"
            f"{ports_element('input', inputs)}{ports_element('output', outputs)}{bodies}</layer>\n"
        )

    def _body(self, node: NodeDesc, body: GraphDesc) -> str:
        content, exits = self.content(body, node)
        return f"<port_map>{''.join(exits.values())}</port_map><body>{''.join(content)}</body>"

    def _bodies(self, node: NodeDesc) -> tuple[str, str]:
        """A layer has room for one body. Several, as of an If, become boxes in it, joined by one for each output."""
        if len(node.bodies) == 1:
            [(label, body)] = node.bodies.items()
            return f' body_label="{safe.text(label)}"', self._body(node, body)
        words, inner = _port_words(node), Level()
        givers: list[list[str]] = [[] for _ in node.outputs]
        for number, (label, body) in enumerate(node.bodies.items()):
            bound = {parameter.notes.get(notes.OUTER_INPUT) for parameter in body.nodes}
            ports = [port for port in node.inputs if port.port_id in bound]
            for port in ports:
                inner.edges.append(edge(("", words[port.port_id]), f"b{number}", words[port.port_id]))
            inputs = ports_element("input", [_port(words[port.port_id], port) for port in ports])
            given = sorted({at for result in body.nodes for at in _bound_outputs(result, node)})
            for at in given:
                givers[at].append(f"b{number}")
            outputs = ports_element(
                "output", [_port(words[node.outputs[at].port_id], node.outputs[at]) for at in given]
            )
            head, restore = layer_head(f"b{number}", label, "TensorIterator")
            inner.layers.append(
                f'{head}<data kind="branch"/>{restore}{inputs}{outputs}{self._body(node, body)}</layer>\n'
            )
        condition = [port for port in node.inputs[:1] if port.port_id == "0"]
        exits = []
        for at, port in enumerate(node.outputs):
            if len(givers[at]) < 2:
                exits += [exit_map(words[port.port_id], (giver, words[port.port_id])) for giver in givers[at]]
                continue
            sources = [(("", words["0"]), first) for first in condition]
            sources += [((giver, words[port.port_id]), port) for giver in givers[at]]
            inner.edges += [edge(source, f"m{at}", str(number)) for number, (source, _) in enumerate(sources)]
            inputs = ports_element("input", [_port(str(number), tensor) for number, (_, tensor) in enumerate(sources)])
            inner.layers.append(
                f'<layer id="m{at}" name="output {at}" type="TakenBranch"><data kind="merge"/>{inputs}'
                f"<output>{_port('out', port)}</output></layer>\n"
            )
            exits.append(exit_map(words[port.port_id], (f"m{at}", "out")))
        out: list[str] = []
        inner.print_content(out, {})
        return "", f"<port_map>{''.join(exits)}</port_map><body>{''.join(out)}</body>"


def render(graph: GraphDesc) -> bytes:
    view = "".join(f' {key}="{safe.text(graph.view[key])}"' for key in VIEW_KEYS if key in graph.view)
    out = [
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<net name="{safe.text(graph.name)}" version="11" netron_export="{FORMAT_VERSION}"{view}>\n'
    ]
    out += _Printer(graph).content(graph)[0]
    out.append("\n</net>\n")
    return "".join(out).encode()
