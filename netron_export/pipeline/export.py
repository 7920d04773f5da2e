"""From a source to a file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from netron_export import readers, writers
from netron_export.errors import ExportError
from netron_export.pipeline.models import each
from netron_export.pipeline.options import View, analysed
from netron_export.pipeline.pictures import Pictures, pictures_of, verdicts_of
from netron_export.pipeline.work import bulk_work
from netron_export.readers.files import method_file
from netron_export.readers.folders import Models
from netron_export.selection.counters import with_modules
from netron_export.support import output

_NO_NAMES = "Graph", "main_graph", "torch_jit"  # what converters call every model


class Written(NamedTuple):
    path: str
    """A file or a folder."""
    size: int


def path_text(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ExportError(f"cannot write to {path!r}. Pass a file name, as a str or a Path.")
    return str(os.fspath(path))


def _input_files(models: Models) -> Iterator[os.stat_result]:
    for source in models.values():
        if not isinstance(source, str | os.PathLike):
            continue
        model = method_file(Path(source))
        for suffix in model.suffix, ".bin":
            with suppress(OSError, ValueError):
                yield os.fstat(0) if str(model) == "-" else model.with_suffix(suffix).stat()


def refuse_overwrite(models: Models, path: str) -> None:
    if path in output.STANDARD_OUTPUT or not os.path.exists(path):
        return
    for file in _input_files(models):
        if os.path.samestat(file, os.stat(path)):
            raise ExportError(f"{path} is the input, which is never overwritten. Choose another output name.")


def viewed(models: Models, view: View, file_format: str, example_input: Any = None) -> Models:
    """Return the graph of each model as that format is to show it."""
    if view.metrics and models.is_several:
        raise models.refusal("Give metrics for one of them")
    spec = writers.FORMATS.get(file_format)
    groups_above = spec.groups_above if spec else 0
    graphs = each(models, lambda model: view.apply(readers.read(model, example_input), groups_above))
    if file_format != "netron":  # which is read back, and so holds only what the model says
        graphs = each(graphs, with_modules)
    for name, graph in graphs.items():
        if file_format == "html" and graph.name in _NO_NAMES:
            graph.name = name if models.is_several else models.title or graph.name
    return Pictures(graphs, verdicts_of(models))


def page_of(graphs: Models) -> bytes:
    from netron_export.reports.panel import beside_graph
    from netron_export.writers.html.document import Sheet, render

    sheets = []
    for name, graph in graphs.items():
        panel = beside_graph(analysed(graph), verdicts_of(graphs).get(name))
        sheets.append(Sheet(name if graphs.is_several else graph.name, graph, panel))
    return render(graphs.title if graphs.is_several else sheets[0].name, sheets)


def write(content: bytes, path: str, file_format: str) -> Written:
    if file_format == "tensorboard" and path not in output.STANDARD_OUTPUT:
        from netron_export.writers.tensorboard import event_file

        path = event_file(path)
    output.write(path, content)
    return Written(path, len(content))


def file_name(stem: str, file_format: str) -> str:
    suffix = writers.FORMATS[file_format].suffix if file_format in writers.FORMATS else f".{file_format}"
    return f"{stem}.{file_format}{suffix}" if file_format in ("netron", "explorer") else stem + suffix


def default_path(models: Models, file_format: str) -> str:
    stem = models.title
    if not models.is_several:
        stem = "model" if models.first == "-" else Path(models.first).stem
    if file_format == "tensorboard":
        return os.path.join("runs", stem)
    if models.is_several and file_format != "html":
        return f"{stem}.{file_format}-files"
    return file_name(stem, file_format)


def format_for(path: str, file_format: str | None, models: Models) -> str:
    """Several models go into one page, or else into a folder."""
    if not models.is_several:
        return writers.format_of(path, file_format)
    is_file = not os.path.isdir(path) and (writers.names_a_file(path) or os.path.exists(path))
    chosen = writers.format_of(path, file_format if is_file else file_format or "netron")
    if is_file and chosen != "html":
        raise models.refusal("Write them to a folder or to an .html page, or pass one of them")
    return chosen


def _write_graphs(models: Models, graphs: Models, path: str, file_format: str, depth: int | None) -> Written:
    """Nothing is written until every model has been drawn."""
    if file_format == "html":
        return write(page_of(graphs), path, file_format)
    render = writers.renderer(file_format, depth)
    if not graphs.is_several:
        return write(render(graphs.first), path, file_format)
    contents = {os.path.join(path, file_name(name, file_format)): render(graph) for name, graph in graphs.items()}
    for target in contents:
        refuse_overwrite(models, target)
        output.make_folder(os.path.dirname(target))
    return Written(path, sum(write(content, target, file_format).size for target, content in contents.items()))


def export(
    source: Any,
    path: object,
    view: View,
    file_format: str | None,
    *,
    depth: int | None = None,
    name: str | None = None,
    example_input: Any = None,
) -> Written:
    target, models = path_text(path), pictures_of(source)
    file_format = format_for(target, file_format, models)
    writers.check_depth(depth, file_format)
    refuse_overwrite(models, target)
    with bulk_work():
        graphs = viewed(models, view, file_format, example_input)
        if name is not None and not graphs.is_several:
            graphs.first.name = name
        written = _write_graphs(models, graphs, target, file_format, depth)
        del graphs  # before the collector wakes up and scans them
        return written
