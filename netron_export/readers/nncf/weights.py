"""Weights that an NNCF graph leaves out, or whose type it hides."""

from __future__ import annotations

import re

from netron_export import ops
from netron_export.graph.desc import Constant, GraphDesc, NodeDesc, PortDesc
from netron_export.graph.dtypes import elements
from netron_export.graph.topology import Topology
from netron_export.readers.torch import stated
from netron_export.readers.torch.subclasses import restate

_DECOMPRESSION = re.compile(r".*/(?:fq_weights|dequantized_scale)_[0-9]+")
_SCALED_SCALE = re.compile(r"(.*)/dequantized_scale_[0-9]+")
_CODEBOOK_INDICES = "_nncf_codebook_idxs"


def cuts_adapter(operation: str, name: str, details: object) -> bool:
    """Whether a node is the slice by which ``FQ_LORA_NLS`` picks a rank, inside the hook of a weight."""
    return operation == "__getitem__" and "post_hook__" in name and bool(getattr(details, "constant_port_ids", None))


def add_packed_weights(node: NodeDesc, details: object) -> None:
    """``torch.ao`` keeps a layer's weight and bias in an object, for which the graph has no node."""
    items: list[object] = []
    for argument in getattr(details, "op_args", ()):
        if isinstance(argument, list | tuple):
            items.extend(argument)
        else:
            items.append(argument)
    taken = {port.port_id for port in node.inputs}
    number = 0
    for at, packed in enumerate(filter(stated.is_packed, items)):
        name = f"{node.name}.{at}" if at else node.name
        for port in stated.packed_ports(name, packed):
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


def _converted_constant(topology: Topology, at: int) -> PortDesc | None:
    """Return the constant that an operation's first operand is a conversion of. An export may have folded it."""
    operands = topology.nodes[at].inputs
    if operands and operands[0].constant:
        return operands[0]
    for expected in "Convert", ops.CONST:
        if not topology.producers[at]:
            return None
        at = topology.producers[at][0]
        if topology.nodes[at].node_type != expected:
            return None
    constant = topology.nodes[at]
    if not constant.outputs:
        return None
    constant.outputs[0].constant = constant.outputs[0].constant or Constant(constant.name, constant.node_id)
    return constant.outputs[0]


def _mark_codebook(topology: Topology, at: int) -> None:
    """A codebook has an entry for each value of its indices."""
    indices = topology.nodes[at]
    for _ in range(2):
        at = next(iter(topology.consumers[at]), at)
        if topology.nodes[at].node_type == "Gather" and (size := elements(topology.nodes[at].inputs[0].shape)):
            indices.outputs[0].constant = Constant(indices.name, indices.node_id, bits=(size - 1).bit_length())
            return


def _mark_nvfp4(topology: Topology) -> None:
    """It is the only one of NNCF's modes whose scales have a scale, and it fixes the types of both."""
    types = {}
    for node in topology.nodes:
        if "/dequantized_scale_" in node.name and (scaled := _SCALED_SCALE.fullmatch(node.name)):
            types[scaled[1]], types[f"{scaled[1]}/scale"] = "f4e2m1", "f8e4m3"
    for at, node in enumerate(topology.nodes if types else ()):
        if node.node_type == ops.CONST and node.name in types:
            restate(topology, at, PortDesc("", types[node.name], node.outputs[0].shape))


def mark_narrow_floats(topology: Topology) -> list[int]:
    """Mark the weights that are scaled although they pass for f32. Return the positions of the steps that do so."""
    steps = []
    for at, node in enumerate(topology.nodes):
        if node.node_type == "Multiply" and _DECOMPRESSION.fullmatch(node.name):
            weight = _converted_constant(topology, at)
            if weight is not None and weight.constant and weight.precision == "f32":
                # With a width, which the status does not show, its scales fold and count as no parameters.
                weight.constant = Constant(weight.constant.name, weight.constant.key, bits=8, opaque=True)
                steps.append(at)
    return steps


def mark_hidden_types(graph: GraphDesc) -> None:
    """An edge calls NF4, FP4 and FP8 all FLOAT. Only the name of the step that scales them shows that they are not."""
    if not any(_DECOMPRESSION.fullmatch(node.name) for node in graph.nodes):
        return
    topology = Topology(graph)
    _mark_nvfp4(topology)
    for at, node in enumerate(graph.nodes):
        if node.node_type == ops.CONST and node.name.endswith(_CODEBOOK_INDICES):
            _mark_codebook(topology, at)
    mark_narrow_floats(topology)
