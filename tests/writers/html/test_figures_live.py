"""Netron's own figures and exported pictures, in our page and in stock Netron."""

import io

from lxml import etree
from PIL import Image
from playwright.sync_api import expect

from netron_export import diff, summarize
from tests import saved
from tests.graphs import masked_stack
from tests.netron.browser import box, stock_netron, words
from tests.writers.html.test_page_live import opened
from tests.writers.netron.test_picture import convolutions


def stated_parameters(page):
    page.locator("#sidebar-target-button").dispatch_event("click")
    return page.locator('.sidebar-item:has(input[value="parameters"], input[title="parameters"]) .sidebar-item-value')


def enter(page, group):
    box(page, group).locator(".node-item", has_text="Show Graph").first.dispatch_event("click")
    expect(box(page, group)).to_have_count(0)


def exported(page, keys):
    with page.expect_download() as download:
        page.keyboard.press(keys)
    return download.value.path().read_bytes()


def test_graph_properties_count_the_parameters_of_every_level_below(browser, export):
    with opened(browser, export(saved.DEMO_INT8, ".html", group="modules")) as page:
        expect(stated_parameters(page)).to_have_text(f"{summarize(saved.DEMO_INT8).to_dict()['parameters']:,}")
    with opened(browser, export(masked_stack(["i4"] * 20), ".html", group="modules")) as page:
        enter(page, "layers[16-19]")
        expect(stated_parameters(page)).to_have_text(str(4 * 2 * 8 * 8))


def test_diff_with_removed_layers_gives_no_count(browser, export):
    with opened(browser, export(diff(masked_stack(["i4"] * 3), masked_stack(["i4"] * 2)).to_graph(), ".html")) as page:
        expect(stated_parameters(page)).to_have_text("unknown")


def test_weight_has_no_figures_and_says_why(browser, export):
    with opened(browser, export(convolutions(["f32"]), ".html")) as page:
        box(page, "conv0").locator(".node-argument").first.dispatch_event("click")
        expect(page.locator("#sidebar")).to_contain_text("This page leaves them out")
        expect(page.locator("#sidebar")).not_to_contain_text("Metrics")


def test_exported_picture_has_its_title_and_legend(browser, export):
    graph = masked_stack(["i4", "i8", "f32"])
    graph.name = "<b>mine</b>"
    with opened(browser, export(graph, ".html", group="modules")) as page:
        caption = etree.fromstring(exported(page, "Control+Alt+E")).find(".//*[@id='caption']")
        assert [text.text for text in caption.iter("{*}text")] == [page.title(), "W4", "W8", "float"]
        assert "<b>mine</b>" in page.title()
        assert page.locator("#caption").count() == 0
        enter(page, "layers[0]")  # which has no layer in float, so only the legend has that colour
        picture = Image.open(io.BytesIO(exported(page, "Control+Shift+E"))).convert("RGB")
        assert (0xF0, 0xAD, 0x2E) in {colour for _, colour in picture.getcolors(1 << 24)}


def test_stock_netron_draws_no_quantized_convolution_bare(browser, export):
    with stock_netron(browser, export(convolutions(["i8"] * 3))) as (page, _):
        headers = [text for text in words(page) if text.startswith("Convolution")]
        assert headers == ["Convolution W8"]
