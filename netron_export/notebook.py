"""``show``: a viewer in the notebook's cell, or else in the browser."""

from __future__ import annotations

import atexit
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from netron_export import pipeline, writers
from netron_export.display.text import first_few
from netron_export.errors import ExportError, require
from netron_export.graph.desc import GraphDesc
from netron_export.grouping.modes import GroupFunction, group_nodes
from netron_export.options import GET_ATTRIBUTES_FN_TYPE, View
from netron_export.selection.patterns import Patterns

VIEWERS = ("netron", "tensorboard", "explorer")

_PATIENCE_SECONDS = 60  # of a script that has ended, for a browser to fetch its page
_LARGEST_STILL = 300_000  # bytes that one graph may add to a saved notebook
_STILL_LINES = 60


def _kernel() -> Any:
    ipython = sys.modules.get("IPython")
    return getattr(ipython.get_ipython(), "kernel", None) if ipython else None


def _still_picture(graph: GraphDesc) -> dict[str, str]:
    """Return what a saved notebook keeps: Graphviz's picture if that is installed, and the outline."""
    graph = group_nodes(graph, "auto", always=True)
    lines = writers.renderer("text", 2)(graph).decode().splitlines()
    bundle = {"text/plain": "\n".join(first_few([line[:200] for line in lines], _STILL_LINES))}
    with suppress(ExportError):
        for depth in None, 2, 1:
            # The layout of a large flat graph takes minutes, so the size of its DOT decides first.
            if len(writers.renderer("dot", depth)(graph)) < _LARGEST_STILL // 3:
                picture = writers.renderer("svg", depth)(graph)
                if len(picture) < _LARGEST_STILL:
                    return {**bundle, "image/svg+xml": picture.decode()}
    return bundle


def _show_in_cell(graph: GraphDesc, kernel: Any) -> None:
    display = require("IPython.display", "showing a graph in a cell", "ipython").display
    try:
        from netron_export.viewers.widget import widget_for
    except ExportError as error:
        print(f'{error}. Or use save(source, "graph.xml"), and drag that into Netron.')
    else:
        request = kernel.get_parent() if hasattr(kernel, "get_parent") else {}
        display(widget_for(writers.renderer("netron")(graph), graph.name, request))
    display(_still_picture(graph), raw=True)


def wait_for(done: threading.Event, seconds: float = float("inf")) -> None:
    """Keep the process, and so its server, alive. Short waits let Ctrl-C through on Windows."""
    deadline = time.monotonic() + seconds
    with suppress(KeyboardInterrupt):
        while time.monotonic() < deadline and not done.wait(0.2):
            pass


def open_in_browser(graph: GraphDesc, viewer: str, reuse_server: bool | int, advice: str = "") -> threading.Event:
    """Start a viewer, print its address and open it. The event is set once it needs this process no longer."""
    import webbrowser

    from netron_export.viewers import launch

    if viewer == "explorer":
        shown = launch.explorer(graph, reuse_server)
    else:
        shown = launch.netron(graph) if viewer == "netron" else launch.tensorboard(graph)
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
    view = View(group, fold, include_fq_params, only, around, hops, get_attributes_fn)
    with pipeline.bulk_work():
        graph = pipeline.viewed(source, view, viewer, example_input)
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
