import shutil

import pytest
from playwright.sync_api import expect

from netron_export import diff, save
from tests import torch_zoo, zoo
from tests.netron.browser import BOXES, box, stock_netron, unfold, words


def test_weights_beside_the_export_are_not_shown(netron, tmp_path):
    model = zoo.saved(zoo.demo(), tmp_path)
    save(model, tmp_path / "graph.xml")
    assert not (tmp_path / "graph.bin").exists()
    shutil.copy(model.with_suffix(".bin"), tmp_path / "graph.bin")
    assert any(tensor["data"] for tensor in netron(model)["head.fc"]["inputs"])
    assert not any(tensor["data"] for tensor in netron(tmp_path / "graph.xml")["head.fc"]["inputs"])


def test_large_graph_keeps_its_types_in_the_lean_form(draw, export):
    model = zoo.build_model(blocks=260, width=4)
    picture = draw(model)
    assert [tensor["type"] for tensor in picture["blocks.7.mlp.fc1"]["inputs"]] == ["float32[-1,16,4]", "float32[8,4]"]
    assert picture["stem.flatten"]["attrs"]["shape"] == "[0,4,16]"
    assert not diff(model, export(model))


def test_group_unfolds_in_the_real_page(browser, export):
    with stock_netron(browser, export(zoo.demo_int8(), group="modules")) as (page, _):
        assert box(page, "blocks.1.mlp.fc1").count() == 0
        unfold(page, "blocks[1]")
        unfold(page, "mlp")
        assert "64×32" in box(page, "blocks.1.mlp.fc1").text_content()


def test_bodies_unfold_in_the_real_page(browser, export):
    with stock_netron(browser, export(zoo.if_in_loop())) as (page, _):
        for name in "repeat", "choose", "else":
            unfold(page, name)
        assert "Tanh" in box(page, "else_op").text_content()


def test_awkward_model_is_drawn_in_the_real_page(browser, export):
    with stock_netron(browser, export(zoo.awkward())) as (page, _):
        assert page.locator(BOXES).count() == 9


def test_netron_lists_the_status_first_among_the_attributes(browser, export):
    with stock_netron(browser, export(zoo.compressed("INT4_ASYM"))) as (page, _):
        page.keyboard.press("Control+d")
        rows = box(page, "blocks.0.mlp.fc1").locator(".node-argument", has_text=" = ")
        rows.first.wait_for(state="attached")
        assert "_quantization = W4 g16" in rows.first.text_content()


@pytest.mark.parametrize("button", ["Expand Graph", "Show Graph"])
def test_each_click_brings_the_next_level_into_view_with_its_statuses(button, browser, export):
    with stock_netron(browser, export(torch_zoo.llama_int4()), viewport={"width": 1200, "height": 1000}) as (page, _):
        assert {"layers[0-15] W4 g32", "embed_tokens W8", "lm_head W8"} <= words(page)
        for name, coming in ("layers[0-15]", "layers[0]"), ("layers[0]", "self_attn"), ("self_attn", None):
            box(page, name).locator(".node-item", has_text=button).first.click()
            page.wait_for_timeout(1000)
            level = box(page, name) if button == "Expand Graph" else page.locator("#origin")
            assert level.bounding_box()["width"] < 1200
            if coming:
                expect(box(page, coming)).to_be_in_viewport()
        assert {f"{name}_proj W4 g32" for name in "qkvo"} <= words(page)
