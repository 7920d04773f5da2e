"""From a source to a file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from netron_export import readers, writers
from netron_export.display.document import Document
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.pipeline.options import View, analysed
from netron_export.pipeline.targets import check_export, files_read, refuse_input
from netron_export.pipeline.work import bulk_work
from netron_export.readers.folders import Models, models_of
from netron_export.reports.base import Report
from netron_export.selection.counters import with_modules
from netron_export.support import output

_NO_NAMES = "Graph", "main_graph", "torch_jit"  # what converters call every model


class Written(NamedTuple):
    path: str
    """A file or a folder."""
    size: int


class Pictures(NamedTuple):
    """The verdicts travel beside the graphs and never in them, so no other format can get hold of their values."""

    graphs: Models[GraphDesc]
    verdicts: Mapping[str, Document]


def drawn_models(source: Any) -> Models[Any]:
    """Return the models of a source. A report is drawn as its graph."""
    return models_of(source._picture() if isinstance(source, Report) else source)


def verdicts_of(source: Any) -> Mapping[str, Document]:
    return source._verdicts() if isinstance(source, Report) else {}


def path_text(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ExportError(f"cannot write to {path!r}. Pass a file name, as a str or a Path.")
    return str(os.fspath(path))


def viewed(models: Models[Any], view: View, file_format: str, example_input: Any = None) -> Models[GraphDesc]:
    """Return the graph of each model as that format is to show it."""
    if view.metrics and models.is_several:
        raise models.refusal("Give metrics for one of them")
    spec = writers.FORMATS.get(file_format)
    groups_above = spec.groups_above if spec else 0
    graphs = models.map(lambda model: view.apply(readers.read(model, example_input), groups_above))
    if file_format != "netron":  # which is read back, and so holds only what the model says
        graphs = graphs.map(with_modules)
    for name, graph in graphs.items():
        if file_format == "html" and graph.name in _NO_NAMES:
            graph.name = name if models.is_several else models.title or graph.name
    return graphs


def page_of(pictures: Pictures) -> bytes:
    from netron_export.reports.panel import beside_graph
    from netron_export.writers.html.document import Sheet, render

    graphs, verdicts = pictures
    sheets = []
    for name, graph in graphs.items():
        panel = beside_graph(analysed(graph), verdicts.get(name))
        sheets.append(Sheet(name if graphs.is_several else graph.name, graph, panel))
    return render(graphs.title if graphs.is_several else sheets[0].name, sheets)


def _file_for(path: str, file_format: str) -> str:
    if file_format != "tensorboard" or path in output.STANDARD_OUTPUT:
        return path
    from netron_export.writers.tensorboard import event_file

    return event_file(path)


def write(content: bytes, path: str, file_format: str) -> Written:
    path = _file_for(path, file_format)
    output.write(path, content)
    return Written(path, len(content))


def file_name(stem: str, file_format: str) -> str:
    suffix = writers.FORMATS[file_format].suffix if file_format in writers.FORMATS else f".{file_format}"
    return f"{stem}.{file_format}{suffix}" if file_format in ("netron", "explorer") else stem + suffix


def default_path(models: Models[Any], file_format: str) -> str:
    stem = models.title
    if not models.is_several:
        stem = "model" if models.first == "-" else Path(models.first).stem
    if file_format == "tensorboard":
        return os.path.join("runs", stem)
    if models.is_several and file_format != "html":
        return f"{stem}.{file_format}-files"
    return file_name(stem, file_format)


def format_for(path: str, file_format: str | None, models: Models[Any]) -> str:
    """Several models go into one page, or else into a folder."""
    if not models.is_several:
        return writers.format_of(path, file_format)
    is_file = not os.path.isdir(path) and (writers.names_a_file(path) or os.path.exists(path))
    chosen = writers.format_of(path, file_format if is_file else file_format or "netron")
    if is_file and chosen != "html":
        raise models.refusal("Write them to a folder or to an .html page, or pass one of them")
    return chosen


def _files_in(folder: str, models: Models[Any], file_format: str) -> dict[str, str]:
    return {name: os.path.join(folder, file_name(name, file_format)) for name in models}


def check_target(models: Models[Any], path: str, file_format: str | None, inputs: Sequence[Path]) -> str:
    """Refuse what may not be written before the work, not after it. Return the format."""
    refuse_input(path, inputs)  # which says more than that its suffix is no format
    chosen = format_for(path, file_format, models)
    if not models.is_several or chosen == "html":
        check_export(path, chosen, inputs)
    else:
        for target in filter(os.path.exists, _files_in(path, models, chosen).values()):
            check_export(target, chosen, inputs)
    return chosen


def _write_pictures(pictures: Pictures, path: str, file_format: str, depth: int | None) -> Written:
    """Nothing is written until every model has been drawn."""
    if file_format == "html":
        return write(page_of(pictures), path, file_format)
    graphs, render = pictures.graphs, writers.renderer(file_format, depth)
    if not graphs.is_several:
        return write(render(graphs.first), path, file_format)
    contents = {target: render(graphs[name]) for name, target in _files_in(path, graphs, file_format).items()}
    for target in contents:
        output.make_folder(os.path.dirname(target))
    output.write_together({Path(_file_for(target, file_format)): [content] for target, content in contents.items()})
    return Written(path, sum(map(len, contents.values())))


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
    target, models = path_text(path), drawn_models(source)
    inputs = source._inputs if isinstance(source, Report) else files_read(models)
    file_format = check_target(models, target, file_format, inputs)
    writers.check_depth(depth, file_format)
    with bulk_work():
        graphs = viewed(models, view, file_format, example_input)
        if name is not None and not graphs.is_several:
            graphs.first.name = name
        written = _write_pictures(Pictures(graphs, verdicts_of(source)), target, file_format, depth)
        del graphs  # before the collector wakes up and scans them
        return written
