"""One line that says what long work is doing. It shows only on a terminal or in a notebook."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import NamedTuple

from netron_export.errors import require
from netron_export.support.kernel import running_kernel

_QUIET_SECONDS = 1.0
_ESTIMATE_AFTER_SECONDS = 2.0


class _Stage(NamedTuple):
    words: str
    fraction: float | None
    start: float


_now = _Stage("working", None, 0.0)
_drawing = threading.Lock()


def report(stage: str, fraction: float | None = None) -> None:
    global _now
    _now = _Stage(stage, fraction, _now.start if stage == _now.words else time.monotonic())


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


def line(start: float, now: float) -> str:
    """The time left is that of the stage, at its pace so far."""
    words, fraction, stage_start = _now
    times = _duration(now - start)
    if fraction is not None:
        words += f" {fraction:.0%}"
    if fraction and now - stage_start > _ESTIMATE_AFTER_SECONDS:
        times += f", about {_duration((now - stage_start) * (1 - fraction) / fraction)} left"
    return f"{words} ({times})"


def _lines(done: threading.Event) -> Iterator[str]:
    start, pause = time.monotonic(), _QUIET_SECONDS
    while not done.wait(pause):
        yield line(start, time.monotonic())
        pause = 0.2


def _draw_on_terminal(done: threading.Event) -> None:
    length = 0
    for text in _lines(done):
        length = max(length, len(text))
        print(f"\r{text:{length}}", end="", file=sys.stderr, flush=True)
    if length:
        print(f"\r{'':{length}}\r", end="", file=sys.stderr, flush=True)


def _draw_in_cell(done: threading.Event) -> None:
    """The line is an output of its own, emptied at the end. Clearing would also take the cell's other outputs."""
    display, output = require("IPython.display", "showing progress", "ipython").display, None
    for text in _lines(done):
        if output is None:
            output = display({"text/plain": text}, raw=True, display_id=True)
        else:
            output.update({"text/plain": text}, raw=True)
    if output is not None:
        output.update({}, raw=True)


@contextmanager
def shown() -> Iterator[None]:
    """Draw the line from a thread, so that it also moves while a framework is being imported."""
    in_cell = running_kernel() is not None
    is_watched = in_cell or (sys.stderr is not None and sys.stderr.isatty())
    if not is_watched or not _drawing.acquire(blocking=False):
        yield
        return
    done = threading.Event()
    draw = _draw_in_cell if in_cell else _draw_on_terminal
    # The context tells the kernel which cell an output belongs to.
    thread = threading.Thread(target=copy_context().run, args=(draw, done), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        _drawing.release()
