"""Finds out why the runtime's defaults give another result than the model's own rounding, by turning them off."""

from __future__ import annotations

from collections.abc import Collection

from netron_export.accuracy.comparison import Comparison
from netron_export.accuracy.estimate import decibels
from netron_export.accuracy.findings import FINE_DB, figures_part
from netron_export.accuracy.measure import Measurement
from netron_export.accuracy.programs import Pair
from netron_export.errors import ExportError
from netron_export.running.base import Shortcut
from netron_export.support import progress

_TRIED_SAMPLES = 8


def _db_without(pair: Pair, measured: Measurement, shortcuts: Collection[Shortcut]) -> float | None:
    comparison = Comparison(measured.outputs)
    try:
        program = pair.deployed(shortcuts)
        for kept in measured.kept[:_TRIED_SAMPLES]:
            comparison.add(kept.expected, program(kept.sample))
    except ExportError:
        return None
    return min(decibels(comparison.ratio), FINE_DB)


def guilty_shortcuts(pair: Pair, measured: Measurement) -> list[Shortcut]:
    """Return the fewest shortcuts without which the two figures meet; none if they never part, or never meet."""
    if measured.deployed is None or not figures_part(measured.written.db.value, measured.deployed.db.value):
        return []
    progress.report("trying the runtime's settings")
    guilty = list(pair.runtime.shortcuts)
    exact = _db_without(pair, measured, guilty)
    deployed = _db_without(pair, measured, ())
    if exact is None or deployed is None or not figures_part(exact, deployed):
        return []
    for shortcut in reversed(pair.runtime.shortcuts):
        others = [other for other in guilty if other != shortcut]
        result = _db_without(pair, measured, others) if others else deployed
        if result is not None and not figures_part(exact, result):
            guilty = others
    return guilty
