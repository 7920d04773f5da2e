"""`make test-firefox`: the saved page in Firefox."""

import shutil

import pytest
from marionette_driver import By, Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from netron_export import save
from tests.graphs import masked_stack


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    browser = Marionette(bin=program, headless=True, gecko_log=str(tmp_path_factory.mktemp("firefox") / "log"))
    try:
        browser.start_session()
        yield browser
    finally:
        browser.cleanup()


@pytest.fixture
def firefox(running, tmp_path):
    save(masked_stack(["i4"] * 19 + ["i8"]), tmp_path / "model.html", group="modules")
    running.navigate((tmp_path / "model.html").as_uri())
    wait_for(running, 'html[data-look="full"] #canvas [tabindex]')
    return running


def wait_for(firefox, selector):
    return Wait(firefox, timeout=30).until(lambda _: firefox.find_elements(By.CSS_SELECTOR, selector))[0]


def press(firefox, *keys):
    sequence = firefox.actions.sequence("key", "keyboard")
    for key in keys:
        sequence.key_down(key).key_up(key)
    sequence.perform()


def test_page_opens_and_finds_a_nested_layer(firefox):
    wait_for(firefox, "#search").send_keys("layers.17 down_proj")
    wait_for(firefox, "#matches button").click()
    chosen = wait_for(firefox, '.select[id^="node-name-__module.layers.17.down_proj"]')
    assert "down_proj MatMul W4" in chosen.get_property("textContent")
    firefox.go_back()
    wait_for(firefox, "#open-groups:empty")


def test_keyboard_unfolds_a_group_and_opens_properties(firefox):
    press(firefox, Keys.TAB, Keys.TAB, Keys.TAB, Keys.ENTER)
    wait_for(firefox, '[aria-label="Collapse Graph"]:focus-visible')
    press(firefox, Keys.END, Keys.ARROW_UP, Keys.ENTER)
    wait_for(firefox, "#sidebar :focus-visible")
    press(firefox, Keys.ESCAPE)
    wait_for(firefox, '[id="node-name-layers[16-19]"] > :focus-visible')
    press(firefox, Keys.ARROW_RIGHT, Keys.ENTER)
    wait_for(firefox, '[id="node-name-layers[16]"] > :focus-visible')


def test_precision_map_is_one_tab_stop_with_arrows(firefox):
    firefox.execute_script("document.querySelector('#summary .map button').focus()")
    press(firefox, Keys.ARROW_DOWN, Keys.ARROW_RIGHT, Keys.ENTER)
    wait_for(firefox, '.select[id^="node-name-__module.layers.1.down_proj"]')
    wait_for(firefox, '.map [title*="layers.1.down_proj"]:focus')
    press(firefox, Keys.TAB)
    wait_for(firefox, ".map:not(:focus-within)")
