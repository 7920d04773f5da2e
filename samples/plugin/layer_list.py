"""A reader for ``.layers`` files, in which each line is ``name type input input ...``."""

from __future__ import annotations

from pathlib import Path

from netron_export import EdgeDesc, ExportError, GraphDesc, NodeDesc, PortDesc


def read(source: object) -> GraphDesc | None:
    # Every reader is asked about every source that netron-export does not know.
    if not (isinstance(source, Path) and source.suffix == ".layers"):
        return None
    graph = GraphDesc([], [], name=source.stem)
    for number, line in enumerate(source.read_text("utf-8").splitlines(), 1):
        if len(line.split()) < 2:
            raise ExportError(f"{source}:{number}: a line needs a name and a type.")
        name, operation, *inputs = line.split()
        node = NodeDesc(name, name, operation, outputs=[PortDesc("out", "f32")])
        for operand, producer in enumerate(inputs):
            node.inputs.append(PortDesc(str(operand), "f32"))
            graph.edges.append(EdgeDesc(producer, "out", name, str(operand)))
        graph.nodes.append(node)
    return graph
