"""python -m benchmarks [MODEL.xml ...]. Without models it builds two INT4 Llamas, and keeps them in out/."""

from __future__ import annotations

import compileall
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import nncf
import openvino as ov
from nncf.experimental.common.graph.netron import save_for_netron as nncf_save
from playwright.sync_api import Browser
from playwright.sync_api import Error as NotDrawn

import netron_export
from benchmarks import blame, llama_cpp, llm, processes, resnet
from netron_export import GraphDesc, save, save_for_netron
from tests import graphs
from tests.netron.browser import BOXES, KEEP_EVAL, chromium, stock_netron, wait_for_picture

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


def page_time(browser: Browser, file: Path) -> float:
    with browser.new_page() as page:
        page.add_init_script(KEEP_EVAL)
        start = time.perf_counter()
        page.goto(file.as_uri())
        wait_for_picture(page)
        return time.perf_counter() - start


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
    save(model, out / "page.html")
    page_seconds = statistics.median(page_time(browser, out / "page.html") for _ in range(3))
    print(f"    our page in {page_seconds:.1f} s: {page_seconds / ours:.1f}x as long")
    try:
        theirs, boxes = seconds(model)
        print(f"    the IR itself in {theirs:.1f} s, as {boxes} boxes: {theirs / ours:.1f}x as long")
    except NotDrawn:  # a time-out, or the page ran out of memory
        print(f"    the IR itself crashed the page or was not drawn within {PATIENCE_SECONDS} s")


def growth(out: Path) -> None:
    def file(graph: GraphDesc) -> Path:
        path = out / f"{len(list(out.iterdir()))}.xml"
        path.write_text(graphs.ir_text(graph))
        return path

    print("20,000 and 200,000 operations")
    for name, build, each in ("chain", graphs.chain, 1), ("fan-out", graphs.fan_out, 2), ("stack", graphs.stack, 10):
        processes.scaling(name, *[[file(build(size // each)), "-o", out / "a.xml"] for size in (20_000, 200_000)])
    print("1,500 and 15,000 branches into a join and out of it")
    pairs = [[file(graphs.hourglass(width, join)) for join in ("Concat", "Maximum")] for width in (1_500, 15_000)]
    processes.scaling("diff", *[["diff", *pair] for pair in pairs])


def main(models: list[Path], out: Path) -> None:
    # As pip does, and did for the peers. An editable install under PYTHONDONTWRITEBYTECODE would compile at each start.
    compileall.compile_dir(Path(netron_export.__file__).parent, quiet=1)
    for model in models or built_models():
        print(model.name)
        processes.against_nncf(model, out)
        in_memory(model, out)
        processes.other_jobs(model, out)
        with chromium() as browser:
            drawing(browser, model, out)
    growth(out)
    resnet.main(out)
    blame.main()
    llm.main()
    llama_cpp.main(out)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main([Path(word) for word in sys.argv[1:]], Path(scratch))
