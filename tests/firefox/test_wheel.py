"""`make test-firefox`: who gets the mouse wheel when the page is in a notebook."""

import shutil
import time

from marionette_driver import By, Wait
from marionette_driver.marionette import Marionette

from tests.framed import document_with_tall_graph


def in_frame(firefox, script):
    firefox.switch_to_frame(firefox.find_element(By.TAG_NAME, "iframe"))
    try:
        return firefox.execute_script(script)
    finally:
        firefox.switch_to_frame()


def mouse(firefox):
    return firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})


def what_the_wheel_moves(firefox):
    def positions():
        graph = in_frame(firefox, "return document.getElementById('target').scrollTop")
        return firefox.execute_script("return window.scrollY"), graph

    before = positions()
    mouse(firefox).pointer_move(800, 200).perform()
    firefox.actions.sequence("wheel", "wheel").scroll(800, 200, 0, 40).perform()
    Wait(firefox, timeout=20).until(lambda _: positions() != before)
    time.sleep(1.7)  # until then Firefox takes a further notch for the same gesture
    return [name for name, old, new in zip(["document", "graph"], before, positions(), strict=True) if old != new]


def test_graph_has_the_wheel_from_a_click_until_the_pointer_leaves(tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    firefox = Marionette(bin=program, headless=True, gecko_log=str(tmp_path / "log"))
    try:
        firefox.start_session()
        firefox.set_window_rect(width=1200, height=800)
        firefox.navigate(document_with_tall_graph(tmp_path).as_uri())
        Wait(firefox, timeout=60).until(lambda _: firefox.find_elements(By.TAG_NAME, "iframe"))
        Wait(firefox, timeout=60).until(lambda _: in_frame(firefox, "return document.documentElement.dataset.look"))
        assert what_the_wheel_moves(firefox) == ["document"]
        mouse(firefox).pointer_move(800, 200).click().perform()
        assert what_the_wheel_moves(firefox) == ["graph"]
        mouse(firefox).pointer_move(1100, 200).perform()
        assert what_the_wheel_moves(firefox) == ["document"]
    finally:
        firefox.cleanup()
