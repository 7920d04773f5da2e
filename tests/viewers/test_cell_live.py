"""How a graph and a long run behave in a notebook's cell."""

import re

import nbformat
import pytest
from nbclient import NotebookClient
from playwright.sync_api import expect

from netron_export.pipeline.options import View
from netron_export.viewers.showing import prepared
from netron_export.viewers.still import still_picture
from tests import saved
from tests.conftest import ROOT
from tests.framed import document_with_tall_graph
from tests.graphs import hourglass, masked_stack, stack
from tests.netron.browser import KEEP_EVAL, wait_for_picture, wait_until
from tests.viewers.test_notebook_live import notebook_in


@pytest.mark.parametrize("leaving", ["pointer", "focus"])
def test_graph_has_the_wheel_from_a_click_until_the_reader_leaves(leaving, browser, tmp_path):
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    page.add_init_script(KEEP_EVAL)
    page.goto(document_with_tall_graph(tmp_path).as_uri())
    frame = page.frame_locator("iframe")
    wait_for_picture(frame)
    hint = frame.get_by_text("Click the graph to scroll it")

    def positions():
        return page.evaluate("scrollY"), frame.locator("#target").evaluate("target => target.scrollTop")

    def what_the_wheel_moves():
        before = positions()
        page.mouse.move(800, 200, steps=3)
        page.mouse.wheel(0, 40)
        wait_until(lambda: positions() != before, 20)
        page.wait_for_timeout(700)  # until then the browser takes a further notch for the same gesture
        return [name for name, old, new in zip(["document", "graph"], before, positions(), strict=True) if old != new]

    expect(hint).to_be_visible()
    assert what_the_wheel_moves() == ["document"]
    page.mouse.click(800, 200)
    expect(hint).to_be_hidden()
    assert what_the_wheel_moves() == ["graph"]
    if leaving == "pointer":
        page.mouse.move(1100, 200, steps=3)
    else:
        page.evaluate("document.body.appendChild(document.createElement('input')).focus({preventScroll: true})")
    expect(hint).to_be_visible()
    assert what_the_wheel_moves() == ["document"]
    page.close()


@pytest.mark.parametrize(
    ("build", "is_drawn"),
    [
        (lambda: saved.DEMO_INT8, True),
        (lambda: masked_stack(["i4"] * 16), True),
        (lambda: stack(40), True),
        (lambda: hourglass(50), False),
    ],
)
def test_still_picture_is_low_and_legible(build, is_drawn, browser):
    bundle, page = still_picture(prepared(build(), View(), "netron").graphs.first, "still"), browser.new_page()
    assert ("image/svg+xml" in bundle) == is_drawn
    page.set_content(bundle["text/html"])
    assert page.locator(".still").bounding_box()["height"] < 620
    if is_drawn:
        page.set_content(bundle["image/svg+xml"])
        assert min(text.bounding_box()["height"] for text in page.locator("text").all()) >= 9
    page.close()


def test_blame_shows_its_progress_leaves_no_trace_of_it_and_names_no_flag(tmp_path):
    cells = [
        f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "from netron_export import blame\nfrom netron_export.support import progress\n"
        "from tests import saved\nimport numpy as np\nprogress._QUIET_SECONDS = 0\n"
        "data = [np.random.default_rng(n).normal(size=(1, 3, 16, 16)).astype('f') for n in range(4)]",
        "print('mine')\nblame(saved.DEMO, saved.DEMO_INT4, data)",
    ]
    notebook, passing = notebook_in(tmp_path, *cells), []

    class Watcher(NotebookClient):
        def process_message(self, message, cell, index):
            passing.append(message["content"].get("data", {}).get("text/plain", ""))
            return super().process_message(message, cell, index)

    Watcher(notebook, resources={"metadata": {"path": str(tmp_path)}}, timeout=300).execute()
    nbformat.validate(notebook)
    assert any(re.fullmatch(r"[^\n]+ \[\d\d:\d\d\S*\]", text) for text in passing)
    mine, report = [one for one in notebook.cells[1].outputs if one.get("text") or one.get("data")]
    assert (mine.name, mine.text) == ("stdout", "mine\n")
    assert not re.search(r"--[a-z]", report.data["text/plain"] + report.data["text/html"])
