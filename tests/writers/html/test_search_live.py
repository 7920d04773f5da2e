"""The search finds what the page shows."""

import pytest
from playwright.sync_api import expect

from netron_export import diff
from tests import torch_zoo
from tests.graphs import masked_stack
from tests.writers.html.test_page_live import STACK, opened


@pytest.fixture(scope="module")
def page(browser, export):
    """As in a Mixtral, the layers are named w1 and w2."""
    graph = masked_stack(STACK)
    for node in graph.nodes:
        node.name = node.name.replace("q_proj", "w1").replace("down_proj", "w2")
    with opened(browser, export(graph, ".html", group="modules")) as shown:
        yield shown


def matches(page, query):
    page.fill("#search", query)
    return page.locator("#matches button").evaluate_all("all => all.map((match) => match.title)")


@pytest.mark.parametrize("number", [0, 1, 15, 16])
@pytest.mark.parametrize("spelling", ["layers.{}", "layers[{}]"])
def test_number_finds_its_block_first_and_no_other(page, spelling, number):
    block, *others = matches(page, spelling.format(number))
    assert block == f"layers[{number}]"
    assert len(others) >= 3
    assert all(f"layers.{number}." in name or f"layers.{number}/" in name for name in others)


def test_range_is_found_as_it_is_written(page):
    assert matches(page, "layers[16-21]")[0] == "layers[16-21]"
    assert len(matches(page, "layers[16-21] w1")) == 6


@pytest.mark.parametrize(
    ("query", "count"),
    [("w1", 22), ("w2", 22), ("W4", 42), ("w4", 42), ("W8", 1), ("int4", 42), ("int8", 1), ("8x8", 44)],
)
def test_modules_statuses_and_weights_are_told_apart(page, query, count):
    assert len(matches(page, query)) == count


@pytest.mark.parametrize(("query", "name"), [("mask", "mask"), ("inputs", "x"), ("y", "y"), ("output", "y")])
def test_inputs_and_outputs_are_found_and_shown(page, query, name):
    assert matches(page, query)[0] == name
    page.keyboard.press("Enter")
    pill = page.locator("#canvas .select > .node-item text")
    expect(pill).to_have_text(name)
    expect(pill).to_be_in_viewport()


def test_group_size_is_found(browser, export):
    with opened(browser, export(torch_zoo.llama_int4(1), ".html")) as page:
        status = page.locator("#legend span", has_text="W4 g").text_content()
        assert matches(page, status.split()[1]) == matches(page, "W4") != []


def test_change_is_found_with_either_arrow(browser, export):
    changes = diff(masked_stack(["i4", "i4", "i8"]), masked_stack(["i4", "i8", "i4"]))
    with opened(browser, export(changes.to_graph(), ".html")) as page:
        for query in "W4→W8", "W4->W8", "w4 -> w8":
            assert matches(page, query) == ["__module.layers.1.down_proj/aten::linear/MatMul"]


def test_number_after_a_word_is_that_block_alone(page):
    found = matches(page, "layer 2")
    assert set(found) == set(matches(page, "layers.2")) and found[0] == "layers[2]"
    assert len(matches(page, "layer 2 w1")) == 1


def test_weights_name_finds_its_layer(browser, export):
    graph = masked_stack(["i4", "i8"])
    [edge] = [one for one in graph.edges if graph.nodes[int(one.from_node)].node_type == "Const"][:1]
    graph.nodes[int(edge.from_node)].name = "onnx::MatMul_4711"
    with opened(browser, export(graph, ".html")) as page:
        assert matches(page, "MatMul_4711") == ["__module.layers.0.q_proj/aten::linear/MatMul"]
