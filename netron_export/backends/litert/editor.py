"""Rewires TFLite models. They share their tensors, and only the operators are copied."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from netron_export import ops
from netron_export.backends import network
from netron_export.backends.base import Program
from netron_export.backends.litert.model import Graph, Operator, Tensor, constant, needed, operator, serialize
from netron_export.backends.litert.session import program
from netron_export.backends.network import Edge
from netron_export.samples.inputs import Array, np

_TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


class LiteRtEditor:
    """An integer kernel gives only integers. So a layer that is taken from another model gets its result rounded."""

    def __init__(self, first: network.Backend, others: Sequence[network.Backend]) -> None:
        self.first = first
        self.rounded: dict[Tensor, Tensor] = {}
        self.copies: dict[Operator, Operator] = {}
        self.inputs: dict[Tensor, str] = {}
        """With the names of their arrays in a sample."""
        for backend in first, *others:
            self.copies |= {one: replace(one, inputs=list(one.inputs)) for one in backend.spelling.operators}
            self.rounded |= backend.spelling.rounded
            self.inputs.update(zip(backend.spelling.graph.inputs, backend.sample_keys, strict=True))
        self.others = others
        self.added: list[Operator] = []
        self.results: dict[network.Node, Tensor] = {}
        self.new_inputs: dict[str, Tensor] = {}

    def _add(self, kind: str, inputs: Sequence[Tensor], like: Tensor, type_name: str = "") -> Tensor:
        result = like.like(f"{like.name}/{kind.lower()}", type_name)
        self.added.append(operator(kind, inputs, result))
        return result

    def _rounded_like(self, value: Tensor, integers: Tensor) -> Tensor:
        return self._add("DEQUANTIZE", [self._add("QUANTIZE", [value], integers)], integers, "float32")

    def _reader(self, edge: Edge) -> Operator:
        return self.copies[edge.reader.backend.spelling.operators[edge.reader.desc.source.operator]]

    def value(self, tensor: network.Tensor) -> Tensor:
        found: Tensor = tensor.producer.backend.tensors[tensor.producer.desc.source.tensors[tensor.output]]
        return found

    def source(self, edge: Edge) -> Tensor:
        if edge.reader.type == ops.OUTPUT:
            return self.results.get(edge.reader, self.value(edge.tensor))
        return self._reader(edge).inputs[int(edge.port_id)] or self.value(edge.tensor)

    def feed(self, edge: Edge, value: Tensor) -> None:
        if edge.reader.backend is not self.first and value in self.first.spelling.rounded:
            value = self._add("DEQUANTIZE", [self.rounded[value]], value, "float32")
        if edge.reader.type != ops.OUTPUT:
            self._reader(edge).inputs[int(edge.port_id)] = value
        else:  # an output of integers stays one
            own = edge.reader.backend.file.graph.outputs[self._output_number(edge.reader)]
            self.results[edge.reader] = self._rounded_like(value, own) if own.is_quantized else value

    def _output_number(self, result: network.Node) -> int:
        return sum(node.node_type == ops.OUTPUT for node in result.backend.graph.nodes[: result.position])

    def _new_input(self, name: str, like: Tensor) -> Tensor:
        if name not in self.new_inputs:
            self.new_inputs[name] = like.like(name)
            self.inputs[self.new_inputs[name]] = name
        return self.new_inputs[name]

    def new_input(self, name: str, like: network.Tensor) -> Tensor:
        return self._new_input(name, self.value(like))

    def switch(self, name: str, on: Tensor, off: Tensor) -> Tensor:
        on, off = (self._rounded_like(one, self.rounded[one]) if one in self.rounded else one for one in (on, off))
        return self._add("SELECT_V2", [self._new_input(name, constant(name, np.array(False))), on, off], on)

    def sum(self, first: Tensor, second: Tensor) -> Tensor:
        return self._add("ADD", [first, second], first)

    def scaled(self, value: Tensor, factors: Array, precision: str) -> Tensor:
        stored = constant(f"{value.name}/moved_scale", factors.astype(_TYPES[precision]))
        return self._add("MUL", [value, stored], value)

    def cast(self, value: Tensor, precision: str) -> Tensor:
        return self._add("CAST", [value], value, _TYPES[precision])

    def _stateful(self) -> list[Operator]:
        return [self.copies[one] for one in self.first.spelling.operators if not one.outputs]

    def _clip_before_quantizers(self) -> None:
        """A kernel converts to 32 bits before it clips, so the largest floats would wrap around."""
        for one in self.copies.values():
            if one.kind == "QUANTIZE" and one.outputs[0].is_quantized:
                value, bounds = one.operands[0], np.iinfo(one.outputs[0].type)
                for kind, bound in ("MAXIMUM", bounds.min), ("MINIMUM", bounds.max):
                    limit = constant("limit", one.outputs[0].dequantize(np.array(bound)))
                    value = self._add(kind, [value, limit], value)
                one.inputs[0] = value

    def compile(self, values: Sequence[Tensor], *, is_whole: bool) -> Program:
        if not is_whole:
            self._clip_before_quantizers()
        operators = [*self.copies.values(), *self.added]
        run = program(operators, self.inputs, values, self._stateful() if is_whole else [])
        taking_integers: Program = self.first.taking_integers(run)
        return taking_integers

    def _with_integer_kernels(self) -> list[Operator]:
        """Return the operators, in which each layer that has integer weights is the integer one again."""
        current: dict[Operator, list[Operator]] = {one: [copied] for one, copied in self.copies.items()}
        for backend in self.first, *self.others:
            for original, (layer, *quantizers) in backend.spelling.replaced.items():
                own, before = {}, []
                for integers, spelled, now in zip(
                    original.inputs, layer.inputs, self.copies[layer].inputs, strict=True
                ):
                    if integers and now and now is not spelled:
                        own[integers] = integers.like(f"{now.name}/quantized") if integers.is_quantized else now
                        before += [operator("QUANTIZE", [now], own[integers])] * integers.is_quantized
                for quantizer in quantizers:
                    plain, integers = quantizer.operands[0], quantizer.outputs[0]
                    if self.copies[quantizer].inputs == quantizer.inputs:
                        current[quantizer] = []
                    else:
                        own[integers] = integers.like(integers.name)
                    current[quantizer].append(operator("DEQUANTIZE", [own.get(integers, integers)], plain))
                current[layer] = [*before, _renamed(original, own)]
        return [*[one for some in current.values() for one in some], *self.added]

    def finished(self) -> bytes:
        own, spelled = self.first.file.graph, self.first.spelling.graph
        operators = [one for one in self._with_integer_kernels() if set(own.inputs).isdisjoint(one.outputs)]
        for plain in spelled.inputs:
            if plain in self.rounded:
                operators.insert(0, operator("DEQUANTIZE", [self.rounded[plain]], plain))
        by_name = dict(zip(self.first.sample_keys, spelled.inputs, strict=True))
        renamed: dict[Tensor, Tensor] = {tensor: by_name[name] for tensor, name in self.inputs.items()}

        outputs, producers = list(own.outputs), {tensor: one for one in operators for tensor in one.outputs}
        for result, value in self.results.items():
            if result.backend is not self.first:
                continue
            old = own.outputs[at := self._output_number(result)]
            if old.is_quantized:
                value = producers[value].operands[0]
            outputs[at] = renamed.setdefault(value, value.like(old.name))
        operators = _without_round_trips([_renamed(one, renamed) for one in operators], outputs)
        stateful = [one for one in operators if not one.outputs]
        return serialize(Graph(own.inputs, outputs, needed(operators, outputs, stateful), own.name), self.first.file)


def _without_round_trips(operators: Sequence[Operator], outputs: Sequence[Tensor]) -> list[Operator]:
    """Let operators read the integers themselves, where those are dequantized only to be quantized alike again."""
    sources = {one.outputs[0]: one.operands[0] for one in operators if one.kind == "DEQUANTIZE"}
    same: dict[Tensor, Tensor] = {}
    for one in operators:
        source = sources.get(one.operands[0]) if one.kind == "QUANTIZE" else None
        if source and one.outputs[0] not in outputs and source.is_quantized_like(one.outputs[0]):
            same[one.outputs[0]] = source
    for tensor in same:
        while same[tensor] in same:
            same[tensor] = same[same[tensor]]
    return [_renamed(one, same) for one in operators if same.keys().isdisjoint(one.outputs)]


def _renamed(one: Operator, new: Mapping[Tensor, Tensor]) -> Operator:
    inputs = [tensor and new.get(tensor, tensor) for tensor in one.inputs]
    return replace(one, inputs=inputs, outputs=[new.get(tensor, tensor) for tensor in one.outputs])
