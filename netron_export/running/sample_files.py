"""Finds and opens the files that samples are read from. Nothing is unpickled."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

from netron_export.errors import ExportError, first_line, require
from netron_export.running.base import Array

np = require("numpy", "running a model")

_LABELS = "label", "labels", "target", "targets"
_DAMAGE = OSError, ValueError, TypeError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error


def _files_in(folder: Path, suffix: str) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise ExportError(f"{folder}: {error.strerror}. Check the path and its permissions.") from error
    files = []
    for path in paths:
        is_stray = path.name.startswith(".") or path.stem.lower() in _LABELS
        if path.suffix.lower() == suffix and not is_stray and not path.is_dir():
            files.append(path)
    return files


def sample_files(data: Any) -> list[Path]:
    """Return the files that the data is read from, in order. Data in memory has none."""
    if not isinstance(data, str | os.PathLike):
        return []
    path = Path(data)
    if not os.path.isdir(path):
        return [path]
    # Beside archives, a bare array is something else: a mean, a list of classes.
    return _files_in(path, ".npz") or _files_in(path, ".npy")


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise ExportError(f"{file}: no such file. Check the path.") from error
    except PermissionError as error:
        raise ExportError(f"{file}: {error.strerror}. Check the path and its permissions.") from error
    except MemoryError as error:
        raise ExportError(f"{file}: {first_line(error)}. Split it into a folder of smaller files.") from error
    except _DAMAGE as error:
        if file.suffix.lower() == ".npy":
            raise ExportError(
                f"{file}: not an .npy of a plain array. Write one with numpy.save(path, array)."
            ) from error
        raise ExportError(
            f"{file}: not an .npz of plain arrays. Write one with numpy.savez(path, NAME=array)."
        ) from error


class _Archive(Mapping[str, Array]):
    """Reads an array only when it is asked for, so that one which the model does not take may hold anything."""

    def __init__(self, file: Path, arrays: Any) -> None:
        self._file, self._arrays = file, arrays

    def __getitem__(self, name: str) -> Array:
        with _reading(self._file):
            return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        yield from self._arrays.files

    def __len__(self) -> int:
        return len(self._arrays.files)


@contextmanager
def opened(file: Path) -> Iterator[Array | Mapping[str, Array]]:
    """Give the array of an ``.npy``, or those of an ``.npz`` by name."""
    with ExitStack() as stack:
        with _reading(file):
            stream = stack.enter_context(file.open("rb"))
            content = np.load(stream, allow_pickle=False)
        if isinstance(content, np.ndarray):
            yield content
        else:
            yield _Archive(file, stack.enter_context(content))
