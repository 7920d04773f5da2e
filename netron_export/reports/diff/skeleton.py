"""A folded graph reduced to what a diff compares: no counters, no order, and quantizers as a property of edges."""

from __future__ import annotations

import re
from functools import lru_cache

from netron_export import ops
from netron_export.display.text import clipped, visible
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, PortDesc, output_index
from netron_export.graph.dtypes import type_text
from netron_export.graph.topology import Topology
from netron_export.ops import inserted
from netron_export.quantization.quantizers import quantizer_bits

Source = tuple[int, int]
"""A node's position, and that of its output."""

_COUNTER = re.compile(r"_[0-9]+|(?:^|(?<=/))[0-9]+$|_quant$|_compressed_matmul$")
_DECIMAL = re.compile(r"-?[0-9]+(?:\.[0-9]*(?:e[-+]?[0-9]+)?|e[-+]?[0-9]+)")
# Whether a quantizer is signed follows from the calibration data.
_CALIBRATED = frozenset({"dtype", "output_dtype", "quant_min", "quant_max", "level_low", "level_high", "metatype"})


def stem(name: str) -> str:
    """Return a name without its counters, which change with every conversion, and what a quantizer appended."""
    return _COUNTER.sub("", clipped(visible(name)))


@lru_cache(maxsize=8192)
def _plain(key: str, value: str) -> str:
    """A file and a model in memory spell one value differently: ``1, 1`` and ``1,1``; ``0.1`` and ``0.100000001``."""
    text = _DECIMAL.sub(lambda number: f"{float(number[0]):.7g}", clipped(visible(value)).replace(", ", ","))
    return stem(text) if key == "variable_id" else text


def plain_attributes(node: NodeDesc) -> dict[str, str]:
    return {key: _plain(key, value) for key, value in node.attrs.items()}


def plain_type(port: PortDesc) -> str:
    """PyTorch numbers its symbolic sizes, as ``s77``."""
    return re.sub(r"(?<=[\[,*+(/ -])[su][0-9]+", "s", type_text(port))


def family(node: NodeDesc) -> str:
    return ops.op_of(node).float_form or node.node_type


def _is_inserted(node: NodeDesc) -> bool:
    return ops.op_of(node).is_quantizer or inserted.rescales(node)


def _describe(node: NodeDesc) -> str:
    """Say what an inserted node does, with whatever about it is not the usual."""
    bits = quantizer_bits(node)
    usual = {"auto_broadcast": "numpy", "levels": str(1 << min(bits, 64)), "to": "1"}
    settings = [
        f"{k}={v}" for k, v in sorted(plain_attributes(node).items()) if k not in _CALIBRATED and usual.get(k) != v
    ]
    if ops.op_of(node).is_quantizer:
        action = f"{bits}-bit" if bits else "quantized"
    else:
        action = "rescaled" if node.node_type in ("Multiply", "Convert") else node.node_type
    return action + (f" ({' '.join(settings)})" if settings else "")


class Skeleton:
    """Lists by position in the graph. ``order`` leaves out the quantizers, and ``feeds`` looks through them."""

    def __init__(self, graph: GraphDesc) -> None:
        self.graph, self.nodes = graph, graph.nodes
        self.topology = topology = Topology(graph)
        self.order: list[int] = []
        self.feeds: list[dict[str, Source]] = [{} for _ in self.nodes]
        self.quantizers: dict[int, dict[str, tuple[str, ...]]] = {}
        self.users: list[list[tuple[int, str, int]]] = [[] for _ in self.nodes]
        skipped: dict[int, tuple[Source, tuple[str, ...]]] = {}
        for at in topology.order:
            node, feeds = self.nodes[at], self.feeds[at]
            for edge, producer in zip(topology.incoming[at], topology.producers[at], strict=True):
                if producer in skipped:
                    feeds[edge.to_port], self.quantizers.setdefault(at, {})[edge.to_port] = skipped[producer]
                else:
                    feeds[edge.to_port] = producer, output_index(self.nodes[producer], edge.from_port)
            if "0" in feeds and _is_inserted(node) and topology.consumers[at]:
                before, step = self.quantizers.get(at, {}).get("0", ()), _describe(node)
                # A Q and its DQ are one step.
                skipped[at] = (
                    feeds["0"],
                    before
                    if before and (node.node_type == ops.DEQUANTIZE or before[-1] == step == "rescaled")
                    else (*before[-8:], step),
                )
            elif not self._chooses_ranges(at):
                self.order.append(at)
        for at in self.order:
            for port_id, (producer, output) in self.feeds[at].items():
                self.users[producer].append((at, port_id, output))
        self.stems = [f"{node.notes.get(notes.MODULE, '')} {stem(node.name)}" for node in self.nodes]
        self.attributes = [plain_attributes(node) for node in self.nodes]

    def _chooses_ranges(self, at: int) -> bool:
        """A dynamic quantizer of PyTorch gets its scale from a call of its own, which is a part of it."""
        origins = self.topology.producers[at] if self.nodes[at].node_type == "getitem" else (at,)
        return any(self.nodes[origin].node_type.startswith("choose_qparams") for origin in origins)

    def tensor(self, source: Source) -> PortDesc:
        return self.nodes[source[0]].outputs[source[1]]
