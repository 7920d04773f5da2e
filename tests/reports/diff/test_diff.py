import copy
import io
import random
import re
import sys

import pytest

from netron_export import EdgeDesc, NodeDesc, PortDesc, diff, load, summarize
from tests import saved
from tests.conftest import ROOT
from tests.graphs import Sketch, assert_no_cycle, chain, named, stack


def reported(found):
    return [entry["name"] for entry in (*found.added, *found.removed, *found.changed)]


def editable(source):
    graph = load(source)
    for node in graph.nodes:
        node.source = None
    return copy.deepcopy(graph)


def scramble(graph, pick, drop_names=False):
    """Renumber, reorder, and give each counter another value."""
    ids = dict(
        zip([node.node_id for node in graph.nodes], map(str, pick.sample(range(10**6), len(graph.nodes))), strict=True)
    )
    for node in graph.nodes:
        node.node_id = ids[node.node_id]
        node.name = node.node_id if drop_names else re.sub(r"_\d+", lambda _: f"_{pick.randrange(10**6)}", node.name)
    for edge in graph.edges:
        edge.from_node, edge.to_node = ids[edge.from_node], ids[edge.to_node]
    pick.shuffle(graph.nodes)
    pick.shuffle(graph.edges)
    return graph


def insert_after(graph, edge, name="inserted"):
    [producer] = [node for node in graph.nodes if node.node_id == edge.from_node]
    [port] = [port for port in producer.outputs if port.port_id == edge.from_port]
    graph.nodes.append(NodeDesc(name, name, "ReLU", None, *[[PortDesc(n, port.precision, port.shape)] for n in "01"]))
    graph.edges.append(EdgeDesc(edge.from_node, edge.from_port, name, "0"))
    edge.from_node, edge.from_port = name, "1"


def test_identical_branches_in_another_order_are_no_difference():
    add = Sketch()
    x = add("x", "Parameter")
    for number in range(6):
        add(f"Result_{number}", "Result", add(f"Tanh_{number}", "Tanh", add(f"Relu_{number}", "ReLU", x)))
    assert not diff(add.graph, scramble(copy.deepcopy(add.graph), random.Random(0)))


def test_insertion_that_shifts_every_later_name_is_one_change():
    before, after = chain(40, "features.{}.op".format), chain(41, "features.{}.op".format)
    for graph in before, after:
        for at, node in enumerate(graph.nodes[1:-1]):
            node.type = (
                "Elu" if graph is after and at == 5 else ["ReLU", "Tanh", "Exp"][(at - (graph is after and at > 5)) % 3]
            )
    assert diff(before, after).to_dict() == {
        "added": [{"name": "features.5.op", "type": "Elu", "module": "features.5"}],
        "removed": [],
        "changed": [],
    }


@pytest.mark.parametrize(("node_type", "attrs"), [("Multiply", {"auto_broadcast": "none"}), ("Divide", {})])
def test_edit_to_what_nncf_inserted_is_a_change_of_the_layer_that_it_serves(node_type, attrs):
    def smoothed(node_type, attrs):
        add = Sketch()
        return add.end(add("fc", "Tanh", add("x/nncf_smooth_quant", node_type, add("x", "Parameter"), attrs=attrs)))

    assert reported(diff(smoothed("Multiply", {}), smoothed(node_type, attrs))) == ["fc"]


def test_quantizer_width_is_a_change():
    graph = editable(saved.DEMO_INT8)
    named(graph, "blocks.1.mlp.fc2/fq_output_0").attrs["levels"] = "16"
    assert "input quantization 8-bit → 4-bit" in str(diff(saved.DEMO_INT8, graph))


def test_change_in_every_layer_is_said_once():
    after = stack(32)
    for number in range(32):
        relu = named(after, f"__module.model.layers.{number}.mlp/aten::relu/Relu")
        insert_after(after, next(edge for edge in after.edges if edge.from_node == relu.node_id), f"{relu.name}_1")
    assert str(diff(stack(32), after)).splitlines() == [
        "Layers: 32 added", "32 layers: added ReLU", "    __module.model.layers.{0-31}.mlp/aten::relu/Relu_1 (x32)",
    ]  # fmt: skip


def test_markdown_fits_a_comment_and_keeps_names_as_text():
    before, after = (
        chain(1500, lambda n: f"`<b>@you {'层' * 50} " + "".join(chr(97 + int(d)) for d in str(n))) for _ in "ab"
    )
    for node in after.nodes[1:-1]:
        node.attrs["k"] = node.name
    text = diff(before, after).to_markdown()
    assert len(text.encode()) < 65_536
    assert "more findings did not fit" in text
    assert "@you" not in re.sub(r"`` .*? ``", "", text)


def test_picture_marks_added_and_removed_layers_in_their_modules(draw):
    after = editable(saved.DEMO)
    insert_after(
        after, next(edge for edge in after.edges if edge.from_node == named(after, "blocks.0.mlp.act").node_id)
    )
    picture = draw(diff(saved.DEMO, after).to_graph())
    assert (picture["blocks[0]"]["title"], picture["inserted"]["header"]) == (
        "* blocks[0] 1\u00d7 added",
        "+ inserted ReLU",
    )
    assert_no_cycle(picture)
    assert draw(diff(after, saved.DEMO).to_graph()).connections()["blocks.0.mlp.act", "inserted"] == 1


def test_failed_assertion_gives_the_reason():
    with pytest.raises(AssertionError, match="6 layers: float → W8A8"):
        assert not diff(saved.DEMO, saved.DEMO_INT8)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_report_prints_on_a_console_without_arrows(encoding, monkeypatch):
    renamed = editable(saved.DEMO_INT8)
    next(node for node in renamed.nodes if node.type == "Convolution").name = "卷积"
    console = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", console)
    print(diff(saved.DEMO, renamed), repr(diff(saved.DEMO, renamed)), summarize(renamed), flush=True)
    assert b"float -> W8A8" in console.buffer.getvalue()


def test_export_of_an_older_format_says_what_was_not_compared():
    changes = diff(ROOT / "tests" / "fixtures" / "demo_int8_format_2.xml", saved.DEMO_INT8)
    assert not changes
    assert "format version 2" in str(changes) and "format version 2" in changes.to_dict()["not_compared"][0]
    assert str(diff(saved.DEMO_INT8, saved.DEMO_INT8)) == "No difference in the graph"
