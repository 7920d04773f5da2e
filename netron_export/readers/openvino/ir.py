"""OpenVINO IR files, versions 2 to 11, read without OpenVINO and without the weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from netron_export import ops
from netron_export.errors import ExportError
from netron_export.graph import notes
from netron_export.graph.desc import UNRANKED, Dim, EdgeDesc, GraphDesc, NodeDesc, PortDesc
from netron_export.graph.dtypes import UNKNOWN, dimension, element_type
from netron_export.graph.limits import check_depth, check_operations
from netron_export.ops.spelling import spell
from netron_export.readers import bodies
from netron_export.readers.builder import best_name, drop_usual_variable_type, graph_name, note_names
from netron_export.readers.openvino.ir_weights import Bin, attach_blobs
from netron_export.readers.openvino.recipe import recipe_of_file
from netron_export.readers.openvino.runtime import settle_kernels, take_kernel_facts
from netron_export.readers.xmlfile import Element, fault

_BODIES = {"body": ("body", "port_map"), "then_body": ("then", "then_port_map"), "else_body": ("else", "else_port_map")}
_DIGITS = [str(number) for number in range(64)]


class Level:
    """One ``<net>`` or body. Its loops take half the time of a whole export in a profile, so they stay in one piece."""

    def __init__(self, weights: Bin, depth: int) -> None:
        check_depth(depth)
        self.weights, self.depth = weights, depth
        self.graph = GraphDesc([], [])
        self.nodes: dict[str, NodeDesc] = {}
        # By the file's own layer and port ids.
        self.inputs: dict[tuple[str, str], PortDesc] = {}
        self.outputs: dict[tuple[str, str], PortDesc] = {}
        self.tensor_names: dict[tuple[str, str], list[str]] = {}  # of tensors that have several
        self.shapes: dict[tuple[str | None, ...], tuple[Dim, ...]] = {}

    def _shape(self, port: Element) -> tuple[Dim, ...]:
        texts = tuple([dim.text for dim in port])
        shape = self.shapes.get(texts)
        if shape is None:
            shape = tuple([dimension(dim.text) for dim in port if dim.tag == "dim"])
            # An <rt_info> child has no text, like an empty <dim>.
            if None not in texts:
                self.shapes[texts] = shape
        return shape

    def add_layers(self, layers: Iterable[Element]) -> None:
        nodes, input_ports, output_ports, shape_of = self.nodes, self.inputs, self.outputs, self._shape
        append, locate = self.graph.nodes.append, self.weights.locate
        for layer in layers:
            header = dict(layer.items())
            layer_id, operation = header.get("id"), header.get("type")
            if layer_id is None or not operation:
                if layer.tag != "layer":
                    continue
                raise fault(layer, "a layer has no id or no type. Save the model again.")
            if layer_id in nodes:
                raise fault(layer, f"duplicate layer id {layer_id}: two layers have it. Save the model again.")
            attrs: dict[str, str] = {}
            inputs: list[PortDesc] = []
            outputs: list[PortDesc] = []
            output_list = rest = None
            for child in layer:
                tag = child.tag
                if tag == "input":
                    for port in child:
                        # The edge brings the type; reading it here too would nearly double the time.
                        at = len(inputs)
                        desc = PortDesc(_DIGITS[at] if at < 64 else str(at), UNKNOWN, UNRANKED)
                        if input_ports.setdefault((layer_id, port.get("id")), desc) is not desc:
                            raise fault(port, f"duplicate input port id in layer {layer_id}. Save the model again.")
                        inputs.append(desc)
                elif tag == "output":
                    output_list = child
                elif tag == "data" or tag.endswith("_data"):
                    attrs.update(child.items())
                else:
                    rest = child
            if output_list is not None:
                at = len(inputs)
                for port in output_list:
                    precision = element_type(port.get("precision") or header.get("precision", ""))
                    desc = PortDesc(_DIGITS[at] if at < 64 else str(at), precision, shape_of(port))
                    if names := port.get("names"):
                        self.name_tensor(desc, layer_id, names)
                    # NNCF's exporter repeats a port for each of its consumers.
                    if output_ports.setdefault((layer_id, port.get("id")), desc) is desc:
                        outputs.append(desc)
                        at += 1
            node_type = spell(operation)
            node = nodes[layer_id] = NodeDesc(layer_id, header.get("name", ""), node_type, attrs, inputs, outputs)
            append(node)
            if node_type != operation:
                node.notes[notes.SOURCE_TYPE] = operation
            if node_type == ops.CONST:
                locate(node)
            elif node_type == ops.INPUT:
                _take_declared_type(node)
            elif node_type == "ReadValue":
                drop_usual_variable_type(node)
            if "execOrder" in attrs:
                take_kernel_facts(node)
            if rest is not None:
                self._add_rare_parts(node, layer)
        check_operations(len(nodes))

    def name_tensor(self, port: PortDesc, layer_id: str, names: str) -> None:
        if "," not in names:
            port.name = "" if names[0].isdigit() else names
            return
        listed = [name.replace("\0", ",") for name in names.replace("\\,", "\0").split(",")]
        port.name, self.tensor_names[layer_id, port.port_id] = best_name(listed), listed

    def _add_rare_parts(self, node: NodeDesc, layer: Element) -> None:
        for child in layer:
            if child.tag == "rt_info":
                for entry in child:
                    if entry.get("name", entry.tag) == "affinity" and (device := entry.get("value")):
                        node.notes[notes.BACKEND] = device
            elif child.tag in _BODIES:
                label, map_tag = _BODIES[child.tag]
                node.bodies[label] = self._read_body(node, layer, child, layer.iterfind(f"{map_tag}/*"))
        if blobs := [*layer.iterfind("blobs/*"), *layer.iterfind("weights"), *layer.iterfind("biases")]:
            first_input = layer.find("input/port")
            shape = () if first_input is None else self._shape(first_input)
            attach_blobs(node, blobs, layer.get("precision", ""), shape, self.weights)

    def add_edges(self, edges: Iterable[Element]) -> None:
        take_input, find_output, append = self.inputs.pop, self.outputs.get, self.graph.edges.append
        for edge in edges:
            get = edge.get
            from_layer, to_layer = get("from-layer"), get("to-layer")
            source, target = find_output((from_layer, get("from-port"))), take_input((to_layer, get("to-port")), None)
            if source is None or target is None:
                if edge.tag != "edge":
                    continue
                raise self._edge_fault(edge, "from" if source is None else "to")
            target.precision, target.shape = source.precision, source.shape
            append(EdgeDesc(from_layer, source.port_id, to_layer, target.port_id))

    def _edge_fault(self, edge: Element, end: str) -> ExportError:
        layer, port = edge.get(f"{end}-layer"), edge.get(f"{end}-port")
        if layer not in self.nodes:
            return fault(edge, f"edge {end} layer {layer}, which does not exist. Was the file cut or edited?")
        problem = "does not exist" if end == "from" else "does not exist or already has an edge"
        return fault(edge, f"edge {end} port {port} of layer {layer}, which {problem}. Was the file edited?")

    def _note_names_of_ends(self) -> None:
        results = {node.node_id: node for node in self.graph.nodes if node.node_type == ops.OUTPUT}
        for edge in self.graph.edges:
            if edge.to_node in results:
                note_names(results[edge.to_node], self.tensor_names.get((edge.from_node, edge.from_port), ()))
        for (layer_id, _), names in self.tensor_names.items():
            if self.nodes[layer_id].node_type == ops.INPUT:
                note_names(self.nodes[layer_id], names)

    def finish(self) -> GraphDesc:
        settle_kernels(self.graph)
        if not self.depth:
            self._note_names_of_ends()
        if any(
            node.node_type == ops.INPUT and node.outputs and node.outputs[0].shape == UNRANKED
            for node in self.graph.nodes
        ):
            _spread_unknown_rank(self.graph, self.nodes)
        return self.graph

    def _read_body(self, node: NodeDesc, layer: Element, body: Element, port_map: Iterator[Element]) -> GraphDesc:
        inner = Level(self.weights, self.depth + 1)
        inner.add_layers(body.iterfind("layers/layer"))
        inner.add_edges(body.iterfind("edges/edge"))
        entries = [entry for entry in port_map if entry.tag in ("input", "output")]
        places = {tag: _external_positions(layer, tag, entries) for tag in ("input", "output")}
        for entry in entries:
            end = inner.boundary(entry, entry.tag, entry.get("internal_layer_id"), entry.get("internal_port_id"))
            position = places[entry.tag].get(entry.get("external_port_id"))
            if purpose := entry.get("purpose"):
                end.notes[notes.PURPOSE] = purpose.replace("_", " ")
            if position is not None:
                (bodies.bind_input if entry.tag == "input" else bodies.bind_output)(end, position, dict(entry.items()))
        for edge in layer.iterfind("back_edges/edge"):
            bodies.bind_back_edge(
                inner.boundary(edge, "output", edge.get("from-layer"), edge.get("from-port")),
                inner.boundary(edge, "input", edge.get("to-layer"), edge.get("to-port")),
            )
        inner.graph.name = node.name
        return inner.finish()

    def boundary(self, entry: Element, side: str, layer_id: str, port_id: str) -> NodeDesc:
        """Return the Parameter or Result that a port map or back edge means. Old bodies have none, so add it."""
        node = self.nodes.get(layer_id)
        node_type = ops.INPUT if side == "input" else ops.OUTPUT
        if node is not None and node.node_type == node_type:
            return node
        new_id = f"{layer_id} {side} {port_id}"
        if new_id in self.nodes:
            return self.nodes[new_id]
        port = self.inputs.pop((layer_id, port_id), None) if side == "input" else self.outputs.get((layer_id, port_id))
        if node is None or port is None:
            raise fault(entry, f"a body has no layer {layer_id} with that {side}. Was the file edited?")
        end = self.nodes[new_id] = NodeDesc(new_id, f"{node.name}/{side}_{port_id}", node_type)
        self.graph.nodes.append(end)
        if side == "input":
            layer = entry.getparent().getparent().xpath("body/layers/layer[@id=$id]", id=layer_id)
            for declared in layer[0].xpath("input/port[@id=$id]", id=port_id) if layer else ():
                port.precision = element_type(declared.get("precision") or layer[0].get("precision", ""))
                port.shape = self._shape(declared)
            end.outputs.append(PortDesc("0", port.precision, port.shape))
            self.graph.edges.append(EdgeDesc(new_id, "0", layer_id, port.port_id))
        else:
            end.inputs.append(PortDesc("0", port.precision, port.shape))
            self.graph.edges.append(EdgeDesc(layer_id, port.port_id, new_id, "0"))
        return end


def _external_positions(layer: Element, side: str, entries: list[Element]) -> dict[str, int]:
    """A port map names outer ports by id, but an If's outputs in some files by position."""
    by_id = {port.get("id"): at for at, port in enumerate(layer.iterfind(f"{side}/port"))}
    if all(
        entry.get("external_port_id") in by_id for entry in entries if entry.tag == side and not entry.get("purpose")
    ):
        return by_id
    return {str(at): at for at in range(len(by_id))}


def _take_declared_type(node: NodeDesc) -> None:
    """A Parameter's attributes know ranges and an unknown rank, which its port does not."""
    declared, precision = node.attrs.pop("shape", None), node.attrs.pop("element_type", "")
    for port in node.outputs[:1]:
        if declared is not None and declared.strip("[] "):
            port.shape = tuple(map(dimension, declared.strip("[] ").split(",")))
        if port.precision == UNKNOWN:
            port.precision = element_type(precision)


def _spread_unknown_rank(graph: GraphDesc, nodes: dict[str, NodeDesc]) -> None:
    """A port without dimensions is a scalar or of unknown rank. After one of unknown rank, it is unknown too."""
    leaving: dict[str, list[EdgeDesc]] = {}
    for edge in graph.edges:
        leaving.setdefault(edge.from_node, []).append(edge)
    pending = [node for node in graph.nodes if any(port.shape == UNRANKED for port in node.outputs)]
    while pending:
        node = pending.pop()
        unranked = {port.port_id for port in node.outputs if port.shape == UNRANKED}
        for edge in leaving.get(node.node_id, ()):
            if edge.from_port in unranked:
                consumer = nodes[edge.to_node]
                consumer.inputs[int(edge.to_port)].shape = UNRANKED
                if bare := [port for port in consumer.outputs if not port.shape]:
                    pending.append(consumer)
                    for port in bare:
                        port.shape = UNRANKED


def read(tree: Iterable[tuple[Element, bool]], path: Path | None, begun: Level | None = None) -> GraphDesc:
    """Read a growing tree, and delete each layer and edge from it as soon as it is taken."""
    level = begun or Level(Bin(), 0)
    has_layers = False
    for root, complete in tree:
        # Edges wait for the layers, wherever they stand in the file.
        for section in sorted(root, key=lambda section: section.tag != "layers"):
            closed = complete or section.getnext() is not None
            count = max(len(section) - (not closed), 0)
            if section.tag == "layers":
                level.add_layers(islice(section, count))
                has_layers = closed
            elif section.tag == "edges":
                if not has_layers:
                    continue
                level.add_edges(islice(section, count))
            elif section.tag == "rt_info":
                level.graph.recipe = recipe_of_file(section)
                continue
            del section[:count]
    if not has_layers:
        raise ExportError("this <net> has no <layers>, so it is not an OpenVINO IR. Pass the model's .xml file.")
    level.graph.name = graph_name(root.get("name"))
    if path is not None:
        level.weights.read_small_values(path, level.graph)
    return level.finish()
