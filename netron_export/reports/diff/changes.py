"""Compares paired layers, and lists what differs where it starts."""

from __future__ import annotations

from collections.abc import Container, Iterator

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import RELU_LOST, GraphDesc, NodeDesc, PortDesc, has_weights
from netron_export.graph.dtypes import is_float, type_text
from netron_export.graph.file_format import format_version
from netron_export.graph.limits import FORMAT_VERSION
from netron_export.graph.scheme import FLOAT
from netron_export.matching.attributes import Settings
from netron_export.matching.interface import differing_options
from netron_export.matching.match import match
from netron_export.matching.names import count_shared_names
from netron_export.matching.skeleton import Skeleton, Source, Steps, family, skeleton_of, stem
from netron_export.ops.record import Role
from netron_export.quantization.stored import is_matrix
from netron_export.reports.diff import schemes
from netron_export.reports.diff.pair import OUTPUT_RANGE, Change, Pair
from netron_export.reports.diff.schemes import NONE

_TRACED_ORIGINS = 16
INPUT_QUANTIZATION = "input quantization"
OF_STATUS = frozenset(
    {notes.STATUS, notes.ACTIVATION_BITS, notes.USED_BITS, notes.TENSOR_TYPE, *schemes.PARTS, *schemes.PLACEMENTS}
)


def _origins(side: Skeleton, paired: Container[int]) -> dict[int, set[Source]]:
    """For each unpaired layer, return the outputs of paired ones that it stems from."""
    # What is not compared at all, such as the call that chooses a dynamic scale, stems from nothing.
    origins: dict[int, set[Source]] = {at: set() for at in set(range(len(side.nodes))).difference(side.order)}
    for at in side.order:
        if at in paired:
            continue
        sources = set()
        for producer, output in side.feeds[at].values():
            if producer in paired:
                sources.add((producer, output))
            else:
                sources.update(origins.get(producer, ()))
        origins[at] = set(sorted(sources)[-_TRACED_ORIGINS:])
    return origins


def _steps_text(steps: Steps | None) -> str:
    return ", ".join(steps) if steps else FLOAT


def _feed_text(side: Skeleton, port: PortDesc | None, source: Source | None) -> str:
    if port is None:
        return NONE
    if source is None:
        return f"constant {type_text(port)}" if port.constant else "unconnected"
    producer, output = source
    return side.nodes[producer].name + (f":{output}" if output else "")


def _readers_text(side: Skeleton, readers: list[int] | None) -> str:
    return ", ".join(side.nodes[at].name for at in readers or ()) or NONE


def _weight_type_labels(node: NodeDesc) -> list[str]:
    """The status is ``float`` for f16 as for f32, so there the weight's own type is the scheme."""
    op = ops.op_of(node)
    labels = []
    for port in node.inputs:
        passes_it_on = is_matrix(port.shape) and (op.only_moves or op.role is Role.SCALE)
        if port.constant and is_float(port.precision) and (port.port_id in op.weights or passes_it_on):
            labels.append(f"input {port.port_id} element type")
    return labels


def _fates_of_relus(side: Skeleton, unpaired: list[int], other: Skeleton, twins: dict[int, int]) -> dict[int, str]:
    """Say of each Relu that only this side has whether the other side's range does its work, where that tells."""
    fates = {}
    for at in unpaired:
        node = side.nodes[at]
        is_clip_at_zero = node.node_type == "Clamp" and node.notes.get("min", node.attrs.get("min")) in ("0", "0.0")
        if not (node.node_type == "ReLU" or is_clip_at_zero) or "0" not in side.feeds[at]:
            continue
        producer, _ = side.feeds[at]["0"]
        if producer not in twins and len(side.feeds[producer]) == 1:  # a batch norm or a bias that was fused
            [(producer, _)] = side.feeds[producer].values()
        if producer in twins:
            twin = other.nodes[twins[producer]]
            if fate := twin.output_range.fate_of_relu if twin.output_range else twin.notes.get(notes.RELU):
                fates[at] = fate
    return fates


def _whole_layers(graph: GraphDesc) -> set[str]:
    return {node.name for node in graph.nodes if node.node_type == "FullyConnected"}


class Comparison:
    """Two graphs, or two bodies. ``added`` and ``changed`` hold positions in the new one, ``removed`` in the old."""

    def __init__(self, old: Skeleton, new: Skeleton, version: int = FORMAT_VERSION, is_body: bool = False) -> None:
        """``version`` is the older of the two sides' format versions. What that did not record is not compared."""
        self.old, self.new, self.version, self.is_body = old, new, version, is_body
        self.forth: dict[int, int] = {}
        self.removed: list[int] = []
        self.added: list[int] = []
        self.changed: dict[int, list[Change]] = {}
        self.removed_relus: dict[int, str] = {}
        self.added_relus: dict[int, str] = {}  # these two say what is in each one's place on the other side
        self.following = 0  # layers whose outputs changed only because their inputs did
        self.untold_settings = 0
        self.untold_bits = 0  # layers of which only one side tells how many bits their weights use
        self.is_of_layers_alone = False  # only the layers with weights were compared
        self.kinds: tuple[str, ...] = ()  # the two frameworks, where they differ
        self.bodies: dict[int, dict[str, Comparison]] = {}
        self.options: list[Change] = []
        self._old_origins: dict[int, set[Source]] = {}
        self._new_origins: dict[int, set[Source]] = {}
        self._requantized: set[int] = set()  # layers whose change of status explains the quantizers after them

    def compare_layers(self) -> None:
        self.forth = match(self.old, self.new)
        back = {after: before for before, after in self.forth.items()}
        self.removed = [at for at in self.old.order if at not in self.forth]
        self.added = [at for at in self.new.order if at not in back]
        self.removed_relus = _fates_of_relus(self.old, self.removed, self.new, self.forth)
        self.added_relus = _fates_of_relus(self.new, self.added, self.old, back)
        self._old_origins, self._new_origins = _origins(self.old, self.forth), _origins(self.new, back)
        for after in self.new.order:
            if after in back:
                self._compare(back[after], after)

    def _compare(self, before: int, after: int) -> None:
        old, new = self.old.nodes[before], self.new.nodes[after]
        pair = Pair(old, new, self.version)
        changes = [
            *pair.own_changes(self.old.attributes[before], self.new.attributes[after]),
            *self._name_changes(before, after),
            *self._input_changes(pair, before, after),
            *self._state_changes(before, after),
        ]
        changes += self._output_changes(pair, before, after, bool(changes))
        if changes:
            self.changed[after] = changes
        elif len(old.inputs) == len(new.inputs) and old.notes != new.notes:
            self.untold_settings += Settings(old, new).told_by_one_side()
            self.untold_bits += schemes.is_used_width_untold(old, new)
        if self._passes_on_requantized(after) or not pair.has_same_status:
            self._requantized.add(after)
        if new.bodies:
            self.bodies[after] = {}
            for label, body in new.bodies.items():
                if label in old.bodies:
                    self.bodies[after][label] = compare_graphs(old.bodies[label], body, self)

    def _passes_on_requantized(self, after: int) -> bool:
        if not ops.op_of(self.new.nodes[after]).only_moves:
            return False
        return any(producer in self._requantized for producer, _ in self.new.feeds[after].values())

    def _state_changes(self, before: int, after: int) -> Iterator[Change]:
        """A state, or a loop's back edge, must lead to the same place in the next run."""
        was, now = self.old.next_readers.get(before), self.new.next_readers.get(after)
        if was is None and now is None:
            return
        if was is not None and now is not None and {self.forth.get(at) for at in was} == set(now):
            return
        what = "state read by" if self.new.nodes[after].node_type == "Assign" else notes.BACK_EDGE_TO
        yield Change(what, _readers_text(self.old, was), _readers_text(self.new, now))

    def _name_changes(self, before: int, after: int) -> Iterator[Change]:
        old, new = self.old.nodes[before], self.new.nodes[after]
        is_called_by_name = old.node_type == new.node_type in (ops.INPUT, ops.FUNCTION) and not self.is_body
        if is_called_by_name and stem(old.name) != stem(new.name):
            yield Change("name", old.name, new.name)
        elif after in self.new.tensor_names and not self.is_body:
            yield from self._tensor_name_changes(before, after)

    def _tensor_name_changes(self, before: int, after: int) -> Iterator[Change]:
        """OpenVINO gives a tensor without a name that of its layer. Format 1 kept only the shortest name."""
        was, now = self.old.tensor_names.get(before, []), self.new.tensor_names[after]
        if self.version == 1 and (not (was and now) or set(was) & set(now)):
            return
        if was != now and (was or [self.old.nodes[before].name]) != (now or [self.new.nodes[after].name]):
            yield Change("tensor name", ", ".join(was) or NONE, ", ".join(now) or NONE)

    def _output_changes(self, pair: Pair, before: int, after: int, has_others: bool) -> Iterator[Change]:
        if len(pair.old.outputs) != len(pair.new.outputs):
            yield Change("outputs", str(len(pair.old.outputs)), str(len(pair.new.outputs)))
        elif any(map(pair.differ, pair.old.outputs, pair.new.outputs)):
            if not self._inherits_types(pair, before, after):
                yield from pair.output_type_changes()
            elif not has_others:
                self.following += 1

    def _inherits_types(self, pair: Pair, before: int, after: int) -> bool:
        feeds = self.old.feeds[before]
        return any(
            port in feeds and Pair.differ_at_all(self.old.tensor(feeds[port]), self.new.tensor(source))
            for port, source in self.new.feeds[after].items()
        )

    def _same_source(self, old: Source, new: Source) -> bool:
        """A layer that was inserted or removed between two others does not rewire them."""
        if old[0] in self.forth and new[0] not in self._new_origins:
            return (self.forth[old[0]], old[1]) == new
        olds, news = self._old_origins.get(old[0], {old}), self._new_origins.get(new[0], {new})
        return not (olds or news) or any((self.forth.get(at), output) in news for at, output in olds)

    def _input_changes(self, pair: Pair, before: int, after: int) -> Iterator[Change]:
        is_same_operation = family(pair.old) == family(pair.new)
        for operand, was, now in pair.ports():
            old, new = self.old.feeds[before].get(operand), self.new.feeds[after].get(operand)
            port_id = next(port.port_id for port in (now, was) if port)
            if not old and not new:
                yield from pair.constant_changes(port_id, was, now)
            elif old and new and self._same_source(old, new):
                continue
            elif pair.has_same_operands or (old and new and is_same_operation):
                yield Change(f"input {port_id}", _feed_text(self.old, was, old), _feed_text(self.new, now, new))
        if pair.has_same_status:
            yield from self._quantizer_changes(before, after)

    def _quantizer_changes(self, before: int, after: int) -> Iterator[Change]:
        mine, theirs = self.old.quantizers.get(before, {}), self.new.quantizers.get(after, {})
        if mine == theirs:
            return
        feeds = self.new.feeds[after]
        pairs = set()
        for port in self.old.feeds[before].keys() & feeds.keys():
            producer, _ = feeds[port]
            if producer not in self._requantized:
                pairs.add((_steps_text(mine.get(port)), _steps_text(theirs.get(port))))
        for was, now in sorted(pairs):
            if was != now:
                yield Change(INPUT_QUANTIZATION, was, now)

    def keep_only_quantization(self) -> None:
        """A layer with weights that comes or goes takes its status with it, so it stays. So does a lost Relu."""
        wanted = OF_STATUS | {INPUT_QUANTIZATION, OUTPUT_RANGE, notes.RELU}
        kept: dict[int, list[Change]] = {}
        for at, changes in self.changed.items():
            for change in changes:
                if change.what in wanted or change.what in _weight_type_labels(self.new.nodes[at]):
                    kept.setdefault(at, []).append(change)
        self.changed = kept
        self.added = [
            at for at in self.added if has_weights(self.new.nodes[at]) or self.added_relus.get(at) == RELU_LOST
        ]
        self.removed = [
            at for at in self.removed if has_weights(self.old.nodes[at]) or self.removed_relus.get(at) == RELU_LOST
        ]
        self.following, self.untold_settings, self.options = 0, 0, []
        for bodies in self.bodies.values():
            for body in bodies.values():
                body.keep_only_quantization()


def compare_graphs(old: GraphDesc, new: GraphDesc, outer: Comparison | None = None) -> Comparison:
    """``outer`` compares the graphs that these two are bodies in."""
    version = outer.version if outer else min(format_version(old), format_version(new))
    old_side = skeleton_of(old, version, _whole_layers(new))
    new_side = skeleton_of(new, version, _whole_layers(old))
    if version > 1:
        count_shared_names(old_side, new_side)
    comparison = Comparison(old_side, new_side, version, is_body=outer is not None)
    comparison.compare_layers()
    if version > 1:
        comparison.options = [Change(*option) for option in differing_options(old, new)]
    return comparison
