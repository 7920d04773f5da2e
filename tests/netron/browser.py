"""Headless Chromium that can reach loopback only, and the stock Netron page in it."""

import logging
import shutil
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from netron_export.writers.html.netron import update_advice

BOXES = "#canvas .graph-node, #canvas .graph-input"
# Netron replaces `eval` with a function that throws, and Playwright needs the real one.
KEEP_EVAL = "{ const real = window.eval; Object.defineProperty(window, 'eval', { get: () => real, set() {} }); }"


def system_chromium():
    return shutil.which("chromium") or shutil.which("google-chrome")


@contextmanager
def chromium():
    flags = [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-quic",
        "--enable-unsafe-swiftshader",  # Model Explorer draws with WebGL
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=system_chromium(), args=flags)
        yield browser
        browser.close()


def wait_until(condition, seconds=90, pause=time.sleep):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        pause(0.1)
    return found


def wait_for_picture(frame, seconds=90):
    frame.locator("body.default #canvas :is(.graph-node, .graph-input)").first.wait_for(
        state="attached", timeout=seconds * 1000
    )


def words(frame):
    return set(frame.locator("#canvas .graph-node text").all_text_contents())


def box(frame, name):
    """A group's title may have its statuses after its name."""
    return frame.locator(f'[id="node-name-{name}"], [id^="node-name-{name} "]').first


def unfold(frame, name):
    box(frame, name).locator(".node-item", has_text="Expand Graph").first.dispatch_event("click")
    box(frame, name).locator(".node-block").first.wait_for(state="attached")


@contextmanager
def stock_netron(browser, path, seconds=90, **context_options):
    """Yield the page once Netron's own server has drawn the file, and how long that took."""
    import netron

    logging.basicConfig()  # or Netron would set logging up to print each start and stop
    address = netron.start(str(path), address=("127.0.0.1", 0), browse=False)
    url = f"http://127.0.0.1:{address[1]}/"
    context = browser.new_context(**context_options)
    try:
        # Without this cookie the page asks an outside host which country it is in.
        context.add_cookies([{"name": "consent", "value": "1", "url": url}])
        context.route("https://**", lambda route: route.abort())
        context.add_init_script(KEEP_EVAL)
        if update_advice():  # an old Netron, such as the lower bound, draws only for a clock that is set back
            context.clock.set_system_time("2026-01-01")
        page = context.new_page()
        start = time.perf_counter()
        page.goto(url)
        wait_for_picture(page, seconds)
        yield page, time.perf_counter() - start
    finally:
        context.close()
        netron.stop(address)
