import subprocess
import sys
from collections import Counter

import openvino as ov
import openvino.opset13 as op
import pytest

from netron_export import ExportError, get_graph_desc, load, save_for_netron
from tests import torch_zoo, zoo
from tests.conftest import ROOT
from tests.graphs import rows

BACKENDS = ["openvino", "onnx", "torch", "fx"]


@pytest.fixture(scope="module", params=BACKENDS)
def quantized_graph(request):
    return torch_zoo.nncf_graph(request.param, torch_zoo.quantized(request.param))


def test_descriptions_keep_the_order_and_number_of_nodes_and_edges(quantized_graph):
    nodes, edges = get_graph_desc(quantized_graph, include_fq_params=True)
    sources = quantized_graph.get_all_nodes()
    assert [(node.node_id, node.name) for node in nodes] == [(str(n.node_id), n.node_name) for n in sources]
    assert [node.attrs for node in nodes] == [{"metatype": source.metatype.name} for source in sources]
    assert len(edges) == sum(len(quantized_graph.get_input_edges(source)) for source in sources)


def test_netron_draws_every_connection(quantized_graph, draw):
    expected = Counter(
        (edge.from_node.node_name, node.node_name)
        for node in quantized_graph.get_all_nodes()
        for edge in quantized_graph.get_input_edges(node)
    )
    assert draw(quantized_graph, fold=False, include_fq_params=True).connections() == expected


def test_every_back_end_gets_colours_pills_and_weight_rows(quantized_graph, draw):
    picture = draw(quantized_graph)
    [convolution] = [node for node in picture.nodes if node["type"] == "Convolution"]
    assert convolution["header"].endswith(" W8A8")
    assert rows(convolution)[0].endswith("[32,3,3,3]")
    assert convolution["attrs"]["_quantization"] == "W8A8"
    assert {node["colour"] for node in picture.nodes if node["type"] in ("ReLU", "Gelu")} == {"Activation"}
    assert len(picture.pills) == 1
    assert [node["type"] for node in picture.nodes].count("Result") == 1
    assert "Const" not in {node["type"] for node in picture.nodes}


def test_own_spelling_and_attributes_are_kept(draw):
    attrs = draw(torch_zoo.nncf_graph("torch", torch_zoo.quantized("torch")))["stem/conv2d/0"]["attrs"]
    assert (attrs["source_type"], attrs["stride"], attrs["metatype"]) == ("conv2d", "2,2", "Conv2DOp")


@pytest.mark.newest  # NNCF 2 leaves ONNX weights in float
def test_true_types_come_from_layer_attributes(draw):
    packed = draw(torch_zoo.nncf_graph("torch", torch_zoo.compressed("torch", "INT4_ASYM")))
    assert rows(packed["mlp/0/linear/1"])[0] == "uint4[64,32]"
    assert rows(draw(torch_zoo.nncf_graph("onnx", torch_zoo.quantized("onnx")))["/stem/Conv"]) == ["int8[32,3,3,3]"]


def test_dynamic_dimension_is_unknown_not_huge(draw):
    assert draw(zoo.build_graph(zoo.demo())).pills[0]["type"] == "float32[-1,3,16,16]"


def test_attrs_are_exactly_what_the_callback_returns(netron, tmp_path):
    graph = zoo.build_graph(zoo.demo())
    nodes, _ = get_graph_desc(graph, get_attributes_fn=lambda node: {"n": node.node_id})
    assert [node.attrs for node in nodes] == [{"n": node.node_id} for node in graph.get_all_nodes()]
    save_for_netron(graph, str(tmp_path / "g.xml"), "named", False, lambda node: {"the id": node.node_id})
    assert netron(tmp_path / "g.xml")["stem.relu"]["attrs"]["the_id"] == str(
        graph.get_node_by_name("stem.relu").node_id
    )
    assert load(tmp_path / "g.xml").name == "named"


def test_dropping_ranges_keeps_shared_constants_and_leaves_no_orphans():
    x, shared = zoo.parameter("x"), op.constant(1.0, ov.Type.f32, name="shared")
    low = op.convert(op.constant(0, ov.Type.f16, name="low16"), "f32", name="low")
    quantizer = op.fake_quantize(x, low, shared, low, shared, 256, name="fq")
    graph = zoo.build_graph(ov.Model([op.result(op.add(quantizer, shared, name="add"), name="y")], [x]))
    nodes, edges = get_graph_desc(graph)
    assert {node.name for node in nodes} == {"x", "fq", "shared", "add", "y"}
    assert len(edges) == 4


def test_fan_out_has_one_port_and_an_unused_output_has_its_own():
    x = zoo.parameter("x", (1, 9))
    split = op.split(x, 1, 3, name="split")
    total = op.add(op.add(split.output(0), split.output(0)), split.output(2))
    nodes, edges = get_graph_desc(zoo.build_graph(ov.Model([total], [x])))
    [node] = [node for node in nodes if node.name == "split"]
    assert [port.port_id for port in node.outputs] == ["2", "3", "4"]
    assert sorted(edge.from_port for edge in edges if edge.from_node == node.node_id) == ["2", "2", "4"]


def test_look_alike_graph_is_exported_without_any_framework(tmp_path, netron):
    script = """
import sys
from types import SimpleNamespace as Thing
import netron_export

a, b = (Thing(node_id=n, node_name=t, node_type=t, metatype=Thing(name="m")) for n, t in enumerate(["input", "relu"]))
edge = Thing(from_node=a, to_node=b, input_port_id=0, output_port_id=0, tensor_shape=["n", None], dtype=Thing(name="INTEGER"))
netron_export.save_for_netron(Thing(get_all_nodes=lambda: [a, b], get_input_edges=lambda n: [edge] * (n is b)), sys.argv[1])
print(sorted({"nncf", "openvino", "torch", "onnx", "numpy", "netron", "lxml"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "g.xml"], text=True) == "[]\n"
    relu = netron(tmp_path / "g.xml")["relu"]
    assert (relu["inputs"][0]["type"], relu["attrs"]["input_0_type"]) == ("int32[-1,-1]", "i32[n,?]")


def test_same_bytes_in_every_process(tmp_path):
    script = "import sys, openvino, netron_export as n; from tests import zoo; n.save(zoo.build_graph(openvino.Core().read_model(sys.argv[1])), '-', group='modules')"
    model = zoo.saved(zoo.demo_int8(), tmp_path)
    first, second = (subprocess.check_output([sys.executable, "-c", script, model], cwd=ROOT) for _ in range(2))
    assert first == second
    assert b'netron_export="4"' in first


def test_unusable_sources_are_named():
    with pytest.raises(ExportError, match="cannot read a dict"):
        load({})
