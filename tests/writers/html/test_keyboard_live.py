"""The page without a mouse, and in a small window."""

import pytest
from playwright.sync_api import expect

from netron_export import diff
from tests.graphs import masked_stack
from tests.netron.browser import box
from tests.writers.html.test_navigation_live import assert_chosen, assert_trail, jump
from tests.writers.html.test_page_live import DOWN, STACK, opened

LINES = """(holder) => {
    const lines = new Map();
    const texts = document.createTreeWalker(holder, NodeFilter.SHOW_TEXT);
    for (let text = texts.nextNode(); text; text = texts.nextNode()) {
        for (let at = 0; at < text.length; at++) {
            const range = new Range();
            range.setStart(text, at);
            range.setEnd(text, at + 1);
            const { top } = [...range.getClientRects()].at(-1);
            lines.set(top, (lines.get(top) ?? '') + text.data[at]);
        }
    }
    return [...lines.values()];
}"""


@pytest.fixture(scope="module")
def path(export):
    return export(masked_stack(STACK), ".html", group="modules")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def assert_focus(page, label):
    focused = page.locator("#canvas :focus-visible")
    expect(focused).to_have_attribute("aria-label", label)
    expect(focused).to_be_in_viewport()
    expect(focused.locator("path")).to_have_css("stroke-width", "4px")


def test_keys_unfold_and_open_groups_and_the_focus_outlasts_each_drawing(browser, path):
    with opened(browser, path) as page:
        press(page, "Tab")
        assert_focus(page, "layers[0-15] W4")
        press(page, "Tab", "Tab", "Enter")
        assert_focus(page, "Collapse Graph")
        press(page, "Space")
        assert_focus(page, "Expand Graph")
        press(page, "ArrowDown", "ArrowRight", "Enter")
        assert_trail(page, "layers[16-21]")
        assert_focus(page, "layers[16] W4")
        press(page, "Backspace")
        assert_focus(page, "layers[16-21]")
        old = page.locator("#canvas").element_handle()
        press(page, "Control+d")
        old.wait_for_element_state("hidden")
        assert_focus(page, "layers[16-21]")


def test_keys_lead_into_the_properties_and_back_to_the_box(browser, path):
    with opened(browser, path) as page:
        press(page, "Control+f")
        page.keyboard.type("layers.20 down_proj\n")
        assert_focus(page, "down_proj MatMul W8")
        press(page, "Enter")
        expect(page.locator("#sidebar :focus-visible")).to_contain_text(DOWN(20))
        press(page, "Tab")
        expect(page.locator("#sidebar :focus-visible")).to_have_text("+")
        press(page, "Enter")
        expect(page.locator("#sidebar :focus-visible")).to_have_text("-")
        assert_chosen(page, 20)
        press(page, "Escape")
        expect(page.locator("#sidebar")).to_be_hidden()
        assert_focus(page, "down_proj MatMul W8")


def test_precision_map_is_one_tab_stop_with_arrows(browser, path):
    with opened(browser, path) as page:
        page.locator("#summary-toggle").focus()
        in_map = []
        for _ in range(8):
            press(page, "Tab")
            in_map.append(page.locator(".map :focus").count())
        assert sum(in_map) == 1
        page.locator(".map button").first.focus()
        press(page, "PageDown", "ArrowDown", "ArrowRight", "Enter")
        assert_chosen(page, 11)
        expect(page.locator(".map :focus-visible")).to_have_count(1)
        press(page, "ArrowUp", "Enter")
        assert_chosen(page, 10)


@pytest.mark.parametrize(("width", "height"), [(1200, 720), (800, 600), (500, 700)])
def test_no_panel_covers_the_graph_or_the_chosen_box(browser, path, width, height):
    with opened(browser, path) as page:
        page.set_viewport_size({"width": width, "height": height})
        jump(page, 20)
        header = box(page, DOWN(20)).locator(".node-item")
        page.locator("#target").evaluate("area => area.scrollBy(-area.clientWidth / 3, -area.clientHeight / 3)")
        header.click()
        expect(page.locator("#sidebar")).to_be_in_viewport(ratio=0.99)
        assert_chosen(page, 20)
        header.click(trial=True)
        graph = page.locator("#target").bounding_box()
        assert graph["width"] >= 490 and graph["height"] >= 350
        expect(page.locator("#summary")).to_be_visible(visible=width == 1200)
        page.click("#sidebar-closebutton")
        expect(page.locator("#summary")).to_be_visible()


def test_small_window_opens_with_both_the_verdict_and_the_graph(browser, export):
    with opened(browser, export(diff(masked_stack(["i4"] * 2), masked_stack(["i4", "i8"])), ".html")) as page:
        for width in 800, 500:
            page.set_viewport_size({"width": width, "height": 600})
            expect(page.locator("#verdict h1")).to_be_in_viewport(ratio=1)
            graph = page.locator("#target").bounding_box()
            assert graph["width"] * graph["height"] > 0.45 * width * 600


def test_long_names_break_between_their_words(browser, export):
    graph, name = masked_stack(["f32"]), "encoder.intermediate_projection.feedforward." * 3 + "last"
    for node in graph.nodes:
        node.name = node.name.replace("down_proj", name)
    with opened(browser, export(graph, ".html")) as page:
        page.fill("#search", "feedforward")
        wrapped = [page.locator("#matches small").first.evaluate(LINES)]
        page.locator("#verdict .layer").click()
        wrapped.append(page.locator("#verdict .layer").evaluate(LINES))
        page.locator("#canvas .select > .node-item").click()
        wrapped.append(page.locator("#sidebar .wrapped", has_text=name).first.evaluate(LINES))
        for lines in wrapped:
            assert len(lines) > 1
            assert {line[-1] for line in lines[:-1]} <= set("./_ ")
