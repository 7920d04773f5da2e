"""The words of an exported file on which its writer and its reader must agree."""

from __future__ import annotations

import re

from netron_export.graph.desc import GraphDesc

# Netron sorts attributes by name, and an underscore comes first.
STATUS_ATTRIBUTE = "_quantization"
# The names of the attributes that the writer adds about a layer's ports.
ABOUT_PORTS = re.compile(r"(in|out)put_\d+_(type|row)")
# The view options that a file records.
RECORDED_BY = "recorded_by"  # the format version of the file that a graph came from, where that knew less
VIEW_KEYS = ("fold", "group", "cut", RECORDED_BY)


def is_from_format_1(graph: GraphDesc) -> bool:
    return graph.view.get(RECORDED_BY) == "1"
