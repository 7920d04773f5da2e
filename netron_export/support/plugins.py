"""Readers, writers, backends and toolkits that other packages add through entry points, and users' functions."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from netron_export.errors import ExportError, first_line

READERS, WRITERS = "netron_export.readers", "netron_export.writers"
BACKENDS, TOOLKITS = "netron_export.backends", "netron_export.toolkits"


def names(group: str) -> list[str]:
    # Importing this takes as long as exporting a small model, so built-in formats never come here.
    from importlib.metadata import entry_points

    return sorted(entry_points(group=group).names)


def load(group: str, name: str) -> Callable[..., Any]:
    from importlib.metadata import entry_points

    entry = entry_points(group=group)[name]
    try:
        function: Callable[..., Any] = entry.load()
    except Exception as error:
        raise ExportError(
            f"the plug-in {entry.value} failed to load ({first_line(error)}). Repair or uninstall it."
        ) from error
    return function


def _module(name: str, flag: str) -> ModuleType:
    """A file is loaded by its path, since it may be called as an installed module is. It may import its neighbours."""
    sys.path.append(str(Path(name).parent.absolute()))
    if not name.endswith(".py"):
        return importlib.import_module(name)
    loader = SourceFileLoader(f"netron_export_users_{flag.lstrip('-')}", name)
    module = sys.modules[loader.name] = ModuleType(loader.name)
    module.__file__ = name
    loader.exec_module(module)
    return module


def function_named(name: str, flag: str) -> Callable[..., Any]:
    """Return the user's function ``FILE.py:NAME`` or ``module:NAME``, which was given with a flag."""
    module, _, attribute = name.rpartition(":")
    try:
        function: Callable[..., Any] | None = getattr(_module(module, flag), attribute, None)
    except (Exception, SystemExit) as error:  # a script's own exit code must not pass for a verdict
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise ExportError(f"{flag}: {module} does not load ({cause}). Name a function as FILE.py:NAME.") from error
    if not callable(function):
        raise ExportError(f"{flag}: {module} has no function {attribute!r}. Name one as FILE.py:NAME.")
    return function
