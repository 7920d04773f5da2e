"""Measures each layer: within the whole candidate (its total error), and on the reference's tensors (its own)."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from netron_export import ops
from netron_export.accuracy.measure.outputs import CachedSample
from netron_export.accuracy.metrics.masks import before_softmax, unmasked
from netron_export.accuracy.metrics.noise import ChannelNoise, Noise
from netron_export.accuracy.metrics.outputs import Parts, parts_of
from netron_export.accuracy.metrics.rows import last_choices
from netron_export.accuracy.pairing.layers import Layer, Pairing
from netron_export.backends.base import Editor, Value, editor_of, tensor_reader
from netron_export.backends.network import Edge, Network, Node, Tensor
from netron_export.graph.dtypes import is_float
from netron_export.graph.settings import HALVES
from netron_export.samples.inputs import Array, Sample, np
from netron_export.support import progress

_MOST_WORK = 200_000_000
# Their channels differ in size because the model has decided so, and the small ones are meant to be small.
_PROBABILITIES = "SoftMax", "Sigmoid"


def channel_axis(node: Node, rank: int) -> int:
    """Return the axis that counts the channels of the tensors that a node takes and gives."""
    is_picture = "onvolution" in node.type or (rank >= 4 and node.type != "MatMul")
    return 1 if is_picture and rank > 1 and not getattr(node.backend, "channels_last", False) else rank - 1


def converted(editor: Editor, value: Value, given: str, wanted: str) -> Value:
    """Return a tensor of one model cast for the other, where one of the two has it in 16 bits."""
    floats = "f32", "f64", *HALVES
    return editor.cast(value, wanted) if given != wanted and given in floats and wanted in floats else value


class LayerError:
    """Adds up how far one layer's result is from the reference's."""

    def __init__(self, layer: Layer, masks: set[Node]) -> None:
        self.node, self.tensor = layer.reference.node, layer.reference.result
        is_last = any(reader.type == ops.OUTPUT for reader in self.tensor.producer.consumers)
        self.parts = parts_of(self.tensor) if self.node.op.joins or is_last else Parts()
        self.is_before_softmax = self.tensor.producer in masks
        self.channels = ChannelNoise()
        self.by_part: dict[int, Noise] = defaultdict(Noise)

    def add(self, reference: Mapping[Tensor, Array], actual: Array) -> None:
        expected = reference[self.tensor]
        if expected.dtype.kind != "f" or expected.shape != actual.shape:
            self.channels.whole.add_mismatches(expected, actual)
        elif (numbers := self.parts.numbers(reference)) is not None:
            for part in np.unique(numbers[numbers >= 0]):
                self.by_part[part].add(expected[numbers == part], actual[numbers == part])
        elif self.is_before_softmax and not (counted := unmasked(expected)).all():
            self.channels.is_regular = False
            self.channels.whole.add(expected[counted], actual[counted])
        elif self.node.type in _PROBABILITIES or not expected.ndim:
            self.channels.whole.add(expected, actual)
        else:
            self.channels.add(expected, actual, channel_axis(self.node, expected.ndim))

    @property
    def ratio(self) -> float:
        of_parts = sum(part.ratio for part in self.by_part.values()) / max(len(self.by_part), 1)
        return max(self.channels.ratio, of_parts)


class Isolated:
    """Parts of the candidate side by side in one program, each fed with the reference's tensors."""

    def __init__(
        self, pairing: Pairing, entries: Mapping[Edge, Array | None], results: Callable[[Editor], list[Value]]
    ) -> None:
        """``entries`` has the factors with which each edge expects its tensor, if any."""
        editor = editor_of(pairing.candidate.backend, pairing.reference.backend)
        self.inputs: dict[str, Tensor] = {}
        for edge, factors in entries.items():
            name, precision = f"tensor/{edge.producer.position}/{edge.tensor.output}", edge.tensor.precision
            twin = self.inputs[name] = pairing.counterpart(edge.tensor)
            value = converted(editor, editor.new_input(name, twin), twin.precision, precision)
            editor.feed(edge, value if factors is None else editor.scaled(value, factors, precision))
        self.program = editor.compile(results(editor), is_whole=False)

    def __call__(self, reference: Mapping[Tensor, Array]) -> Sequence[Array]:
        return self.program({name: reference[tensor] for name, tensor in self.inputs.items()})


def isolated_layers(pairing: Pairing, layers: Sequence[Layer]) -> Isolated:
    entries = {}
    for layer in layers:
        for edge in layer.candidate.entries:
            entries[edge] = layer.input_factors if edge.reader is layer.candidate.node else None
    return Isolated(pairing, entries, lambda editor: [editor.value(layer.candidate.result) for layer in layers])


class LayerMeasurement:
    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.own: dict[Layer, LayerError] = {}
        self.total: dict[Layer, LayerError] = {}
        """It lacks the layers after a choice of rows, where the two models' tensors no longer hold the same things."""
        self.samples: list[CachedSample] = []
        """Those that the later steps can afford."""

    def run(self, samples: Sequence[CachedSample], with_own: bool) -> None:
        progress.report("compiling")
        pairing, layers = self.pairing, self.pairing.layers
        masks, choices = before_softmax(pairing.reference), last_choices(pairing.reference)
        self.total = {one: LayerError(one, masks) for one in layers if one.reference.result.producer not in choices}
        self.own = {layer: LayerError(layer, masks) for layer in layers if with_own}
        isolated = isolated_layers(pairing, layers) if self.own else None
        wanted = list(isolated.inputs.values()) if isolated else []
        for error in (self.total | self.own).values():
            wanted += [error.tensor, *error.parts.wanted]
        read_reference = tensor_reader(pairing.reference.backend, wanted)
        read_candidate = tensor_reader(pairing.candidate.backend, [layer.candidate.result for layer in layers])
        for done, sample in enumerate(samples):
            progress.report("measuring the layers", done / len(samples))
            reference, candidate = read_reference(sample.inputs), read_candidate(sample.inputs)
            for layer, error in self.total.items():
                error.add(reference, layer.unscaled(candidate[layer.candidate.result]))
            for layer, result in zip(self.own, isolated(reference) if isolated else (), strict=True):
                self.own[layer].add(reference, layer.unscaled(result))
            sample.work = sum(candidate[layer.candidate.result].size for layer in layers)
            if not self.samples or sum(one.work for one in self.samples) + sample.work <= _MOST_WORK:
                self.samples.append(sample)

    def worst_first(self) -> list[Layer]:
        """Return the layers by their own errors; or without those, by how much noise each adds to the total."""
        if self.own:
            return sorted(self.own, key=lambda layer: -self.own[layer].ratio)
        carried: dict[Node, float] = {}
        ratios = {layer.reference.end: error.ratio for layer, error in self.total.items()}
        for node in self.pairing.reference.nodes:
            carried[node] = max([ratios.get(edge.producer, carried[edge.producer]) for edge in node.inputs], default=0)
        return sorted(self.total, key=lambda layer: carried[layer.reference.node] - self.total[layer].ratio)

    @property
    def is_finite(self) -> bool:
        return math.isfinite(sum(error.channels.whole.noise for error in self.total.values()))


def first_non_finite(network: Network, samples: Iterable[Sample]) -> Node | None:
    """Return the node that first gives a NaN or an infinity. A mask, and the logarithm of zero, are so on purpose."""
    tensors = []
    for node in network.nodes:
        computes = not node.is_constant and node.type not in ("Assign", ops.OUTPUT)
        if computes and node.desc.outputs and is_float(node.output.precision):
            tensors.append(node.output)
    read, masks = tensor_reader(network.backend, tensors), before_softmax(network)
    for values in map(read, samples):
        faults = [tensor for tensor in tensors if not np.isfinite(values[tensor]).all()]
        sure = [tensor for tensor in faults if not (values[tensor] < np.inf).all()]
        likely = [tensor for tensor in faults if tensor.producer not in masks]
        if faults:
            return (sure or likely or faults)[0].producer
    return None


def affordable(samples: Iterable[CachedSample], most: int, work: int) -> list[CachedSample]:
    """Return the first samples within a count and an amount of work, and at least one."""
    taken: list[CachedSample] = []
    for sample in samples:
        if taken and (len(taken) == most or sum(one.work for one in taken) + sample.work > work):
            break
        taken.append(sample)
    return taken
