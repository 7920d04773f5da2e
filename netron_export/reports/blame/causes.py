"""The causes, as a table and as advice."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from netron_export.accuracy.findings import Cause, Findings
from netron_export.display.tables import Table
from netron_export.reports.blame.figures import layer_label, named_value, value_text

_NAMED_LAYERS = 3
_TEXT_WIDTH = 100  # beside the longest cause's name, in 120 columns


class _Wrapped(Table):
    """Its last column has sentences, which only a terminal does not wrap by itself."""

    def text(self) -> str:
        rows = []
        for *first, last in self.rows:
            for line in textwrap.wrap(last, _TEXT_WIDTH, break_long_words=False, break_on_hyphens=False):
                rows.append([*first, line])
                first = [""] * len(first)
        return Table(self.header, rows, self.title).text()


def evidence_text(cause: Cause, metric: str) -> str:
    if cause.alone is None:
        return cause.evidence
    harm = f"{cause.evidence} With this fault alone, the output has {named_value(metric, cause.alone)}"
    return (
        f"{harm}." if cause.mended is None else f"{harm}; with {cause.mended_by}, {value_text(metric, cause.mended)}."
    )


def setting_text(cause: Cause) -> str:
    return cause.setting.code or cause.setting.remark


def _layers_text(names: list[str]) -> str:
    more = f", and {len(names) - _NAMED_LAYERS} more" if len(names) > _NAMED_LAYERS else ""
    return f"In {', '.join(names[:_NAMED_LAYERS])}{more}."


def causes_table(findings: Findings) -> Table:
    rows, labels = [], {layer.name: layer_label(layer) for layer in findings.layers}
    for cause in findings.causes:
        rows.append([cause.name, evidence_text(cause, findings.metric.name)])
        if cause.layers:
            rows.append(["", _layers_text([labels.get(name, name) for name in cause.layers])])
        rows.append(["", f"Setting: {setting_text(cause)}"])
    return _Wrapped(("Causes", ""), rows)


def setting_lines(findings: Findings) -> Iterator[str]:
    """A setting was not tried, so it comes without a figure."""
    for cause in findings.causes:
        if cause.setting.code:
            yield f"Against {cause.name}: {cause.setting.code}"
            if cause.setting.remark:
                yield cause.setting.remark
