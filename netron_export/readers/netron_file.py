"""Our own exports, read back as the graph that was written. ``docs/format.md`` describes them."""

from __future__ import annotations

import json
import re

from netron_export import ops
from netron_export.errors import ExportError
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, Constant, EdgeDesc, GraphDesc, NodeDesc, Path, PortDesc, walk
from netron_export.graph.dtypes import UNKNOWN, dimension, element_type
from netron_export.graph.file_format import ABOUT_PORTS, RECORDED_BY, STATUS_ATTRIBUTE, VIEW_KEYS
from netron_export.graph.groups import Group, Kind
from netron_export.graph.limits import FORMAT_VERSION, MAX_GROUP_DEPTH, check_depth
from netron_export.readers import user_graph
from netron_export.readers.xmlfile import Element, fault

End = tuple[str, str]
_MADE_NAMES = {
    Kind.PARTITION: re.compile(r"partition [0-9]+"),
    Kind.RANGE: re.compile(r"(?s).*\[[0-9]+-[0-9]+\]"),
    Kind.BLOCK: re.compile(r"(?:block|branch|part|region)\[[0-9]+\]"),
    Kind.PLUMBING: re.compile(r"shapes and masks"),
}


def _restore_group_kinds(graph: GraphDesc, mode: str) -> None:
    """Give groups their kinds. A file of format 1 has only the mode and the names, which it made in these ways."""
    if mode == "function":
        return
    nodes = list(walk(graph))
    has_clusters = mode in ("qdq", "partitions") or any(
        notes.BACKEND in n.notes or notes.PARTITION in n.notes for n in nodes
    )
    # A cluster is named after its operation.
    clusters = {n.group for n in nodes if has_clusters and n.group[-1:] in ((n.name,), (n.notes.get(notes.CLUSTER),))}

    def known(path: Path) -> Group:
        made = next((kind for kind, pattern in _MADE_NAMES.items() if pattern.fullmatch(path[-1])), Kind.MODULE)
        return Group(path[-1], Kind.CLUSTER if path in clusters else made)

    paths = {path: tuple(known(path[: at + 1]) for at in range(len(path))) for path in {node.group for node in nodes}}
    for node in nodes:
        node.group = paths[node.group]


def _exact(layer: Element) -> dict[tuple[str, str], str]:
    return {
        (field, entry.get(field)): str(json.loads(entry.attrib["json"]))
        for entry in layer.iterchildren("exact")
        for field in ("of", "key", "value")
        if field in entry.attrib
    }


def _name(layer: Element) -> str:
    """A row whose id is its weight's name does not repeat it."""
    return _exact(layer).get(("of", "name"), layer.get("name", layer.get("id")))


def _group_name(layer: Element) -> Group:
    return Group(_name(layer), Kind(layer.get("group", Kind.OWN.value)))


def _number(port_id: str) -> str:
    """Port ids may have a word after their number."""
    return str(int(port_id.partition("_")[0]))


def _typed(port_id: str, port: Element) -> PortDesc:
    shape = UNRANKED if port.get("rank") else tuple([dim.get("is") or dimension(dim.text) for dim in port])
    return PortDesc(
        port_id, port.get("type") or element_type(port.get("precision", "")), shape, name=port.get("names", "")
    )


def _constant(name: str, facts: Element) -> Constant:
    # Each element is one use. Uses of one tensor carry the same number.
    constant = Constant(name, "", None, int(facts.get("bits", 0)), int(facts.get("scale_bytes", 0)))
    constant.key = f"shared {facts.get('shared')}" if "shared" in facts.attrib else f"single {id(constant)}"
    constant.is_shared = "shared" in facts.attrib
    return constant


def _row(port_id: str, layer: Element) -> PortDesc:
    data, port = layer.find("data"), _typed(port_id, layer.find("output/port"))
    if port.precision == UNKNOWN and not port.shape:
        port.precision = element_type(data.attrib["element_type"])
        port.shape = tuple([dimension(dim) for dim in data.attrib["shape"].split(",") if dim])
    port.constant = _constant(_name(layer), data)
    return port


class _Level:
    """The top of a graph or one of its groups, able to trace a tensor through the boundaries."""

    def __init__(self, element: Element, path: Path = (), parent: _Level | None = None, layer_id: str = "") -> None:
        if len(path) > MAX_GROUP_DEPTH:
            raise fault(element, f"groups are nested more than {MAX_GROUP_DEPTH} deep, which is the limit.")
        self.path, self.parent, self.layer_id = path, parent, layer_id
        self.feeds: dict[End, End] = {
            (edge.get("to-layer"), edge.get("to-port")): (edge.get("from-layer"), edge.get("from-port"))
            for edge in (*element.iterfind("edges/edge"), *element.iterfind("side_edges/edge"))
        }
        self.layers: dict[str, Element] = {}
        self.rows: dict[str, Element] = {}
        self.groups: dict[str, tuple[_Level, dict[str, End]]] = {}
        for layer in element.iterfind("layers/layer"):
            key = layer.attrib["id"]
            if key in self.layers or key in self.groups:
                raise fault(layer, f"duplicate layer id {key}: two layers have it. Export the model again.")
            if layer.get("type") == ops.CONST and layer.find("data[@offset]") is not None:
                self.rows[key] = layer
            elif key.startswith("g"):
                exits = {
                    entry.get("external_port_id"): (entry.get("internal_layer_id"), entry.get("internal_port_id"))
                    for entry in layer.iterfind("port_map/output")
                }
                self.groups[key] = _Level(layer.find("body"), (*path, _group_name(layer)), self, key), exits
            elif key != "caption":
                self.layers[key] = layer

    def levels(self) -> list[_Level]:
        levels = [self]
        for level in levels:
            levels += [group for group, _ in level.groups.values()]
        return levels

    def origin(self, end: End) -> End:
        level = self
        for _ in range(2 * MAX_GROUP_DEPTH + 1):
            if end[0] in level.groups:
                level, exits = level.groups[end[0]]
                end = exits[end[1]]
            elif not end[0] and level.parent is not None:
                end, level = level.parent.feeds[level.layer_id, end[1]], level.parent
            else:
                break
        return end


def _bodies(layer: Element, depth: int) -> dict[str, GraphDesc]:
    body = layer.find("body")
    if body is None:
        return {}
    if "body_label" in layer.attrib:
        return {layer.get("body_label"): _graph(body, depth)}
    branches = [branch for branch in body.iterfind("layers/layer") if branch.attrib["id"].startswith("b")]
    return {_name(branch): _graph(branch.find("body"), depth) for branch in branches}


def _input(port: Element, layer_id: str, level: _Level, data: dict[str, str], edges: list[EdgeDesc]) -> PortDesc:
    word = port.attrib["id"]
    described, source = _typed(_number(word), port), level.feeds.get((layer_id, word))
    if "value" in port.attrib:
        text = data.pop(port.get("value"))
        value = tuple([int(number) for number in text.strip("[]").split(",")])
        described.shape = (len(value),) if text.startswith("[") else ()
        described.constant = Constant("", "", value)
    elif source is not None and source[0] in level.rows:
        return _row(described.port_id, level.rows[source[0]])
    elif source is not None:
        origin = level.origin(source)
        edges.append(EdgeDesc(origin[0], _number(origin[1]), layer_id, described.port_id))
    return described


def _output(port: Element, name: str) -> PortDesc:
    described = _typed(_number(port.get("id")), port)
    described.constant = _constant(name, port) if port.get("weight") else None
    return described


def _own_ports(layer: Element, side: str) -> list[Element]:
    """Leave out the fillers, and the ports that tie a body to its owner."""
    return [port for port in layer.iterfind(f"{side}/port") if port.attrib["id"] != "outer" and not port.get("absent")]


def _node(layer: Element, level: _Level, edges: list[EdgeDesc], depth: int) -> NodeDesc:
    layer_id, exact = layer.get("id"), _exact(layer)
    name = exact.get(("of", "name"), layer.get("name", ""))
    node = NodeDesc(layer_id, name, exact.get(("of", "type"), layer.attrib["type"]))
    node.group, node.bodies = level.path, _bodies(layer, depth + 1)
    for body in node.bodies.values():
        body.name = name
    data = {key: exact.get(("value", key), value) for key, value in layer.find("data").items()}
    for key in layer.get("derived", "").split():
        del data[key]
    for key in layer.get("notes", "").split():
        node.notes[notes.STATUS if key == STATUS_ATTRIBUTE else exact.get(("key", key), key)] = data.pop(key)
    inputs = [_input(port, layer_id, level, data, edges) for port in _own_ports(layer, "input")]
    node.inputs = sorted(inputs, key=lambda port: int(port.port_id))
    node.outputs = [_output(port, name) for port in _own_ports(layer, "output")]
    node.attrs = {exact.get(("key", key), key): value for key, value in data.items() if not ABOUT_PORTS.fullmatch(key)}
    return node


def _graph(element: Element, depth: int) -> GraphDesc:
    check_depth(depth)
    edges: list[EdgeDesc] = []
    nodes = [_node(layer, level, edges, depth) for level in _Level(element).levels() for layer in level.layers.values()]
    nodes.sort(key=lambda node: int(node.node_id))
    edges.sort(key=lambda edge: int(edge.to_node))
    return GraphDesc(nodes, edges)


def check_version(root: Element) -> None:
    version = root.get("netron_export")
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ExportError(
            f"this export has format version {version[:20]}, newer than version {FORMAT_VERSION}, which this release "
            "reads. Upgrade netron-export."
        )


def read(root: Element) -> GraphDesc:
    try:
        graph = _graph(root, 0)
    except (KeyError, ValueError, AttributeError, TypeError) as error:
        raise ExportError(f"this export is damaged or was edited ({error!r:.100}). Export the model again.") from error
    graph.name = root.get("name", graph.name)
    graph.view = {key: root.get(key) for key in VIEW_KEYS if key in root.attrib}
    graph.recipe = {entry.get("key", ""): entry.get("value", "") for entry in root.iterfind("recipe/entry")}
    version = root.get("netron_export")
    if version != str(FORMAT_VERSION):
        graph.view.setdefault(RECORDED_BY, version)
    if version == "1":
        _restore_group_kinds(graph, graph.view.get("group", ""))
    return user_graph.read(graph)
