"""A writer for Mermaid flowcharts, which GitHub draws in Markdown."""

from __future__ import annotations

from netron_export import GraphDesc


def _quoted(text: str) -> str:
    """Names are the user's text, so all but letters and digits go in as character codes."""
    return '"' + "".join(c if c.isalnum() or c == " " else f"#{ord(c)};" for c in text) + '"'


def write(graph: GraphDesc) -> str:
    # The graph arrives folded, cut and grouped, as the view options ask.
    boxes = {node.node_id: f"n{at}" for at, node in enumerate(graph.nodes)}
    groups: dict[tuple[str, ...], list[str]] = {}
    for node in graph.nodes:
        label = f"{node.type} {node.notes.get('quantization', '')}".strip()
        groups.setdefault(node.group[:1], []).append(f"{boxes[node.node_id]}[{_quoted(label)}]")
    lines = ["flowchart TD"]
    for at, (path, members) in enumerate(groups.items()):
        lines += [f"subgraph g{at}[{_quoted(path[0])}]", *members, "end"] if path else members
    lines += [f"{boxes[edge.from_node]} --> {boxes[edge.to_node]}" for edge in graph.edges]
    return "\n".join(lines) + "\n"
