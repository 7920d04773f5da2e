"""What every viewer shows about a node."""

from __future__ import annotations

from netron_export import ops
from netron_export.display.text import unique
from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc, PortDesc
from netron_export.graph.dtypes import type_text, value_text


def value_key(node: NodeDesc, port: PortDesc) -> str:
    """Return the name under which a constant input's value is shown."""
    return ops.steering_role(node, port.port_id) or f"input_{port.port_id}"


def attributes(node: NodeDesc) -> dict[str, str]:
    """Return the status, our other notes, the constant inputs, and the operation's own attributes."""
    shown = dict(node.notes)
    if notes.STATUS in shown:
        shown = {notes.STATUS: shown[notes.STATUS], **shown}
    pairs = [
        (value_key(node, port), value)
        if (value := value_text(port))
        else (f"input_{port.port_id}", f"{type_text(port)} {port.constant.name}")
        for port in node.inputs
        if port.constant
    ]
    for key, value in (*pairs, *node.attrs.items()):
        shown[unique(key, dict.fromkeys(shown, 1), "{}_{}") if key in shown else key] = value
    return shown


def short_name(node: NodeDesc) -> str:
    """Return the end of a scoped name: ``q_proj/MatMul`` for ``__module.….q_proj/aten::linear/MatMul``."""
    parts = [part for part in node.name.split("/") if part and "::" not in part]
    if len(parts) < 2 or not node.name.startswith(("/", "__module")):
        return node.name
    words = parts[-2].split(".")
    return f"{'.'.join(words[-2:]) if words[-1].isdecimal() else words[-1]}/{parts[-1]}"


def module_name(node: NodeDesc) -> str:
    """Return a name for a list: the module and the operation, without what converters put around them."""
    if notes.MODULE in node.notes:
        return f"{node.notes[notes.MODULE]} {node.name}".strip()
    parts = [part for part in node.name.removeprefix("__module.").split("/") if part and "::" not in part]
    return "/".join(parts) or node.name
