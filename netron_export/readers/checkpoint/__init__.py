"""GGUF and safetensors files. They hold weights and no graph, and only their headers are read."""

from __future__ import annotations

from pathlib import Path

from netron_export.errors import ExportError
from netron_export.graph.desc import GraphDesc
from netron_export.readers.checkpoint import gguf, safetensors
from netron_export.readers.checkpoint.shelf import Folder, Shelf
from netron_export.readers.files import without_shard
from netron_export.support.text import visible


def read_from(shelf: Shelf, name: str) -> GraphDesc:
    """Return the modules of a checkpoint, of which ``name`` is the one file or any shard."""
    try:
        graph = (gguf.read if name.lower().endswith(".gguf") else safetensors.read)(shelf, name)
    except ExportError as error:  # which may name a tensor
        raise ExportError(visible(str(error))) from error
    graph.name = without_shard(name).rpartition(".")[0]
    return graph


def read_file(path: Path) -> GraphDesc:
    return read_from(Folder(path.parent), path.name)
