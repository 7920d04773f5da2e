"""Whether 8-bit weights use only 7 of their bits, as `reduce_range` and NNCF's overflow fix make them."""

from __future__ import annotations

from netron_export import ops
from netron_export.graph import notes
from netron_export.graph.desc import GraphDesc, NodeDesc, walk
from netron_export.graph.dtypes import elements
from netron_export.graph.store import Data
from netron_export.quantization.fold import constants_by_key

_FEWEST_WEIGHTS = 16  # fewer may lie in one half of the range by chance
_MOST_IN_AN_EXPORT = 1 << 28
_BLANK_START = 1 << 14
# The bytes that 7 bits give, and those of them that do not show that the seventh is used.
_RANGES = {
    "i8": (bytes(n % 256 for n in range(-64, 65)), bytes(n % 256 for n in range(-62, 63))),
    "u8": (bytes(range(128)), bytes(range(64))),
}


def _used_bits(data: Data | None) -> int:
    """Return 7 or 8, or 0 if the numbers do not tell. A quantizer fills its range, whatever the weights were."""
    if data is None or data.precision not in _RANGES or data.size < _FEWEST_WEIGHTS:
        return 0
    seven_bits, inner = _RANGES[data.precision]
    fills_seven, is_blank = False, True
    for chunk in data.chunks():
        if outer := chunk.translate(None, inner):
            if outer.translate(None, seven_bits):
                return 8
            fills_seven = True
        is_blank = is_blank and chunk == bytes(len(chunk))
        if is_blank and len(chunk) >= _BLANK_START:
            return 0
    return 7 if fills_seven else 0


def note_used_bits(graph: GraphDesc, folded: GraphDesc, is_for_export: bool) -> None:
    """Note it on the layers of ``folded``.

    An export must not read the weights of an LLM. It looks only into a model of modest size, and only into layers
    with a quantized input, since those alone overflow with 8 bits.
    """
    if graph.store is None:
        return
    rows: list[tuple[NodeDesc, str]] = []
    size = 0
    for node in walk(folded):
        status = node.status
        if status and status.weight_bits == 8 and (status.activation_bits or not is_for_export):
            for port in node.inputs:
                if port.constant and port.precision in _RANGES and port.port_id in ops.op_of(node).weights:
                    rows.append((node, port.constant.key))
                    size += elements(port.shape)
                    break
    if not rows or (is_for_export and size > _MOST_IN_AN_EXPORT):
        return
    constants = constants_by_key(graph)
    for node, key in rows:
        if key in constants and (bits := _used_bits(graph.store.data_of(constants[key]))):
            node.notes = {**node.notes, notes.USED_BITS: str(bits)}
