"""A verdict, as the page's script takes it."""

from __future__ import annotations

from collections.abc import Mapping

from netron_export.display.panel import Cell
from netron_export.display.verdict import Panel
from netron_export.support.text import visible
from netron_export.writers.html.badges import Badges, Json
from netron_export.writers.html.panel import described_cell, described_section


def _described(value: object, badges: Badges) -> object:
    """A record becomes an object that names its ``kind``."""
    if isinstance(value, str):
        return visible(value)
    if isinstance(value, Cell):
        return described_cell(value, badges)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        fields = {name: _described(field, badges) for name, field in value._asdict().items()}
        return {"kind": type(value).__name__, **fields}
    if isinstance(value, Mapping):  # pairs, since a layer may be called __proto__
        return [[name, _described(entry, badges)] for name, entry in value.items()]
    if isinstance(value, list | tuple):
        return [_described(entry, badges) for entry in value]
    return value


def described_panel(panel: Panel, badges: Badges) -> Json:
    return {
        "verdict": _described(panel.verdict, badges),
        "key": _described(panel.key, badges),
        "sections": [described_section(section, badges) for section in panel.sections],
    }
