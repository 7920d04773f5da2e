"""Reads the module that a layer belongs to from its name, in the style of each converter."""

from __future__ import annotations

import re
from functools import lru_cache

from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc, Path
from netron_export.graph.groups import Group, Kind

MAX_DEPTH = 20
PLUMBING = Group("shapes and masks", Kind.PLUMBING)  # the one scope that no model has

_CLASS_AND_FIELD = re.compile(r"\w+\[([^\[\]]+)\]")
_TRACED = ("__module.", "__module/", "aten::", "prim::")
_COUNTER = re.compile(r"(?:node_\w+|[A-Z][A-Za-z]*_[0-9]+)")
_WEIGHT = re.compile(r"self\.([\w.]+)\.(?:weight|_openvino_orig_weight)\b")

REORDERS = frozenset({"Reorder", "ReorderInput", "ReorderOutput"})
"""A compiler puts these in, and names them after both their neighbours."""


def has_counter_name(node: NodeDesc) -> bool:
    """Whether a converter made the name up: ``Multiply_5725``, ``node_Conv_12``."""
    return _COUNTER.fullmatch(node.name) is not None


@lru_cache(maxsize=8192)
def module_path(dotted: str) -> Path:
    """Turn ``layers.3.mlp`` into ``("layers", "layers[3]", "mlp")``: a list is a module too."""
    path: list[str] = []
    for part in dotted.split(".", MAX_DEPTH)[:MAX_DEPTH]:
        if part:
            parent = path[-1] if path else ""
            path.append(Group(f"{parent}[{part}]" if part.isdecimal() else part, Kind.MODULE))
    return tuple(path)


@lru_cache(maxsize=8192)
def _slashed_path(scope: str) -> Path:
    parts, previous = [], "/"
    for part in scope.split("/"):
        # The TorchScript ONNX exporter repeats a Sequential's name: /mlp/mlp.0/MatMul.
        own = part.removeprefix(f"{previous}.")
        # NNCF 2 wrote the class too: BertLayer[0].
        field = _CLASS_AND_FIELD.fullmatch(own)
        parts.append(field[1] if field else own)
        previous = part
    return module_path(".".join(parts))


def stated_scope(node: NodeDesc) -> Path | None:
    """Return the scope if the source is known to record one. The model's own ``forward`` has the empty scope."""
    if notes.MODULE in node.notes:
        return module_path(node.notes[notes.MODULE])
    return None if node.node_type in REORDERS else scope_in_name(node.name)


def scope_in_name(name: str) -> Path | None:
    if name.startswith(_TRACED):
        scope = name.partition("/")[0]
        return module_path(scope.removeprefix("__module")) if scope.startswith("__module") else ()
    return _slashed_path(name[: name.rfind("/")]) if name.startswith("/") else None


def fused_layer(kernel: NodeDesc) -> str | None:
    """Return the first of a kernel's layers whose name has a scope. An input's quantizer is named after the next."""
    for name in kernel.notes.get(notes.FUSED, "").split(","):
        if "/fq_input" not in name and scope_in_name(name) is not None:
            return name
    return None


def weight_scope(name: str) -> Path | None:
    """Return the module of a weight that is called as ``self.layers.3.fc.weight`` is."""
    match = _WEIGHT.match(name)
    return module_path(match[1]) if match else None


def apparent_scope(node: NodeDesc) -> Path | None:
    """Return what looks like a scope: TensorFlow's ``a/b/op``, or ``a.b.op``. It may be just a suffixed name."""
    scope, slash, _ = node.name.rpartition("/")
    # Converted from torch.export, a name holds just the operation: addmm_3/aten.addmm.default/MatMul.
    if "/aten." in scope or node.node_type in REORDERS:
        return None
    return (_slashed_path(scope) if slash else module_path(node.name)[:-1]) or None
