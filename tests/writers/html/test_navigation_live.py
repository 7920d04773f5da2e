"""The page tells where you are, and leads back."""

import html
import re

import pytest
from playwright.sync_api import expect

from tests import saved
from tests.graphs import masked_stack
from tests.netron.browser import box, unfold, wait_for_picture
from tests.writers.html.test_page_live import DOWN, STACK, opened


@pytest.fixture(scope="module")
def path(export):
    return export(masked_stack(STACK), ".html", group="modules")


def jump(page, number):
    page.locator("#search").fill(f"layers.{number} down_proj")
    page.get_by_role("option").click()
    assert_chosen(page, number)


def assert_chosen(page, number):
    expect(page.locator(f'.select[id="node-name-{DOWN(number)}"]')).to_be_in_viewport(ratio=0.99)


def assert_trail(page, *names):
    expect(page.locator("#open-groups button")).to_have_text(list(names))


def test_back_and_forward_go_through_unfolding_opening_and_jumps(browser, path):
    with opened(browser, path) as page:
        unfold(page, "layers[16-21]")
        assert_trail(page, "layers[16-21]")
        box(page, "layers[17]").locator(".node-item", has_text="Show Graph").click()
        assert_trail(page, "layers[16-21]", "layers[17]")
        jump(page, 3)
        page.go_back()
        expect(box(page, DOWN(17))).to_be_visible()
        expect(box(page, "layers[0-15]")).to_have_count(0)
        page.go_back()
        expect(box(page, "layers[18]")).to_be_visible()
        page.click("#back")
        assert_trail(page)
        expect(box(page, "layers[18]")).to_have_count(0)
        expect(page.locator("#back")).to_be_disabled()
        page.evaluate("history.go(3)")
        assert_chosen(page, 3)
        expect(page.locator("#forward")).to_be_disabled()
        page.reload()
        assert_chosen(page, 3)


def test_trail_names_the_block_and_leads_up_and_back_returns_to_the_same_spot(browser, path):
    with opened(browser, path) as page:
        jump(page, 7)
        assert_trail(page, "layers[0-15]", "layers[7]")
        expect(page.locator("#open-groups button").last).to_be_in_viewport(ratio=1)
        page.locator("#target").evaluate("area => area.scrollBy(0, 90)")
        spot = box(page, DOWN(7)).bounding_box()
        page.locator("#open-groups button").first.click()
        assert_trail(page, "layers[0-15]")
        expect(box(page, "layers[0-15]").locator("text").first).to_be_in_viewport()
        page.go_back()
        assert_chosen(page, 7)
        assert box(page, DOWN(7)).bounding_box() == pytest.approx(spot, abs=1)
        page.click("#top")
        assert_trail(page)
        expect(page.locator(".node-block")).to_have_count(0)


def test_link_to_a_missing_layer_or_model_says_so_as_text(browser, path):
    with opened(browser, path, "#layer=<img src=x>") as page:
        expect(page.locator("#notice")).to_have_text("This graph has no layer named “<img src=x>”.")
        assert page.locator("img").count() == 0
        page.evaluate("location.hash = 'model=gone'")
        expect(page.locator("#notice")).to_have_text("This page has no model named “gone”.")
        jump(page, 2)
        expect(page.locator("#notice")).to_be_empty()


def test_back_undoes_the_choice_of_a_model(browser, export, tmp_path):
    for source in saved.DEMO_INT8, saved.STATEFUL:
        (tmp_path / source.name).write_bytes(source.read_bytes())
    with opened(browser, export(tmp_path, ".html")) as page:
        page.locator("#model-choice").select_option("stateful")
        page.wait_for_url("**#model=stateful")
        page.go_back()
        box(page, "head.fc").wait_for()
        expect(page.locator("#model-choice")).not_to_have_value("stateful")
        page.go_forward()
        box(page, "sum").wait_for()


def test_page_in_a_frame_has_its_own_history_and_leaves_the_browsers_alone(browser, path):
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        source = html.escape(path.read_text("utf-8"))
        page.set_content(f'<iframe sandbox="allow-scripts" width="900" height="640" srcdoc="{source}"></iframe>')
        frame, length = page.frame_locator("iframe"), page.evaluate("history.length")
        wait_for_picture(frame)
        jump(frame, 3)
        jump(frame, 18)
        frame.locator("#back").click()
        assert_chosen(frame, 3)
        frame.locator("#forward").click()
        assert_chosen(frame, 18)
        assert page.evaluate("history.length") == length


def reopened(page):
    """Open the page's address anew, as someone would who was sent it."""
    address = page.url
    page.goto("about:blank")
    page.goto(address)
    wait_for_picture(page)


def test_link_after_a_click_on_a_weight_or_a_pill_leads_to_that(browser, path):
    with opened(browser, path) as page:
        jump(page, 3)
        other = DOWN(3).replace("down", "q")
        box(page, other).locator(".node-argument").first.click()
        reopened(page)
        expect(page.locator(f'.select[id="node-name-{other}"]')).to_be_visible()
        expect(page.locator("#sidebar-title")).to_have_text("Tensor Properties")
        page.click("#top")
        for _ in range(2):
            page.locator("#input-name-mask .node-item").click()
            expect(page.locator("#sidebar-content")).to_contain_text("Inputs")
        reopened(page)
        expect(page.locator("#input-name-mask.select")).to_be_in_viewport()


def test_tensor_in_the_properties_leads_to_its_producer_also_across_groups(browser, path):
    with opened(browser, path) as page:
        jump(page, 3)
        box(page, DOWN(3).replace("down", "q")).locator(".node-item").first.click()
        page.locator("#sidebar .sidebar-item-value-line", has_text="name:").first.click()
        expect(page.locator(".graph-node.select")).to_have_id(re.compile(r"node-name-__module\.layers\.2\b"))
        assert_trail(page, "layers[0-15]", "layers[2]")


def test_reload_stays_inside_a_group(browser, path):
    with opened(browser, path) as page:
        unfold(page, "layers[16-21]")
        assert_trail(page, "layers[16-21]")
        page.reload()
        expect(box(page, "layers[17]")).to_be_visible()
        box(page, "layers[17]").locator(".node-item", has_text="Show Graph").click()
        assert_trail(page, "layers[16-21]", "layers[17]")
        page.reload()
        expect(box(page, DOWN(17))).to_be_visible()
        expect(box(page, "layers[0-15]")).to_have_count(0)


def test_back_after_a_search_gives_the_focus_to_the_box_that_had_it(browser, path):
    with opened(browser, path) as page:
        page.locator('#canvas [tabindex="0"]').first.focus()
        page.keyboard.press("ArrowDown")
        before = page.evaluate("document.activeElement.closest('g.node').id")
        for go_back in page.go_back, page.locator("#back").click:
            page.keyboard.press("Control+f")
            page.keyboard.type("layers.3 down_proj")
            page.keyboard.press("Enter")
            assert_chosen(page, 3)
            go_back()
            expect(page.locator(f'[id="{before}"] > :focus')).to_be_visible()


def test_search_finds_a_layer_of_another_model_and_goes_there(browser, export, tmp_path):
    for source in saved.DEMO_INT8, saved.STATEFUL:
        (tmp_path / source.name).write_bytes(source.read_bytes())
    with opened(browser, export(tmp_path, ".html"), "#model=stateful") as page:
        page.fill("#search", "head.fc")
        expect(page.get_by_role("option").first).to_contain_text(f"in {saved.DEMO_INT8.stem}:")
        page.keyboard.press("Enter")
        expect(page.locator('.select[id^="node-name-head.fc"]')).to_be_in_viewport()
        expect(page.locator("#model-choice")).to_have_value(saved.DEMO_INT8.stem)
