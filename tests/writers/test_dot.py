import pygraphviz
import pytest
from lxml import etree

from netron_export import ExportError, diff
from netron_export.display.metrics import USERS
from tests import saved
from tests.graphs import Sketch, masked_stack, stack


def legend(graph):
    return {node.attr["label"]: node.attr["fillcolor"] for node in graph.get_subgraph("cluster_legend").nodes()}


def test_colours_have_a_legend_and_tooltips_the_details(export):
    graph = pygraphviz.AGraph(str(export(saved.DEMO_INT4, ".dot")))
    colours = legend(graph)
    assert set(colours) == {"float", "W4 g16"}
    assert len(set(colours.values())) == 2
    [convolution] = [node for node in graph.nodes() if node.attr["tooltip"].startswith("stem.conv\\n")]
    assert convolution.attr["fillcolor"] == colours["float"]
    assert "strides: 4, 4" in convolution.attr["tooltip"]


def test_svg_and_png_are_laid_out(export):
    svg = etree.parse(export(saved.IF_IN_LOOP, ".svg"))
    assert {"Tanh", "then", "else"} <= {text.text for text in svg.iter("{*}text")}
    assert export(saved.DEMO, ".png").read_bytes().startswith(b"\x89PNG")


def test_module_that_has_the_name_of_its_layer_is_no_cluster(export):
    add = Sketch()
    x = add("linear", "MatMul", add("x", "Parameter"), add("w", "Const", shape=(8, 8)), notes={"module": "linear"})
    x = add("act", "ReLU", x, notes={"module": "linear"})
    graph = add.end(add("last", "Tanh", x, notes={"module": ""}))
    for source in graph, export(graph, group="modules"):
        drawn = pygraphviz.AGraph(str(export(source, ".dot")))
        assert "linear" in [cluster.graph_attr["label"] for cluster in drawn.subgraphs()]
        assert set(legend(drawn)) == {"float"}


def test_clusters_keep_their_kind_in_an_export(export):
    assert "QDQ cluster" in legend(pygraphviz.AGraph(str(export(export(saved.DEMO_INT8, group="qdq"), ".dot"))))


def test_mixed_group_shows_its_shares_and_the_mask_is_drawn_once(export):
    graph = pygraphviz.AGraph(str(export(masked_stack(["i4", "i8", "i4", "i4"]), ".dot", depth=1)))
    boxes = {node.attr["label"].split("\\n")[0]: node for node in graph.nodes()}
    colours = legend(graph)
    assert boxes["layers[1] W4+W8"].attr["fillcolor"].split(":")[1] == colours["W8"]
    assert boxes["layers[1] W4+W8"].attr["fillcolor"].startswith(f"{colours['W4']};0.")
    assert len(graph.edges()) == 6  # the column, and the mask into its first group


def test_too_many_boxes_are_refused_at_once(export):
    with pytest.raises(ExportError, match="smaller one, or draw a part with --only"):
        export(stack(400), ".svg", depth=9)


def test_picture_has_its_title_and_says_what_the_numbers_are(export):
    texts = {text.text for text in etree.parse(export(saved.DEMO_INT8, ".svg")).iter("{*}text")}
    assert {"demo", "legend", "W8A8"} <= texts
    drawn = pygraphviz.AGraph(str(export(saved.DEMO, ".dot", metrics={"blocks.0": 1, "blocks.1": 2})))
    assert drawn.get_subgraph("cluster_legend").graph_attr["label"] == USERS.title


@pytest.mark.parametrize(
    ("before", "after", "title"),
    [(["i8", "i8"], ["i8", "f32"], "* block (1 layer W8→float)"), (["i8", "i8"], ["f32", "f32"], "* block W8→float")],
)
def test_group_is_titled_by_a_change_only_if_each_layer_has_it(before, after, title, export):
    def block(precisions):
        add = Sketch()
        x = add("x", "Parameter")
        for name, precision in zip(["up", "down"], precisions, strict=True):
            weight = add(f"{name}.weight", "Const", precision=precision, shape=(8, 8))
            x = add(f"__module.block.{name}/aten::linear/MatMul", "MatMul", x, weight)
        return add.end(add("__module.head/aten::relu/Relu", "ReLU", add("__module.block/aten::tanh/Tanh", "Tanh", x)))

    drawn = pygraphviz.AGraph(str(export(diff(block(before), block(after)).to_graph(), ".dot", depth=1)))
    assert title in [node.attr["label"].split("\\n")[0] for node in drawn.nodes()]
