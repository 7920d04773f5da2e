"""The dataflow from each output back to the inputs, with each node printed once.

The operand with the most behind it continues in the same column, and only the others are indented. So the
indentation grows with the logarithm of the graph's size at worst, and not at all along a chain.
"""

from __future__ import annotations

from collections.abc import Iterator

from netron_export import ops
from netron_export.display import labels
from netron_export.graph import notes
from netron_export.graph.desc import EdgeDesc, GraphDesc, output_index
from netron_export.graph.topology import Topology
from netron_export.support.text import clipped, visible
from netron_export.writers.text.terminal import BOLD, DIM, Style

_LONGEST_VALUE = 120


def _spanning_forest(topology: Topology) -> tuple[list[int], dict[int, tuple[int, int]], list[int]]:
    """Return the roots, the consumer and edge under which each other node is printed, and the size of each tree."""
    nodes, producers = topology.nodes, topology.producers
    height = [0] * len(nodes)
    for at in topology.order:
        height[at] = 1 + max([height[producer] for producer in producers[at]], default=0)
    roots, parent, visited = [], {}, []
    seen = [False] * len(nodes)
    sinks = sorted(
        (at for at, users in enumerate(topology.consumers) if not users),
        key=lambda at: nodes[at].node_type != ops.OUTPUT,
    )
    for root in (*sinks, *reversed(topology.order)):
        stack: list[tuple[int, tuple[int, int] | None]] = [(root, None)]
        while stack:
            at, way = stack.pop()
            if not seen[at]:
                seen[at] = True
                visited.append(at)
                if way is None:
                    roots.append(at)
                else:
                    parent[at] = way
                # The longest way first, so that it is the residual connection that becomes a reference.
                ways = sorted(enumerate(producers[at]), key=lambda pair: height[pair[1]])
                stack += [(producer, (at, number)) for number, producer in ways]
    size = [1] * len(nodes)
    for at in reversed(visited):
        if at in parent:
            size[parent[at][0]] += size[at]
    return roots, parent, size


def _definition(topology: Topology, at: int, style: Style) -> str:
    node = topology.nodes[at]
    shown = [
        f"{key}={clipped(value, _LONGEST_VALUE)}"
        for key, value in labels.attributes(node).items()
        if key != notes.STATUS
    ]
    return "  ".join(
        filter(None, [f"%{at}", *style.node(node), visible(node.name), style.coloured(" ".join(shown), DIM)])
    )


def _operand_label(topology: Topology, at: int, edge: EdgeDesc) -> str:
    """Say which input and which output an edge joins, where there is a choice."""
    producer = topology.nodes[topology.position[edge.from_node]]
    operand = f"{edge.to_port}: " if len(topology.producers[at]) > 1 else ""
    output = f"output {output_index(producer, edge.from_port)} of " if len(producer.outputs) > 1 else ""
    return operand + output


def _tree_lines(graph: GraphDesc, style: Style) -> Iterator[str]:
    topology = Topology(graph)
    roots, parent, size = _spanning_forest(topology)
    # Each item: the start of its line, the indentation below it, its node, and whether it is a reference.
    stack = [("", "", root, False) for root in reversed(roots)]
    while stack:
        start, indent, at, is_reference = stack.pop()
        if is_reference:
            yield start + style.coloured(f"see %{at}  {graph.nodes[at].name}", DIM)
            continue
        yield start + _definition(topology, at, style)
        operands = []
        for number, (edge, producer) in enumerate(zip(topology.incoming[at], topology.producers[at], strict=True)):
            operands.append((_operand_label(topology, at, edge), producer, parent.get(producer) != (at, number)))
        main = max(
            (operand for operand in operands if not operand[2]), key=lambda operand: size[operand[1]], default=None
        )
        if main is not None:
            stack.append((indent + style.arrow + main[0], indent, main[1], False))
        for number, (label, producer, refers) in enumerate(
            reversed([operand for operand in operands if operand is not main])
        ):
            branch, below = (style.stem, style.branch) if number else ("   ", style.last)
            stack.append((f"{indent}  {below}{label}", f"{indent}  {branch}", producer, refers))


def dataflow(graph: GraphDesc, style: Style, title: str | None = None) -> Iterator[str]:
    """Yield the tree of a graph, and then that of each function and body in it."""
    if not graph.nodes or any(node.node_type != ops.FUNCTION for node in graph.nodes):
        yield style.coloured(f"Dataflow of {title or graph.name}", BOLD)
        yield from _tree_lines(graph, style)
        yield ""
    for node in graph.nodes:
        for label, body in node.bodies.items():
            yield from dataflow(body, style, node.name if node.node_type == ops.FUNCTION else f"{node.name}: {label}")
