"""Decides which module each node belongs to, also where its name does not say."""

from __future__ import annotations

import re
from collections import Counter
from enum import Enum

from netron_export import ops
from netron_export.graph.desc import NodeDesc, Path, common_path
from netron_export.graph.dtypes import INDEX_TYPES
from netron_export.graph.scopes import PLUMBING, apparent_scope, stated_scope
from netron_export.graph.topology import Topology
from netron_export.grouping.shared_calls import place_shared_calls
from netron_export.ops import inserted
from netron_export.quantization.ranges import constant_nodes
from netron_export.quantization.scheme import has_weights

_NAMED_SHARE = 0.3  # below this share of scoped names, the few that there are would only mislead
_MANY_ENDS = 100
_NORMALIZATION = re.compile(r"norm|^bn", re.IGNORECASE)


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
    """NNCF names what it inserts after the layer before it, but inserts it for the layers after it."""
    return ops.op_of(node).is_quantizer or inserted.scales_input(node)


class Placement:
    """The path of each node, and whether it is ``movable``: placed by its neighbours, not by its name.

    The nodes that compute on data are placed first. ``place_the_rest`` adds the others around them.
    """

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.roles = roles_of(topology)
        self.paths: list[Path] = [()] * len(self.roles)
        self.data = [at for at in topology.order if self.roles[at] is Role.DATA]
        self.movable = [role is not Role.END for role in self.roles]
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
        if len(scopes) < _NAMED_SHARE * len(own) or not any(scopes.values()):
            return False
        place_shared_calls(self.topology, scopes)
        for at, scope in scopes.items():
            self.paths[at], self.movable[at] = scope, False
        return True

    def _common(self, positions: list[int], placed: list[bool]) -> Path | None:
        path = None
        for at in positions:
            if placed[at]:
                path = self.paths[at] if path is None else common_path(path, self.paths[at])
        return path

    def _place_unnamed(self) -> None:
        topology = self.topology
        unnamed = [at for at in self.data if self.movable[at]]
        placed = [role is Role.DATA and not movable for role, movable in zip(self.roles, self.movable, strict=True)]
        for at in reversed(unnamed):
            if (path := self._common(topology.consumers[at], placed)) is not None:
                # A convolution that lost its name when the batch norm was fused in is the norm's sibling.
                sibling = path and has_weights(topology.nodes[at]) and _NORMALIZATION.search(path[-1])
                self.paths[at], placed[at] = path[:-1] if sibling else path, True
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
