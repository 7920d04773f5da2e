"""Lets a program import a module under the name that it had in an earlier release."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_PACKAGE = "netron_export"
_HOMES = {
    "arguments": "cli.arguments",
    "commands": "cli.commands",
    "display.text": "support.text",
    "notebook": "api",
    "options": "pipeline.options",
    "output": "support.output",
    "page": "writers.html",
    "page.boxes": "writers.html.boxes",
    "page.document": "writers.html.document",
    "page.netron": "writers.html.netron",
    "page.paints": "writers.html.badges",
    "page.sections": "reports.panel",
    "plugins": "support.plugins",
    "progress": "support.progress",
    "quantization.scheme": "graph.scheme",
    "questions": "pipeline.questions",
}
_MOVED = {f"{_PACKAGE}.{old}": f"{_PACKAGE}.{new}" for old, new in _HOMES.items()}


class MovedModules:
    """A finder and a loader. Python asks it last, for a module that is not there."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's own empty module will do, until it is replaced."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_MOVED[module.__name__])
