import json
import re
from collections import Counter
from xml.etree import ElementTree as ET

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netron_export import GraphDesc, diff, get_graph_desc, load, summarize
from tests import saved
from tests.conftest import ROOT
from tests.graphs import Sketch, chain, connections, named, rows
from tests.netron.loader import package_folder
from tests.strategies import ODD_TEXTS, odd_graphs

MODES = ["auto", "none", "modules", "qdq", "partitions"]


def one_layer(node_type="Odd", name="op", **options):
    add = Sketch()
    return add.end(add(name, node_type, add("x", "Parameter"), **options))


@given(odd_graphs(), st.booleans(), st.sampled_from([*MODES, lambda node: node.name]))
def test_any_graph_loads_in_netron_and_reads_back(netron, export, graph, fold, group):
    path = export(graph, fold=fold, group=group, include_fq_params=True)
    picture = netron(path)
    if not fold and isinstance(group, str):
        assert picture.connections().total() == len(graph.edges)
    assert export(path, fold=fold, include_fq_params=True).read_bytes() == path.read_bytes()
    assert not diff(graph, path)


@pytest.mark.parametrize("text", ODD_TEXTS, ids=ascii)
def test_text_is_verbatim_or_spelled_out_and_reads_back_exactly(netron, export, text):
    path = export(one_layer(name=text, attrs={text: text}))
    node = netron(path).nodes[0]
    shown = re.sub("[\0\x1b\ud800\ufffe]", lambda match: ascii(match[0])[1:-1], text)
    assert (node["name"], list(node["attrs"].values())) == (shown, [shown])
    assert named(load(path), text).attrs == {text: text}


def test_very_long_text_is_shortened(draw):
    node = draw(one_layer(name="😀" * 70_000, attrs={"k": "\0" * 70_000})).nodes[0]
    assert "…" in node["name"]
    assert "…" in node["attrs"]["k"]


def test_no_typed_attribute_of_netron_is_misread(draw):
    """The cases come from the installed Netron's own metadata."""
    add, cases = Sketch(), []
    for operation in json.loads((package_folder("netron") / "openvino-metadata.json").read_text("utf-8")):
        for attribute in operation.get("attributes", ()):
            for value in "0.5", "1.5,2.5", "maybe", "0x10", "1e3", "9007199254740993":
                if "type" in attribute and not (attribute["type"].startswith("float") and value.isdigit()):
                    add(f"n{len(cases)}", operation["name"], attrs={attribute["name"]: value})
                    cases.append(value)
    assert len(cases) > 500
    for node, value in zip(draw(add.graph, group="none").nodes, cases, strict=True):
        [shown] = [shown for key, shown in node["attrs"].items() if key != "source_type"]
        assert shown in (value, {"0.5": 0.5, "1.5,2.5": [1.5, 2.5], "1e3": 1000}.get(value), [0.5], [1000]), node


def test_dotted_type_is_shown_whole(draw):
    assert draw(one_layer("com.example.Op"))["op"]["type"] == "com_example_Op"


def test_cycle_and_empty_graph_load(draw):
    graph = chain(3)
    graph.edges[0].from_node, graph.edges[0].from_port = "3", "1"
    assert draw(graph, group="modules").connections() == connections(graph)
    assert draw(GraphDesc([], [])).nodes == []


def test_printer_agrees_with_the_descriptions(export):
    graph = one_layer(attrs={"k": "<v>"})
    nodes, edges = get_graph_desc(graph)
    root = ET.parse(export(graph)).getroot()

    def plain(elements):
        return [ET.canonicalize(ET.tostring(element), strip_text=True) for element in elements]

    assert plain(root.iterfind("layers/layer")) == plain(node.as_xml_element() for node in nodes)
    assert plain(root.iterfind("edges/edge")) == plain(edge.as_xml_element() for edge in edges)


@pytest.mark.parametrize(
    "options", [{}, {"group": "modules"}, {"fold": False}, {"only": "blocks.1"}, {"around": "head.fc", "hops": 1}]
)
def test_exporting_an_export_gives_the_same_bytes(export, options):
    first = export(saved.DEMO_INT8, **options)
    assert export(first, **options).read_bytes() == first.read_bytes()


def test_export_loads_as_the_graph_that_was_exported(export):
    graph = load(export(saved.IF_IN_LOOP))
    assert list(named(named(graph, "repeat").bodies["body"], "choose").bodies) == ["then", "else"]
    grouped = load(export(saved.DEMO, group="modules"))
    assert named(grouped, "blocks.1.mlp.act").group == ("blocks[1]", "mlp")
    assert Counter(node.type for node in grouped.nodes)["MatMul"] == 5


def test_format_version_1_always_loads(draw):
    """The fixture was written by the first release. Never write it anew."""
    fixture = ROOT / "tests" / "fixtures" / "format_1.xml"
    assert summarize(fixture).to_dict()["statuses"] == {"W4 g16": 5, "float": 1}
    picture = draw(fixture)
    assert rows(picture.groups["blocks[1]"]["blocks.1.mlp.fc1"]) == ["uint4[64,32]"]
    assert picture["stem.tokens"]["attrs"]["order"] == "[0,2,1]"
    assert picture["choose"]["body"]["else"]["body"].connections()["else_x", "else_op"] == 1
    assert named(load(fixture), "odd\x1b").attrs == {"a key": "1"}


def test_layers_that_differ_in_one_fact_are_not_printed_alike(export):
    add = Sketch()
    x = add("x", "Parameter")
    facts = [{}, {"attrs": {"axis": "1"}}, {"notes": {"module": "m"}}, {"precision": "u3"}, {"shape": (1, "n")}]
    for number, fact in enumerate(facts * 2):
        add(f"y{number}", "Result", add(f"op{number}", "Softmax", x, **fact))
    assert not diff(export(add.graph), add.graph)
