"""Decides which module each node belongs to, also where its name does not say."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc, Path, common_path, has_weights
from netron_export.graph.dtypes import INDEX_TYPES
from netron_export.graph.scopes import (
    PLUMBING,
    REORDERS,
    apparent_scope,
    fused_layer,
    scope_in_name,
    stated_scope,
    weight_scope,
)
from netron_export.graph.topology import Topology
from netron_export.ops import inserted
from netron_export.quantization.ranges import constant_nodes

_NAMED_SHARE = 0.3  # below this share of scoped names, the few that there are would only mislead
_MANY_ENDS = 100
_NORMALIZATION = re.compile(r"norm|^bn", re.IGNORECASE)
_BATCH_NORM = re.compile(r"/BatchNorm[^/]*$")
_PARTS_OF_A_LAYER = "Add", "MatMul", "Conv"


def _calls(topology: Topology, scopes: dict[int, Path], leaves: set[Path]) -> dict[Path, list[list[int]]]:
    """Return the calls of each of these modules that has several. A call is a connected run of its operations."""
    calls: dict[Path, list[list[int]]] = {}
    call_of: dict[int, list[int]] = {}
    for at in topology.order:
        if (scope := scopes.get(at)) in leaves:
            call = next((call_of[p] for p in topology.producers[at] if p in call_of and scopes[p] == scope), None)
            if call is None:
                call = []
                calls.setdefault(scope, []).append(call)
            call.append(at)
            call_of[at] = call
    return {scope: its_calls for scope, its_calls in calls.items() if len(its_calls) > 1}


def _nearest(order: Iterable[int], links: Sequence[Sequence[int]], scopes: dict[int, Path]) -> dict[int, Path]:
    """For each node, return its own scope, or else that of the first node with one along these links."""
    nearest: dict[int, Path] = {}
    for at in order:
        scope = scopes.get(at)
        if scope is None:
            scope = next((nearest[other] for other in links[at] if other in nearest), None)
        if scope is not None:
            nearest[at] = scope
    return nearest


def _runs_outside(parent: Path, neighbours: Iterable[Path | None]) -> bool:
    known = [scope for scope in neighbours if scope is not None]
    return bool(known) and all(scope[: len(parent)] != parent for scope in known)


def _place_shared_calls(topology: Topology, scopes: dict[int, Path]) -> None:
    """Change ``scopes``: each call of a shared module becomes a sibling of the module that feeds it.

    A module object that is called from many places gives all its calls the name of one.
    """
    nodes = topology.nodes
    parents = {scope[:depth] for scope in set(scopes.values()) for depth in range(len(scope))}
    with_weights = {scope for at, scope in scopes.items() if has_weights(nodes[at])}
    leaves = {scope for scope in scopes.values() if len(scope) > 1} - parents - with_weights
    repeated = {
        scope: calls
        for scope, calls in _calls(topology, scopes, leaves).items()
        if len({nodes[call[0]].node_type for call in calls}) == 1
    }
    if not repeated:
        return
    others = {at: scope for at, scope in scopes.items() if scope not in repeated}
    before = _nearest(topology.order, topology.producers, others)
    after = _nearest(reversed(topology.order), topology.consumers, others)
    for scope, calls in repeated.items():
        if not any(_runs_outside(scope[:-1], (before.get(call[0]), after.get(call[-1]))) for call in calls):
            continue
        for call in calls:
            near = before.get(call[0], after.get(call[-1], scope))
            caller = near if near in parents else near[:-1]
            scopes.update(dict.fromkeys(call, (*caller, scope[-1])))


class Role(Enum):
    DATA = "computes on the model's data"
    PLUMBING = "computes on shapes, positions and masks alone"
    CONSTANT = "computes on constants alone"
    END = "an input or an output"


def _carries_no_data(parameter: NodeDesc) -> bool:
    return "mask" in parameter.name or any(
        p.precision in INDEX_TYPES or p.precision == "boolean" for p in parameter.outputs
    )


def _is_plumbing(node: NodeDesc, producers: list[int], light: list[bool]) -> bool:
    if node.node_type == "ShapeOf":
        return True
    if producers:
        reads_no_data = light[producers[0]] and all(light[producer] for producer in producers)
    else:
        reads_no_data = not node.inputs  # as `arange`
    return reads_no_data and not (has_weights(node) or node.bodies or ops.op_of(node).changing)


def roles_of(topology: Topology) -> list[Role]:
    static = constant_nodes(topology)
    roles = [Role.DATA] * len(static)
    light = static.copy()  # whether a node's output is free of the model's data
    for at in topology.order:
        node = topology.nodes[at]
        if node.node_type in ops.ENDS:
            roles[at], light[at] = Role.END, _carries_no_data(node)
        elif static[at]:
            roles[at] = Role.CONSTANT
        elif _is_plumbing(node, topology.producers[at], light):
            roles[at], light[at] = Role.PLUMBING, True
    if Role.DATA not in roles:  # a model on integers is not all plumbing
        return [role if role is Role.END else Role.DATA for role in roles]
    return roles


def _serves_others(node: NodeDesc) -> bool:
    """NNCF and compilers name what they insert after the layer before it, but insert it for those after it."""
    return ops.op_of(node).is_quantizer or inserted.scales_input(node) or node.node_type in REORDERS


def _is_normalization(path: Path, operation: str) -> bool:
    """In a Sequential, only the operation's name tells."""
    return bool(path and (_NORMALIZATION.search(path[-1]) or _BATCH_NORM.search(operation)))


def _enclosing(paths: Iterable[Path]) -> set[Path]:
    return {path[:depth] for path in set(paths) for depth in range(len(path))}


def _scopes_of_weights(nodes: list[NodeDesc], unnamed: list[int]) -> dict[int, Path]:
    """A weight that several layers share tells the module of none."""
    claims = []
    for at in unnamed:
        for port in nodes[at].inputs if has_weights(nodes[at]) else ():
            if port.constant and (scope := weight_scope(port.constant.name)):
                claims.append((at, port.constant.key, scope))
    if not claims:
        return {}
    uses = Counter(port.constant.key for node in nodes for port in node.inputs if port.constant)
    return {at: scope for at, key, scope in claims if uses[key] == 1}


def _scopes_of_kernels(nodes: list[NodeDesc], unnamed: list[int], known: Iterable[Path]) -> dict[int, Path]:
    """A kernel goes by the first named layer that it took in. An activation's own module is only its neighbour."""
    fused = {at: name for at in unnamed if notes.FUSED in nodes[at].notes and (name := fused_layer(nodes[at]))}
    if not fused:
        return {}
    scopes = {at: scope_in_name(name) or () for at, name in fused.items()}
    enclosing = _enclosing([*known, *scopes.values()])
    for at, scope in scopes.items():
        is_own = _is_normalization(scope, fused[at]) or fused[at].rpartition("/")[2].startswith(_PARTS_OF_A_LAYER)
        if has_weights(nodes[at]) and not is_own and scope not in enclosing:
            scopes[at] = scope[:-1]
    return scopes


class Placement:
    """The path of each node, and whether it is ``movable``: placed by its neighbours, not by its name.

    The nodes that compute on data are placed first. ``place_the_rest`` adds the others around them.

    A convolution loses its name when a batch norm is fused into it. It is then in the module around the norm if it is
    the only layer there, and else in the norm's, which tells it from the others. A picture has it ``beside_norms``.
    """

    def __init__(self, topology: Topology, beside_norms: bool = False) -> None:
        self.topology = topology
        self._beside_norms = beside_norms
        self.roles = roles_of(topology)
        self.paths: list[Path] = [()] * len(self.roles)
        self.data = [at for at in topology.order if self.roles[at] is Role.DATA]
        self.movable = [role is not Role.END for role in self.roles]
        self._unnamed_layers: list[int] = []
        self.has_names = self._place_by_name()
        if self.has_names:
            self._place_unnamed()

    def _place_by_name(self) -> bool:
        nodes = self.topology.nodes
        scopes: dict[int, Path] = {}
        apparent: dict[int, Path] = {}
        own = [at for at in self.data if not _serves_others(nodes[at])]
        for at in own:
            if (scope := stated_scope(nodes[at])) is not None:
                scopes[at] = scope
            elif scope := apparent_scope(nodes[at]):
                apparent[at] = scope
        # `Conv_139/WithoutBiases` has no scope: nothing else starts with `Conv_139`.
        sharing = Counter(scope[0] for scope in apparent.values())
        scopes.update((at, scope) for at, scope in apparent.items() if sharing[scope[0]] > 1)
        unnamed = [at for at in own if at not in scopes]
        scopes.update(_scopes_of_kernels(nodes, unnamed, scopes.values()))
        by_weight = _scopes_of_weights(nodes, unnamed)
        scopes.update(by_weight)
        self._unnamed_layers = [at for at in unnamed if at not in by_weight and has_weights(nodes[at])]
        original = [at for at in own if not inserted.is_inserted(nodes[at])]
        if len(scopes.keys() & original) < _NAMED_SHARE * len(original) or not any(scopes.values()):
            return False
        _place_shared_calls(self.topology, scopes)
        for at, scope in scopes.items():
            self.paths[at], self.movable[at] = scope, False
        return True

    def _common(self, positions: list[int], placed: list[bool]) -> Path | None:
        path = None
        for at in positions:
            if placed[at]:
                path = self.paths[at] if path is None else common_path(path, self.paths[at])
        return path

    def _place_by_consumers(self, unnamed: list[int], placed: list[bool]) -> None:
        topology = self.topology
        for at in reversed(unnamed):
            neighbours, node = topology.consumers[at], topology.nodes[at]
            path = self._common(neighbours, placed)
            if path is None:
                continue
            if notes.KERNEL in node.notes and has_weights(node):
                # The next kernel is another layer, so only a module that also holds the one before is sure.
                before = self._common(topology.producers[at], placed)
                path = path[:-1] if before is None else common_path(path, before)
            self.paths[at], placed[at] = path, True

    def _leave_norms(self) -> list[int]:
        """Move the layers that took in a norm out of its module where that is due. Return all such layers."""
        nodes, paths = self.topology.nodes, self.paths
        in_norms = []
        for at in self._unnamed_layers:
            users = [nodes[user].name for user in self.topology.consumers[at]]
            if _is_normalization(paths[at], fused_layer(nodes[at]) or "".join(users[:1])):
                in_norms.append(at)
        within: Counter[Path] = Counter()
        if in_norms and not self._beside_norms:
            for at in self.data:
                if has_weights(nodes[at]):
                    within.update(paths[at][:depth] for depth in range(len(paths[at])))
        for at in in_norms:
            around = paths[at][:-1]
            if self._beside_norms or (around and within[around] == 1):
                paths[at] = around
        return in_norms

    def _place_unnamed(self) -> None:
        topology = self.topology
        unnamed = [at for at in self.data if self.movable[at]]
        placed = [role is Role.DATA and not movable for role, movable in zip(self.roles, self.movable, strict=True)]
        named = placed.copy()
        self._place_by_consumers(unnamed, placed)
        if with_norms := self._leave_norms():  # what serves such a layer follows it
            placed = named
            for at in with_norms:
                placed[at] = True
            self._place_by_consumers([at for at in unnamed if not placed[at]], placed)
        for at in unnamed:
            if not placed[at] and (path := self._common(topology.producers[at], placed)) is not None:
                self.paths[at], placed[at] = path, True

    def _gather_plumbing(self, plumbing: list[int]) -> None:
        """Where a module has more than a little plumbing, put that into a group of its own."""
        paths = self.paths
        amounts = Counter(paths[at] for at in plumbing)
        with_data = {path[:depth] for path in {paths[at] for at in self.data} for depth in range(len(path) + 1)}
        for at in plumbing:
            path = paths[at]
            if amounts[path] > 2:
                # A module that is all plumbing, as a rotary embedding is, keeps its name inside.
                own = stated_scope(self.topology.nodes[at]) or ()
                whole = own[: len(path)] == path and own[: len(path) + 1] not in with_data
                paths[at] = (*path, PLUMBING, *(own[len(path) :] if whole else ()))

    def _place_by_neighbours(self, rest: list[int], placed: list[bool]) -> None:
        topology, paths = self.topology, self.paths
        for at in reversed(rest):
            if (path := self._common(topology.consumers[at], placed)) is not None:
                paths[at], placed[at] = path, True
        for at in rest:
            if not placed[at]:
                paths[at], placed[at] = self._common(topology.producers[at], placed) or (), True

    def place_the_rest(self, gather_plumbing: bool = True) -> None:
        """Put constants and plumbing into the smallest module that holds all that they serve."""
        topology, roles = self.topology, self.roles
        placed = [role is Role.DATA for role in roles]
        rest = [at for at in topology.order if roles[at] in (Role.PLUMBING, Role.CONSTANT)]
        self._place_by_neighbours(rest, placed)
        if gather_plumbing:
            self._gather_plumbing([at for at in rest if roles[at] is Role.PLUMBING])
        for at in reversed(rest):
            if roles[at] is Role.CONSTANT:
                self.paths[at] = self._common(topology.consumers[at], placed) or ()

    def move_numbered_ends(self) -> None:
        """Hundreds of inputs and outputs, as of a key-value cache, go to their layers. The few others stay on top."""
        topology = self.topology
        ends = [at for at, role in enumerate(self.roles) if role is Role.END]
        if len(ends) <= _MANY_ENDS:
            return
        stems = {}
        for at in ends:
            tensor_name = next((topology.tensor(edge).name for edge in topology.incoming[at]), "")
            stems[at] = re.sub(r"\d+", "", tensor_name or topology.nodes[at].name)
        amounts = Counter(stems.values())
        crowded = sum(amount for amount in amounts.values() if amount <= 8) > _MANY_ENDS
        placed = [role is not Role.END for role in self.roles]
        for at in ends:
            if crowded or amounts[stems[at]] > 8:
                self.paths[at] = self._common(topology.consumers[at] or topology.producers[at], placed) or ()
                self.movable[at] = True
