"""The ``type`` of each layer in the file, which is all that Netron shows of it by default."""

from __future__ import annotations

from netron_export import ops
from netron_export.display.titles import Titles
from netron_export.graph.desc import NodeDesc
from netron_export.writers.netron import safe

NESTING_TYPE = "TensorIterator"  # the only type whose body Netron unfolds


def header(node: NodeDesc, titles: Titles) -> str:
    """Netron colours only a bare type. But a bare ``Convolution`` reads as float, so the status comes first."""
    if node.bodies:
        return NESTING_TYPE
    title = titles.layer(node, safe.HEADER_WIDTH) if node.notes else node.node_type
    # Netron shows only what follows the last dot, and makes a pill of an input even if something feeds it.
    name = title.replace(".", "_") if title == node.node_type else safe.without_dots(title)
    return f"{name}_" if node.inputs and name == ops.INPUT else name
