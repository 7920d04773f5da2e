"""A graph in a notebook's cell."""

from __future__ import annotations

import os
from typing import Any

from netron_export.errors import ExportError, require
from netron_export.pipeline.export import page_of
from netron_export.readers.folders import Models


def show_in_cell(graphs: Models, kernel: Any) -> None:
    from netron_export.viewers.still import still_picture

    display = require("IPython.display", "showing a graph in a cell", "ipython").display
    css_class = f"still-{os.urandom(8).hex()}"
    still = still_picture(graphs.first, css_class)
    try:
        from netron_export.viewers.widget import widget_for
    except ExportError as error:
        print(f'{error}. Or use save(source, "graph.html"), and open that.')
    else:
        request = kernel.get_parent() if hasattr(kernel, "get_parent") else {}
        display(widget_for(page_of(graphs), css_class, request))
    display(still, raw=True)
