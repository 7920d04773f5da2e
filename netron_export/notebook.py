"""``show``: a viewer in the notebook's cell, or else in the browser."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from netron_export import pipeline
from netron_export.errors import ExportError, require
from netron_export.graph.desc import GraphDesc
from netron_export.grouping.modes import GroupFunction
from netron_export.options import GET_ATTRIBUTES_FN_TYPE, View
from netron_export.readers.folders import Models, several
from netron_export.selection.patterns import Patterns

VIEWERS = {"netron": "html", "tensorboard": "tensorboard", "explorer": "explorer"}  # with the format of each

_PATIENCE_SECONDS = 60  # of a script that has ended, for a browser to fetch its page


def _kernel() -> Any:
    ipython = sys.modules.get("IPython")
    return getattr(ipython.get_ipython(), "kernel", None) if ipython else None


def _advise_update() -> None:
    from netron_export.page.netron import update_advice

    if advice := update_advice():
        print(advice, file=sys.stderr)


def _show_in_cell(shown: GraphDesc | Models, kernel: Any) -> None:
    from netron_export.viewers.still import still_picture

    display = require("IPython.display", "showing a graph in a cell", "ipython").display
    css_class = f"still-{os.urandom(8).hex()}"
    still = still_picture(next(iter(shown.values())) if isinstance(shown, Models) else shown, css_class)
    _advise_update()
    try:
        from netron_export.viewers.widget import widget_for
    except ExportError as error:
        print(f'{error}. Or use save(source, "graph.html"), and open that.')
    else:
        request = kernel.get_parent() if hasattr(kernel, "get_parent") else {}
        display(widget_for(pipeline.page_of(shown), css_class, request))
    display(still, raw=True)


def wait_for(done: threading.Event, seconds: float = float("inf")) -> None:
    """Keep the process, and so its server, alive. Short waits let Ctrl-C through on Windows."""
    deadline = time.monotonic() + seconds
    with suppress(KeyboardInterrupt):
        while time.monotonic() < deadline and not done.wait(0.2):
            pass


def prepared(source: Any, view: View, viewer: str, example_input: Any = None) -> GraphDesc | Models:
    with pipeline.bulk_work():
        if not (models := several(source)):
            return pipeline.viewed(source, view, VIEWERS[viewer], example_input)
        if viewer != "netron":
            raise models.refusal(f"Only the viewer netron switches between them. For {viewer}, pass one of them")
        return pipeline.each_viewed(models, view, VIEWERS[viewer])


def open_in_browser(graph: Any, viewer: str, reuse_server: bool | int, advice: str = "") -> threading.Event:
    """Start a viewer, print its address and open it. The event is set once it needs this process no longer."""
    import webbrowser

    from netron_export.viewers import launch

    if viewer == "explorer":
        shown = launch.explorer(graph, reuse_server)
    elif viewer == "netron":
        _advise_update()
        shown = launch.netron(pipeline.page_of(graph))
    else:
        shown = launch.tensorboard(graph)
    print(f"Showing the graph at {shown.url}" + ("" if shown.done.is_set() else advice), flush=True)
    if _kernel() is None:
        # A browser in the terminal does not return until it is closed.
        opener = threading.Thread(target=webbrowser.open, args=(shown.url,), daemon=True)
        opener.start()
        opener.join(2)
    return shown.done


def show(
    source: Any,
    *,
    viewer: str = "netron",
    group: str | GroupFunction = "auto",
    fold: bool = True,
    include_fq_params: bool = False,
    only: Patterns | None = None,
    around: str | None = None,
    hops: int = 2,
    get_attributes_fn: GET_ATTRIBUTES_FN_TYPE | None = None,
    example_input: Any = None,
    reuse_server: bool | int = False,
    metrics: Mapping[str, float] | None = None,
) -> None:
    """Show any source: in a notebook inside the cell, elsewhere in the browser. The view options are those of ``save``.

    It returns at once. A script that ends then waits until Netron's page is loaded, or for the other viewers
    until Ctrl-C.

    :param viewer: ``netron``, ``tensorboard`` or ``explorer``.
    :param reuse_server: for ``explorer``, use a Model Explorer that is running: ``True`` to find it, or its port.

    >>> show("model_int8.xml", only="blocks.1")
    Showing the graph at http://127.0.0.1:...
    """
    if viewer not in VIEWERS:
        raise ExportError(f"unknown viewer {viewer!r}. Use one of {', '.join(VIEWERS)}.")
    view = View(group, fold, include_fq_params, only, around, hops, get_attributes_fn, metrics)
    graph = prepared(source, view, viewer, example_input)
    if (kernel := _kernel()) is None:
        done = open_in_browser(graph, viewer, reuse_server, "" if viewer == "netron" else " (Ctrl-C to stop)")
        atexit.register(wait_for, done, _PATIENCE_SECONDS if viewer == "netron" else float("inf"))
    elif viewer == "netron":
        _show_in_cell(graph, kernel)
    else:
        advice = (
            f'\nIf the kernel is on another machine, use save(source, path, format="{viewer}") and open that there.'
        )
        open_in_browser(graph, viewer, reuse_server, advice)
