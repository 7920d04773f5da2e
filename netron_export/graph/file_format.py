"""The words of an exported file on which its writer and its reader must agree."""

from __future__ import annotations

import re

from netron_export.graph.desc import GraphDesc
from netron_export.graph.limits import FORMAT_VERSION
from netron_export.graph.numbers import whole_number

# Netron sorts attributes by name, and an underscore comes first.
STATUS_ATTRIBUTE = "_quantization"
# The names of the attributes that the writer adds about a layer's ports.
ABOUT_PORTS = re.compile(r"(in|out)put_\d+_(type|row)")
# The view options that a file records.
RECORDED_BY = "recorded_by"  # the format version of the file that a graph came from, where that knew less
# Only on an ExecuTorch program or file, where even a graph without any delegate says something: none was made.
DELEGATION = "delegation"
BY_OPERATION, WHOLE = "by operation", "whole"
VIEW_KEYS = ("fold", "group", "cut", RECORDED_BY, DELEGATION)


def format_version(graph: GraphDesc) -> int:
    """Return the format version that limits what is known of a graph. For a model itself that is today's."""
    return whole_number(graph.view.get(RECORDED_BY)) or FORMAT_VERSION


def is_from_format_1(graph: GraphDesc) -> bool:
    return format_version(graph) == 1
