"""The ``type`` of each layer in the file, which is all that Netron shows of it by default."""

from __future__ import annotations

from netron_export import ops
from netron_export.display.titles import Titles
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.graph.topology import Topology
from netron_export.writers.netron import safe

NESTING_TYPE = "TensorIterator"  # the only type whose body Netron unfolds
_FIRST_SCREEN = 6  # boxes, one below the other


def _may_stay_plain(node: NodeDesc, titles: Titles) -> bool:
    """A colour says more than the status that most layers have, but less than a name such as ``q_proj``."""
    is_usual = (
        node.notes.get(notes.STATUS) == titles.commonest
        and notes.CHANGE not in node.notes
        and not titles.number_text(node)
    )
    is_told_by_colour = node.node_type.endswith("onvolution") or titles.short_name(node) is None
    return is_usual and node.node_type in safe.COLOURED_LAYERS and is_told_by_colour


def header(node: NodeDesc, titles: Titles, must_tell: bool) -> str:
    if node.bodies:
        return NESTING_TYPE
    is_plain = not node.notes or (node.status is not None and not must_tell and _may_stay_plain(node, titles))
    title = node.node_type if is_plain else titles.layer(node, safe.HEADER_WIDTH)
    # Netron shows only what follows the last dot, and makes a pill of an input even if something feeds it.
    name = title.replace(".", "_") if title == node.node_type else safe.without_dots(title)
    return f"{name}_" if node.inputs and name == ops.INPUT else name


def first_teller(topology: Topology, titles: Titles) -> tuple[int | None, bool]:
    """Return the topmost layer with the commonest status, which says it for all, and whether it is out of sight."""
    nodes = topology.nodes
    if not titles.tells_statuses or any(node.group for node in nodes):
        return None, False
    depths = [0] * len(nodes)
    for at in topology.order:
        depths[at] = 1 + max([depths[producer] for producer in topology.producers[at]], default=0)
    usual = [at for at, node in enumerate(nodes) if node.notes.get(notes.STATUS) == titles.commonest]
    first = min(usual, key=depths.__getitem__, default=None)
    return first, first is not None and depths[first] > _FIRST_SCREEN


def caption(titles: Titles) -> str:
    """Return a box without edges, which Netron puts beside the inputs."""
    text = safe.text(f"mostly {titles.commonest}")
    return f'<layer id="caption" name="{text}" type="{text}"><data kind="caption"/></layer>\n'
