"""The one exception for bad input, and the import that explains a missing extra."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any


class ExportError(Exception):
    """The source, an option or the destination is unusable. The message is one line: cause, then fix.

    >>> try:
    ...     raise ExportError("model.xml: the file is empty. Save the model again.")
    ... except ExportError as error:
    ...     print(error)
    model.xml: the file is empty. Save the model again.
    """


class NoMatchError(ExportError):
    """A pattern means no layer. Another model of the same folder may still have one."""


class EditError(ExportError):
    """A model that we edited does not compute what the untouched one does, or cannot be made at all."""


class NotTwinsError(ExportError):
    """Two models are not the same one in two precisions."""

    def __init__(self, cause: str, fix: str = "Pass the float model that the second one was quantized from.") -> None:
        super().__init__(f"the models are not twins: {cause}. {fix}")


def first_line(error: BaseException) -> str:
    """Return another library's error as a phrase that fits into one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__


@contextmanager
def opted_out() -> Iterator[None]:
    """Turn OpenVINO's telemetry off for a while. It reports its own import, and each call of NNCF."""
    settings = {"OPENVINO_TELEMETRY_OPTOUT": "1", "CI": "true"}  # its older releases know only the second
    before = {key: os.environ[key] for key in settings if key in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for key in settings:
            os.environ.pop(key, None)
        os.environ.update(before)


def require(module: str, purpose: str, package: str | None = None) -> Any:
    """Import an optional dependency, or say how to install it."""
    package = package or module.partition(".")[0]
    try:
        with opted_out():
            return importlib.import_module(module)
    except ImportError as error:
        missing = error.name is not None and f"{module}.".startswith(f"{error.name}.")
        reason = "" if missing else f", which failed to import ({first_line(error)})"
        raise ExportError(f"{purpose} needs the {package} package{reason}: pip install {package}") from error


def package_folder(module: str, purpose: str, package: str | None = None) -> Path:
    """Find an installed package's files without importing it, or say how to install it."""
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise ExportError(f"{purpose} needs the {package or module} package: pip install {package or module}")
    return Path(spec.origin).parent
