"""Weights that an NNCF graph leaves out, or whose type it hides."""

from __future__ import annotations

import re
from typing import Any

from netron_export import ops
from netron_export.graph.desc import Constant, GraphDesc, NodeDesc, PortDesc
from netron_export.graph.dtypes import elements
from netron_export.graph.topology import Topology
from netron_export.readers.torch import stated

_DECOMPRESSION = re.compile(r".*/(?:fq_weights|dequantized_scale)_[0-9]+")
_CODEBOOK_INDICES = "_nncf_codebook_idxs"


def cuts_adapter(operation: str, name: str, details: Any) -> bool:
    """Whether a node is the slice by which ``FQ_LORA_NLS`` picks a rank, inside the hook of a weight."""
    return operation == "__getitem__" and "post_hook__" in name and bool(getattr(details, "constant_port_ids", None))


def add_packed_weights(node: NodeDesc, details: Any) -> None:
    """``torch.ao`` keeps a layer's weight and bias in an object, for which the graph has no node."""
    arguments = list(getattr(details, "op_args", ()))
    items = [item for value in arguments for item in (value if isinstance(value, list | tuple) else [value])]
    taken = {port.port_id for port in node.inputs}
    number = 0
    for at, packed in enumerate(filter(stated.is_packed, items)):
        for port in stated.packed_ports(f"{node.name}.{at}" if at else node.name, packed):
            while str(number) in taken:
                number += 1
            port.port_id = str(number)
            taken.add(port.port_id)
            node.inputs.append(port)


def add_unrecorded_weight(node: NodeDesc, output: PortDesc | None) -> None:
    """NNCF records nothing of a MatMulNBits' weight. Its size follows from the tensors around it."""
    if node.node_type != "MatMulNBits" or len(node.inputs) != 1:
        return
    weight = stated.opaque_port(f"{node.name}.weight")
    weight.port_id = "1"
    if output is not None and elements(shape := (*output.shape[-1:], *node.inputs[0].shape[-1:])):
        weight.shape = shape
        node.attrs["N"], node.attrs["K"] = map(str, shape)
    node.inputs.append(weight)


def _converted_constant(topology: Topology, at: int) -> NodeDesc | None:
    """Return the constant that an operation's first operand is a conversion of."""
    for expected in "Convert", ops.CONST:
        if not topology.producers[at]:
            return None
        at = topology.producers[at][0]
        if topology.nodes[at].node_type != expected:
            return None
    return topology.nodes[at]


def _mark_codebook(topology: Topology, at: int) -> None:
    """A codebook has an entry for each value of its indices."""
    indices = topology.nodes[at]
    for _ in range(2):
        at = next(iter(topology.consumers[at]), at)
        if topology.nodes[at].node_type == "Gather" and (size := elements(topology.nodes[at].inputs[0].shape)):
            indices.outputs[0].constant = Constant(indices.name, indices.node_id, bits=(size - 1).bit_length())
            return


def mark_hidden_types(graph: GraphDesc) -> None:
    """An edge calls NF4, FP4 and FP8 all FLOAT. Only the name of the step that scales them shows that they are not."""
    if not any(_DECOMPRESSION.fullmatch(node.name) for node in graph.nodes):
        return
    topology = Topology(graph)
    for at, node in enumerate(graph.nodes):
        if node.node_type == ops.CONST and node.name.endswith(_CODEBOOK_INDICES):
            _mark_codebook(topology, at)
        elif node.node_type == "Multiply" and _DECOMPRESSION.fullmatch(node.name):
            weight = _converted_constant(topology, at)
            if weight is not None and weight.outputs[0].precision == "f32":
                # With a width, which the status does not show, its scales fold and count as no parameters.
                weight.outputs[0].constant = Constant(weight.name, weight.node_id, bits=8, opaque=True)
