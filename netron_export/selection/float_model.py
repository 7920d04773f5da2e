"""What a node was before it was quantized. Patterns are held against that, so that a status changes no match."""

from __future__ import annotations

import re

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc, source_type
from netron_export.ops.inserted import float_name, is_inserted
from netron_export.ops.spelling import spell

_APPENDED_TO_WEIGHT = re.compile(r"(?:_quantized|_compressed|_Q[248](?:G[0-9]+)?|_Bnb4)$")


def is_original(node: NodeDesc) -> bool:
    return not (ops.op_of(node).is_quantizer or is_inserted(node))


def names(node: NodeDesc) -> set[str]:
    """``fc_MatMul_quant`` was a MatMul called ``fc_MatMul``, or a Gemm called ``fc``."""
    if not ops.op_of(node).float_form and not node.status:
        return {node.name}
    return {node.name, float_name(node.name), node.name.removesuffix("_quant")}


def weight_names(node: NodeDesc) -> set[str]:
    both: set[str] = set()
    for port in node.inputs:
        if port.constant:
            both.update((port.constant.name, _APPENDED_TO_WEIGHT.sub("", port.constant.name)))
    return both


def spellings(node: NodeDesc) -> set[str]:
    """``aten.linear.default`` is also ``aten.linear`` and ``linear``, and ``onnx::Slice`` is ``Slice``."""
    own = source_type(node)
    parts = own.replace("::", ".").split(".")
    return {node.node_type, own, ".".join(parts), ".".join(parts[:2]), *parts[1:2]}


def has_type(node: NodeDesc, word: str) -> bool:
    """A word in lower case, such as ``dense``, is a type only in a framework that writes its types so."""
    if word.replace("::", ".") in spellings(node):
        return True
    float_form = ops.op_of(node).float_form
    # ONNX Runtime's dynamic quantizer turns a Gemm into a MatMul first, and only the name is left to tell.
    if word in ("Gemm", "FullyConnected") and node.name.endswith("_MatMul_quant"):
        return True
    if word[0].isupper():
        return spell(word) in (node.node_type, spell(float_form or node.node_type))
    is_from_torch = "." in node.notes.get(notes.SOURCE_TYPE, "")
    return is_from_torch and float_form is not None and spell(word) == spell(float_form)
