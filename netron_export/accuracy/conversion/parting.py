"""Finds the first layer at which two models part."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from netron_export import ops
from netron_export.accuracy.conversion.attributes import differing_attributes
from netron_export.accuracy.conversion.values import UNRELATED_DB, Match, Side, value_inputs
from netron_export.accuracy.findings import Cause, Conversion, LayerResult
from netron_export.backends.network import Node
from netron_export.graph.topology import Topology
from netron_export.grouping.modules import Placement
from netron_export.selection.patterns import Finder, path_text

SAME_DB = 85.0
"""Another order of summing leaves more, in f32."""
_SAME_IN_F16_DB, _UNROUNDED_DB, _FLOAT_NOISE_DB = 40.0, 50.0, 110.0
_CLEAR_DROP_DB, _DROP_DB = 25.0, 10.0
_LONGEST_STRETCH, _LONGEST_TAIL = 12, 3


class Parting(NamedTuple):
    """The nodes of each model between tensors that agree, and one that does not."""

    ours: list[Node]
    theirs: list[Node]
    before_db: float
    after_db: float
    differences: list[tuple[Node, str]]


def _pair_after(side: Side, node: Node) -> Match | None:
    """Return the pair of a layer's result, or of a bias, norm or activation that the other model fused with it."""
    following: Node | None = node
    for _ in range(1 + _LONGEST_TAIL):
        if following and (match := side.pair_of(following)):
            return match
        following = following and following.only_consumer
    return None


def _level_before(side: Side, node: Node) -> float:
    """Return how near a node's inputs are. The model's own inputs, and indices, are the same."""
    levels = [side.level[source] for source in value_inputs(node) if source.type != ops.INPUT]
    return min([*levels, _FLOAT_NOISE_DB])


def _stretch(side: Side, starts: list[Node]) -> list[Node]:
    """Return these nodes, and those after them up to the first tensors that have a pair."""
    nodes = list(starts)
    for node in nodes:
        if side.level[node] > UNRELATED_DB and not side.pair_of(node):
            later = [other for other in node.consumers if other not in nodes and node in value_inputs(other)]
            nodes += later[: _LONGEST_STRETCH - len(nodes)]
    return [node for node in nodes if node.type != ops.OUTPUT]


def _drops(side: Side) -> list[Node]:
    """Return the nodes whose result is clearly worse than their inputs."""
    reaching = set(side.network.results)
    for node in reversed(side.network.nodes):
        if node in reaching:
            reaching.update(value_inputs(node))
    nodes = [node for node in side.network.nodes if node in reaching and node.inputs and node.type != ops.OUTPUT]
    return [node for node in nodes if side.level[node] < min(_level_before(side, node) - _DROP_DB, SAME_DB)]


def _reads_the_same(ours: Side, node: Node, theirs: Side, other: Node) -> bool:
    own, others = value_inputs(node), value_inputs(other)
    if not own or not others:
        return not own and not others
    for source in own:
        for candidate in others:
            partners = [match and match.other for match in (ours.matches.get(source), theirs.matches.get(candidate))]
            back = partners[0] and theirs.matches[partners[0]].other
            if partners[0] is candidate or partners[1] in (source, back):
                return True
    return False


def _partings(ours: Side, theirs: Side) -> Iterator[Parting]:
    their_drops = _drops(theirs)
    has_halves = any(
        port.precision in ("f16", "bf16")
        for side in (ours, theirs)
        for node in side.network.nodes
        for port in node.desc.outputs
    )
    for node in _drops(ours):
        before, after = _level_before(ours, node), ours.level[node]
        own = _stretch(ours, [node])
        others = _stretch(theirs, [other for other in their_drops if _reads_the_same(ours, node, theirs, other)])
        differences = list(differing_attributes(own, others))
        is_rounded = before < _UNROUNDED_DB or any(
            one.op.is_quantizer or (one.status and one.status.is_quantized) for one in own + others
        )
        is_clear = after < min(before - _CLEAR_DROP_DB, _SAME_IN_F16_DB if has_halves else SAME_DB)
        if differences or (is_clear and not is_rounded):
            measured = ours.pair_of(own[-1])
            yield Parting(own, others, before, measured.db if measured else after, differences)


def _first_parting(ours: Side, theirs: Side) -> Parting | None:
    """A branch without pairs only seems to part, if it joins one that does. So the best evidence comes first."""
    return min(
        _partings(ours, theirs),
        key=lambda one: (not one.differences, not (ours.pair_of(one.ours[0]) or one.ours[0].has_weights)),
        default=None,
    )


def _cause(parting: Parting, label: Callable[[Node], str]) -> Cause:
    layer = parting.differences[0][0] if parting.differences else parting.ours[0]
    before = "agree" if parting.before_db >= SAME_DB else f"have {parting.before_db:.0f} dB"
    after = f"has {parting.after_db:.1f} dB" if parting.after_db > UNRELATED_DB else "is unlike any of the other's"
    evidence = f"The two first part at {label(layer)}: its inputs {before}, and its result {after}."
    if parting.differences:
        evidence += f" Its {'; '.join(dict.fromkeys(words for _, words in parting.differences))}."
        remark = "Give that layer the same attributes in both, and export again."
    else:
        kinds = (", ".join(dict.fromkeys(node.type for node in side)) for side in (parting.ours, parting.theirs))
        evidence += " The first has {} there, and the second {}.".format(*(kind or "other layers" for kind in kinds))
        remark = "No attribute that we know of differs. Compare that layer's weights and constants, and their layout."
    names = dict.fromkeys(node.name for node in (layer, *parting.ours, *parting.theirs))
    return Cause("conversion", list(names), evidence, "", remark, None, None, "")


def _layers(theirs: Side) -> list[LayerResult]:
    """Return the candidate's paired layers that have weights or are quantized. Those that lose most come first."""
    network = theirs.network
    finder, modules = Finder(network.folded), Placement(Topology(network.folded)).paths
    lost, layers = {}, []
    for node, module in zip(network.shown, modules, strict=True):
        is_quantized = node.status and node.status.is_quantized
        if (node.has_weights or is_quantized) and (match := _pair_after(theirs, node)):
            status, label = node.status.text if node.status else "float", finder.label_of(node.view)
            label = "" if label == node.name else label
            layers.append(
                LayerResult(node.name, node.name, node.view, path_text(module), status, None, match.db, label)
            )
            lost[id(node.view)] = 10 ** (-match.db / 10) - 10 ** (-_level_before(theirs, node) / 10)
    return sorted(layers, key=lambda layer: -lost[id(layer.node)])


def conversion_of(ours: Side, theirs: Side, output_db: float) -> Conversion:
    parting = _first_parting(ours, theirs) if output_db < _FLOAT_NOISE_DB else None
    finder = Finder(ours.network.folded)
    cause = parting and _cause(parting, lambda node: finder.label_of(node.folded) if node.folded else node.name)
    weighted = [node for node in ours.network.shown if node.has_weights]
    return Conversion(cause, _layers(theirs), sum(bool(_pair_after(ours, node)) for node in weighted), len(weighted))
