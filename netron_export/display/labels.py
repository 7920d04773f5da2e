"""What every viewer shows about a node."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc, PortDesc, has_weights
from netron_export.graph.dtypes import type_text, value_text
from netron_export.graph.scopes import REORDERS, has_counter_name, stated_scope
from netron_export.support.text import unique


def value_key(node: NodeDesc, port: PortDesc) -> str:
    """Return the name under which a constant input's value is shown."""
    return ops.steering_role(node, port.port_id) or f"input_{port.port_id}"


def attributes(node: NodeDesc) -> dict[str, str]:
    """Return the status, our other notes, the constant inputs, and the operation's own attributes."""
    shown = dict(node.notes)
    if notes.STATUS in shown:
        shown = {notes.STATUS: shown[notes.STATUS], **shown}
    pairs = []
    for port in node.inputs:
        if not port.constant:
            continue
        if value := value_text(port):
            pairs.append((value_key(node, port), value))
        else:
            pairs.append((f"input_{port.port_id}", f"{type_text(port)} {port.constant.name}"))
    for key, value in (*pairs, *node.attrs.items()):
        if key in shown:
            shown[unique(key, dict.fromkeys(shown, 1), "{}_{}")] = value
        else:
            shown[key] = value
    return shown


def goes_by_module(node: NodeDesc) -> bool:
    """Whether the name says nothing of the node's place, and a note does."""
    return bool(node.notes.get(notes.MODULE)) and (has_counter_name(node) or node.node_type in REORDERS)


def shown_name(node: NodeDesc) -> str:
    """Return the name, or in place of a counter ``blocks.1.conv2/Convolution``."""
    return f"{node.notes[notes.MODULE]}/{node.node_type}" if goes_by_module(node) else node.name


def short_name(node: NodeDesc) -> str:
    """Return the end of a scoped name: ``q_proj/MatMul`` for ``__module.….q_proj/aten::linear/MatMul``."""
    if goes_by_module(node):
        return shown_name(node)
    parts = [part for part in node.name.split("/") if part and "::" not in part]
    if len(parts) < 2 or not node.name.startswith(("/", "__module")):
        return node.name
    words = parts[-2].split(".")
    return f"{'.'.join(words[-2:]) if words[-1].isdecimal() else words[-1]}/{parts[-1]}"


def module_name(node: NodeDesc) -> str:
    """Return a name for a list: the module and the operation, without what converters put around them."""
    parts = [part for part in node.name.removeprefix("__module.").split("/") if part and "::" not in part]
    return "/".join(parts) or node.name


def without_counter(name: str) -> str:
    return re.sub(r"(?<=.)_[0-9]+$", "", name)


def _shows_module(node: NodeDesc, module: str) -> bool:
    if not module or node.node_type in ops.NOT_OPERATIONS:
        return True
    if node.node_type in REORDERS:
        return False
    if notes.MODULE not in node.notes and stated_scope(node) is not None:
        return True
    return f".{module}." in f".{node.name}.".replace("/", ".")


def _stands_for_module(node: NodeDesc) -> bool:
    is_helper = node.node_type == "getitem" or node.node_type in REORDERS or ops.op_of(node).is_quantizer
    return node.node_type not in ops.NOT_OPERATIONS and not is_helper


def _word(node: NodeDesc) -> str:
    """A convolution that is called ``Multiply_5725`` is no Multiply."""
    if node.node_type in REORDERS or (has_weights(node) and has_counter_name(node)):
        return node.node_type
    return without_counter(node.name)


def _reach(modules: Counter[str]) -> Counter[str]:
    """Count what a module's name means as a pattern: ``head`` is also ``head.fc`` and ``aux.head``."""
    reach: Counter[str] = Counter()
    for module, count in modules.items():
        parts = module.split(".")
        for run in {".".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end)}:
            reach[run] += count
    return reach


def _types_and_names(nodes: Sequence[NodeDesc]) -> set[str]:
    words: set[str] = set()
    for node in nodes:
        words.update((node.name, node.node_type, *re.split(r"[.:]", node.notes.get(notes.SOURCE_TYPE, ""))))
    return words


def by_module(nodes: Sequence[NodeDesc], modules: Sequence[str]) -> list[str]:
    """Return what reports call each of a model's nodes. Each label is also a pattern for its node.

    A name that shows its module stays. Otherwise a module's only operation, or its only layer with weights, is called
    ``blocks.1.conv2``, and any other ``blocks.1/add``, with the name's counter if the module has several such.
    """
    pairs = list(zip(nodes, modules, strict=True))
    if all(_shows_module(node, module) for node, module in pairs):
        return [node.name for node in nodes]
    operations = _reach(Counter(module for node, module in pairs if _stands_for_module(node)))
    layers = _reach(Counter(module for node, module in pairs if has_weights(node)))
    namesakes = Counter((module, _word(node)) for node, module in pairs)
    taken = _types_and_names(nodes)
    listed = []
    for node, module in pairs:
        rivals = layers if has_weights(node) else operations
        if _shows_module(node, module):
            listed.append(node.name)
        elif _stands_for_module(node) and rivals[module] == 1 and module not in taken:
            listed.append(module)
        elif namesakes[module, _word(node)] == 1 or node.node_type in REORDERS:
            listed.append(f"{module}/{_word(node)}")
        else:
            listed.append(f"{module}/{node.name}")
    return listed
