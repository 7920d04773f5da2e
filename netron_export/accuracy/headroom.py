"""Finds the layers that must stay in f32: those that overflow on the samples, and those that may on other inputs."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from netron_export.accuracy.findings import FINE_DB
from netron_export.accuracy.masks import before_softmax
from netron_export.accuracy.measure import Kept, Measurement
from netron_export.accuracy.programs import Pair, whole_model
from netron_export.graph.dtypes import is_float
from netron_export.running.base import Side, Tensor

_LARGEST_SAFE = 65_504 / 16  # a norm's square then has room for inputs four times as large as the samples'


def _large_tensors(pair: Pair, tensors: Collection[Tensor], samples: Sequence[Kept]) -> set[Tensor]:
    """Before a softmax, very low numbers are a mask."""
    program, masked = whole_model(pair.runtime, Side.ORIGINAL, tensors), before_softmax(pair.twins.original)
    large = set()
    for kept in samples:
        for tensor, values in program(kept.sample).items():
            sizes = values if tensor.node in masked else abs(values)
            if sizes.max(initial=0) > _LARGEST_SAFE:
                large.add(tensor)
    return large


def _near_overflow(pair: Pair, samples: Sequence[Kept]) -> list[int]:
    twins, touched = pair.twins, {}
    for number, layer in enumerate(twins.layers):
        if layer.status == "f16":
            inputs = [edge.tensor for edge in twins.entries_of(Side.ORIGINAL, layer)]
            tensors = [layer.judged_at[Side.ORIGINAL], *inputs]
            touched[number] = {tensor for tensor in tensors if is_float(twins.original.precision(tensor))}
    if not touched:
        return []
    large = _large_tensors(pair, sorted(set().union(*touched.values())), samples)
    return [number for number, tensors in touched.items() if tensors & large]


def layers_to_keep_wide(pair: Pair, measured: Measurement) -> list[int]:
    """They help only all together. There are none unless some layer gives no number, and the output suffers."""
    if measured.non_finite is None or measured.non_finite.model == "original" or measured.tally.score.db >= FINE_DB:
        return []
    overflowing = [number for number, error in enumerate(measured.own) if math.isinf(error.ratio)]
    return list(dict.fromkeys([*overflowing, *_near_overflow(pair, measured.kept)]))
