"""One line that says what long work is doing. It shows only on a terminal or in a notebook."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 1.0
_now: tuple[str, float | None] = ("working", None)


def report(stage: str, fraction: float | None = None) -> None:
    global _now
    _now = stage, fraction


def _draw(done: threading.Event) -> None:
    start, length = time.monotonic(), 0
    while not done.wait(0.2 if length else _QUIET_SECONDS):
        stage, fraction = _now
        line = f"{stage}{'' if fraction is None else f' {fraction:.0%}'} ({time.monotonic() - start:.0f} s)"
        length = max(length, len(line))
        print(f"\r{line:{length}}", end="", file=sys.stderr, flush=True)
    if length:
        print(f"\r{'':{length}}\r", end="", file=sys.stderr, flush=True)


@contextmanager
def shown() -> Iterator[None]:
    """Draw the line from a thread, so that it also moves while a framework is being imported."""
    if sys.stderr is None or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield
        return
    done = threading.Event()
    thread = threading.Thread(target=_draw, args=(done,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
