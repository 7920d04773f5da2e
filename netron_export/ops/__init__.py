"""One record for each operator, in a table for each family, and the names of the nodes that every graph has."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc
from netron_export.ops import onnx, onnxruntime, openvino, tflite, torch
from netron_export.ops.record import Op, at
from netron_export.ops.spelling import spell

INPUT, OUTPUT, CONST = "Parameter", "Result", "Const"
QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
DELEGATE, FUNCTION = "Delegate", "Function"
MATRIX, VECTORS, ARCHITECTURE = "Matrix", "Vectors", "Architecture"  # the modules of a checkpoint, and its settings
EMBEDDING = "Embedding"  # torch.nn.functional's, which unlike a Gather takes its table second
ENDS = frozenset({INPUT, OUTPUT})
NOT_OPERATIONS = ENDS | {CONST, FUNCTION}

MAX_SHOWN_VALUES = 16

DOMAINS: dict[str, dict[str, Op]] = {
    **tflite.DOMAINS,
    **torch.DOMAINS,
    **onnxruntime.DOMAINS,
    **onnx.DOMAINS,
    **openvino.DOMAINS,
    "checkpoint": {MATRIX: Op(weights=at(0)), VECTORS: Op(), ARCHITECTURE: Op()},
}
UNKNOWN = Op()
"""The record of every operator that is in no table."""

# For a node that does not say its domain. Of two operators with one name, that of the later domain counts.
_BY_NAME = {
    name: op
    for domain in ("checkpoint", "aten", "qonnx", "com.microsoft", "onnx", "openvino")
    for name, op in DOMAINS[domain].items()
    if not (domain == "onnx" and name in onnx.OWN_ORDER)
}

WITH_SETTINGS = frozenset(spell(name) for table in DOMAINS.values() for name, op in table.items() if op.settings)
"""The types of all nodes whose record may have ``settings``. Asking this first spares a large graph the lookups."""


@lru_cache(maxsize=4096)
def _spelled_op(node_type: str, source_type: str, domain: str | None) -> Op:
    if domain is not None:
        return _op_in_domain(domain, source_type or node_type, node_type)
    # `quantized.linear.default`, `onnx::Slice`, or a bare name.
    namespace, name, *_ = re.split(r"\.|::", source_type) if re.search(r"\.|::", source_type) else ("onnx", source_type)
    return DOMAINS.get(namespace, {}).get(name) or op_named(node_type)


def _op_in_domain(domain: str, name: str, node_type: str) -> Op:
    """Anyone may call an operator ``Conv`` in a domain of their own. Only in these does it mean the usual one."""
    name = name.removeprefix("onnx::")
    if own := DOMAINS.get(onnx.ALIASES.get(domain, domain), {}).get(name):
        return own
    usual = op_named(node_type)
    return usual if domain in onnxruntime.RESHAPED_DOMAINS or usual.is_quantizer else UNKNOWN


def op_named(node_type: str) -> Op:
    return _BY_NAME.get(node_type, UNKNOWN)


def op_of(node: NodeDesc) -> Op:
    """Return the record under the source's own domain and name, or else that under the shared name."""
    noted = node.notes
    if noted and (notes.SOURCE_TYPE in noted or notes.DOMAIN in noted):
        return _spelled_op(node.node_type, noted.get(notes.SOURCE_TYPE, ""), noted.get(notes.DOMAIN))
    return _BY_NAME.get(node.node_type, UNKNOWN)


def is_checkpoint(graph: GraphDesc) -> bool:
    """Return whether a graph is that of a file of weights, which has modules and no operations."""
    return bool(graph.nodes) and all(node.node_type in (CONST, MATRIX, VECTORS, ARCHITECTURE) for node in graph.nodes)


def output_positions(nodes: Iterable[NodeDesc]) -> list[int]:
    return [place for place, node in enumerate(nodes) if node.node_type == OUTPUT]


def steering_role(node: NodeDesc, port_id: str) -> str | None:
    """Name the operand if an integer constant there is a setting of the operation, and so never learned."""
    if node.node_type == "Concat":
        return f"input_{port_id}"
    return op_of(node).steering.get(port_id)
