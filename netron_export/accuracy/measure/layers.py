"""Measures each layer: within the whole candidate (its total error), and on the reference's tensors (its own)."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from netron_export import ops
from netron_export.accuracy.findings import NotMeasured
from netron_export.accuracy.measure.outputs import CachedSample, OutputMeasurement
from netron_export.accuracy.metrics.masks import before_softmax, unmasked
from netron_export.accuracy.metrics.noise import ChannelNoise, Noise
from netron_export.accuracy.metrics.outputs import Expected, Parts, parts_of
from netron_export.accuracy.metrics.padding import Tokens, real_tokens, token_axis, with_other_padding
from netron_export.accuracy.metrics.rows import last_choices
from netron_export.accuracy.pairing.layers import Layer, Pairing
from netron_export.backends.base import Editor, Value, editor_of, tensor_reader
from netron_export.backends.network import Edge, Network, Node, Tensor
from netron_export.errors import EditError, ExportError, first_line
from netron_export.graph.dtypes import is_float
from netron_export.graph.settings import HALVES
from netron_export.samples.inputs import Array, Sample, np
from netron_export.support import progress

_MOST_WORK, _LAYER_WORK = 200_000_000, 50_000_000
_MOST_FAILURES = 32
_FINE = 1e-4
_SAME_ALONE = 1e-3  # another kernel may tip a few roundings over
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

    def add(self, reference: Mapping[Tensor, Array], actual: Array, tokens: Tokens | None) -> None:
        tokens = tokens if tokens and tokens.fit(actual) else None
        (expected, numbers, *_), actual = Expected(
            reference[self.tensor], self.parts.numbers(reference), None, tokens
        ).without_padding(actual)
        if expected.dtype.kind != "f" or expected.shape != actual.shape:
            self.channels.whole.add_mismatches(expected, actual)
        elif numbers is not None:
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


def failure_text(error: Exception) -> str:
    """Return why an edit of ours failed, without the advice that would be right for the user's own model."""
    text = str(error) if isinstance(error, ExportError) else f"{type(error).__name__}: {first_line(error)}"
    return text if isinstance(error, EditError) else f"our edit failed: {re.sub(r'(?<=[)])[.] .*', '', text)}"


class LayerMeasurement:
    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.own: dict[Layer, LayerError] = {}
        self.total: dict[Layer, LayerError] = {}
        """It lacks the layers after a choice of rows, where the two models' tensors no longer hold the same things."""
        self.samples: list[CachedSample] = []
        """Those that the later steps can afford."""
        self.not_measured: list[NotMeasured] = []
        self._failures = 0

    def _isolate(
        self, layers: list[Layer], candidate: Mapping[Tensor, Array]
    ) -> list[tuple[Isolated, dict[int, Layer]]]:
        """Return programs of those layers that, on the candidate's own tensors, give alone what they give within it.

        Where a program fails, its halves are tried, so that only the layer at fault is lost.
        """
        try:
            if self._failures > _MOST_FAILURES:
                raise EditError("too many of our edits failed")
            program, inputs = isolated_layers(self.pairing, layers), {}
            for layer in layers:
                for edge in layer.candidate.entries:
                    is_scaled = layer.input_factors is not None and edge.reader is layer.candidate.node
                    values = candidate[edge.tensor]
                    inputs[self.pairing.counterpart(edge.tensor)] = (
                        values / layer.input_factors if is_scaled else values
                    )
            results = program(inputs)
        except Exception as error:  # whatever an edit of ours meets must cost only its layer
            self._failures += 1
            if len(layers) == 1 or self._failures > _MOST_FAILURES:
                self.not_measured += [NotMeasured(layer.name, failure_text(error)) for layer in layers]
                return []
            half = len(layers) // 2
            return self._isolate(layers[:half], candidate) + self._isolate(layers[half:], candidate)
        sound = {}
        for at, (layer, result) in enumerate(zip(layers, results, strict=True)):
            within, noise = candidate[layer.candidate.result], Noise()
            (noise.add if within.shape == result.shape else noise.add_mismatches)(within, result)
            if noise.ratio <= _SAME_ALONE:
                sound[at] = layer
            else:
                self.not_measured.append(NotMeasured(layer.name, "taken out of the model, it gives other results"))
        return [(program, sound)]

    def _choose_samples(self, outputs: OutputMeasurement, work: int) -> list[CachedSample]:
        """Return the samples to measure the layers on: the worst one, and others spread over all."""
        size = sum(array.size for array in outputs.cached[0].inputs.values())
        for sample in outputs.cached:
            sample.work = work * sum(array.size for array in sample.inputs.values()) // max(size, 1)
        self.samples = affordable(outputs.cached, len(outputs.cached), _MOST_WORK)
        stride = math.ceil(sum(sample.work for sample in outputs.cached) / _LAYER_WORK) or 1
        return list(dict.fromkeys([*outputs.cached[::stride], outputs.worst]))

    def run(self, outputs: OutputMeasurement, with_own: bool) -> None:
        progress.report("compiling")
        pairing, layers = self.pairing, self.pairing.layers
        masks, choices = before_softmax(pairing.reference), last_choices(pairing.reference)
        float_ends, ends = ([pair[side].operands[0] for pair in pairing.results] for side in (0, 1))
        entries = [edge.tensor for layer in layers for edge in layer.candidate.entries if with_own]
        read_candidate = tensor_reader(outputs.candidate, [*[one.candidate.result for one in layers], *entries, *ends])
        outputs.check_candidate(lambda sample: list(map(read_candidate(sample).__getitem__, ends)))
        first = read_candidate(outputs.cached[0].inputs)
        samples = self._choose_samples(outputs, sum(first[layer.candidate.result].size for layer in layers))
        programs = self._isolate(layers, first) if layers and with_own else []
        total = {one: LayerError(one, masks) for one in layers if one.reference.result.producer not in choices}
        own = {layer: LayerError(layer, masks) for _, sound in programs for layer in sound.values()}
        wanted = [tensor for program, _ in programs for tensor in program.inputs.values()]
        for error in (total | own).values():
            wanted += [error.tensor, *error.parts.wanted]
        read_reference = tensor_reader(outputs.reference, [*wanted, *float_ends])
        outputs.check_reference(lambda sample: list(map(read_reference(sample).__getitem__, float_ends)), samples[0])

        axes: dict[Tensor, int | None] = {}
        for done, sample in enumerate(samples):
            progress.report("measuring the layers", done / len(samples))
            if (is_real := real_tokens(sample.inputs)) is not None and not axes:
                altered = read_reference(with_other_padding(sample.inputs, is_real))
                altered = {layer.reference.result: altered[layer.reference.result].copy() for layer in total | own}
                reference = read_reference(sample.inputs)
                axes = {tensor: token_axis(reference[tensor], other, is_real) for tensor, other in altered.items()}
            reference, candidate = read_reference(sample.inputs), read_candidate(sample.inputs)
            tokens = {tensor: Tokens(axis, is_real) for tensor, axis in axes.items() if axis and is_real is not None}
            for layer, error in total.items():
                error.add(reference, layer.unscaled(candidate[layer.candidate.result]), tokens.get(error.tensor))
            for program, sound in programs:
                results = program(reference)
                for at, layer in sound.items():
                    own[layer].add(reference, layer.unscaled(results[at]), tokens.get(layer.reference.result))
        self.own, self.total = own, total

    def worst_first(self) -> list[Layer]:
        """Return the layers by their own errors; or without those, by the factor by which each raises the total."""
        if self.own:
            return sorted(self.own, key=lambda layer: -self.own[layer].ratio)
        carried: dict[Node, float] = {}
        ratios = {layer.reference.end: error.ratio for layer, error in self.total.items()}
        for node in self.pairing.reference.nodes:
            carried[node] = max([ratios.get(edge.producer, carried[edge.producer]) for edge in node.inputs], default=0)
        return sorted(self.total, key=lambda one: -self.total[one].ratio / (carried[one.reference.node] + _FINE))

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
