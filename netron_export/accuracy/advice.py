"""Decides how many layers are worth leaving in float, and whether quantizing again would give the forecast."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from netron_export.accuracy import toolkits
from netron_export.accuracy.estimate import EXACT_DB, decibels
from netron_export.accuracy.findings import FINE_DB, Score
from netron_export.accuracy.metrics import Metric
from netron_export.accuracy.programs import Pair
from netron_export.accuracy.sizes import Sizes
from netron_export.accuracy.splice import Owners, owners_before
from netron_export.accuracy.toolkits import Toolkit
from netron_export.accuracy.twins import Layers, Twins
from netron_export.running.base import Side

_PRICE_DB = 1.0  # what a layer must gain to be worth leaving in float
_MOST_OF_SAVING = 0.5
_LEAST_GAIN = 0.2  # of the loss, which is about 1 dB


def useful_steps(sizes: Sizes, order: Sequence[int], ends_nan: bool) -> int:
    """Count the steps before the last quantized weight goes, or over half of the bytes that quantizing saved."""
    twins = sizes.twins
    everything = frozenset(range(len(twins.layers)))
    with_weights = frozenset(number for number in everything if twins.has_weights(twins.layers[number]))
    smallest, largest = sizes.bytes_with(frozenset()), sizes.bytes_with(everything)
    limit = math.inf if ends_nan or largest <= smallest else smallest + _MOST_OF_SAVING * (largest - smallest)
    for count in range(len(order)):
        in_float = frozenset(order[: count + 1])
        if (with_weights or everything) <= in_float or sizes.bytes_with(in_float) > limit:
            return count
    return len(order)


def fine_loss(metric: Metric, score: Score) -> float:
    """For a user's own metric, a hundredth of today's loss is fine; and so is all of it, if the outputs are."""
    if metric.fine_loss is not None:
        return metric.fine_loss
    if score.db >= FINE_DB or not score.loss:
        return score.loss or 1.0
    return min(score.loss, 1.0 if math.isinf(score.loss) else math.inf) / 100


def nearness_db(loss: float, fine: float) -> float:
    """Put any metric's loss on the scale of decibels."""
    return -EXACT_DB if math.isinf(loss) else FINE_DB + decibels(loss / fine)


def knee(points: Mapping[int, tuple[int, float]], fine: float) -> int:
    """Of some counts with their bytes and losses, return the one that gains the most beyond its share of the bytes."""
    sound = {count: point for count, point in sorted(points.items()) if math.isfinite(point[1])}
    if not sound:
        return 0
    sizes, losses = zip(*sound.values(), strict=True)
    span, gain = max(max(sizes) - sizes[0], 1), losses[0] - max(min(losses), fine)
    if gain < _LEAST_GAIN * losses[0] or gain <= 0:
        return min(sound)
    worth = {}
    for count, (size, loss) in sound.items():
        worth[count] = (losses[0] - max(loss, fine)) / gain - (size - sizes[0]) / span
    return max(worth, key=worth.__getitem__)


def advised_count(dbs: Sequence[float]) -> int:
    """``dbs`` begins with no layer in float. Stop where further layers gain too little each, or the output is fine."""
    worth = []
    for count, db in enumerate(dbs):
        worth.append(-math.inf if db <= -EXACT_DB else min(db, FINE_DB) - _PRICE_DB * count)
    return worth.index(max(worth))


def _stands_between_quantizers(twins: Twins, owners: Owners, in_float: Layers, number: int) -> bool:
    layer = twins.layers[number]
    before = owners_before(owners, twins.entries_of(Side.QUANTIZED, layer))
    after = owners.get(layer.ends[Side.QUANTIZED], frozenset())
    return twins.has_weights(layer) and not before <= in_float and not after <= in_float


def _caveats(pair: Pair, toolkit: Toolkit, sizes: Sizes, owners: Owners, in_float: Layers) -> Iterator[str]:
    twins, recipe = pair.twins, pair.runtime.graphs[Side.QUANTIZED].recipe
    nodes = [twins.original.nodes[twins.layers[number].nodes[Side.ORIGINAL]] for number in in_float]
    if toolkit is toolkits.UNKNOWN:
        yield "the model does not say which toolkit made it"
    if any(getattr(node.source, "name", None) == "" for node in nodes):
        yield "a node without a name cannot be left out"
    if toolkit is toolkits.TORCHAO:
        kinds = {twins.original.nodes[layer.nodes[Side.ORIGINAL]].node_type for layer in twins.layers}
        if kinds != {"FullyConnected"}:
            yield "the filter takes only Linear modules, and this model has others quantized"
    if toolkit is toolkits.FLOAT16:
        yield "the converter leaves casts to f16 between two blocked nodes"
    if toolkit is toolkits.COMPRESS:
        widths = {layer.status for layer in twins.layers}
        if float(recipe.get("weight_compression/ratio", 1 if len(widths) == 1 else 0)) < 1:
            yield "with a ratio, NNCF chooses the 4-bit layers anew"
        if pair.rescaling.of_input or recipe.get("weight_compression/awq") == "True":
            yield "AWQ moves other scales once a layer is left out"
    if toolkit is not toolkits.PT2E and any(map(sizes.shares_weight, in_float)):
        yield "a weight that is tied to another layer's stays quantized"
    is_requantized = toolkit is toolkits.STATIC and bool(owners)
    if is_requantized and any(_stands_between_quantizers(twins, owners, in_float, number) for number in in_float):
        yield "ONNX Runtime, on loading, quantizes a float layer that stands between two quantizers"


def caveat_of(pair: Pair, toolkit: Toolkit, sizes: Sizes, owners: Owners, in_float: Layers) -> str | None:
    return next(_caveats(pair, toolkit, sizes, owners, in_float), None) if in_float else None
