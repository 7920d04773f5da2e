"""What the picture says by default, as Netron's own loader reads it."""

from xml.etree import ElementTree as ET

import pytest

from netron_export import diff, get_graph_desc, load
from tests import saved
from tests.conftest import ROOT
from tests.graphs import Sketch, assert_no_cycle, connections, masked_stack, named

MIXED = ["i4", "i8", "f32", "i4", "i4"]


def headers(level):
    return [node["header"] for node in level.nodes]


def titles(level):
    return [node["title"] for node in level.nodes if node["body"]]


def convolutions(precisions):
    add = Sketch()
    x = add("x", "Parameter")
    for number, precision in enumerate(precisions):
        x = add(f"conv{number}", "Convolution", x, add("w", "Const", precision=precision, shape=(8, 8)))
    return add.end(x)


def side_edges(path):
    return len(ET.parse(path).findall(".//side_edges/edge"))


def test_layers_and_groups_say_their_statuses(draw):
    picture = draw(masked_stack(MIXED), group="modules")
    assert titles(picture)[:3] == ["layers[0] W4", "layers[1] W4+W8", "layers[2] W4+float"]
    assert headers(picture.groups["layers[2]"]) == ["q_proj W4", "down_proj float", "Add"]


def test_float_layer_shows_at_every_level_and_the_name_gives_way(draw):
    picture = draw(masked_stack(["i4"] * 17 + ["i8", "f32"]), group="modules")
    assert titles(picture) == ["layers[0-15] W4", "l…[16-18] W4+W8+float"]
    assert max(len(node["title"] if node["body"] else node["header"]) for node in picture.everything()) == 21


def test_float_model_has_plain_headers(draw):
    assert all(" " not in node["header"] for node in draw(saved.DEMO).nodes)


def test_each_convolution_of_a_flat_model_says_its_status(draw):
    picture = draw(convolutions(["i8", "i8", "f32", "i8"]))
    assert headers(picture)[:-1] == ["Convolution W8", "Convolution W8", "Convolution float", "Convolution W8"]


def test_operation_without_weights_says_its_status(draw):
    assert draw(saved.DEMO_INT8)["blocks.0.residual"]["header"] == "Add A8"


def test_weight_has_its_name(draw):
    [weight] = [tensor for tensor in draw(saved.DEMO)["head.fc"]["inputs"] if tensor["row"]]
    assert weight["id"] == "head.fc.weight:0"


def test_mask_is_drawn_to_the_first_group_only_and_loads_whole(export, netron):
    graph = masked_stack(MIXED)
    path = export(graph, group="modules")
    picture = netron(path)
    [mask] = [pill["id"] for pill in picture.pills if pill["slot"] == "mask"]
    assert [mask in [tensor["id"] for tensor in node["inputs"]] for node in picture.nodes[:5]] == [True] + [False] * 4
    assert all("mask" in [pill["slot"] for pill in group.pills] for group in picture.groups.values())
    loaded = load(path)
    assert sum(count for (source, _), count in connections(loaded).items() if source == "mask") == 5
    assert named(loaded, "__module.layers.1.q_proj/aten::linear/MatMul").group == ("layers[1]",)
    assert {node.type for node in loaded.nodes} == {"Parameter", "MatMul", "Add", "Result"}
    assert {node.as_xml_element().get("type") for node in get_graph_desc(path)[0]} == {
        node.type for node in loaded.nodes
    }
    assert side_edges(export(masked_stack(MIXED[:3]), group="modules")) == 0


@pytest.mark.parametrize("is_dense", [False, True])
def test_experts_and_skip_connections_keep_their_edges(is_dense, export):
    add = Sketch()
    features = [add("__module.stem/aten::relu/Relu", "ReLU", add("x", "Parameter"))]
    for number in range(7):
        joined = add(f"__module.parts.{number}/aten::cat/Concat", "Concat", *(features if is_dense else features[:1]))
        features.append(add(f"__module.parts.{number}/aten::relu/Relu", "ReLU", joined))
    assert side_edges(export(add.end(add("sum", "Concat", *features)), group="modules")) == 0


def test_decoder_that_reads_its_caches_length_has_one_box_for_each_layer(draw, export):
    add = Sketch()
    caches = [add(f"ReadValue_{number}", "ReadValue") for number in range(2)]
    length = add("Range_1", "Range", add("ShapeOf_1", "ShapeOf", caches[0], precision="i64"), precision="i64")
    x = add("__module.positions/aten::embedding/Gather", "Gather", add("table", "Const", shape=(9, 8)), length)
    x = add("__module.positions/aten::add/Add", "Add", x, add("x", "Parameter"))
    for number, cache in enumerate(caches):
        x = add(f"__module.layers.{number}/aten::relu/Relu", "ReLU", x)
        x = add(f"__module.layers.{number}/aten::cat/Concat", "Concat", cache, x)
        add(f"Assign_{number}", "Assign", x)
    graph = add.end(x)
    picture = draw(graph, group="modules")
    assert set(picture.groups) == {"positions", "layers[0]", "layers[1]"}
    assert {"ReadValue_0", "Assign_0"} <= picture.groups["layers[0]"].groups["cache"].names()
    assert_no_cycle(picture)
    assert not diff(graph, export(graph, group="modules"))


def test_picture_of_a_diff_keeps_the_modules_and_says_each_change(draw):
    picture = draw(diff(masked_stack(MIXED), masked_stack(["i4", "i4", *MIXED[2:]])).to_graph())
    assert titles(picture)[:3] == ["layers[0] W4", "* layers[1] 1\u00d7 W8→W4", "layers[2] W4+float"]
    assert headers(picture.groups["layers[1]"])[:2] == ["q_proj W4", "* down_proj W8→W4"]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_file_of_each_format_version_equals_its_model(version):
    """Each fixture was written by the first release of its version. Never write one anew."""
    assert not diff(ROOT / "tests" / "fixtures" / f"demo_int8_format_{version}.xml", saved.DEMO_INT8)
    assert diff(ROOT / "tests" / "fixtures" / f"demo_int8_format_{version}.xml", saved.DEMO)
