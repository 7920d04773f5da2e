import asyncio
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

from tests.conftest import ROOT
from tests.graphs import chain, ir_text
from tests.netron.browser import KEEP_EVAL, box, wait_for_picture, wait_until
from tests.serving import free_port, running

KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
WIDGETS = "len([w for w in ipywidgets.widgets.widget._instances.values() if type(w).__name__ == 'Netron'])"


def notebook_in(folder, *sources):
    for name in "first", "second":
        (folder / f"{name}.xml").write_text(ir_text(chain(2, f"{name}{{}}".format)))
    return new_notebook(cells=[new_code_cell(source) for source in sources], metadata=KERNEL)


def run(notebook, folder):
    NotebookClient(notebook, resources={"metadata": {"path": str(folder)}}, timeout=300).execute()
    return notebook


@contextmanager
def proxy_to(port):
    """Forward a new port to Jupyter's, as a tunnel or a hub's proxy does."""

    async def copy(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def forward(reader, writer):
        inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, inner_writer), copy(inner_reader, writer))

    async def serve():
        async with await asyncio.start_server(forward, "127.0.0.1", outer):
            while not done.is_set():
                await asyncio.sleep(0.1)

    outer, done = free_port(), threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    try:
        yield outer
    finally:
        done.set()
        thread.join(10)


@contextmanager
def jupyterlab(folder, prefix):
    port = free_port()
    flags = [
        f"--port={port}", "--ip=127.0.0.1", "--no-browser", "--allow-root", "--IdentityProvider.token=test", "--expose-app-in-browser",
        f"--ServerApp.base_url={prefix}", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]  # fmt: skip
    private = {f"JUPYTER_{name}_DIR": str(folder / f".{name}") for name in ("CONFIG", "RUNTIME", "DATA")}
    with running("-m", "jupyterlab", *flags, port=port, cwd=folder, env=private):
        yield port


def assert_both_drawn(page):
    for cell, (name, other) in enumerate([("first", "second"), ("second", "first")]):
        frame = page.locator(".jp-CodeCell").nth(cell).frame_locator('iframe[title="Netron"]')
        wait_for_picture(frame)
        assert (box(frame, f"{name}0").count(), box(frame, f"{other}0").count()) == (1, 0)


@pytest.mark.parametrize("prefix", ["/", "/user/someone/"])
def test_two_graphs_in_jupyterlab_survive_a_reload_and_a_second_run(prefix, browser, tmp_path):
    cells = (
        "from netron_export import show\nshow('first.xml')",
        "show('second.xml')",
        f"import ipywidgets; runs = globals().get('runs', 0) + 1; print('run', runs, 'widgets', {WIDGETS})",
    )
    nbformat.write(notebook_in(tmp_path, *cells), tmp_path / "two.ipynb")
    with jupyterlab(tmp_path, prefix) as inner, proxy_to(inner) as outer:
        base = f"http://127.0.0.1:{inner if prefix == '/' else outer}{prefix}"
        context, strays = browser.new_context(viewport={"width": 1200, "height": 2400}), []
        context.add_init_script(KEEP_EVAL)
        # The browser reaches nothing but Jupyter, under its prefix.
        context.route(
            lambda url: not url.startswith(base), lambda route: (strays.append(route.request.url), route.abort())
        )
        page = context.new_page()

        def execute(command):
            page.evaluate("name => window.jupyterapp.commands.execute(name).then(() => null)", command)

        page.goto(f"{base}lab/tree/two.ipynb?token=test")
        ready = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        wait_until(lambda: page.evaluate(ready), pause=lambda seconds: page.wait_for_timeout(1000 * seconds))
        for number in 1, 2:
            execute("notebook:run-all-cells")
            page.get_by_text(f"run {number} widgets 2").wait_for(timeout=90_000)
            assert_both_drawn(page)
        execute("docmanager:save")
        page.reload()
        assert_both_drawn(page)
        assert not strays
        context.close()
    assert (tmp_path / "two.ipynb").stat().st_size < 50_000


def test_showing_again_leaks_no_port_thread_or_file(tmp_path):
    measure = "(psutil.Process().num_fds(), threading.active_count())"
    cells = [
        "import psutil, threading\nfrom netron_export import show\nshow('first.xml')",
        f"before = {measure}",
        *["show('first.xml')"] * 5,
        f"print({measure} == before)",
    ]
    assert run(notebook_in(tmp_path, *cells), tmp_path).cells[-1].outputs[0].text == "True\n"


def test_without_widgets_the_cell_says_what_to_do_and_has_a_still_picture(tmp_path):
    source = "import sys, netron_export; sys.modules['anywidget'] = None; netron_export.show('first.xml')"
    advice, *_, still = run(notebook_in(tmp_path, source), tmp_path).cells[0].outputs
    assert "pip install anywidget" in advice.text
    assert "first0" in still.data["image/svg+xml"]


def test_sample_notebook_runs_and_is_useful_without_a_kernel(tmp_path):
    shutil.copy(ROOT / "samples" / "demo.py", tmp_path)
    notebook = run(nbformat.read(ROOT / "samples" / "quantize_and_compare.ipynb", 4), tmp_path)
    assert len(nbformat.writes(notebook)) < 400_000
    page, _ = HTMLExporter().from_notebook_node(notebook)
    assert "W8A8 → float" in page
    before, after, again = map(int, re.search(r"From (\d+) dB to (\d+) dB .* to (\d+) dB", page).groups())
    assert min(after, again) > before + 6
    assert "outliers" in page
    assert "Layers by status" in page
    assert page.count("data:image/svg+xml") + page.count("<svg") >= 2
    assert (
        sum("image/svg+xml" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ()))
        == 2
    )


def test_still_picture_prints_nothing_in_red():
    script = """import sys
from netron_export import load
from netron_export.viewers.still import still_picture
assert "image/svg+xml" in still_picture(load(sys.argv[1]), "a")
print("later", file=sys.stderr)"""
    done = subprocess.run([sys.executable, "-c", script, ROOT / "tests/fixtures/models/demo.xml"], capture_output=True)
    assert done.stderr == b"later\n"


def test_slow_widget_still_shows_and_leaves_the_keyboard_alone_and_gives_way_to_the_still_picture(browser, tmp_path):
    noisy = """import time, IPython.display as d
from netron_export import show
plain = d.display
d.display = lambda *things, **options: (plain(*things, **options), print("a warning", flush=True))
from netron_export.viewers.widget import Netron
Netron._esm = 'await new Promise((done) => setTimeout(done, 2500));' + str(Netron._esm)
show('first.xml')"""
    nbformat.write(notebook_in(tmp_path, noisy, ""), tmp_path / "one.ipynb")
    with jupyterlab(tmp_path, "/") as port:
        context = browser.new_context(viewport={"width": 1200, "height": 1600})
        context.add_init_script(KEEP_EVAL)
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{port}/lab/tree/one.ipynb?token=test")
        session = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session"

        def wait_for_kernel():
            wait_until(
                lambda: page.evaluate(f"{session}?.kernel?.status === 'idle'"),
                pause=lambda s: page.wait_for_timeout(1000 * s),
            )

        wait_for_kernel()
        editors, frame = page.locator(".jp-CodeCell .cm-content"), page.frame_locator('iframe[title="Netron"]')
        editors.first.click()
        page.keyboard.press("Shift+Enter")
        editors.last.click()
        page.keyboard.type("before ")
        wait_for_picture(frame)
        page.keyboard.type("after")
        assert editors.last.text_content() == "before after"
        expect(page.get_by_alt_text("The graph")).to_be_hidden()
        expect(page.locator(".jp-OutputArea-output", has_text="a warning").first).to_be_visible()
        frame.locator("#target").click(position={"x": 30, "y": 300})
        assert page.evaluate("document.activeElement.title") == "Netron"
        page.evaluate("window.jupyterapp.commands.execute('docmanager:save').then(() => null)")
        page.evaluate(f"{session}.kernel.restart()")
        page.reload()
        wait_for_kernel()
        page.get_by_text("Error displaying widget").wait_for(state="attached")
        expect(page.get_by_text("Error displaying widget")).to_be_hidden()
        expect(page.get_by_alt_text("The graph")).to_be_visible()
        context.close()
