"""Model Explorer's JSON: groups are namespaces, bodies are subgraphs, and the colours are in the file."""

from __future__ import annotations

import json
import re
from typing import Any

from netron_export import ops
from netron_export.display import interface, labels
from netron_export.display.colours import Palette, Share
from netron_export.display.titles import Titles
from netron_export.display.totals import Totals, group_totals
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, Path, PortDesc, output_index, walk
from netron_export.graph.dtypes import type_text
from netron_export.graph.topology import Topology
from netron_export.support.text import unique, visible

Json = dict[str, Any]

# The page keeps nodes and graphs in plain objects, which have these keys already.
_RESERVED = dict.fromkeys(
    "__proto__ constructor toString toLocaleString valueOf hasOwnProperty isPrototypeOf propertyIsEnumerable "
    "__defineGetter__ __defineSetter__ __lookupGetter__ __lookupSetter__".split(),
    1,
)


def _identifier(name: str, taken: dict[str, int]) -> str:
    return unique(visible(name).replace("___group___", "_group_") or "unnamed", taken)


def _namespace(path: Path) -> str:
    # A slash would start another level, and a backslash may escape the slash that does.
    return "/".join([visible(name).replace("/", "\u2215").replace("\\", "\u2216") or "unnamed" for name in path])


def _pairs(values: dict[str, str]) -> list[Json]:
    return [{"key": key, "value": value} for key, value in values.items()]


def _tensor(position: int, port: PortDesc) -> Json:
    facts = {"tensor_shape": type_text(port)}
    if name := port.constant.name if port.constant else port.name:
        facts["tensor_name"] = name
    return {"id": str(position), "attrs": _pairs(facts)}


def _node(node: NodeDesc, identifier: str, title: str, namespace: str, share: Share | None) -> Json:
    shown = labels.attributes(node)
    status = {notes.STATUS: shown.pop(notes.STATUS)} if notes.STATUS in node.notes else {}
    entry: Json = {
        "id": identifier,
        "label": visible(title),
        "namespace": namespace,
        "attrs": [
            *_pairs(status),
            {"key": "name", "value": node.name},
            {"key": "type", "value": node.node_type},
            *_pairs(shown),
        ],
        "inputsMetadata": [_tensor(int(port.port_id), port) for port in node.inputs if port.constant],
        "outputsMetadata": [_tensor(at, port) for at, port in enumerate(node.outputs)],
    }
    if share:
        entry["style"] = {"backgroundColor": share.colour, "textColor": "#000000"}
    return entry


def _title(topology: Topology, at: int, titles: Titles) -> str:
    node = topology.nodes[at]
    title = titles.layer(node)
    if title in ops.ENDS:
        return interface.public_name(node, interface.tensor_names(topology, at)) or title
    return title


def _group_colours(palette: Palette, totals: dict[Path, Totals]) -> dict[Path, str]:
    """A box has one colour here, so a mixed group has none, and only its title tells."""
    shares = {
        path: [own] if (own := palette.kind(path)) else palette.group(group) for path, group in totals.items() if path
    }
    return {path: parts[0].colour for path, parts in shares.items() if len(parts) == 1}


def _add_graph(
    graph: GraphDesc, name: str, graphs: list[Json], graph_ids: dict[str, int], titles: Titles, palette: Palette
) -> str:
    topology, totals = Topology(graph), group_totals(graph.nodes)
    headed = {path: titles.group(path[-1], totals[path]) for path in totals if path}
    namespaces = {path: _namespace(tuple(headed[path[: at + 1]] for at in range(len(path)))) for path in totals}
    taken = dict(_RESERVED)
    identifiers = [_identifier(node.name, taken) for node in graph.nodes]
    entry: Json = {
        "id": _identifier(name, graph_ids),
        "nodes": [],
        "groupNodeAttributes": {namespaces[path]: group.attributes() for path, group in totals.items()},
        "groupNodeConfigs": [
            {
                "namespaceRegex": "^" + re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", namespaces[path]) + "$",
                "backgroundColor": colour,
                "textColor": "#000000",
            }
            for path, colour in _group_colours(palette, totals).items()
        ],
    }
    graphs.append(entry)
    for at, node in enumerate(graph.nodes):
        title = _title(topology, at, titles)
        described = _node(node, identifiers[at], title, namespaces[node.group], palette.layer(node))
        described["incomingEdges"] = [
            {
                "sourceNodeId": identifiers[producer],
                "sourceNodeOutputId": str(output_index(graph.nodes[producer], edge.from_port)),
                "targetNodeInputId": edge.to_port,
            }
            for edge, producer in zip(topology.incoming[at], topology.producers[at], strict=True)
        ]
        if node.bodies:
            names = {label: f"{node.name}: {label}" if len(node.bodies) > 1 else node.name for label in node.bodies}
            described["subgraphIds"] = [
                _add_graph(body, names[label], graphs, graph_ids, titles, palette)
                for label, body in node.bodies.items()
            ]
        entry["nodes"].append(described)
    return str(entry["id"])


def graphs_of(graph: GraphDesc) -> list[Json]:
    graphs: list[Json] = []
    _add_graph(graph, graph.name, graphs, dict(_RESERVED), Titles(walk(graph)), Palette(graph))
    return graphs


def render(graph: GraphDesc) -> str:
    return json.dumps({"label": visible(graph.name), "graphs": graphs_of(graph)}, separators=(",", ":"))
