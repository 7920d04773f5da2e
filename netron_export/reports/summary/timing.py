"""Where the time of a profiled model goes."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from netron_export.display import labels
from netron_export.display.tables import Table
from netron_export.display.text import percent
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.graph.numbers import whole_number
from netron_export.selection.patterns import Finder, path_text

_LISTED = 10


def _time(node: NodeDesc) -> int:
    return whole_number(node.notes.get(notes.TIME))


class Timing:
    def __init__(self, graph: GraphDesc) -> None:
        finder = Finder(graph)
        timed = [at for at, node in enumerate(finder.nodes) if notes.TIME in node.notes and _time(node) > 0]
        self.slowest = sorted((finder.nodes[at] for at in timed), key=_time, reverse=True)[:_LISTED]
        self.by_type: Counter[str] = Counter()
        self.by_module: Counter[str] = Counter()
        for at in timed:
            node = finder.nodes[at]
            self.by_type[node.node_type] += _time(node)
            # The same module of all blocks is one entry: it is the kind of layer that one can change.
            module = re.sub(r"\.[0-9]+(?=\.|$)", ".*", path_text(finder.modules[at]))
            self.by_module[module or "(no module)"] += _time(node)

    def to_dict(self) -> dict[str, Any]:
        slowest = [
            {
                "name": node.name,
                "type": node.node_type,
                "precision": node.notes.get(notes.PRECISION),
                "time_us": _time(node),
            }
            for node in self.slowest
        ]
        return {
            "slowest": slowest,
            "time_by_type": dict(self.by_type.most_common()),
            "time_by_module": dict(self.by_module.most_common()),
        }

    def _cells(self, time: int) -> list[str]:
        return [f"{time:,} us", percent(time, self.by_type.total())]

    def tables(self) -> list[Table]:
        kernels = [
            [
                *self._cells(_time(node)),
                node.node_type,
                node.notes.get(notes.STATUS, ""),
                node.notes.get(notes.PRECISION, ""),
                labels.module_name(node),
            ]
            for node in self.slowest
        ]
        return [
            Table(("time", "share", "type", "status", "runs in", "name"), kernels, "Slowest kernels"),
            *[
                Table(
                    (title, "Time", "Share"), [[name, *self._cells(time)] for name, time in times.most_common(_LISTED)]
                )
                for title, times in (("Time by type", self.by_type), ("Time by module", self.by_module))
            ],
        ]
