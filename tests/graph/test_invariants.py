import pytest

from netron_export import EdgeDesc, PortDesc
from netron_export.graph.invariants import broken_invariants
from tests.graphs import chain

DAMAGE = {
    "have the id": lambda graph: graph.nodes.append(graph.nodes[1]),
    "starts at no output": lambda graph: setattr(graph.edges[0], "from_port", "7"),
    "another edge": lambda graph: graph.edges.append(EdgeDesc("0", "0", "2", "0")),
    "not a number": lambda graph: graph.nodes[1].outputs.append(PortDesc("out", "f32")),
    "do not rise": lambda graph: graph.nodes[1].inputs.append(PortDesc("1", "f32")),
    "have a gap": lambda graph: graph.nodes[1].outputs.append(PortDesc("5", "f32")),
    "status and its note": lambda graph: graph.nodes[1].notes.update(quantization="W8"),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_each_fault_is_found_also_in_a_body(fault):
    graph, outer = chain(2), chain(1)
    outer.nodes[1].bodies["body"] = graph
    assert broken_invariants(outer) == []
    DAMAGE[fault](graph)
    [found] = broken_invariants(outer)
    assert fault in found
