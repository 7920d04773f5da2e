"""The faults of constants that are no weights: a bias that does not fit its integers, a number that f16 cut off."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from netron_export.accuracy.causes.evidence import MOST_TRIED, CauseTest, Context, Evidence, Hypothesis, number_text
from netron_export.accuracy.pairing.layers import Layer
from netron_export.backends.base import read_constants
from netron_export.backends.network import Edge
from netron_export.graph.dtypes import elements, is_float
from netron_export.samples.inputs import Array, np

_MOST_NUMBERS = 16_000_000
_CUT = 0.9  # of a constant's size. Rounding takes less than that away


def _is_quantized_bias(layer: Layer, edge: Edge) -> bool:
    is_bias = edge.port_id in edge.reader.op.bias or (edge.reader is layer.candidate.end and edge.reader.type == "Add")
    return is_bias and edge.producer.op.is_quantizer


def _bias_text(plain: Array, stored: Array) -> str:
    worst = np.abs(plain - stored).argmax()
    if abs(stored.flat[worst]) > _CUT * abs(plain.flat[worst]) and stored.flat[worst] * plain.flat[worst] > 0:
        return ""
    text = f"A bias of {number_text(plain.flat[worst])} became {number_text(stored.flat[worst])}"
    if not np.isclose(plain, stored, rtol=1 - _CUT).any():
        return f"{text}, and the others changed too."
    return f"{text}: it does not fit its integers, whose scale is the input's times the weight's."


def _clamped_text(plain: Array, stored: Array) -> str:
    sizes, kept = np.abs(plain).ravel(), np.abs(stored).ravel()
    if (kept < _CUT * sizes)[sizes > 1].any():
        return f"The conversion cut constants of up to {number_text(sizes.max())} off at {number_text(kept.max())}."
    if (raised := (sizes < _CUT * kept) & (sizes > 0)).any():
        at = np.where(raised, sizes, np.inf).argmin()
        return f"The conversion raised a constant of {number_text(sizes[at])} to {number_text(kept[at])}."
    return ""


def _changed_constants(
    is_suspect: Callable[[Layer, Edge], bool], describe: Callable[[Array, Array], str], context: Context
) -> Evidence | None:
    """Return the evidence against the constant operands that a test finds changed, and ``describe`` has words for."""
    found, count = [], 0
    for layer in context.worst:
        for twin, node in {
            layer.reference.node: layer.candidate.node,
            layer.reference.end: layer.candidate.end,
        }.items():
            for edge in node.inputs:
                plain = twin.input_at(edge.port_id)
                is_constant = plain and plain.producer.is_constant and edge.producer.is_constant
                if plain and is_constant and is_float(plain.tensor.precision) and is_suspect(layer, edge):
                    count += elements(plain.tensor.port.shape)
                    found += [(layer, plain, edge)] * (count < _MOST_NUMBERS)
    originals = read_constants(context.outputs.reference, [plain.tensor for _, plain, _ in found])
    changed = read_constants(context.outputs.candidate, [edge.tensor for *_, edge in found])
    hypotheses, samples = [], len(context.samples)
    for (layer, edge, _), plain, stored in zip(found, originals, changed, strict=True):
        if plain.size and plain.size == stored.size and (text := describe(plain, stored.astype(np.float32))):
            error = np.nan_to_num(stored.reshape(plain.shape) - plain, posinf=0, neginf=0).astype(np.float32)
            now, mended = ([array] * samples for array in (np.asarray(error), np.zeros_like(error)))
            hypotheses.append(Hypothesis([edge], [plain.shape] * samples, now.copy, mended.copy, [layer], text))
    return context.test(hypotheses[:MOST_TRIED])


BIAS = CauseTest("bias", partial(_changed_constants, _is_quantized_bias, _bias_text))
CLAMPED = CauseTest("clamped", partial(_changed_constants, lambda layer, _: layer.status == "f16", _clamped_text))
