"""Shows a source: in the notebook's cell, or else in the browser."""

from __future__ import annotations

import atexit
import math
import os
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from netron_export.errors import ExportError, require
from netron_export.pipeline.export import Pictures, drawn_models, page_of, verdicts_of, viewed
from netron_export.pipeline.options import View
from netron_export.pipeline.work import bulk_work
from netron_export.support.kernel import running_kernel

VIEWERS = {"netron": "html", "tensorboard": "tensorboard", "explorer": "explorer"}  # with the format of each

_PATIENCE_SECONDS = 60  # of a script that has ended, for a browser to fetch its page


def show_in_cell(pictures: Pictures, kernel: Any) -> None:
    from netron_export.viewers.still import still_picture

    display = require("IPython.display", "showing a graph in a cell", "ipython").display
    css_class = f"still-{os.urandom(8).hex()}"
    still = still_picture(pictures.graphs.first, css_class)
    try:
        from netron_export.viewers.widget import widget_for
    except ExportError as error:
        print(f'{error}. Or use save(source, "graph.html"), and open that.')
    else:
        request = kernel.get_parent() if hasattr(kernel, "get_parent") else {}
        display(widget_for(page_of(pictures), css_class, request))
    display(still, raw=True)


def _advise_update() -> None:
    from netron_export.writers.html.netron import update_advice

    if advice := update_advice():
        print(advice, file=sys.stderr)


def wait_for(done: threading.Event, seconds: float = math.inf) -> None:
    """Keep the process, and so its server, alive. Short waits let Ctrl-C through on Windows."""
    deadline = time.monotonic() + seconds
    with suppress(KeyboardInterrupt):
        while time.monotonic() < deadline and not done.wait(0.2):
            pass


def prepared(source: Any, view: View, viewer: str, example_input: Any = None) -> Pictures:
    if viewer not in VIEWERS:
        raise ExportError(f"unknown viewer {viewer!r}. Use one of {', '.join(VIEWERS)}.")
    models = drawn_models(source)
    if models.is_several and viewer != "netron":
        raise models.refusal(f"Only the viewer netron switches between them. For {viewer}, pass one of them")
    with bulk_work():
        return Pictures(viewed(models, view, VIEWERS[viewer], example_input), verdicts_of(source))


def open_in_browser(pictures: Pictures, viewer: str, reuse_server: bool | int, advice: str = "") -> threading.Event:
    """Start a viewer, print its address and open it. The event is set once it needs this process no longer."""
    import webbrowser

    from netron_export.viewers import launch

    if viewer == "explorer":
        shown = launch.explorer(pictures.graphs.first, reuse_server)
    elif viewer == "netron":
        _advise_update()
        shown = launch.netron(page_of(pictures))
    else:
        shown = launch.tensorboard(pictures.graphs.first)
    print(f"Showing the graph at {shown.url}" + ("" if shown.done.is_set() else advice), flush=True)
    if running_kernel() is None:
        # A browser in the terminal does not return until it is closed.
        opener = threading.Thread(target=webbrowser.open, args=(shown.url,), daemon=True)
        opener.start()
        opener.join(2)
    return shown.done


def show_graphs(pictures: Pictures, viewer: str, reuse_server: bool | int) -> None:
    kernel = running_kernel()
    if kernel is None and viewer == "netron":
        atexit.register(wait_for, open_in_browser(pictures, viewer, reuse_server), _PATIENCE_SECONDS)
    elif kernel is None:
        atexit.register(wait_for, open_in_browser(pictures, viewer, reuse_server, " (Ctrl-C to stop)"))
    elif viewer == "netron":
        _advise_update()
        show_in_cell(pictures, kernel)
    else:
        elsewhere = f'use save(source, path, format="{viewer}") and open that there'
        open_in_browser(pictures, viewer, reuse_server, f"\nIf the kernel is on another machine, {elsewhere}.")
