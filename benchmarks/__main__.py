"""python -m benchmarks [MODEL.xml ...]. Without models it builds two INT4 Llamas, and keeps them in out/."""

from __future__ import annotations

import statistics
import sys
import tempfile
import timeit
from pathlib import Path

import nncf
import openvino as ov
from nncf.experimental.common.graph.netron import save_for_netron as nncf_save
from playwright.sync_api import Browser
from playwright.sync_api import Error as NotDrawn

from benchmarks import blame, processes
from netron_export import save, save_for_netron
from tests import graphs
from tests.netron.browser import BOXES, chromium, stock_netron

PATIENCE_SECONDS = 90


def built_models() -> list[Path]:
    paths = {layers: Path("out") / f"llama{layers}_int4.xml" for layers in (32, 126)}
    for layers, path in paths.items():
        if not path.exists():
            from tests.torch_zoo import llama_int4

            ov.save_model(llama_int4(layers, 128), path, compress_to_fp16=False)
    return list(paths.values())


def in_memory(model: Path, out: Path) -> None:
    graph = nncf.build_graph(ov.Core().read_model(model))
    jobs = lambda: save_for_netron(graph, out / "a.xml"), lambda: nncf_save(graph, out / "b.xml")
    # `timeit` would turn the garbage collector off, which users' programs do not.
    rounds = [[timeit.timeit(job, "gc.enable()", number=1) for job in jobs] for _ in range(5)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"  From an NNCF graph in memory: {ours:.2f} s. NNCF: {theirs:.2f} s. {theirs / ours:.1f}x faster")


def drawing(browser: Browser, model: Path, out: Path) -> None:
    def seconds(path: Path) -> tuple[float, int]:
        with stock_netron(browser, path, PATIENCE_SECONDS) as (page, took):
            return took, page.locator(BOXES).count()

    save(graphs.chain(2), out / "tiny.xml")
    save(model, out / "export.xml")
    (least, _), (ours, boxes) = (
        sorted(seconds(out / name) for _ in range(3))[1] for name in ("tiny.xml", "export.xml")
    )
    print(f"  Netron draws the export in {ours:.1f} s, as {boxes} boxes: {ours / least:.1f}x the time of a tiny file")
    try:
        theirs, boxes = seconds(model)
        print(f"    the IR itself in {theirs:.1f} s, as {boxes} boxes: {theirs / ours:.1f}x as long")
    except NotDrawn:  # a time-out, or the page ran out of memory
        print(f"    the IR itself crashed the page or was not drawn within {PATIENCE_SECONDS} s")


def main(models: list[Path], out: Path) -> None:
    for model in models or built_models():
        print(model.name)
        processes.against_nncf(model, out)
        in_memory(model, out)
        processes.other_jobs(model, out)
        with chromium() as browser:
            drawing(browser, model, out)
    print("20,000 and 200,000 operations")
    for name, build, each in ("chain", graphs.chain, 1), ("fan-out", graphs.fan_out, 2), ("stack", graphs.stack, 10):
        for size in 20_000, 200_000:
            (out / f"{size}.xml").write_text(graphs.ir_text(build(size // each)))
        processes.scaling(name, out / "20000.xml", out / "200000.xml", out)
    blame.main()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main([Path(word) for word in sys.argv[1:]], Path(scratch))
