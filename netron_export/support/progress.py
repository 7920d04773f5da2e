"""One line that says what long work is doing. It shows only on a terminal or in a notebook."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, NamedTuple

from netron_export.errors import require
from netron_export.support.kernel import running_kernel

_QUIET_SECONDS = 1.0


class _Stage(NamedTuple):
    words: str
    fraction: float | None
    start: float


_now = _Stage("working", None, time.monotonic())
_drawing = threading.Lock()


def report(stage: str, fraction: float | None = None) -> None:
    global _now
    _now = _Stage(stage, fraction, _now.start if stage == _now.words else time.monotonic())


def _tqdm() -> Any:
    """Only work that lasts long enough to be drawn pays for the import."""
    return require("tqdm", "showing progress").tqdm


def line(now: float) -> str:
    """Return the stage with the time that it has taken, and where its share is known, a bar and the time left."""
    words, fraction, start = _now
    form = "{desc} [{elapsed}]" if fraction is None else "{desc} {percentage:.0f}% |{bar:12}| [{elapsed}<{remaining}]"
    return str(_tqdm().format_meter(fraction or 0, 1, now - start, prefix=words, ascii=True, bar_format=form))


def _lines(done: threading.Event) -> Iterator[str]:
    pause = _QUIET_SECONDS
    while not done.wait(pause):
        yield line(time.monotonic())
        pause = 0.2


def _draw_on_terminal(done: threading.Event) -> None:
    draw = None
    for text in _lines(done):
        draw = draw or _tqdm().status_printer(sys.stderr)
        draw(text)
    if draw:
        draw("")
        print(end="\r", file=sys.stderr, flush=True)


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
