"""From a source to a file: what the public functions and the command share."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from netron_export import output, readers, writers
from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.options import View
from netron_export.readers.files import model_file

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
    if isinstance(source, str | os.PathLike) and path not in output.STANDARD_OUTPUT:
        model = model_file(Path(source))
        for suffix in model.suffix, ".bin":
            with suppress(OSError, ValueError):
                if os.path.samestat(
                    os.fstat(0) if str(model) == "-" else model.with_suffix(suffix).stat(), os.stat(path)
                ):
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
    graph = view.apply(readers.read(source, example_input), spec is None or spec.always_groups)
    if file_format == "html" and graph.name in _NO_NAMES:
        graph.name = _file_title(source) or graph.name
    return graph


def write(graph: GraphDesc, path: str, file_format: str, depth: int | None = None) -> tuple[str, int]:
    """Return the file that was written, and its size."""
    content = writers.renderer(file_format, depth)(graph)
    if file_format == "tensorboard" and path not in output.STANDARD_OUTPUT:
        from netron_export.writers.tensorboard import event_file

        path = event_file(path)
    output.write(path, content)
    return path, len(content)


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
    target = path_text(path)
    file_format = writers.format_of(target, file_format)
    refuse_overwrite(source, target)
    with bulk_work():
        graph = viewed(source, view, file_format, example_input)
        graph.name = graph.name if name is None else name
        written = write(graph, target, file_format, depth)
        del graph  # before the collector wakes up and scans it
        return written
