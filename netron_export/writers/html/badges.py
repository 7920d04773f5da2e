"""Colours as CSS classes, which boxes, the legend and the summary share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]
PLAIN = "colour-plain"


class Badges:
    def __init__(self) -> None:
        self._colours: set[str] = set()

    def badge(self, text: str, colour: str | None = None) -> Json:
        if colour is None:
            return {"text": text, "className": PLAIN}
        self._colours.add(colour)
        return {"text": text, "className": f"colour-{colour[1:]}"}

    def rules(self) -> Iterable[str]:
        """They are the same in dark mode: black on a light colour."""
        for colour in sorted(self._colours):
            name = f".colour-{colour[1:]}"
            yield f".node-item{name} path {{ fill: {colour}; }} .node-item{name} text {{ fill: #000; }}"
            yield f"span{name}, td{name} {{ background: {colour}; color: #000; }}"
