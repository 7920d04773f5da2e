"""The headers and colours of the boxes, which the page puts on what Netron has loaded."""

from __future__ import annotations

from netron_export import ops
from netron_export.display import interface
from netron_export.display.colours import Palette, Share
from netron_export.display.titles import MARKS, Titles
from netron_export.display.totals import Totals
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, walk
from netron_export.graph.topology import Topology
from netron_export.support.text import clipped, percent, visible
from netron_export.writers.html.badges import Badges, Json

_WIDEST = 48


class Boxes:
    """The printer asks it for a number for each box, and writes that into the file."""

    def __init__(self, graph: GraphDesc, badges: Badges) -> None:
        self.badges, self.titles, self.palette = badges, Titles(walk(graph)), Palette(graph)
        self.boxes: list[Json] = []
        topology = Topology(graph)
        ends = [(at, node) for at, node in enumerate(graph.nodes) if node.node_type in ops.ENDS]
        self.pills = {id(node): interface.public_name(node, interface.tensor_names(topology, at)) for at, node in ends}
        self.inputs = [(node.name, self.pills[id(node)]) for _, node in ends if node.node_type == ops.INPUT]

    def _number(self, box: Json) -> str:
        self.boxes.append(box)
        return str(len(self.boxes) - 1)

    def _badge(self, words: list[str | None], share: Share | None) -> Json:
        text = " ".join(clipped(visible(word), _WIDEST) for word in words if word)
        return self.badges.badge(text, share and share.colour)

    def _group_badges(self, name: str, totals: Totals, own: Share | None) -> list[Json]:
        shares = self.palette.group(totals)
        if self.palette.is_diff:
            return [
                self._badge([name], None),
                *[self._badge([str(totals.changes[s.meaning]), s.meaning], s) for s in shares],
            ]
        if len(shares) == 1 and own is None:
            return [self._badge([name, shares[0].meaning], shares[0])]
        return [self._badge([name], own), *[self._badge([s.meaning, percent(s.fraction, 1)], s) for s in shares]]

    def for_layer(self, node: NodeDesc) -> str | None:
        facts = node.notes
        if node.bodies:
            totals = Totals(inner for body in node.bodies.values() for inner in body.nodes)
            name = f"{facts.get(notes.BACKEND, node.name)} {node.node_type}"
            return self._number({"badges": self._group_badges(name, totals, None)})
        if id(node) in self.pills and node.node_type == ops.OUTPUT and notes.CHANGE not in facts:
            return self._number({"pill": self.pills[id(node)]})
        share = self.palette.layer(node)
        if share is None and node.status is None and node.node_type != ops.VECTORS:
            return None
        mark, detail = MARKS.get(facts.get(notes.CHANGE, "")), facts.get(notes.CHANGE_DETAIL, facts.get(notes.STATUS))
        kind = facts.get(notes.TENSOR_TYPE, node.node_type)
        words = [mark, self.titles.own_name(node), kind, detail, self.titles.number_text(node, " ")]
        return self._number({"type": node.node_type, "badges": [self._badge(words, share)]})

    def for_group(self, path: Path, totals: Totals) -> str:
        badges = self._group_badges(path[-1], totals, self.palette.kind(path))
        return self._number({"name": visible(path[-1]), "badges": badges})

    def legend(self) -> list[Json]:
        metric = self.palette.metric
        title = [self.badges.badge(metric.title)] if metric else []
        if metric and metric.lower_is_worse:
            title.append(self.badges.badge(f"fewer {metric.unit} is worse"))
        return title + [self.badges.badge(visible(meaning), colour) for meaning, colour in self.palette.legend()]
