"""Whole processes, from the start of Python to the finished file. Peak memory is read from Linux's /proc."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

# `ru_maxrss` would include the memory of the benchmark itself, from before the child started.
_REPORT_MEMORY = """import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr))
"""
OURS = "from netron_export.cli import main; sys.exit(main() > 1)"
_NNCF = """import nncf, openvino
from nncf.experimental.common.graph.netron import save_for_netron
save_for_netron(nncf.build_graph(openvino.Core().read_model(sys.argv[1])), sys.argv[2])"""
_LXML = "from lxml import etree; etree.parse(sys.argv[1])"


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def side_by_side(jobs: dict[str, list[object]], rounds: int) -> dict[str, Cost]:
    """Run the jobs in turn, so that a busy moment hits all alike, and return each one's median."""
    costs: dict[str, list[Cost]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, (code, *words) in jobs.items():
            command = [sys.executable, "-c", f"{_REPORT_MEMORY}{code}", *map(str, words)]
            start = time.perf_counter()
            done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
            costs[name].append(Cost(time.perf_counter() - start, int(done.stderr.split()[-1]) / 1000))
    return {name: Cost(*map(statistics.median, zip(*runs, strict=True))) for name, runs in costs.items()}


def against_nncf(model: Path, out: Path) -> None:
    jobs = {"ours": [OURS, model, "-o", out / "a.xml"], "nncf": [_NNCF, model, out / "b.xml"], "lxml": [_LXML, model]}
    ours, theirs, parse = side_by_side(jobs, 3).values()
    print(f"  IR file to export: {ours}. NNCF's pipeline: {theirs}")
    print(f"    {theirs.seconds / ours.seconds:.1f}x faster, in {ours.megabytes / theirs.megabytes:.0%} of its memory")
    print(f"    {ours.seconds / parse.seconds:.1f}x the time of a bare lxml parse")


def other_jobs(model: Path, out: Path) -> None:
    # The second model has a few attributes changed, so that the diff has to search.
    text = model.read_text("utf-8")
    middle = len(text) // 2
    edited = text[:middle] + text[middle:].replace('auto_broadcast="numpy"', 'auto_broadcast="none"', 20)
    (out / "edited.xml").write_text(edited, "utf-8")
    jobs: dict[str, list[object]] = {
        name: [OURS, model, "--format", name, "-o", out / name]
        for name in ("netron", "html", "text", "dot", "svg", "tensorboard", "explorer")
    }
    jobs |= {"summary": [OURS, "summary", model], "diff": [OURS, "diff", model, out / "edited.xml"]}
    costs = side_by_side(jobs, 5)
    base = costs.pop("netron").seconds
    print(
        "  In times of the Netron export: " + ", ".join(f"{name} {c.seconds / base:.1f}" for name, c in costs.items())
    )


def scaling(name: str, small: list[object], large: list[object]) -> None:
    """Takes the command's words for each size."""
    less, more = side_by_side({"small": [OURS, *small], "large": [OURS, *large]}, 3).values()
    ratios = f"{more.seconds / less.seconds:.1f}x the time, {more.megabytes / less.megabytes:.1f}x the memory"
    print(f"  {name}: {less}, and {more}: {ratios}")
