"""Puts bytes in place whole, or not at all."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from netron_export.errors import ExportError

STANDARD_OUTPUT = ("-", "/dev/stdout")

_FIXES = {
    FileNotFoundError: "Create the folder first.",
    IsADirectoryError: "Name a file, not a folder.",
    PermissionError: "Choose a place that you may write to.",
}


def _replace(target: Path, data: bytes, mode: int | None) -> None:
    # Beside the target, since a rename is atomic only within one file system. `open` applies the umask, which
    # the functions of `tempfile` do not.
    temporary = target.with_name(f".netron-export-{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            with suppress(OSError):  # some network file systems have no modes
                temporary.chmod(stat.S_IMODE(mode))
        temporary.replace(target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise


def _to_standard_output(data: bytes) -> None:
    sys.stdout.flush()
    if not hasattr(sys.stdout, "buffer"):  # a notebook's
        sys.stdout.write(data.decode(errors="replace"))
        return
    # An unbuffered stream may take only a part.
    rest = memoryview(data)
    while rest:
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


def make_folder(name: str) -> None:
    try:
        os.makedirs(name, exist_ok=True)
    except (OSError, ValueError) as error:
        raise ExportError(
            f"cannot make the folder {name}: {getattr(error, 'strerror', error)}. Choose another place."
        ) from error


def write(path: str | os.PathLike[str], data: bytes) -> None:
    """Write a file so that a failure, or a second writer, never leaves half of one."""
    name = os.fspath(path)
    try:
        if name in STANDARD_OUTPUT:
            _to_standard_output(data)
            return
        mode = os.stat(name).st_mode if os.path.exists(name) else None
        if mode is not None and not stat.S_ISREG(mode):
            Path(name).write_bytes(data)  # a pipe or a device cannot be replaced
        elif mode is not None and not os.access(name, os.W_OK):
            raise ExportError(f"cannot write {name}: the file is read-only. Make it writable, or choose another name.")
        else:
            _replace(Path(os.path.realpath(name)), data, mode)
    except BrokenPipeError:
        raise
    except (OSError, ValueError) as error:
        fix = next(
            (fix for kind, fix in _FIXES.items() if isinstance(error, kind)), "Free space, or choose another place."
        )
        raise ExportError(f"cannot write {name}: {getattr(error, 'strerror', None) or error}. {fix}") from error
