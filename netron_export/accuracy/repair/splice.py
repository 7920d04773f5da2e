"""Wires some layers of more precise models into the candidate.

With a switch before each, one program serves the whole search. With the switches fixed, it is the repaired model.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from netron_export.accuracy.measure.layers import converted
from netron_export.accuracy.pairing.layers import Layer, Layers, Pairing
from netron_export.backends.base import Editor, Model, Value, editor_of
from netron_export.backends.network import Edge, Node, Tensor
from netron_export.graph.dtypes import is_float
from netron_export.samples.inputs import Array, Sample, np
from netron_export.toolkits.base import Sharing

Choose = Callable[[Layers, Value, Value], Value]
"""Returns the first tensor when all these layers are taken, and otherwise the second."""
Owners = Mapping[Node, Layers]
"""By node of the candidate: the layers for whose sake its output is quantized."""
_ACTIVATIONS = "ReLU", "Clamp"
_CHOSEN = "Add", "Multiply", "Concat", "AvgPool"  # what XNNPACK's quantizer takes, besides the layers with weights
_KEEP_THE_SCALE = *_ACTIVATIONS, "AvgPool", "ReduceMean"


def owners_before(owners: Owners, edges: Iterable[Edge]) -> Layers:
    return frozenset().union(*[owners.get(edge.producer, ()) for edge in edges])


def only_follows(owners: Owners, layer: Layer) -> bool:
    """Return whether a layer has no quantizer of its own, and just reads what those before it have rounded."""
    return layer not in owners.get(layer.candidate.end, {layer})


def _quantized_result(end: Node) -> Node | None:
    """Return the node whose output only quantizers read: a layer's end, or the activation that is fused with it."""
    if (follower := end.only_consumer) and follower.type in _ACTIVATIONS:
        end = follower
    return end if all(reader.op.is_quantizer for reader in end.consumers) else None


def owners_of(pairing: Pairing, sharing: Sharing) -> Owners:
    owners: dict[Node, Layers] = {}
    for layer in pairing.layers:
        node, end, entries = layer.candidate.node, layer.candidate.end, layer.candidate.entries
        if sharing is Sharing.NEIGHBOURS:
            for source in end, *[edge.producer for edge in entries]:
                owners[source] = owners.get(source, frozenset()) | {layer}
        elif sharing is Sharing.PRODUCERS and not (node.status and node.status.is_dynamic):
            before, result = owners_before(owners, entries), _quantized_result(end)
            has_own = bool(node.status and node.status.weight_bits) or (result is not None and node.type in _CHOSEN)
            own = frozenset({layer} if has_own or not before else ())
            owners[end] = owners[result or end] = own | before if result and node.type in _KEEP_THE_SCALE else own
    return owners


class _Results(NamedTuple):
    """What stands for the results of the candidate's spliced layers."""

    wide: dict[Tensor, Value]
    """In the giving model's type, so that no cast stands between two of them."""
    narrow: dict[Tensor, Value]


class _Splice:
    """The layers of one model. Several share an editor and ``results``, so that each builds on the others' wiring."""

    def __init__(self, pairing: Pairing, owners: Owners, editor: Editor, choose: Choose, results: _Results) -> None:
        self.pairing, self.owners, self.editor, self.choose = pairing, owners, editor, choose
        self.wide, self.narrow = results

    def _feed_from_candidate(self, edges: list[Edge], factors: Array | None = None) -> None:
        """Let a part of the reference work on the candidate's tensors, from before their quantizers."""
        for edge in edges:
            tensor, precision = self.pairing.counterpart(edge.tensor), edge.tensor.precision
            value = self.wide.get(tensor)
            if value is None:
                value = converted(self.editor, self.editor.value(tensor), tensor.precision, precision)
            self.editor.feed(edge, value if factors is None else self.editor.scaled(value, 1 / factors, precision))

    def _keep_shared_quantizers(self, layer: Layer) -> None:
        """Let a float layer still get a quantized input while another layer has a use for that quantizer."""
        for edge in layer.candidate.node.data_inputs:
            twin = layer.reference.node.input_at(edge.port_id)
            if (
                edge.producer in self.owners
                or twin is None
                or is_float(edge.tensor.precision) != is_float(twin.tensor.precision)
            ):
                continue
            if owners := owners_before(self.owners, self.pairing.entries(edge.producer)):
                self.editor.feed(twin, self.choose(owners, self.editor.source(twin), self.editor.source(edge)))

    def _replace_result(self, layer: Layer, tensor: Tensor, readers: list[Edge]) -> None:
        editor, twin = self.editor, self.pairing.counterpart(tensor)
        alone = frozenset(() if only_follows(self.owners, layer) else {layer})
        wide_type, own_type = twin.precision, tensor.precision
        plain, rounded = editor.value(twin), self.narrow.get(tensor, editor.value(tensor))
        if layer.output_factors is not None:
            plain = editor.scaled(plain, layer.output_factors, wide_type)
        narrow = self.wide[tensor] = self.choose(alone, plain, converted(editor, rounded, own_type, wide_type))
        if wide_type != own_type:
            narrow = self.choose(alone, converted(editor, plain, wide_type, own_type), rounded)
        self.narrow[tensor] = narrow
        for edge in readers:
            editor.feed(edge, self.wide[tensor] if edge.reader.type == "Convert" else narrow)

    def add_layer(self, layer: Layer) -> None:
        self._feed_from_candidate(layer.reference.entries, layer.input_factors)
        if self.owners:
            self._keep_shared_quantizers(layer)
        readers = defaultdict(list)
        for edge in layer.candidate.end.readers:
            readers[edge.tensor].append(edge)
        for tensor, edges in readers.items():
            self._replace_result(layer, tensor, edges)

    def bypass_output_quantizers(self, spliced: Layers) -> None:
        """Let an output be no longer quantized once the layers that give it are in float."""
        pairing, editor = self.pairing, self.editor
        givers = {layer.candidate.end: frozenset({layer}) for layer in pairing.layers}
        for twin, result in pairing.results:
            entries, given, wanted = pairing.entries(result), twin.inputs[0], result.inputs[0]
            owners = owners_before(self.owners or givers, entries)
            if owners and owners <= spliced and entries[0].reader is not result:
                self._feed_from_candidate(pairing.entries(twin))
                plain = converted(editor, editor.source(given), given.tensor.precision, wanted.tensor.precision)
                editor.feed(wanted, self.choose(owners, plain, editor.source(wanted)))

    def needs(self, layer: Layer, taken: Layers) -> bool:
        if only_follows(self.owners, layer):
            return bool(taken & owners_before(self.owners, layer.candidate.entries))
        return layer in taken


def _editor_for(pairings: Sequence[Pairing]) -> Editor:
    return editor_of(pairings[0].candidate.backend, *[pairing.reference.backend for pairing in pairings])


def _splice(pairings: Sequence[Pairing], owners: Owners, editor: Editor, choose: Choose, taken: Layers) -> None:
    results, places = _Results({}, {}), {node: at for at, node in enumerate(pairings[0].candidate.nodes)}
    splices = [_Splice(pairing, owners, editor, choose, results) for pairing in pairings]
    needed = [(layer, one) for one in splices for layer in one.pairing.layers if one.needs(layer, taken)]
    for layer, splice in sorted(needed, key=lambda pair: places[pair[0].candidate.node]):
        splice.add_layer(layer)
    for splice in splices:
        splice.bypass_output_quantizers(taken)


def repaired_model(pairings: Sequence[Pairing], owners: Owners, taken: Layers) -> Model:
    editor = _editor_for(pairings)
    _splice(pairings, owners, editor, lambda layers, plain, rounded: plain if layers <= taken else rounded, taken)
    return editor.finished()


class SwitchedModel:
    """The candidate, in which each run chooses which of some layers are taken."""

    def __init__(self, pairings: Sequence[Pairing], owners: Owners, offered: Layers) -> None:
        editor = _editor_for(pairings)
        self.switches: dict[Layers, str] = {}

        def choose(layers: Layers, plain: Value, rounded: Value) -> Value:
            if not layers <= offered:
                return rounded
            return editor.switch(self.switches.setdefault(layers, f"switch/{len(self.switches)}"), plain, rounded)

        _splice(pairings, owners, editor, choose, offered)
        self.program = editor.compile(
            [editor.source(result.inputs[0]) for _, result in pairings[0].results], is_whole=True
        )

    def __call__(self, sample: Sample, taken: Layers) -> Sequence[Array]:
        return self.program(sample | {name: np.array(layers <= taken) for layers, name in self.switches.items()})
