"""One record for each operator, in a table for each family, and the names of the nodes that every graph has."""

from __future__ import annotations

from functools import lru_cache

from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.ops import onnx, onnxruntime, openvino, torch
from netron_export.ops.record import Op

INPUT, OUTPUT, CONST = "Parameter", "Result", "Const"
QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
DELEGATE, FUNCTION = "Delegate", "Function"
EMBEDDING = "Embedding"  # torch.nn.functional's, which unlike a Gather takes its table second
ENDS = frozenset({INPUT, OUTPUT})
NOT_OPERATIONS = ENDS | {CONST, FUNCTION}

MAX_SHOWN_VALUES = 16

DOMAINS: dict[str, dict[str, Op]] = {**torch.DOMAINS, **onnxruntime.DOMAINS, **onnx.DOMAINS, **openvino.DOMAINS}
PLAIN = Op()

# For a node that does not say its domain. Of two operators with one name, that of the later domain counts.
_BY_NAME = {name: op for records in DOMAINS.values() for name, op in records.items() if name not in onnx.OWN_ORDER}
_BY_NAME.update(openvino.DOMAINS["openvino"])


@lru_cache(maxsize=4096)
def _spelled_op(node_type: str, source_type: str) -> Op:
    domain, _, name = source_type.rpartition("::")
    return DOMAINS.get(domain or "onnx", {}).get(name) or _BY_NAME.get(node_type, PLAIN)


def op_named(node_type: str) -> Op:
    return _BY_NAME.get(node_type, PLAIN)


def op_of(node: NodeDesc) -> Op:
    """Return the record under the source's own domain and name, or else that under the shared name."""
    if notes.SOURCE_TYPE in node.notes:
        return _spelled_op(node.node_type, node.notes[notes.SOURCE_TYPE])
    return _BY_NAME.get(node.node_type, PLAIN)


def steering_role(node: NodeDesc, port_id: str) -> str | None:
    """Name the operand if an integer constant there is a setting of the operation, and so never learned."""
    if node.node_type == "Concat":
        return f"input_{port_id}"
    return op_of(node).steering.get(port_id)
