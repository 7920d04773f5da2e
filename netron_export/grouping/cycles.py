"""Keeps groups from drawing a cycle that the model does not have."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence

from netron_export.graph.desc import Path
from netron_export.graph.groups import renamed
from netron_export.graph.topology import Topology, reverse, sorted_positions
from netron_export.support.text import unique


def _cycles(producers: list[list[int]]) -> list[list[int]]:
    """Return the strongly connected sets of more than one box, by Kosaraju's two passes."""
    consumers, seen, cycles = reverse(producers), [False] * len(producers), []
    for start in reversed(sorted_positions(producers)):
        if not seen[start]:
            seen[start] = True
            component = [start]
            for box in component:
                for consumer in consumers[box]:
                    if not seen[consumer]:
                        seen[consumer] = True
                        component.append(consumer)
            if len(component) > 1:
                cycles.append(component)
    return cycles


class _Schedule:
    """Runs the nodes of a tangle in thought. A box runs as far as it can, but gives its results away only when it
    is closed. Where no box can finish, the cheapest is closed early, which cuts it.
    """

    def __init__(self, tangle: list[list[int]], producers: list[list[int]], costs: list[tuple[int, int]]) -> None:
        self.costs = costs
        self.box_of = {at: number for number, box in enumerate(tangle) for at in box}
        self.consumers: dict[int, list[int]] = {at: [] for at in self.box_of}
        self.waiting = dict.fromkeys(self.box_of, 0)
        for at in self.box_of:
            for producer in producers[at]:
                if producer in self.box_of:
                    self.consumers[producer].append(at)
                    self.waiting[at] += 1
        self.left = [len(box) for box in tangle]
        self.open: list[list[int]] = [[] for _ in tangle]
        self.closed: list[list[list[int]]] = [[] for _ in tangle]
        self.closable: list[tuple[tuple[int, int], int]] = []  # a heap of boxes, by the cost of closing each now

    def _run(self, at: int) -> list[int]:
        """Run a node, and return its consumers in the same box."""
        box = self.box_of[at]
        self.open[box].append(at)
        self.left[box] -= 1
        inside = [consumer for consumer in self.consumers[at] if self.box_of[consumer] == box]
        if not self.left[box]:
            heapq.heappush(self.closable, ((0, 0), box))
        elif len(inside) < len(self.consumers[at]):
            heapq.heappush(self.closable, (self.costs[box], box))
        return inside

    def _close_cheapest(self) -> list[int]:
        """End the open piece of a box, and return its consumers in other boxes."""
        _, box = heapq.heappop(self.closable)
        piece = self.open[box]
        outside = [consumer for at in piece for consumer in self.consumers[at] if self.box_of[consumer] != box]
        if piece and (outside or not self.left[box]):
            self.closed[box].append(piece)
            self.open[box] = []
        return outside

    def pieces(self) -> list[list[list[int]]]:
        """Return the pieces of each box, which can run one after another."""
        ready = [at for at, count in self.waiting.items() if not count]
        while ready or self.closable:
            for consumer in self._run(ready.pop()) if ready else self._close_cheapest():
                self.waiting[consumer] -= 1
                if not self.waiting[consumer]:
                    ready.append(consumer)
        return self.closed


class _Untangler:
    def __init__(self, topology: Topology, paths: list[Path], movable: Sequence[bool], free: Iterable[int]) -> None:
        self.paths, self.movable = paths, movable
        self.rank = rank = [0] * len(paths)
        for place, at in enumerate(topology.order):
            rank[at] = place
        # Without the edges that close the model's own cycles.
        self.producers = [[p for p in before if rank[p] < rank[at]] for at, before in enumerate(topology.producers)]
        for at in free:
            self.producers[at] = []

    def boxes(self, members: list[int], depth: int) -> dict[str | int, list[int]]:
        """Return the members of each group at this depth by its name, and each loose node by its position."""
        boxes: dict[str | int, list[int]] = {}
        paths = self.paths
        for at in members:
            key = paths[at][depth] if len(paths[at]) > depth else at
            if key in boxes:
                boxes[key].append(at)
            else:
                boxes[key] = [at]
        return boxes

    def tangles(self, boxes: list[list[int]]) -> list[list[list[int]]]:
        box_of = {at: number for number, box in enumerate(boxes) for at in box}
        find, before = box_of.get, self.producers
        if all(find(p, number) <= number for at, number in box_of.items() for p in before[at]):
            return []
        producers = [
            sorted({find(p, number) for at in box for p in before[at]} - {number}) for number, box in enumerate(boxes)
        ]
        return [[boxes[number] for number in sorted(cycle)] for cycle in _cycles(producers)]

    def _hosts_upstream(self, hosted: dict[int, int], guests: list[int]) -> dict[int, int]:
        reads = dict(hosted)
        for at in guests:
            reads[at] = 0
            for producer in self.producers[at]:
                reads[at] |= reads.get(producer, 0)
        return reads

    def _hosts_downstream(self, hosted: dict[int, int], guests: list[int]) -> dict[int, int]:
        feeds = dict.fromkeys(guests, 0)
        for at in (*hosted, *reversed(guests)):
            for producer in self.producers[at]:
                if producer in feeds:
                    feeds[producer] |= hosted.get(at) or feeds[at]
        return feeds

    def _is_fixed(self, box: list[int]) -> bool:
        return not all(self.movable[at] for at in box)

    def absorb(self, tangle: list[list[int]], depth: int) -> None:
        """Move what reads from a group and also feeds it, such as a mask shaped after layer 0, into that group."""
        paths = self.paths
        hosts = [box for box in tangle if len(paths[box[0]]) > depth and self._is_fixed(box)]
        # A set of hosts is a number with one bit for each.
        hosted = {at: 1 << number for number, box in enumerate(hosts) for at in box}
        guests = [at for box in tangle for at in box if at not in hosted and self.movable[at]]
        guests.sort(key=self.rank.__getitem__)
        reads, feeds = self._hosts_upstream(hosted, guests), self._hosts_downstream(hosted, guests)
        for at in guests:
            if both := reads[at] & feeds[at]:
                first_host = hosts[(both & -both).bit_length() - 1]
                paths[at] = paths[first_host[0]][: depth + 1] + paths[at][depth:]

    def split(self, tangle: list[list[int]], depth: int, taken: dict[str, int]) -> None:
        """Cut groups into pieces. The largest piece of each keeps the name."""
        costs = [(2 if self._is_fixed(box) else 1, len(box)) for box in tangle]
        for pieces in _Schedule(tangle, self.producers, costs).pieces():
            largest = max(pieces, key=len)
            for piece in pieces:
                if piece is not largest:
                    group = self.paths[piece[0]][depth]
                    name = renamed(group, unique(group, taken))
                    for at in piece:
                        self.paths[at] = (*self.paths[at][:depth], name, *self.paths[at][depth + 1 :])

    def settle(self, members: list[int], depth: int) -> list[list[int]]:
        """Untangle one level, and return the members of its groups."""
        boxes = self.boxes(members, depth)
        if len(boxes) < len(members) and (tangles := self.tangles(list(boxes.values()))):
            for tangle in tangles:
                self.absorb(tangle, depth)
            boxes = self.boxes(members, depth)
            taken = {key: 1 for key in boxes if isinstance(key, str)}
            for tangle in self.tangles(list(boxes.values())):
                self.split(tangle, depth, taken)
            boxes = self.boxes(members, depth)
        return [box for key, box in boxes.items() if isinstance(key, str) and len(box) > 2]


def untangle(topology: Topology, paths: list[Path], movable: Sequence[bool], free: Iterable[int] = ()) -> None:
    """Change ``paths``: first move the ``movable`` nodes, then split what still makes a cycle: ``relu (2)``.

    The edges into the ``free`` nodes do not count.
    """
    untangler = _Untangler(topology, paths, movable, free)
    pending = [(topology.order, 0)]
    while pending:
        members, depth = pending.pop()
        pending += [(group, depth + 1) for group in untangler.settle(members, depth)]
