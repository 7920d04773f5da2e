"""The attributes that exports get wrong, in one spelling for all frameworks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from netron_export.backends.network import Node

_NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")
_KEYS = {
    "epsilon": ("epsilon", "eps"),
    "strides": ("strides", "stride"),
    "dilations": ("dilations", "dilation"),
    "kernel": ("kernel", "kernel_shape", "kernel_size"),
    "slope": ("alpha", "negative_slope"),
}


def _numbers(text: str) -> str:
    """Return numbers as f32 holds them. One that is the same for all axes stands once."""
    numbers = [f"{float(word):.5g}" for word in _NUMBER.findall(text)]
    return numbers[0] if len(set(numbers)) == 1 else ",".join(numbers)


def _facts(node: Node) -> Iterator[tuple[str, str]]:
    attrs, kind = node.desc.attrs, node.type.lower()
    for key, spellings in _KEYS.items():
        for spelling in spellings:
            if attrs.get(spelling) and (key != "slope" or "lu" in kind):
                yield key, _numbers(attrs[spelling])
    if re.search("conv(?!ert)|pool", kind) and "same" not in f"{attrs.get('auto_pad')}{attrs.get('padding')}".lower():
        both_ends = f"{attrs.get('pads_begin', '')},{attrs.get('pads_end', '')}"
        each_end = f"{attrs.get('padding', '')}," * 2
        yield "padding", _numbers(f"{attrs.get('pads', '')},{both_ends},{each_end}") or "0"
    if "gelu" in kind or kind == "erf":
        yield "GELU", "tanh" if "tanh" in " ".join(attrs.values()).lower() else "erf"
    if re.search("resize|upsample|interpolate", kind):
        words = f"{kind} {attrs.get('mode', '')}".lower()
        yield "mode", next((mode for mode in ("linear", "cubic") if mode in words), "nearest")
        corners = attrs.get("coordinate_transformation_mode") == "align_corners" or attrs.get("align_corners") == "True"
        yield "align_corners", str(corners)
    elif kind == "pad":
        yield "mode", attrs.get("mode", attrs.get("pad_mode", "constant")).replace("replicate", "edge")


def differing_attributes(ours: Sequence[Node], theirs: Sequence[Node]) -> Iterator[tuple[Node, str]]:
    """Yield each of our nodes with an attribute that their nodes have otherwise, as words."""
    known = dict(fact for node in reversed(theirs) for fact in _facts(node))
    if any(node.type.lower() == "tanh" for node in theirs):
        known.setdefault("GELU", "tanh")
    for node in ours:
        facts, others = dict(_facts(node)), known
        if node.type.lower() == "tanh":
            facts["GELU"] = "tanh"
        twins = [other for other in theirs if other.type == node.type and other.backend.runtime == node.backend.runtime]
        if len(twins) == 1 and node.desc.attrs != twins[0].desc.attrs:  # one kind spells them alike
            keys = {**node.desc.attrs, **twins[0].desc.attrs}
            facts, others = ({key: one.desc.attrs.get(key, "not set") for key in keys} for one in (node, twins[0]))
        for key, value in facts.items():
            if others.get(key, value) != value:
                yield node, f"{key} is {value} in the first, and {others[key]} in the second"
