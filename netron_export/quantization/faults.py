"""Finds the constants that ruin a model: weights that are NaN or infinite, and scales of zero. It needs no NumPy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import islice
from operator import eq
from typing import NamedTuple

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, walk
from netron_export.graph.dtypes import elements, narrow_width, width
from netron_export.graph.store import LARGEST_CHUNK, Data, Store
from netron_export.graph.topology import Topology
from netron_export.ops.record import Role
from netron_export.support import progress

NAN, PLUS_INFINITY, MINUS_INFINITY, ZERO_SCALE = "NaN", "infinity", "minus infinity", "a scale of zero"
_INFINITIES = frozenset({PLUS_INFINITY, MINUS_INFINITY})

# The bits that are all set in a number that is not finite. It is NaN if it has any other but the sign.
_EXPONENTS = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0x7F80 << 16, "f64": 0x7FF0 << 48, "f8e5m2": 0x7C}
_ONLY_NAN = {"f8e4m3": b"\x7f\xff", "f8e8m0": b"\xff", "f8e4m3fnuz": b"\x80", "f8e5m2fnuz": b"\x80"}
_MOST_DEAD_CHANNELS = 256  # of one weight that are looked into
_LONGEST_CHAIN = 6
_LOW_NIBBLE, _HIGH_NIBBLE = bytes(n & 15 for n in range(256)), bytes(n >> 4 for n in range(256))


class Fault(NamedTuple):
    name: str
    found: str


@lru_cache(maxsize=64)
def _table(mask: int, wanted: int) -> bytes:
    return bytes(byte & mask == wanted for byte in range(256))


def _matches(chunk: bytes, step: int, mask: int, wanted: int) -> int:
    """Return an integer with one byte for each number, which is 1 if the bits of ``mask`` are as ``wanted``."""
    flags = -1
    for place in reversed(range(step)):
        if flags and (bits := mask >> 8 * place & 255):
            column = chunk[place::step].translate(_table(bits, wanted >> 8 * place & 255))
            flags &= int.from_bytes(column, "little") if 1 in column else 0
    return flags


def _not_finite(data: Data) -> Counter[str]:
    found: Counter[str] = Counter()
    step = width(data.precision) // 8
    if data.precision in _ONLY_NAN:
        found[NAN] = sum(chunk.count(byte) for chunk in data.chunks() for byte in _ONLY_NAN[data.precision])
    elif exponent := _EXPONENTS.get(data.precision):
        every_bit, sign = (1 << 8 * step) - 1, 1 << 8 * step - 1
        for chunk in data.chunks():
            if odd := _matches(chunk, step, exponent, exponent).bit_count():
                plus = _matches(chunk, step, every_bit, exponent).bit_count()
                minus = _matches(chunk, step, every_bit, exponent | sign).bit_count()
                found.update({NAN: odd - plus - minus, PLUS_INFINITY: plus, MINUS_INFINITY: minus})
    return +found


def _zeros(data: Data) -> Iterator[int]:
    """Yield the positions of the zeros among floats."""
    step, start = width(data.precision) // 8, 0
    for chunk in data.chunks():
        count = len(chunk) // step
        flags = _matches(chunk, step, (1 << 8 * step - 1) - 1, 0).to_bytes(count, "little")
        at = -1
        while (at := flags.find(1, at + 1)) >= 0:
            yield start + at
        start += count


def _is_dead(weight: Data, columns: int, scales: int, at: int) -> bool:
    """Whether the weights under one of the scales are all alike, so that it has nothing to scale.

    They lie in one run, or else in one column.
    """
    run = weight.size // scales
    if run and len(set(weight.read(at * run, at * run + min(run, LARGEST_CHUNK)))) == 1:
        return True
    if not columns or scales % columns:
        return False
    slab = weight.size // (scales // columns)
    start = at // columns * slab
    numbers = weight.read(start, start + min(slab, LARGEST_CHUNK))
    if width(weight.precision) == 4:
        unpacked = bytearray(2 * len(numbers))
        unpacked[::2], unpacked[1::2] = numbers.translate(_LOW_NIBBLE), numbers.translate(_HIGH_NIBBLE)
        numbers = bytes(unpacked)
    step = max(width(weight.precision) // 8, 1)
    return len(set(numbers[at % columns * step + step - 1 :: columns * step])) == 1


def _harmless(node: NodeDesc, port_id: str) -> frozenset[str]:
    """Return what a constant may hold at this input: a mask has minus infinity, and a bound or a filler either."""
    op = ops.op_of(node)
    if port_id in op.bias or node.node_type == "Add":
        return frozenset({MINUS_INFINITY})
    if node.node_type == "Subtract":
        return frozenset({PLUS_INFINITY if port_id == "1" else MINUS_INFINITY})
    is_learned = node.node_type in ("PReLU", "ScaleShift") or "norm" in node.node_type.lower()
    if port_id in op.weights or port_id in op.ranges or op.role is Role.SCALE or is_learned:
        return frozenset()
    return _INFINITIES | {NAN} if node.node_type in ("Select", "Pad", "Equal", "NotEqual") else _INFINITIES


class _Level:
    """One graph, or one body."""

    def __init__(self, graph: GraphDesc, store: Store) -> None:
        self.topology, self.store = Topology(graph), store
        self.readers: dict[int, list[tuple[int, str]]] = {}
        for edge in graph.edges:
            source, target = self.topology.position[edge.from_node], self.topology.position[edge.to_node]
            self.readers.setdefault(source, []).append((target, edge.to_port))
        self.bodies = {
            at: [_Level(body, store) for body in node.bodies.values()]
            for at, node in enumerate(graph.nodes)
            if node.bodies
        }

    def uses(self, start: int, through_lookups: bool = False) -> Iterator[tuple[_Level, int, str]]:
        """Yield the inputs at which a tensor's numbers arrive, past all that only moves them."""
        pending, seen = [start], {start}
        while pending:
            for at, port_id in self.readers.get(pending.pop(), ()):
                op = ops.op_of(self.topology.nodes[at])
                moves = op.only_moves or op.is_quantizer
                if at in self.bodies:
                    for body in self.bodies[at]:
                        for inner, node in enumerate(body.topology.nodes):
                            if node.notes.get(notes.OUTER_INPUT) == port_id:
                                yield from body.uses(inner, through_lookups)
                elif not (moves and (port_id == "0" or op.joins)) or (op.looks_up and not through_lookups):
                    yield self, at, port_id
                elif at not in seen:
                    seen.add(at)
                    pending.append(at)

    def _origin(self, at: int | None) -> tuple[NodeDesc | None, bool]:
        """Return the Const that a tensor is decompressed from, if any, and whether it had a narrow type."""
        is_narrow = False
        for _ in range(_LONGEST_CHAIN):
            if at is None or (node := self.topology.nodes[at]).node_type == ops.INPUT:
                break
            is_narrow |= any(narrow_width(port.precision) for port in node.outputs)
            if node.node_type == ops.CONST:
                return node, is_narrow
            if node.node_type != "Subtract" and ops.op_of(node).role is not Role.REARRANGE:
                break
            at = self.topology.operand(at)
        return None, is_narrow

    def scaled_by(self, at: int, port_id: str) -> tuple[bool, NodeDesc | None]:
        """Return whether a float at this input is a quantizer's scale, and the weight that it scales, if any."""
        node = self.topology.nodes[at]
        op = ops.op_of(node)
        if op.role is Role.SCALE:
            weight, is_narrow = self._origin(self.topology.operand(at, "0" if port_id == "1" else "1"))
            return is_narrow, weight
        if port_id in op.scales:
            ports = [port.port_id for port in node.inputs if port.port_id in op.weights]
            return True, self._origin(self.topology.operand(at, ports[-1]) if ports else None)[0]
        if port_id == "1" and (op.role in (Role.QUANTIZE, Role.DEQUANTIZE) or node.node_type == "FakeConvert"):
            return True, self._origin(self.topology.operand(at))[0]
        return op.takes_integers and port_id in op.ranges, None

    def data_at(self, at: int, port_id: str) -> Data | None:
        constant, _ = self._origin(self.topology.operand(at, port_id))
        return self.store.data_of(constant) if constant else None


class _Search:
    def __init__(self, graph: GraphDesc, store: Store) -> None:
        self._graph, self._store = graph, store

    @cached_property
    def _is_blanked(self) -> bool:
        """Whether all weights were set to zero, as is done to share a model's graph alone. Its scales went too."""
        has_weights = False
        for node in walk(self._graph):
            if node.node_type == ops.CONST and node.outputs and elements(node.outputs[0].shape) > ops.MAX_SHOWN_VALUES:
                data = self._store.data_of(node)
                if data and (data.precision in _EXPONENTS or narrow_width(data.precision)):
                    if any(chunk != bytes(len(chunk)) for chunk in data.chunks()):
                        return False
                    has_weights = True
        return has_weights

    def _has_zero_scale(self, level: _Level, at: int, data: Data) -> bool:
        for user_level, user, port_id in level.uses(at):
            is_scale, weight = user_level.scaled_by(user, port_id)
            if not is_scale:
                continue
            numbers = weight and self._store.data_of(weight)
            if weight and not numbers:
                continue
            for position in islice(_zeros(data), _MOST_DEAD_CHANNELS):
                if self._is_blanked:
                    return False
                scales = data.size * 8 // width(data.precision)
                if not (
                    weight and numbers and _is_dead(numbers, elements(weight.outputs[0].shape[-1:]), scales, position)
                ):
                    return True
        return False

    def _fault_of_constant(self, level: _Level, at: int, data: Data) -> str | None:
        if found := _not_finite(data):
            count = data.size * 8 // width(data.precision)
            is_mask = set(found) == {MINUS_INFINITY} and found.total() + sum(1 for _ in _zeros(data)) == count
            for user_level, user, port_id in level.uses(at, through_lookups=is_mask):
                if harmful := found.keys() - _harmless(user_level.topology.nodes[user], port_id):
                    return min(harmful)
        if data.precision in _EXPONENTS and width(data.precision) > 8 and self._has_zero_scale(level, at, data):
            return ZERO_SCALE
        return None

    def _has_empty_range(self, level: _Level, at: int) -> bool:
        """A FakeQuantize has bounds in place of a scale."""
        for ports in "12", "34":
            low, high = (level.data_at(at, port_id) for port_id in ports)
            if low and high and low.size == high.size and all(map(eq, low.chunks(), high.chunks())):
                return not self._is_blanked
        return False

    def faults(self, level: _Level) -> Iterator[Fault]:
        for at, node in enumerate(level.topology.nodes):
            if node.node_type == ops.CONST:
                data = self._store.data_of(node)
                if data and (found := self._fault_of_constant(level, at, data)):
                    yield Fault(node.name, found)
            elif node.node_type == "FakeQuantize" and self._has_empty_range(level, at):
                yield Fault(node.name, ZERO_SCALE)
            for port in node.outputs if node.node_type == ops.CONST else node.inputs:
                if port.constant and port.constant.is_bad_scale:
                    yield Fault(port.constant.name, "a scale that is zero or not finite")
            for body in level.bodies.get(at, ()):
                yield from self.faults(body)


def faults_of(graph: GraphDesc) -> list[Fault]:
    """Return those of a graph as it was read, as far as its numbers are at hand. Lost weights raise an error."""
    if graph.store is None:
        return []
    progress.report("reading the weights")
    graph.store.open_all()
    return list(_Search(graph, graph.store).faults(_Level(graph, graph.store)))
