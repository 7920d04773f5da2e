"""What the short words of a picture mean."""

from __future__ import annotations

import re
from collections.abc import Iterable

from netron_export.graph import notes
from netron_export.graph.desc import NodeDesc

DECIBELS = "Fewer dB is worse: 40 dB is an error of 1%, and 20 dB one of 10%."
OF_ERRORS = {
    "dB": f"Signal to noise. {DECIBELS}",
    "own": "The error that a layer makes by itself, on the float model's inputs. A group shows its worst layer's.",
}
TOTAL = {"total": "A layer's error in the whole quantized model, with all that came before it."}
OF_TIMES = {"us": "Microseconds. A group shows the sum of its layers, and has that sum's colour."}

_WORD = re.compile(r"\b(?:(?:W[0-9]+|FP8)(?:A[0-9]+)?|A[0-9]+|g[0-9]+|float|unknown)\b")
_FIXED = {
    "float": "Weights that are not quantized.",
    "unknown": "Weights whose quantization cannot be read.",
}


def _meaning(word: str) -> str:
    if word in _FIXED:
        return _FIXED[word]
    if word.startswith("g"):
        return f"Each {word[1:]} weights share one scale."
    weights, _, input_bits = word.partition("A")
    if not weights:
        return f"No weights, and an input quantized to {input_bits} bits."
    stored = "8-bit float weights" if weights == "FP8" else f"{weights[1:]}-bit weights"
    if input_bits:
        return f"{stored}, and an input (activation) quantized to {input_bits} bits."
    return f"{stored}." if weights == "FP8" else f"{stored}, and an input in float."


def status_key(nodes: Iterable[NodeDesc]) -> dict[str, str]:
    """Return the meaning of each word in these nodes' statuses, also in those that they had before a change."""
    texts = set()
    for node in nodes:
        texts.add(node.notes.get(notes.STATUS, ""))
        # The other changes hold users' names, which may look like a status.
        for change in node.notes.get(notes.CHANGE_DETAIL, "").split("; "):
            if _WORD.match(change):
                texts.add(change)
    return {word: _meaning(word) for word in sorted(set(_WORD.findall(" ".join(texts))))}
