"""Cuts a part out of a graph."""

from __future__ import annotations

from netron_export import ops
from netron_export.errors import ExportError
from netron_export.graph import notes
from netron_export.graph.desc import EdgeDesc, GraphDesc, NodeDesc, PortDesc, rebuilt
from netron_export.graph.topology import Topology
from netron_export.grouping.modes import group_nodes
from netron_export.quantization.ranges import constant_nodes
from netron_export.selection.patterns import Finder, Patterns, each_of
from netron_export.support.text import visible


def _neighbourhood(topology: Topology, centre: list[int], hops: int) -> set[int]:
    """Walk upstream and downstream apart: a layer's siblings on a shared mask are not its neighbours."""
    reached = set(centre)
    for links in topology.producers, topology.consumers:
        seen = front = set(centre)
        for _ in range(min(hops, len(links))):
            front = {other for at in front for other in links[at]} - seen
            if not front:
                break
            seen |= front
        reached |= seen
    return reached


def _with_constants(topology: Topology, chosen: set[int]) -> set[int]:
    static, pending = constant_nodes(topology), list(chosen)
    while pending:
        fresh = {p for p in topology.producers[pending.pop()] if static[p]} - chosen
        chosen |= fresh
        pending += fresh
    return chosen


def _adjacent_ends(topology: Topology, chosen: set[int]) -> set[int]:
    """Return the model's inputs and outputs that touch a chosen node."""
    ends = set()
    for at in chosen:
        for other in (*topology.producers[at], *topology.consumers[at]):
            if topology.nodes[other].node_type in (ops.INPUT, ops.OUTPUT):
                ends.add(other)
    return ends


def _cut(graph: GraphDesc, topology: Topology, chosen: set[int]) -> tuple[list[NodeDesc], list[EdgeDesc]]:
    """Keep the chosen nodes, and end each tensor that enters or leaves them in one stub."""
    nodes, position = graph.nodes, topology.position
    kept = chosen | _adjacent_ends(topology, chosen)
    entering: dict[tuple[str, str], NodeDesc] = {}
    leaving: dict[tuple[str, str], list[NodeDesc]] = {}
    edges = []
    for edge in graph.edges:
        source, target, tensor = position[edge.from_node], position[edge.to_node], (edge.from_node, edge.from_port)
        if source in kept and target in kept:
            edges.append(edge)
        elif target in kept:
            if tensor not in entering:
                port = topology.tensor(edge)
                entering[tensor] = NodeDesc(
                    f"\0in {len(entering)}", f"{nodes[source].name} (cut)", ops.INPUT,
                    outputs=[PortDesc("0", port.precision, port.shape)], notes={notes.STUB: "from outside"},
                )  # fmt: skip
            edges.append(EdgeDesc(entering[tensor].node_id, "0", edge.to_node, edge.to_port))
        elif source in chosen:
            leaving.setdefault(tensor, []).append(nodes[target])
    stubs: list[NodeDesc] = []
    for tensor, readers in leaving.items():
        edges.append(EdgeDesc(*tensor, f"\0out {len(stubs)}", "0"))
        port = topology.tensor(edges[-1])
        others = f" and {len(readers) - 1} more" if len(readers) > 1 else ""
        stubs.append(
            NodeDesc(
                edges[-1].to_node, f"{readers[0].name}{others} (cut)", ops.OUTPUT,
                inputs=[PortDesc("0", port.precision, port.shape)], notes={notes.STUB: "to outside"},
            )
        )  # fmt: skip
    return [*entering.values(), *[nodes[at] for at in sorted(kept)], *stubs], edges


def select(graph: GraphDesc, only: Patterns | None, around: str | None, hops: int) -> GraphDesc:
    """Keep what matches ``only``, or lies within ``hops`` of ``around``, or with both what does both."""
    wishes = []
    if only is not None:
        wishes.append(f"only {', '.join(each_of(only))}")
    if around is not None:
        wishes.append(f"{hops} hops around {around}")
    record = visible(", ".join(wishes))
    if not wishes or graph.view.get("cut") == record:
        return graph
    topology, finder = Topology(graph), Finder(graph)
    chosen = set(range(len(graph.nodes)) if only is None else finder.find_on_top(only))
    if around is not None:
        chosen &= _neighbourhood(topology, sorted(finder.find_on_top(around, names_first=True)), hops)
    if not chosen:
        raise ExportError(f"nothing in {only!r} lies within {hops} hops of {around!r}. Give just one of the two.")
    nodes, edges = _cut(graph, topology, _with_constants(topology, chosen))
    part = rebuilt(graph, nodes, edges, cut=record)
    if part.view.get("group", "function") == "function":
        return part
    # Groups that were made for the whole graph would be wrappers around the part.
    return group_nodes(part, "none")
