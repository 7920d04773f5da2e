"""Finds and opens the files that samples are read from. Nothing is unpickled."""

from __future__ import annotations

import math
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

from netron_export.errors import ExportError, first_line, require
from netron_export.samples.inputs import Array

np = require("numpy", "running a model")

_LABELS = "label", "labels", "target", "targets"
_ARRAY_SUFFIXES = ".npz", ".npy"
PICTURE_SUFFIXES = ".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .avif .heic .ppm .pgm".split()
SOUND_SUFFIXES = ".wav .flac .ogg .oga .opus .mp3 .aif .aiff .au .m4a".split()
_DAMAGE = OSError, ValueError, TypeError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error


def _files_in(folder: Path, seen: set[Path]) -> list[Path]:
    """``seen`` has the folders that were gone through, to which a link may lead back."""
    seen.add(folder.resolve())
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise ExportError(f"{folder}: {error.strerror}. Check the path and its permissions.") from error
    files = []
    for path in paths:
        is_media = path.suffix.lower() in (*PICTURE_SUFFIXES, *SOUND_SUFFIXES)
        if path.name.startswith(".") or (path.stem.lower() in _LABELS and not is_media):
            continue
        if os.path.isdir(path):
            files += [] if path.resolve() in seen else _files_in(path, seen)
        else:
            files.append(path)
    return files


def sample_files(data: Any) -> list[Path]:
    """Return the files that the data is read from, in order. Data in memory has none."""
    if not isinstance(data, str | os.PathLike):
        return []
    path = Path(data)
    if not os.path.isdir(path):
        return [path]
    return [file for file in _files_in(path, set()) if file.suffix.lower() in _ARRAY_SUFFIXES]


def holds_arrays(path: Path) -> bool:
    """Whether a folder has files of arrays, or a file is one, by its name or else by its first bytes."""
    if os.path.isdir(path):
        return bool(sample_files(path))
    if path.suffix.lower() in _ARRAY_SUFFIXES:
        return True
    if not path.is_file():  # a pipe can be read but once
        return False
    with _reading(path), path.open("rb") as stream:
        return stream.peek().startswith((np.lib.format.MAGIC_PREFIX, b"PK\x03\x04"))


def raw_files(folder: Path, of_any_kind: bool = False) -> list[Path]:
    """Return a folder's sounds or its pictures, whichever are more. The others are strays, such as an album's cover.

    With ``of_any_kind``, the files of the commonest suffix are taken if the folder has neither.
    """
    files = _files_in(folder, set())
    sounds = [file for file in files if file.suffix.lower() in SOUND_SUFFIXES]
    pictures = [file for file in files if file.suffix.lower() in PICTURE_SUFFIXES]
    if sounds or pictures or not (of_any_kind and files):
        return max(sounds, pictures, key=len)
    commonest = Counter(file.suffix.lower() for file in files).most_common(1)[0][0]
    return [file for file in files if file.suffix.lower() == commonest]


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


class Stored:
    """An array that stays in its file, of which a part along the first axis is read when it is asked for."""

    def __init__(self, file: Path, stream: IO[bytes], size: int) -> None:
        npy = np.lib.format
        header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._is_fortran, self.dtype = header(stream)
        self.ndim, self._file, self._stream, self._start = len(self.shape), file, stream, stream.tell()
        if self.dtype.hasobject or self._start + math.prod(self.shape) * self.dtype.itemsize > size:
            raise ValueError("the array is pickled, or cut short")

    def __len__(self) -> int:
        return int(self.shape[0])

    def _read(self, first: int, shape: tuple[int, ...]) -> Array:
        with _reading(self._file):
            self._stream.seek(self._start + first * self.dtype.itemsize)
            content = bytearray(self._stream.read(math.prod(shape) * self.dtype.itemsize))
            return np.frombuffer(content, self.dtype).reshape(shape, order="F" if self._is_fortran else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._read(0, self.shape), dtype)

    @cached_property
    def _whole(self) -> Array:
        return np.asarray(self)

    def __getitem__(self, index: int | slice) -> Array:
        if self._is_fortran:  # each sample is spread over the whole file
            return self._whole[index].copy()
        rows, rest = range(len(self))[index], self.shape[1:]
        if isinstance(rows, int):
            return self._read(rows * math.prod(rest), rest)
        return self._read(rows.start * math.prod(rest), (len(rows), *rest))


class _Archive(Mapping[str, Stored]):
    """Opens an array only when it is asked for, so that one which the model does not take may hold anything."""

    def __init__(self, file: Path, archive: zipfile.ZipFile) -> None:
        self._file, self._archive = file, archive
        self._members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

    def __getitem__(self, name: str) -> Stored:
        member = self._members[name]
        with _reading(self._file):
            return Stored(self._file, self._archive.open(member), member.file_size)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


@contextmanager
def opened(file: Path) -> Iterator[Stored | Mapping[str, Stored]]:
    """Give the array of an ``.npy``, or those of an ``.npz`` by name."""
    with ExitStack() as stack:
        content: Stored | _Archive
        with _reading(file):
            stream = stack.enter_context(file.open("rb"))
            if stream.peek().startswith(np.lib.format.MAGIC_PREFIX):
                content = Stored(file, stream, file.stat().st_size)
            else:
                content = _Archive(file, stack.enter_context(zipfile.ZipFile(stream)))
        yield content
