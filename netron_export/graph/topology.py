"""Adjacency and order, by node position. Nothing here recurses along edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from netron_export.graph.desc import EdgeDesc, GraphDesc, PortDesc, output_index


class Link(NamedTuple):
    """An edge, by the positions of its nodes and the numbers of its output and its operand."""

    source: int
    output: int
    target: int
    operand: int


def sorted_positions(producers: Sequence[Sequence[int]]) -> list[int]:
    """Return positions with producers first, as near to the given order as can be. A cycle is cut anywhere."""
    order: list[int] = []
    seen = [False] * len(producers)
    for start, before in enumerate(producers):
        if seen[start]:
            continue
        seen[start] = True
        for producer in before:
            if not seen[producer]:
                break
        else:
            order.append(start)
            continue
        stack = [(start, iter(before))]
        while stack:
            for producer in stack[-1][1]:
                if not seen[producer]:
                    seen[producer] = True
                    stack.append((producer, iter(producers[producer])))
                    break
            else:
                order.append(stack.pop()[0])
    return order


def reverse(producers: Sequence[Sequence[int]]) -> list[list[int]]:
    consumers: list[list[int]] = [[] for _ in producers]
    for consumer, before in enumerate(producers):
        for producer in before:
            consumers[producer].append(consumer)
    return consumers


class Topology:
    """For each node its incoming edges, and in step with them the positions that they come from."""

    __slots__ = ("_consumers", "_order", "incoming", "nodes", "position", "producers")

    def __init__(self, graph: GraphDesc) -> None:
        self.nodes = graph.nodes
        self.position = position = {node.node_id: at for at, node in enumerate(graph.nodes)}
        self.incoming: list[list[EdgeDesc]] = [[] for _ in graph.nodes]
        self.producers: list[list[int]] = [[] for _ in graph.nodes]
        incoming, producers = self.incoming, self.producers
        for edge in graph.edges:
            at = position[edge.to_node]
            incoming[at].append(edge)
            producers[at].append(position[edge.from_node])
        self._order: list[int] | None = None
        self._consumers: list[list[int]] | None = None

    @property
    def order(self) -> list[int]:
        if self._order is None:
            self._order = sorted_positions(self.producers)
        return self._order

    @property
    def consumers(self) -> list[list[int]]:
        if self._consumers is None:
            self._consumers = reverse(self.producers)
        return self._consumers

    def operand(self, at: int, port_id: str = "0") -> int | None:
        """Return the position of the node that feeds an input. ``producers`` is in the order of the edges."""
        links = zip(self.incoming[at], self.producers[at], strict=True)
        return next((producer for edge, producer in links if edge.to_port == port_id), None)

    def links_into(self, at: int, offset: int = 0) -> list[Link]:
        """``offset`` is added to the positions."""
        links = []
        for edge in self.incoming[at]:
            producer = self.position[edge.from_node]
            output = output_index(self.nodes[producer], edge.from_port)
            links.append(Link(offset + producer, output, offset + at, int(edge.to_port)))
        return links

    def tensor(self, edge: EdgeDesc) -> PortDesc:
        """Return the output port that an edge starts from."""
        node = self.nodes[self.position[edge.from_node]]
        return node.outputs[output_index(node, edge.from_port)]
