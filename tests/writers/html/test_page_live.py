"""The saved page, from the disk, in a browser that has no network."""

import io
import re
from contextlib import contextmanager

import pytest
from PIL import Image
from playwright.sync_api import expect

from netron_export import diff, save
from netron_export.writers.html import document, netron
from tests import saved, torch_zoo
from tests.graphs import chain, masked_stack
from tests.netron.browser import KEEP_EVAL, box, unfold, wait_for_picture, words

STACK = ["i4"] * 20 + ["i8", "f32"]
DOWN = "__module.layers.{}.down_proj/aten::linear/MatMul".format


@contextmanager
def opened(browser, path, address="", script="", **options):
    context, faults = browser.new_context(offline=True, viewport={"width": 1200, "height": 800}, **options), []
    context.add_init_script(KEEP_EVAL + script)
    page = context.new_page()
    page.on(
        "request", lambda request: request.url.startswith(("file:", "blob:", "data:")) or faults.append(request.url)
    )
    page.on("pageerror", faults.append)
    page.goto(path.as_uri() + address)
    page.locator("html[data-look]").wait_for(state="attached")
    wait_for_picture(page)
    yield page
    context.close()
    assert faults == []


@pytest.fixture(scope="module")
def stack_page(export):
    return export(masked_stack(STACK), ".html", group="modules")


def fill(page, name):
    return box(page, name).locator(".node-item path").first.evaluate("path => getComputedStyle(path).fill")


def assert_centred(page, name):
    page.locator(f'.select[id="node-name-{name}"]').wait_for()
    frame = box(page, name).bounding_box()
    assert abs(frame["y"] + frame["height"] / 2 - 400) < 60


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_boxes_are_named_and_coloured_as_the_legend_says(browser, stack_page, scheme):
    with opened(browser, stack_page, color_scheme=scheme) as page:
        assert page.locator("html").get_attribute("data-look") == "full"
        for group in "layers[16-21]", "layers[21]":
            unfold(page, group)
        assert {"layers[0-15] W4", "layers[21]", "W4 50%", "float 50%", "down_proj MatMul float"} <= words(page)
        assert not {"TensorIterator", "-", "Result", "body:"} & words(page)
        assert page.locator("#canvas .graph-item-output text").last.text_content() == "y"
        legend = page.locator("#legend span").evaluate_all(
            "all => all.map(s => [s.textContent, getComputedStyle(s).backgroundColor])"
        )
        assert (fill(page, DOWN(21)), fill(page, "layers[0-15]")) == (dict(legend)["float"], dict(legend)["W4"])
        assert len({colour for _, colour in legend}) == 3


def test_search_reaches_a_nested_layer_and_the_address_keeps_it(browser, stack_page):
    with opened(browser, stack_page) as page:
        page.keyboard.press("Control+f")
        page.keyboard.type("layers.2 down_projj")
        page.keyboard.press("Backspace")
        expect(page.get_by_role("option")).to_have_count(1)
        page.fill("#search", "W8")
        page.get_by_role("option").click()
        assert_centred(page, DOWN(20))
        address = "#" + page.url.partition("#")[2]
    with opened(browser, stack_page, address) as page:
        assert_centred(page, DOWN(20))


def test_summary_leads_to_layers_and_closes(browser, stack_page):
    with opened(browser, stack_page) as page:
        page.locator("#summary .map tr").nth(1 + 7).locator("button").nth(1).click()
        assert_centred(page, DOWN(7))
        page.locator("#verdict ul", has_text="In float:").locator("button").click()
        expect(box(page, DOWN(21))).to_be_in_viewport()
        page.click("#summary-toggle")
        expect(page.locator("#summary")).to_be_hidden()


def test_exported_picture_has_its_colours_and_the_models_name(browser, export):
    with opened(browser, export(saved.DEMO_INT8, ".html")) as page:
        with page.expect_download() as download:
            page.keyboard.press("Control+Shift+E")
        assert (page.title(), download.value.suggested_filename) == ("demo", "demo.png")
        picture = Image.open(io.BytesIO(download.value.path().read_bytes())).convert("RGB")
        pixels = {colour: count for count, colour in picture.getcolors(1 << 24)}
        assert pixels[0x3D, 0xBF, 0x9B] > 2 * pixels.get((0, 0, 0), 0) > 0  # W8A8, and the lines
        page.click("#menu-button")
        assert "Open" not in page.locator("#menu").text_content()
        page.locator("#menu").get_by_text("About").click()
        page.locator("body.about").wait_for(state="attached")


def test_markup_in_a_name_stays_text(browser, export):
    name = "</script><img src=x onerror=\"document.title='run'\">"
    graph = masked_stack(["f32"])
    graph.name = name
    for node in graph.nodes:
        node.name = name
    with opened(browser, export(graph, ".html", group=lambda node: "<img src=x>")) as page:
        page.fill("#search", "onerror")
        page.get_by_role("option").first.click()
        assert name in page.locator("#summary").text_content()
        assert (page.title(), page.locator("img").count()) == (name, 0)


def test_diff_and_bodies(browser, export):
    with opened(
        browser, export(diff(masked_stack(["i4"] * 2), masked_stack(["i4", "i8"])).to_graph(), ".html")
    ) as page:
        assert {"layers[1]", "1 changed"} <= words(page)
    with opened(browser, export(saved.IF_IN_LOOP, ".html")) as page:
        for name in "repeat", "choose", "else":
            unfold(page, name)
        assert {"repeat Loop", "choose If", "Tanh"} <= words(page)


@pytest.fixture
def other_netron(monkeypatch):
    """Replaces a pattern in the installed Netron's page or view."""

    def replace(old, new):
        real = netron.installed()
        assert any(re.search(old, text) for text in (real.page, *real.sources.values()))
        sources = {name: re.sub(old, new, text) for name, text in real.sources.items()}
        monkeypatch.setattr(
            netron, "installed", lambda: netron.Netron(re.sub(old, new, real.page), real.style, sources)
        )
        document._scripts.cache_clear()

    yield replace
    document._scripts.cache_clear()


def test_page_of_an_old_netron_opens_and_python_asks_for_an_update(browser, export, other_netron):
    other_netron('name="date" content="20', 'name="date" content="19')
    assert "pip install -U netron" in netron.update_advice()
    with opened(browser, export(chain(1), ".html")) as page:
        assert "ReLU" in words(page)


def private_names_in_our_scripts():
    scripts = "".join(file.read_text("utf-8") for file in document._STATIC.glob("*.js"))
    return sorted(set(re.findall(r"(?<=\.)_\w+", scripts)))


NEEDED = ["Node", "Block", "Graph", "Menu", "blocks", "refresh", "pushTarget", "popTarget", "activeTarget"]
NEEDED += ["sidebar", "sidebar-content", "sidebar-closebutton"]


@pytest.mark.parametrize("name", [*private_names_in_our_scripts(), *NEEDED])
def test_netron_that_does_not_fit_our_hooks_draws_the_plain_picture(name, browser, export, other_netron):
    before = r"(?<=\bview\.)" if name.istitle() and name.isalpha() else r"\b"
    other_netron(rf"{before}{name}\b", f"{name}Renamed")
    with opened(browser, export(saved.DEMO_INT8, ".html", group="modules")) as page:
        assert page.locator("html").get_attribute("data-look") == "plain"
        assert {"TensorIterator", "stem W8A8"} <= words(page)


@pytest.mark.parametrize("name", ["_environment", "_open", "_getCookie", "showNodeProperties"])
def test_page_stays_whole_when_netron_renames_what_it_can_do_without(name, browser, export, other_netron):
    other_netron(rf"\b{name}\b", f"{name}Renamed")
    with opened(browser, export(saved.DEMO_INT8, ".html", group="modules")) as page:
        assert page.locator("html").get_attribute("data-look") == "full"
        unfold(page, "stem")


def test_hook_that_fails_after_the_first_picture_leads_to_the_plain_one(browser, export, other_netron):
    other_netron(r"(?<=[. ])select(?=\()", "selectRenamed")
    with opened(browser, export(saved.DEMO_INT8, ".html", group="modules")) as page:
        page.fill("#search", "stem conv")
        page.get_by_role("option").first.click()
        page.locator("html[data-look=plain]").wait_for(state="attached")
        assert {"TensorIterator", "stem W8A8"} <= words(page)


def test_netron_that_cannot_open_a_model_for_us_is_explained(browser, export, other_netron):
    other_netron("export const View ", "export const Renamed ")
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(export(chain(1), ".html").as_uri())
        page.get_by_text("Netron did not start").wait_for()


def test_page_of_a_llama_is_small_and_keeps_the_licence(tmp_path):
    save(torch_zoo.llama_int4(32), tmp_path / "llama.html")
    assert (tmp_path / "llama.html").stat().st_size < 1_000_000
    assert "Copyright (c) Lutz Roeder" in (tmp_path / "llama.html").read_text("utf-8")


def test_colour_leads_down_to_the_worst_layer_and_the_list_goes_there(browser, export):
    metrics = {DOWN(number): 9 if number == 20 else 1 for number in range(22)}
    with opened(browser, export(masked_stack(STACK), ".html", group="modules", metrics=metrics)) as page:
        worst = fill(page, "layers[16-21]")
        assert worst != fill(page, "layers[0-15]")
        page.get_by_text("layers.20.down_proj").first.click()
        assert_centred(page, DOWN(20))
        assert fill(page, DOWN(20)) == worst


def test_page_of_a_folder_switches_between_its_models(browser, export, tmp_path):
    for source in saved.DEMO_INT8, saved.STATEFUL:
        (tmp_path / source.name).write_bytes(source.read_bytes())
    with opened(browser, export(tmp_path, ".html")) as page:
        box(page, "head.fc").wait_for()
        page.locator("#model-choice").select_option("stateful")
        box(page, "sum").wait_for()
        assert box(page, "head.fc").count() == 0
