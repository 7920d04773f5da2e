"""Puts files in place whole and together, or not at all, and leaves no temporary ones behind."""

from __future__ import annotations

import errno
import os
import signal
import stat
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from netron_export.errors import ExportError

STANDARD_OUTPUT = ("-", "/dev/stdout")
FREE_SCRATCH = "Free space there, or set TMPDIR."

_FIXES = {
    FileNotFoundError: "Create the folder first.",
    IsADirectoryError: "Name a file, not a folder.",
    PermissionError: "Choose a place that you may write to.",
}


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Let SIGTERM end the process as ``sys.exit`` does, which cleans up. A program's own handler stays."""
    is_ours = threading.current_thread() is threading.main_thread()
    is_ours = is_ours and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if is_ours:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Give a temporary folder. If that is full, the error is one line."""
    from tempfile import TemporaryDirectory

    try:
        with unwinding_on_sigterm(), TemporaryDirectory(prefix="netron-export-", ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OSError as error:
        raise ExportError(f"cannot write to the temporary folder: {error.strerror or error}. {FREE_SCRATCH}") from error


@contextmanager
def without_native_stderr() -> Iterator[None]:
    """Drop what a native library writes to the standard error, which ``redirect_stderr`` does not reach."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Make one line of a failure to write this file."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, ValueError) as error:
        fix = next(
            (fix for kind, fix in _FIXES.items() if isinstance(error, kind)), "Free space, or choose another place."
        )
        cause = getattr(error, "strerror", None) or error
        raise ExportError(f"cannot write {os.fspath(path)}: {cause}. {fix}") from error


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a file for which it is plain already that writing it would fail."""
    name = os.fspath(path)
    with writing(name):
        folder = os.path.dirname(os.path.realpath(name))
        if os.path.isdir(name):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if os.path.exists(name) and not os.path.isfile(name):
            return
        if os.path.exists(name) and not os.access(name, os.W_OK):
            raise ExportError(f"cannot write {name}: the file is read-only. Make it writable, or choose another name.")
        os.stat(folder)
        if not os.access(folder, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def _beside(target: Path) -> Path:
    """Return a temporary name there, since a rename is atomic only within one file system."""
    return target.with_name(f".netron-export-{os.urandom(6).hex()}.tmp")


def _fill(temporary: Path, chunks: Iterable[bytes], target: Path) -> None:
    with temporary.open("xb") as file:  # `open` applies the umask, which the functions of `tempfile` do not
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())
    with suppress(OSError):  # the target may be new, and some network file systems have no modes
        temporary.chmod(stat.S_IMODE(target.stat().st_mode))


def _swap(new: Mapping[Path, Path]) -> None:
    """All old files leave before a new one comes, so that not even a killed process leaves some of each."""
    old = {target: _beside(target) for target in reversed(list(new)) if len(new) > 1 and target.exists()}
    try:
        for target, aside in old.items():
            with writing(target):
                target.replace(aside)
        for target, temporary in new.items():
            with writing(target):
                temporary.replace(target)
    except BaseException:
        for target, temporary in new.items():
            if len(new) > 1 and not temporary.exists():
                target.unlink()
        for target, aside in reversed(old.items()):
            if aside.exists():
                aside.replace(target)
        raise
    for aside in old.values():
        aside.unlink()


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


def write_together(contents: Mapping[Path, Iterable[bytes]]) -> None:
    """Write each file from its chunks, in this order. A failure leaves all the old files, and none of the new."""
    new: dict[Path, Path] = {}
    with unwinding_on_sigterm():
        try:
            for path, chunks in contents.items():
                check_writable(path)
                with writing(path):
                    if path.exists() and not path.is_file():
                        with path.open("wb") as stream:  # a pipe or a device cannot be replaced
                            stream.writelines(chunks)
                    else:
                        target = Path(os.path.realpath(path))
                        _fill(new.setdefault(target, _beside(target)), chunks, target)
            _swap(new)
        finally:
            for temporary in new.values():
                with suppress(OSError):
                    temporary.unlink()


def write(path: str | os.PathLike[str], data: bytes) -> None:
    """Write a file so that a failure, or a second writer, never leaves half of one."""
    if os.fspath(path) in STANDARD_OUTPUT:
        with writing(path):
            _to_standard_output(data)
    else:
        write_together({Path(path): [data]})
