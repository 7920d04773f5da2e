"""What the page of a model opens with: how much of it is quantized, and the one thing to do."""

from __future__ import annotations

from netron_export.display.document import Cell, Document, Names, Part, Text, opening
from netron_export.display.titles import joined_statuses
from netron_export.display.totals import Totals
from netron_export.graph.desc import NodeDesc
from netron_export.selection.delegation import Delegation
from netron_export.selection.layers import Layer, bits_per_weight, distinct_weights, parameters_of
from netron_export.selection.patterns import Finder
from netron_export.support.text import counted, percent

_RULE = "The rule: a layer counts if it has weights, and is quantized if the model rounds them. Nothing was run."
_BLAME = "To see what that costs in accuracy, run blame with the float model and some samples."


def link(finder: Finder, node: NodeDesc) -> Cell:
    return Cell(finder.short_label_of(node), layer=node.name)


def _of_statuses(layers: list[Layer], totals: Totals) -> tuple[str, str]:
    """Return the judgement and what to do."""
    floats, unknown = [one for one in layers if one.status.is_float], [one for one in layers if one.status.is_unknown]
    count = counted(len(layers), "layer")
    if not layers:
        return "No layer with weights was found", "Unfold a group, or search for a layer."
    if unknown:
        return (
            f"Not fully known: {len(unknown):,} of {count} cannot be read",
            "Look at those below before you trust a size.",
        )
    if len(floats) == len(layers):
        return (
            f"Not quantized: no weights of its {count} are rounded",
            "To quantize it for a size or an accuracy, run tune.",
        )
    if floats:
        share = percent(parameters_of(distinct_weights(floats)), totals.parameters)
        judgement = f"Partly quantized: {len(floats):,} of {count} in float, with {share} of the parameters"
        return judgement, "Check that those below are meant to stay in float."
    widths = joined_statuses({one.status.text.partition(" ")[0] for one in layers})
    bits = bits_per_weight(distinct_weights(layers))
    return f"Fully quantized: {count} in {widths}" + f", at {bits or 0:.1f} bits for each weight" * bool(bits), _BLAME


def of_model(finder: Finder, layers: list[Layer], totals: Totals, delegation: Delegation | None) -> Document:
    judgement, action = _of_statuses(layers, totals)
    lists = {"Unknown:": [one.node for one in layers if one.status.is_unknown]}
    if any(one.status.is_quantized for one in layers):
        lists["In float:"] = [one.node for one in layers if one.status.is_float]
    if delegation is not None:
        left = lists["Not delegated:"] = delegation.left
        judgement += f"; {counted(len(left), 'operation')} not delegated" if left else "; all is delegated"
        if left and action == _BLAME:
            action = "Check the operations below: no back end took them, so they run on the host's own kernels."
    if "cut" in finder.graph.view:
        judgement += " (in this part of the model)"
    names = [Names(lead, [link(finder, node) for node in nodes]) for lead, nodes in lists.items()]
    return Document([opening([Text(action), *names], _RULE)], judgement)


def of_changes(totals: Totals) -> Document:
    """For the picture of a diff without its report."""
    counts = ", ".join(f"{count:,} {kind}" for kind, count in sorted(totals.changes.items()))
    action = Text("Pass the diff itself, and not its to_graph(), for all that it found.")
    return Document([Part("", [action])], f"Layers: {counts}" if counts else "No layer is marked as changed")
