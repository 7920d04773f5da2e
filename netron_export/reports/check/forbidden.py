"""Finds the operations of a type, and refuses a word that would miss them."""

from __future__ import annotations

import json
import re
from difflib import get_close_matches

from netron_export import ops
from netron_export.errors import ExportError, package_folder
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc
from netron_export.ops.record import Role
from netron_export.ops.spelling import spell
from netron_export.selection.float_model import spellings

_A_SLIP_APART = 0.8
_ONE_TYPE = re.compile(r"\w+(?:\.\w+)*", re.ASCII)
_OPSET = re.compile(r"^(?:opset[0-9]+|onnx|ai\.onnx|torch\.ops)\.", re.IGNORECASE)


def _is_known_type(name: str) -> bool:
    folder = package_folder("netron", "checking a type's name")
    known: set[str] = set().union(*ops.DOMAINS.values())
    for family in "openvino", "onnx":
        entries = json.loads((folder / f"{family}-metadata.json").read_bytes())
        known.update(entry["name"] for entry in entries)
    return name.lower() in map(str.lower, known)


def _of_type(nodes: list[NodeDesc], word: str) -> list[NodeDesc]:
    wanted = {word.lower(), spell(word).lower(), spell(word.capitalize()).lower()}
    matching = []
    for node in nodes:
        own = spellings(node)
        if domain := node.notes.get(notes.DOMAIN):
            own |= {f"{domain}.{spelling}" for spelling in own}
        if not wanted.isdisjoint(map(str.lower, own)):
            matching.append(node)
    return matching


def _perhaps_meant(nodes: list[NodeDesc], word: str) -> str | None:
    """Return a type of the model that a word which matches nothing may stand for."""
    parts = word.split(".")
    if len(parts) > 1:
        for part in parts:
            for node in _of_type(nodes, part):
                # `quantized.linear` is rightly absent from a model that has `aten.linear`.
                if parts[0] not in ops.DOMAINS or "." not in node.notes.get(notes.SOURCE_TYPE, ""):
                    return node.node_type
        return None
    types = {node.node_type.lower(): node.node_type for node in nodes}
    near = get_close_matches(word.lower(), types, 1, _A_SLIP_APART)
    if word[0].isupper():
        near += [name for name in types if name.startswith(word.lower())]
    if near and not _is_known_type(word):
        return types[near[0]]
    return None


def may_be_folded(name: str) -> bool:
    """Whether operations of this type can be a part of a weight's chain, which a folded export does not have."""
    words = set()
    for word in re.split(r"\.|::", name):
        words |= {word.lower(), spell(word).lower(), spell(word.capitalize()).lower()}
    for table in ops.DOMAINS.values():
        for known, op in table.items():
            is_in_chains = op.role is not Role.COMPUTE or known == ops.CONST
            if is_in_chains and not words.isdisjoint({known.lower(), spell(known).lower()}):
                return True
    return False


def forbidden_nodes(nodes: list[NodeDesc], name: str) -> list[NodeDesc]:
    word = _OPSET.sub("", name.replace("::", "."))
    if matching := _of_type(nodes, name) or _of_type(nodes, word):
        return matching
    if not _ONE_TYPE.fullmatch(word):
        raise ExportError(f"{name!r} is not one type. Name each in full, with commas between: ReduceMean,ReduceSum.")
    if meant := _perhaps_meant(nodes, word):
        raise ExportError(f"{name!r} is no type that we know, but the model has {meant}. Is that meant?")
    return []
