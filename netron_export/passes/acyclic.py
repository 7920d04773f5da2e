"""Keeps groups from drawing a cycle that the model does not have."""

from __future__ import annotations

import heapq
from collections.abc import Sequence

from netron_export.graph.desc import Path
from netron_export.graph.text import unique
from netron_export.graph.topology import Topology, reverse, sorted_positions


def _cycles(producers: list[list[int]]) -> list[list[int]]:
    """Return the strongly connected sets of more than one box, by Kosaraju's two passes."""
    consumers, seen, found = reverse(producers), [False] * len(producers), []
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
                found.append(component)
    return found


class _Untangler:
    def __init__(self, topology: Topology, paths: list[Path], movable: Sequence[bool]) -> None:
        self.paths, self.movable = paths, movable
        self.rank = rank = [0] * len(paths)
        for place, at in enumerate(topology.order):
            rank[at] = place
        # Without the edges that close the model's own cycles.
        self.producers = [[p for p in before if rank[p] < rank[at]] for at, before in enumerate(topology.producers)]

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

    def absorb(self, tangle: list[list[int]], depth: int) -> None:
        """Move what reads from a group and also feeds it, such as a mask shaped after layer 0, into that group."""
        paths = self.paths
        hosts = [box for box in tangle if len(paths[box[0]]) > depth and not all(self.movable[at] for at in box)]
        hosted = {at: 1 << number for number, box in enumerate(hosts) for at in box}
        guests = sorted(
            (at for box in tangle for at in box if at not in hosted and self.movable[at]), key=self.rank.__getitem__
        )
        reads = dict(hosted)
        for at in guests:
            reads[at] = 0
            for producer in self.producers[at]:
                reads[at] |= reads.get(producer, 0)
        feeds = dict.fromkeys(guests, 0)
        for at in (*hosted, *reversed(guests)):
            for producer in self.producers[at]:
                if producer in feeds:
                    feeds[producer] |= hosted.get(at) or feeds[at]
        for at in guests:
            if both := reads[at] & feeds[at]:
                host = hosts[(both & -both).bit_length() - 1]
                paths[at] = paths[host[0]][: depth + 1] + paths[at][depth:]

    def pieces(self, tangle: list[list[int]]) -> list[list[list[int]]]:
        """Cut the boxes of a tangle into pieces that can run one after another, the small and movable ones first."""
        box_of = {at: number for number, box in enumerate(tangle) for at in box}
        consumers: dict[int, list[int]] = {at: [] for at in box_of}
        waiting = dict.fromkeys(box_of, 0)
        for at in box_of:
            for producer in self.producers[at]:
                if producer in box_of:
                    consumers[producer].append(at)
                    waiting[at] += 1
        cost = [(1 + (not all(self.movable[at] for at in box)), len(box)) for box in tangle]
        left = [len(box) for box in tangle]
        ready: list[list[int]] = [[] for _ in tangle]
        pieces: list[list[list[int]]] = [[] for _ in tangle]
        choices: list[tuple[tuple[int, int], int]] = []
        fresh = [at for at, count in waiting.items() if not count]
        while fresh or choices:
            if fresh:
                at = fresh.pop()
                number = box_of[at]
                ready[number].append(at)
                left[number] -= 1
                inside = [consumer for consumer in consumers[at] if box_of[consumer] == number]
                if not left[number] or len(inside) < len(consumers[at]):
                    heapq.heappush(choices, (cost[number] if left[number] else (0, 0), number))
                released = inside
            else:
                number = heapq.heappop(choices)[1]
                released = [c for at in ready[number] for c in consumers[at] if box_of[c] != number]
                if ready[number] and (released or not left[number]):
                    pieces[number].append(ready[number])
                    ready[number] = []
            for consumer in released:
                waiting[consumer] -= 1
                if not waiting[consumer]:
                    fresh.append(consumer)
        return pieces

    def settle(self, members: list[int], depth: int) -> list[list[int]]:
        """Untangle one level, and return the members of its groups."""
        boxes = self.boxes(members, depth)
        if len(boxes) < len(members) and (tangles := self.tangles(list(boxes.values()))):
            for tangle in tangles:
                self.absorb(tangle, depth)
            boxes = self.boxes(members, depth)
            taken = {key: 1 for key in boxes if isinstance(key, str)}
            for tangle in self.tangles(list(boxes.values())):
                for pieces in self.pieces(tangle):
                    largest = max(pieces, key=len)
                    for piece in pieces:
                        if piece is not largest:
                            name = unique(self.paths[piece[0]][depth], taken)
                            for at in piece:
                                self.paths[at] = (*self.paths[at][:depth], name, *self.paths[at][depth + 1 :])
            boxes = self.boxes(members, depth)
        return [box for key, box in boxes.items() if isinstance(key, str) and len(box) > 2]


def untangle(topology: Topology, paths: list[Path], movable: Sequence[bool]) -> None:
    """Change ``paths``: first move the ``movable`` nodes, then split what still makes a cycle: ``relu (2)``."""
    untangler = _Untangler(topology, paths, movable)
    pending = [(topology.order, 0)]
    while pending:
        members, depth = pending.pop()
        pending += [(group, depth + 1) for group in untangler.settle(members, depth)]
