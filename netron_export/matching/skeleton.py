"""A folded graph reduced to what a diff compares: no counters, no order, and quantizers as a property of edges."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import Constant, GraphDesc, NodeDesc, PortDesc, has_weights, output_index
from netron_export.graph.dtypes import type_text
from netron_export.graph.limits import FORMAT_VERSION
from netron_export.graph.numbers import whole_number
from netron_export.graph.topology import Topology
from netron_export.matching.attributes import plain_attributes
from netron_export.matching.interface import names_of_ends
from netron_export.ops import inserted
from netron_export.quantization.quantizers import quantizer_bits
from netron_export.support.text import clipped, visible

Source = tuple[int, int]
"""A node's position, and that of its output."""
Steps = tuple[str, ...]
"""What quantizers, and the arithmetic that comes with them, did to a tensor."""

_COUNTER = re.compile(r"_[0-9]+|(?:^|(?<=/))[0-9]+$")
_ALONG = "scales along axis "
_FIRST_RANGE = 1_000_000
# Whether a quantizer is signed follows from the calibration data.
_CALIBRATED = frozenset({"dtype", "output_dtype", "quant_min", "quant_max", "level_low", "level_high", "metatype"})
STATE_ID = "variable_id"


def next_readers(nodes: Sequence[NodeDesc]) -> dict[int, list[int]]:
    """For each node that keeps a tensor for the next run or round, return the nodes that then give it."""
    states: dict[str, list[int]] = {}
    back_edges: dict[str, list[int]] = {}
    for at, node in enumerate(nodes):
        if node.node_type == "ReadValue" and STATE_ID in node.attrs:
            states.setdefault(node.attrs[STATE_ID], []).append(at)
        elif notes.BACK_EDGE_FROM in node.notes:
            back_edges.setdefault(node.name, []).append(at)
    readers = {}
    for at, node in enumerate(nodes):
        if node.node_type == "Assign":
            readers[at] = states.get(node.attrs.get(STATE_ID, ""), [])
        elif notes.BACK_EDGE_TO in node.notes:
            targets = node.notes[notes.BACK_EDGE_TO]
            names = [targets] if targets in back_edges else targets.split(", ")
            readers[at] = [reader for name in names for reader in back_edges.get(name, ())]
    return readers


def weights_of(node: NodeDesc) -> Iterator[Constant]:
    if has_weights(node):
        ports = ops.op_of(node).weights
        for port in node.inputs:
            if port.constant and port.port_id in ports and len(port.shape) > 1:
                yield port.constant


def shared_weights(nodes: Sequence[NodeDesc]) -> dict[int, int]:
    """For each layer whose weight is also another's, return how often that weight is used."""
    keys = [(at, weight.key) for at, node in enumerate(nodes) for weight in weights_of(node)]
    uses = Counter(key for _, key in keys)
    return {at: uses[key] for at, key in keys if uses[key] > 1}


def stem(name: str) -> str:
    """Return a name without its counters, which change with every conversion, and what a quantizer appended."""
    return _COUNTER.sub("", inserted.float_name(clipped(visible(name))))


def _compared_attributes(node: NodeDesc) -> dict[str, str]:
    attributes = plain_attributes(node)
    if "variable_id" in attributes:
        attributes["variable_id"] = stem(attributes["variable_id"])
    return attributes


def plain_type(port: PortDesc) -> str:
    """PyTorch numbers its symbolic sizes, as ``s77``."""
    return re.sub(r"(?<=[\[,*+(/ -])[su][0-9]+", "s", type_text(port))


def family(node: NodeDesc) -> str:
    """A quantizer may split a FullyConnected into a MatMul and an Add."""
    form = ops.op_of(node).float_form or node.node_type
    return "MatMul" if form == "FullyConnected" else form


def operand_ids(node: NodeDesc) -> dict[str, str]:
    """Return the ports that an integer operator numbers otherwise than its float form, by their ids.

    Its ranges stand between its operands. Here they come last.
    """
    op = ops.op_of(node)
    if not op.float_form or not node.inputs:
        return {}
    count = min(whole_number(node.inputs[-1].port_id) + 1, _FIRST_RANGE)
    ranges: dict[str, str] = {}
    operands: dict[str, str] = {}
    for number in range(count):
        port_id = str(number)
        if port_id in op.ranges:
            ranges[port_id] = str(_FIRST_RANGE + number)
        else:
            operands[port_id] = str(len(operands))
    return ranges | operands


def _is_calibrated(key: str) -> bool:
    return key in _CALIBRATED or bool(re.fullmatch(r"arg[0-9]|scale|zero_point", key))


def _describe(node: NodeDesc, version: int) -> str:
    """Say what an inserted node does, with whatever about it is not the usual."""
    bits = quantizer_bits(node) if version > 1 or notes.BITS not in node.notes else 0
    usual = {"auto_broadcast": "numpy", "levels": str(1 << min(bits, 64)), "to": "1"}
    settings = []
    for key, value in sorted(plain_attributes(node).items()):
        if not _is_calibrated(key) and usual.get(key) != value:
            settings.append(f"{key}={value}")
    if version >= 3 and notes.RANGE_AXES in node.notes:
        settings.append(_ALONG + node.notes[notes.RANGE_AXES])
    action = node.node_type
    if ops.op_of(node).is_quantizer:
        action = f"{bits}-bit" if bits else "quantized"
    elif node.node_type in ("Multiply", "Convert"):
        action = "rescaled"
    if settings:
        return f"{action} ({' '.join(settings)})"
    return action


def _axes_in(step: str) -> str:
    return step.partition(_ALONG)[2]


def _extended(before: Steps, node: NodeDesc, step: str) -> Steps:
    """A Q and its DQ are one step, and so are a cast and the multiplication after it."""
    undoes_it = before and node.node_type == ops.DEQUANTIZE and _axes_in(step) in ("", _axes_in(before[-1]))
    if undoes_it or (before and before[-1] == step == "rescaled"):
        return before
    return (*before[-8:], step)


class Skeleton:
    """Lists by position in the graph. ``order`` leaves out the quantizers, and ``feeds`` looks through them."""

    def __init__(self, graph: GraphDesc, topology: Topology, version: int, whole_layers: Container[str]) -> None:
        self.graph, self.nodes, self.topology = graph, graph.nodes, topology
        self.version, self._whole_layers = version, whole_layers
        self.order: list[int] = []
        self.feeds: list[dict[str, Source]] = [{} for _ in self.nodes]
        self.quantizers: dict[int, dict[str, Steps]] = {}
        self.users: list[list[tuple[int, str, int]]] = [[] for _ in self.nodes]
        self.stems: list[str] = []
        self.attributes: list[dict[str, str]] = []
        self.tensor_names: dict[int, list[str]] = {}
        self.next_readers: dict[int, list[int]] = {}
        self._skipped: dict[int, Source] = {}  # what each node that is left out passes on
        self._steps: dict[int, Steps] = {}  # what was done to a node's output, for the layers after it

    def fill(self) -> None:
        for at in self.topology.order:
            self._add(at)
        self._tie_states()
        for at in self.order:
            for port_id, (producer, output) in self.feeds[at].items():
                self.users[producer].append((at, port_id, output))
        for node in self.nodes:
            self.stems.append(f"{node.notes.get(notes.MODULE, '')} {stem(node.name)}")
            self.attributes.append(_compared_attributes(node))
        self.tensor_names = names_of_ends(self.topology)
        if self.version > 2:
            for at, count in shared_weights(self.nodes).items():
                self.attributes[at] = self.attributes[at] | {"uses of its weight": str(count)}

    def _tie_states(self) -> None:
        """Make the reader of a state a feed of its writer, so that the two are paired together."""
        self.next_readers = next_readers(self.nodes)
        writers = set()
        for at, readers in self.next_readers.items():
            if len(readers) == 1 and not self.topology.consumers[at]:
                self.feeds[at]["state"] = readers[0], 0
                writers.add(at)
        if writers:
            self.order.sort(key=writers.__contains__)

    def _is_buffer(self, at: int) -> bool:
        """Format 1 drew the memory that ExecuTorch plans for an output as an operand."""
        return self.nodes[at].node_type == "alloc"

    def _connect(self, at: int) -> dict[str, Steps]:
        """Fill a node's feeds, and return the steps on its inputs."""
        feeds, arriving, renumbered = self.feeds[at], {}, operand_ids(self.nodes[at])
        for edge, producer in zip(self.topology.incoming[at], self.topology.producers[at], strict=True):
            if self._is_buffer(producer):
                continue
            port_id = renumbered.get(edge.to_port, edge.to_port)
            output = output_index(self.nodes[producer], edge.from_port)
            feeds[port_id] = self._skipped.get(producer) or (producer, output)
            if producer in self._steps:
                arriving[port_id] = self._steps[producer]
        return arriving

    def _add(self, at: int) -> None:
        node, arriving = self.nodes[at], self._connect(at)
        is_read = bool(self.topology.consumers[at])
        if "0" in self.feeds[at] and is_read and (ops.op_of(node).is_quantizer or inserted.rescales(node)):
            self._skipped[at] = self.feeds[at]["0"]
            self._steps[at] = _extended(arriving.get("0", ()), node, _describe(node, self.version))
            return
        if self._whole_layers and self._is_split_off_bias(at):
            self._skipped[at] = self.feeds[at]["0"]
            return
        if not self._chooses_ranges(at) and not self._is_buffer(at):
            self.order.append(at)
        if arriving and node.node_type != "ShapeOf":
            self._take_steps(at, arriving, is_read)

    def _is_split_off_bias(self, at: int) -> bool:
        """ONNX Runtime's dynamic quantizer turns the Gemm ``fc`` into a MatMul and ``fc_Add``."""
        node, feeds = self.nodes[at], self.feeds[at]
        if node.node_type != "Add" or list(feeds) != ["0"] or node.name.removesuffix("_Add") not in self._whole_layers:
            return False
        layer = self.nodes[feeds["0"][0]]
        return ops.op_of(layer).float_form == "MatMul" and layer.name not in self._whole_layers

    def _take_steps(self, at: int, arriving: dict[str, Steps], is_read: bool) -> None:
        """As for the status, a quantizer before a mere Reshape is a fact about the layer after it."""
        op = ops.op_of(self.nodes[at])
        data = list(self.feeds[at]) if op.joins else ["0"]
        on_data = {arriving.get(port_id) for port_id in data}
        if op.only_moves and is_read and len(on_data) == 1 and (steps := on_data.pop()):
            self._steps[at] = steps
            arriving = {port_id: steps for port_id, steps in arriving.items() if port_id not in data}
        if arriving:
            self.quantizers[at] = arriving

    def _chooses_ranges(self, at: int) -> bool:
        """A dynamic quantizer of PyTorch gets its scale from a call of its own, which is a part of it."""
        origins = self.topology.producers[at] if self.nodes[at].node_type == "getitem" else (at,)
        return any(self.nodes[origin].node_type.startswith("choose_qparams") for origin in origins)

    def tensor(self, source: Source) -> PortDesc:
        return self.nodes[source[0]].outputs[source[1]]


def skeleton_of(graph: GraphDesc, version: int = FORMAT_VERSION, whole_layers: Container[str] = ()) -> Skeleton:
    """Keep only what files of that format ``version`` record.

    ``whole_layers`` names layers of the other graph that add their bias themselves.
    """
    skeleton = Skeleton(graph, Topology(graph), version, whole_layers)
    skeleton.fill()
    return skeleton
