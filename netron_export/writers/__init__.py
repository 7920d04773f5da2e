"""Writers: each prints a ``GraphDesc`` for one viewer, and is imported when it is used."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.support import plugins
from netron_export.support.output import STANDARD_OUTPUT


class Format(NamedTuple):
    suffix: str
    module: str
    function: str = "render"
    has_depth: bool = False
    groups_above: int | None = 0
    """The boxes above which ``auto`` groups, if sooner than in stock Netron, where each group costs a click."""


FORMATS = {
    "netron": Format(".xml", "writers.netron.printer", groups_above=None),
    "html": Format(".html", "writers.html.document", groups_above=200),  # it takes sheets, not one graph
    "text": Format(".txt", "writers.text.views", has_depth=True),
    "dot": Format(".dot", "writers.dot", has_depth=True),
    "svg": Format(".svg", "writers.dot", "render_svg", has_depth=True),
    "png": Format(".png", "writers.dot", "render_png", has_depth=True),
    "tensorboard": Format("", "writers.tensorboard"),
    "explorer": Format(".json", "writers.explorer"),
}
PNG_MARK = b"tEXtSoftware\0netron-export"  # a chunk, by which our picture is told from a user's
_BY_SUFFIX = {spec.suffix: name for name, spec in FORMATS.items() if spec.suffix} | {".gv": "dot", ".htm": "html"}


def names_a_file(path: str) -> bool:
    return path in STANDARD_OUTPUT or os.path.splitext(path)[1].lower() in _BY_SUFFIX


def format_of(path: str, name: str | None) -> str:
    """Return the format that was asked for, or else the one that the path's suffix stands for."""
    suffix = os.path.splitext(path)[1].lower()
    if name is None:
        name = "netron" if path in STANDARD_OUTPUT or path == os.devnull else _BY_SUFFIX.get(suffix)
    if name in FORMATS:
        return name
    added = plugins.names(plugins.WRITERS)
    if (name or suffix[1:]) in added:
        return name or suffix[1:]
    formats = ", ".join([*FORMATS, *added])
    if name is not None:
        raise ExportError(f"unknown format {name!r}. Use one of {formats}.")
    raise ExportError(
        f"cannot tell the format of {path}. End the name in {', '.join(_BY_SUFFIX)}, or give a format: {formats}."
    )


def check_depth(depth: int | None, name: str) -> None:
    spec = FORMATS.get(name)
    if depth is not None and (not isinstance(depth, int) or depth < 0):
        raise ExportError(f"depth is {depth!r}. Give a whole number, 0 or more.")
    if depth is not None and not (spec and spec.has_depth):
        raise ExportError(f"depth has no meaning for the format {name}. Leave it out, or write text, dot, svg or png.")


def renderer(name: str, depth: int | None = None) -> Callable[[GraphDesc], bytes]:
    check_depth(depth, name)
    spec = FORMATS.get(name)
    function: Callable[..., object] = (
        getattr(import_module(f"netron_export.{spec.module}"), spec.function)
        if spec
        else plugins.load(plugins.WRITERS, name)
    )

    def render(graph: GraphDesc) -> bytes:
        content = function(graph) if depth is None else function(graph, depth)
        if not isinstance(content, str | bytes):
            raise ExportError(f"the writer {name!r} returned a {type(content).__name__}. Return str or bytes.")
        return content.encode(errors="backslashreplace") if isinstance(content, str) else content

    return render
