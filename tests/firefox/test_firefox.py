"""`make test-firefox`: the saved page in Firefox."""

import shutil

from marionette_driver import By, Wait
from marionette_driver.marionette import Marionette

from netron_export import save
from tests.graphs import masked_stack


def test_page_opens_and_finds_a_nested_layer(tmp_path):
    save(masked_stack(["i4"] * 20), tmp_path / "model.html", group="modules")
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    firefox = Marionette(bin=program, headless=True, gecko_log=str(tmp_path / "log"))
    try:
        firefox.start_session()
        firefox.navigate((tmp_path / "model.html").as_uri())

        def wait_for(selector):
            return Wait(firefox, timeout=60).until(lambda _: firefox.find_elements(By.CSS_SELECTOR, selector))[0]

        wait_for('html[data-look="dressed"]')
        wait_for("#search").send_keys("layers.17 down_proj")
        wait_for("#matches button").click()
        found = wait_for('.select[id^="node-name-__module.layers.17.down_proj"]')
        assert "down_proj MatMul W4" in found.get_property("textContent")
    finally:
        firefox.cleanup()
