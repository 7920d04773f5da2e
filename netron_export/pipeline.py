"""From a source to a file: what the public functions and the command share."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from netron_export import output, readers, writers
from netron_export.errors import ExportError, NoMatchError
from netron_export.graph.desc import GraphDesc
from netron_export.options import View
from netron_export.readers.folders import Models, model_file, several

_NO_NAMES = "Graph", "main_graph", "torch_jit"  # what converters call every model


@contextmanager
def bulk_work() -> Iterator[None]:
    """Pause the garbage collector, and report a source that exhausts the process as bad input.

    A graph is a great many small objects without cycles. Scanning them again and again doubles the time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    except RecursionError:
        raise ExportError("the model is nested too deep, past the limit. Flatten it.") from None
    except MemoryError:
        raise ExportError("out of memory. Export a part of the model, or use a larger machine.") from None
    finally:
        if was_enabled:
            gc.enable()


def path_text(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ExportError(f"cannot write to {path!r}. Pass a file name, as a str or a Path.")
    return str(os.fspath(path))


def refuse_overwrite(source: object, path: str) -> None:
    if models := several(source):
        for model in models.values():
            refuse_overwrite(model, path)
    elif isinstance(source, str | os.PathLike) and path not in output.STANDARD_OUTPUT:
        model = model_file(Path(source))
        for suffix in model.suffix, ".bin":
            with suppress(OSError, ValueError):
                found = os.fstat(0) if str(model) == "-" else model.with_suffix(suffix).stat()
                if os.path.samestat(found, os.stat(path)):
                    raise ExportError(f"{path} is the input, which is never overwritten. Choose another output name.")


def _file_title(source: object) -> str | None:
    """Optimum calls every model ``openvino_model.xml``, and its folder says which it is."""
    if not isinstance(source, str | os.PathLike) or str(source) == "-":
        return None
    path = Path(source).absolute()
    if path.stem == "openvino_model":
        return path.parent.name
    return path.name if path.is_dir() else path.stem


def viewed(source: Any, view: View, file_format: str, example_input: Any = None) -> GraphDesc:
    spec = writers.FORMATS.get(file_format)
    graph = view.apply(readers.read(source, example_input), spec.groups_above if spec else 0)
    if file_format == "html" and graph.name in _NO_NAMES:
        graph.name = _file_title(source) or graph.name
    return graph


def each_viewed(models: Models, view: View, file_format: str) -> Models:
    """A model in which a pattern matches nothing is left out, as long as another has a match."""
    if view.metrics:
        raise models.refusal("Give metrics for one of them")
    graphs, misses = {}, []
    for name, model in models.items():
        try:
            graphs[name] = viewed(model, view, file_format)
        except NoMatchError as error:
            misses.append(error)
    for name, graph in graphs.items():
        graph.name = name if file_format == "html" and graph.name in _NO_NAMES else graph.name
    if not graphs:
        raise misses[0]
    return Models(models.title, graphs)


def page_of(shown: GraphDesc | Models) -> bytes:
    from netron_export.page.document import render, render_models

    return render_models(shown.title, shown) if isinstance(shown, Models) else render(shown)


def write(content: bytes, path: str, file_format: str) -> tuple[str, int]:
    """Return the file that was written, and its size."""
    if file_format == "tensorboard" and path not in output.STANDARD_OUTPUT:
        from netron_export.writers.tensorboard import event_file

        path = event_file(path)
    output.write(path, content)
    return path, len(content)


def file_name(stem: str, file_format: str) -> str:
    suffix = writers.FORMATS[file_format].suffix if file_format in writers.FORMATS else f".{file_format}"
    return f"{stem}.{file_format}{suffix}" if file_format in ("netron", "explorer") else stem + suffix


def format_for(path: str, file_format: str | None, models: Models | None) -> str:
    """Several models go into one page, or else into a folder."""
    if models is None:
        return writers.format_of(path, file_format)
    is_file = not os.path.isdir(path) and (writers.names_a_file(path) or os.path.exists(path))
    chosen = writers.format_of(path, file_format if is_file else file_format or "netron")
    if is_file and chosen != "html":
        raise models.refusal("Write them to a folder or to an .html page, or pass one of them")
    return chosen


def _export_each(models: Models, path: str, view: View, file_format: str, depth: int | None) -> tuple[str, int]:
    """Nothing is written until every model has been read and drawn."""
    render, graphs = writers.renderer(file_format, depth), each_viewed(models, view, file_format)
    if file_format == "html":
        return write(page_of(graphs), path, file_format)
    contents = {os.path.join(path, file_name(name, file_format)): render(graph) for name, graph in graphs.items()}
    for target in contents:
        refuse_overwrite(models, target)
        output.make_folder(os.path.dirname(target))
    return path, sum(write(content, target, file_format)[1] for target, content in contents.items())


def export(
    source: Any,
    path: object,
    view: View,
    file_format: str | None,
    *,
    depth: int | None = None,
    name: str | None = None,
    example_input: Any = None,
) -> tuple[str, int]:
    """Return the file or folder that was written, and its size."""
    target, models = path_text(path), several(source)
    file_format = format_for(target, file_format, models)
    refuse_overwrite(source, target)
    with bulk_work():
        if models:
            return _export_each(models, target, view, file_format, depth)
        graph = viewed(source, view, file_format, example_input)
        graph.name = graph.name if name is None else name
        written = write(writers.renderer(file_format, depth)(graph), target, file_format)
        del graph  # before the collector wakes up and scans it
        return written
