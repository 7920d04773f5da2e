"""Redraws the manual's pictures: ``make pictures``. Netron's brackets need a CJK font, such as Noto."""

from __future__ import annotations

import runpy
import tempfile
from collections.abc import Sequence
from pathlib import Path

from playwright.sync_api import Browser

from netron_export import diff, save, summarize
from tests import torch_zoo, zoo
from tests.netron.browser import BOXES, KEEP_EVAL, box, chromium, stock_netron, unfold, wait_for_picture

IMAGES = Path(__file__).with_name("images")
MARGIN = 12


def photograph(
    browser: Browser,
    file: Path,
    name: str,
    *,
    opened: Sequence[str] = (),
    attributes: bool = False,
    sideways: bool = False,
    size: tuple[int, int] = (1600, 1600),
) -> None:
    """Save the start of the picture, or the group that was unfolded last, cut to at most ``size``."""
    with stock_netron(browser, file, viewport={"width": 2400, "height": 2400}, device_scale_factor=1.5) as (page, _):
        for wanted, key in (attributes, "Control+d"), (sideways, "Control+k"):
            if wanted:
                page.keyboard.press(key)
                page.wait_for_timeout(3000)
        for group in opened:
            unfold(page, group)
            page.wait_for_timeout(1000)
        subject = box(page, opened[-1]) if opened else page.locator(BOXES)
        subject.first.evaluate("element => element.scrollIntoView({block: 'start', inline: 'center'})")
        page.mouse.wheel(0, -100)
        page.wait_for_timeout(500)
        frames = subject.evaluate_all("all => all.map(element => element.getBoundingClientRect().toJSON())")
        first = frames[0]
        frames = [f for f in frames if f["left"] < first["left"] + size[0] and f["top"] < first["top"] + size[1]]
        left, top = (min(frame[side] for frame in frames) - MARGIN for side in ("left", "top"))
        right, bottom = (max(frame[side] for frame in frames) + MARGIN for side in ("right", "bottom"))
        clip = {"x": left, "y": top, "width": min(right - left, size[0]), "height": min(bottom - top, size[1])}
        page.screenshot(path=IMAGES / f"{name}.png", clip=clip)


def photograph_page(browser: Browser, file: Path, name: str, opened: Sequence[str] = ()) -> None:
    page = browser.new_page(viewport={"width": 1200, "height": 720})
    page.add_init_script(KEEP_EVAL)
    page.goto(file.as_uri())
    wait_for_picture(page)
    for group in opened:
        unfold(page, group)
    page.wait_for_timeout(1500)
    page.screenshot(path=IMAGES / f"{name}.png")
    page.close()


def main(folder: Path) -> None:
    IMAGES.mkdir(exist_ok=True)
    for sample in "resnet50", "distilbert":
        runpy.run_path(f"samples/{sample}.py")["main"](folder)
    llama = torch_zoo.llama_int4(12, 128, ratio=0.7)
    for suffix in "xml", "html":
        save(llama, folder / f"Llama.{suffix}")
    quantized = zoo.demo_int8()
    repaired = zoo.quantize(ignored_scope=summarize(quantized).ignored_scope("blocks.1"))
    save(diff(quantized, repaired), folder / "diff.xml")
    save(torch_zoo.executorch_stages()["partitioned"], IMAGES / "partitions.svg", depth=2)
    with chromium() as browser:
        photograph_page(browser, folder / "Llama.html", "page")
        photograph_page(browser, folder / "blame.html", "blame")
        photograph(browser, folder / "resnet50_int8.xml", "resnet50", sideways=True, size=(1380, 400))
        photograph(browser, folder / "Llama.xml", "llama", size=(1600, 700))
        photograph(browser, folder / "diff.xml", "diff", sideways=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
