"""PyTorch's operators, where they have no shared name or take their operands in another order."""

from __future__ import annotations

from netron_export.ops.record import ANY, AllBut, Op, Role, at, table

_ATEN = table(
    ("addmm baddbmm", Op(weights=AllBut(at(0)), bias=at(0))),
    ("einsum lstm gru", Op(weights=ANY)),
    ("Embedding embedding_bag embedding_byte", Op(weights=at(0, 1), looks_up=True)),
    ("bitwise_and bitwise_right_shift __and__ __rshift__", Op(role=Role.UNPACK)),
    ("stack", Op(role=Role.UNPACK, keeps_quantization=True, joins=True)),
    ("getitem", Op(keeps_quantization=True, fuses=True)),
    ("__getitem__ repeat", Op(keeps_quantization=True)),
)

DOMAINS = {"aten": _ATEN}
