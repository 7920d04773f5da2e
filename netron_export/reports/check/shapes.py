"""Finds where a dynamic size starts."""

from __future__ import annotations

from collections.abc import Iterator

from netron_export import ops
from netron_export.display import interface
from netron_export.graph.desc import UNRANKED, GraphDesc, NodeDesc, PortDesc
from netron_export.selection.float_model import spellings

# The size of their output depends on the values of their input, so it is dynamic also where the file has no shape.
_SIZED_BY_VALUES = {"NonZero", "Unique", "Compress", "NonMaxSuppression", "nonzero", "masked_select"}


def _is_dynamic(port: PortDesc) -> bool:
    return not all(isinstance(dim, int) and dim >= 0 for dim in port.shape)


def is_unranked(port: PortDesc) -> bool:
    return tuple(port.shape) == UNRANKED


def _made_from_static(graph: GraphDesc, owner: NodeDesc | None = None) -> Iterator[tuple[NodeDesc, PortDesc]]:
    """Inside the model, only a layer that makes a dynamic size out of static ones is named."""
    for node in graph.nodes:
        # A body's input comes from its owner, and may grow with each turn of a loop.
        sources = owner.inputs if owner and node.node_type == ops.INPUT else node.inputs
        is_sized_by_values = not _SIZED_BY_VALUES.isdisjoint(spellings(node))
        starts_static = bool(sources) and not any(map(_is_dynamic, sources))
        for port in node.outputs:
            if is_sized_by_values or (starts_static and not is_unranked(port)):
                yield node, port
        for body in node.bodies.values():
            yield from _made_from_static(body, node)


def dynamic_layers(graph: GraphDesc) -> list[tuple[NodeDesc, PortDesc]]:
    if any(_is_dynamic(port) for _, port in interface.inputs(graph)):
        return []
    return [(node, port) for node, port in _made_from_static(graph) if _is_dynamic(port)]


def dynamic_ends(graph: GraphDesc) -> list[interface.Tensor]:
    tensors = [*interface.inputs(graph), *interface.states(graph), *interface.outputs(graph)]
    return [tensor for tensor in tensors if _is_dynamic(tensor.port)]
