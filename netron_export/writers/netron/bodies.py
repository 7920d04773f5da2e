"""How the bodies of a Loop, an If or a call are tied to the layer that runs them."""

from __future__ import annotations

from collections.abc import Callable

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.writers.netron import safe
from netron_export.writers.netron.layer import NESTING_TYPE, layer_head, port_element, ports_element
from netron_export.writers.netron.levels import Level, edge, exit_map

_CONTROLS = {"If": {"0": "condition"}, "Loop": {"0": "trip_count", "1": "condition"}}

BodyPrinter = Callable[[NodeDesc, GraphDesc], str]


def bound_outputs(node: NodeDesc, owner: NodeDesc) -> list[int]:
    """Return the outputs of a body's owner that this node of the body gives."""
    if node.node_type != ops.OUTPUT or node.outputs or node.group or not node.inputs:
        return []
    positions = node.notes.get(notes.OUTER_OUTPUT, "").split(",")
    return [int(at) for at in positions if at.isdecimal() and len(at) < 9 and int(at) < len(owner.outputs)]


def bound_input(node: NodeDesc) -> str | None:
    """Return the input of a body's owner that this node of the body takes."""
    is_plain_input = node.node_type == ops.INPUT and node.outputs and not node.inputs and not node.group
    return node.notes.get(notes.OUTER_INPUT) if is_plain_input else None


def port_words(node: NodeDesc) -> dict[str, str]:
    """A port's id labels its pill in the body, so add the name that the body has for it: ``2_state``."""
    words = {port.port_id: port.port_id for port in (*node.inputs, *node.outputs)}
    names = dict(_CONTROLS.get(node.node_type, {}))
    for inner in reversed(list(node.bodies.values())[-1].nodes):
        if inner.node_type == ops.INPUT:
            names[inner.notes.get(notes.OUTER_INPUT, "")] = safe.port_label(inner.name)
        for at in bound_outputs(inner, node):
            names[node.outputs[at].port_id] = safe.port_label(inner.name)
    return words | {port_id: f"{port_id}_{name}" for port_id, name in names.items() if port_id in words}


class _Branches:
    """A layer has room for one body. Several, as of an If, become boxes in it, joined by one for each output."""

    def __init__(self, node: NodeDesc) -> None:
        self.node, self.words, self.level = node, port_words(node), Level()
        self.givers: list[list[str]] = [[] for _ in node.outputs]

    def add_branch(self, box: str, label: str, body: GraphDesc, printed: str) -> None:
        node, words = self.node, self.words
        taken = {parameter.notes.get(notes.OUTER_INPUT) for parameter in body.nodes}
        inputs = [port for port in node.inputs if port.port_id in taken]
        self.level.edges += [edge(("", words[port.port_id]), box, words[port.port_id]) for port in inputs]
        given = sorted({at for result in body.nodes for at in bound_outputs(result, node)})
        for at in given:
            self.givers[at].append(box)
        ports = "".join(
            ports_element(tag, [port_element(words[port.port_id], port) for port in listed])
            for tag, listed in (("input", inputs), ("output", [node.outputs[at] for at in given]))
        )
        head, restore = layer_head(box, label, NESTING_TYPE)
        self.level.layers.append(f'{head}<data kind="branch"/>{restore}{ports}{printed}</layer>\n')

    def exit(self, at: int) -> str:
        """Return the port map entry of an output. One that several branches give comes from a box that joins them."""
        port, givers = self.node.outputs[at], self.givers[at]
        word, box = self.words[port.port_id], f"m{at}"
        if len(givers) < 2:
            return "".join(exit_map(word, (giver, word)) for giver in givers)
        sources = [(("", self.words["0"]), first) for first in self.node.inputs[:1] if first.port_id == "0"]
        sources += [((giver, word), port) for giver in givers]
        inputs = []
        for number, (source, tensor) in enumerate(sources):
            self.level.edges.append(edge(source, box, str(number)))
            inputs.append(port_element(str(number), tensor))
        self.level.layers.append(
            f'<layer id="{box}" name="output {at}" type="TakenBranch"><data kind="merge"/>'
            f"{ports_element('input', inputs)}<output>{port_element('out', port)}</output></layer>\n"
        )
        return exit_map(word, (box, "out"))


def nested(exits: list[str], content: list[str]) -> str:
    return f"<port_map>{''.join(exits)}</port_map><body>{''.join(content)}</body>"


def print_bodies(node: NodeDesc, print_body: BodyPrinter) -> tuple[str, str]:
    """Return what the layer's start tag says about its bodies, and their elements."""
    if len(node.bodies) == 1:
        [(label, body)] = node.bodies.items()
        return f' body_label="{safe.text(label)}"', print_body(node, body)
    branches = _Branches(node)
    for number, (label, body) in enumerate(node.bodies.items()):
        branches.add_branch(f"b{number}", label, body, print_body(node, body))
    exits = [branches.exit(at) for at in range(len(node.outputs))]
    content: list[str] = []
    branches.level.print_content(content)
    return "", nested(exits, content)
