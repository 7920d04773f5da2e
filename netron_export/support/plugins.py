"""Readers, writers, backends and toolkits that other packages add through entry points."""

from __future__ import annotations

from collections.abc import Callable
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
